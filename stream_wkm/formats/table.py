"""From a scanner's rows to points and rejects. The rules here hold for every format."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from stream_wkm.formats.base import MAX_EVENT_BYTES, Complaint, Faults, FormatOptions, Reject
from stream_wkm.formats.fields import check_feature_count, missing, quote
from stream_wkm.formats.framing import Lines
from stream_wkm.formats.kernels import common
from stream_wkm.formats.kernels.common import END, LINE, NAN_BITS, SPAN_BITS, START, STATUS
from stream_wkm.formats.number_text import is_blank
from stream_wkm.formats.time_field import TimeField

_SCRATCH_VALUES = 2**19
_SCRATCH_ROWS = 2**16
_FIRST_ROWS = 16  # which may be scanned again, once they have shown how to read the rest
_KEPT_OF_LONG_EVENT = 1000  # bytes
_TOO_LONG = ("too_long", f"longer than the limit of {MAX_EVENT_BYTES // 2**20} MiB; only its start is kept")


class Scanner(NamedTuple):
    kernel: Callable[..., tuple[int, int, int]]
    settings: tuple[object, ...]  # its arguments after (text, start, end, line, events, values)


class Rows(NamedTuple):
    """Events that have all they need, and the rejects among them."""

    points: np.ndarray
    weights: np.ndarray | None
    times: np.ndarray | None
    starts: np.ndarray
    stops: np.ndarray
    lines: np.ndarray
    rejects: list[tuple[int, Reject]]  # each with its start

    def without_last(self) -> Rows:
        return Rows._make([*(None if column is None else column[:-1] for column in self[:-1]), self.rejects])


def join(parts: Sequence[Rows]) -> Rows:
    """Put parts end to end. One without points need not have the same columns as the rest."""
    *arrays, _ = zip(*([part for part in parts if len(part.points)] or parts[-1:]), strict=True)
    joined = [each[0] if len(each) == 1 or each[0] is None else np.concatenate(each) for each in arrays]
    return Rows._make([*joined, [reject for part in parts for reject in part.rejects]])


class Values(Protocol):
    """What a syntax knows of the values that its scanner leaves to Python."""

    def decode(self, raw: bytes) -> str: ...

    def read_value(self, raw: bytes) -> float | str:
        """A number, NaN if the text stands for none, or the end of a sentence that says what is wrong."""

    def explain(self, status: int, subject: int, count: int, event: bytes) -> Complaint:
        """Put a scanner's fault into words."""


class Table:
    """The columns that are read from each event: the features, then the weight and time unless among them.

    With `by_position`, fields are numbers.
    """

    def __init__(
        self,
        features: Sequence[str | int],
        options: FormatOptions,
        syntax: Values,
        time: TimeField | None,
        by_position: bool = False,
    ) -> None:
        check_feature_count(len(features))
        self.features = list(features)
        key: Callable[[str], str | int] = int if by_position else str
        self.names = list(dict.fromkeys([*features, *map(key, filter(None, [options.weight]))]))
        self._numbers = len(self.names)  # of the columns; one that follows holds the time as text
        self.names = list(dict.fromkeys([*self.names, *map(key, options.side_fields)]))
        self._weight, self._time_column = (
            self.names.index(key(name)) if name else None for name in (options.weight, options.time)
        )
        self.text_column = self._numbers if len(self.names) > self._numbers else None
        self._missing_ok = options.missing == "ignore"
        self._syntax, self._time = syntax, time
        self._read_value = _remembering(syntax.read_value)
        self._title = lru_cache(None)(lambda column: f"field {quote(self.names[column])}")
        capacity = min(_SCRATCH_VALUES // len(self.names), _SCRATCH_ROWS)
        self._events = np.empty((capacity, common.COUNT + 1), np.int64)
        self._values = np.empty((capacity, len(self.names)))
        self._room = min(_FIRST_ROWS, capacity)

    def scan(self, scanner: Scanner, lines: Lines) -> Iterator[tuple[np.ndarray, np.ndarray, Lines]]:
        """Events and values, valid until the next step, and the lines that are left after them."""
        text = np.frombuffer(lines.text, np.uint8)
        while True:
            events, values = self._events[: self._room], self._values[: self._room]
            found, start, line = scanner.kernel(
                text, lines.start, lines.end, lines.line, events, values, *scanner.settings
            )
            lines = lines._replace(start=start, line=line)
            yield events[:found], values[:found], lines
            if found < len(events):
                return
            self._room = min(8 * self._room, len(self._events))

    def read(self, scanner: Scanner, lines: Lines) -> tuple[Rows, Lines]:
        """The events of `lines`, and the lines that must wait for more input."""
        parts, rest = [], lines
        for events, values, rest in self.scan(scanner, lines):
            parts.append(self._sort_out(rest.text, events, values))
        return join(parts), rest

    def _sort_out(self, text: bytes, events: np.ndarray, values: np.ndarray) -> Rows:
        rejects = []
        flagged = np.flatnonzero(events[:, STATUS])
        faults = self._complete(text, events, values) if len(flagged) else {}
        broken = flagged[events[flagged, STATUS] != common.INCOMPLETE]
        times = self._times(text, events, values, broken, faults)
        if faults or len(broken):
            rows = np.union1d(broken, np.fromiter(faults, int))
            for row, (start, end, line, status, subject, count) in zip(
                rows.tolist(), events[rows].tolist(), strict=True
            ):
                if status == common.TOO_LONG:
                    event, fault = text[start : start + _KEPT_OF_LONG_EVENT], _TOO_LONG
                else:
                    event = text[start:end]
                    fault = faults.get(row) or self._syntax.explain(status, subject, count, event)
                rejects.append((start, Reject(line, *fault, event)))
            kept = np.delete(np.arange(len(events)), rows)
            events, values = events.take(kept, axis=0), values.take(kept, axis=0)
            times = None if times is None else times[kept]
        weights = None if self._weight is None else values[:, self._weight].copy()
        starts, stops, lines = (events[:, column].copy() for column in (START, END, LINE))
        return Rows(values[:, : len(self.features)].copy(), weights, times, starts, stops, lines, rejects)

    def _times(
        self,
        text: bytes,
        events: np.ndarray,
        values: np.ndarray,
        broken: np.ndarray,
        faults: Faults,
    ) -> np.ndarray | None:
        """The time of each event. What is wrong with one joins `faults`."""
        if self._time is None:
            return None
        cells = values[:, self._time_column].copy()
        cells[broken] = np.nan
        if self.text_column is None:
            times, complaints = self._time.numbers(cells)
        else:
            starts, stops = _spans(cells.view(np.int64), events[:, START])
            times, complaints = self._time.spans(text, starts, stops, self._syntax.decode)
        for row, complaint in complaints.items():
            if events[row, STATUS] <= common.INCOMPLETE:
                faults.setdefault(row, complaint)
        return times

    def _complete(self, text: bytes, events: np.ndarray, values: np.ndarray) -> Faults:
        """Read the deferred values in place. Return what is wrong with each event that is still unusable."""
        faults: Faults = {}
        for row, column, raw in self.deferred(text, events, values):
            value = self._read_value(raw)
            if not isinstance(value, str):
                values[row, column] = value
            elif row not in faults:
                faults[row] = ("not_a_number", f"{self._title(column)} is {value}")

        rows = np.flatnonzero(events[:, STATUS] == common.INCOMPLETE)
        gaps = values[rows, : self._numbers].view(np.int64) == NAN_BITS
        if self._missing_ok:
            d = len(self.features)
            required = np.arange(self._numbers) == self._weight
            gaps &= required | gaps[:, :d].all(axis=1, keepdims=True)
        lacking = gaps.any(axis=1)
        for row, column in zip(rows[lacking].tolist(), gaps[lacking].argmax(axis=1).tolist(), strict=True):
            faults[row] = missing(self.names[column])
        return faults

    def deferred(
        self, text: bytes, events: np.ndarray, values: np.ndarray
    ) -> Iterator[tuple[int, int, bytes]]:
        """The row, column and text of each number that a scanner left to Python."""
        rows = np.flatnonzero(events[:, STATUS] == common.INCOMPLETE)
        bits = values[rows, : self._numbers].view(np.int64)
        which, columns = np.nonzero(bits > NAN_BITS)
        starts, stops = _spans(bits[which, columns], events[rows[which], START])
        cells = np.column_stack((rows[which], columns, starts, stops))
        for first in range(0, len(cells), 1000):  # the caller may need only a few
            for row, column, start, end in cells[first : first + 1000].tolist():
                yield row, column, text[start:end]


def _spans(bits: np.ndarray, event_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where deferred values start and stop. A missing one is empty."""
    starts = event_starts + ((bits - NAN_BITS) >> SPAN_BITS)
    return starts, starts + (bits & (1 << SPAN_BITS) - 1)


def unreadable(text: str, options: FormatOptions, advice: str = "") -> float | str:
    """What `read_value` answers for text that is not a number."""
    if not text.strip() or (options.missing == "ignore" and is_blank(text)):
        return math.nan
    return f"{quote(text)}, expected a number{advice}"


def _remembering(read_value: Callable[[bytes], float | str]) -> Callable[[bytes], float | str]:
    """Bad values tend to repeat, so keep the answers for short ones."""
    cached = lru_cache(1024)(read_value)
    return lambda raw: cached(raw) if len(raw) < 100 else read_value(raw)
