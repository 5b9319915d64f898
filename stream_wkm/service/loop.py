"""The one loop: read, parse, learn, render, write, and now and then commit."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from stream_wkm.checkpoint import Folder
from stream_wkm.formats.base import Batch, Format, InputError
from stream_wkm.service.commits import Commits, Done
from stream_wkm.service.job import Job, Plan
from stream_wkm.service.monitor import Monitor
from stream_wkm.service.read_ahead import read_ahead
from stream_wkm.transports.base import Interrupted, OutputClosed, Transport

log = logging.getLogger(__name__)

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 10.0  # seconds

#: A batch, the format that parsed it and the time at which its bytes arrived, or None after a silence.
Arrival = tuple[Batch, Format, float] | None
#: Called between batches, so it must be quick. It may change the job, and says if that needs a commit.
Update = Callable[[Job], bool]


class Loop:
    def __init__(
        self,
        transport: Transport,
        plan: Plan,
        folder: Folder | None,
        monitor: Monitor,
        updates: Sequence[Update] = (),
    ) -> None:
        self._transport, self._plan, self._folder = transport, plan, folder
        self._monitor, self._updates = monitor, updates
        #: What commits have covered. The monitor also counts the work that an interruption took back.
        self.done = Done()

    def run(self, stop: threading.Event) -> None:
        """Label until the input ends or `stop` is set. After an interruption, go back to the last commit."""
        monitor, backoff = self._monitor, FIRST_BACKOFF
        while not stop.is_set():
            commits = monitor.commits
            try:
                with closing(self._transport):
                    return self._attempt(stop)
            except Interrupted as error:
                monitor.interrupted()
                if monitor.commits > commits:
                    backoff = FIRST_BACKOFF
                log.warning(
                    "%s; %s", error, "stopping" if stop.is_set() else f"trying again in {backoff:g} s"
                )
                stop.wait(backoff)
                backoff = min(2 * backoff, LONGEST_BACKOFF)

    def _attempt(self, stop: threading.Event) -> None:
        transport, monitor = self._transport, self._monitor
        recovered = transport.recover(self._folder)
        job = Job(self._plan, recovered)
        resume = transport.start(job.model)
        job.read_times()
        job.open(resume)
        previous = recovered.path.name if recovered and recovered.path else None
        with (
            closing(Commits(transport, job, self._folder, monitor, self.done, previous)) as commits,
            closing(read_ahead(_arrivals(transport, job, stop), lambda: transport.reads_ahead)) as arrivals,
            monitor.watching(job.model, job.plan.frozen),
        ):
            if transport.commit_due():
                commits.make(wait=True)
            try:
                for arrival in arrivals:
                    changed = self._update(job)
                    if arrival:
                        self._label(job, *arrival)
                    monitor.refresh()
                    if changed or (not commits.busy() and transport.commit_due()):
                        commits.make(wait=not transport.commits_behind)
            except OutputClosed:
                monitor.output_closed = True
            except InputError:  # the model and the output agree up to here, so keep what was learnt
                if monitor.events or (monitor.commits and job.model.events):
                    commits.make(wait=True, last=True)
                raise
            commits.make(wait=True, last=True)

    def _update(self, job: Job) -> bool:
        changed, model = False, job.model
        for update in self._updates:
            changed |= update(job)
        if job.model is not model:
            self._monitor.watch(job.model)
        self._plan = job.plan  # so that a change outlasts an interruption
        return changed

    def _label(self, job: Job, batch: Batch, parser: Format, arrived: float) -> None:
        transport, batch = self._transport, job.up_to_date(batch, parser)
        job.vet(batch)
        if len(batch.points) and not job.plan.frozen:
            labels = job.learn(batch, transport.labeller(batch))
        else:
            labels = job.predict(batch)
        transport.write(batch, labels.ids, job.render(batch, labels))
        self._monitor.observe(batch.points, batch.weights, labels.ids)
        self._monitor.count(len(labels.ids), batch.rejects, time.perf_counter() - arrived)


def _arrivals(transport: Transport, job: Job, stop: threading.Event) -> Generator[Arrival]:
    while not stop.is_set():
        chunk = transport.read()
        if chunk is None:
            yield None
            continue
        arrived = time.perf_counter()
        yield *job.parse(chunk), arrived
        if chunk.last:
            return
