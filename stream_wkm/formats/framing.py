"""Whole lines out of a byte stream that is cut anywhere, and out of messages."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from stream_wkm.formats.base import MAX_EVENT_BYTES, MAX_ROW_LINES
from stream_wkm.formats.kernels.machine import PADDING

BOM = b"\xef\xbb\xbf"
_LINE_END = re.compile(rb"\r\n?|\n")
#: JSON allows both between values and neither within a string, so this puts an event on one line unharmed.
LINE_ENDS_TO_TABS = bytes.maketrans(b"\r\n", b"\t\t")


class Lines(NamedTuple):
    """`text[start:end]` is whole lines, and `text` is padded as the kernels need."""

    text: bytes
    start: int
    end: int
    line: int  # the number of the first
    final: bool  # no more input follows

    @property
    def size(self) -> int:
        """Of all the input in `text`, with any line that has not ended."""
        return len(self.text) - len(PADDING)

    def each(self) -> Iterator[tuple[bytes, Lines]]:
        """Each line without its end, and the lines from that one on."""
        start = self.start
        for line, match in enumerate(_LINE_END.finditer(self.text, start, self.end), self.line):
            yield self.text[start : match.start()], Lines(self.text, start, self.end, line, self.final)
            start = match.end()

    def is_far_from(self, later: Lines) -> bool:
        """Whether these lines have been held back for as long as they may be."""
        return later.line > self.line + MAX_ROW_LINES or later.start > self.start + MAX_EVENT_BYTES

    def after_blanks(self) -> Lines:
        rest = self
        for line, rest in self.each():
            if line.strip(b" \t") or len(line) > MAX_EVENT_BYTES:
                return rest
        return rest.after_first() if rest.start < rest.end else rest

    def after_first(self) -> Lines:
        match = _LINE_END.search(self.text, self.start, self.end)
        return self._replace(start=match.end() if match else self.end, line=self.line + 1)


class Framer:
    """Keeps the bytes of a stream that are not yet accounted for. Lines end in LF, CRLF or CR."""

    def __init__(self, resume: dict[str, Any]) -> None:
        self.offset: int = resume.get("offset", 0)
        self._line: int = resume.get("line", 1)
        self._after_cr: bool = resume.get("after_cr", False)  # so an LF that comes next ends no line
        self._skipping: bool = resume.get("skipping", False)  # the rest of a line that was too long
        self._kept = bytearray()
        self._size = 0  # of the input in the lines last given out
        self._open = 0  # the length of the line that has not ended yet

    def state(self) -> dict[str, Any]:
        return {
            "offset": self.offset,
            "line": self._line,
            "after_cr": self._after_cr,
            "skipping": self._skipping,
        }

    def feed(self, data: bytes, last: bool) -> Lines | None:
        """The lines so far, if a new one has ended. Answer with `consume`."""
        data = self._drop_leftovers(data)
        ended = data.rfind(b"\n") + 1
        ended = max(ended, data.rfind(b"\r", ended) + 1)
        self._open = len(data) - ended if ended else self._open + len(data)
        endless = self._open > MAX_EVENT_BYTES
        if not (ended or last or endless):
            self._kept += data
            return None
        closing = b""
        if self._open and (last or endless):  # an endless line is ended here, for the scanner to refuse
            closing, self._open, self._skipping = b"\n", 0, endless
        self._size = len(self._kept) + len(data)
        text = b"".join((self._kept, data, closing, PADDING))
        start = len(BOM) if self.offset == 0 and text.startswith(BOM) else 0
        return Lines(text, start, self._size + len(closing) - self._open, self._line, last)

    def consume(self, rest: Lines) -> None:
        """Note that all before `rest` is accounted for."""
        used = min(rest.start, self._size)
        self._kept = bytearray(rest.text[used : self._size])
        self._after_cr = used == self._size and rest.text[used - 1 : used] == b"\r"
        self.offset += used
        self._line = rest.line

    def _drop_leftovers(self, data: bytes) -> bytes:
        """Drop the end of a line that is already accounted for."""
        dropped = 0
        if self._skipping:
            match = _LINE_END.search(data)
            dropped, self._skipping = (match.end(), False) if match else (len(data), True)
        elif self._after_cr and data.startswith(b"\n"):
            dropped = 1
        if data:
            self._after_cr = dropped == len(data) and data.endswith(b"\r")
        self.offset += dropped
        return data[dropped:]
