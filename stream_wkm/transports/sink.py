"""Writing to a standard stream or a file, and knowing that file again after a restart."""

import os
import select
import stat
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

from crc32c import crc32c

from stream_wkm.checkpoint import sync_folder
from stream_wkm.formats.base import Output
from stream_wkm.transports.base import OutputClosed, TransportError
from stream_wkm.transports.source import CHUNK_SIZE, PATIENCE, widen_pipe

STDOUT, STDERR = 1, 2
GRACE = 1.0  # seconds that a slow reader is given once the run is asked to stop


class Sink:
    """An unbuffered output. What a file holds stays until the first write, or for good after `keep`."""

    def __init__(self, path: str | None, standard: int, stop: threading.Event) -> None:
        self._takes_labels = standard == STDOUT
        path, standard = (None, STDOUT) if path == "-" else (path, standard)
        self.name = path or ("standard output" if standard == STDOUT else "standard error")
        self._descriptor = (
            os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666) if path else os.dup(standard)
        )
        self.stat = os.fstat(self._descriptor)
        self.found = self.stat.st_size  # bytes that it held when it was opened
        # /dev/stdout and its kin may lead to a file, but that one is the shell's to empty.
        self.is_file = (
            bool(path)
            and stat.S_ISREG(self.stat.st_mode)
            and not self.name.startswith(("/dev/std", "/dev/fd/"))
        )
        #: Whether a stop had to leave events unwritten.
        self.abandoned = False
        self._stop, self._deadline = stop, float("inf")
        self._replace = self.is_file
        self._size = 0
        self._checksum: int | None = None  # of the whole file; kept up only after `track`
        self._header = b""  # the first line of a file that is being added to
        widen_pipe(self._descriptor)

    def send(self, output: Output) -> None:
        """Write labelled events, without a header that the file has already."""
        data = memoryview(output.data)
        if data and self._header:
            is_event = len(output.ends) and output.ends[0] == len(self._header)
            if not is_event and data[: len(self._header)] == self._header:
                data = data[len(self._header) :]
            self._header = b""
        if data:
            self.write(data)

    def write(self, data: bytes | memoryview) -> None:
        if self._replace:
            self._replace = False
            os.ftruncate(self._descriptor, 0)
        rest = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[os.write(self._descriptor, rest[: self._room(len(rest))]) :]
        except BrokenPipeError:
            self._give_up()
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.name) from None
        if self._checksum is not None:
            self._size += len(data)
            self._checksum = crc32c(data, self._checksum)

    def _room(self, wanted: int) -> int:
        """Wait for the reader, and return how much to write. Once stopping, no write may block."""
        while not stat.S_ISREG(self.stat.st_mode):
            writable = select.select([], [self._descriptor], [], PATIENCE)[1]
            if self._stop.is_set():
                self._deadline = min(self._deadline, time.monotonic() + GRACE)
                if time.monotonic() > self._deadline:
                    self.abandoned = True
                    self._give_up()
                wanted = min(wanted, select.PIPE_BUF)
            if writable:
                break
        return wanted

    def _give_up(self) -> NoReturn:
        """A reader may have had enough of the labels, but a reject must not vanish."""
        if self._takes_labels:
            raise OutputClosed from None
        raise TransportError(f"nothing reads the rejects from {self.name}; send them to a file") from None

    def keep(self) -> None:
        """Add to what the file holds."""
        self._replace = False

    def track(self, mark: dict[str, Any] | None) -> bool:
        """Keep the file, and start a checksum of it. Return whether it is the one that `mark` describes.

        More may follow the marked bytes only if the run that made the mark was still writing.
        """
        self.keep()
        sync_folder(Path(self.name).absolute().parent)
        self._size, self._checksum = 0, 0
        if mark is None or (self.stat.st_size > mark["size"] and mark["closed"]):
            return False
        self._read_to(min(mark["size"], self.stat.st_size))
        if (self._size, self._checksum) != (mark["size"], mark["checksum"]):
            return False
        return mark["size"] > 0 or self.stat.st_size == 0 or mark["inode"] == self.stat.st_ino

    def holds(self, mark: dict[str, Any] | None) -> bool:
        """Whether this is the very file that `mark` describes, and still begins with the marked bytes."""
        if not (mark and mark["size"] and mark["inode"] == self.stat.st_ino):
            return False
        self._read_to(mark["size"])
        found = self._size, self._checksum
        self._size, self._checksum = 0, None
        return found == (mark["size"], mark["checksum"])

    def resume(self, replay: bool) -> None:
        """Go on from the mark that `track` accepted. With `replay`, what followed it is written again."""
        if not replay:
            self._keep_whole_lines()
            with open(self.name, "rb") as file:
                self._header = file.readline(min(CHUNK_SIZE, self._size))
        os.ftruncate(self._descriptor, self._size)

    def _keep_whole_lines(self) -> None:
        end = self.stat.st_size
        with open(self.name, "rb") as file:
            while end > self._size:
                start = file.seek(max(self._size, end - CHUNK_SIZE))
                end = start + file.read(end - start).rfind(b"\n") + 1
                if end > start:
                    break
        self._read_to(end)

    def keep_all(self) -> None:
        """Take everything in the file into the checksum, whoever wrote it."""
        self._read_to(self.stat.st_size)

    def _read_to(self, end: int) -> None:
        with open(self.name, "rb") as file:
            file.seek(self._size)
            while data := file.read(min(CHUNK_SIZE, end - self._size)):
                self._size += len(data)
                self._checksum = crc32c(data, self._checksum or 0)

    def mark(self, closed: bool) -> dict[str, Any] | None:
        """Describe what has been written so far."""
        if self._checksum is None:
            return None
        return {"size": self._size, "checksum": self._checksum, "inode": self.stat.st_ino, "closed": closed}

    def sync(self) -> None:
        if self._checksum is not None:
            os.fsync(self._descriptor)

    def publish(self) -> None:
        """What was written is in place already."""

    def is_terminal(self) -> bool:
        return os.isatty(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)
