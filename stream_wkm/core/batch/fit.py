"""The offline fit: a search on a sample, and then iterations on ever more of the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stream_wkm.core.balance.loads import LOAD, resting_loads, update_factors
from stream_wkm.core.batch import sweeps
from stream_wkm.core.batch.balanced import RISE, balanced
from stream_wkm.core.batch.data import Data, recenter
from stream_wkm.core.batch.search import Aim, Search, Solution
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.core.params import Params

#: From so many multiplications a pass, a job is large. Its defaults then trade the last percent for speed.
LARGE = 5e8
TOLERANCE, LARGE_TOLERANCE = 1e-4, 4e-3
RESTARTS, PASSES, LARGE_PASSES = 4, 100, 16
SEARCHED = 400_000  # rows in all the passes of one search. More find little that the iterations would not
GROWTH = 4  # of the rows, from one stage to the next
#: Rows a cluster that are enough to anneal on. And for each sweep, how far a row raises its cluster's price,
#: in typical costs, and whether the centres then move. More sweeps save rounds of the exact solver.
ANNEALED = 64
ANNEALING = (0.012, True), (0.025, True), (0.025, True), (0.007, True), (0.0015, False)
NEAR_ENOUGH = 0.008  # the most by which exact loads may be off in a large job
NEAR = 0.5  # the first rise of prices that have been annealed
ROUNDS = 60  # of shortlists, at most, in which the last labelling must agree with its prices
#: Under the soft rule, centres and factors may chase each other. So after this many iterations, centres take
#: ever shorter steps, by that factor. Until then the counts grow heavier by it, which steadies the labels.
FREE_ITERATIONS, HARDENING = 10, 1.12


class Effort(NamedTuple):
    max_iter: int
    tol: float | None  # None, here and for `n_init`, leaves it to the size of the job
    n_init: int | None
    progress: Callable[[int, int], None]


@dataclass(frozen=True)
class FitReport:
    ids: np.ndarray  # the cluster of each row
    iterations: int
    converged: bool
    loads: np.ndarray  # each cluster's weight over its target
    distortion: float  # weighted mean squared distance to the centre
    note: str | None = None  # why loads miss their limits, if they do


class Fit:
    """One run. Its results are `rule`, `loads`, `ids`, `iterations` and `converged`."""

    ids: np.ndarray

    def __init__(
        self, params: Params, aim: Aim, data: Data, sample: Data, effort: Effort, rng: np.random.Generator
    ) -> None:
        self.params, self.aim, self.data, self.sample, self.effort, self.rng = (
            params,
            aim,
            data,
            sample,
            effort,
            rng,
        )
        self.k = len(aim.targets)
        self.large = len(data) * self.k * data.space.dimensions >= LARGE
        self.tol = (LARGE_TOLERANCE if self.large else TOLERANCE) if effort.tol is None else effort.tol
        self.restarts = effort.n_init or (1 if self.large else RESTARTS)
        self.loads = np.zeros(self.k, LOAD)
        self.loads["target"], self.loads["factor"] = aim.targets, 1 / self.k
        self.iterations, self.converged, self._ticks, self._chasing = 0, False, 0, False

    def run(self, given: np.ndarray | None) -> None:
        """Fit from these centres, or from the best of several searches."""
        aim = self.aim
        if aim.low == aim.high:
            self._priced(aim, given)
            return
        free = aim._replace(low=0.0, high=np.inf)
        if given is None:
            self.rule = self._search(free).rule
            self._steadily()
        else:
            self.rule = Rule(given.copy(), np.ones(self.k), np.zeros(self.k), aim.metric)
            self._published(free)
        loads = self.data.masses(self.ids, self.k) / self.data.weights.sum() / aim.targets
        if loads.min() < aim.low or loads.max() > aim.high:
            # Prices alone give the tightest clusters within limits. No load goes under the soft rule's least.
            low = max(aim.low, loads.min() * (aim.power > 0))
            limited = Aim(aim.targets, self.data.space.cost_metric, 0.0, low, aim.high)
            self._priced(limited, given, self.rule)

    def _tick(self) -> None:
        self._ticks += 1
        self.effort.progress(self._ticks, max(self._ticks, self.restarts + self.effort.max_iter))

    def _search(self, aim: Aim, *starts: Rule) -> Solution:
        ample = max(LARGE_PASSES, min(PASSES, SEARCHED / len(self.sample)))
        passes = LARGE_PASSES if self.large or self.data.space.function else ample
        search = Search(aim, self.sample, self.rng, passes * self.restarts)
        found = [search.polish(rule, 6) for rule in starts]
        for restart in range(self.restarts):
            found.append(search.explore(str(self.params.init), (restart + 1) / self.restarts))
            self._tick()
        return min(found, key=lambda solution: solution.score)

    def _stages(self) -> list[Data]:
        """Samples between the search's and all the rows. A large job's centres need no more than the last."""
        sizes, size = [], len(self.sample) * GROWTH
        enough = self.k / self.tol if self.large and self.tol else np.inf
        while 2 * size <= len(self.data) and size < GROWTH * enough:
            sizes.append(int(min(size, 1.5 * enough)))
            size *= GROWTH
        return [self.data.drawn(size, self.rng) for size in sizes]

    def _iterate(
        self, label: Callable[[Data, np.ndarray | None], np.ndarray], data: Data
    ) -> np.ndarray | None:
        """Label and recentre until the centres settle. Returns the last labels."""
        ids, self.converged = None, False
        steps = self.effort.max_iter - self.iterations if data is self.data else 8
        for _ in range(steps):
            ids = label(data, ids)
            # Fitting a sample's own quirks is no gain.
            noise = 0.0 if data is self.data else self.k / len(data)
            part = HARDENING ** min(0, FREE_ITERATIONS - self.iterations) if self._chasing else 1.0
            self.converged = recenter(data, ids, self.rule, part).gain <= self.tol + noise
            if data is self.data:
                self.iterations += 1
                self._tick()
            if self.converged and (self.tol > 0 or data is not self.data):
                break
        return ids

    def _descend(
        self, label: Callable[[Data, np.ndarray | None], np.ndarray], stages: list[Data]
    ) -> np.ndarray | None:
        for stage in stages:
            self._iterate(label, stage)
        if stages and self.large and self.k <= self.tol * len(stages[-1]):
            self.iterations += 1  # the one in which all rows are labelled
            return None
        return self._iterate(label, self.data)

    def _priced(self, aim: Aim, given: np.ndarray | None, *starts: Rule) -> None:
        """Lloyd's iteration, with labels that keep loads within the aim's limits."""
        limits, rise, before = aim.limits, RISE, None
        rounds, width = (4, 4) if self.large else (12, 5)

        def label(data: Data, before: np.ndarray | None) -> np.ndarray:
            return balanced(data, self.rule, limits, self.rng, before, rounds, width, rise=rise).ids

        if given is not None:
            self.rule = Search(aim, self.sample, self.rng, 1).judge(self.data.space.plain_rule(given)).rule
            for stage in self._stages():  # prices are found sooner on fewer rows
                label(stage, None)
            before = self._iterate(label, self.data)
        else:
            self.rule = self._search(aim, *starts).rule
            if not aim.by_sweeps(self.data):
                before = self._descend(label, self._stages())
            else:
                self._anneal()
                rise = NEAR
                if self.tol < LARGE_TOLERANCE:
                    before = self._iterate(label, self.data)
        slack = min(2 * self.tol, NEAR_ENOUGH) * (self.large and aim.low == aim.high)
        self.ids = balanced(
            self.data, self.rule, limits, self.rng, before, ROUNDS, width, True, rise, slack
        ).ids
        self.rule.prices[:] -= self.rule.prices.min()
        self.loads["count"] = self.aim.targets * self.data.weights.sum()  # which keeps the gains at 1
        self.loads["received"] = self.data.masses(self.ids, self.k)

    def _anneal(self) -> None:
        """Bring centres and prices near their best by sweeps, on a sample with each cluster in proportion.

        A price that must bridge a gap between modes answers only to a slight excess, which chance would hide.
        """
        n, rule = len(self.data), self.rule
        count = min(n, max(n // 4, ANNEALED * self.k))
        stage = self.data.drawn(count, self.rng, self.data.labels(rule))
        for step, moving in ANNEALING:
            ids = sweeps.by_prices(stage, rule, self.aim.targets, step * count / self.k)
            if moving:
                recenter(stage, ids, rule)
        self.iterations, self.converged = int(self.tol >= LARGE_TOLERANCE), True

    def _steadily(self) -> None:
        """Reach a resting point of the soft rule by updating the factors after every row."""
        targets, power, rule = self.aim.targets, self.aim.power, self.rule

        order = self.rng.permutation(len(self.data) * (power > 0))

        def label(data: Data, before: np.ndarray | None, inertia: float = 3.0) -> np.ndarray:
            if not power:
                return data.labels(rule)
            inertia *= HARDENING ** min(self.iterations, FREE_ITERATIONS)
            return sweeps.by_gains(data, rule, targets, power, inertia, order if data is self.data else None)

        self._chasing = power > 0
        self._descend(label, self._stages())
        self._chasing = False
        if power:
            for inertia in (12.0,) if self.large else (6.0, 12.0, 24.0, 48.0):
                label(self.data, None, inertia)
            self.loads["count"] = (
                targets * resting_loads(rule.gains, targets, power) * self.data.weights.sum()
            )
            update_factors(self.loads, rule, self.params.alpha, 0.0)
        self.ids = self.data.labels(rule)
        self.loads["received"] = self.data.masses(self.ids, self.k)
        if not power:
            self.loads["count"] = self.loads["received"]

    def _published(self, aim: Aim) -> None:
        """The published iteration on all rows, for as long as it is settling.

        In many dimensions, or between far modes, it swings ever wider until a cluster is empty.
        """
        params, loads, rule, data = self.params, self.loads, self.rule, replace(self.data, far=np.inf)
        swings = []
        while self.iterations < self.effort.max_iter and not (self.converged and self.tol > 0):
            factors, counts = loads["factor"].copy(), loads["count"].copy()
            move = recenter(data, data.labels(rule), rule)
            loads["count"] = loads["received"] = move.masses
            self.iterations += 1
            self._tick()
            swings.append(np.abs(move.masses - counts).sum())
            stuck = aim.power > 0 and len(swings) >= 30 and sum(swings[-10:]) > 0.8 * sum(swings[-20:-10]) > 0
            if (move.cost > 0 and not move.masses.all()) or (stuck and self.tol > 0):
                search = Search(aim, self.sample, self.rng, 1)
                found, empty = search.judge(rule), np.flatnonzero(move.masses == 0)
                hosts = np.resize(
                    np.argsort(-found.masses, kind="stable")[: max(1, self.k - len(empty))], len(empty)
                )
                self.rule = search.polish(search.moved(found, search.data, empty, hosts), 8).rule
                self._steadily()
                return
            update_factors(loads, rule, params.alpha, params.beta)
            change = float(np.abs(loads["factor"] - factors).sum())
            self.converged = move.gain <= self.tol and change <= 100 * self.tol * (1 - params.beta) + 1e-15
        self.ids = data.labels(rule)  # the centres have moved since the last labels
