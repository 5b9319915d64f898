"""Read times that keep to a pattern. Whatever does not is left to `stream_wkm.times`, which has the rules."""

import numpy as np

from stream_wkm.formats.kernels.common import QUOTE, SPACE
from stream_wkm.formats.kernels.floats import MINUS, NINE, PLUS, ZERO, read_between
from stream_wkm.formats.kernels.interpreter import unhurried
from stream_wkm.formats.kernels.machine import address_of, byte, within
from stream_wkm.jit import inline, kernel

UNREAD, NUMBER, WALL, EXACT = range(4)  # WALL is on a clock whose zone is not named

# A pattern is a row of steps. One below 256 is a byte that must come next.
(
    YEAR,
    MONTH,
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    FRACTION,
    OFFSET,
    ANY_FRACTION,  # with its point, or nothing
    ANY_OFFSET,  # or nothing
    MAY_END,
    T_OR_SPACE,
) = range(256, 268)

_POINT, _COLON, _T, _Z = b".:TZ"
ISO = (
    *(YEAR, MINUS, MONTH, MINUS, DAY, MAY_END, T_OR_SPACE),
    *(HOUR, _COLON, MINUTE, MAY_END, _COLON, SECOND, ANY_FRACTION, ANY_OFFSET),
)
_ISO_SIZE, _ISO_DIGITS = 19, 0b11_0_11_0_11_0_11_0_11_0_1111  # of 2025-03-01T14:30:00, its first byte lowest
_DAYS_BEFORE = np.cumsum([0, 0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])  # each month, from 1


@inline
def _digits(p: int, end: int) -> tuple[int, int]:
    """Where the digits stop, and their value."""
    value = 0
    while p < end and ZERO <= byte(p) <= NINE:
        value = 10 * value + byte(p) - ZERO
        p += 1
    return p, value


@inline
def _offset(p: int, end: int) -> tuple[bool, int]:
    """Whether the rest of the text is Z, +01:00 or +0100, and the minutes that this stands for."""
    sign = byte(p)
    if end - p < 5 or (sign != PLUS and sign != MINUS):
        return (sign == _Z) & (end - p == 1), 0
    q, hours = _digits(p + 1, p + 3)
    rest = p + 3 + (byte(p + 3) == _COLON)
    r, minutes = _digits(rest, min(rest + 2, end))
    valid = (q == p + 3) & (r == rest + 2) & (r == end) & (hours < 24) & (minutes < 60)
    return valid, (60 * hours + minutes) * (1 if sign == PLUS else -1)


@inline
def _pair(p: int) -> int:
    return 10 * (byte(p) - ZERO) + byte(p + 1) - ZERO


@inline
def _is_full_iso(p: int) -> bool:
    dashes, colons = within(p, MINUS, MINUS), within(p, _COLON, _COLON)
    marks = (dashes >> 4) & (dashes >> 7) & (colons >> 13) & (colons >> 16) & 1
    digits = within(p, ZERO, NINE) & _ISO_DIGITS
    return (marks == 1) & (digits == _ISO_DIGITS) & ((byte(p + 10) == _T) | (byte(p + 10) == SPACE))


@inline
def _time(p: int, end: int, pattern: np.ndarray) -> tuple[int, int]:
    year = month = day = hour = minute = second = micros = offset = 0
    kind, done = WALL, 0
    if len(pattern) and pattern[len(pattern) - 1] == ANY_OFFSET and end - p >= _ISO_SIZE and _is_full_iso(p):
        year, month, day = 100 * _pair(p) + _pair(p + 2), _pair(p + 5), _pair(p + 8)
        hour, minute, second = _pair(p + 11), _pair(p + 14), _pair(p + 17)
        p, done = p + _ISO_SIZE, len(pattern) - 2  # the usual time needs only the last steps
    for i in range(done, len(pattern)):
        step = pattern[i]
        if p == end:
            if ANY_FRACTION <= step <= MAY_END:
                break
            return UNREAD, 0
        if step < YEAR:
            if byte(p) != step:
                return UNREAD, 0
            p += 1
        elif step <= SECOND:
            q, value = _digits(p, min(p + (4 if step == YEAR else 2), end))
            if q - p < (4 if step == YEAR else 1):
                return UNREAD, 0
            p = q
            year = value if step == YEAR else year
            month = value if step == MONTH else month
            day = value if step == DAY else day
            hour = value if step == HOUR else hour
            minute = value if step == MINUTE else minute
            second = value if step == SECOND else second
        elif step == FRACTION or (step == ANY_FRACTION and byte(p) == _POINT):
            first = p + (step == ANY_FRACTION)
            p, micros = _digits(first, min(first + 6, end))
            if p == first:
                return UNREAD, 0
            for _ in range(6 - (p - first)):
                micros *= 10
            if step == ANY_FRACTION:
                p = _digits(p, min(p + 3, end))[0]
        elif (step == OFFSET) | (step == ANY_OFFSET):
            valid, offset = _offset(p, end)
            if not valid:
                return UNREAD, 0
            p, kind = end, EXACT
        elif step == T_OR_SPACE:
            if byte(p) != _T and byte(p) != SPACE:
                return UNREAD, 0
            p += 1

    # In these years every fourth is a leap year.
    if p != end or not (1900 < year < 2100 and 0 < month <= 12 and hour < 24 and minute < 60 and second < 60):
        return UNREAD, 0
    leap = year & 3 == 0
    if not 0 < day <= _DAYS_BEFORE[month + 1] - _DAYS_BEFORE[month] + (leap & (month == 2)):
        return UNREAD, 0
    days = 365 * (year - 1970) + ((year - 1969) >> 2) + _DAYS_BEFORE[month] + (leap & (month > 2)) + day - 1
    return kind, (((days * 24 + hour) * 60 + minute - offset) * 60 + second) * 1_000_000 + micros


@unhurried(lambda text, starts, *_: 20 * len(starts))
@kernel
def scan(
    text: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    pattern: np.ndarray,
    any_number: bool,
    kinds: np.ndarray,
    times: np.ndarray,
    numbers: np.ndarray,
) -> None:
    """Fill in the kind of each span, which may be in quotes, and its microseconds or number."""
    origin = address_of(text)
    for i in range(len(starts)):
        p, end = origin + starts[i], origin + stops[i]
        if end - p > 2 and byte(p) == QUOTE and byte(end - 1) == QUOTE:
            p, end = p + 1, end - 1
        kinds[i], times[i] = _time(p, end, pattern)
        if kinds[i] == UNREAD and any_number and p < end and ZERO <= byte(p) <= NINE:
            numbers[i] = read_between(p, end, _POINT)
            kinds[i] = NUMBER if numbers[i] == numbers[i] else UNREAD
