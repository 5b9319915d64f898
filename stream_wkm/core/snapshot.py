"""A model as JSON values and plain arrays, and back.

What lasts is stored by name, and always opens. The working state of the controllers is stored beside it as it
lies in memory, so that a loaded model goes on exactly. If its layout has changed since, it is rebuilt.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_wkm.core import format1
from stream_wkm.core.online import sample
from stream_wkm.core.online.parts import OPEN
from stream_wkm.core.params import Params
from stream_wkm.core.refit.aside import Aside
from stream_wkm.core.refit.refit import Occasion
from stream_wkm.core.refit.watch import GROWTH
from stream_wkm.core.state import State

type Export = tuple[dict[str, Any], dict[str, np.ndarray]]

CUSTOM_METRIC = "callable"
_PENDING, _WORKING = "pending/", "working/"
_COUNTERS = ("started", "refits", "epoch", "roster_epoch", "revived", "outliers", "distortion")


def _lasting(state: State) -> dict[str, np.ndarray]:
    """Views of the arrays that last, apart from the sample."""
    parts, totals = state.parts, state.totals()
    return {
        "centers": state.rule.centers,
        "gains": state.rule.gains,
        "prices": state.rule.prices,
        "scales": state.space.scales,
        "varied": state.varied,
        "homes": state.homes,
        "start_centers": state.start_centers,
        "sums": parts.sums,
        **{name: parts.loads[name] for name in ("count", "factor", "received", "owed")},
        **{f"open_{name}": parts.tallies[OPEN][name] for name in ("mass", "received")},
        **{name: parts.pace[name] for name in ("events", "open", "seeded")},
        **{name: totals["watch"][name] for name in _COUNTERS},
        "diverted": parts.cap.terms["diverted"],
    }


def _working(state: State) -> dict[str, np.ndarray]:
    """Views of the rest. Every field of their records has 8 bytes."""
    lasting = _lasting(state)
    return {name: array for name, array in state.arrays().items() if lasting.get(name) is not array}


def _layout(state: State) -> str:
    kinds = [(name, array.dtype.descr) for name, array in _working(state).items()]
    return hashlib.sha256(repr(kinds).encode()).hexdigest()[:16]


def take(state: State, whole: bool) -> Export:
    params = state.params.as_dict() | ({"metric": CUSTOM_METRIC} if state.space.function else {})
    if isinstance(params["shares"], dict):  # JSON would turn its numbers into text
        params |= {"shares": None, "roster": list(map(list, params["shares"].items()))}
    meta = {
        "params": params,
        "features": [name.item() if isinstance(name, np.generic) else name for name in state.features],
        "numbers": state.numbers,
        "layout": _layout(state),
        "events": state.events,
    }
    arrays = _arrays(state, whole)
    if whole and (pending := state.pending):
        meta["pending"] = [int(pending.occasion), pending.ready]
        arrays |= {_PENDING + name: array for name, array in _arrays(pending.copy, whole).items()}
    return meta, {name: np.array(array, order="C") for name, array in arrays.items()}


def _arrays(state: State, whole: bool) -> dict[str, np.ndarray]:
    working = {_WORKING + name: array.view(np.int64) for name, array in _working(state).items()}
    rows = state.parts.sample.rows[: state.parts.sample.terms[0]["filled"] * whole]
    return _lasting(state) | working | {"sample": rows}


def _hashable(name: Any) -> Any:
    """JSON turns a tuple, such as a column of a pandas MultiIndex, into a list."""
    return tuple(map(_hashable, name)) if isinstance(name, list) else name


def restore(meta: dict[str, Any], arrays: Mapping[str, np.ndarray], metric: Any) -> State:
    try:
        if "history" in meta:
            meta, arrays = format1.model(meta, arrays)
        settings, features = dict(meta["params"]), [_hashable(name) for name in meta["features"]]
        if "roster" in settings:
            settings["shares"] = dict(settings.pop("roster"))
        if settings["metric"] == CUSTOM_METRIC:
            if not callable(metric):
                raise ValueError(
                    "the model measures with a Python function; load it with metric=that function"
                )
            settings["metric"] = metric
        state = State(Params(**settings), features, meta["numbers"])
        exact = meta["layout"] == _layout(state)
        _fill(state, arrays, "", exact)
        if exact and "pending" in meta:
            copy, (occasion, ready) = State(state.params, features, state.numbers), meta["pending"]
            _fill(copy, arrays, _PENDING, exact)
            state.pending = Aside(copy, Occasion(occasion), ready)
    except (IndexError, KeyError, TypeError) as error:
        raise ValueError(f"the model's state is incomplete: {error}") from error
    return state


def _fill(state: State, arrays: Mapping[str, np.ndarray], prefix: str, exact: bool) -> None:
    working = {_WORKING + name: array.view(np.int64) for name, array in _working(state).items() if exact}
    for name, target in (working | _lasting(state)).items():
        if (source := arrays[prefix + name]).shape != target.shape:
            raise ValueError(f"{name} has shape {source.shape}, expected {target.shape}")
        target[...] = source
    rows, kept = arrays[prefix + "sample"], state.parts.sample
    if rows.shape[1:] != kept.rows.shape[1:] or not 0 <= state.pace["seeded"] <= len(state.targets):
        raise ValueError("the model's state contradicts itself")  # kernels index by these without checking
    if exact and len(rows) == kept.terms[0]["filled"] <= len(kept.rows):
        kept.rows[: len(rows)] = rows
    else:
        sample.refill(kept, rows, kept.terms[0]["weight"] if exact else state.counts.sum(), state.rng())
    if not exact:
        _rebuild(state)
    state.configure()


def _rebuild(state: State) -> None:
    """Give the controllers a start from what lasts. The next review measures the rest."""
    pace, watch, terms, events = state.pace, state.watch, state.parts.backlog.terms[0], state.events
    life = state.params.half_life
    pace["age"] = terms["memory"] = min(events, life / math.log(2)) if isinstance(life, float) else events
    if state.counts.any():
        terms["unit"] = pace["age"] / state.counts.sum()
    state.last_centers[:], state.calm_centers[:], state.last_factors[:] = (
        *[state.rule.centers] * 2,
        state.factors,
    )
    watch["reviewed"] = events - pace["open"]
    pace["due"] = watch["next"] = max(watch["next"], events + min(events // 8 + 1, 256))
    watch["planned"] = max(watch["planned"], GROWTH * events if watch["started"] else 0)
    state.calendar.reset(events)
