"""The search for good centres on a sample, within a budget of passes over it."""

from copy import copy, deepcopy
from functools import partial
from operator import attrgetter

import numpy as np

from stream_wkm.core import seeding, soft
from stream_wkm.core.distance import Rule
from stream_wkm.core.learner import Learner
from stream_wkm.core.lloyd import Data, Solution, by_rule, by_targets, iterate, recenter
from stream_wkm.core.screen import MARGIN, RUNNER_UP

TOLERANCE = 3e-4  # a step that gains less than this share of the distortion ends an iteration
#: Beyond this, a stream cannot wait for prices to be solved at every step. Exact mode then places its centres
#: by a soft rule of this power.
SOLVER_CLUSTERS, STAND_IN_POWER = 256, 12.0
PRICED_CLUSTERS = 1024  # beyond this, not even once; the soft rule's gains then stay
_score = attrgetter("score")


class Search:
    def __init__(self, learner: Learner, data: Data, rng: np.random.Generator) -> None:
        self.params, self.data, self.rng = learner.params, data, rng
        self.k, self.targets = learner.params.n_clusters, learner.state.clusters["target"]
        self.metric, self.goal, self.power = learner.state.rule.metric, learner.now["goal"], learner.power
        self.exact = learner.params.balance == "exact"
        self.priced = self.exact and self.k <= SOLVER_CLUSTERS
        if self.exact:
            self.power = 0.0 if self.priced else STAND_IN_POWER
        if self.goal and len(data) >= 32 * self.k:
            self.data = data.evened(rng)
        if not self.priced:
            self.data = self.data.take(rng.permutation(len(self.data)))
        # A few points a cluster say nothing about loads.
        self.soft = not self.priced and (self.power > 0 or self.goal > 0) and len(data) >= 6 * self.k

    def polish(self, rule: Rule, steps: int) -> Solution:
        """The local optimum of the balance mode that lies downhill from this rule."""
        gains = rule.gains.copy() if self.soft else np.ones(self.k)
        rule = Rule(rule.centers.copy(), gains, rule.prices * self.priced, self.metric)
        if not self.soft:
            label = partial(by_targets, self._lenient_targets(rule)) if self.priced else by_rule
            return iterate(self.data, rule, label, steps, TOLERANCE)[0]
        data = self.data
        if self.power > 0:
            work = partial(soft.sweep, self.targets, self.power)
            for _ in range(steps - 1):
                recenter(data, work(1.0, data, rule), rule)
            # Heavier counts take finer steps. The last sweeps leave the centres alone, so that the gains fit
            # them.
            recenter(data, work(3.0, data, rule), rule)
            for inertia in (3.0, 12.0)[-steps:]:
                work(inertia, data, rule)
        else:
            iterate(data, rule, by_rule, steps, TOLERANCE)
        if self.exact and self.k <= PRICED_CLUSTERS and len(data) >= 16 * self.k:
            rule.prices[:] = np.log(rule.gains / rule.gains.min()) * data.distortion(
                rule.centers, by_rule(data, rule)
            )
            rule.gains[:] = 1.0
            by_targets(self.targets, data, rule, rounds=2)
        masses = data.masses(by_rule(data, rule), self.k)
        limits = self.goal * self.targets
        if self.goal and self.k <= SOLVER_CLUSTERS and (masses > limits * masses.sum()).any():
            if self.power > 0:
                loads = soft.resting_loads(rule.gains, self.targets, self.power)
                loads = soft.flattened(loads, self.targets, self.goal)
                rule.gains[:] = np.maximum((loads / loads.max()) ** self.power, 1e-24)
            masses = iterate(data, rule, partial(soft.by_limits, limits), steps, TOLERANCE)[0].masses
        return Solution(rule, masses, self.score(rule))

    def explore(self, old: np.ndarray, passes: int) -> Solution:
        """The best that a fresh seeding, and moves of single centres, can find, under the old ids."""
        space = self.data.space
        centers = self._seed(passes)
        if self.priced or not self.exact:
            share = passes // 4 if self.priced or self.soft else passes
            # A few clusters are seeded cheaply, and no single move mends a bad seeding of them.
            if others := [self._seed(passes) for _ in range(share // (4 * self.k + 8))]:
                trials = [self._lloyd(seeds, 4)[0] for seeds in (centers, *others)]
                centers = min(trials, key=_score).rule.centers
            centers = self._breathe(centers, share).rule.centers
        rule = space.plain_rule(centers[seeding.match(space, old, centers)])
        if self.priced or (
            self.soft and not self.exact
        ):  # the long way to balance is travelled on fewer points
            rule = self._rough().polish(rule, max(3, passes // 6)).rule
        best = self.polish(rule, max(4 if self.exact and not self.priced else 1, passes // 24))
        return self.renumber(self._swap(best, passes // 3) if self.priced else best, old)

    def relocate(self, start: Solution, passes: int) -> Solution:
        """Move a few centres of a solution to where they do more good, so that most stay where they are."""
        if self.exact:
            return self.renumber(self._swap(start, passes), start.rule.centers) if self.priced else start
        rule = self.data.space.plain_rule(
            self._breathe(start.rule.centers, passes // 2 if self.soft else passes).rule.centers
        )
        return self.renumber(self.polish(rule, max(4, passes // 8)), start.rule.centers)

    def _lenient_targets(self, rule: Rule) -> np.ndarray:
        """The targets, or the shares as they are for clusters that stand apart and are off only by chance.

        Evening out the sample's noise there would carry points across a gap, at a great cost and for nothing.
        """
        data, targets = self.data, self.targets
        ids, details = found = data.space.assign(
            data.points, data.space.plain_rule(rule.centers), details=True
        )
        masses = data.masses(ids, self.k)
        shares = masses / masses.sum()
        apart = np.bincount(ids, data.weights * (details[:, MARGIN] < found.costs), self.k) < 0.03 * masses
        if 2 * apart.sum() < self.k or np.mean(((shares - targets) ** 2 / targets)[apart]) * len(data) > 2.5:
            return targets
        return np.where(apart, shares, targets * (1 - shares[apart].sum()) / (targets[~apart].sum() or 1.0))

    def _rough(self) -> Search:
        """The same search on a part of the data, of 40 points a cluster."""
        rough = copy(self)
        rough.data = self.data.take(
            self.rng.permutation(len(self.data))[: max(40 * self.k, len(self.data) // 3)]
        )
        return rough

    def score(self, rule: Rule) -> float:
        """The distortion of a rule as it stands. The soft rule is also charged for uneven loads."""
        ids = by_rule(self.data, rule)
        distortion = self.data.distortion(rule.centers, ids)
        shares = self.data.masses(ids, self.k) / self.data.weights.sum()
        unevenness = float((shares * shares / self.targets).sum())
        return distortion * unevenness ** (min(self.power / 2, 3) if self.soft else 0)

    def shares(self, solution: Solution) -> np.ndarray:
        """The shares of the counts that keep a solution as it is."""
        if self.exact or self.power == 0:
            return solution.masses / solution.masses.sum()
        return self.targets * soft.resting_loads(solution.rule.gains, self.targets, self.power)

    def revive(self, rule: Rule, dead: np.ndarray) -> Rule:
        """The rule with its dead centres moved into the clusters that have the most error."""
        if not dead.any():
            return rule
        rule, ids = deepcopy(rule), np.flatnonzero(dead)
        centers, hosts = self._split(rule, len(ids))
        rule.centers[ids], rule.gains[ids], rule.prices[ids] = centers, rule.gains[hosts], rule.prices[hosts]
        return rule

    def renumber(self, solution: Solution, old: np.ndarray, first: np.ndarray | None = None) -> Solution:
        """Give each centre the id of the old one that it replaces, among those with the same target.

        The ids flagged as `first` choose before the others.
        """
        rule, order = solution.rule, np.arange(self.k)
        for target in np.unique(self.targets):
            ids = np.flatnonzero(self.targets == target)
            order[ids] = ids[
                seeding.match(
                    self.data.space, old[ids], rule.centers[ids], first if first is None else first[ids]
                )
            ]
        rule = Rule(rule.centers[order], rule.gains[order], rule.prices[order], rule.metric)
        return Solution(rule, solution.masses[order], solution.score)

    def _seed(self, passes: int) -> np.ndarray:
        if self.params.init == "random" or (self.exact and not self.priced):
            return seeding.at_random(self.data, self.k, self.rng)
        some = self.rng.permutation(len(self.data))[: self.k * int(np.clip(passes // 2, 2, 32))]
        return seeding.plus_plus(self.data.take(some), self.k, self.rng, greedy=passes > 12)

    def _lloyd(self, centers: np.ndarray, steps: int) -> tuple[Solution, int]:
        return iterate(self.data, self.data.space.plain_rule(centers.copy()), by_rule, steps, TOLERANCE)

    def _breathe(self, centers: np.ndarray, passes: int) -> Solution:
        """Plain k-means, improved by adding centres where the error is and dropping the least useful.

        This follows Fritzke's breathing k-means (arXiv 2006.15666).
        """
        data, k = self.data, self.k
        best, used = self._lloyd(centers, max(1, min(8, passes // 3)))
        chances = k // 8 + 4  # each failure moves one centre fewer at a time, down to one
        while used + 8 <= passes and best.score > 0 and chances:
            count = max(1, chances - 4)
            grown, steps = self._lloyd(
                np.concatenate([best.rule.centers, self._split(best.rule, count)[0]]), 3
            )
            ids, details = data.space.assign(data.points, grown.rule, details=True)
            keep = np.ones(k + count, bool)
            spared = np.zeros(k + count, bool)  # two neighbours each look useless because of the other
            for i in np.argsort(
                np.bincount(ids, data.weights * details[:, MARGIN], k + count), kind="stable"
            ):
                if not spared[i] and keep.sum() > k:
                    keep[i] = False
                    heirs = details[ids == i, RUNNER_UP].astype(np.int64)
                    spared[np.bincount(heirs, minlength=1).argmax()] = len(heirs) > 0
            trial, more = self._lloyd(grown.rule.centers[keep][:k], 4)
            used += steps + more + 4
            if trial.score > best.score * (1 - TOLERANCE):
                chances -= 1
            best = min(best, trial, key=_score)
        return best

    def _split(self, rule: Rule, count: int) -> tuple[np.ndarray, np.ndarray]:
        """New centres, each half way to a far point of a cluster with much error, and those clusters."""
        data = self.data
        ids = by_rule(data, rule)
        errors = data.weights * data.space.own_costs(data.points, rule.centers, ids)
        totals = np.bincount(ids, errors, self.k)
        worst = np.argsort(-totals * self.rng.uniform(0.6, 1, self.k), kind="stable")[:count]
        worst = np.resize(worst[: max(1, np.count_nonzero(totals))], count)
        rows = [seeding.pick(errors * (ids == i), 1, self.rng)[0] for i in worst]
        return (rule.centers[worst] + data.points[rows]) / 2, worst

    def _swap(self, best: Solution, passes: int) -> Solution:
        """Under exact balance, try moving a centre with a low price in beside one with a high price."""
        if passes < 8:
            return best
        rough = self._rough()
        data = rough.data
        found = first = rough.polish(best.rule, 2)
        for _ in range(passes // 8):
            rule = deepcopy(found.rule)
            rank = np.argsort(np.argsort(rule.prices, kind="stable")) + 1.0
            needy, crowded = seeding.pick(1 / rank, 1, self.rng)[0], seeding.pick(rank * rank, 1, self.rng)[0]
            point = data.points[seeding.pick(data.weights * (by_rule(data, rule) == crowded), 1, self.rng)[0]]
            rule.centers[needy] = (rule.centers[crowded] * 3 + point) / 4
            rule.prices[needy] = rule.prices[crowded]
            trial = rough.polish(rule, 4)
            found = trial if trial.score < 0.997 * found.score else found
        return best if found is first else min(best, self.polish(found.rule, 3), key=_score)
