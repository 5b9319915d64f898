"""The arrays that the online step works on."""

from typing import NamedTuple

import numpy as np

from stream_wkm.core.balance.backlog import Backlog, new_backlog
from stream_wkm.core.balance.cap import Cap, new_cap
from stream_wkm.core.balance.loads import LOAD
from stream_wkm.core.balance.window import Window, new_window
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.core.online.sample import Sample, new_sample
from stream_wkm.core.simd import aligned

#: Sums over events, per cluster. Tallies of different events add up, which is how replicas share a model.
TALLY = np.dtype(
    [
        ("mass", float),  # weight that the rule sent here
        ("received", float),  # the same, after a cap has turned some away
        ("squares", float),  # of the weights
        ("scatter", float),  # weight × cost, without outliers
        ("strays", float),  # weight that lay beyond the usual cost
        ("outlying", float),  # the part of that which lay far beyond
        ("outliers", float),  # and its number of events
    ]
)
#: The rows of `tallies`: the open mini-batch, and the closed ones since the last review.
OPEN, RECENT = 0, 1

PACE = np.dtype(
    [
        ("alpha", float),
        ("beta", float),
        ("exact", np.int64),
        ("half_life", float),  # in events or, if `by_time`, microseconds
        ("by_time", np.int64),
        ("period", np.int64),  # events per mini-batch
        ("events", np.int64),
        ("open", np.int64),  # events in the open mini-batch
        ("seeded", np.int64),  # centres placed so far
        ("due", np.int64),  # the count of events at which the step stops for a review
        ("age", float),  # the events that the model remembers: their count, decayed
        ("halvings", float),  # half-lives so far
        ("usual", float),  # a cost beyond this is a stray
        ("far", float),  # and beyond this an outlier
        ("heaviest", float),  # a weight beyond this is learnt as this
        ("peak", float),  # the largest true weight, decayed like the counts
    ]
)


class Parts(NamedTuple):
    """Arrays have a row for each cluster that takes events."""

    rule: Rule
    pace: np.ndarray  # (1,) PACE
    loads: np.ndarray  # (k,) LOAD
    tallies: np.ndarray  # (2, k) TALLY
    sums: np.ndarray  # (k, d): weight × (point − centre) over the open mini-batch
    backlog: Backlog
    cap: Cap
    window: Window
    sample: Sample


def new_parts(k: int, d: int, metric: int) -> Parts:
    pace, loads = np.zeros(1, PACE), np.zeros(k, LOAD)
    pace[["usual", "far", "heaviest"]], loads["factor"] = np.inf, 1 / k
    centers, sums = aligned(float, (k, d), (k, d))
    rule, tallies = Rule(centers, np.ones(k), np.zeros(k), metric), np.zeros((2, k), TALLY)
    return Parts(
        rule, pace, loads, tallies, sums, new_backlog(k), new_cap(k), new_window(k), new_sample(k, d)
    )
