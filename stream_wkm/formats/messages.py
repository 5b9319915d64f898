"""Messages, each of which is one event, JSON Lines, a JSON document, or bytes that are none of these."""

import json
import re
from itertools import groupby

import numpy as np

from stream_wkm.formats.base import Chunk, Reject
from stream_wkm.formats.framing import BOM, LINE_ENDS_TO_TABS, Lines
from stream_wkm.formats.json_document import split
from stream_wkm.formats.kernels.machine import PADDING

type Wrappers = dict[int, tuple[bytes, bytes]]

_MAYBE_DOCUMENT = re.compile(rb'\[\s*[\[{]|"FeatureCollection"')
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_REGISTRY_FRAME = (
    "the message starts with a zero byte and schema id {}, as those of a schema registry do; pass"
    " --schema-registry URL"
)


def message_lines(chunk: Chunk, ends: np.ndarray) -> tuple[Lines, Wrappers]:
    """Text with one event on each line, at the same offsets as in the chunk."""
    data, wrappers = chunk.data, dict[int, tuple[bytes, bytes]]()
    if not _is_plain(data, ends):
        pieces = [_as_lines(chunk.message(index), index, wrappers) for index in range(len(ends))]
        data = b"\n".join([*pieces, b""])
    return Lines(data + PADDING, 0, len(data), 0, True), wrappers


def message_indexes(ends: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The message in which each event starts."""
    if len(starts) == len(ends) and (starts < ends).all() and (starts[1:] >= ends[:-1]).all():
        return np.arange(len(ends))
    return ends.searchsorted(starts, "right")


def message_rejects(chunk: Chunk, labelled: np.ndarray, found: list[tuple[int, Reject]]) -> list[Reject]:
    """Number rejects by message. `labelled` has the message of each event, and `found` each reject's start.

    A message that cannot be read at all is one reject with all its bytes, however many lines they make.
    """
    assert chunk.ends is not None
    rejects = list(chunk.refused)
    used = np.zeros(len(chunk.ends), bool)
    used[labelled] = True
    indexes = chunk.ends.searchsorted([start for start, _ in found], "right").tolist()
    for index, group in groupby(zip(indexes, found, strict=True), key=lambda pair: pair[0]):
        own = [
            reject._replace(line=index, text=chunk.data[start : start + len(reject.text)])
            for _, (start, reject) in group
        ]
        malformed = [reject for reject in own if reject.reason == "malformed"]
        if not used[index] and (malformed or (len(own) == 1 and own[0].reason != "too_long")):
            own = [_whole((malformed or own)[0], chunk.message(index))]
        rejects += own
    used[indexes] = True
    if not chunk.answered and not used.all():
        for index in np.flatnonzero(~used & (np.diff(chunk.ends, prepend=0) > 1)).tolist():
            rejects.append(Reject(index, "malformed", "the message holds no event", chunk.message(index)))
    return sorted(rejects, key=lambda reject: reject.line)


def _is_plain(data: bytes, ends: np.ndarray) -> bool:
    """A quick look for the usual case, in which every message is one event on one line."""
    codes = np.frombuffer(data, np.uint8)
    if np.count_nonzero(codes == ord("\n")) > len(ends) or b"\r" in data:
        return False
    objects = len(ends) and codes[0] == ord("{") and (codes[ends[:-1]] == ord("{")).all()
    return b'"FeatureCollection"' not in data if objects else not _MAYBE_DOCUMENT.search(data)


def _as_lines(message: bytes, index: int, wrappers: Wrappers) -> bytes:
    if _MAYBE_DOCUMENT.search(message) and (document := split(message)):
        head, elements = document
        wrappers[index] = head, elements.tail
        return elements.as_lines().ljust(len(message))
    return message if _has_lines(message) else message.translate(LINE_ENDS_TO_TABS)


def _has_lines(message: bytes) -> bool:
    """Whether its line ends, if it has any, lie between events."""
    body = message.removeprefix(BOM).strip()
    first, broken, _ = body.partition(b"\n")
    if not broken and b"\r" not in body:
        return True
    if first.rstrip() in (b"{", b"["):  # what opens like this is one event, even if it is faulty
        return False
    if not body.startswith((b"{", b"[")) and _CONTROL.search(body):
        return False
    try:
        json.loads(body)
    except ValueError, RecursionError:
        return True
    return False


def _whole(reject: Reject, message: bytes) -> Reject:
    if message.startswith(b"\0") and len(message) >= 5:
        reject = reject._replace(detail=_REGISTRY_FRAME.format(int.from_bytes(message[1:5])))
    return reject._replace(text=message)
