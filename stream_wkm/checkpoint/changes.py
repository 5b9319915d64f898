"""Which bytes of a checkpoint's parts have changed. A quiet stream changes a few rows of large arrays."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from stream_wkm.checkpoint.encoding import Parts, Spans

_BLOCK = 64  # bytes: eight words, so that the results of comparing them make one word

type Changes = Sequence[np.ndarray]  # for each part, whether each of its blocks has changed


def between(old: Parts, new: Parts) -> Changes:
    changes = [np.ones(-(-len(part) // _BLOCK), bool) for part in new]
    for changed, before, after in zip(changes, old, new, strict=False):
        common = min(len(before), len(after)) // _BLOCK
        words = [part[: common * _BLOCK].view(np.uint64) for part in (before, after)]
        changed[:common] = np.not_equal(*words).view(np.uint64)
    return changes


def spans(parts: Parts, earlier: Changes, later: Changes) -> Spans:
    """What two steps, of which the later led to these parts, have changed between them."""
    found = []
    for part, first, second in zip_longest(parts, earlier[: len(parts)], later, fillvalue=np.empty(0, bool)):
        changed = second.copy()
        changed[: len(first)] |= first[: len(changed)]
        edges = np.flatnonzero(np.diff(changed, prepend=False, append=False))
        found.append(np.minimum(edges * _BLOCK, len(part)).reshape(-1, 2).tolist())
    return found
