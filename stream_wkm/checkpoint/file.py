"""One checkpoint file. It gets its name only once it is whole and on disk."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from stream_wkm.checkpoint import encoding
from stream_wkm.checkpoint.encoding import CheckpointError, DamagedCheckpoint, Parts, Spans

if TYPE_CHECKING:
    from stream_wkm.core.model import Model

UNFINISHED = ".wkm-unfinished"
#: The most that a file may grow to, over the size of its contents. More is rewritten less often, but takes
#: more disk and longer to load.
GROWTH = 3
#: The share of the contents above which changes are not worth appending.
MOST_APPENDED = 0.75

type Metric = Callable[[Any, Any], float]


@dataclass(frozen=True)
class Checkpoint:
    """A model, and how far it had read."""

    model: Model
    position: dict[str, Any] = field(default_factory=dict)  # the transport's own record
    fields: dict[str, Any] = field(default_factory=dict)  # the input's "features" and "weight", as typed
    saved_at: float | None = None  # Unix time
    path: Path | None = None


class Snapshot:
    """A copy of a model's state, which may be written while the model goes on learning."""

    def __init__(
        self, model: Model, position: Mapping[str, Any] | None = None, fields: Mapping[str, Any] | None = None
    ) -> None:
        meta, arrays = model.export()
        header = {"fields": fields or {}, "model": meta, "position": position or {}, "saved_at": time.time()}
        self.parts = encoding.split(header, arrays)

    def write(self, path: Path) -> Written:
        """Replace `path` in one step, durably, with a file that only its owner can read."""
        encoder = encoding.Encoder()
        with _replacing(path) as file:
            file.writelines(encoder.whole(self.parts))
        return Written(path, encoder)


class Written:
    """A file that this process wrote, and can make into a later checkpoint by appending what has changed."""

    def __init__(self, path: Path, encoder: encoding.Encoder) -> None:
        self.path, self._encoder, self._stat = path, encoder, path.stat()

    def can_take(self, parts: Parts, spans: Spans) -> bool:
        size, added = sum(map(len, parts)), sum(stop - start for pairs in spans for start, stop in pairs)
        return (
            added <= MOST_APPENDED * size
            and self._stat.st_size + added <= GROWTH * size
            and self._untouched()
        )

    def _untouched(self) -> bool:
        """A hard link, which may be someone's backup, counts as a touch."""
        try:
            now = self.path.stat()
        except OSError:
            return False
        facts = ("st_ino", "st_size", "st_mtime_ns", "st_nlink")
        return all(getattr(now, fact) == getattr(self._stat, fact) for fact in facts)

    def become(self, path: Path, parts: Parts, spans: Spans) -> Written:
        """Give up the checkpoint that this file holds, and hold another under a new name."""
        with _replacing(path, begun=self.path) as file:
            file.seek(0, os.SEEK_END)
            file.writelines(self._encoder.record(parts, spans))
            file.seek(len(encoding.FIRST_LINE))  # last, since a reader may still have the file open
            file.write(self._encoder.end_mark)
        return Written(path, self._encoder)


@contextlib.contextmanager
def _replacing(path: Path, begun: Path | None = None) -> Iterator[BinaryIO]:
    """A hidden file, empty or else the one `begun`, that takes the place of `path` if all goes well."""
    try:
        descriptor, unfinished = tempfile.mkstemp(UNFINISHED, ".", path.parent)
        os.close(descriptor)
        try:
            if begun:
                os.replace(begun, unfinished)
            with open(unfinished, "r+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(unfinished, path)
        except BaseException:
            Path(unfinished).unlink(missing_ok=True)
            raise
        sync_folder(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def sync_folder(path: Path) -> None:
    """Make the names in a folder survive a power cut. Windows cannot open a folder to do so."""
    if hasattr(os, "O_DIRECTORY"):
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read(path: Path, metric: Metric | None = None) -> Checkpoint:
    from stream_wkm.core.model import Model  # loads numba, which a command that reads no model can spare

    try:
        with open(path, "rb", buffering=0) as file:
            if not encoding.MAGIC.startswith(file.read(len(encoding.MAGIC))):
                raise DamagedCheckpoint(f"{path} is not a stream-wkm checkpoint, or its start is damaged")
            file.seek(0)
            header, arrays = encoding.unpack(file.read(), str(path))
    except OSError as error:
        raise CheckpointError(f"cannot read checkpoint {path}: {error.strerror}") from None
    with encoding.usable(str(path)):
        model = Model.restore(header["model"], arrays, metric)
        return Checkpoint(model, header["position"], header["fields"], header["saved_at"], path)
