"""Event times, however they are given, as microseconds since the Unix epoch.

A time that names no zone is read in the model's. Where clocks go back, a repeated time is its first
occurrence. Where they go forward, a skipped time is read by the clock that had not been changed yet.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

NO_TIME = -(2**63)  # in an array of times, as numpy's NaT is
SECOND, DAY = 10**6, 86_400 * 10**6
#: The microseconds in one of each. A spreadsheet counts days on the local clock.
UNITS = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "nanoseconds": 1e-3, "spreadsheet": DAY}

# A number with no unit is in the first one that puts it before the year 5138.
_UNIT_LIMITS = {1e11: 1e6, 1e14: 1e3, 1e17: 1.0, np.inf: 1e-3}
_SPREADSHEET_EPOCH = 25_569  # its number for 1 January 1970
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_FIRST, _LAST = ((datetime(year, 1, 1) - _EPOCH) // _MICROSECOND for year in (2, 9999))
_LONGEST_TEXT = 100
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_YEAR_FIRST = re.compile(
    r"""(\d{4}) (?P<dash>[-/.]) (\d\d?) (?P=dash) (\d\d?)
    (?: (?:T|,?\s+) (\d\d?) (?: :(\d\d?) (?: :(\d\d?) (?:[.,](\d+))? )? )? \s* (?:([AP])M)? )?
    \s* (Z|UTC|GMT)? (?: ([-+−]) (\d\d?) (?: :?(\d\d) )? )? (?:\sUTC)? (?: \[([\w/+-]+)\] )?""",
    re.VERBOSE | re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"\d\d?([-/.])\d\d?\1\d\d")
_RUN_TOGETHER = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def micros(t: Any, rows: int, zone: str) -> np.ndarray:
    """The time of each of `rows` events, from one time or one for each."""
    if isinstance(t, str | bytes) or not hasattr(t, "__len__") or getattr(t, "ndim", 1) == 0:
        return np.full(rows, micros_one(t, zone))
    kind = getattr(t, "dtype", None) or getattr(t, "type", None)
    aware = bool(getattr(kind, "tz", None) or getattr(kind, "time_zone", None))
    values = np.asarray(t, "datetime64[us]" if aware else object if isinstance(t, list | tuple) else None)
    if values.shape != (rows,):
        raise ValueError(f"t has shape {values.shape}, expected one time for each of the {rows:,} rows")
    if values.dtype.kind == "M":
        times = from_datetimes(values, "UTC" if aware else zone)
    elif values.dtype.kind in "iuf":
        times = from_numbers(values, zone)
    else:
        times = np.full(rows, NO_TIME)
    for row in np.flatnonzero(times == NO_TIME).tolist():
        try:
            times[row] = micros_one(values[row], zone)
        except ValueError as error:
            raise ValueError(f"row {row}: {error}") from None
    return times


def micros_one(t: Any, zone: str) -> int:
    try:
        if isinstance(t, str):
            if doubts(t):
                raise ValueError("which may be a date or a count of seconds; pass a datetime or a number")
            return from_text(t, zone)
        if isinstance(t, datetime):
            if t == t:  # NaT is a datetime too
                return _from_datetime(t, zone)
        elif isinstance(t, float | Real | Decimal) and not isinstance(t, bool | np.timedelta64):
            scale = next((scale for limit, scale in _UNIT_LIMITS.items() if abs(float(t)) < limit), None)
            if scale:
                return _checked(round(float(t) * scale))
        elif isinstance(t, date):
            return _from_datetime(datetime(t.year, t.month, t.day), zone)
        elif isinstance(t, np.ndarray) and t.ndim == 0:
            return int(micros(t.reshape(1), 1, zone)[0])
        elif isinstance(t, np.datetime64) and not np.isnat(t):
            return _checked(int(from_datetimes(np.array([t]), zone)[0]))
        raise ValueError("expected a datetime, ISO 8601 text or a number of seconds since 1970")
    except (ValueError, ArithmeticError) as error:
        shown = f'"{t[:_LONGEST_TEXT]}"' if isinstance(t, str) else str(t)[:_LONGEST_TEXT]
        raise ValueError(f"t is {shown}, {error}") from None


def from_numbers(values: np.ndarray, zone: str, unit: str | None = None) -> np.ndarray:
    """A number that is no time gives NO_TIME."""
    values = values.astype(float)
    if unit == "spreadsheet":  # whose floats are good to the millisecond
        return from_wall(_in_range(np.rint((values - _SPREADSHEET_EPOCH) * (DAY / 1000)) * 1000), zone)
    sizes = np.abs(values)
    scales = (
        UNITS[unit] if unit else np.select([sizes < n for n in _UNIT_LIMITS], [*_UNIT_LIMITS.values()], 1)
    )
    with np.errstate(over="ignore"):
        return _in_range(np.rint(values * scales))


def from_datetimes(values: np.ndarray, zone: str) -> np.ndarray:
    """Of a datetime64 array that is on the clock of `zone`."""
    return from_wall(values.astype("datetime64[us]").view(np.int64), zone)


def from_wall(wall: np.ndarray, zone: str) -> np.ndarray:
    """Of microseconds since 1970 on the clock of `zone`."""
    times = _in_range(wall)
    if zone == "UTC" or not len(times):
        return times
    days = times // DAY
    starts = np.flatnonzero(np.diff(days, prepend=days[0] - 1))
    offsets = np.repeat(
        [_offset_of_day(day, zone) for day in days[starts].tolist()], np.diff([*starts, len(days)])
    )
    changing = offsets == NO_TIME
    seconds, which = np.unique(times[changing] // SECOND, return_inverse=True)
    offsets[changing] = np.array([_offset(second * SECOND, zone) for second in seconds.tolist()], int)[which]
    return times - offsets


def from_text(text: str, zone: str, form: str | None = None) -> int:
    """`form` is a unit or a pattern for `strptime`. A ValueError ends the sentence "the time is TEXT, "."""
    text = text.strip()[: _LONGEST_TEXT + 1]
    if len(text) > _LONGEST_TEXT:
        raise ValueError("which is too long for a time")
    if form and form not in UNITS:
        try:
            moment = datetime.strptime(text, form)
        except ValueError:
            raise ValueError(f'expected a time of the form "{form}"') from None
        return _from_datetime(moment, "UTC" if "%Z" in form and re.search("(?i)UTC|GMT", text) else zone)
    if _NUMBER.fullmatch(text):
        return _checked(int(from_numbers(np.array([float(text)]), zone, form)[0]))
    if form:
        raise ValueError("expected a number")
    if _YEAR_LAST.match(text):
        raise ValueError("which is ambiguous, since such dates may have the day or the month first")
    try:
        match = _YEAR_FIRST.fullmatch(text)
        moment = _from_parts(*match.groups()) if match else datetime.fromisoformat(text)
    except ValueError, OverflowError, LookupError, OSError:
        raise ValueError("expected a time such as 2025-03-01T14:30:00Z") from None
    return _from_datetime(moment, zone)


def doubts(text: str) -> list[str]:
    """If this is a number that may well be a date in disguise, the forms that would settle it."""
    text = text.strip()
    if _NUMBER.fullmatch(text):
        if _SPREADSHEET_EPOCH + 20 * 365 < float(text) < _SPREADSHEET_EPOCH + 80 * 365:
            return ["spreadsheet", "seconds"]
        with suppress(KeyError, ValueError):
            if 1900 < datetime.strptime(text, form := _RUN_TOGETHER[len(text)]).year < 2100:
                return [form, "seconds" if len(text) == 8 else "milliseconds"]
    return []


def _from_parts(*parts: str | None) -> datetime:
    year, _, month, day, hour, minute, second, fraction, half, utc, sign, hours, minutes, place = parts
    h, m, s = (int(part or 0) for part in (hour, minute, second))
    # The end of a day may be 24:00, and a minute may have a leap second.
    if m > 59 or s > 60 or (h > 23 and (h, m, s) != (24, 0, 0)) or (half and not 0 < h <= 12):
        raise ValueError
    if half:
        h = h % 12 + 12 * (half in "Pp")
    zone: timezone | ZoneInfo | None = UTC if utc else None
    if sign:
        zone = timezone(
            (1 if sign == "+" else -1) * timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
        )
    elif place and not utc:
        zone = ZoneInfo(place)
    clock = timedelta(hours=h, minutes=m, seconds=s, microseconds=int((fraction or "")[:6].ljust(6, "0")))
    return datetime(int(year or 0), int(month or 0), int(day or 0), tzinfo=zone) + clock


def _from_datetime(moment: datetime, zone: str) -> int:
    if moment.tzinfo is not None:
        return _checked((moment - _UTC_EPOCH) // _MICROSECOND)
    wall = _checked((moment - _EPOCH) // _MICROSECOND)
    return wall if zone == "UTC" else wall - _offset(wall, zone, moment.fold)


def _offset(wall: int, zone: str, fold: int = 0) -> int:
    moment = _EPOCH + wall * _MICROSECOND
    return (
        ZoneInfo(zone).utcoffset(moment.replace(fold=1) if fold else moment) or timedelta()
    ) // _MICROSECOND


@lru_cache(2**14)
def _offset_of_day(day: int, zone: str) -> int:
    """NO_TIME if the clocks change on that day."""
    if day == NO_TIME // DAY:
        return 0
    first, last = _offset(day * DAY, zone), _offset((day + 1) * DAY - 1, zone)
    return first if first == last else NO_TIME


def _checked(time: int) -> int:
    if not _FIRST <= time < _LAST:
        raise ValueError("which is outside the years 2 to 9998")
    return time


def _in_range(times: np.ndarray) -> np.ndarray:
    return np.where((times >= _FIRST) & (times < _LAST), times, NO_TIME).astype(np.int64, copy=False)
