"""JSON Lines: reading events, saying what is wrong with one, and writing labels."""

import json
import re
from collections.abc import Sequence
from typing import Any

from stream_wkm.formats import fields
from stream_wkm.formats.base import MAX_DEPTH, FormatOptions, InputError
from stream_wkm.formats.fields import quote
from stream_wkm.formats.framing import Lines
from stream_wkm.formats.json_layout import Inspector, Layout, lay_out, layout_of_model
from stream_wkm.formats.json_paths import PathTables, path_of
from stream_wkm.formats.kernels import common, json_scan
from stream_wkm.formats.number_text import is_ambiguous, read_number
from stream_wkm.formats.table import Complaint, Rows, Scanner, Table, join, remembering, unreadable
from stream_wkm.formats.writer import Style

_ONE_DOCUMENT = re.compile(rb"\s*(?:(\{\s*$)|\[\s*(?:$|\{|\[\s*-?[0-9]))")


class JsonLines:
    """`known` are the features of the model, if it has any yet. `stream` is false for messages."""

    name = "jsonl"
    strict = True  # the first events may stop the run, if they show that a name is wrong

    def __init__(
        self, options: FormatOptions, known: Sequence[str | int], state: dict[str, Any], stream: bool
    ) -> None:
        self._options, self._stream = options, stream
        known = state.get("features") or known
        self.features: Sequence[str | int] = []
        wanted = options.features
        if known:
            layout = layout_of_model(known, options)
            self.features = layout.features
            wanted = wanted or (None if "" in layout.lengths else tuple(map(str, layout.features)))
        else:  # a stand-in, under which the events before the first usable one get their reasons
            layout = lay_out(wanted, None, {} if wanted else {"": 1}, False)
        self._use(layout)
        settled = state.get("settled", bool(known) and not stream)
        self._inspector = None if settled else Inspector(options, wanted, state)

    def state(self) -> dict[str, Any]:
        if self._inspector is None:
            return {"features": self.features, "settled": True}
        return {"seen": self._inspector.seen, "lacking": self._inspector.lacking}

    def read(self, lines: Lines) -> tuple[Rows, Lines]:
        if self._inspector is not None:
            for line, rest in lines.each():
                if self._stream and not self._inspector.seen:
                    _refuse_one_document(line, rest.line)
                if layout := self._inspector.inspect(line, self.strict):
                    before, _ = self._table.read(self._scanner, lines._replace(end=rest.start))
                    self._inspector = None
                    if not self.features:
                        self.features = layout.features
                        self._use(layout)
                    after, rest = self._table.read(self._scanner, rest)
                    return join([before, after]), rest
        return self._table.read(self._scanner, lines)

    def style(self) -> Style:
        keys = [self.cell(name) + b":" for name in self._options.added_fields]
        joints = [b"," + key for key in keys]
        if not self._options.labels_only:
            return Style(b'{"point":' if self._bare else b"", not self._bare, joints, b"}\n")
        if len(keys) == 1:
            return Style(b"", False, [b""], b"\n")
        return Style(b"{", False, [keys[0], *joints[1:]], b"}\n")

    def cell(self, value: str | int) -> bytes:
        return json.dumps(value, ensure_ascii=not str(value).isprintable()).encode()

    def numbers(self, texts: list[bytes], lines: Sequence[int]) -> list[bytes]:
        return texts

    def ranking(self, labels: list[bytes]) -> bytes:
        return b"[%b]" % b",".join(labels)

    def _use(self, layout: Layout) -> None:
        options = self._options
        weight: str | int | None = options.weight
        if layout.bare and options.weight:
            weight = int(options.weight)
        self._bare = layout.bare
        self._table = Table(layout.features, weight, options, remembering(self._read_value), self._explain)
        columns = [*layout.paths, *map(path_of, self._table.names[len(layout.paths) :])]
        if any(isinstance(name, str) and re.match(r"\[[0-9]+\]", name) for name in self._table.names):
            raise InputError("give the positions in a bare array without brackets, as in --features 0,1")
        if len(set(columns)) < len(columns):
            raise InputError("--features names a vector and also one of its elements; leave one out")
        self._paths = PathTables(columns, layout.lengths, options.reserved_fields)
        self._scanner = Scanner(json_scan.scan, self._paths.arguments)
        self._lengths = layout.lengths

    def _read_value(self, raw: bytes) -> float | str:
        if raw == b"{":
            return "an object, expected a number; name a field within it, as in geo.lat"
        if raw == b"[":
            return "an array, expected a number" + ("" if self.features else " or an array of numbers only")
        if raw in (b"true", b"false"):
            return f"{raw.decode()}, expected a number"
        text = json.loads(raw) if raw.startswith(b'"') else raw.decode()
        value = None if "," in text and is_ambiguous(text) else read_number(text, ".")
        return unreadable(text, self._options) if value is None else value

    def _explain(self, status: int, subject: int, count: int, event: bytes) -> Complaint:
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
        found = "is not an array" if count < 0 else f"has length {count}"
        return "wrong_length", f"{what} {found}, expected length {self._lengths[path]}"


def _refuse_one_document(line: bytes, number: int) -> None:
    if match := _ONE_DOCUMENT.match(line):
        what, query = (
            ("an event printed over several lines", ".") if match[1] else ("a list of events", "'.[]'")
        )
        raise InputError(
            f"line {number} opens {what}, expected one event per line; convert it with jq -c {query}"
        )
