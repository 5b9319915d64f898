"""The periodic look at a running model: what is typical of the stream now, and is it time for a refit?

A swing that comes back is not drift. So a change in the stream is only noted at its onset, and is acted on
once it has lasted for half as long as the stream before it, or for a quarter of a half-life.
"""

import logging
import math

import numpy as np

from stream_wkm.core.assign.points import shortlist
from stream_wkm.core.balance.backlog import tune
from stream_wkm.core.geometry.outliers import USUAL, real_weight
from stream_wkm.core.online import sample
from stream_wkm.core.online.parts import OPEN, RECENT, TALLY
from stream_wkm.core.online.sample import WEIGHT
from stream_wkm.core.params import MIN_WEIGHT
from stream_wkm.core.refit.aside import SMALL, Aside
from stream_wkm.core.refit.refit import Occasion, Outcome, Refit, apply, due_ratios
from stream_wkm.core.state import FROZEN, State, all_or_nothing

log = logging.getLogger("stream_wkm")

GROWTH = 4  # of the stream, between planned refits
SETTLING = 128  # events a cluster, under which online learning finds more than another search would
LEAST_SETTLING = 2048  # and events in all, however few the clusters
INTERVAL = 8192  # events between reviews, once the model is past its youth
LASTING, LASTING_HALF_LIVES = 0.5, 0.25  # see above
STRAINED = 0.08  # a change has so much more of the weight stray, beyond twice the usual part
SHIFTED = 0.4  # in a young model, so much weight going elsewhere than it did is a change too
STARVED = 0.05  # the load under which a cluster is starved
ONE_EVENT = 0.01  # the part of a cluster's remembered weight that one event may always have


def review(state: State, aside: bool = True) -> None:
    """Do what is due at this count of events. With `aside`, a long refit goes to another thread."""
    occasion = None
    with all_or_nothing(*state.arrays().values()):
        if state.pending and state.events >= state.pending.ready:
            take_outcome(state, state.pending.occasion, state.pending.outcome())
        if state.events >= state.watch["next"]:
            occasion = _look(state)
        if occasion is not None:
            refit = Refit(state, occasion)
            if aside and (delay := Aside.delay(refit)):
                state.pending = Aside(state.copy(), occasion, state.events + delay)
            else:
                take_outcome(state, occasion, refit.outcome())
        state.pace["due"] = min(state.watch["next"], state.pending.ready if state.pending else math.inf)


def take_outcome(state: State, occasion: Occasion, outcome: Outcome | None) -> None:
    with all_or_nothing(state.parts.sample.rows):
        if outcome:
            apply(state, occasion, outcome)
            if outcome.put_off:
                state.watch["planned"] = min(
                    state.watch["planned"], state.events + int(state.pace["age"] / 3)
                )
            if outcome.solution and occasion != Occasion.FAR:
                state.watch["strays"] = 1 - USUAL
            if outcome.solution:
                measure(state, outcome.usual.cost, 1.0, survey=True)
        if occasion == Occasion.CHANGED:
            state.watch["onset"] = state.watch["answered"] = 0
            state.calm_centers[:] = state.rule.centers
        state.pending = None


def measure(state: State, cost: float, part: float, survey: bool = False) -> None:
    """Move the typical cost this part of the way, and update what depends on it or the typical weight."""
    backlog, rule, watch = state.parts.backlog, state.rule, state.watch
    terms, k = backlog.terms[0], len(rule.gains)
    if not terms["unit"]:  # there has been no review yet
        return
    weight, reach = terms["typical"] / terms["unit"], state.params.outlier_distance or math.inf
    state.parts.cap.terms["typical"] = weight
    state.pace["heaviest"] = max(reach**2 * weight, ONE_EVENT * state.parts.sample.terms[0]["weight"] / k)
    if not terms["goal"]:
        return
    cost = terms["cost"] + (cost * float(rule.gains.mean()) - terms["cost"]) * (
        part if terms["cost"] else 1.0
    )
    if k > 1 and (survey or not terms["cost"] or state.events > 2 * watch["surveyed"]):
        # Across a border, costs differ by up to that between the two centres.
        gaps = shortlist(state.space, rule.centers, state.space.plain_rule(rule.centers), 2).costs[:, 1]
        usual = float(np.median(gaps))
        cost = max(cost, 1e-4 * usual) or 1.0
        gaps = rule.gains * gaps.clip(0.01 * usual)
        backlog.clusters["stride"] = np.minimum(np.sqrt(gaps) * math.sqrt(4 * cost), 2 * gaps)
        watch["surveyed"] = state.events
    terms["cost"] = cost or terms["cost"] or 1.0
    clock = state.parts.window.clock[0]
    terms["size"] = clock["usual"] or clock["count"] + terms["left"]
    tune(backlog)


def _look(state: State) -> Occasion | None:
    """Take in the events since the last review, and plan the next."""
    parts, watch, events, size = state.parts, state.watch, state.events, len(state.parts.sample.rows)
    values = parts.tallies.view(float)
    tallies = values.sum(axis=0).clip(0).view(TALLY)
    values[RECENT] = -values[OPEN]  # which the next review must not count again
    elapsed, watch["reviewed"] = events - watch["reviewed"], events
    watch["outliers"] += tallies["outliers"].sum()
    age = float(state.pace["age"] + state.pace["open"])
    step = (
        max(16, len(state.targets), events // 3)
        if not watch["started"]
        else max(min(age / 3, INTERVAL), age / 20, 256)
    )
    watch["next"] = events + int(step)
    occasion = None
    if tallies["mass"].any():
        _observe(state, tallies, elapsed, age)
        occasion = None if state.pending else _occasion(state, tallies)
    elif events >= max(watch["planned"], 256) and not parts.sample.terms[0]["weight"]:
        log.warning("nothing has been learnt: all %d events so far weigh less than %g", events, MIN_WEIGHT)
        watch["planned"] = GROWTH * events
    if occasion is not None and (events >= watch["planned"] or occasion > Occasion.PLANNED):
        watch["started"] |= parts.sample.terms[0]["filled"] == size
        settling = GROWTH * max(LEAST_SETTLING, SETTLING * len(state.targets)) * watch["started"]
        watch["planned"] = events + int((GROWTH - 1) * max(min(age, events), settling))
        if occasion == Occasion.CHANGED:  # it may yet prove a swing, which a fit of both sides will serve
            watch["planned"] = events + 2 * (events - watch["onset"])
        if not watch["started"] and 2 * watch["planned"] > size:
            watch["planned"] = max(size, events + events // 8)
    if not watch["started"]:
        watch["next"] = min(at for at in (watch["next"], watch["planned"], size) if at > events)
    return occasion


def _observe(state: State, tallies: np.ndarray, elapsed: int, age: float) -> None:
    watch, terms, centers = state.watch, state.parts.backlog.terms[0], state.rule.centers
    weight, part = tallies["mass"].sum(), min(1.0, 2 * elapsed / age) if terms["unit"] else 1.0
    if (near := weight - tallies["outlying"].sum()) > 1e-9 * weight:
        watch["distortion"] = tallies["scatter"].sum() / near
    kept = (1 - part) / (terms["unit"] or 1.0)
    mean = kept + part * weight / elapsed
    typical = kept * terms["typical"] + part * tallies["squares"].sum() / weight
    terms["unit"], terms["typical"] = 1 / mean, max(1.0, typical / mean)
    measure(state, watch["distortion"], part)
    factors = state.factors
    shift = (np.square(centers - state.last_centers).sum(axis=1) * tallies["mass"]).sum() / weight
    watch["center_movement"] = math.sqrt(shift / watch["distortion"]) if watch["distortion"] > 0 else 0.0
    watch["factor_movement"] = np.abs(factors - state.last_factors).sum() / 2
    state.last_centers[:], state.last_factors[:] = centers, factors
    expected = state.targets * weight**2 / tallies["squares"].sum()  # events, or their like
    got = np.maximum(tallies["mass"], tallies["received"])
    due = state.targets
    if not (state.params.alpha or terms["even"]) and (counts := state.parts.loads["count"]).any():
        due = np.minimum(due, counts / counts.sum())  # nothing asks a rare group to grow
    state.starved[:] = (expected > 32) & (got <= STARVED * due * weight) & (watch["distortion"] > 0)


def _occasion(state: State, tallies: np.ndarray) -> Occasion | None:
    watch, events, weight = state.watch, state.events, tallies["mass"].sum()
    chance = 2 * math.sqrt(tallies["squares"].sum()) / weight
    strays, real = tallies["strays"].sum() / weight, real_weight(state.targets)
    far = tallies["outlying"].sum() / weight > real + chance * math.sqrt(real)
    amiss = far or strays > 2 * watch["strays"] + STRAINED + chance / 4 or bool(state.starved.any())
    if not watch["started"]:
        if isinstance(state.params.init, str):
            counts = state.parts.loads["count"]
            shifted = np.abs(tallies["mass"] / weight - counts / (counts.sum() or 1.0)).sum() / 2
            amiss |= counts.any() and shifted > SHIFTED + chance * math.sqrt(len(counts)) / 4
            filled = state.parts.sample.terms[0]["filled"] / len(state.parts.sample.rows)
            if 0.5 < filled < 1 and (state.rule.centers.size >= SMALL or not amiss):
                return None  # the full sample is worth the wait
            return Occasion.START if amiss or events >= watch["planned"] else None
        if events < watch["planned"]:
            return None
        # Centres that the user gave are kept unless they prove poor, as fitted ones are later.
        return Occasion.PLANNED if events >= len(state.parts.sample.rows) else Occasion.SURVEY
    if amiss and not watch["onset"]:
        # It began before now, but a fit of what has come since must hold no event from before it.
        watch["onset"], watch["onset_halvings"] = events, state.pace["halvings"]
    elif not (amiss or watch["answered"]):
        watch["onset"], state.calm_centers[:] = 0, state.rule.centers
    if watch["onset"]:
        lasted = events - watch["onset"] >= LASTING * watch["onset"]
        if lasted or state.pace["halvings"] - watch["onset_halvings"] >= LASTING_HALF_LIVES:
            watch["strays"] = min(strays, 0.25)  # if the refit finds nothing better, the stream is like this
            return Occasion.CHANGED
        if far and _outlying(state) > real:
            watch["answered"] = 1
            return Occasion.FAR
    elif events >= watch["planned"]:
        return Occasion.PLANNED
    unsettled = state.space.scaled and (state.varied != FROZEN).any()
    if unsettled and (due_ratios(state, sample.held(state.parts.sample))[0] != 1).any():
        return Occasion.PLANNED
    return Occasion.SURVEY if state.pace["usual"] == np.inf else None


def _outlying(state: State) -> float:
    """The part of the remembered weight that is far from every centre."""
    rows = sample.held(state.parts.sample)
    plain = state.space.plain_rule(state.rule.centers)
    costs = shortlist(state.space, np.ascontiguousarray(rows[:, :WEIGHT]), plain, 1).costs[:, 0]
    return float(rows[costs > state.pace["far"], WEIGHT].sum() / rows[:, WEIGHT].sum())
