"""Reading standard input or a file, plain or compressed."""

import codecs
import contextlib
import fcntl
import os
import select
import stat
import time
from collections.abc import Iterator

from stream_wkm.formats.base import InputError
from stream_wkm.transports.base import TransportError
from stream_wkm.transports.unpacking import Damaged, Unpacker

CHUNK_SIZE = 1 << 20
PATIENCE = 0.1  # seconds that a read or write waits before its caller may look at the stop event


def widen_pipe(descriptor: int) -> None:
    """Let a pipe hold a whole chunk, so that both ends work in large batches. Only Linux can."""
    with contextlib.suppress(AttributeError, OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, CHUNK_SIZE)


class Source:
    """The bytes of an input, unpacked and in UTF-8, as they arrive."""

    def __init__(self, path: str | None, encoding: str | None = None) -> None:
        path = None if path == "-" else path
        self.name = path or "standard input"
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for a writer, deaf to signals.
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if path else os.dup(0)
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None
        self.stat = os.fstat(self.descriptor)
        if stat.S_ISDIR(self.stat.st_mode):
            self.close()
            raise InputError(f"{self.name} is a folder; name a file in it, or pipe several through cat")
        #: The size on disk, unless this is a pipe or a terminal.
        self.size = self.stat.st_size if stat.S_ISREG(self.stat.st_mode) else None
        self.replayable = path is not None and self.size is not None
        self._encoding = encoding
        self._checking: Iterator[None] | None = None
        widen_pipe(self.descriptor)
        self._reset()

    def _reset(self) -> None:
        self.consumed = 0  # bytes as stored, before unpacking
        self._head: bytes | None = b""  # the first bytes, until they show whether they are packed
        self._unpacker: Unpacker | None = None
        self._decoder = codecs.getincrementaldecoder(self._encoding)() if self._encoding else None
        self._decoded = b""

    def rewind(self) -> None:
        os.lseek(self.descriptor, 0, os.SEEK_SET)
        self._reset()

    def read(self, limit: int = CHUNK_SIZE) -> bytes | None:
        """Return what has arrived, up to `limit` bytes: None after a silence, and b"" at the end."""
        if self._decoder is None:
            return self._unpacked(limit)
        while not self._decoded:
            if (data := self._unpacked(CHUNK_SIZE)) is None:
                return None
            try:
                self._decoded = self._decoder.decode(data, not data).encode()
            except UnicodeError as error:
                raise InputError(
                    f"{self.name} is not {self._encoding} text ({error}); check --encoding"
                ) from None
            if not data:
                break
        data, self._decoded = self._decoded[:limit], self._decoded[limit:]
        return data

    def _unpacked(self, limit: int) -> bytes | None:
        try:
            return self._next(limit)
        except Damaged as error:
            if self.size is not None:
                raise
            # After an InputError the model would be saved, with whatever it has learnt from garbled events.
            raise TransportError(f"{error}. The last events that came through may be garbled") from None

    def _next(self, limit: int) -> bytes | None:
        while True:
            if self._checking and next(self._checking, True) is None:
                return None
            if self._unpacker and (data := self._unpacker.take(limit)):
                return data
            if self.size is None and not select.select([self.descriptor], [], [], PATIENCE)[0]:
                return None
            data = os.read(self.descriptor, CHUNK_SIZE if self._unpacker else limit)
            self.consumed += len(data)
            if self._head is not None:
                self._head += data
                if data and Unpacker.may_start(self._head):
                    continue
                data, self._head = self._head, None
                self._unpacker = Unpacker.of(data, self.name)
                if self._unpacker and self.size is not None and not self._checking:
                    self._checking = self._check(Unpacker(self._unpacker.kind, self.name))
            if self._unpacker:
                self._unpacker.feed(data)
            if not (self._unpacker and data):
                return data

    def _check(self, unpacker: Unpacker) -> Iterator[None]:
        """Unpack a whole file once before any of it is used, since damage shows only at its end.

        It yields now and then, as a silent input would.
        """
        start, due = os.lseek(self.descriptor, 0, os.SEEK_CUR) - self.consumed, time.monotonic() + PATIENCE
        while data := os.pread(self.descriptor, CHUNK_SIZE, start):
            unpacker.feed(data)
            start += len(data)
            while unpacker.take(CHUNK_SIZE):
                if time.monotonic() > due:
                    yield None
                    due = time.monotonic() + PATIENCE
        unpacker.feed(b"")

    def is_terminal(self) -> bool:
        return os.isatty(self.descriptor)

    def close(self) -> None:
        os.close(self.descriptor)
