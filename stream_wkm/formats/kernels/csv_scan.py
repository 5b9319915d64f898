"""Split CSV into rows and cells, and pick the wanted numbers out of them, in one pass."""

import numpy as np

from stream_wkm.formats import base
from stream_wkm.formats.kernels import common
from stream_wkm.formats.kernels.common import LF, QUOTE, SPACE, deferred, find, is_line_end, next_line
from stream_wkm.formats.kernels.floats import convert, measure, read_between
from stream_wkm.formats.kernels.interpreter import unhurried
from stream_wkm.formats.kernels.machine import address_of, byte, uint64
from stream_wkm.jit import helper, inline, kernel

NO_MARK = -1  # as the decimal mark: defer every number that has one
_BLANK, _UNFINISHED = -1, -2  # beside the statuses of events
UNWANTED = -1  # in place of a column
SPECIAL = -2  # less a column: the cell is a vector that starts there or, with no length, is always deferred
_COMMA, _POINT, _PARENTHESIS, _BRACKET, _BRACE = b",.([{"


@inline
def _skip_spaces(p: int) -> int:
    while byte(p) == SPACE:
        p += 1
    return p


@inline
def _is_gap(c: int) -> bool:
    return (c <= SPACE) | (c == _COMMA)


@helper
def _vector(start: int, p: int, end: int, row: np.ndarray, column: int, length: int) -> tuple[int, int]:
    """Read a cell such as [0.1, 0.7] or [0.1 0.7]. Return its length, or -1, and how many were numbers."""
    for i in range(length):
        row[column + i] = np.nan
    while end > p and byte(end - 1) == SPACE:
        end -= 1
    if p == end:
        return length, 0
    opener = byte(p)
    closer = opener + (1 if opener == _PARENTHESIS else 2)  # as they follow in ASCII
    if (opener != _BRACKET and opener != _PARENTHESIS and opener != _BRACE) or byte(end - 1) != closer:
        return -1, 0
    p, end, count, found = p + 1, end - 1, 0, 0
    while p < end:
        first = p
        while p < end and not _is_gap(byte(p)):
            p += 1
        if p > first and count < length:
            value = read_between(first, p, _POINT)
            row[column + count] = value if value == value else deferred(first - start, p - first)
            found += value == value
        count += p > first
        p += 1
    return count, found


@inline
def _row(
    start: int, end: int, row: np.ndarray, columns: np.ndarray, lengths: np.ndarray, delimiter: int, mark: int
) -> tuple[int, int, int, int, int]:
    """Read one row. Return its end, the line breaks within its cells, and its STATUS, SUBJECT and COUNT."""
    p, cells, breaks, found, filled = start, 0, 0, 0, False
    misfit, misfit_length = UNWANTED, 0  # a vector of the wrong length
    bare_mark = NO_MARK if mark == delimiter else mark
    while True:
        column = columns[uint64(cells)] if cells < len(columns) else UNWANTED
        cells += 1
        p = _skip_spaces(p)
        first, value = p, np.nan
        if byte(p) == QUOTE:
            first, p = p + 1, find(p + 1, QUOTE)
            while byte(p) != QUOTE or byte(p + 1) == QUOTE:
                if byte(p) == QUOTE:
                    p += 2
                else:
                    p = next_line(p)
                    breaks += 1
                    if breaks == base.MAX_ROW_LINES or cells > len(columns):
                        return p, breaks, common.MALFORMED, 0, 0
                    if p >= end:
                        return p, breaks, _UNFINISHED, 0, 0
                p = find(p, QUOTE)
            last, p = p, _skip_spaces(p + 1)
            if byte(p) != delimiter and not is_line_end(byte(p)):
                return p, breaks, common.MALFORMED, 0, 0
            if column >= 0:
                value = read_between(first, last, mark)
        else:
            if column >= 0:
                p, whole, fraction, exponent = measure(p, bare_mark)
                value = convert(first, whole, fraction, exponent)
            if byte(p) != delimiter and not is_line_end(byte(p)):
                number_end, p = _skip_spaces(p), find(p, delimiter)
                value = value if p == number_end else np.nan
            last = p

        filled |= last > first
        if value == value:
            row[uint64(column)] = value
            found += 1
        elif column >= 0:
            row[column] = deferred(first - start, last - first) if last > first else np.nan
        elif column != UNWANTED:
            column = SPECIAL - column
            if lengths[column]:
                length, numbers = _vector(start, first, last, row, column, lengths[column])
                found += numbers
                if length != lengths[column]:
                    misfit, misfit_length = column, length
            else:
                row[column] = deferred(first - start, last - first) if last > first else np.nan
                found += last > first
        if byte(p) != delimiter:
            break
        p += 1

    if not filled:
        return p, breaks, _BLANK, 0, 0
    if cells != len(columns):
        return p, breaks, common.MALFORMED if breaks else common.WRONG_LENGTH, UNWANTED, cells
    if misfit != UNWANTED:
        return p, breaks, common.WRONG_LENGTH, misfit, misfit_length
    return p, breaks, common.COMPLETE if found == len(row) else common.INCOMPLETE, 0, 0


@unhurried(lambda text, start, end, *_: end - start)
@kernel
def scan(
    text: np.ndarray,
    start: int,
    end: int,
    line: int,
    events: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    lengths: np.ndarray,
    delimiter: int,
    mark: int,
    patient_from: int,
) -> tuple[int, int, int]:
    """Scan text[start:end]. Return the number of events, and the offset and line at which to go on.

    `columns` gives each cell's place in a row of `values`, and `lengths` the vector's at each place. The scan
    stops before a row that is still inside quotes at `end`, if it starts at `patient_from` or later. A quote
    that leads to no proper row is a stray one: it costs its own line, and the next line starts afresh.
    """
    origin, n = address_of(text), 0
    p = origin + start
    while p < origin + end and n < len(events):
        last, breaks, status, subject, count = _row(
            p, origin + end, values[n], columns, lengths, delimiter, mark
        )
        if status == _UNFINISHED and p >= origin + patient_from:
            break
        if status == common.MALFORMED or (
            breaks and (status == _UNFINISHED or last - p > base.MAX_EVENT_BYTES)
        ):
            last, status, breaks = find(p, LF), common.MALFORMED, 0
        if last - p > base.MAX_EVENT_BYTES:
            status = common.TOO_LONG
        if status != _BLANK:
            common.record(events, n, p - origin, last - origin, line, status, subject, count)
            n += 1
        p = next_line(last)
        line += 1 + breaks
    return n, p - origin, line
