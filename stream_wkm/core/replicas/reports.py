"""What one input partition has taught, kept until the shared model has taken it in."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_wkm.core import format1
from stream_wkm.core.balance.window import NEVER
from stream_wkm.core.geometry.distance import Rule, is_outlier, spread_cost
from stream_wkm.core.online.parts import TALLY
from stream_wkm.core.online.sample import WEIGHT, draw
from stream_wkm.core.online.step import teach
from stream_wkm.core.params import MIN_WEIGHT
from stream_wkm.core.snapshot import Export
from stream_wkm.core.state import State
from stream_wkm.jit import index, kernel

SEALED = 3  # reports on offer at a time; later events gather in one more, which waits its turn
REPORT_BYTES = 2**17  # of sampled events in a report


@dataclass(frozen=True)
class Report:
    """Statistics of a run of events. Being in unscaled units, they outlive the model that labelled them."""

    events: int
    seen: int  # the shared model's event count when it labelled the first of them
    epoch: int  # which changes whenever what the ids mean does; -1 if there was no one model
    time: int  # of the events: their median, which one absurd time cannot move
    tallies: np.ndarray  # (k,) TALLY
    means: np.ndarray  # (k, d)
    relief: np.ndarray  # (2, k): the weight that pressure brought each cluster, and weight × pressure
    rows: np.ndarray  # sampled events, as in a sample

    def __add__(self, later: Report) -> Report:
        rows = np.vstack([self.rows, later.rows])
        both = replace(later, events=self.events + later.events, rows=rows, seen=self.seen)
        if self.epoch != later.epoch or self.epoch < 0:
            return replace(both, epoch=-1)
        tallies = (self.tallies.view(float) + later.tallies.view(float)).view(TALLY)
        pull = later.tallies["mass"] / np.maximum(tallies["mass"], 1e-300)
        means = self.means * (1 - pull[:, None]) + later.means * pull[:, None]
        return replace(both, tallies=tallies, means=means, relief=self.relief + later.relief)

    def thinned(self, count: int, rng: np.random.Generator) -> Report:
        if len(self.rows) <= count:
            return self
        rows = self.rows[draw(self.rows[:, WEIGHT], count, rng)]
        rows[:, WEIGHT] = self.rows[:, WEIGHT].sum() / count
        return replace(self, rows=rows)


def pack(first: int, sealed: int, reports: list[Report]) -> Export:
    """Reports numbered from `first`, of which so many are sealed."""
    meta = {
        "first": first,
        "sealed": sealed,
        "reports": [[r.events, r.seen, r.epoch, r.time] for r in reports],
    }
    arrays: dict[str, np.ndarray] = {}
    for n, r in enumerate(reports):
        arrays |= {
            f"tallies{n}": r.tallies.view(float),
            f"means{n}": r.means,
            f"relief{n}": r.relief,
            f"rows{n}": r.rows,
        }
    return meta, arrays


def unpack(meta: dict[str, Any], arrays: dict[str, np.ndarray], start: int, stop: int) -> list[Report]:
    reports = []
    for n in range(start, stop):
        tallies, means, rows = np.array(arrays[f"tallies{n}"]), arrays[f"means{n}"], arrays[f"rows{n}"]
        events, seen, epoch, time = [*meta["reports"][n], -NEVER][:4]
        if (relief := arrays.get(f"relief{n}")) is None:
            tallies, rows, relief = format1.tallies(tallies), format1.rows(rows), np.zeros((2, len(means)))
        reports.append(Report(events, seen, epoch, time, tallies.view(TALLY), means, relief, rows))
    return reports


@kernel
def _tally(
    points: np.ndarray,
    weights: np.ndarray,
    ids: np.ndarray,
    rule: Rule,
    given: np.ndarray,
    usual: float,
    far: float,
    tallies: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(points)):
        i, w = index(ids[row]), weights[row]
        if w >= MIN_WEIGHT:
            cost = spread_cost(points, row, rule, given, i)
            cost = np.nan if cost > far and is_outlier(points, row, rule, given, far) else cost
            teach(points, row, rule.centers, i, w, cost, not cost <= usual, tallies[i], sums)
            tallies[i].received += w


class Ledger:
    """A partition's numbered reports. A sealed one never changes, so reading it twice does no harm."""

    def __init__(self, partition: int, merged: int, stored: Export | None) -> None:
        """`merged` is how many of the partition's reports the shared model holds."""
        self.partition, self.first, self.sealed = partition, merged, 0
        self.reports: list[Report] = []
        if stored is not None:
            meta = stored[0]
            self.first, self.sealed = meta["first"], meta["sealed"]
            self.reports = unpack(*stored, 0, len(meta["reports"]))

    def record(
        self,
        state: State,
        epoch: int,
        points: np.ndarray,
        weights: np.ndarray,
        ids: np.ndarray,
        relief: np.ndarray,
        time: int,
    ) -> None:
        rule, pace, space, (k, d) = state.rule, state.pace, state.space, state.rule.centers.shape
        tallies, sums = np.zeros(k, TALLY), np.zeros((k, d))
        _tally(
            points,
            weights,
            ids,
            rule,
            space.given(points, rule.centers),
            pace["usual"],
            pace["far"],
            tallies,
            sums,
        )
        means = rule.centers + sums / np.maximum(tallies["mass"], 1e-300)[:, None]
        rng = np.random.default_rng([state.params.seed, self.partition, self.first, self.events])
        # Twice the events that the shared sample is likely to keep.
        size, weighty = len(state.parts.sample.rows), np.flatnonzero(weights >= MIN_WEIGHT)
        wanted = int(2 * size * len(points) / max(1.0, pace["age"]) + rng.random())
        filling = state.parts.sample.terms[0]["weight"] * state.parts.backlog.terms[0]["unit"] < size
        chosen, kept = weighty, weights[weighty]
        if len(weighty) > wanted and not filling:
            chosen = draw(weights, wanted, rng) if wanted else weighty[:0]
            kept = np.full(wanted, weights.mean() * max(1.0, pace["age"]) / (2 * size))
        rows = np.column_stack(
            [np.where(np.isnan(points[chosen]), rule.centers[ids[chosen]], points[chosen]), kept, kept]
        )
        if space.scaled:
            means /= space.scales
            rows[:, :WEIGHT] /= space.scales
        report = Report(len(points), state.events, epoch, time, tallies, means, relief, rows)
        if len(self.reports) > self.sealed:
            report = self.reports.pop() + report
        self.reports.append(report.thinned(min(size, max(2 * k, REPORT_BYTES // (8 * (d + 2)))), rng))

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
        return sum(report.events for report in self.reports)
