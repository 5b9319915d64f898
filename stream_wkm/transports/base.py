"""What the loop and a transport owe each other."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from stream_wkm.checkpoint import Checkpoint, Folder
from stream_wkm.core.labels import Labels
from stream_wkm.formats.base import Batch, Chunk, Output

if TYPE_CHECKING:
    from stream_wkm.core.model import Model


class TransportError(Exception):
    """The run cannot go on. The message names the cause and the remedy."""


class Interrupted(Exception):
    """A failure that may pass. The loop closes the transport, backs off and recovers from the last commit."""


class OutputClosed(Exception):
    """Nobody reads the output any more. The loop commits and ends."""


class Sample(NamedTuple):
    """One value for /metrics. The name gets the prefix `stream_wkm_`; one ending in `_total` is a counter."""

    name: str
    help: str
    value: float
    labels: Mapping[str, str] = {}


class Labeller(Protocol):
    """What labels and learns a batch. A `Model` is one."""

    def learn(
        self,
        X: np.ndarray,
        w: np.ndarray | None = None,
        details: bool = False,
        t: np.ndarray | None = None,
        top: int = 0,
    ) -> Labels:
        """`t` holds each event's time, if the model needs it."""


class Transport(Protocol):
    """A source of events and a sink for their labels.

    The loop calls, in this order:

        recover, start
        any number of: read, retune, labeller, write    and, when one is due: flush, sync, commit
        close

    After `Interrupted` from any of these it drops its model and all that it had read, and begins again at
    `recover` on the same object. On a clean stop it writes every chunk that it has read, then commits.
    No call may block for long once the run's stop event is set.
    """

    #: `read` may run in a second thread, a few chunks ahead of `write` and beside every other call.
    #: The loop looks at this after each chunk, so it may change.
    reads_ahead: bool
    #: `sync` and `commit` may run in a third thread, while later batches are written.
    commits_behind: bool

    def recover(self, folder: Folder | None) -> Checkpoint | None:
        """Connect, and return the state to go on from, or None for a new model. The folder is locked."""

    def start(self, model: Model) -> dict[str, Any] | None:
        """Take the model, now checked against the settings. Return any `Batch.resume` to go on from."""

    def read(self) -> Chunk | None:
        """Return what has arrived, without waiting for more, or None after about 0.1 s of silence."""

    def labeller(self, batch: Batch) -> Labeller:
        """Choose what learns this batch: the model, unless replicas share it."""

    def retune(self, changes: Mapping[str, Any]) -> None:
        """Change the model's settings between two batches, or raise ParamError. A commit follows."""

    def write(self, batch: Batch, ids: np.ndarray, output: Output) -> None:
        """Send a batch's events and rejects. Every chunk comes here once, in order, even if empty."""

    def commit_due(self) -> bool:
        """Asked after `start`, after each `write` and after each silence."""

    def flush(self, last: bool) -> dict[str, Any]:
        """Finish sending, and return as JSON values the position just past the last batch *written*.

        `last` says that nothing will be written after this commit.
        """

    def sync(self) -> None:
        """Make durable whatever was flushed, if `flush` did not."""

    def commit(self, name: str | None) -> None:
        """Confirm the flushed position, now stored in the checkpoint of this name (None without a folder)."""

    def close(self) -> None:
        """Let go of everything and commit nothing. Follows even a failed `recover`, and does not raise."""

    def samples(self) -> Iterable[Sample]:
        """Report the transport's own metrics. Called from another thread, at any time."""
