"""The body of a request as whole lines, in pieces of a bounded size."""

import codecs
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from stream_wkm.formats.json_document import events_in

#: Larger pieces cost less for each event. Smaller ones let other requests in sooner.
PIECE_BYTES = 2**20
#: A reject can be fifty times as long as its line, so this bounds the answer to a piece.
PIECE_LINES = 2**16


class Piece(NamedTuple):
    data: bytes  # lines, each ending in LF
    ends: Sequence[int] | np.ndarray  # the offset past each
    first_line: int  # its number in the request, from 1
    request: int


def pieces(body: bytes, request: int) -> Iterator[Piece]:
    body = body.removeprefix(codecs.BOM_UTF8)
    if not body or body.isspace():
        return
    if b"\r" in body:
        body = body.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (events := events_in(body)) is not None:
        yield from _cut(b"\n".join(map(_flattened, events)), request)
    elif body.find(b"\n") in (-1, len(body) - 1):
        yield _one_line(body, request)
    elif _is_one_event(body):
        yield _one_line(_flattened(body.strip()), request)
    else:
        yield from _cut(body, request)


def _one_line(line: bytes, request: int) -> Piece:
    line = _ended(line)
    return Piece(line, (len(line),), 1, request)


def _flattened(event: bytes) -> bytes:
    """JSON allows tabs, like line ends, between values and not within a string."""
    return event.replace(b"\n", b"\t")


def _cut(body: bytes, request: int) -> Iterator[Piece]:
    start, line = 0, 1
    while start < len(body):
        data = _ended(body[start : body.find(b"\n", start + PIECE_BYTES) + 1 or len(body)])
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))[:PIECE_LINES] + 1
        yield Piece(data[: ends[-1]], ends, line, request)
        start, line = start + int(ends[-1]), line + len(ends)


def _ended(data: bytes) -> bytes:
    return data if data.endswith(b"\n") else data + b"\n"


def _is_one_event(body: bytes) -> bool:
    """Whether the lines are one event, as a pretty-printer lays it out."""
    body = body.lstrip()
    first = body[: body.find(b"\n")].rstrip()
    # What opens with a lone bracket is one event even if it is faulty, and gets one reject.
    return first in (b"{", b"[") or (not _is_json(first) and _is_json(body))


def _is_json(text: bytes) -> bool:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return True
