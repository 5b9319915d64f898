"""The search for good centres on a sample, within a budget of passes over it."""

import math
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from stream_wkm.core.balance.loads import resting_loads
from stream_wkm.core.batch import seeding, sweeps
from stream_wkm.core.batch.balanced import RISE, WIDTH, balanced
from stream_wkm.core.batch.data import Data, recenter
from stream_wkm.core.batch.flow import Quotas
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.core.geometry.outliers import pick

TOLERANCE = 1e-3  # a step that gains less than this part of the distortion ends an iteration
REWARDING = 0.015  # and plain k-means goes on past its budget while every other trial gains this much
ROUGH = 48  # points a cluster on which trials are made
GIVE = 2.0  # how far prices may move to even out what is only chance, in mean costs
FIRST_ROUNDS, ROUNDS = 12, 2  # of shortlists, at most, for the first labelling of an iteration and the others
#: What a pass costs under the soft rule, and one of a single round with prices, against one of plain k-means.
SOFT_PASS, PRICED_PASS = 2, 3
#: With more clusters and at least so many features, a mode holds more clusters than a shortlist. Even loads
#: are then found far sooner by sweeps, of this pace at first, than by solving for them.
MANY, WIDE, PACE = 48, 8, 1.0
CALLS = 2e5  # what setting up a pass costs, in multiplications or their like
_score = attrgetter("score")


class Aim(NamedTuple):
    """What a solution must do for balance."""

    targets: np.ndarray
    metric: int
    power: float  # gains follow loads to this power; 0 leaves them at 1
    low: float = 0.0  # prices keep loads from this
    high: float = math.inf  # to this

    @property
    def priced(self) -> bool:
        return self.low > 0 or self.high < math.inf

    @property
    def limits(self) -> Quotas:
        return Quotas(self.low * self.targets, self.targets, (self.high * self.targets).clip(max=1))

    def by_sweeps(self, data: Data) -> bool:
        return self.low == self.high and len(self.targets) > MANY and data.space.dimensions >= WIDE


@dataclass(frozen=True)
class Solution:
    rule: Rule
    ids: np.ndarray
    masses: np.ndarray  # (k,)
    cost: float  # the mean
    score: float  # the same, with a charge for uneven loads; lower is better


class Search:
    def __init__(self, aim: Aim, data: Data, rng: np.random.Generator, passes: float) -> None:
        self.aim, self.rng, self.k = aim, rng, len(aim.targets)
        self.data = data.take(rng.permutation(len(data)))
        self.rough = self.data.take(np.arange(min(len(data), max(ROUGH * self.k, len(data) // 4))))
        self.limits = aim.limits
        self.budget, self.spent = passes * len(data), 0.0
        self.by_sweeps = aim.by_sweeps(data)
        enough = len(data) >= 6 * self.k  # a few points a cluster say nothing about loads
        self.exact, self.soft = aim.priced and not aim.power, aim.power > 0 and enough

    def _spend(self, passes: float, data: Data) -> None:
        self.spent += passes * (len(data) + CALLS / (self.k * data.space.dimensions / 8 + 2 * self.k + 400))

    def _until(self, part: float) -> bool:
        return self.spent < part * self.budget

    def polish(self, rule: Rule, steps: int, data: Data | None = None) -> Solution:
        """The local optimum of the balance mode that lies downhill from this rule."""
        data, aim = data or self.data, self.aim
        gains = rule.gains.copy() if self.soft else np.ones(self.k)
        rule = Rule(rule.centers.copy(), gains, rule.prices * self.exact, aim.metric)
        if self.exact:
            return (self._swept if self.by_sweeps and not self.limits.give else self._priced)(
                rule, steps, data
            )
        if not self.soft:
            return self._lloyd(rule, steps, data)
        for step in range(steps):  # heavier counts take finer steps
            recenter(
                data,
                sweeps.by_gains(data, rule, aim.targets, aim.power, 1.0 if step + 1 < steps else 3.0),
                rule,
            )
        for inertia in (3.0, 12.0):  # which leave the centres alone, so that the gains fit them
            sweeps.by_gains(data, rule, aim.targets, aim.power, inertia)
        self._spend((steps + 2) * SOFT_PASS, data)
        solution = self.judge(rule, data)
        if (solution.masses <= aim.high * aim.targets * solution.masses.sum()).all():
            return solution
        loads = sweeps.flattened(resting_loads(rule.gains, aim.targets, aim.power), aim.targets, aim.high)
        rule.gains[:] = np.maximum((loads / loads.max()) ** aim.power, 1e-24)
        return self._priced(rule, steps, data)

    def judge(self, rule: Rule, data: Data | None = None) -> Solution:
        """How good these centres are, as they stand."""
        data = data or self.data
        if self.exact:
            return self.polish(rule, 0, data)
        self._spend(1, data)
        ids = data.labels(rule)
        return self._solution(rule, data, ids, data.mean(data.costs(rule.centers, ids)))

    def _solution(self, rule: Rule, data: Data, ids: np.ndarray, cost: float) -> Solution:
        masses = data.masses(ids, self.k)
        shares, score = masses / masses.sum(), cost
        if self.soft:
            score *= float((shares * shares / self.aim.targets).sum()) ** min(self.aim.power / 2, 3)
        elif self.limits.give:
            score += self.limits.give * float(np.abs(shares - self.aim.targets).sum())
        elif self.aim.low == self.aim.high:  # what prices have yet to even out would cost at least this
            score += float(np.ptp(rule.prices) * (shares - self.aim.targets - 1 / len(data)).clip(0).sum())
        return Solution(rule, ids, masses, cost, score)

    def _lloyd(self, rule: Rule, steps: int, data: Data) -> Solution:
        """Plain k-means, in place. It is scored by its last labels, from which the centres have moved on."""
        for _ in range(max(1, steps)):
            self._spend(1, data)
            ids = data.labels(rule)
            move = recenter(data, ids, rule)
            if move.gain <= TOLERANCE:
                break
        cost = move.cost * (1 - move.gain)
        return Solution(rule, ids, move.masses, cost, cost)

    def _swept(self, rule: Rule, steps: int, data: Data) -> Solution:
        """Like `_priced`, with loads that are only nearly even."""
        for step in range(steps + 1):
            self._spend(SOFT_PASS, data)
            ids = sweeps.by_prices(data, rule, self.aim.targets, PACE / (1 + step / 2))
            if step < steps:
                recenter(data, ids, rule)
        masses, cost = data.masses(ids, self.k), data.mean(data.costs(rule.centers, ids))
        owing = float((rule.prices * (masses / masses.sum() - self.aim.targets)).sum())
        return Solution(rule, ids, masses, cost, cost + max(0.0, owing))

    def _priced(self, rule: Rule, steps: int, data: Data) -> Solution:
        """Lloyd's iteration under prices, in place."""
        ids, width = None, min(WIDTH, 2 + data.space.dimensions // 2)
        while True:
            rounds, rise = (FIRST_ROUNDS, RISE) if ids is None else (ROUNDS, RISE / 2)
            ids, cost, rounds = balanced(data, rule, self.limits, self.rng, ids, rounds, width, rise=rise)
            self._spend(PRICED_PASS * (1 + rounds) / 2, data)
            if steps <= 0:
                return self._solution(rule, data, ids, cost)
            steps = steps - 1 if recenter(data, ids, rule).gain > TOLERANCE else 0

    def explore(self, seeds: str, until: float = 1.0, old: np.ndarray | None = None) -> Solution:
        """The best that fresh seeds, and moves of single centres, can find in this part of the budget.

        Where targets differ, each goes with a centre near its `old` one.
        """
        balancing = self.exact or self.soft
        data, left = self.rough if balancing else self.data, until - self.spent / self.budget
        plain_until = until - left * (0.75 if balancing else 0.0)
        starts = [self._seeded(seeds, data)]
        # A few clusters are seeded cheaply, and no single move mends a bad seeding of them.
        while len(starts) < 24 / self.k and self._until(plain_until - left / 8):
            starts.append(self._seeded(seeds, data))
        plain = self._breathe(min(starts, key=_score), data, plain_until)
        if old is not None and np.ptp(self.aim.targets):
            plain = self.renumber(plain, old, np.zeros(self.k))
        if not balancing:
            return plain
        if self.exact and self.aim.low == self.aim.high and (apart := self._apart(plain)):
            return apart
        found = self.polish(self._spread(plain, data), 6, data)
        if self._until(until - left / 2):
            found = min(found, self.polish(plain.rule, 6, data), key=_score)
        return self.relocate(found, until)

    def sketch(self, seeds: str, old: np.ndarray) -> Solution:
        """Fair centres, for the least work."""
        plain = self._seeded(seeds, self.rough)
        if np.ptp(self.aim.targets):
            plain = self.renumber(plain, old, np.zeros(self.k))
        return self.polish(plain.rule, 2 if len(self.data) >= 6 * self.k else 0)

    def _apart(self, plain: Solution) -> Solution | None:
        """The solution, if the points lie in far groups that only chance keeps from holding their shares.

        Evening out the sample's noise across a gap would cost much for nothing, so prices are then bounded.
        """
        data, targets, exact = self.data, self.aim.targets, self.limits
        if np.square(plain.masses / plain.masses.sum() / targets - 1).mean() > 0.1 + 3 * self.k / len(
            plain.ids
        ):
            return None
        variances = targets * np.square(data.weights).sum() / data.weights.sum() ** 2
        self.limits = Quotas(0 * targets, targets, np.ones(self.k), GIVE * plain.cost)
        for part in (self.rough, data):
            found = self.polish(plain.rule, 0, part)
            misses = (
                np.square(found.masses / found.masses.sum() - targets) / variances * len(part) / len(data)
            )
            if misses.sum() > 1.5 * self.k + 6 or (count := int((misses > 0.02).sum())) < self.k / 3:
                break
        else:
            if misses.sum() <= count + 3 * math.sqrt(2 * count):
                return self.polish(found.rule, 2)
        self.limits = exact
        return None

    def relocate(self, start: Solution, until: float = 1.0) -> Solution:
        """Move a few centres of a solution to where they do more good, so that most stay where they are."""
        if not (self.exact or self.soft):
            return self._breathe(start, self.data, until)
        if self.limits.give:
            return start
        data, last = self.rough, 3 * PRICED_PASS * len(self.data) / self.budget
        best = start if len(start.ids) == len(data) else self.polish(start.rule, 2, data)
        count = max(1, self.k // 24)
        while self._until(until - last) and self.k > 1:
            trial = self.polish(self._swapped(best, data, count), 4, data)
            best, count = (trial, count) if trial.score < 0.997 * best.score else (best, max(1, count // 2))
        return best if len(data) == len(self.data) else self.polish(best.rule, 2)

    def _seeded(self, seeds: str, data: Data) -> Solution:
        self._spend(4, data)
        choose = seeding.at_random if seeds == "random" else seeding.plus_plus
        return self._lloyd(data.space.plain_rule(choose(data, self.k, self.rng)), 4, data)

    def _breathe(self, best: Solution, data: Data, until: float) -> Solution:
        """Plain k-means, improved by adding centres where the error is and dropping the least useful.

        This follows Fritzke's breathing k-means (arXiv 2006.15666).
        """
        count, chances, rewarding = max(1, self.k // 6), 4, 0
        while (rewarding or self._until(until)) and best.score > 0 and chances and self.k > 1:
            errors = np.bincount(best.ids, data.weights * data.costs(best.rule.centers, best.ids), self.k)
            hosts = np.argsort(-errors * self.rng.uniform(0.6, 1, self.k), kind="stable")[:count]
            extra = seeding.beside(data, best.rule, best.ids, hosts, 0.5, self.rng)
            grown = self._lloyd(data.space.plain_rule(np.vstack([best.rule.centers, extra])), 2, data).rule
            kept = np.delete(grown.centers, seeding.least_useful(data, grown, count), axis=0)[: self.k]
            trial = self._lloyd(data.space.plain_rule(kept), 4, data)
            self._spend(3, data)
            if trial.score > best.score * (1 - 2 * TOLERANCE):  # each failure moves fewer centres at a time
                count, chances = max(1, count // 2), chances - (count == 1)
            gained = not (self.exact or self.soft) and trial.score < best.score * (1 - REWARDING)
            rewarding = 2 if gained else max(0, rewarding - 1)
            best = min(best, trial, key=_score)
        return best

    def _spread(self, plain: Solution, data: Data) -> Rule:
        """Move the centres of the lightest clusters into the heaviest. Prices would take many steps to."""
        for _ in range(4):
            loads = plain.masses / plain.masses.sum() / self.aim.targets
            order = np.argsort(loads, kind="stable")
            light, heavy = order[: self.k // 2], order[::-1][: self.k // 2]
            worth = loads[heavy] - loads[light] > 1 + 2 * math.sqrt(self.k / len(data))
            if not worth.any():
                break
            centers = plain.rule.centers.copy()
            centers[light[worth]] = seeding.beside(data, plain.rule, plain.ids, heavy[worth], 0.1, self.rng)
            plain = self._lloyd(data.space.plain_rule(centers), 2, data)
        return plain.rule

    def _swapped(self, solution: Solution, data: Data, count: int) -> Rule:
        """The rule with some centres that must strain for their load moved in beside crowded ones."""
        rule = solution.rule
        rank = np.argsort(np.argsort(rule.prices if self.exact else rule.gains, kind="stable")) + 1.0
        return self.moved(solution, data, pick(1 / rank, count, self.rng), pick(rank * rank, count, self.rng))

    def moved(self, solution: Solution, data: Data, movers: np.ndarray, hosts: np.ndarray) -> Rule:
        """The rule with each mover's centre beside its host's, on the same terms."""
        centers, gains, prices, _ = solution.rule.take(np.arange(self.k))
        centers[movers] = seeding.beside(data, solution.rule, solution.ids, hosts, 0.25, self.rng)
        gains[movers], prices[movers] = gains[hosts], prices[hosts]
        return Rule(centers, gains, prices, self.aim.metric)

    def renumber(self, solution: Solution, old: np.ndarray, targets: np.ndarray) -> Solution:
        """Give each centre the id of the old one that it replaces, among those with the same target."""
        rule, order = solution.rule._replace(metric=self.aim.metric), np.arange(self.k)
        for target in np.unique(targets):
            ids = np.flatnonzero(targets == target)
            order[ids] = ids[
                seeding.match(Data(self.data.space, old[ids], np.ones(len(ids))), rule.centers[ids])
            ]
        ids = np.argsort(order).astype(np.int32)[solution.ids]
        return Solution(rule.take(order), ids, solution.masses[order], solution.cost, solution.score)
