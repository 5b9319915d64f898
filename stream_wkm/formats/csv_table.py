"""CSV: reading rows, settling the decimal mark, saying what is wrong with a row, and writing labels."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from stream_wkm.formats import fields
from stream_wkm.formats.base import MAX_EVENT_BYTES, Complaint, FormatOptions, InputError
from stream_wkm.formats.csv_header import Columns, wanted_columns
from stream_wkm.formats.fields import fold, quote
from stream_wkm.formats.framing import Lines
from stream_wkm.formats.json_paths import elements_of, fields_of, vectors_in
from stream_wkm.formats.kernels import common, csv_scan
from stream_wkm.formats.number_text import is_ambiguous, is_blank, read_number, readings, vector_length
from stream_wkm.formats.table import Rows, Scanner, Table, unreadable
from stream_wkm.formats.time_field import TimeField
from stream_wkm.formats.totals import Totals
from stream_wkm.formats.writer import Style


class _MarkNeeded(Exception):
    """A number depends on the decimal mark, which is not settled yet."""


class CsvTable:
    """The rows of a table. `known` are the features of the model, if it has any yet."""

    name = "csv"

    def __init__(
        self,
        options: FormatOptions,
        known: Sequence[str | int],
        columns: Columns,
        state: dict[str, Any],
        time: TimeField | None,
    ) -> None:
        self._options, self._columns, self._known, self._time = options, columns, known, time
        self._mark: str | None = options.decimal or state.get("mark")
        self._mark_line: int = state.get("mark_line", 0)  # of the first number that needed the mark
        self._totals = Totals(state.get("totals", {}))

        wanted = wanted_columns(options, known) or [
            str(i) for i in range(columns.width) if str(i) not in options.side_fields
        ]
        if not wanted:
            raise InputError("the table has no column but the weight or time")
        if not options.features and not set(map(fold, wanted)) <= set(map(fold, columns.names or wanted)):
            wanted = fields_of(wanted)
        self._wanted, self._places = wanted, columns.locate([*wanted, *options.side_fields])
        #: The names of the columns that the output adds. Each of the best labels gets its own.
        self.added = options.added_fields
        if options.top:
            self.added[-1:] = [f"{self.added[-1]}_{rank + 1}" for rank in range(options.top)]
        for name in () if options.labels_only else self.added:
            if fold(name) in map(fold, columns.names or ()):
                raise InputError(fields.label_exists(name))

        # The length of each vector. The model settles these, or else the first usable row.
        self._lengths: dict[str, int] | None = state.get("lengths")
        if self._lengths is None and known and isinstance(known[0], str) and fields_of(known) == list(wanted):
            self._lengths = vectors_in(known)
        self._lay_out(self._lengths or {})

    def state(self) -> dict[str, Any]:
        return {
            "columns": list(self._columns),
            "mark": self._mark,
            "mark_line": self._mark_line,
            "lengths": self._lengths,
            "totals": self._totals.state(),
        }

    def read(self, lines: Lines) -> tuple[Rows, Lines]:
        if self._lengths is None:
            self._lengths = self._find_vectors(lines)
            if self._lengths:
                self._lay_out(self._lengths)
        try:
            rows, rest = self._table.read(self._scanner(lines), lines)
        except _MarkNeeded:
            ready = self._settle_mark(lines)
            rows, rest = self._table.read(self._scanner(ready), ready)
        return self._totals.sort_out(rows, rest, lines.final)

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

    def _lay_out(self, lengths: dict[str, int]) -> None:
        features = [each for name in self._wanted for each in elements_of(name, lengths.get(name, 0))]
        self._table = table = Table(features, self._options, self, self._time)
        column_of = {name: column for column, name in enumerate(table.names)}
        self._cell_columns = np.full(self._columns.width, csv_scan.UNWANTED, np.int64)
        self._column_lengths = np.zeros(len(table.names), np.int64)
        for name, place in self._places.items():
            length = lengths.get(name, 0)
            column = column_of[elements_of(name, length)[0] if length else name]
            plain = not length and column != table.text_column
            self._cell_columns[place] = column if plain else csv_scan.SPECIAL - column
            self._column_lengths[column] = length

        self.features: Sequence[str | int] = features
        if list(map(str, self._known)) == features:
            self.features = self._known
        elif not lengths and all(name == str(place) for name, place in self._places.items()):
            self.features = list(map(int, features))

    def _find_vectors(self, lines: Lines) -> dict[str, int] | None:
        """The lengths in the first usable row, if there is one."""
        gaps_ok, plain = self._options.missing == "ignore", set(self._options.side_fields)
        for events, values, _ in self._table.scan(self._scanner(lines), lines):
            for row in np.flatnonzero(events[:, common.STATUS] <= common.INCOMPLETE).tolist():
                found = self._table.deferred(lines.text, events[row : row + 1], values[row : row + 1])
                texts = {str(self._table.names[column]): self.decode(raw) for _, column, raw in found}
                lengths = {
                    name: n
                    for name, text in texts.items()
                    if name not in plain and (n := vector_length(text))
                }
                usable = sum(name in lengths or bool(readings(text)) for name, text in texts.items())
                usable += int(np.count_nonzero(~np.isnan(values[row])))
                gaps = gaps_ok and all(n in lengths or readings(t) or is_blank(t) for n, t in texts.items())
                if usable >= (1 if gaps else self._table.text_column or len(self._table.names)):
                    return lengths
        return None

    def _scanner(self, lines: Lines) -> Scanner:
        mark = ord(self._mark) if self._mark else csv_scan.NO_MARK
        patient_from = lines.end if lines.final else lines.size - MAX_EVENT_BYTES
        return Scanner(
            csv_scan.scan,
            (self._cell_columns, self._column_lengths, ord(self._columns.delimiter), mark, patient_from),
        )

    def _settle_mark(self, lines: Lines) -> Lines:
        """Take the mark from the first number that shows it. Return the lines that can be read now.

        Rows wait from a number like 1,234 until another shows whether that is a fraction or a thousand.
        """
        held, doubtful, is_over = None, ("", ""), lines.final
        for events, values, rest in self._table.scan(self._scanner(lines), lines):
            for row, cells in groupby(
                self._table.deferred(lines.text, events, values), key=lambda cell: cell[0]
            ):
                start, _, line = events[row, : common.STATUS].tolist()
                if held and held.is_far_from(lines._replace(start=start, line=line)):
                    raise _ambiguity(held.line, *doubtful)
                texts = {str(self._table.names[column]): self.decode(raw) for _, column, raw in cells}
                if mark := self._mark_shown(list(texts.values())):
                    self._mark_line = held.line if held else line  # first, for `numbers` in another thread
                    self._mark = mark
                    return lines
                if not held and (doubts := [cell for cell in texts.items() if is_ambiguous(cell[1])]):
                    held, doubtful = lines._replace(start=start, line=line), doubts[0]
            is_over |= bool(held and held.is_far_from(rest))
        assert held is not None
        if is_over:
            raise _ambiguity(held.line, *doubtful)
        return lines._replace(end=held.start, final=True)

    def _mark_shown(self, texts: list[str]) -> str | None:
        for found in map(readings, texts):
            if len(found) == 1:
                return next(iter(found))
        # Only semicolons, which go with decimal commas, cast doubt on a number like 1.234.
        if self._columns.delimiter != ";" and any("." in text and readings(text) for text in texts):
            return "."
        return None

    def decode(self, raw: bytes) -> str:
        return raw.decode(errors="replace")

    def read_value(self, raw: bytes) -> float | str:
        text = self.decode(raw)
        found = readings(text)
        if not found:
            shortened = "..." in text and text.startswith(("[", "..."))
            return unreadable(text, self._options, "; write vectors in full, with .tolist()" * shortened)
        if len(found) == 2 and not is_ambiguous(text):
            return found["."]
        if self._mark is None:
            raise _MarkNeeded
        value = read_number(text, self._mark)
        if value is None:
            return unreadable(text, self._options, f' with "{self._mark}" as the decimal mark; see --decimal')
        return value

    def explain(self, status: int, subject: int, count: int, event: bytes) -> Complaint:
        if status == common.MALFORMED:
            return "malformed", "a quote does not close at the end of a cell; within quotes, write it twice"
        if subject != csv_scan.UNWANTED:
            name = str(self._table.names[subject]).removesuffix("[0]")
            return fields.wrong_length(f"field {quote(name)}", count, self._column_lengths[subject])
        width = self._columns.width
        advice = "; put quotes around a cell that holds the delimiter" if count > width else ""
        return "wrong_length", f"the row has {count} cell{'s' * (count != 1)}, expected {width}{advice}"


def _ambiguity(line: int, name: str, text: str) -> InputError:
    point, comma = readings(text).values()
    return InputError(
        f"line {line}: {quote(text)} in column {quote(name)} may be {point:.15g} or {comma:.15g}, and"
        " the rows after it do not show which; pass --decimal . for the first or --decimal , for the second"
    )
