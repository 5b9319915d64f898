"""Decimal text to the nearest float64, which is what Python's `float` gives.

Long numbers take the Eisel-Lemire method (Lemire, "Number Parsing at a Gigabyte per Second"). The few that it
cannot settle, and those near the ends of the range, come back as NaN for Python to read.
"""

import numpy as np

from stream_wkm.formats.kernels.machine import (
    BLOCK,
    byte,
    from_bits,
    high_product,
    int64,
    leading_zeros,
    trailing_zeros,
    uint64,
    within,
    word,
)
from stream_wkm.jit import helper, inline

PLUS, MINUS, ZERO, NINE, LOWER_E = b"+-09e"
LOWER_CASE = 0x20
_MAX_DIGITS = 19  # as many as 64 bits hold
_LOWEST, _HIGHEST = -307, 288  # powers of ten at which any such digits make a normal, finite float


def _power_of_five(q: int) -> tuple[int, int]:
    """The leading 128 bits of 5**q, in two halves."""
    power = 5 ** abs(q)
    if q < 0:
        power = (1 << (power.bit_length() + 127 if q >= -27 else 2 * power.bit_length() + 128)) // power + 1
    return divmod((power << 128) >> power.bit_length(), 1 << 64)


_FIVES = np.array([_power_of_five(q) for q in range(_LOWEST, _HIGHEST + 1)], uint64)
_TENS = np.array([10**n for n in range(9)], uint64)
_SIGNS = np.array([1.0, -1.0])
_EXACT_TENS = np.array([float(10**n) for n in range(23)])


@helper
def _skip_digits(p: int) -> int:
    while ZERO <= byte(p) <= NINE:
        p += 1
    return p


@helper
def _exponent(p: int) -> tuple[int, int]:
    """The end and value of the exponent at p. Without digits it is none, and ends where it starts."""
    sign, value = byte(p + 1), 0
    q = p + 1 + int64((sign == MINUS) | (sign == PLUS))
    while ZERO <= byte(q) <= NINE:
        value = min(10 * value + byte(q) - ZERO, 1 << 40)
        p = q = q + 1
    return p, -value if sign == MINUS else value


@inline
def measure(p: int, mark: int) -> tuple[int, int, int, int]:
    """Find a number's end, its count of digits before and after the decimal mark, and its exponent.

    The count after the mark is -1 without a mark. With no digit at all, it is not a number.
    """
    signed = int64((byte(p) == MINUS) | (byte(p) == PLUS))
    others = ~within(p, ZERO, NINE) ^ signed
    point = end = p + trailing_zeros(others)
    if byte(point) == mark:
        end = p + trailing_zeros(others & (others - 1))
    if end - p >= BLOCK:
        point = _skip_digits(p + signed)
        end = _skip_digits(point + 1) if byte(point) == mark else point
    whole, fraction, exponent = point - p - signed, end - point - 1, 0
    if byte(end) | LOWER_CASE == LOWER_E:
        end, exponent = _exponent(end)
    return end, whole, fraction, exponent


@inline
def _append_eight(digits: int, p: int, count: int) -> int:
    """Read from 0 to 8 more digits at once, adding them in pairs, then fours, then all."""
    unused = uint64(32 - 4 * count)
    w = (word(p) << unused << unused) & uint64(0x0F0F0F0F0F0F0F0F)
    w = (w * uint64(10 << 8 | 1) >> uint64(8)) & uint64(0x00FF00FF00FF00FF)
    w = (w * uint64(100 << 16 | 1) >> uint64(16)) & uint64(0x0000FFFF0000FFFF)
    return digits * _TENS[uint64(count)] + (w * uint64(10_000 << 32 | 1) >> uint64(32))


@inline
def _append_digits(digits: int, p: int, count: int) -> int:
    """Read up to 24 more digits. It has no loop, whose changing length the processor would mispredict."""
    if count > 8:
        second = min(count - 8, 8)
        digits = _append_eight(_append_eight(digits, p, 8), p + 8, second)
        p, count = p + 16, count - 8 - second
    return _append_eight(digits, p, count)


@inline
def _nearest(digits: int, power: int) -> float:
    """The float nearest to digits · 10**power."""
    if digits == uint64(0):
        return 0.0
    if power < _LOWEST or power > _HIGHEST:
        return np.nan
    zeros = leading_zeros(digits)
    digits <<= uint64(zeros)
    row = uint64(power - _LOWEST)
    five = _FIVES[row, 0]
    high, low = high_product(digits, five), digits * five
    if high & uint64(0x1FF) == uint64(0x1FF):  # a carry from below could reach the bits that we keep
        carry = high_product(digits, _FIVES[row, 1])
        low += carry
        high += uint64(low < carry)
    shift = 9 + int64(high >> uint64(63))
    mantissa = int64(high >> uint64(shift))
    may_tie = low <= uint64(1) and -4 <= power <= 23
    if may_tie and mantissa & 3 == 1 and uint64(mantissa) << uint64(shift) == high:
        mantissa -= 1  # exactly half way: round to even
    exponent = (217_706 * power >> 16) + shift - zeros + 1076  # 217,706 / 2**16 is log2(10)
    return from_bits((exponent << 52) + ((mantissa + 1) >> 1))


@helper
def _nearest_of_many(p: int, count: int, power: int) -> float:
    """Read more digits than 64 bits hold. The leading ones nearly always settle the result."""
    digits, kept = uint64(0), 0
    while count and kept < _MAX_DIGITS:
        if byte(p) >= ZERO:  # not the decimal mark
            digits = digits * uint64(10) + uint64(byte(p) - ZERO)
            kept += digits != uint64(0)
            count -= 1
        p += 1
    value = _nearest(digits, power + count)
    return value if count == 0 or value == _nearest(digits + uint64(1), power + count) else np.nan


@inline
def convert(p: int, whole: int, fraction: int, exponent: int) -> float:
    """The value of a number that `measure` found at p, or NaN."""
    negative = int64(byte(p) == MINUS)
    p += negative | (byte(p) == PLUS)
    fraction = max(fraction, 0)
    count, power = whole + fraction, exponent - fraction
    if count == 0:
        return np.nan
    if count > _MAX_DIGITS:
        value = _nearest_of_many(p, count, power)
    else:
        digits = _append_digits(_append_digits(uint64(0), p, whole), p + whole + 1, fraction)
        if count <= 15 and -22 <= power <= 0:  # both are exact as floats, so one division rounds correctly
            value = int64(digits) / _EXACT_TENS[uint64(-power)]
        else:
            value = _nearest(digits, power)
    return value * _SIGNS[uint64(negative)]


@helper
def read_between(p: int, end: int, mark: int) -> float:
    """The value of the text from p to `end` if all of it is a number, or NaN."""
    number_end, whole, fraction, exponent = measure(p, mark)
    return convert(p, whole, fraction, exponent) if number_end == end else np.nan
