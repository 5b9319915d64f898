"""Fitting a model to its sample, deciding whether the result is worth moving for, and moving."""

import logging
import math
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from stream_wkm.core.balance.backlog import tune
from stream_wkm.core.balance.loads import resting_loads, update_factors
from stream_wkm.core.batch.data import Data
from stream_wkm.core.batch.search import ROUGH, Search, Solution
from stream_wkm.core.batch.sweeps import stiffness
from stream_wkm.core.geometry import outliers
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.core.online import sample
from stream_wkm.core.online.parts import OPEN, RECENT
from stream_wkm.core.online.sample import BORN, WEIGHT
from stream_wkm.core.state import FROZEN, State

log = logging.getLogger("stream_wkm")

WORK = 8e8  # what one refit may spend, in multiplications or their like
FEWEST_PASSES, MOST_PASSES = 16, 160
TRIAL_ROWS = 1024  # the fewest on which a refit is tried. Fewer would be quicker, and miss more gains
RESCALE = 1.5  # a scale that is still open is changed once it is off by this factor
SCALE_EVENTS = 32_000  # after which a feature's scale is frozen
#: By how much a fit must be better than the model's own centres, polished, or else as they stand. A refit
#: moves labels, so small gains are not worth it.
BAR, BEHIND = 1.02, 1.08
STALE = 1.25  # and by how much it may be worse on the latest third of the sample
#: Once so many events are remembered, a refit must gain so many times the part that it relabels.
MATURE, RELABELLING = 100_000, 2.0


class Occasion(IntEnum):
    SURVEY = 0  # only measure what is usual
    START = 1  # the centres are provisional, so any better ones will do
    PLANNED = 2  # in case of a poor optimum
    FAR = 3  # outliers have come to carry real weight
    CHANGED = 4  # the stream has been otherwise for long enough that what came before can be forgotten


class Usual(NamedTuple):
    """What a sample says of its events, under a rule."""

    cost: float  # the mean
    stray: float  # the cost beyond which one is unusual
    far: float  # and an outlier


@dataclass(frozen=True)
class Outcome:
    ratios: np.ndarray  # by which to multiply the scales
    measured: np.ndarray  # the features whose scales were measured
    heaviest: float  # a weight in the sample beyond this was absurd
    usual: Usual
    solution: Solution | None  # None to keep the model's own rule
    ballast: float  # the events that the counts should weigh at least
    put_off: bool  # a better fit was found, but the latest events did not bear it out


def due_ratios(state: State, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What brings each open scale to a deviation of 1, if any is far off. And which could be measured."""
    ratios, measured = np.ones(state.space.dimensions), np.zeros(len(state.varied), bool)
    if state.space.scaled and (state.varied != FROZEN).any():
        # A feature that was constant at first is measured on the events since, once they are enough.
        rows = rows[np.argsort(rows[:, BORN], kind="stable")]
        points = rows[:, :WEIGHT]
        since = np.logical_or.accumulate(points != points[0])
        since |= since.sum(axis=0) < 32
        deviations = outliers.deviations(points, rows[:, WEIGHT, None] * since, state.params.outlier_distance)
        measured = (state.varied != FROZEN) & (deviations > 1e-60 * state.space.scales)
        off = (np.maximum(deviations, 1 / np.maximum(deviations, 1e-300)) > RESCALE) | (state.varied == 0)
        if (off & measured).any() or not state.watch["started"]:
            ratios[measured] = 1 / deviations[measured]
    return ratios, measured


def inliers(state: State, data: Data, rng: np.random.Generator) -> tuple[Data, float]:
    """The data without its outliers, and the cost from which they were told."""
    if not (reach := state.params.outlier_distance):
        return data, math.inf
    outside, far = outliers.find_outliers(
        data.space, data.rows, data.weights, reach, outliers.real_weight(state.targets), rng
    )
    return data.take(np.flatnonzero(~outside)) if outside.any() else data, far


def usual_of(state: State, data: Data, rule: Rule, far: float) -> Usual:
    costs = data.costs(rule.centers, data.labels(rule))
    cost, edge = data.mean(costs), outliers.quantile(costs, data.weights)
    # In many dimensions all costs are alike, and those of a fit's own sample are lower than the stream's.
    stray = max(edge, 1.5 * cost) * (1 + 3 * len(rule.gains) / len(data))
    return Usual(cost, stray, max(far, (state.params.outlier_distance or 0.0) ** 2 * edge))


class Refit:
    """Changes nothing. Its outcome depends on the state alone, so it can be worked out anywhere."""

    def __init__(self, state: State, occasion: Occasion) -> None:
        self.state, self.occasion, self.put_off = state, occasion, False
        self.optional = occasion == Occasion.PLANNED and state.pace["age"] > MATURE
        rows, (k, d) = int(state.parts.sample.terms[0]["filled"]), state.rule.centers.shape
        self.pass_work = rows * (k * d / 8 + 2 * k + 24 * d + 400)
        self.full = rows == len(state.parts.sample.rows) or bool(state.watch["started"])
        passes = min(WORK / max(1, self.pass_work), MOST_PASSES, 24 + 2 * k)
        if occasion == Occasion.PLANNED:  # which may well find nothing, so it takes no longer than the stream
            passes = min(passes, state.events / max(1, rows))
        self.passes = max(FEWEST_PASSES, passes * (self.full and not state.space.function)) if occasion else 2

    def outcome(self) -> Outcome | None:
        state, rng = self.state, self.state.rng()
        rows = sample.held(
            state.parts.sample, state.watch["onset"] if self.occasion == Occasion.CHANGED else -np.inf
        )
        if not len(rows):
            return None
        heaviest = outliers.heaviest_usual(rows[:, WEIGHT], state.params.outlier_distance)
        rows[:, WEIGHT] = weights = np.minimum(rows[:, WEIGHT], heaviest)
        points, (ratios, measured) = np.ascontiguousarray(rows[:, :WEIGHT]), due_ratios(state, rows)
        rescaled = (ratios != 1).any()
        everything = Data(state.space, points * ratios if rescaled else points, weights)
        data, far = inliers(state, everything, rng)
        rule = state.rule._replace(centers=state.rule.centers * ratios)
        solution = None
        if self.occasion:
            recent = everything.take(np.argsort(rows[:, BORN], kind="stable")[-max(1, len(rows) // 3) :])
            if rescaled or self._promising(data, rule, ratios, recent, rng):
                search = Search(state.aim, data, rng, self.passes)
                solution = self._better(search, rule, ratios, recent, rescaled)
        rule = solution.rule if solution else rule
        heavy = ballast(state, data, rule) if solution else 0.0
        return Outcome(
            ratios, measured, heaviest, usual_of(state, data, rule, far), solution, heavy, self.put_off
        )

    def _promising(
        self, data: Data, rule: Rule, ratios: np.ndarray, recent: Data, rng: np.random.Generator
    ) -> bool:
        """An optional refit must gain so much that it shows on a few rows, so it is tried on those first."""
        few = max(TRIAL_ROWS, ROUGH * len(rule.gains))
        if not self.optional or len(data) <= 2 * few:
            return True
        search = Search(self.state.aim, data.drawn(few, rng), rng, self.passes)
        return self._better(search, rule, ratios, recent.drawn(few // 3, rng), False) is not None

    def _better(
        self, search: Search, rule: Rule, ratios: np.ndarray, recent: Data, forced: bool
    ) -> Solution | None:
        state, occasion, k = self.state, self.occasion, search.k
        old = rule.centers
        seeds = state.params.init if isinstance(state.params.init, str) else "k-means++"
        if occasion == Occasion.START and not self.full:
            return search.renumber(search.sketch(seeds, old), old, state.targets)
        if occasion == Occasion.START:
            fresh = search.explore(seeds, old=old)
            near = search.polish(rule, 2)
            best = near if near.score < 1.01 * fresh.score else fresh
            return search.renumber(best, old, state.targets)
        fresh = search.explore(seeds, 0.55, old)
        own, polished = search.judge(rule), search.polish(rule, 3)
        near = search.relocate(polished)
        best = fresh if fresh.score * BAR < near.score else near
        # A fit must gain more than fitting the sample's own quirks would. Online learning does as well as
        # polishing, unless the centres have fallen far behind.
        bar = BAR + 4 * k / len(search.data)
        if not (forced or best.score * bar < polished.score or best.score * bar * BEHIND < own.score):
            return None
        # Old events may be of a kind that has gone, so the latest must not lose much by it.
        planned = occasion == Occasion.PLANNED and not forced
        if planned and search.judge(best.rule, recent).score > STALE * search.judge(rule, recent).score:
            self.put_off = True
            return None
        best = search.renumber(best, old, state.targets)
        needed = forced or occasion == Occasion.FAR or (state.starved.any() and not planned)
        if not needed and state.pace["age"] > MATURE:
            # Polishing takes out what is only the swing of the moment.
            best = best if _pays(search.data, best, polished) else polished
            # The model was judged at the prices that suit the sample, which need not be its own.
            if planned and not _pays(search.data, best, replace(own, ids=search.data.labels(rule))):
                return None
        if not state.watch["onset"]:
            return best
        # A change drags centres about before it is acted on. One that is back where it was takes that id.
        homes = Data(search.data.space, state.calm_centers * ratios, np.ones(k))
        back = homes.shortlist(homes.space.plain_rule(best.rule.centers), 1).costs < best.cost / 4
        return search.renumber(best, np.where(back, homes.rows, old), state.targets)


def _pays(data: Data, new: Solution, old: Solution) -> bool:
    return old.score > new.score * (1 + RELABELLING * data.mean(new.ids != old.ids))


def ballast(state: State, data: Data, rule: Rule) -> float:
    """The events that the counts should weigh at least, for the soft rule to hold steady around a fit."""
    params, power, k = state.params, state.aim.power, len(state.targets)
    if not (power > 0 and len(data) >= 8 * k > 8):
        return 0.0
    # Loads swing unless the counts outweigh the factors' lag, and jitter unless they outweigh chance.
    full = state.parts.sample.terms[0]["filled"] == len(state.parts.sample.rows)
    events = stiffness(data, rule, power) * max(
        2 * params.batch_size / max(1 - params.beta, 0.01), 600 * k * full
    )
    return min(events, state.events / max(state.pace["halvings"], 1e-9) / math.log(2))


def apply(state: State, occasion: Occasion, outcome: Outcome) -> None:
    """Make the model what a refit found."""
    parts, watch, pace = state.parts, state.watch, state.pace
    if (outcome.ratios != 1).any():
        for points in (
            *state.places().values(),
            parts.sums,
            parts.sample.rows[:, :WEIGHT],
            state.homes,
            state.space.scales,
        ):
            points *= outcome.ratios
    state.varied[outcome.measured & (state.varied == 0)] = state.events
    state.varied[(state.varied > 0) & (state.events - state.varied >= SCALE_EVENTS)] = FROZEN
    if occasion <= Occasion.START and parts.sample.rows[:, WEIGHT].max() > outcome.heaviest:
        _forget_absurd_weights(state, outcome.heaviest)
    pace["usual"], pace["far"] = outcome.usual.stray, outcome.usual.far
    if outcome.solution is None:
        return
    if occasion == Occasion.CHANGED:
        _forget(state, int(watch["onset"]))
    install(state, outcome.solution, outcome.ballast)
    watch["refits"] += 1
    watch["distortion"] = outcome.usual.cost
    if occasion == Occasion.START:
        state.start_centers[:] = state.last_centers[:] = state.calm_centers[:] = state.rule.centers
    elif len(revived := np.flatnonzero(state.starved * outcome.solution.masses)):
        watch["revived"] += len(revived)
        names = [state.label_of[i] for i in revived]
        log.info("event %d: revived the clusters that had stopped receiving events: %s", state.events, names)
    state.starved[:] = 0


def install(state: State, solution: Solution, ballast: float) -> None:
    """Replace the rule with a fitted one. The open mini-batch is taken to be in the fit."""
    parts, rule, loads, aim = state.parts, state.rule, state.parts.loads, state.aim
    rule.centers[:], rule.gains[:] = solution.rule.centers, solution.rule.gains
    rule.prices[:] = solution.rule.prices - solution.rule.prices.min()
    unit = parts.backlog.terms[0]["unit"] or 1.0
    weight = max(parts.sample.terms[0]["weight"], ballast / unit)
    shares = aim.targets * resting_loads(rule.gains, aim.targets, aim.power) if aim.power else solution.masses
    loads["count"] = shares * (weight / shares.sum())
    parts.tallies[RECENT]["mass"] += parts.tallies[OPEN]["mass"]
    parts.sums[:] = parts.tallies[OPEN]["mass"] = 0.0
    update_factors(loads, rule, 0.0 if state.pace["exact"] else state.params.alpha, 0.0)
    state.pace["seeded"] = len(loads)
    state.watch["epoch"] += 1
    tune(parts.backlog)


def _forget_absurd_weights(state: State, heaviest: float) -> None:
    """The first events were learnt before it was known what a usual weight is."""
    parts, rows = state.parts, sample.held(state.parts.sample)
    rows[:, WEIGHT] = weights = np.minimum(rows[:, WEIGHT], heaviest)
    sample.refill(parts.sample, rows, weights.sum(), state.rng())
    parts.loads["count"] = parts.loads["received"] = parts.loads["owed"] = state.targets * weights.sum()
    parts.tallies[:], parts.sums[:], parts.backlog.terms["flow"] = 0, 0.0, 0.0
    parts.backlog.clusters[["backlog", "taken", "swing"]] = 0.0
    parts.backlog.terms[["unit", "typical"]] = state.events / weights.sum(), 1.0


def _forget(state: State, onset: int) -> None:
    """Leave the model as if the stream had begun at this count of events."""
    parts, rows = state.parts, sample.held(state.parts.sample, onset)
    part = rows[:, WEIGHT].sum() / parts.sample.rows[:, WEIGHT].sum()
    old = parts.sample.rows[:, BORN] < onset
    parts.sample.rows[:, WEIGHT] *= ~old / part
    parts.sample.terms["weight"] *= part
    state.pace["age"] *= part
    parts.backlog.terms["memory"] *= part
