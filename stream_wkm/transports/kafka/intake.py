"""Reading a backlog as the stream that it once was.

Clients hand over many thousands of messages from one partition at a time, and as many from a short partition
as from a long one. If partitions carry different regions of the space, the model would see a stream that
lurches between them, and chase it.
"""

import math
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

from stream_wkm.core.labels import Labels
from stream_wkm.core.model import Model
from stream_wkm.transports.kafka.client import POLL_MESSAGES, Messages
from stream_wkm.transports.kafka.session import POLL_SECONDS, Session, footprint

#: With this much in memory, partitions that are ahead are paused. With twice as much, the mixture gives way.
AHEAD_BYTES = 32 << 20
#: How long to wait for a partition that is known to have messages. Then the others go on without it.
PATIENCE_SECONDS = 2.0


@dataclass
class _Queue:
    """What has been polled from one partition, and not yet taken."""

    fetched: int  # the next offset to poll
    runs: deque[Messages] = field(default_factory=deque)
    count: int = 0
    bytes: float = 0  # roughly
    awaited_since: float = math.inf

    def hold(self, run: Messages) -> None:
        self.runs.append(run)
        self.count += len(run.values)
        self.bytes += footprint(run)
        self.fetched, self.awaited_since = run.offsets[-1] + 1, math.inf

    def release(self, count: int) -> Iterator[Messages]:
        self.bytes *= 1 - count / self.count
        self.count -= count
        while count:
            run = self.runs.popleft()
            if len(run.values) > count:
                self.runs.appendleft(run.cut(count, None))
                run = run.cut(0, count)
            count -= len(run.values)
            yield run

    def timestamps(self, most: int) -> np.ndarray:
        return np.fromiter(islice(chain.from_iterable(run.timestamps for run in self.runs), most), np.int64)


class Intake:
    """Reads partitions from these offsets, each in proportion to its lag. They reach at least to `ends`."""

    def __init__(self, session: Session, offsets: Mapping[int, int], ends: Mapping[int, int]) -> None:
        self._session, self._first_ends = session, ends
        self._by_time = False
        self._queues = {partition: _Queue(offset) for partition, offset in offsets.items()}
        self._paused: set[int] = set()
        with session.translating("read the input"):
            session.consumer.seek(offsets)

    def take(self, timeout: float, limit: int, by_time: bool) -> Messages:
        """About `limit` messages at most, or none within a poll's time. `by_time` takes the oldest."""
        self._by_time, give_up = by_time, time.monotonic() + POLL_SECONDS
        if not any(queue.count >= limit for queue in self._queues.values()):
            self._poll(0 if self._held else timeout)
        while short := self._short(lags := self._lags(), limit):
            if time.monotonic() > give_up:
                return Messages()
            self._steer(lags, short)
            self._poll(POLL_SECONDS)
        self._steer(lags, set())
        counts = self._oldest(limit) if self._by_time and self._held else _in_proportion(lags, limit)
        queues = [(queue, min(queue.count, counts.get(p, 0))) for p, queue in self._queues.items()]
        return Messages.join([run for queue, count in queues if count for run in queue.release(count)])

    def passed(self) -> dict[int, int]:
        """Offsets before which nothing is left to take. They pass the markers at a partition's end."""
        return {partition: queue.fetched for partition, queue in self._queues.items() if not queue.count}

    @property
    def _held(self) -> float:
        return sum(queue.bytes for queue in self._queues.values())

    def _poll(self, timeout: float) -> None:
        polled, start = self._session.poll(timeout), 0
        for partition, rows in groupby(polled.partitions):
            self._queues[partition].hold(polled.cut(start, start := start + len(list(rows))))
        if len(polled.values) < POLL_MESSAGES:
            with self._session.translating("read the input"):
                for partition, offset in self._session.consumer.positions().items():
                    self._queues[partition].fetched = max(offset, self._queues[partition].fetched)

    def _lags(self) -> dict[int, int]:
        """How many messages each partition has to give, of which there is no hope while it is silent."""
        ends, overdue = self._session.watcher.ends, time.monotonic() - PATIENCE_SECONDS
        lags = {}
        for p, queue in self._queues.items():
            unfetched = max(ends.get(p, 0), self._first_ends[p], queue.fetched) - queue.fetched
            lags[p] = queue.count + (unfetched if queue.awaited_since > overdue else 0)
        return lags

    def _short(self, lags: Mapping[int, int], limit: int) -> set[int]:
        """The partitions that must deliver more before the next messages can be chosen."""
        if self._held > 2 * AHEAD_BYTES:
            return set()
        wanted = (
            {p: min(lag, limit) for p, lag in lags.items()} if self._by_time else _in_proportion(lags, limit)
        )
        short = {p for p, count in wanted.items() if self._queues[p].count < count}
        for partition in short:
            queue = self._queues[partition]
            queue.awaited_since = min(queue.awaited_since, time.monotonic())
        return short

    def _steer(self, lags: Mapping[int, int], short: set[int]) -> None:
        """Pause the partitions that have more than their part of the memory, until they have half of it."""
        total, crowded, paused = sum(lags.values()) or 1, self._held > AHEAD_BYTES, set()
        for p, queue in self._queues.items():
            part = AHEAD_BYTES * (1 / len(lags) if self._by_time else lags[p] / total)
            if p not in short and queue.bytes > (
                part / 2 if p in self._paused else part if crowded else math.inf
            ):
                paused.add(p)
        if paused != self._paused:
            self._paused = paused
            with self._session.translating("read the input"):
                self._session.consumer.pause(paused)

    def _oldest(self, limit: int) -> dict[int, int]:
        """Count rather than search, so that one absurd timestamp does not hold up its partition."""
        stamps = [queue.timestamps(limit) for queue in self._queues.values()]
        owners, times = np.repeat([*self._queues], [len(each) for each in stamps]), np.concatenate(stamps)
        # A partition may go on from the last timestamps seen, of which the median is to be believed.
        horizon = min((np.median(each[-5:]) for each in stamps if len(each) == limit), default=math.inf)
        oldest = times.argsort(kind="stable")[:limit]
        return dict(enumerate(np.bincount(owners[oldest[times[oldest] <= horizon]]).tolist()))


def _in_proportion(lags: Mapping[int, int], limit: int) -> dict[int, int]:
    total = max(limit, sum(lags.values()))
    return {partition: -(-lag * limit // total) for partition, lag in lags.items()}


class Interleaved:
    """Learns a batch with its partitions mixed: by time, or else evenly. Each keeps its order."""

    def __init__(self, model: Model, partitions: np.ndarray) -> None:
        self._model, self._partitions = model, partitions

    def learn(
        self,
        X: np.ndarray,
        w: np.ndarray | None = None,
        details: bool = False,
        t: np.ndarray | None = None,
        top: int = 0,
    ) -> Labels:
        if t is None:
            counts = np.bincount(self._partitions)
            places = np.concatenate([np.arange(0.5, count) / count for count in counts[counts > 0].tolist()])
        else:
            places = t[np.lexsort((t, self._partitions))]
        order = self._partitions.argsort(kind="stable")[places.argsort(kind="stable")]

        def mixed(column: Any, rows: np.ndarray = order) -> Any:
            return None if column is None else column.take(rows, axis=0)

        labels = self._model.learn(mixed(X), mixed(w), details, mixed(t), top)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return Labels._make(mixed(column, back) for column in labels)
