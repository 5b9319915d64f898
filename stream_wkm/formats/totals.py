"""A row of sums at the foot of a table, which is no event."""

import logging
import re
from typing import Any

import numpy as np

from stream_wkm.formats.base import Reject
from stream_wkm.formats.framing import Lines
from stream_wkm.formats.table import Rows

log = logging.getLogger("stream_wkm")

_WORDS = "(grand |overall )?total|(sum|summe|suma|soma|all)\\b|gesamt|totaal|итого|合计|合計"
_NAMED = re.compile(f'(^|[\t,;|])[ "*]*({_WORDS})', re.IGNORECASE)
_UNNAMED = re.compile(r'("")? *[\t,;|]')
_TOLERANCE = 1e-3  # of a sum, since a spreadsheet adds up its cells before it rounds them
_LOOK = 1000  # bytes of a row in which its name is sought


class Totals:
    """Adds up the events of a table, and takes out a last one that has those sums and a name like Total.

    Such a row is held back until it is known to be the last.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._sums = np.array(state.get("sums", 0.0))
        self._count: int = state.get("count", 0)
        self._doubtful_line = 0  # of the latest event, if it is named like a total but has other numbers

    def state(self) -> dict[str, Any]:
        return {"sums": np.nan_to_num(self._sums).tolist(), "count": self._count}

    def sort_out(self, rows: Rows, rest: Lines, final: bool) -> tuple[Rows, Lines]:
        if len(rows.lines):
            with np.errstate(all="ignore"):
                rows, rest = self._take(rows, rest, final)
        if final and self._doubtful_line:
            log.warning(
                "line %d looks like a row of totals, but is not the sum of the rows above, so it counts as an"
                " event; if it is none, remove it",
                self._doubtful_line,
            )
        return rows, rest

    def _take(self, rows: Rows, rest: Lines, final: bool) -> tuple[Rows, Lines]:
        above = rows.without_last()
        self._add(above)
        start, stop, line = int(rows.starts[-1]), int(rows.stops[-1]), int(rows.lines[-1])
        text = rest.text[start : min(stop, start + _LOOK)].decode(errors="replace")
        last = np.nan_to_num(np.append(rows.points[-1], [] if rows.weights is None else rows.weights[-1]))
        named, held = bool(_NAMED.search(text)), rest._replace(start=start, line=line)
        if (named or _UNNAMED.match(text)) and self._is_sum(last, named) and not held.is_far_from(rest):
            self._doubtful_line = 0
            if not final:
                return above._replace(rejects=[each for each in rows.rejects if each[0] < start]), held
            total = Reject(line, "total", "the last row is the sum of those above", rest.text[start:stop])
            return above._replace(rejects=sorted([*rows.rejects, (start, total)])), rest
        self._sums, self._count = self._sums + last, self._count + 1
        self._doubtful_line = line if named else 0
        return rows, rest

    def _add(self, rows: Rows) -> None:
        if np.isnan(sums := np.einsum("ij->j", rows.points)).any():
            sums = np.nansum(rows.points, axis=0)
        self._sums = self._sums + np.append(sums, [] if rows.weights is None else rows.weights.sum())
        self._count += len(rows.lines)

    def _is_sum(self, values: np.ndarray, named: bool) -> bool:
        """Under a name, one column will do, since the others may hold a mean or a count."""
        if self._count < 2:
            return named and bool(values.any()) and np.array_equal(values, self._sums)
        matches = np.isclose(values, self._sums, _TOLERANCE, 0)
        return bool((matches & (values != 0)).any() and (named or matches.all()))
