"""CSV: reading rows, settling the decimal mark, saying what is wrong with a row, and writing labels."""

import logging
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from stream_wkm.formats import fields
from stream_wkm.formats.base import MAX_EVENT_BYTES, MAX_ROW_LINES, FormatOptions, InputError
from stream_wkm.formats.csv_header import Columns, wanted_columns
from stream_wkm.formats.fields import fold, quote
from stream_wkm.formats.framing import Lines
from stream_wkm.formats.kernels import common, csv_scan
from stream_wkm.formats.number_text import is_ambiguous, read_number, readings
from stream_wkm.formats.table import Complaint, Rows, Scanner, Table, deferred_values, remembering, unreadable
from stream_wkm.formats.writer import Style

log = logging.getLogger("stream_wkm")

_TOTALS = re.compile(rb'[\t,;| "]*(grand )?(totals?|sum):?"?[\t,;|]', re.IGNORECASE)


class _MarkNeeded(Exception):
    """A number depends on the decimal mark, which is not settled yet."""


class CsvTable:
    """The rows of a table. `known` are the features of the model, if it has any yet."""

    name = "csv"

    def __init__(
        self, options: FormatOptions, known: Sequence[str | int], columns: Columns, state: dict[str, Any]
    ) -> None:
        self._options, self._columns = options, columns
        self._mark: str | None = options.decimal or state.get("mark")
        self._mark_line: int = state.get("mark_line", 0)  # of the first number that needed the mark
        self._totals_line = 0  # of the latest event, if it looks like a sum of the others

        wanted = wanted_columns(options, known) or [
            str(i) for i in range(columns.width) if str(i) != options.weight
        ]
        if not wanted:
            raise InputError("the table has no column but the weight")
        places = columns.locate([*wanted, *filter(None, [options.weight])])
        #: The names of the columns that the output adds. Each of the best labels gets its own.
        self.added = options.added_fields
        if options.top:
            self.added[-1:] = [f"{self.added[-1]}_{rank + 1}" for rank in range(options.top)]
        for name in () if options.labels_only else self.added:
            if fold(name) in map(fold, columns.names or ()):
                raise InputError(fields.label_exists(name))
        self._places = np.full(columns.width, -1, np.int64)
        self._places[list(places.values())] = range(len(places))

        self.features: Sequence[str | int] = wanted
        if list(map(str, known)) == list(wanted):
            self.features = known
        elif all(name == str(place) for name, place in places.items()):
            self.features = list(map(int, wanted))
        self._table = Table(wanted, options.weight, options, remembering(self._read_value), self._explain)

    def state(self) -> dict[str, Any]:
        return {"columns": list(self._columns), "mark": self._mark, "mark_line": self._mark_line}

    def read(self, lines: Lines) -> tuple[Rows, Lines]:
        try:
            rows, rest = self._table.read(self._scanner(lines), lines)
        except _MarkNeeded:
            ready = self._settle_mark(lines)
            rows, rest = self._table.read(self._scanner(ready), ready)
        if len(rows.lines):
            self._totals_line = int(rows.lines[-1]) if _TOTALS.match(lines.text, rows.starts[-1]) else 0
        if lines.final and self._totals_line:
            log.warning(
                "line %d looks like a row of totals, but counts as an event; if it is, remove it",
                self._totals_line,
            )
        return rows, rest

    def style(self) -> Style:
        joints = [self._columns.delimiter.encode()] * len(self._options.added_fields)
        return Style(b"", False, [b"", *joints[1:]] if self._options.labels_only else joints, b"\n")

    def cell(self, value: str | int) -> bytes:
        text = str(value)
        if isinstance(value, str) and text.lstrip().startswith(("=", "+", "-", "@")):
            text = "'" + text  # a spreadsheet would run it as a formula
        if self._columns.delimiter in text or re.search(r'["\r\n]|^\s|\s$', text):
            text = '"' + text.replace('"', '""') + '"'
        return text.encode(errors="replace")

    def numbers(self, texts: list[bytes], lines: Sequence[int]) -> list[bytes]:
        """Write them as the input does."""
        texts = [b"" if text == b"null" else text for text in texts]
        if self._mark != ",":
            return texts
        form = b'"%b"' if self._columns.delimiter == "," else b"%b"
        return [
            form % text.replace(b".", b",") if text and line >= self._mark_line else text
            for text, line in zip(texts, lines, strict=True)
        ]

    def ranking(self, labels: list[bytes]) -> bytes:
        return self._columns.delimiter.encode().join(labels + [b""] * (self._options.top - len(labels)))

    def _scanner(self, lines: Lines) -> Scanner:
        mark = ord(self._mark) if self._mark else csv_scan.NO_MARK
        patient_from = lines.end if lines.final else lines.size - MAX_EVENT_BYTES
        return Scanner(csv_scan.scan, (self._places, ord(self._columns.delimiter), mark, patient_from))

    def _settle_mark(self, lines: Lines) -> Lines:
        """Take the mark from the first number that shows it. Return the lines that can be read now.

        Rows wait from a number like 1,234 until another shows whether that is a fraction or a thousand.
        """
        held, doubtful, is_over = None, "", lines.final
        for events, values, rest in self._table.scan(self._scanner(lines), lines):
            for row, cells in groupby(deferred_values(lines.text, events, values), key=lambda cell: cell[0]):
                start, _, line = events[row, : common.STATUS].tolist()
                if held and _is_far(held, start, line):
                    raise _ambiguity(held.line, doubtful)
                texts = [_decode(raw) for _, _, raw in cells]
                if mark := self._mark_shown(texts):
                    self._mark_line = held.line if held else line  # first, for `numbers` in another thread
                    self._mark = mark
                    return lines
                if not held and (doubtful := next(filter(is_ambiguous, texts), "")):
                    held = lines._replace(start=start, line=line)
            is_over |= bool(held and _is_far(held, rest.start, rest.line))
        assert held is not None
        if is_over:
            raise _ambiguity(held.line, doubtful)
        return lines._replace(end=held.start, final=True)

    def _mark_shown(self, texts: list[str]) -> str | None:
        for found in map(readings, texts):
            if len(found) == 1:
                return next(iter(found))
        # Only semicolons, which go with decimal commas, cast doubt on a number like 1.234.
        if self._columns.delimiter != ";" and any("." in text and readings(text) for text in texts):
            return "."
        return None

    def _read_value(self, raw: bytes) -> float | str:
        text = _decode(raw)
        found = readings(text)
        if not found:
            return unreadable(text, self._options)
        if len(found) == 2 and not is_ambiguous(text):
            return found["."]
        if self._mark is None:
            raise _MarkNeeded
        value = read_number(text, self._mark)
        if value is None:
            return unreadable(text, self._options, f' with "{self._mark}" as the decimal mark; see --decimal')
        if len(found) == 2 and self._mark not in text and not self._options.decimal:
            return (
                f'{quote(text)}, which is ambiguous; pass --decimal "{self._mark}" if it means {value:.15g}'
            )
        return value

    def _explain(self, status: int, subject: int, count: int, event: bytes) -> Complaint:
        if status == common.MALFORMED:
            return "malformed", "a quote does not close at the end of a cell; within quotes, write it twice"
        width = self._columns.width
        advice = "; put quotes around a cell that holds the delimiter" if count > width else ""
        return "wrong_length", f"the row has {count} cell{'s' * (count != 1)}, expected {width}{advice}"


def _is_far(held: Lines, start: int, line: int) -> bool:
    return line > held.line + MAX_ROW_LINES or start > held.start + MAX_EVENT_BYTES


def _ambiguity(line: int, text: str) -> InputError:
    point, comma = readings(text).values()
    return InputError(
        f"line {line}: {quote(text)} may be {point:.15g} or {comma:.15g}, and the rows after it do not show"
        " which; pass --decimal . for the first or --decimal , for the second"
    )


def _decode(raw: bytes) -> str:
    return raw.decode(errors="replace")
