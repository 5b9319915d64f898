"""The bytes of a checkpoint. Reading them runs no code.

The contents are a list of *parts*: a header in JSON, then the bytes of each array that it lists. Format 2 is

    stream-wkm checkpoint 2
    the end mark: zeros, or the start of the last record's checksum if any was appended
    records

A record is a line with the length of its body, the body, and the SHA-256 of the file so far, with the end
mark taken as zeros. The body is a line of JSON that gives each part's size and the spans of it that follow.
The first record spans everything, and each later one only what has changed.
"""

import contextlib
import hashlib
import json
import math
from collections.abc import Buffer, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stream_wkm.core.params import ParamError

MAGIC = b"stream-wkm checkpoint "
FIRST_LINE = MAGIC + b"2\n"
_FORMAT_1 = MAGIC + b"1\n"
_NO_MARK = b"0" * 16
_HEAD = FIRST_LINE + _NO_MARK + b"\n"
_LENGTH = b"%016x\n"
_DIGEST_SIZE = hashlib.sha256().digest_size

type Contents = tuple[dict[str, Any], dict[str, np.ndarray]]
type Parts = Sequence[np.ndarray]  # of bytes
type Spans = Sequence[Sequence[Sequence[int]]]  # for each part, pairs of a start and a stop


class CheckpointError(Exception):
    """A checkpoint cannot be used. The message says why, and what to do."""


class DamagedCheckpoint(CheckpointError):
    """The file is not as it was written."""


def split(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Parts:
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    text = json.dumps({**header, "arrays": layout}).encode() + b"\n"
    return [np.frombuffer(text, np.uint8), *(array.ravel().view(np.uint8) for array in arrays.values())]


class Encoder:
    """Gives the bytes of one file: `whole` once, then any number of `record`, each with a new `end_mark`."""

    def __init__(self) -> None:
        self._checksum = hashlib.sha256(_HEAD)

    def whole(self, parts: Parts) -> Iterator[Buffer]:
        yield _HEAD
        yield from self.record(parts, [[(0, len(part))] for part in parts])

    def record(self, parts: Parts, spans: Spans) -> Iterator[Buffer]:
        index = json.dumps(list(zip(map(len, parts), spans, strict=True)), separators=(",", ":"))
        body = [memoryview(f"{index}\n".encode())]
        body += [part.data[a:b] for part, pairs in zip(parts, spans, strict=True) for a, b in pairs]
        for piece in [memoryview(_LENGTH % sum(map(len, body))), *body]:
            self._checksum.update(piece)
            yield piece
        yield (digest := self._checksum.digest())
        self._checksum.update(digest)
        self.end_mark = _mark(digest)


def _mark(digest: bytes) -> bytes:
    return digest.hex().encode()[: len(_NO_MARK)]


def pack(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    """Put JSON values and arrays in the byte form of a checkpoint."""
    return b"".join(Encoder().whole(split(header, arrays)))


def unpack(data: bytes, source: str) -> Contents:
    """Check the bytes of a checkpoint of any format, and undo `pack`. `source` names them in errors."""
    damaged = DamagedCheckpoint(f"checkpoint {source} is cut short or damaged: its checksum does not match")
    with usable(source):
        if data.startswith(FIRST_LINE):
            if records := _whole_records(data):
                return _replay(data, records)
            raise damaged
        if hashlib.sha256(memoryview(data)[:-_DIGEST_SIZE]).digest() != data[-_DIGEST_SIZE:]:
            raise damaged
        if data.startswith(_FORMAT_1):
            return _unpack_format_1(data)
    raise CheckpointError(f"checkpoint {source} is of a later format; use the stream-wkm that wrote it")


def _whole_records(data: bytes) -> list[int] | None:
    """Where the body of each record starts, or None unless all are whole up to the end mark.

    Anything after that was appended while the file was being copied.
    """
    mark = data[len(FIRST_LINE) : len(_HEAD)].removesuffix(b"\n")
    checksum, at, starts = hashlib.sha256(_HEAD), len(_HEAD), []
    while True:
        starts.append(at + len(_LENGTH % 0))
        try:
            end = starts[-1] + abs(int(data[at : starts[-1]], 16))
        except ValueError:
            return None
        checksum.update(memoryview(data)[at:end])
        digest, at = checksum.digest(), end + _DIGEST_SIZE
        if data[end:at] != digest:
            return None
        if mark in (_NO_MARK, _mark(digest)):
            return starts
        checksum.update(digest)


def _replay(data: bytes, records: list[int]) -> Contents:
    parts: list[bytearray] = []
    for at in records:
        index, at = _json_line(data, at)
        if sum(abs(size) for size, _ in index) > len(data):
            raise ValueError("it lists more than it holds")
        parts = (parts + [bytearray() for _ in index])[: len(index)]
        for part, (size, spans) in zip(parts, index, strict=True):
            part.resize(size)
            for start, stop in spans:
                memoryview(part)[start:stop] = memoryview(data)[at : (at := at + stop - start)]
    header = json.loads(parts[0])
    layout = zip(header.pop("arrays"), parts[1:], strict=True)
    return header, {name: np.frombuffer(part, dtype).reshape(shape) for (name, dtype, shape), part in layout}


def _unpack_format_1(data: bytes) -> Contents:
    """After the first line come the header, the arrays, and the SHA-256 of all that."""
    header, at = _json_line(data, len(_FORMAT_1))
    arrays = {}
    for name, dtype, shape in header.pop("arrays"):
        arrays[name] = np.frombuffer(data, dtype, math.prod(shape), at).reshape(shape).copy()
        at += arrays[name].nbytes
    return header, arrays


def _json_line(data: bytes, start: int) -> tuple[Any, int]:
    end = data.index(b"\n", start) + 1
    return json.loads(data[start:end]), end


@contextlib.contextmanager
def usable(source: str) -> Iterator[None]:
    """Blame the checkpoint for contents that make no sense."""
    try:
        yield
    except ParamError as error:
        raise CheckpointError(f"checkpoint {source}: {error}") from error
    except (LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise CheckpointError(f"checkpoint {source} cannot be used: {error}") from error
