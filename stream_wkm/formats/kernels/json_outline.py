"""Find the elements of a JSON array and the members of an object, without reading their values."""

import numpy as np

from stream_wkm.formats.kernels.common import QUOTE, SPACE
from stream_wkm.formats.kernels.floats import LOWER_CASE
from stream_wkm.formats.kernels.interpreter import unhurried
from stream_wkm.formats.kernels.machine import address_of, byte
from stream_wkm.jit import helper, inline, kernel

_COMMA, _COLON, _BACKSLASH, _OPEN, _CLOSE = b",:\\{}"


@helper
def _next_stop(p: int, end: int) -> int:
    """The next comma, colon or closing bracket that is in no string or bracket begun since p, or `end`."""
    depth = 0
    while p < end:
        c = byte(p)
        if c == QUOTE:
            p += 1
            while p < end and byte(p) != QUOTE:
                p += 1 + (byte(p) == _BACKSLASH)
        elif depth == 0 and (c == _COMMA) | (c == _COLON) | (c | LOWER_CASE == _CLOSE):
            return p
        else:
            depth += (c | LOWER_CASE == _OPEN) - (c | LOWER_CASE == _CLOSE)  # [ is { in upper case
        p += 1
    return end


@inline
def _skip_blanks(p: int, end: int) -> int:
    while p < end and byte(p) <= SPACE:
        p += 1
    return p


@unhurried(lambda text, start, *_: (len(text) - start) // 4)
@kernel
def separators(text: np.ndarray, start: int, out: np.ndarray) -> int:
    """From inside an array, list the offsets of its commas and its closing bracket. Return how many."""
    origin, n = address_of(text), 0
    p, end = origin + start, origin + len(text)
    while n < len(out):
        p = _next_stop(p, end)
        if p == end:
            break
        if byte(p) != _COLON:
            out[n] = p - origin
            n += 1
            if byte(p) != _COMMA:
                break
        p += 1
    return n


@unhurried(lambda text, *_: len(text) // 4)
@kernel
def members(text: np.ndarray, spans: np.ndarray, key: np.ndarray, out: np.ndarray) -> None:
    """For each span that is an object with this key, quotes and all, give `out` the span of its value."""
    origin = address_of(text)
    for i in range(len(spans)):
        end = origin + spans[i, 1]
        p = _skip_blanks(origin + spans[i, 0], end)
        more = p < end and byte(p) == _OPEN
        while more:
            p = _skip_blanks(p + 1, end)
            same = 0
            while same < len(key) and p + same < end and byte(p + same) == key[same]:
                same += 1
            first = _skip_blanks(_next_stop(p, end) + 1, end)
            p = _next_stop(first, end)
            more = p < end and byte(p) == _COMMA
            if same == len(key) and p < end:
                while byte(p - 1) <= SPACE:
                    p -= 1
                out[i, 0], out[i, 1], more = first - origin, p - origin, False
