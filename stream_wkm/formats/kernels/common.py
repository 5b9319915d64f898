"""What the scanners report, and the steps that they share.

A scanner fills one row of `events` and one row of `values` for each event, until either is full.
"""

import numpy as np

from stream_wkm.formats import base
from stream_wkm.formats.kernels.machine import BLOCK, byte, from_bits, trailing_zeros, within
from stream_wkm.jit import inline

# The columns of `events`. What SUBJECT and COUNT hold depends on the status.
START, END, LINE, STATUS, SUBJECT, COUNT = range(6)

(
    COMPLETE,
    INCOMPLETE,  # well formed, but a value is missing or deferred
    TOO_LONG,
    MALFORMED,  # SUBJECT: where, from the event's start
    WRONG_LENGTH,  # SUBJECT: the vector's node or column. COUNT: its length, or -1 if it is no array
    TOO_DEEP,
    REPEATED,  # SUBJECT: the field's node
    RESERVED,  # SUBJECT: the node of a field that the output would add
) = range(8)

# A missing value is the plain NaN. A value that is no plain number is deferred to Python: it is a NaN whose
# spare bits hold the offset of its text within the event, and the text's length.
NAN_BITS = 0x7FF8 << 48
SPAN_BITS = base.MAX_EVENT_BYTES.bit_length()

TAB, LF, CR, SPACE, QUOTE = b'\t\n\r "'


@inline
def deferred(offset: int, length: int) -> float:
    return from_bits(NAN_BITS | offset << SPAN_BITS | length)


@inline
def is_line_end(c: int) -> bool:
    return (c == LF) | (c == CR)


@inline
def find(p: int, c: int) -> int:
    """The address of the next byte `c` or line end."""
    while True:
        hits = within(p, c, c) | within(p, LF, LF) | within(p, CR, CR)
        if hits:
            return p + trailing_zeros(hits)
        p += BLOCK


@inline
def next_line(line_end: int) -> int:
    return line_end + 2 if byte(line_end) == CR and byte(line_end + 1) == LF else line_end + 1


@inline
def record(
    events: np.ndarray, n: int, start: int, end: int, line: int, status: int, subject: int, count: int
) -> None:
    events[n, START], events[n, END], events[n, LINE] = start, end, line
    events[n, STATUS], events[n, SUBJECT], events[n, COUNT] = status, subject, count
