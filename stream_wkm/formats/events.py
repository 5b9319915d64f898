"""The `Format` for text: framing, then JSON or CSV, then the writer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from stream_wkm.core.labels import Labels
from stream_wkm.formats.base import NO_TIME, Batch, Chunk, FormatOptions, InputError, Names, Output
from stream_wkm.formats.csv_header import Columns
from stream_wkm.formats.csv_table import CsvTable
from stream_wkm.formats.detection import find_start
from stream_wkm.formats.framing import BOM, Framer, Lines
from stream_wkm.formats.json_document import Document, head_size
from stream_wkm.formats.json_lines import JsonLines
from stream_wkm.formats.json_nesting import Nesting
from stream_wkm.formats.messages import message_indexes, message_lines, message_rejects
from stream_wkm.formats.table import Rows
from stream_wkm.formats.time_field import TimeField
from stream_wkm.formats.writer import JsonSpelling, Writer


@dataclass(kw_only=True)
class TextBatch(Batch):
    """Event i is `text[starts[i]:stops[i]]`."""

    text: bytes
    starts: np.ndarray
    stops: np.ndarray
    header: bytes = b""  # to write before the events
    footer: bytes = b""

    def keep(self, rows: np.ndarray) -> None:
        super().keep(rows)
        self.starts, self.stops = self.starts[rows], self.stops[rows]


class EventReader:
    """See `open_format` and `Format`. With `stamped` and no `time`, an event has its message's time."""

    def __init__(
        self,
        options: FormatOptions,
        names: Names,
        resume: dict[str, Any],
        known: Sequence[str | int],
        time: TimeField | None,
        stamped: bool,
    ) -> None:
        self._options, self._names, self._known = options, names, known
        self._time, self._stamped = time, stamped
        self._framer = Framer(resume)
        self._document = Document(resume) if "opening" in resume else None
        # The first bytes of a stream, for as long as they may turn out to open a document.
        self._start = None if resume.get("offset") or options.format == "csv" else b""
        self._listed: bool = resume.get("listed", False)  # the output's document has an event
        self._syntax: JsonLines | CsvTable | None = None
        self._writer: Writer | None = None
        self._nesting: Nesting | None = None
        if resume.get("format") == "csv":
            self._syntax = CsvTable(options, known, Columns(*resume["columns"]), resume, self._time)
        elif resume.get("format") == "jsonl":
            self._json(resume, stream="offset" in resume and not self._document)

    @property
    def features(self) -> Sequence[str | int]:
        return self._syntax.features if self._syntax else ()

    def parse(self, chunk: Chunk) -> Batch:
        batch = self._parse_stream(chunk) if chunk.ends is None else self._parse_messages(chunk, chunk.ends)
        if self._syntax:
            batch.resume |= {"format": self._syntax.name, **self._syntax.state()}
        if self._time:
            batch.resume["timed"] = self._time.begun
        elif self._stamped and chunk.times is not None:
            batch.times = chunk.times[batch.lines]
            if untimed := np.flatnonzero(batch.times == NO_TIME).tolist():
                self.reject(batch, [(row, "missing", "the message has no timestamp") for row in untimed])
        return batch

    def reject(self, batch: Batch, faults: Sequence[tuple[int, str, str]]) -> None:
        own = cast(TextBatch, batch)
        blanks = None if own.unit == "event" else b""  # an event in a document starts with its indent
        own.drop(faults, lambda row: own.text[own.starts[row] : own.stops[row]].strip(blanks))

    def relabel(self, names: Names) -> None:
        self._names, self._writer, self._nesting = names, None, None

    def render(self, batch: Batch, labels: Labels) -> Output:
        batch = cast(TextBatch, batch)
        if len(labels.ids) != len(batch.lines):
            raise ValueError(f"{len(labels.ids)} labels were given for {len(batch.lines)} events")
        if batch.unit == "line":
            return self._write(batch, labels, batch.header)
        if self._options.labels_only:
            return self._write(batch, labels, b"")
        # In a document, the line end after each event becomes a comma before the next.
        data, ends, _ = self._write(batch, labels, b"")
        codes = np.frombuffer(data, np.uint8).copy()
        codes[ends - 1] = ord(",")
        header = batch.header + b"," * bool(self._listed and len(ends))
        batch.resume["listed"] = self._listed = self._listed or bool(len(ends))
        return Output(b"".join((header, codes[:-1].data, batch.footer)), ends + len(header))

    def _write(self, batch: TextBatch, labels: Labels, header: bytes) -> Output:
        options, syntax = self._options, self._syntax
        if syntax is None or not len(batch.lines):
            return Output(header, np.empty(0, np.int64))
        spelling = syntax if isinstance(syntax, CsvTable) else JsonSpelling(options, syntax.bare)
        self._writer = self._writer or Writer(options, spelling, self._names)
        if isinstance(syntax, JsonLines) and syntax.nested and not (options.labels_only or syntax.bare):
            self._nesting = self._nesting or Nesting(options, self._names, batch.chunk.locate is not None)
            spans = np.column_stack((batch.starts, batch.stops))
            lines = Chunk.of(self._nesting.write(batch.text, spans, self._writer.rows(batch, labels)))
            return Output(lines.data, cast(np.ndarray, lines.ends))
        stops = batch.starts if options.labels_only else batch.stops
        return self._writer.write(batch, labels, header, batch.text, batch.starts, stops)

    def _parse_stream(self, chunk: Chunk) -> TextBatch:
        data, header = chunk.data, b""
        if self._start is not None:
            self._start += data
            if (size := head_size(self._start, chunk.last)) is None:
                return self._batch(chunk, b"", self._no_rows(), self._framer.state())
            header, data, self._start = self._start[:size], self._start[size:], None
            self._document = Document.after(header) if size else None
        if self._document:
            return self._parse_document(chunk, self._document, data, header.removeprefix(BOM))

        lines, text, rows = self._framer.feed(data, chunk.last), b"", self._no_rows()
        if lines is not None:
            if self._syntax is None:
                lines, header = self._begin(lines.after_blanks())
            if self._syntax is not None:
                text, (rows, lines) = lines.text, self._syntax.read(lines)
            self._framer.consume(lines)
        return self._batch(chunk, text, rows, self._framer.state(), header=header)

    def _begin(self, lines: Lines) -> tuple[Lines, bytes]:
        """Choose the syntax if the lines tell. Return those that are left, and the output's header."""
        options = self._options
        start = find_start(lines, options, self._known)
        if start is None:
            return lines, b""
        if start.columns is None:
            self._json({}, stream=True)
            return start.lines, b""
        self._syntax = table = CsvTable(options, self._known, start.columns, {}, self._time)
        if not start.header:
            return start.lines, b""
        cells = [*([] if options.labels_only else [start.header]), *map(table.cell, table.added)]
        return start.lines, start.columns.delimiter.encode().join(cells) + b"\n"

    def _parse_document(self, chunk: Chunk, document: Document, data: bytes, head: bytes) -> TextBatch:
        elements, lines, tail = document.feed(data, chunk.last)
        text, (rows, _) = elements.text, self._json({}, stream=False).read(lines)
        # Each event keeps the line break and indent before it.
        rows = rows._replace(starts=elements.bounds[rows.lines - lines.line] + 1)
        for i, (start, reject) in enumerate(rows.rejects):
            rows.rejects[i] = start, reject._replace(text=text[start : start + len(reject.text)].rstrip())
        return self._batch(chunk, text, rows, document.state(), unit="event", header=head, footer=tail)

    def _parse_messages(self, chunk: Chunk, ends: np.ndarray) -> TextBatch:
        if self._options.format == "csv":
            raise InputError("messages must hold JSON, since CSV needs a header; leave out --format csv")
        if self._options.encoding:
            raise InputError("messages must hold JSON in UTF-8; leave out --encoding")
        syntax = self._json({}, stream=False)
        syntax.strict = not chunk.answered
        if self._time:
            self._time.strict = not (chunk.answered or self._known)
        lines, wrappers = message_lines(chunk, ends)
        rows, _ = syntax.read(lines)
        batch = self._batch(chunk, chunk.data, rows, {})  # as it came, with its line ends
        batch.lines = message_indexes(ends, rows.starts)
        batch.rejects = message_rejects(chunk, batch.lines, rows.rejects)
        batch.wrappers = dict.fromkeys(wrappers, (b"[", b"]")) if self._options.labels_only else wrappers
        return batch

    def _json(self, state: dict[str, Any], stream: bool) -> JsonLines:
        if not isinstance(self._syntax, JsonLines):
            self._syntax = JsonLines(self._options, self._known, state, self._time, stream)
        return self._syntax

    def _no_rows(self) -> Rows:
        none = np.empty(0, np.int64)
        return Rows(
            np.empty((0, len(self.features))), None, none if self._time else None, none, none, none, []
        )

    def _batch(self, chunk: Chunk, text: bytes, rows: Rows, resume: dict[str, Any], **more: Any) -> TextBatch:
        rejects = [reject for _, reject in rows.rejects]
        points = rows.points if len(rows.points) else self._no_rows().points
        events = points, rows.weights, rows.lines, rejects, resume, rows.times
        return TextBatch(chunk, *events, text=text, starts=rows.starts, stops=rows.stops, **more)
