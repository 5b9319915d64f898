"""What one input partition has taught, kept until the shared model has taken it in."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_wkm.core import sample
from stream_wkm.core.learner import NO_WEIGHTS, Learner
from stream_wkm.core.snapshot import Export
from stream_wkm.core.state import OPEN, TALLY, WEIGHT, new_state
from stream_wkm.core.step import absorb

SEALED = 3  # reports on offer at a time; later events gather in one more, which waits its turn
REPORT_BYTES = 2**17  # of sampled events in a report


@dataclass(frozen=True)
class Report:
    """Statistics of a run of events. Being in unscaled units, they outlive the model that labelled them."""

    events: int
    seen: int  # the shared model's event count when it labelled the first of them
    epoch: int  # its count of refits, since a refit changes what the ids mean; -1 if there was no one model
    tallies: np.ndarray  # (k,) TALLY
    means: np.ndarray  # (k, d)
    rows: np.ndarray  # sampled events

    def __add__(self, later: Report) -> Report:
        tallies = (self.tallies.view(float) + later.tallies.view(float)).view(TALLY)
        pull = later.tallies["mass"] / np.maximum(tallies["mass"], 1e-300)
        means = self.means * (1 - pull[:, None]) + later.means * pull[:, None]
        epoch = self.epoch if self.epoch == later.epoch else -1
        return Report(
            self.events + later.events, self.seen, epoch, tallies, means, np.vstack([self.rows, later.rows])
        )


def pack(first: int, sealed: int, reports: list[Report]) -> Export:
    """Reports numbered from `first`, of which so many are sealed."""
    meta = {"first": first, "sealed": sealed, "reports": [[r.events, r.seen, r.epoch] for r in reports]}
    arrays: dict[str, np.ndarray] = {}
    for n, report in enumerate(reports):
        arrays |= {
            f"tallies{n}": report.tallies.view(float),
            f"means{n}": report.means,
            f"rows{n}": report.rows,
        }
    return meta, arrays


def unpack(meta: dict[str, Any], arrays: dict[str, np.ndarray], start: int, stop: int) -> list[Report]:
    return [
        Report(
            *meta["reports"][n],
            np.array(arrays[f"tallies{n}"]).view(TALLY),
            arrays[f"means{n}"],
            arrays[f"rows{n}"],
        )  # type: ignore[call-arg]
        for n in range(start, stop)
    ]


class Ledger:
    """A partition's numbered reports. A sealed one never changes, so reading it twice does no harm."""

    def __init__(self, partition: int, merged: int, stored: Export | None) -> None:
        """`merged` is how many of the partition's reports the shared model holds."""
        self.partition, self.first, self.sealed = partition, merged, 0
        self.reports: list[Report] = []
        self._state: Any = None  # the online step's working state, while events are being recorded
        if stored is not None:
            meta = stored[0]
            self.first, self.sealed = meta["first"], meta["sealed"]
            self.reports = unpack(*stored, 0, len(meta["reports"]))

    def record(
        self, learner: Learner, points: np.ndarray, weights: np.ndarray | None, ids: np.ndarray
    ) -> None:
        if self._state is None:
            k, d = learner.state.rule.centers.shape
            self._state = new_state(k, d, learner.space.metric, 2 * _room(learner))._replace(
                rule=learner.state.rule
            )
            now = self._state.scalars[0]
            now["seeded"], now["threshold"], now["emphasis"] = (
                k,
                learner.now["threshold"],
                learner.now["emphasis"],
            )
            now["key"] = self._rng(learner).integers(2**63)
        state, row = self._state, 0
        given = learner.space.given(points, state.rule.centers)
        while row < len(points):
            row = absorb(
                state, points, NO_WEIGHTS if weights is None else weights, given, ids, row, len(points)
            )
            if state.scalars[0]["sampled"] == len(state.sample):
                sample.make_room(state, 0, _room(learner), self._rng(learner))

    def close(self, learner: Learner, epoch: int) -> None:
        """Turn what has been recorded into a report. Call it before the learner's rule changes."""
        if self._state is None:
            return
        state, self._state = self._state, None
        tallies, rows = state.tallies[OPEN], sample.recent(state, 0)
        means = state.rule.centers + state.sums / np.maximum(tallies["mass"], 1e-300)[:, None]
        if learner.space.scaled:
            means /= learner.space.scales
            rows[:, :WEIGHT] /= learner.space.scales
        report = Report(
            int(state.scalars[0]["events"]), int(learner.now["events"]), epoch, tallies, means, rows
        )
        if len(self.reports) > self.sealed:
            report = self.reports.pop() + report
        self.reports.append(
            replace(report, rows=sample.thin(report.rows, _room(learner), self._rng(learner)).copy())
        )

    def acknowledge(self, merged: int) -> None:
        done = max(0, merged - self.first)
        self.first, self.sealed, self.reports = (
            self.first + done,
            max(0, self.sealed - done),
            self.reports[done:],
        )

    @property
    def can_seal(self) -> bool:
        return self.sealed < min(SEALED, len(self.reports))

    def offer(self) -> Export:
        self.sealed += self.can_seal
        return pack(self.first, self.sealed, self.reports)

    @property
    def events(self) -> int:
        """Those that the shared model does not hold yet."""
        recording = 0 if self._state is None else int(self._state.scalars[0]["events"])
        return recording + sum(report.events for report in self.reports)

    def _rng(self, learner: Learner) -> np.random.Generator:
        return np.random.default_rng([learner.params.seed, self.partition, self.first, self.events])


def _room(learner: Learner) -> int:
    row = learner.state.sample.strides[0]
    return min(learner.sample_size, max(2 * learner.params.n_clusters, REPORT_BYTES // row))
