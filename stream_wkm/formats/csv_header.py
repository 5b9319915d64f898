"""Find the header of a CSV table, its delimiter and the wanted columns."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from stream_wkm.formats import fields
from stream_wkm.formats.base import MAX_COLUMNS, FormatOptions, InputError
from stream_wkm.formats.fields import fold, quote
from stream_wkm.formats.json_paths import field_of, vectors_in
from stream_wkm.formats.number_text import readings, vector_length

DELIMITERS = "\t;,|"  # the less likely to be mere text come first
_OPENING_QUOTE = re.compile(rf'(^|[{DELIMITERS}]) *"'.encode())
_BINARY = re.compile(r"[\0\x02-\x08\x0e-\x19]")


class Columns(NamedTuple):
    delimiter: str
    width: int
    names: list[str] | None  # None without a header

    def locate(self, wanted: Sequence[str]) -> dict[str, int]:
        """The place of each column, by its exact name, its name in another case or spacing, or its number."""
        exact, loose = defaultdict(list), defaultdict(list)
        for place, name in enumerate(self.names or ()):
            exact[name].append(place)
            loose[fold(name)].append(place)
        places: dict[str, int] = {}
        for name in wanted:
            found = exact[name] or loose[fold(name)]
            if not found and fields.are_positions([name]) and int(name) < self.width:
                found = [int(name)]
            if not found:
                raise InputError(f"none of the {self.width} columns, numbered from 0, is {quote(name)}")
            if len(found) > 1:
                raise InputError(
                    f"the header has {len(found)} columns named {quote(name)}; rename all but one"
                )
            places[name] = found[0]
        if len(set(places.values())) < len(places):
            raise InputError("the options spell one column in two ways; use one spelling")
        return places


def wanted_columns(options: FormatOptions, known: Sequence[str | int]) -> Sequence[str]:
    """The names or numbers of the features. An empty list means every column of a table of numbers."""
    if options.features or list(known) == list(range(len(known))):
        return options.features or ()
    return [str(feature) for feature in known]


class _Row(NamedTuple):
    """A line as one delimiter splits it."""

    line: int
    delimiter: str
    cells: list[str]

    def numeric(self) -> Iterator[bool]:
        return (bool(readings(cell) or vector_length(cell)) for cell in self.cells)


class HeaderSearch:
    """Takes the first lines one by one. The header is the first that has every wanted name."""

    def __init__(self, options: FormatOptions, known: Sequence[str | int]) -> None:
        self._options = options
        self._features = wanted_columns(options, known)
        self._wanted = [*self._features, *options.side_fields]
        self._vectors = vectors_in(known)
        self._by_number = fields.are_positions(self._wanted)
        self._passed: list[list[_Row]] = []  # the lines that were not the header
        self._unclosed: list[bytes] = []  # the lines so far of a header with a line break in a name
        #: The bytes of the header, once it is found.
        self.header = b""

    def take(self, line: bytes, number: int) -> Columns | None:
        """The columns, if this line ends the header or is the first row of a table without one."""
        unpaired = line.count(b'"') % 2
        if self._unclosed or (unpaired and _OPENING_QUOTE.search(line)):
            self._unclosed.append(line)
            if len(self._unclosed) == 1 or not unpaired:
                return None
            line, self._unclosed = b"\n".join(self._unclosed), []
        rows = self._split(line.decode(errors="replace"), number)
        for row in rows:
            if self._is_first_event(row):
                return Columns(row.delimiter, len(row.cells), None)
            if self._is_header(row):
                self.header = line
                return Columns(row.delimiter, len(row.cells), row.cells)
        for row in rows:
            self._stop_at_wrong_header(row)
        if rows:
            self._passed.append(rows)
        return None

    def failure(self) -> InputError:
        """Why no line so far is the header."""
        if self._unclosed:
            return InputError("a quote above the first row of the table never closes; remove it")
        rows = [row for rows in self._passed for row in rows]
        if not rows:
            return InputError("the table has only empty cells")
        if any(_BINARY.search(cell) for row in self._passed[0] for cell in row.cells):
            return InputError(
                "the input is of an unknown kind, or damaged: it is not JSON, CSV, Parquet, Arrow or .npy"
            )
        best = max(rows, key=lambda row: (-len(self._absent(row)), len(row.cells)))
        if len(best.cells) > 1 or any(best.numeric()) or self._near_names(best):
            return self._fault_of(best)
        return InputError(
            f"the input is neither JSON Lines nor CSV with the wanted columns: line {best.line} is"
            f" {quote(best.cells[0])}; check --features, or set --format or --delimiter"
        )

    def _split(self, text: str, number: int) -> list[_Row]:
        """The ways to read a line, from the likeliest."""
        if not text.strip(DELIMITERS + ' "'):
            return []
        rows = []
        for delimiter in self._options.delimiter or DELIMITERS:
            try:
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:  # a cell is far too long for a name
                cells = [text[:100] + "..."]
            if len(cells) > MAX_COLUMNS:
                raise InputError(f"line {number} has more than the limit of {MAX_COLUMNS:,} columns")
            rows.append(_Row(number, delimiter, cells))
        lone = [row for row in rows if row.delimiter == (self._options.delimiter or ",")]
        return [row for row in rows if len(row.cells) > 1] or lone

    def _is_header(self, row: _Row) -> bool:
        if self._options.header is False or not self._features:
            return False
        return not self._absent(row) or bool(self._options.header and self._by_number)

    def _is_first_event(self, row: _Row) -> bool:
        if self._options.header or not self._by_number:
            return False
        numeric = list(row.numeric())
        names = self._wanted if self._features else map(str, range(len(numeric)))
        places = [int(name) for name in names if name != self._options.time]
        if not all(place < len(numeric) and numeric[place] for place in places):
            return False
        if self._options.header is False:
            return True
        numbering = [cell.strip() for cell in row.cells if cell]
        if len(numbering) > 1 and numbering == [str(i) for i in range(len(numbering))]:
            raise InputError(
                f"line {row.line} is {quote(row.delimiter.join(row.cells))}, which may be a header or an"
                " event; pass --header or --no-header"
            )
        return bool(self._features) or self._names_above(row) is None

    def _stop_at_wrong_header(self, row: _Row) -> None:
        """Do not wait for more lines where these already show a header that will not do."""
        above = self._names_above(row)
        if above and not self._features:
            raise fields.features_needed(list(compress(above.cells, row.numeric())))
        if above and not self._by_number and self._near_names(above):
            raise self._fault_of(above)
        if not self._by_number and 1 < len(self._wanted) == self._near_names(row):
            raise self._fault_of(row)

    def _names_above(self, row: _Row) -> _Row | None:
        """The line before, if it is laid out as a header and this one as an event."""
        for above in self._passed[-1] if self._passed and any(row.numeric()) else ():
            alike = (above.delimiter, len(above.cells)) == (row.delimiter, len(row.cells))
            if alike and (self._options.header or not any(above.numeric())):
                return above
        return None

    def _absent(self, row: _Row) -> list[str]:
        present = set(map(fold, row.cells))
        return [
            name for name in self._wanted if not {fold(name), fold(field_of(name, self._vectors))} & present
        ]

    def _near_names(self, row: _Row) -> int:
        """How many of the wanted names the row has, or nearly has."""
        absent = self._absent(row)
        return (
            len(self._wanted)
            - len(absent)
            + sum(bool(fields.nearest(name, row.cells)) for name in absent[:10])
        )

    def _fault_of(self, row: _Row) -> InputError:
        if not self._features:
            return fields.features_needed([])
        if self._by_number:
            return InputError(
                f"no line has numbers in columns {', '.join(self._wanted)}; they are numbered from 0"
            )
        if self._options.header is False or all(row.numeric()):
            return InputError(
                f"line {row.line} is an event and no header is above it; add one, or give --features as"
                " column numbers, which start at 0"
            )
        absent = self._absent(row)[0]
        if not absent.isascii() and any("\ufffd" in cell for cell in row.cells):
            return InputError(
                f"the header on line {row.line} is not UTF-8, so {quote(absent)} cannot be found in it;"
                " name its encoding, as in --encoding cp1252"
            )
        return fields.unknown_field(f"the header on line {row.line}", absent, row.cells, self._wanted)
