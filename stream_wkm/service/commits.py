"""The commit order, and the count of what commits have covered."""

import logging
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from stream_wkm.checkpoint import Folder, Snapshot
from stream_wkm.service.job import Job
from stream_wkm.service.monitor import Monitor
from stream_wkm.transports.base import Transport

log = logging.getLogger(__name__)


@dataclass
class Done:
    """The work of this process that has been committed."""

    events: int = 0
    rejects: Counter[str] = field(default_factory=Counter)
    #: Events, labelled or rejected, for which the last attempt had no confirmed commit when it ended.
    taken_back: int = 0
    #: The checkpoint of a commit that was not confirmed, and its work. Recovery shows whether it took place.
    in_doubt: tuple[str | None, int, Counter[str]] | None = None

    def confirm(self, name: str | None) -> None:
        if self.in_doubt and self.in_doubt[0] == name:
            self.events += self.in_doubt[1]
            self.rejects += self.in_doubt[2]
        self.in_doubt = None


class Commits:
    """A crash after any step recovers to this commit or the one before, never between."""

    def __init__(
        self,
        transport: Transport,
        job: Job,
        folder: Folder | None,
        monitor: Monitor,
        done: Done,
        previous: str | None,
    ) -> None:
        self._transport, self._job, self._folder, self._monitor = transport, job, folder, monitor
        self._done, self._previous = done, previous
        if previous:
            done.confirm(previous)
        self._counted = monitor.events, monitor.rejects  # as of the last commit
        self._thread = ThreadPoolExecutor(1, "commit")
        self._running: Future[None] | None = None

    def make(self, wait: bool, last: bool = False) -> None:
        if self._running:
            self._running.result()
            self._running = None
        # 1. Send all output, and copy the model that made it.
        position = self._transport.flush(last)
        snapshot = Snapshot(self._job.model, position, self._job.fields) if self._folder else None
        covered = self._monitor.events, self._monitor.rejects
        if wait:
            self._finish(snapshot, *covered)
        else:
            self._running = self._thread.submit(self._finish, snapshot, *covered)

    def _finish(self, snapshot: Snapshot | None, events: int, rejects: Counter[str]) -> None:
        # 2. Make the output durable before any checkpoint vouches for it.
        self._transport.sync()
        # 3. Store model and position together, under a new name.
        name = self._folder.write(snapshot) if self._folder and snapshot else None
        # 4. Let the transport confirm that name.
        self._done.in_doubt = name, events - self._counted[0], rejects - self._counted[1]
        self._transport.commit(name)
        self._done.confirm(name)
        self._counted = events, rejects
        self._monitor.committed()
        # 5. Only now drop older checkpoints, all but the previous one.
        if self._folder:
            self._folder.prune(keep=(name, self._previous))
            self._previous = name
            log.debug("wrote checkpoint %s", name)

    def busy(self) -> bool:
        """Whether a commit is under way. Raises the error of one that failed."""
        if self._running and self._running.done():
            self._running.result()
            self._running = None
        return self._running is not None

    def close(self) -> None:
        self._thread.shutdown()
        monitor, (events, rejects) = self._monitor, self._counted
        self._done.taken_back = monitor.events - events + monitor.rejects.total() - rejects.total()
