"""What a model tells about itself."""

from typing import Any

import numpy as np

from stream_wkm.core.balance.window import NEVER
from stream_wkm.core.geometry.distance import HAVERSINE
from stream_wkm.core.geometry.space import latitude_of
from stream_wkm.core.online.parts import OPEN
from stream_wkm.core.state import State
from stream_wkm.core.status import Status, WindowStatus

SETTLED = 0.05  # centres and factors that move less than this between reviews have converged
OFF_TARGET = 0.1  # a load that is further than this, and than chance, from what is promised has not
SOFT_LIMIT = 2.0  # nor has one that the soft rule leaves above this


def unreachable(state: State) -> bool:
    """Whether one event that the model remembers outweighs what any cluster may have."""
    limit = (state.params.max_load or state.parts.backlog.terms[0]["goal"]) * state.targets.max()
    others = state.parts.sample.terms[0]["weight"]
    return bool(
        limit
        and (state.watch["started"] or state.events * state.targets.max() > 8)
        and state.pace["peak"] > limit * others
    )


def status(state: State) -> Status:
    watch, space, tallies, targets = state.watch, state.space, state.parts.tallies, state.targets
    counts, weight = state.counts, tallies["mass"].sum() - tallies["outlying"].sum()
    owed = state.parts.loads["owed"] + targets * tallies[OPEN]["received"].sum()
    loads = np.divide(counts, owed, out=np.full(len(owed), float(counts.any())), where=owed > 0)
    terms = state.parts.backlog.terms[0]
    enough = weight * terms["unit"] > 64 * terms["typical"]
    cost = tallies["scatter"].sum() / weight if enough else watch["distortion"]
    moving = max(watch["center_movement"], watch["factor_movement"]) > SETTLED
    amiss = watch["onset"] or state.starved.any() or _off_target(state, loads, owed)

    def listed(values: np.ndarray, paused: Any = 0.0) -> np.ndarray:
        everyone = np.empty((len(state.active), *values.shape[1:]))
        everyone[state.active], everyone[~state.active] = values, paused
        return everyone

    return Status(
        events=state.events,
        names=state.labels,
        numbers=tuple(state.numbers),
        paused=~state.active,
        features=tuple(state.features),
        latitude=space.latitude if space.metric == HAVERSINE else latitude_of(state.features[:64]),
        centers=space.restore(listed(state.rule.centers, state.homes)),
        start_centers=space.restore(
            listed(state.start_centers if state.start_centers.any() else state.rule.centers, state.homes)
        ),
        counts=listed(counts),
        shares=listed(loads * targets / ((loads * targets).sum() or 1.0)),
        targets=listed(targets),
        loads=listed(loads),
        scaling_factors=listed(state.factors),
        center_movement=float(watch["center_movement"]),
        factor_movement=float(watch["factor_movement"]),
        distortion=float(space.distance(np.array(max(0.0, cost))) ** 2),
        imbalance=float(loads.max()),
        converged=bool(watch["started"] and not (moving or amiss)),
        revived=int(watch["revived"]),
        refits=int(watch["refits"]),
        diverted=int(state.parts.cap.terms[0]["diverted"]),
        outliers=int(watch["outliers"] + tallies["outliers"].sum()),
        unreachable=unreachable(state),
        window=_window(state, listed) if state.params.window else None,
    )


def _off_target(state: State, loads: np.ndarray, owed: np.ndarray) -> bool:
    terms, params = state.parts.backlog.terms[0], state.params
    slack = OFF_TARGET + np.minimum(
        3 * np.sqrt(terms["typical"] / np.maximum(owed * terms["unit"], 1e-9)), OFF_TARGET
    )
    if terms["even"]:
        return bool((np.abs(loads - 1) > slack).any())
    return bool(
        (loads > slack + min(params.max_load or np.inf, SOFT_LIMIT if params.alpha else np.inf)).any()
    )


def _window(state: State, listed: Any) -> WindowStatus:
    clock, given = state.parts.window.clock[0], state.parts.window.given
    scale, begun = 1e6 if clock["by_time"] else 1, clock["end"] != NEVER
    return WindowStatus(
        closed=int(clock["closed"]),
        last_loads=listed(given["last"]) if clock["closed"] else None,
        last_imbalance=float(given["last"].max()) if clock["closed"] else None,
        last_events=int(clock["last_count"]),
        open_loads=listed(given["open"] / (given["open"].sum() or 1.0) / state.targets),
        open_events=int(clock["count"]),
        start=int(clock["start"]) / scale if begun else None,
        end=int(clock["end"]) / scale if begun else None,
    )


def rule(state: State) -> dict[str, Any]:
    """All that decides a prediction, as JSON values.

    A point is the features times `scales` or, for cosine and haversine, a unit vector. Its label is that of
    the first cluster with the least factor · cost + price. The cost is the squared distance to `center`,
    which is Manhattan under that metric, and the angle in radians if `arcs`.
    """
    space, (centers, gains, prices, metric) = state.space, state.rule
    clusters = zip(
        state.label_of,
        state.number_of.tolist(),
        centers.tolist(),
        gains.tolist(),
        prices.tolist(),
        strict=True,
    )
    return {
        "version": 1,
        "metric": "function" if space.function else state.params.metric,
        "arcs": metric == HAVERSINE,
        "features": list(state.features),
        "latitude": space.latitude if space.metric == HAVERSINE else None,
        "scales": space.scales.tolist(),
        "clusters": [
            dict(zip(("label", "number", "center", "factor", "price"), c, strict=True)) for c in clusters
        ],
    }
