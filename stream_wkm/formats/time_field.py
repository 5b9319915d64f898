"""The field that holds each event's time."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial

import numpy as np

from stream_wkm import times
from stream_wkm.formats.base import Complaint, Faults, InputError
from stream_wkm.formats.fields import missing, quote
from stream_wkm.formats.kernels import time_scan as steps
from stream_wkm.times import NO_TIME, UNITS

_DIRECTIVES = dict(
    zip(("%Y", "%m", "%d", "%H", "%M", "%S", "%f", "%z"), range(steps.YEAR, steps.ANY_FRACTION), strict=True)
)
# From a time as written to its pattern. A # stands for a number that may be the day, the month or the year.
_GUESSES = {
    r"(?<![\d+-])\d\d?:\d\d(?=.*[AP]M)": "%I:%M",
    r"(?<![\d+-])\d\d?:\d\d": "%H:%M",
    r"(?<=%M):\d\d": ":%S",
    r"(?<=%S[.,])\d+": "%f",
    r"(?<!%)[AP]M": "%p",
    r"(?<=[MSf ])([+-]\d\d:?\d\d|Z)$": "%z",
    r"\b(UTC|GMT)\b": "%Z",
    r"\b(mon|tue|wed|thu|fri|sat|sun)\b": "%a",
    r"\b[a-z]+day\b": "%A",
    r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?![a-z])": "%b",
    r"\b(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)[a-z]+": "%B",
    r"\d{4}": "%Y",
    r"\d\d?": "#",
}
_ORDERS = ("d", "dm", "md", "dy", "yd", "dmy", "mdy", "ymd")


class TimeField:
    """Reads the values of one input in order.

    A first time that needs --time-format stops the run if `strict`, since all the others would need it too.
    """

    def __init__(self, name: str, form: str | None, zone: str, begun: bool) -> None:
        self.name, self._form, self._zone = name, form, zone
        self.begun = begun  # some time has been read
        self.strict = True
        self._unit = form if form in UNITS else None
        self._any_number = form is None or form in UNITS
        self._pattern = np.array(steps.ISO if form is None else () if self._unit else _steps(form), np.int64)
        self._from_text = lru_cache(1024)(partial(times.from_text, zone=zone, form=form))

    def spans(
        self, text: bytes, starts: np.ndarray, stops: np.ndarray, decode: Callable[[bytes], str]
    ) -> tuple[np.ndarray, Faults]:
        """The times in padded text, and what is wrong with each that is none."""
        n = len(starts)
        kinds, found, numbers = np.empty(n, np.uint8), np.empty(n, np.int64), np.empty(n)
        source = np.frombuffer(text, np.uint8)
        steps.scan(source, starts, stops, self._pattern, self._any_number, kinds, found, numbers)
        if (rows := kinds == steps.NUMBER).any():
            found[rows] = times.from_numbers(numbers[rows], self._zone, self._unit)
        if self._zone != "UTC" and (rows := kinds == steps.WALL).any():
            found[rows] = times.from_wall(found[rows], self._zone)
        found[kinds == steps.UNREAD] = NO_TIME
        return found, self._complete(found, lambda row: decode(text[starts[row] : stops[row]]))

    def numbers(self, values: np.ndarray) -> tuple[np.ndarray, Faults]:
        """Like `spans`, of numbers, where NaN is a missing one."""
        found = times.from_numbers(values, self._zone, self._unit)
        if not self._any_number:
            found[:] = NO_TIME
        return found, self._complete(
            found, lambda row: "" if np.isnan(values[row]) else f"{values[row]:.17g}"
        )

    def datetimes(self, values: np.ndarray, aware: bool) -> tuple[np.ndarray, Faults]:
        """Like `spans`, of datetime64 values, which are in UTC if `aware`."""
        found = times.from_datetimes(values, "UTC" if aware else self._zone)
        rows = np.flatnonzero(found == NO_TIME).tolist()
        far = "not_a_time", f"field {quote(self.name)} is outside the years 2 to 9998"
        return found, {row: missing(self.name) if np.isnat(values[row]) else far for row in rows}

    def _complete(self, found: np.ndarray, text_of: Callable[[int], str]) -> Faults:
        """Read the times that are still NO_TIME, and look closely at the first."""
        faults, first = {}, 0
        while not self.begun and first < len(found):
            found[first] = NO_TIME
            if fault := self._read(found, first, text_of(first)):
                faults[first] = fault
            first += 1
        for row in (first + np.flatnonzero(found[first:] == NO_TIME)).tolist():
            if fault := self._read(found, row, text_of(row)):
                faults[row] = fault
        return faults

    def _read(self, found: np.ndarray, row: int, text: str) -> Complaint | None:
        if not text.strip():
            return missing(self.name)
        forms = [] if self.begun or self._form else times.doubts(text)
        cause = "which may be a date or a count since 1970"
        if not forms:
            try:
                found[row], self.begun = self._from_text(text[:200]), True
                return None
            except ValueError as error:
                cause, forms = str(error), _forms_of(text.strip()[:100])
        detail = f"field {quote(self.name)} is {quote(text)}, {cause}"
        if forms:
            detail += "; pass " + " or ".join(f"--time-format {quote(form)}" for form in forms)
            if self.strict and not self.begun:
                raise InputError(f"in the first event, {detail}")
        return "not_a_time", detail


def check_form(form: str) -> None:
    with suppress(ValueError, re.PatternError):
        moment = datetime(2025, 1, 1, tzinfo=UTC)
        if form in UNITS or (
            re.search("%[YyGcxFD]", form) and datetime.strptime(moment.strftime(form), form)
        ):
            return
    raise InputError(
        f'--time-format is {quote(form)}, expected a pattern with a year, such as "%d/%m/%Y %H:%M", or one'
        " of " + ", ".join(UNITS)
    )


def _steps(form: str) -> list[int]:
    """The scanner's pattern, or an empty one if only `strptime` knows some directive."""
    pattern: list[int] = []
    for piece in re.findall("%.?|[^%]+", form):
        if piece.startswith("%") and piece not in _DIRECTIVES:
            return []
        pattern += [_DIRECTIVES[piece]] if piece in _DIRECTIVES else piece.encode(errors="replace")
    return pattern


def _forms_of(text: str) -> list[str]:
    """The patterns that would read this text."""
    shape, forms = text, []
    for spelling, directive in _GUESSES.items():
        shape = re.sub(spelling, directive, shape, flags=re.IGNORECASE)
    for order in _ORDERS:
        parts = len(order) + len(re.findall("%[YbB]", shape))
        if len(order) == shape.count("#") and parts == 3 and ("y" in order) != ("%Y" in shape):
            with suppress(ValueError, TypeError, re.PatternError):
                form = shape.replace("%", "%%").replace("#", "%%%s") % tuple(order)
                datetime.strptime(text, form)
                forms.append(form)
    return forms
