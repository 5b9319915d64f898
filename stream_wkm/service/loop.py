"""The one loop: read, parse, learn, render, write, and now and then commit."""

import logging
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from stream_wkm.checkpoint import Folder, Snapshot
from stream_wkm.formats.base import Batch, InputError
from stream_wkm.service.job import Job, Plan
from stream_wkm.service.monitor import Monitor
from stream_wkm.service.read_ahead import read_ahead
from stream_wkm.transports.base import Interrupted, OutputClosed, Transport

log = logging.getLogger(__name__)

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 10.0  # seconds

#: A parsed batch and the time at which its bytes arrived, or None after a silence.
Arrival = tuple[Batch, float] | None


def run(
    transport: Transport, plan: Plan, folder: Folder | None, monitor: Monitor, stop: threading.Event
) -> None:
    """Label until the input ends or `stop` is set. After an interruption, go back to the last commit."""
    backoff = FIRST_BACKOFF
    while not stop.is_set():
        commits = monitor.commits
        try:
            with closing(transport):
                return _attempt(transport, plan, folder, monitor, stop)
        except Interrupted as error:
            monitor.interrupted()
            if monitor.commits > commits:
                backoff = FIRST_BACKOFF
            log.warning("%s; %s", error, "stopping" if stop.is_set() else f"trying again in {backoff:g} s")
            stop.wait(backoff)
            backoff = min(2 * backoff, LONGEST_BACKOFF)


def _attempt(
    transport: Transport, plan: Plan, folder: Folder | None, monitor: Monitor, stop: threading.Event
) -> None:
    recovered = transport.recover(folder)
    job = Job(plan, recovered)
    job.open(transport.start(job.model))
    previous = recovered.path.name if recovered and recovered.path else None
    arrivals = _arrivals(transport, job.format.parse, stop)
    with (
        closing(_Commits(transport, job, folder, monitor, previous)) as commits,
        closing(read_ahead(arrivals) if transport.reads_ahead else arrivals) as arrivals,
        monitor.watching(job.model),
    ):
        if transport.commit_due():
            commits.make(wait=True)
        try:
            for arrival in arrivals:
                if arrival:
                    _label(transport, job, monitor, *arrival)
                monitor.refresh()
                if not commits.busy() and transport.commit_due():
                    commits.make(wait=not transport.commits_behind)
        except OutputClosed:
            monitor.output_closed = True
        except InputError:  # the model and the output agree up to here, so keep what was learnt
            if monitor.events or monitor.commits:
                commits.make(wait=True, last=True)
            raise
        commits.make(wait=True, last=True)


def _arrivals(transport: Transport, parse: Callable[..., Batch], stop: threading.Event) -> Generator[Arrival]:
    while not stop.is_set():
        chunk = transport.read()
        if chunk is None:
            yield None
            continue
        arrived = time.perf_counter()
        yield parse(chunk), arrived
        if chunk.last:
            return


def _label(transport: Transport, job: Job, monitor: Monitor, batch: Batch, arrived: float) -> None:
    job.vet(batch)
    if len(batch.points) and not job.plan.frozen:
        ids, distance, margin, *_ = transport.labeller(batch).learn(batch.points, batch.weights, job.details)
    else:
        ids, distance, margin, *_ = job.predict(batch)
    transport.write(batch, ids, job.format.render(batch, ids, distance, margin))
    monitor.count(len(ids), batch.rejects, time.perf_counter() - arrived)


class _Commits:
    """The commit order. A crash after any step recovers to this commit or the one before, never between."""

    def __init__(
        self, transport: Transport, job: Job, folder: Folder | None, monitor: Monitor, previous: str | None
    ) -> None:
        self._transport, self._job, self._folder, self._monitor = transport, job, folder, monitor
        self._previous = previous
        self._thread = ThreadPoolExecutor(1, "commit")
        self._running: Future[None] | None = None

    def make(self, wait: bool, last: bool = False) -> None:
        if self._running:
            self._running.result()
            self._running = None
        # 1. Send all output, and copy the model that made it.
        position = self._transport.flush(last)
        snapshot = Snapshot(self._job.model, position, self._job.fields) if self._folder else None
        if wait:
            self._finish(snapshot)
        else:
            self._running = self._thread.submit(self._finish, snapshot)

    def _finish(self, snapshot: Snapshot | None) -> None:
        # 2. Make the output durable before any checkpoint vouches for it.
        self._transport.sync()
        # 3. Store model and position together, under a new name.
        name = self._folder.write(snapshot) if self._folder and snapshot else None
        # 4. Let the transport confirm that name.
        self._transport.commit(name)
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
