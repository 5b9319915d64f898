"""The `Format` that the loop uses: framing, then JSON Lines or CSV, then the writer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from stream_wkm.core.labels import Labels
from stream_wkm.formats.base import (
    NO_TIME,
    Batch,
    Chunk,
    FormatOptions,
    InputError,
    Names,
    Output,
    Reject,
)
from stream_wkm.formats.csv_header import Columns
from stream_wkm.formats.csv_table import CsvTable
from stream_wkm.formats.detection import find_start
from stream_wkm.formats.framing import Framer, Lines, message_lines
from stream_wkm.formats.json_lines import JsonLines
from stream_wkm.formats.table import Rows
from stream_wkm.formats.writer import Writer


@dataclass(kw_only=True)
class TextBatch(Batch):
    """Event i is `text[starts[i]:stops[i]]`."""

    text: bytes
    starts: np.ndarray
    stops: np.ndarray
    header: bytes = b""  # to write before the events

    def keep(self, rows: np.ndarray) -> None:
        super().keep(rows)
        self.starts, self.stops = self.starts[rows], self.stops[rows]


class EventReader:
    """See `open_format` for the arguments, and `Format` for the methods."""

    def __init__(
        self,
        options: FormatOptions,
        names: Names,
        resume: dict[str, Any],
        known: Sequence[str | int],
        zone: str | None,
    ) -> None:
        self._zone = zone
        self._options, self._names, self._known = options, names, known
        self._framer = Framer(resume)
        self._syntax: JsonLines | CsvTable | None = None
        self._writer: Writer | None = None
        if resume.get("format") == "csv":
            self._syntax = CsvTable(options, known, Columns(*resume["columns"]), resume)
        elif resume.get("format") == "jsonl":
            self._syntax = JsonLines(options, known, resume, stream="offset" in resume)

    @property
    def features(self) -> Sequence[str | int]:
        return self._syntax.features if self._syntax else ()

    def parse(self, chunk: Chunk) -> Batch:
        batch = self._parse_stream(chunk) if chunk.ends is None else self._parse_messages(chunk, chunk.ends)
        if self._syntax:
            batch.resume |= {"format": self._syntax.name, **self._syntax.state()}
        if self._zone and self._options.time is None and chunk.times is not None:
            batch.times = chunk.times[batch.lines]
            if untimed := np.flatnonzero(batch.times == NO_TIME).tolist():
                self.reject(batch, [(row, "missing", "the message has no timestamp") for row in untimed])
        return batch

    def reject(self, batch: Batch, faults: Sequence[tuple[int, str, str]]) -> None:
        batch = cast(TextBatch, batch)
        for row, reason, detail in faults:
            event = batch.text[batch.starts[row] : batch.stops[row]]
            batch.rejects.append(Reject(int(batch.lines[row]), reason, detail, event))
        batch.rejects.sort(key=lambda reject: reject.line)
        batch.keep(np.delete(np.arange(len(batch.lines)), [row for row, _, _ in faults]))

    def relabel(self, names: Names) -> None:
        self._names, self._writer = names, None

    def render(self, batch: Batch, labels: Any, *details: Any) -> Output:
        batch, syntax = cast(TextBatch, batch), self._syntax
        labels = Labels(labels, *details) if details else labels
        if len(ids := labels.ids) != len(batch.lines):
            raise ValueError(f"{len(ids)} labels were given for {len(batch.lines)} events")
        if syntax is None or not len(ids):
            return Output(batch.header, np.empty(0, np.int64))
        if self._writer is None:
            self._writer = Writer(self._options, syntax, self._names)
        stops = batch.starts if self._options.labels_only else batch.stops
        return self._writer.write(batch, labels, batch.header, batch.text, batch.starts, stops)

    def _parse_stream(self, chunk: Chunk) -> TextBatch:
        lines = self._framer.feed(chunk.data, chunk.last)
        batch = self._batch(chunk, b"", self._no_rows())
        if lines is not None:
            header = b""
            if self._syntax is None:
                lines, header = self._begin(lines.after_blanks())
            if self._syntax is not None:
                rows, lines = self._syntax.read(lines)
                batch = self._batch(chunk, lines.text, rows)
                batch.header = header
            self._framer.consume(lines)
        batch.resume = self._framer.state()
        return batch

    def _begin(self, lines: Lines) -> tuple[Lines, bytes]:
        """Choose the syntax if the lines tell. Return those that are left, and the output's header."""
        options = self._options
        start = find_start(lines, options, self._known)
        if start is None:
            return lines, b""
        if start.columns is None:
            self._syntax = JsonLines(options, self._known, {}, stream=True)
            return start.lines, b""
        self._syntax = table = CsvTable(options, self._known, start.columns, {})
        if not start.header:
            return start.lines, b""
        cells = [*([] if options.labels_only else [start.header]), *map(table.cell, table.added)]
        return start.lines, start.columns.delimiter.encode().join(cells) + b"\n"

    def _parse_messages(self, chunk: Chunk, ends: np.ndarray) -> TextBatch:
        if self._options.format == "csv":
            raise InputError("messages must hold JSON, since CSV needs a header; leave out --format csv")
        if not isinstance(self._syntax, JsonLines):
            self._syntax = JsonLines(self._options, self._known, {}, stream=False)
        self._syntax.strict = not chunk.answered
        rows, _ = self._syntax.read(message_lines(chunk.data, ends))
        batch = self._batch(chunk, chunk.data, rows)  # as it came, with its line ends
        batch.lines = ends.searchsorted(rows.starts, "right")
        indexes = ends.searchsorted([start for start, _ in rows.rejects], "right").tolist()
        batch.rejects = [
            Reject(index, reason, detail, chunk.data[start : start + len(event)])
            for index, (start, (_, reason, detail, event)) in zip(indexes, rows.rejects, strict=True)
        ]
        return batch

    def _no_rows(self) -> Rows:
        none = np.empty(0, np.int64)
        return Rows(np.empty((0, len(self.features))), None, none, none, none, [])

    def _batch(self, chunk: Chunk, text: bytes, rows: Rows) -> TextBatch:
        rejects = [reject for _, reject in rows.rejects]
        points = rows.points if len(rows.points) else self._no_rows().points
        return TextBatch(
            chunk, points, rows.weights, rows.lines, rejects, text=text, starts=rows.starts, stops=rows.stops
        )
