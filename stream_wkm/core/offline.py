"""A model from an offline fit, left as if it had learnt the rows online, so that learning can go on."""

from dataclasses import replace

import numpy as np

from stream_wkm.core.batch.data import Data
from stream_wkm.core.batch.fit import Effort, Fit, FitReport
from stream_wkm.core.geometry import outliers
from stream_wkm.core.online import sample
from stream_wkm.core.refit.refit import ballast, inliers, usual_of
from stream_wkm.core.refit.watch import GROWTH, INTERVAL, measure
from stream_wkm.core.state import FROZEN, State

SCALE_VALUES = 2**22  # that are enough to measure the scales on
FINDING = 32  # rows a cluster, among which even a rare group has a few. Exact balance gives it no centre
NEAR, FAR = 0.01, 0.1  # a load that misses its limit by more than these is explained, and is not converged


def fit(state: State, X: np.ndarray, weights: np.ndarray, effort: Effort) -> FitReport:
    """Fit a new state. Start centres that were given are already in its rule."""
    params, space, rng = state.params, state.space, state.rng()
    data = Data(space, X, weights, raw=True)
    if space.scaled:
        some = _sample(data, SCALE_VALUES // space.dimensions, rng)
        deviations = outliers.deviations(some.rows, some.weights[:, None], params.outlier_distance)
        state.varied[deviations > 1e-60] = FROZEN
        space.scales[deviations > 1e-60] /= deviations[deviations > 1e-60]
        state.rule.centers[:] *= space.scales
    given = state.rule.centers.copy() if state.pace["seeded"] else None
    size = len(state.parts.sample.rows)
    drawn = _sample(data, size if params.balance == "exact" else max(size, FINDING * len(state.targets)), rng)
    usual, far = inliers(state, drawn, rng)
    if X.size <= SCALE_VALUES:
        data = Data(space, data.points, weights)
    aim = state.aim
    if params.balance != "exact":
        aim = aim._replace(low=params.min_load or 0.0, high=params.max_load or np.inf)
    run = Fit(params, aim, replace(data, far=far), usual, effort, rng)
    run.run(given)

    state.rule.centers[:], state.rule.gains[:], state.rule.prices[:] = run.rule[:3]
    for points in state.places().values():
        points[:] = run.rule.centers
    if given is not None:
        state.start_centers[:] = given
    state.parts.loads[:] = run.loads
    _as_if_learnt(state, weights, drawn, usual, far)

    loads = data.masses(run.ids, len(aim.targets)) / weights.sum() / aim.targets
    miss = max(aim.low - loads.min(), loads.max() - aim.high)
    starved = not loads.all() and state.watch["distortion"] > 0
    converged = bool(run.converged and miss <= FAR and not starved)
    state.watch["center_movement"] = 0.0 if converged else 1.0
    distortion = data.mean(space.distance(data.costs(state.rule.centers, run.ids)) ** 2)
    note = _why(weights, aim.targets, aim.high) if miss > (NEAR if aim.low == aim.high else 1e-9) else None
    return FitReport(run.ids, run.iterations, converged, loads, distortion, note)


def _sample(data: Data, size: int, rng: np.random.Generator) -> Data:
    """At most `size` points that stand for them all. A missing feature takes its mean."""
    some = (
        data.drawn(size, rng)
        if np.count_nonzero(data.weights) > size
        else data.take(np.flatnonzero(data.weights))
    )
    points, missing = some.rows.astype(float), np.isnan(some.rows)
    if missing.any():
        points = np.where(missing, np.nansum(points, axis=0) / np.maximum(1, (~missing).sum(axis=0)), points)
    return replace(some, rows=points)


def _as_if_learnt(state: State, weights: np.ndarray, drawn: Data, usual: Data, far: float) -> None:
    parts, pace, watch, n, weight = state.parts, state.pace, state.watch, len(weights), weights.sum()
    pace["events"], pace["age"], pace["seeded"], pace["peak"] = n, n, len(state.targets), weights.max()
    rows = np.column_stack([drawn.rows, drawn.weights, np.full(len(drawn), n - 1.0)])
    sample.refill(parts.sample, rows, weight, state.rng())
    terms = parts.backlog.terms[0]
    terms["unit"], terms["memory"] = n / weight, n
    terms["typical"] = max(1.0, np.square(weights / weight).sum() * n)
    watch["distortion"], pace["usual"], pace["far"] = usual_of(state, usual, state.rule, far)
    measure(state, watch["distortion"], 1.0, survey=True)
    parts.loads["owed"] = state.targets * weight
    if not state.rule.prices.any():
        parts.loads["count"] *= max(1.0, min(ballast(state, usual, state.rule) / n, 10))
    state.last_factors[:] = state.factors
    watch["started"], watch["reviewed"], watch["strays"] = 1, n, 1 - outliers.USUAL
    watch["planned"] = GROWTH * max(n, len(parts.sample.rows))
    pace["due"] = watch["next"] = n + min(max(n // 2, 256), INTERVAL)
    state.calendar.reset(n)


def _why(weights: np.ndarray, targets: np.ndarray, high: float) -> str:
    row = int(weights.argmax())
    load = weights[row] / weights.sum() / targets.max()
    if load > high:
        return f"row {row:,} alone makes a load of {load:.3g}, so no labelling can keep to the limits"
    count = np.count_nonzero(weights)
    return (
        f"loads miss their limits because rows cannot be divided: there are {count:,} for {len(targets):,} "
        f"clusters, and the heaviest alone makes a load of {load:.3g}"
    )
