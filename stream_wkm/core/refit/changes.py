"""New settings for a model that has learnt. A change of roster or of shares moves borders at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_wkm.core import roster
from stream_wkm.core.balance.loads import update_factors
from stream_wkm.core.batch.data import Data
from stream_wkm.core.batch.search import Search, Solution
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.core.online import sample
from stream_wkm.core.online.sample import WEIGHT
from stream_wkm.core.params import FIXED, ParamError
from stream_wkm.core.refit.refit import ballast, inliers, install, usual_of
from stream_wkm.core.refit.watch import measure
from stream_wkm.core.roster import Moves
from stream_wkm.core.state import State

STEPS = 2  # of the centres, after a change of roster. More would tighten clusters, and move more weight
SWITCH_STEPS = 12  # and after a change of balance mode
TRIALS = 4  # places that are tried for a cluster that joins
FRESH = 2  # prices from the sample are then corrected as if the model remembered so many times its events


def changed(old: State, changes: Mapping[str, Any]) -> tuple[State, Moves | None]:
    """The state under these settings, and what that moves. The old one stays as it is."""
    params, numbers = roster.changed(old.params, old.numbers, changes)
    if params == old.params and numbers == old.numbers:
        return old, None
    if not old.pace["seeded"] or not old.events:
        return State(params, old.features, numbers), None
    for name in FIXED:
        if (value := getattr(params, name)) != (own := getattr(old.params, name)):
            raise ParamError(name, f"is {value!r}, but the model was trained with {own!r}")

    blank = State(params, (), numbers)
    # A number that one cluster leaves may go to another in the same change.
    renamed = numbers == old.numbers and not isinstance(changes.get("shares"), Mapping)
    before, after = (state.numbers if renamed else list(map(str, state.labels)) for state in (old, blank))
    rows = {key: row for row, key in enumerate(before)}
    origins = np.array([rows.get(key, -1) for key in after])
    ids = np.append(np.where(old.active, np.cumsum(old.active) - 1, -1), -1)[origins]
    homes = np.full((len(before) + 1, old.space.dimensions), np.nan)
    homes[:-1][old.active], homes[:-1][~old.active] = old.rule.centers, old.homes
    new = old.carried(params, old.features, numbers, ids[blank.active], np.empty(0))
    new.homes[:], ids = homes[origins[~new.active]], ids[new.active]

    _drop_what_is_void(old, new)
    same = np.array_equal(ids, np.arange(len(old.targets)))
    switched = params.balance != old.params.balance
    if (
        same
        and not switched
        and (np.array_equal(new.targets, old.targets) or not (new.aim.power or new.aim.priced))
    ):
        new.pending = old.pending
        measure(new, new.watch["distortion"], 0.0)
        return new, None
    return new, _rebalance(old, new, ids, homes[origins[new.active]], SWITCH_STEPS if switched else STEPS)


def _drop_what_is_void(old: State, new: State) -> None:
    was, backlog = old.parts.backlog.terms[0], new.parts.backlog
    if any(was[name] != backlog.terms[0][name] for name in ("goal", "even", "windowed")):
        backlog.clusters[["backlog", "taken"]], backlog.terms["flow"] = 0.0, 0.0
        backlog.terms["memory"] = new.pace["age"]
    if not backlog.terms[0]["priced"]:
        new.rule.prices[:] = 0.0
    if old.params.max_load != new.params.max_load:
        new.parts.cap.buckets[:] = new.parts.cap.terms["flow"] = 0.0
    spans = [(p.window, p.window_start, p.time_zone, p.timed) for p in (old.params, new.params)]
    if spans[0] != spans[1]:
        new.calendar.reset(new.events)
    if old.pace["exact"] != new.pace["exact"]:
        new.parts.loads["count"] = new.targets * new.parts.loads["count"].sum()
        update_factors(new.parts.loads, new.rule, 0.0, 0.0)


def _rebalance(old: State, new: State, ids: np.ndarray, homes: np.ndarray, steps: int) -> Moves:
    """Give the new state a rule for its roster, near the old one."""
    rows, rng, k = sample.held(old.parts.sample), old.rng(), len(ids)
    if len(rows) < len(old.targets):  # as for a replica that has just taken over; the centres stand in
        rows = np.column_stack([old.rule.centers, old.targets, old.targets])
    everything = Data(
        new.space, np.ascontiguousarray(rows[:, :WEIGHT]), np.ascontiguousarray(rows[:, WEIGHT])
    )
    data, far = inliers(new, everything, rng)
    search, was = Search(new.aim, data, rng, 1), everything.labels(old.rule)

    rule = new.rule.take(np.arange(k))
    returning = (ids < 0) & ~np.isnan(homes).any(axis=1)
    staying = np.flatnonzero(ids >= 0)
    rule.gains[ids < 0] = np.median(rule.gains[staying]) if len(staying) else 1.0
    rule.prices[ids < 0] = np.median(rule.prices[staying]) if len(staying) else 0.0
    rule.centers[returning] = homes[returning]
    joining = np.flatnonzero((ids < 0) & ~returning)
    trials = [
        search.polish(start, steps) for start in _starts(search, rule, joining, TRIALS if k <= 64 else 1)
    ]
    best = min(trials, key=lambda solution: solution.score)

    install(new, best, ballast(new, data, best.rule))
    new.pace["usual"], new.pace["far"] = usual_of(new, data, best.rule, far)[1:]
    for points in new.places().values():
        points[ids < 0] = new.rule.centers[ids < 0]
    new.calm_centers[:], new.last_centers[:], new.last_factors[:] = (
        new.rule.centers,
        new.rule.centers,
        new.factors,
    )
    # Nobody is made to catch up, or is held back, for what was due under the old shares.
    backlog = new.parts.backlog
    backlog.clusters[["backlog", "taken"]], backlog.terms["flow"] = 0.0, 0.0
    backlog.terms["memory"] = min(backlog.terms[0]["memory"], FRESH * len(rows))
    new.watch["roster_epoch"] = new.watch["epoch"]
    new.watch["onset"] = new.watch["answered"] = 0
    measure(new, best.cost, 1.0, survey=True)

    flows = np.bincount(was.astype(np.int64) * k + everything.labels(new.rule), everything.weights)
    pairs = [
        (*divmod(int(pair), k), flows[pair])
        for pair in np.argsort(-flows, kind="stable")[: np.count_nonzero(flows)]
    ]
    return Moves(
        [(old.label_of[i], new.label_of[j], float(w / flows.sum())) for i, j, w in pairs if ids[j] != i]
    )


def _starts(search: Search, rule: Rule, joining: np.ndarray, trials: int) -> list[Rule]:
    """The rule with the clusters that join put beside those with the most error, in a few ways."""
    if not len(joining):
        return [rule]
    data, k = search.data, len(rule.gains)
    placed = np.setdiff1d(np.arange(k), joining)
    if not len(placed):
        return [search.explore("k-means++").rule]
    ids = placed[data.labels(rule.take(placed))].astype(np.int32)
    errors = np.bincount(ids, data.weights * data.costs(rule.centers, ids), k)
    hosts = np.unique(ids)[np.argsort(-errors[np.unique(ids)], kind="stable")]
    present = Solution(rule, ids, data.masses(ids, k), 0.0, 0.0)
    return [
        search.moved(present, data, joining, np.resize(np.roll(hosts, -trial), len(joining)))
        for trial in range(min(trials, len(hosts)))
    ]
