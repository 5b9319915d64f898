"""The cap: a leaky bucket for each cluster, which counts true weights."""

from typing import NamedTuple

import numpy as np

from stream_wkm.jit import index, inline

_TERMS = np.dtype(
    [
        ("limit", float),  # buckets drain at this multiple of the target; 0 for no cap
        ("depth", float),  # of a bucket with a target of 1, in typical events
        ("typical", float),  # the weight of such an event
        ("flow", float),  # weight since the mini-batch opened
        ("diverted", np.int64),
    ]
)


class Cap(NamedTuple):
    terms: np.ndarray  # (1,) _TERMS
    buckets: np.ndarray  # (k,): each is empty once the flow reaches this


def new_cap(k: int) -> Cap:
    return Cap(np.zeros(1, _TERMS), np.zeros(k))


@inline
def is_full(cap: Cap, i: int) -> bool:
    terms = cap.terms[0]
    return (cap.buckets[i] - terms.flow) * terms.limit > terms.depth * terms.typical


@inline
def emptiest(cap: Cap) -> int:
    """The cluster that will have room first."""
    best = index(0)
    for i in range(len(cap.buckets)):
        if cap.buckets[i] < cap.buckets[best]:
            best = i
    return best


@inline
def pour(cap: Cap, i: int, target: float, w: float) -> None:
    terms = cap.terms[0]
    cap.buckets[i] = max(cap.buckets[i], terms.flow) + w / (terms.limit * target)
    terms.flow += w
    terms.typical = terms.typical or w


@inline
def drain(cap: Cap) -> None:
    """Count from 0 again, so that small weights are not lost beside the flow."""
    for i in range(len(cap.buckets)):
        cap.buckets[i] = max(0.0, cap.buckets[i] - cap.terms[0].flow)
    cap.terms[0].flow = 0.0
