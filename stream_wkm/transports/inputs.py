"""An input as chunks, and how to find a place in it again after a restart."""

import logging
from typing import NamedTuple, Protocol

from crc32c import crc32c

from stream_wkm.formats.base import Chunk
from stream_wkm.transports.source import CHUNK_SIZE, Source

log = logging.getLogger(__name__)

_LINE_ENDS = (b"\n", b"\r")


class Prefix(NamedTuple):
    """The input from its start to some point, in bytes or rows."""

    size: int = 0
    checksum: int = 0


class Input(Protocol):
    source: Source
    #: Whether the run can resume. Only then are checksums kept.
    tracked: bool
    #: Whether the input ended within a line, so that a part of one counted as an event.
    unended: bool

    def read(self) -> Chunk | None:
        """The next chunk, whose origin is the `Prefix` that ends with it, or None after a silence."""

    def begins_with(self, prefix: Prefix) -> bool: ...

    def skip(self, size: int) -> Prefix:
        """Before the first `read`, move this far into the input."""


class TextInput:
    tracked = unended = False

    def __init__(self, source: Source) -> None:
        self.source = source
        self._read = Prefix()
        self._mid_line = False  # the last byte read ends no line

    def read(self) -> Chunk | None:
        data = self.source.read()
        if data is None:
            return None
        if data:
            if self.unended and not data.startswith(_LINE_ENDS):
                log.warning(
                    "%s was still being written when the last run ended, so the line across byte %s "
                    "is read as two events; check both",
                    self.source.name,
                    f"{self._read.size:,}",
                )
            self.unended, self._mid_line = False, not data.endswith(_LINE_ENDS)
        elif self._mid_line:
            self.unended = True
        self._count(data)
        return Chunk(data, last=not data, origin=self._read)

    def begins_with(self, prefix: Prefix) -> bool:
        found, self._read = self.skip(prefix.size), Prefix()
        self.source.rewind()
        return found == prefix

    def skip(self, size: int) -> Prefix:
        while (left := size - self._read.size) and (data := self.source.read(min(CHUNK_SIZE, left))) != b"":
            self._count(data or b"")
        return self._read

    def _count(self, data: bytes) -> None:
        checksum = crc32c(data, self._read.checksum) if self.tracked else 0
        self._read = Prefix(self._read.size + len(data), checksum)
