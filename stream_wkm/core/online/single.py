"""One event at a time, without the cost of making arrays."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

from stream_wkm.core.assign.screen import recheck
from stream_wkm.core.faults import sound
from stream_wkm.core.geometry.space import Space, embed_rows
from stream_wkm.core.online.parts import Parts, new_parts
from stream_wkm.core.online.step import learn_rows
from stream_wkm.core.params import MAX_WEIGHT
from stream_wkm.jit import direct, event_kernel, index, inline

#: The event is unusual, or would leave the model in need of attention. Nothing has changed: ask `Model`.
REFERRED = -1
ROOM = 1024  # words to stow the arrays in; each takes at most nine


class Single(NamedTuple):
    """Call `load(*values)`, and then `predict()` or `learn(w, t)`, which give an id or REFERRED."""

    load: Callable[..., None]
    predict: Callable[[], int]
    learn: Callable[[float, int], int]


class _Event(NamedTuple):
    parts: Parts
    row: np.ndarray  # (1, features)
    point: np.ndarray  # (1, d)
    scales: np.ndarray
    latitude: int
    metric: int
    weights: np.ndarray  # (1,), like the next two
    times: np.ndarray
    ids: np.ndarray
    scratch: np.ndarray


def _new_event(parts: Parts, scales: np.ndarray, latitude: int, metric: int) -> _Event:
    k, d = parts.rule.centers.shape
    figures = np.empty(1), np.empty(1, np.int64), np.empty(1, np.int32), np.empty(k + 1)
    return _Event(parts, np.empty((1, len(scales))), np.empty((1, d)), scales, latitude, metric, *figures)


_EVENT = numba.typeof(_new_event(new_parts(1, 0, 0), np.empty(0), 0, 0))


def _slot(context: Any, builder: Any, memory: Any, value: Any) -> Any:
    data = context.make_array(memory)(context, builder, value).data
    return builder.bitcast(data, context.get_value_type(_EVENT).as_pointer())


# Handing a kernel twenty arrays takes longer than learning an event. So they are stowed once, ready for it.
@intrinsic
def _stow(_: Any, memory: Any, event: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], _slot(context, builder, memory, values[0]), align=8)

    return numba.none(memory, _EVENT), emit


@intrinsic
def _stowed(_: Any, memory: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_slot(context, builder, memory, values[0]), align=8)

    return _EVENT(memory), emit


@event_kernel
def _prepare(memory: np.ndarray, event: _Event) -> None:
    _stow(memory, event)


@inline
def _embedded(event: _Event) -> bool:
    if not sound(event.row, event.metric, event.latitude):
        return False
    embed_rows(event.row, event.metric, event.scales, event.latitude, event.point)
    return True


@event_kernel
def _predict(memory: np.ndarray) -> int:
    event = _stowed(memory)
    if not _embedded(event):
        return REFERRED
    return recheck(event.point, index(0), event.parts.rule, event.point[:0], None, None, index(0), index(0))


@event_kernel
def _learn(memory: np.ndarray, w: float, t: int) -> int:
    event = _stowed(memory)
    parts, point, weights, times, ids = event.parts, event.point, event.weights, event.times, event.ids
    pace, clock = parts.pace[0], parts.window.clock[0]
    last = pace.events + 1 >= (pace.due if clock.by_time else min(pace.due, clock.end))
    if last or not 0 <= w <= MAX_WEIGHT or not _embedded(event):
        return REFERRED
    weights[0], times[0] = w, t
    taken = learn_rows(parts, None, event.scratch, point, weights, times, point[:0], ids)
    return index(ids[0]) if taken else REFERRED


def single(parts: Parts, space: Space) -> Single:
    """The functions hold views of these arrays, and do not serve custom metrics."""
    event, memory = _new_event(parts, space.scales, space.latitude, space.metric), np.empty(ROOM)
    direct(_prepare, 0, (memory, event))(memory, event)
    predict, learn = direct(_predict, 0, (memory,)), direct(_learn, 0, (memory, 1.0, 0))
    load = partial(struct.Struct(f"{event.row.size}d").pack_into, event.row.data, 0)
    found = Single(load, partial(predict, memory), partial(learn, memory))
    for function in found[1:]:
        vars(function)["arrays"] = event  # which the memory only points to
    return found
