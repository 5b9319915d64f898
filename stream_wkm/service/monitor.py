"""What the loop has done so far. The loop writes here once a batch, and other threads read."""

import bisect
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from stream_wkm.core.model import Model
from stream_wkm.core.params import Params
from stream_wkm.core.status import Status
from stream_wkm.formats.base import Reject
from stream_wkm.service.chart import Chart
from stream_wkm.service.traffic import Traffic

LATENCY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)  # seconds
HISTORY_SECONDS = 300


class Moment(NamedTuple):
    """One point of the live page's charts."""

    time: float
    events: int
    imbalance: float
    distortion: float
    center_movement: float
    outliers: int


class Monitor:
    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.started = time.time()
        self.ready = False
        self.output_closed = False
        self.events = 0
        self.rejects: Counter[str] = Counter()  # by reason; replaced, never changed, so it is safe to read
        self.latencies = [0] * (len(LATENCY_BOUNDS) + 1)  # batches in each bucket
        self.latency_sum = 0.0
        self.commits = 0
        self.committed_at: float | None = None
        self.interruptions = 0
        self.status: Status | None = None
        self.params: Params | None = None
        self.chart = Chart()
        self.traffic: Traffic | None = None  # only while the model is frozen
        self.history: deque[Moment] = deque(maxlen=HISTORY_SECONDS)
        self._model: Model | None = None
        self._next_refresh = 0.0

    @contextmanager
    def watching(self, model: Model, frozen: bool = False) -> Iterator[None]:
        """Report on this model, and be ready meanwhile. A `frozen` one labels without learning."""
        self.traffic = (self.traffic or Traffic()) if frozen else None
        self.watch(model)
        self.ready = True
        try:
            yield
        finally:
            self._model, self.ready = None, False

    def watch(self, model: Model) -> None:
        """Report on this model in place of the last."""
        self._model, self.params, self.status = model, model.params, self._status(model)

    def _status(self, model: Model) -> Status:
        return self.traffic.shown_in(model) if self.traffic else model.status()

    def observe(self, points: np.ndarray, weights: np.ndarray | None, ids: np.ndarray) -> None:
        """Take note of labelled events. A model that learns does so itself."""
        if self.traffic and self.status and len(ids):
            self.traffic.add(points, weights, ids, len(self.status.names))

    def count(self, labelled: int, rejects: Sequence[Reject], seconds: float) -> None:
        self.events += labelled
        if rejects:
            self.rejects = self.rejects + Counter(reject.reason for reject in rejects)
        if labelled or rejects:
            self.latencies[bisect.bisect_left(LATENCY_BOUNDS, seconds)] += 1
            self.latency_sum += seconds

    def committed(self) -> None:
        self.commits += 1
        self.committed_at = time.time()

    def interrupted(self) -> None:
        self.interruptions += 1

    def refresh(self) -> None:
        """Copy the model's status, unless that was done a moment ago."""
        began = time.perf_counter()
        if self._model is None or began < self._next_refresh:
            return
        self.chart.offer(self._model)
        cpu = time.thread_time()
        self.params = self._model.params
        self.status = status = self._status(self._model)
        # However large the model, watching it takes about 1% of the time at most.
        self._next_refresh = began + max(0.05, 100 * (time.thread_time() - cpu))
        now = time.time()
        if not self.history or now >= self.history[-1].time + 1:
            figures = status.imbalance, status.distortion, status.center_movement, status.outliers
            self.history.append(Moment(now, self.events, *figures))
