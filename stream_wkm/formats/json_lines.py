"""JSON Lines: reading events, saying what is wrong with one, and writing labels."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_wkm.formats import fields
from stream_wkm.formats.base import MAX_DEPTH, Complaint, FormatOptions, InputError
from stream_wkm.formats.fields import quote
from stream_wkm.formats.framing import Lines
from stream_wkm.formats.json_document import head_size
from stream_wkm.formats.json_layout import Inspector, Layout, lay_out, layout_of_model
from stream_wkm.formats.json_nesting import Outline
from stream_wkm.formats.json_paths import PathTables, path_of
from stream_wkm.formats.kernels import common, json_scan
from stream_wkm.formats.kernels.common import END, NAN_BITS, START, STATUS, SUBJECT
from stream_wkm.formats.number_text import read_unambiguous
from stream_wkm.formats.table import Rows, Scanner, Table, join, unreadable
from stream_wkm.formats.time_field import TimeField

_SEVERAL_LINES = re.compile(rb"\s*[\[{]\s*")
_JSON_AS_TEXT = re.compile(rb'"(\w{1,60})"\s*:\s*"\{\s*\\"')
_NO_COLUMN = -3  # of the scanner's `text_column`


class JsonLines:
    """`known` are the features of the model, if it has any yet. `stream` is false for messages."""

    name = "jsonl"
    strict = True  # the first events may stop the run, if they show that a name is wrong

    def __init__(
        self,
        options: FormatOptions,
        known: Sequence[str | int],
        state: dict[str, Any],
        time: TimeField | None,
        stream: bool,
    ) -> None:
        self._options, self._time, self._stream = options, time, stream
        #: Whether the label of some event so far may belong within it.
        self.nested = "." in options.label_field
        known = state.get("features") or known
        self.features: Sequence[str | int] = []
        wanted = options.features
        if known:
            layout = layout_of_model(known, options)
            self.features = layout.features
            wanted = wanted or (None if "" in layout.lengths else tuple(map(str, layout.features)))
        else:  # a stand-in, under which the events before the first usable one get their reasons
            layout = lay_out(wanted, (), {} if wanted else {"": 1}, False)
        self._use(layout)
        settled = state.get("settled", bool(known) and not stream)
        self._inspector = None if settled else Inspector(options, wanted, state)

    def state(self) -> dict[str, Any]:
        if self._inspector is None:
            return {"features": self.features, "settled": True}
        return {"seen": self._inspector.seen, "lacking": self._inspector.lacking}

    def read(self, lines: Lines) -> tuple[Rows, Lines]:
        rows, rest = self._read(lines)
        for i, (start, reject) in enumerate(rows.rejects):
            if reject.reason == "missing" and (match := _JSON_AS_TEXT.search(reject.text)):
                detail = f"{reject.detail}; {fields.event_as_text(match[1].decode())}"
                rows.rejects[i] = start, reject._replace(detail=detail)
        return rows, rest

    def _read(self, lines: Lines) -> tuple[Rows, Lines]:
        if self._inspector is not None:
            for line, rest in lines.each():
                if self._stream and not self._inspector.seen:
                    _refuse_several_lines(line, rest.line)
                if layout := self._inspector.inspect(line, self.strict):
                    before, _ = self._table.read(self._scanner, lines._replace(end=rest.start))
                    self._inspector = None
                    if not self.features:
                        self.features = layout.features
                        self._use(layout)
                    after, rest = self._table.read(self._scanner, rest)
                    return join([before, after]), rest
        return self._table.read(self._scanner, lines)

    def _use(self, layout: Layout) -> None:
        options = self._options
        self.bare = layout.bare
        self._table = Table(layout.features, options, self, self._time, by_position=layout.bare)
        columns = [*layout.paths, *map(path_of, self._table.names[len(layout.paths) :])]
        if any(isinstance(name, str) and re.match(r"\[[0-9]+\]", name) for name in self._table.names):
            raise InputError("give the positions in a bare array without brackets, as in --features 0,1")
        if len(set(columns)) < len(columns):
            raise InputError("--features names a vector and also one of its elements; leave one out")
        self._in_properties = {
            name: f"properties.{name}" for name in options.reserved_fields if "." not in name
        }
        watched = ["schema", "payload", "geometry", *self._in_properties.values()]
        self._paths = PathTables(columns, layout.lengths, options.reserved_fields, watched)
        self._scanner = Scanner(self._scan, (*self._paths.arguments, self._table.text_column or _NO_COLUMN))
        self._lengths = layout.lengths

    def _scan(
        self,
        text: np.ndarray,
        start: int,
        end: int,
        line: int,
        events: np.ndarray,
        values: np.ndarray,
        *settings: Any,
    ) -> tuple[int, int, int]:
        """Like `json_scan.scan`, but it also looks into Connect envelopes and GeoJSON Features."""
        result = json_scan.scan(text, start, end, line, events, values, *settings, json_scan.ROOT)
        met = self._paths.met
        enveloped, mapped = met("schema") and met("payload"), met("geometry")
        if not (enveloped or mapped):
            return result
        self.nested = True
        events, values, outline = events[: result[0]], values[: result[0]], Outline(text)
        spans = events[:, [START, END]].copy() * (events[:, STATUS] <= common.INCOMPLETE)[:, None]
        for name, path in self._in_properties.items():
            if mapped and met(path):
                taken = outline.member(outline.member(spans, "properties"), name)[:, 1] > 0
                rows = taken & outline.features(spans)
                events[rows, STATUS], events[rows, SUBJECT] = common.RESERVED, self._paths.paths.index(path)
        if enveloped and len(rows := np.flatnonzero(outline.envelopes(spans)[1][:, 1])):
            inner_events, inner = np.empty_like(events), np.empty_like(values)
            json_scan.scan(text, start, end, line, inner_events, inner, *settings, self._paths.envelope)
            values[rows] = np.where(values[rows].view(np.int64) == NAN_BITS, inner[rows], values[rows])
            rows = rows[inner_events[rows, STATUS] > common.INCOMPLETE]
            events[rows] = inner_events[rows]
        return result

    def decode(self, raw: bytes) -> str:
        return json.loads(raw) if raw.startswith(b'"') else raw.decode()

    def read_value(self, raw: bytes) -> float | str:
        if raw == b"{":
            return "an object, expected a number; name a field within it, as in geo.lat"
        if raw == b"[":
            return "an array, expected a number" + ("" if self.features else " or an array of numbers only")
        if raw in (b"true", b"false"):
            return f"{raw.decode()}, expected a number"
        text = self.decode(raw)
        value = read_unambiguous(text)
        return unreadable(text, self._options) if value is None else value

    def explain(self, status: int, subject: int, count: int, event: bytes) -> Complaint:
        if status == common.MALFORMED:
            if subject == len(event):
                return "malformed", "not valid JSON: it is cut short, and an event must be on one line"
            rest = event[subject : subject + 20].decode(errors="replace")
            problem = "not UTF-8" if rest.startswith("\ufffd") else "not valid JSON"
            return "malformed", f"{problem} at byte {subject + 1}: {quote(rest)}"
        if status == common.TOO_DEEP:
            return "too_deep", f"nested deeper than the limit of {MAX_DEPTH} levels"
        path = self._paths.paths[subject]
        what = f"field {quote(path)}" if path else "the event"
        if status == common.RESERVED:
            return "label_exists", fields.label_exists(path)
        if status == common.REPEATED:
            return "malformed", f"{what} appears twice"
        if not self.features:
            return "not_a_number", f"{what} is not an array of numbers"
        return fields.wrong_length(what, count, self._lengths[path])


def _refuse_several_lines(line: bytes, number: int) -> None:
    if head_size(line, True) or (number > 1 and line.strip() == b"["):
        raise InputError(
            f"line {number} opens a list of events, which must come first; remove the text above it"
        )
    if _SEVERAL_LINES.fullmatch(line):
        raise InputError(
            f"line {number} opens an event printed over several lines, expected one event per line;"
            " convert it with jq -c ." + ", and remove any text above it" * (number > 1)
        )
