"""A sample of the events that the model remembers, on which it is refitted.

Until it is full it keeps every event. After that an event takes the place of a random row, with a chance that
follows its part of the remembered weight. So old events fade from it with the half-life, and its rows come to
weigh alike.
"""

from typing import NamedTuple

import numpy as np

from stream_wkm.jit import index, inline

_TERMS = np.dtype(
    [
        ("filled", np.int64),  # rows
        ("weight", float),  # of the remembered events
        ("level", float),  # that a new row gets, once all are filled
        ("key", np.uint64),  # from the seed
    ]
)
#: A row is a point followed by these, counted from the end. It was born at a count of events.
WEIGHT, BORN = -2, -1


class Sample(NamedTuple):
    terms: np.ndarray  # (1,) _TERMS
    rows: np.ndarray  # (size, d + 2)


def new_sample(k: int, d: int) -> Sample:
    """Within 8 MB, but never under 8 rows a cluster.

    In few dimensions, as on a map, density varies sharply along borders, and more rows are cheap.
    """
    size = max(8 * k, min(max((256 if d <= 3 else 128) * k, 2048), 2**20 // (d + 2), 2**15))
    return Sample(np.zeros(1, _TERMS), np.zeros((size if d else 0, d + 2)))


@inline
def _scrambled(key: int, event: int) -> np.uint64:
    """64 random bits that depend on the seed and the event's position alone (SplitMix64)."""
    bits = key + np.uint64(event) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def offer(sample: Sample, points: np.ndarray, row: int, w: float, event: int, center: np.ndarray) -> None:
    """Perhaps keep a point. `center` stands in for its missing features."""
    terms, size = sample.terms[0], len(sample.rows)
    terms.weight += w
    slot, kept = terms.filled, w
    if slot < size:
        terms.filled += 1
        terms.level += w / size
    else:
        bits = _scrambled(terms.key, event)
        if index(bits >> np.uint64(20)) * 2.0**-44 * terms.weight >= size * w:
            return
        slot, kept = (
            index(bits & np.uint64(2**20 - 1)) * size >> 20,
            terms.level * max(1.0, size * w / terms.weight),
        )
    for j in range(len(center)):
        sample.rows[slot, j] = points[row, j] if points[row, j] == points[row, j] else center[j]
    sample.rows[slot, WEIGHT], sample.rows[slot, BORN] = kept, event


def held(sample: Sample, since: float = -np.inf) -> np.ndarray:
    """A copy of the rows that count, of those born at or after `since`."""
    rows = sample.rows[: sample.terms[0]["filled"]]
    return rows[(rows[:, WEIGHT] > 0) & (rows[:, BORN] >= since)]


def refill(sample: Sample, rows: np.ndarray, weight: float, rng: np.random.Generator) -> None:
    """Make these rows the sample of events of so much weight. A few that stand for more are repeated."""
    size = len(sample.rows)
    total = rows[:, WEIGHT].sum()
    if len(rows) > size or weight > 1.5 * total > 0:
        rows = rows[draw(rows[:, WEIGHT], size, rng)]
        rows[:, WEIGHT] = weight / size
    sample.rows[: len(rows)], sample.rows[len(rows) :] = rows, 0.0
    terms = sample.terms[0]
    terms["filled"], terms["weight"], terms["level"] = len(rows), weight, rows[:, WEIGHT].sum() / max(size, 1)


def draw(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many rows, in random order, each about as often as its weight calls for."""
    order = rng.permutation(len(weights))  # or a stream that repeats itself would beat against the draw
    return order[spaced(weights[order], count, rng)]


def spaced(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The rows at so many even steps through their weight."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, (np.arange(count) + rng.uniform(0.001, 0.999)) * (totals[-1] / count))
