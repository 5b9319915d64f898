"""One event at a time, without the cost of making arrays."""

import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_wkm.core.assign.screen import recheck
from stream_wkm.core.faults import sound
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.core.geometry.space import Space, embed_rows
from stream_wkm.core.online.parts import Parts
from stream_wkm.core.online.step import learn_rows
from stream_wkm.core.params import MAX_WEIGHT
from stream_wkm.jit import direct, event_kernel, index, inline

#: The event is unusual, or would leave the model in need of attention. Nothing has changed: ask `Model`.
REFERRED = -1


class Single(NamedTuple):
    """Call `load(*values)`, and then `predict()` or `learn(w, t)`, which give an id or REFERRED."""

    load: Callable[..., None]
    predict: Callable[[], int]
    learn: Callable[[float, int], int]


class _Event(NamedTuple):
    row: np.ndarray  # (1, features)
    point: np.ndarray  # (1, d)
    scales: np.ndarray
    latitude: int
    metric: int


@inline
def _embedded(event: _Event) -> bool:
    if not sound(event.row, event.metric, event.latitude):
        return False
    embed_rows(event.row, event.metric, event.scales, event.latitude, event.point)
    return True


@event_kernel
def _predict(rule: Rule, event: _Event) -> int:
    if not _embedded(event):
        return REFERRED
    return recheck(event.point, index(0), rule, event.point[:0], None, None, index(0), index(0))


@event_kernel
def _learn(parts: Parts, event: _Event, scratch: np.ndarray, w: float, t: int) -> int:
    """Each array costs a call some time, so the weight, the time and the label lodge in the scratch."""
    pace, clock = parts.pace[0], parts.window.clock[0]
    last = pace.events + 1 >= (pace.due if clock.by_time else min(pace.due, clock.end))
    if last or not 0 <= w <= MAX_WEIGHT or not _embedded(event):
        return REFERRED
    weights, times, ids = scratch[:1], scratch[1:2].view(np.int64), scratch[2:3].view(np.int32)
    weights[0], times[0] = w, t
    taken = learn_rows(parts, None, scratch[3:], event.point, weights, times, event.point[:0], ids)
    return index(ids[0]) if taken else REFERRED


def single(parts: Parts, space: Space) -> Single:
    """The functions hold views of these arrays, and do not serve custom metrics."""
    row = np.empty((1, len(space.scales)))
    event = _Event(row, np.empty((1, space.dimensions)), space.scales, space.latitude, space.metric)
    predicting, learning = (parts.rule, event), (parts, event, np.empty(len(parts.loads) + 4))
    return Single(
        partial(struct.Struct(f"{row.size}d").pack_into, row.data, 0),
        partial(direct(_predict, 0, predicting), *predicting),
        partial(direct(_learn, 0, (*learning, 1.0, 0)), *learning),
    )
