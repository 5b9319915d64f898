"""A daemon's folder of numbered checkpoints, of which the newest whole one counts."""

import contextlib
import logging
import os
import re
import secrets
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import TYPE_CHECKING

from stream_wkm.checkpoint import changes
from stream_wkm.checkpoint.encoding import CheckpointError, DamagedCheckpoint, Parts
from stream_wkm.checkpoint.file import UNFINISHED, Checkpoint, Metric, Snapshot, Written, read

if TYPE_CHECKING:
    from stream_wkm.core.model import Model

log = logging.getLogger(__name__)

_LOCK = "lock"
_NAME = re.compile(r"(\d{10,})-[0-9a-f]{8}\.wkm")


def owns(name: str) -> bool:
    """Whether a file of this name in a checkpoint folder is the folder's own."""
    return name == _LOCK or name.endswith(UNFINISHED) or bool(_NAME.fullmatch(name))


def stamp(path: str | os.PathLike[str]) -> Hashable:
    """A value that changes whenever `load` would give another model, or None while there is none."""
    try:
        file = Path(path, names(Path(path))[-1]) if Path(path).is_dir() else Path(path)
        found = file.stat()
    except CheckpointError, IndexError, OSError:
        return None
    return file.name, found.st_ino, found.st_mtime_ns


def save(path: str | os.PathLike[str], model: Model) -> None:
    """Write a model to a file or, if `path` is a folder, as the newest checkpoint in it."""
    if Path(path).is_dir():
        with contextlib.closing(Folder(path)) as folder:
            folder.add(Snapshot(model))
    else:
        Snapshot(model).write(Path(path))


def load(path: str | os.PathLike[str], metric: Metric | None = None) -> Checkpoint:
    """Read a checkpoint file, or the newest whole one in a folder, even while a daemon writes there."""
    path = Path(path)
    if not path.is_dir():
        return read(path, metric)
    while True:
        found = names(path)
        if not found:
            raise CheckpointError(f"{path} holds no checkpoint; make one with run or fit and --checkpoint")
        try:
            return _newest(path, found, metric)
        except CheckpointError:
            if names(path) == found:  # otherwise the daemon pruned it under us
                raise


def names(folder: Path) -> list[str]:
    """The checkpoints of a folder, oldest first."""
    try:
        return sorted(filter(_NAME.fullmatch, os.listdir(folder)))
    except OSError as error:
        raise CheckpointError(f"cannot read checkpoint folder {folder}: {error.strerror}") from None


def _newest(folder: Path, names: list[str], metric: Metric | None) -> Checkpoint:
    damage: list[str] = []
    for name in reversed(names):
        try:
            checkpoint = read(folder / name, metric)
        except DamagedCheckpoint as error:
            damage.append(str(error))
            continue
        for problem in damage:
            log.warning(
                "%s; falling back to the previous one, %s, of %s events",
                problem,
                name,
                f"{checkpoint.model.events:,}",
            )
        return checkpoint
    raise DamagedCheckpoint("; ".join(damage) + "; restore the folder from a backup, or use a new one")


class Folder:
    """A folder of checkpoints, locked against a second writer until it is closed or the process dies.

    Two files take turns. Once `prune` has shown that the last checkpoint stands, the one before it is spare,
    and the next `write` appends to it what has changed since, and renames it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from filelock import FileLock, Timeout  # slow to import, and a plain pipe needs none

        self.path = Path(path)
        if self.path.is_file():
            raise CheckpointError(
                f"{path} is a file, but --checkpoint needs a folder to write in; "
                f"to go on from a saved model, pass --start-from {path}"
            )
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = FileLock(self.path / _LOCK, mode=0o600, thread_local=False, blocking=False)
            self._lock.acquire()
        except Timeout:
            raise CheckpointError(
                f"checkpoint {path} is in use by another process; stop it or use another folder"
            ) from None
        except OSError as error:
            raise CheckpointError(f"cannot write in checkpoint folder {path}: {error.strerror}") from None
        for unfinished in self.path.glob(f".*{UNFINISHED}"):
            unfinished.unlink()
        self._written: list[Written] = []  # the last two, oldest first
        self._spare: Written | None = None
        self._parts: Parts = []  # of the last one
        self._changed: changes.Changes = []  # from the one before it

    def names(self) -> list[str]:
        """Every checkpoint here, oldest first."""
        return names(self.path)

    def load(self, name: str) -> Checkpoint:
        """Read exactly this checkpoint, with no fallback."""
        if name not in self.names():
            raise CheckpointError(f"checkpoint {name!r} is not in {self.path}")
        return read(self.path / name, None)

    def newest(self) -> Checkpoint | None:
        """Read the newest whole checkpoint, with a warning for each damaged one passed over."""
        names = self.names()
        return _newest(self.path, names, None) if names else None

    def write(self, snapshot: Snapshot) -> str:
        """Store a checkpoint under a name that was never used before, and return the name."""
        names = self.names()
        number = int(names[-1].partition("-")[0]) + 1 if names else 1
        name = f"{number:010}-{secrets.token_hex(4)}.wkm"
        path, parts = self.path / name, snapshot.parts
        spare, self._spare = self._spare, None
        changed = changes.between(self._parts, parts)
        if spare and spare.can_take(parts, spans := changes.spans(parts, self._changed, changed)):
            written = spare.become(path, parts, spans)
        else:
            written = snapshot.write(path)
        self._written, self._parts, self._changed = [*self._written[-1:], written], parts, changed
        return name

    def prune(self, keep: Collection[str | None]) -> None:
        """Delete all other checkpoints. To keep the one last written is to say that it is committed."""
        kept = [written for written in self._written if written.path.name in keep]
        self._spare = kept[0] if len(kept) == 2 else None
        for name in self.names():
            if name not in keep:
                (self.path / name).unlink()

    def add(self, snapshot: Snapshot) -> None:
        """Store a checkpoint, and keep only the one before it."""
        previous = self.names()[-1:]
        self.prune([self.write(snapshot), *previous])

    def close(self) -> None:
        self._lock.release()
