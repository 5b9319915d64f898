"""Writing a Parquet or Arrow IPC file."""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from crc32c import crc32c

from stream_wkm.checkpoint import sync_folder
from stream_wkm.formats.arrow_block import labelled_rows
from stream_wkm.formats.base import Output
from stream_wkm.transports.arrow_files import WRITERS, ArrowWriter, ParquetWriter, read_batches
from stream_wkm.transports.base import TransportError
from stream_wkm.transports.source import CHUNK_SIZE
from stream_wkm.transports.table_input import block_rows

_GROUP_BYTES = 16 << 20  # larger row groups are quicker to read, and take more memory to write


class TableSink:
    """Such a file cannot be read until it is closed, so it is written as a draft beside the output.

    `mark` closes the draft and `publish` gives it the output's name. Rows that come later start a new draft,
    with a copy of the output. The other methods are those of `Sink`.
    """

    is_file, abandoned = True, False

    def __init__(self, path: str, kind: str) -> None:
        self.name, self._kind = path, kind
        self._path = Path(path).resolve()
        self._draft = self._path.with_name(f".{self._path.name}.draft")
        if self._path.exists() and not self._path.is_file():
            raise OSError(0, f"{kind} needs a regular file")
        if not os.access(self._path.parent, os.W_OK):
            raise OSError(0, "its folder is missing or not writable")
        self.found = self._path.stat().st_size if self._path.exists() else 0
        self._tracked = self._keep = self._finished = False
        self._mark: dict[str, Any] = {"size": 0, "checksum": 0, "inode": 0, "closed": True}
        self._writer: ParquetWriter | ArrowWriter | None = None
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._thread = ThreadPoolExecutor(1, "write")
        self._running: Future[None] | None = None

    def send(self, output: Output) -> None:
        if output.labelled is not None:
            self._waiting.append(rows := labelled_rows(output.labelled))
            self._waiting_bytes += rows.nbytes
            if self._waiting_bytes >= _GROUP_BYTES:
                self._hand_over()

    def track(self, mark: dict[str, Any] | None) -> bool:
        self._tracked = True
        if mark is None or not mark["size"]:
            return mark is not None and not self.found
        if _matches(self._draft, mark):  # a crash came between the checkpoint and `publish`
            self._draft.replace(self._path)
        elif not _matches(self._path, mark):
            return False
        self._keep, self._mark, self.found = True, mark, mark["size"]
        return True

    def resume(self, replay: bool) -> None:
        """The file never holds more than its mark says."""

    def mark(self, closed: bool) -> dict[str, Any]:
        self._hand_over()
        self._wait()
        if self._writer:
            with self._explaining():
                self._writer.close()
            self._writer, self._keep, self._finished = None, True, True
            if self._tracked:
                self._mark = _describe(self._draft)
        return self._mark

    def sync(self) -> None:
        if self._finished:
            with self._draft.open("rb") as file:
                os.fsync(file.fileno())
            sync_folder(self._path.parent)

    def publish(self) -> None:
        if self._finished:
            self._finished = False
            if self._path.exists():
                self._draft.chmod(self._path.stat().st_mode)
            self._draft.replace(self._path)
            sync_folder(self._path.parent)

    def is_terminal(self) -> bool:
        return False

    def close(self) -> None:
        self._thread.shutdown()
        if self._writer:
            with suppress(OSError, pa.ArrowException):
                self._writer.close()
            self._draft.unlink(missing_ok=True)

    def _hand_over(self) -> None:
        if self._waiting:
            self._wait()
            self._running = self._thread.submit(self._write, self._waiting)
            self._waiting, self._waiting_bytes = [], 0

    def _wait(self) -> None:
        if self._running:
            self._running.result()

    def _write(self, batches: list[pa.RecordBatch]) -> None:
        with self._explaining():
            table = pa.Table.from_batches(batches)
            if self._writer is None:
                self._draft.unlink(missing_ok=True)
                self._writer = WRITERS[self._kind](str(self._draft), table)
                for earlier, _ in read_batches(str(self._path), self._kind, block_rows) if self._keep else ():
                    if earlier.schema.names != table.schema.names:
                        raise ValueError(
                            "it has other columns than this input gives; choose another --output"
                        )
                    self._writer.write(pa.table(earlier).cast(table.schema))
            self._writer.write(table)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise TransportError(f"cannot write {self.name}: {str(error).partition('\n')[0]}") from None


def _describe(path: Path) -> dict[str, Any]:
    checksum = 0
    with path.open("rb") as file:
        while data := file.read(CHUNK_SIZE):
            checksum = crc32c(data, checksum)
        return {"size": file.tell(), "checksum": checksum, "inode": path.stat().st_ino, "closed": True}


def _matches(path: Path, mark: dict[str, Any]) -> bool:
    alike = path.is_file() and path.stat().st_size == mark["size"]
    return alike and _describe(path)["checksum"] == mark["checksum"]
