"""Reading a Parquet, Arrow IPC or .npy file, a block of rows at a time."""

import os
from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from tokenize import TokenError

import numpy as np
from crc32c import crc32c

from stream_wkm.formats.array_block import ArrayBlock
from stream_wkm.formats.base import Block, Chunk, InputError
from stream_wkm.transports.base import TransportError
from stream_wkm.transports.inputs import Prefix
from stream_wkm.transports.source import CHUNK_SIZE, Source

# Larger blocks spread the cost of each step over more rows, and take more memory.
BLOCK_BYTES, BLOCK_ROWS = 4 << 20, 1 << 16
_KINDS = {
    b"PAR1": "Parquet",
    b"PARE": "Parquet",
    b"ARROW1": "Arrow",
    b"\xff" * 4: "Arrow",
    b"\x93NUMPY": ".npy",
}

#: Each block, and the part of the file that has been read with it.
type Blocks = Iterator[tuple[Block, float]]


def table_kind(source: Source) -> str | None:
    """What kind of table a file holds, by its first bytes."""
    head = os.pread(source.descriptor, 16, 0) if source.size else b""
    kind = next((kind for magic, kind in _KINDS.items() if head.startswith(magic)), None)
    # A header such as PARENT_ID is text.
    return (
        None
        if kind == "Parquet" and head.decode("latin-1").translate({9: 32, 10: 32, 13: 32}).isprintable()
        else kind
    )


def require_pyarrow(what: str) -> None:
    if find_spec("pyarrow") is None:
        raise InputError(f"{what} needs pyarrow; pip install 'stream-wkm[parquet]'")


def block_rows(row_bytes: float) -> int:
    return max(1, min(BLOCK_ROWS, int(BLOCK_BYTES / max(row_bytes, 1))))


class TableInput:
    """A prefix counts rows, and has the checksum of the whole file."""

    tracked = unended = False

    def __init__(self, source: Source, kind: str) -> None:
        if kind != ".npy":
            require_pyarrow(f"{source.name} is {kind}, which")
        self.source, self._kind = source, kind
        self._rows = 0
        self._blocks: Blocks | None = None

    def read(self) -> Chunk:
        first, source = self._blocks is None, self.source
        try:
            self._blocks = self._blocks or self._open(f"/dev/fd/{source.descriptor}")
            block, done = next(self._blocks, (None, 1.0))
        except (OSError, ValueError, NotImplementedError, EOFError, TokenError) as error:
            # After an InputError the rows so far would be kept, and a run on a whole copy would repeat them.
            cause = str(error).partition("\n")[0].replace(f"/dev/fd/{source.descriptor}", source.name)
            raise (InputError if first else TransportError)(
                f"{source.name} is damaged or cut short, or a kind of {self._kind} that cannot be read:"
                f" {cause!r}"
            ) from None
        self._rows += 0 if block is None else len(block)
        source.consumed = int(done * (source.size or 0))
        return Chunk(b"", last=block is None, origin=self._prefix(self._rows), block=block)

    def begins_with(self, prefix: Prefix) -> bool:
        return prefix == self._prefix(prefix.size)

    def skip(self, size: int) -> Prefix:
        self._rows = size
        return self._prefix(size)

    def _open(self, path: str) -> Blocks:
        if self._kind == ".npy":
            return _npy_blocks(path, self._rows, self.source.name)
        from stream_wkm.formats.arrow_block import ArrowBlock
        from stream_wkm.transports.arrow_files import read_batches

        return (
            (ArrowBlock(rows), done) for rows, done in read_batches(path, self._kind, block_rows, self._rows)
        )

    def _prefix(self, rows: int) -> Prefix:
        return Prefix(rows, self._checksum if rows and self.tracked else 0)

    @cached_property
    def _checksum(self) -> int:
        checksum = 0
        for start in range(0, self.source.size or 0, CHUNK_SIZE):
            checksum = crc32c(os.pread(self.source.descriptor, CHUNK_SIZE, start), checksum)
        return checksum


def _npy_blocks(path: str, start: int, name: str) -> Blocks:
    array = np.lib.format.open_memmap(path, "r")
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise InputError(
            f"{name} holds {array.dtype} values in the shape {array.shape}, expected numbers, with a row for"
            " each event and a column for each feature"
        )
    total, step = len(array), block_rows(array[:1].nbytes)
    for first in range(start, total, step):
        # A new mapping each time, so that what has been read does not stay in memory.
        rows = np.lib.format.open_memmap(path, "r")[first : first + step]
        yield ArrayBlock(np.array(rows, rows.dtype.newbyteorder("="), order="C")), first / total
