"""Check lines of JSON against the full grammar, and pick the wanted numbers out of them, in one pass."""

import numpy as np

from stream_wkm.formats import base
from stream_wkm.formats.kernels import common
from stream_wkm.formats.kernels.common import LF, QUOTE, SPACE, TAB, deferred, find, is_line_end
from stream_wkm.formats.kernels.floats import (
    LOWER_CASE,
    MINUS,
    NINE,
    PLUS,
    ZERO,
    convert,
    measure,
    read_between,
)
from stream_wkm.formats.kernels.interpreter import unhurried
from stream_wkm.formats.kernels.machine import (
    BLOCK,
    address_of,
    byte,
    differences,
    int64,
    trailing_zeros,
    uint64,
    within,
    word,
)
from stream_wkm.jit import driver, helper, inline, kernel

# A node is a place in an event that is wanted, or that leads to one.
NODE = np.dtype(
    [
        ("column", np.int64),  # where its value goes in a row of `values`, or one of the two marks below
        ("first", np.int64),  # the node of its first element, if it is an array; the others follow
        ("elements", np.int64),  # how many elements have a node
        ("length", np.int64),  # the length that it must have, or 0
        ("seen", np.int64),  # the start of the last event in which it was met
    ]
)
NO_COLUMN, RESERVED_COLUMN = -1, -2
NOWHERE, ROOT = 0, 1

# A key leads from a node to its child. `keys` is a hash table of them, and `names` holds their text.
KEY = np.dtype([(field, np.int64) for field in ("parent", "child", "start", "size")])
HASH_FACTOR = 0x2545F4914F6CDD1D
HASH_SHIFT = 40
# Entry i of `memos` is the i-th key of an earlier event, with its quotes and colon, as it stands in the text.
MEMOS = 1024

_COMMA, _COLON, _POINT, _BACKSLASH, _BRACE, _BRACKET, _LOWER_U = b",:.\\{[u"
_NULL, _TRUE, _FALSE, _BOM = (
    int.from_bytes(text, "little") for text in (b"null", b"true", b"false", b"\xef\xbb\xbf")
)
_IN_OBJECT = -1  # in place of an array's index

_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -1, np.int8)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inline
def _head(p: int, size: int) -> int:
    """The first `size` bytes, from 0 to 8, as a number."""
    return int64(word(p)) & ((1 << 8 * size) - 1 if size < 8 else -1)


@inline
def _skip_spaces(p: int) -> int:
    while byte(p) <= SPACE and (byte(p) == SPACE or byte(p) == TAB):
        p += 1
    return p


@helper
def _code_unit(p: int) -> int:
    """Four hexadecimal digits. The result is negative if any is not one."""
    return _HEX[byte(p)] << 12 | _HEX[byte(p + 1)] << 8 | _HEX[byte(p + 2)] << 4 | _HEX[byte(p + 3)]


@helper
def _character_size(p: int) -> int:
    """The size of the escape or UTF-8 sequence at p, or 0 if there is no valid one."""
    lead, second = byte(p), byte(p + 1)
    if lead == _BACKSLASH:
        if second == _LOWER_U:
            return 6 if _code_unit(p + 2) >= 0 else 0
        return 2 if _ESCAPES[second] else 0
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    pair = lead << 8 | second
    overlong = (pair < 0xC280) | ((pair >= 0xE000) & (pair < 0xE0A0)) | ((pair >= 0xF000) & (pair < 0xF090))
    no_character = ((pair >= 0xEDA0) & (pair < 0xEE00)) | (pair >= 0xF490)
    return 0 if overlong | no_character | (trailing_zeros(~within(p + 1, 0x80, 0xBF)) < size - 1) else size


@inline
def _string_end(p: int) -> tuple[int, bool]:
    """Go from inside a string to its closing quote, or to a fault. Also tell whether it has escapes."""
    escaped = False
    while True:
        plain = within(p, SPACE, 0x7F) & ~(within(p, QUOTE, QUOTE) | within(p, _BACKSLASH, _BACKSLASH))
        run = trailing_zeros(~plain)
        p += run
        if run < BLOCK:
            size = 0 if byte(p) == QUOTE else _character_size(p)
            if size == 0:
                return p, escaped
            escaped |= byte(p) == _BACKSLASH
            p += size


@helper
def _unescape(p: int, end: int, out: np.ndarray) -> int:
    """Write a key as UTF-8, with each half of a surrogate pair by itself, and return its size."""
    size = 0
    while p < end and size < len(out) - BLOCK:  # what does not fit is longer than any wanted key
        code, step = byte(p), 1
        if code == _BACKSLASH:
            code, step = (_code_unit(p + 2), 6) if byte(p + 1) == _LOWER_U else (_ESCAPES[byte(p + 1)], 2)
        more = (code >= 0x80) + (code >= 0x800) if step == 6 else 0
        out[size] = (0xFF80 >> more & 0xFF if more else 0) | code >> 6 * more
        while more:
            more -= 1
            size += 1
            out[size] = 0x80 | (code >> 6 * more) & 0x3F
        size += 1
        p += step
    return size


@inline
def _child(parent: int, p: int, size: int, keys: np.ndarray, names: int) -> int:
    """The node that the key at p leads to."""
    code, i = uint64(parent), 0
    while i < size:
        code = (code ^ uint64(_head(p + i, size - i))) * uint64(HASH_FACTOR)
        i += 8
    slot = int64(code >> uint64(HASH_SHIFT))
    while True:
        key = keys[slot & (len(keys) - 1)]
        if key["child"] == NOWHERE:
            return NOWHERE
        if key["parent"] == parent and key["size"] == size:
            name, i = names + key["start"], 0
            while i < size and _head(p + i, size - i) == _head(name + i, size - i):
                i += 8
            if i >= size:
                return key["child"]
        slot += 1


@helper
def _key(p: int, parent: int, keys: np.ndarray, names: np.ndarray, key_text: np.ndarray) -> tuple[int, int]:
    """Read a key and its colon. Return their end and the key's node, or a fault's address and -1."""
    if byte(p) != QUOTE:
        return p, -1
    key = p + 1
    p, escaped = _string_end(key)
    if byte(p) != QUOTE:
        return p, -1
    size = p - key
    if escaped:
        key, size = address_of(key_text), _unescape(key, p, key_text)
    p = _skip_spaces(p + 1)
    return (p + 1, _child(parent, key, size, keys, address_of(names))) if byte(p) == _COLON else (p, -1)


@inline
def _scalar(p: int, wanted: bool) -> tuple[int, bool, float]:
    """Read a string, number or literal: its end or fault, whether it is valid, and its value or NaN."""
    c = byte(p)
    if c == QUOTE:
        end = _string_end(p + 1)[0]
        if byte(end) != QUOTE:
            return end, False, np.nan
        return end + 1, True, read_between(p + 1, end, _POINT) if wanted else np.nan
    if c > NINE:
        if _head(p, 4) == _NULL or _head(p, 4) == _TRUE:
            return p + 4, True, np.nan
        return (p + 5, True, np.nan) if _head(p, 5) == _FALSE else (p, False, np.nan)
    end, whole, fraction, exponent = measure(p, _POINT)
    padded = (whole > 1) & (byte(p + (c == MINUS)) == ZERO)
    if (c == PLUS) | (whole == 0) | (fraction == 0) | padded:
        return p, False, np.nan
    return end, True, convert(p, whole, fraction, exponent) if wanted else np.nan


@driver
def _event(
    start: int,
    row: np.ndarray,
    nodes: np.ndarray,
    keys: np.ndarray,
    names: np.ndarray,
    stack: np.ndarray,
    key_text: np.ndarray,
    memos: np.ndarray,
    text_column: int,
    root: int,
) -> tuple[int, int, int, int]:
    """Read one event into `row`. Return its end or fault, and its STATUS, SUBJECT and COUNT."""
    status, subject, count = common.COMPLETE, 0, 0
    p, node, parent, index, depth = start, root, NOWHERE, 0, 0
    here, above, found, n_keys = nodes[root], nodes[NOWHERE], 0, 0
    while True:
        # A value starts at p. An array or object is opened; anything else is read whole.
        c, column = byte(p), here["column"]
        if here["length"] and c != _BRACKET and _head(p, 4) != _NULL:
            status, subject, count = common.WRONG_LENGTH, node, -1
        opened = c | LOWER_CASE == _BRACE
        if opened:
            if depth == base.MAX_DEPTH:
                return p, common.TOO_DEEP, 0, 0
            if column >= 0:
                row[column] = deferred(p - start, 1)
            stack[depth, 0], stack[depth, 1] = parent, index
            parent, index, depth = node, 0 if c == _BRACKET else _IN_OBJECT, depth + 1
            above = here
            p += 1
        else:
            end, valid, value = _scalar(p, (column >= 0) & (column != text_column))
            if not valid:
                return end, common.MALFORMED, end - start, 0
            if value == value:
                row[uint64(column)] = value
                found += 1
            elif column >= 0 and _head(p, 4) != _NULL:
                row[column] = deferred(p - start, end - p)
                found += column == text_column
            p = end

        # Close all that ends here.
        while True:
            p = _skip_spaces(p)
            if depth == 0:
                if not is_line_end(byte(p)):
                    return p, common.MALFORMED, p - start, 0
                if status == common.COMPLETE and found < len(row):
                    status = common.INCOMPLETE
                return p, status, subject, count
            if byte(p) != (_BRACE if index == _IN_OBJECT else _BRACKET) + 2:  # } and ] are two on in ASCII
                break
            if index != _IN_OBJECT and above["length"] and above["length"] != index:
                status, subject, count = common.WRONG_LENGTH, parent, index
            depth -= 1
            parent, index, opened = stack[depth, 0], stack[depth, 1], False
            above = nodes[parent]
            p += 1

        # Step to the next value, and find its node.
        if not opened:
            if byte(p) != _COMMA:
                return p, common.MALFORMED, p - start, 0
            p = _skip_spaces(p + 1)
        if index != _IN_OBJECT:
            node = above["first"] + index if index < above["elements"] else NOWHERE
            index += 1
        else:
            # Most events repeat the keys of the one before, and one comparison then does for reading a key.
            memo = memos[uint64(n_keys) % uint64(MEMOS)]
            n_keys += 1
            size = memo["size"]
            if memo["parent"] == parent and trailing_zeros(differences(p, memo["start"])) >= size:
                node = memo["child"]
            else:
                end, node = _key(p, parent, keys, names, key_text)
                if node < 0:
                    return end, common.MALFORMED, end - start, 0
                size = end - p
                if size <= BLOCK:
                    memo["parent"], memo["start"], memo["size"], memo["child"] = parent, p, size, node
            p = _skip_spaces(p + size)
        here = nodes[uint64(node)]
        if node != NOWHERE:
            if here["column"] == RESERVED_COLUMN:
                status, subject = common.RESERVED, node
            elif here["seen"] == start:
                status, subject = common.REPEATED, node
            here["seen"] = start


@unhurried(lambda text, start, end, *_: end - start)
@kernel
def scan(
    text: np.ndarray,
    start: int,
    end: int,
    line: int,
    events: np.ndarray,
    values: np.ndarray,
    nodes: np.ndarray,
    keys: np.ndarray,
    names: np.ndarray,
    stack: np.ndarray,
    key_text: np.ndarray,
    memos: np.ndarray,
    text_column: int,
    root: int,
) -> tuple[int, int, int]:
    """Scan text[start:end]. Return the number of events, and the offset and line at which to go on.

    The value for `text_column` is always deferred. `root` is the node of a whole line.
    """
    origin, n = address_of(text), 0
    p = origin + start
    # Forget the addresses of the last call.
    for i in range(MEMOS):
        memos[i]["parent"] = -1
    for i in range(len(nodes)):
        nodes[i]["seen"] = 0
    while p < origin + end and n < len(events):
        first = last = _skip_spaces(p + 3 if _head(p, 3) == _BOM else p)
        status, subject, count = common.COMPLETE, 0, 0
        if not is_line_end(byte(first)):
            row = values[n]
            for column in range(len(row)):
                row[column] = np.nan
            last, status, subject, count = _event(
                first, row, nodes, keys, names, stack, key_text, memos, text_column, root
            )
            if not is_line_end(byte(last)):
                last = find(last, LF)
        if last - p > base.MAX_EVENT_BYTES:
            first, status = p, common.TOO_LONG
        if last > first:
            common.record(events, n, first - origin, last - origin, line, status, subject, count)
            n += 1
        p = common.next_line(last)
        line += 1
    return n, p - origin, line
