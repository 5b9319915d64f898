"""Events that are the elements of one JSON document: an array, or a GeoJSON FeatureCollection."""

import json
import re
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from stream_wkm.formats.base import MAX_EVENT_BYTES, InputError
from stream_wkm.formats.framing import BOM, LINE_ENDS_TO_TABS, Lines
from stream_wkm.formats.kernels.json_outline import separators
from stream_wkm.formats.kernels.machine import PADDING

_WINDOW = 2**16  # bytes within which a document must show what it is
_TRIES = 20  # keys named "features" that may come before the document's own
_LONG = 2**20  # bytes of an unfinished event from which it is not searched again at every chunk
_BLANKS = b" \t\r\n"
_ARRAY = re.compile(rb'\s*\[(?=\s*(\{|\[\s*[-0-9"n]))')
_UNDECIDED = re.compile(rb"\s*(\[\s*(\[\s*)?)?")
_FIRST_LINE = re.compile(rb"\s*(\{[^\r\n]*)")
_FEATURES = re.compile(rb'"features"\s*:\s*\[')
_FEATURE = re.compile(rb'\s*\{\s*("bbox"|"geometry"|"type"\s*:\s*"Feature")')


def head_size(data: bytes, final: bool) -> int | None:
    """How many bytes come before a document's first event: 0 if this is none, or None if it is too soon."""
    skipped = len(BOM) * data.startswith(BOM)
    final, text = final or len(data) >= _WINDOW, data[skipped:_WINDOW]
    if match := _ARRAY.match(text):
        return skipped + match.end()
    if not (first := _FIRST_LINE.match(text)):
        return None if not final and (_UNDECIDED.fullmatch(text) or BOM.startswith(data)) else 0
    spreads = first[1].rstrip() == b"{" or b'"FeatureCollection"' in first[1]
    for key in islice(_FEATURES.finditer(text, 0, len(text) if spreads else first.end()), _TRIES):
        with suppress(ValueError, RecursionError):
            kind = json.loads(text[: key.end()] + b"]}").get("type")
            if kind == "FeatureCollection" or (kind is None and _FEATURE.match(text, key.end())):
                return skipped + key.end()
    return 0 if final or (first.end() < len(text) and not spreads) else None


class Elements(NamedTuple):
    """Whole elements of an array."""

    text: bytes
    #: The offset before each element, and lastly that after the last. Only that one may be no comma.
    bounds: np.ndarray

    @staticmethod
    def find(text: bytes, start: int) -> Elements:
        bounds = np.empty(text.count(b",") + 2, np.int64)
        bounds[0] = start - 1
        return Elements(text, bounds[: 1 + separators(np.frombuffer(text, np.uint8), start, bounds[1:])])

    @property
    def end(self) -> int:
        return int(self.bounds[-1]) + 1

    @property
    def closed(self) -> bool:
        return len(self.bounds) > 1 and self.text[self.end - 1 : self.end] != b","

    @property
    def tail(self) -> bytes:
        """Once closed, all that follows the last element."""
        return self.text[len(self.text[: self.end - 1].rstrip(_BLANKS)) :]

    def as_lines(self) -> bytes:
        """The text up to `end`, with each element on a line of its own, and at the same offset."""
        lines = np.frombuffer(self.text, np.uint8, self.end).copy()
        if b"\n" in self.text or b"\r" in self.text:
            lines = np.frombuffer(bytearray(lines).translate(LINE_ENDS_TO_TABS), np.uint8)
        lines[: self.bounds[0] + 1] = ord(" ")
        lines[self.bounds[1:]] = ord("\n")
        return lines.tobytes()


def split(message: bytes) -> tuple[bytes, Elements] | None:
    """The head and elements of a message that is one whole document."""
    if size := head_size(message, True):
        head, elements = message[:size].removeprefix(BOM), Elements.find(message, size)
        if elements.closed and closes(head, elements.tail):
            return head, elements
    return None


def events_in(message: bytes) -> list[bytes] | None:
    """The text of each event, if the message is a document."""
    if found := split(message):
        pieces = (message[a + 1 : b].strip() for a, b in pairwise(found[1].bounds.tolist()))
        return list(filter(None, pieces))
    return None


def closes(head: bytes, tail: bytes) -> bool:
    """Whether these make a whole document with no event."""
    with suppress(ValueError, RecursionError):
        return json.loads(head + tail) is not None
    return False


class Document:
    """A document in a byte stream that is cut anywhere. Events are numbered from 1."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._offset: int = state["offset"]
        self._count: int = state["count"]
        self._opening: str = state["opening"]  # the least head that the tail would close; none once it has
        self._kept = bytearray()
        self._searched = 0  # of the kept bytes

    @staticmethod
    def after(head: bytes) -> Document:
        return Document({"offset": len(head), "count": 0, "opening": '{"":[' if b"{" in head else "["})

    def state(self) -> dict[str, Any]:
        return {"offset": self._offset, "count": self._count, "opening": self._opening}

    def feed(self, data: bytes, last: bool) -> tuple[Elements, Lines, bytes]:
        """The elements that have ended, the same as lines, and the tail if the input ends."""
        self._kept += data
        elements, tail = Elements(b"", np.array([-1])), b""
        if not self._opening:
            if self._kept.strip():
                raise _overrun(self._count)
        elif last or self._searched < _LONG or len(self._kept) > min(2 * self._searched, MAX_EVENT_BYTES):
            elements = self._find()
            if last:
                tail = self._close(elements)
            elif elements.closed:  # the last element waits for the end, so no restart begins in the tail
                elements = elements._replace(bounds=elements.bounds[:-1])
            self._searched = len(self._kept) - elements.end
        lines = Lines(elements.as_lines() + PADDING, 0, elements.end, self._count + 1, True)
        used = elements.end if self._opening else len(self._kept)
        del self._kept[:used]
        self._offset, self._count = self._offset + used, self._count + len(elements.bounds) - 1
        return elements, lines, tail

    def _find(self) -> Elements:
        elements = Elements.find(bytes(self._kept), 0)
        sizes = np.diff(elements.bounds, append=len(self._kept))
        if sizes.max() > MAX_EVENT_BYTES + 1:
            raise InputError(
                f"event {self._count + 1 + sizes.argmax():,} of the JSON document does not end within the"
                f" limit of {MAX_EVENT_BYTES // 2**20} MiB; check its brackets and quotes"
            )
        return elements

    def _close(self, elements: Elements) -> bytes:
        count = self._count + len(elements.bounds) - 1
        if not elements.closed:
            raise InputError(
                f"the JSON document is cut short after event {count:,}, or the next has a bracket or quote"
                " that never closes"
            )
        if not closes(self._opening.encode(), elements.tail):
            raise _overrun(count)
        self._opening = ""
        return elements.tail


def _overrun(count: int) -> InputError:
    return InputError(
        f"the JSON document does not end as it should after event {count:,}; check its brackets and commas,"
        " or convert several arrays in a row with jq -c '.[]'"
    )
