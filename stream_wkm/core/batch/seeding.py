"""Start centres, and the moves of single centres that plain k-means cannot make."""

import math

import numpy as np

from stream_wkm.core.batch.data import Data
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.core.geometry.outliers import pick

GREEDY_WORK = 5e7  # multiplications up to which seeds are chosen one at a time, each the best of a few
WAVES = 8  # in which they are drawn otherwise


def at_random(data: Data, k: int, rng: np.random.Generator) -> np.ndarray:
    """Centres drawn by weight, distinct as far as the points allow."""
    order = np.argsort(rng.exponential(size=len(data)) / np.maximum(data.weights, 1e-300), kind="stable")
    chosen: dict[bytes, int] = {}
    for row in order:
        chosen.setdefault(data.rows[row].tobytes(), row)
        if len(chosen) == k:
            break
    return data.rows[np.resize(list(chosen.values()), k)].astype(float)


def plus_plus(data: Data, k: int, rng: np.random.Generator) -> np.ndarray:
    """Weighted k-means++."""
    trials, points, weights = 2 + int(math.log(k)), data.rows, data.weights
    greedy = points.size * k * trials <= GREEDY_WORK and not data.space.function
    wave = 1 if greedy else -(-k // WAVES)
    rows, chances, lowest = np.empty(k, np.int64), weights, np.full(len(data), np.inf)
    everyone = points.astype(float, copy=False) if greedy else points
    for i in range(0, k, wave):
        drawn = pick(chances, trials if greedy else min(wave, k - i), rng)
        seeds = points[drawn].astype(float)
        if greedy:
            costs = np.minimum(data.space.costs(seeds, everyone), lowest)
            best = (costs * weights).sum(axis=1).argmin()
            rows[i], lowest = drawn[best], costs[best]
        else:
            costs = data.costs(seeds, data.labels(data.space.plain_rule(seeds)))
            rows[i : i + wave], lowest = drawn, np.minimum(lowest, costs)
        chances = lowest * weights
    return points[rows].astype(float)


def beside(
    data: Data, rule: Rule, ids: np.ndarray, hosts: np.ndarray, part: float, rng: np.random.Generator
) -> np.ndarray:
    """A new centre for each host, that part of the way to one of its points, drawn by their errors."""
    errors = data.weights * data.costs(rule.centers, ids)
    order = np.argsort(ids, kind="stable")
    totals, sizes = np.bincount(ids, errors, len(rule.gains)), np.bincount(ids, minlength=len(rule.gains))
    marks = (np.cumsum(totals) - totals)[hosts] + rng.random(len(hosts)) * totals[hosts]
    ends = np.cumsum(sizes)[hosts]
    places = np.searchsorted(np.cumsum(errors[order]), marks).clip(ends - sizes[hosts], ends - 1)
    return rule.centers[hosts] * (1 - part) + data.rows[order[places]] * part


def least_useful(data: Data, rule: Rule, count: int) -> np.ndarray:
    """So many clusters whose points would lose least without them."""
    found, k = data.shortlist(rule, 2), len(rule.gains)
    uses = np.bincount(found.ids[:, 0], data.weights * (found.costs[:, 1] - found.costs[:, 0]), k)
    heirs = np.arange(k)
    heirs[found.ids[:, 0]] = found.ids[:, 1]
    chosen: list[int] = []
    spared = np.zeros(k, bool)  # two neighbours each look useless because of the other
    for i in np.argsort(uses, kind="stable").tolist():
        if not spared[i] and len(chosen) < count:
            chosen.append(i)
            spared[heirs[i]] = True
    return np.array(chosen)


def match(data: Data, new: np.ndarray) -> np.ndarray:
    """The order that puts each new centre at the id of an old one, in `data`. Closest pairs go first."""
    order, free = np.full(len(new), -1), np.ones(len(new), bool)
    while len(waiting := np.flatnonzero(order < 0)):
        left, old = np.flatnonzero(free), data.take(waiting)
        nearest = old.labels(data.space.plain_rule(new[left]))
        by_cost = np.argsort(old.costs(new[left], nearest), kind="stable")
        taken, first = np.unique(nearest[by_cost], return_index=True)
        order[waiting[by_cost[first]]], free[left[taken]] = left[taken], False
        if 16 * len(taken) < len(left):  # the old centres are far from all the new, so no order is better
            order[order < 0] = np.flatnonzero(free)
    return order
