"""Partitions' reports, folded into the shared model as one mini-batch."""

import math
from typing import Any

import numpy as np

from stream_wkm.core.online.parts import OPEN
from stream_wkm.core.online.sample import WEIGHT, Sample, offer
from stream_wkm.core.online.step import close_batch
from stream_wkm.core.refit.refit import Occasion, Refit
from stream_wkm.core.refit.watch import review, take_outcome
from stream_wkm.core.replicas.reports import Report
from stream_wkm.core.state import State
from stream_wkm.jit import kernel

ABSENT = 0.05  # a round waits while more than this share of the topic has yet to report
#: The most pressure, in typical costs, that prices take over. A replica far from a cluster cannot relieve it,
#: and so reports far more than is needed.
MOST_FELT = 0.2


class Merger:
    """Gathers reports into rounds in which every partition takes part.

    Partitions may cover different regions, and report at different times. Taken as they come, their reports
    would look like a stream that lurches about. In a round, each is weighted by its partition's share of the
    events that have lately arrived in the topic, whether read or not.

    A replica that takes over is given `memory`, and loses only the open round's statistics.
    """

    def __init__(self, memory: dict[str, Any] | None = None) -> None:
        memory = memory or {"arrived": [], "waiting": [], "length": 0}
        self.round: dict[int, Report] = {}
        self.arrived: dict[int, float] = dict(memory["arrived"])  # events in each partition, decayed
        self.waiting: dict[int, float] = dict(memory["waiting"])
        self.length: int = memory["length"]  # of the last round, in events

    @property
    def memory(self) -> dict[str, Any]:
        return {
            "arrived": list(self.arrived.items()),
            "waiting": list(self.waiting.items()),
            "length": self.length,
        }

    def merge(self, state: State, fresh: dict[int, list[Report]], waiting: dict[int, float]) -> None:
        counts = {p: sum(report.events for report in reports) for p, reports in fresh.items()}
        events = sum(counts.values())
        decay = math.exp(-events / (events + 12 * self.length + 4 * sum(waiting.values())))
        for p in sorted({*self.arrived, *fresh, *waiting}):
            new = counts.get(p, 0) + waiting.get(p, 0) - self.waiting.get(p, 0)
            self.arrived[p] = decay * self.arrived.get(p, 0) + new
        self.waiting = waiting
        for _, p, report in sorted(
            ((report.time, p, report) for p, reports in fresh.items() for report in reports),
            key=lambda x: x[:2],
        ):
            _count(state, report)
            report = self.round[p] + report if p in self.round else report
            self.round[p] = report.thinned(len(state.parts.sample.rows), state.rng())
        self._close_round(state)

    def _close_round(self, state: State) -> None:
        pace, reports, k = state.pace, self.round, len(state.targets)
        counts = {p: report.events for p, report in reports.items()}
        events, seeding = sum(counts.values()), pace["seeded"] < k or state.events <= k
        parts = {p: max(count, counts.get(p, 0) / 4) for p, count in self.arrived.items()}
        parts = {p: events * part / sum(parts.values()) for p, part in parts.items()}
        # A partition that is behind is waited for, as is one that has drained sooner than the rest. One that
        # has gone quiet loses its share in time.
        late = {p for p, part in parts.items() if counts.get(p, 0) < part / 4}
        few = events < min(pace["period"], state.events / 8) and not seeding
        if few or sum(parts[p] for p in late) > ABSENT * events:
            return
        weights = {p: 1.0 if p in late else parts[p] / counts[p] for p in reports}
        self.round, self.length = {}, min(events, 2 * self.length or events)
        rows = np.vstack([r.rows * np.append(_scales(state), [weights[p], 1.0]) for p, r in reports.items()])
        _offer_rows(state.parts.sample, state.rng().permutation(rows), state.events)
        if seeding:
            take_outcome(state, Occasion.START, Refit(state, Occasion.START).outcome())
        if seeding or any(report.epoch != state.watch["epoch"] for report in reports.values()):
            state.watch["reviewed"] += (
                events  # the centres have been replaced since; only the events are of use
            )
            pace["age"] += events
            return
        _learn(state, [(report, weights[p]) for p, report in reports.items()], events)


def _scales(state: State) -> np.ndarray:
    return state.space.scales if state.space.scaled else np.ones(state.space.dimensions)


def _count(state: State, report: Report) -> None:
    """Take note at once of what was given to whom. Only what it teaches waits for the round."""
    parts, terms = state.parts, state.parts.backlog.terms[0]
    state.calendar.take(report.events, report.time, state.events)
    state.pace["events"] += report.events
    if report.epoch < state.watch["roster_epoch"]:
        return
    received = report.tallies["received"]
    parts.tallies[OPEN]["received"] += received
    if terms["windowed"]:
        parts.window.given["open"] += received
        parts.backlog.clusters["backlog"] += received - state.targets * received.sum()
    else:
        parts.backlog.clusters["backlog"] += report.relief[0]


@kernel
def _offer_rows(sample: Sample, rows: np.ndarray, event: int) -> None:
    for row in range(len(rows)):
        offer(sample, rows, row, rows[row, WEIGHT], event + row - len(rows), rows[row, :WEIGHT])


def _learn(state: State, reports: list[tuple[Report, float]], events: int) -> None:
    """Close a mini-batch of these weighted reports, however overfull it is, and review if that is due."""
    parts, pace, params = state.parts, state.pace, state.params
    batch, terms, backlog = parts.tallies[OPEN], parts.backlog.terms[0], parts.backlog.clusters
    for report, scale in reports:
        for name in set(batch.dtype.names) - {"received"}:
            batch[name] += report.tallies[name] * (1 if name == "outliers" else scale)
        mass = scale * report.tallies["mass"]
        parts.sums[:] += mass[:, None] * (report.means * _scales(state) - state.rule.centers)
        if terms["goal"] and not terms["windowed"]:
            backlog["taken"] += mass
            backlog["backlog"] -= scale * report.relief[0]  # which was counted as it came
            terms["flow"] += mass.sum()
    weight = sum(report.tallies["mass"].sum() for report, _ in reports)
    felt = sum(report.relief[1] for report, _ in reports) / (weight or 1.0)
    backlog["felt"] = np.clip(felt, -MOST_FELT * terms["cost"], MOST_FELT * terms["cost"])
    delay = sum(report.events * (state.events - report.seen) for report, _ in reports) / events
    terms["delay"] = min(max(delay, 0.7 * terms["delay"]), 3 * terms["delay"] + events)
    pace["open"] += events
    if pace["open"] >= pace["period"]:
        # Feedback that is late must be slow. Heavier counts slow the centres and the soft rule alike.
        counts = parts.loads["count"]
        stiffness = 4 if pace["exact"] else state.aim.power * (3 + state.space.dimensions / 2)
        if counts.any():
            counts *= max(1.0, 3 * stiffness * terms["delay"] * weight / events / counts.sum())
        pace["beta"] = params.beta ** (pace["open"] / params.batch_size)
        close_batch(parts)
        pace["beta"] = params.beta
    if state.events >= pace["due"]:
        review(state, aside=False)
