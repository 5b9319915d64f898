"""Labels whose loads lie within limits, at the least cost."""

from typing import NamedTuple

import numpy as np

from stream_wkm.core.assign.points import Shortlist
from stream_wkm.core.batch.data import Data
from stream_wkm.core.batch.flow import NONE, Quotas, transport
from stream_wkm.core.geometry.distance import Rule

WIDTH = 5  # clusters on a point's shortlist. More let prices move further in one round, and make it slower
SCOUTS = 32  # points for each cluster that also list one at random, which gives weight a way across any gap
SLIGHT = 0.001  # the part of a quota that a divided row may weigh, and simply go where most of it is
PINNINGS = 24


class Labelling(NamedTuple):
    ids: np.ndarray
    cost: float  # the mean, before gains and prices


def balanced(
    data: Data,
    rule: Rule,
    limits: Quotas,
    rng: np.random.Generator,
    before: np.ndarray | None = None,
    rounds: int = 1,
    width: int = WIDTH,
    final: bool = False,
) -> Labelling:
    """Label the points, given limits on each cluster's share, and set the rule's prices to match.

    Each round solves the problem on shortlists, and renews those that the new prices may have outrun. Labels
    from `before` stay on the lists, so no round does worse than the last. A `final` labelling divides no row.
    """
    k, everyone = len(rule.gains), np.arange(len(data))
    weights, quotas = _in_units(data.weights, limits)
    width = k if k <= width + 2 else width
    found = _listed(data, rule, width, before, rng)
    floors = found.scores(rule, width - 1)  # no cluster that is left off scores less
    while True:
        rounds, old = rounds - 1, rule.prices.copy()
        places, parts, surplus = transport(found, rule.gains, weights, quotas, rule.prices, final)
        ids = found.ids[everyone, places]
        if width == k or not rounds:
            break
        floors += (rule.prices - old).min()
        scores = rule.gains[ids] * found.costs[everyone, places] + rule.prices[ids]
        stuck = surplus > 1e-6 * quotas.aim
        doubtful = np.flatnonzero((scores > floors) | stuck[ids])
        if not len(doubtful):
            break
        fresh = _listed(data.take(doubtful), rule, width, ids[doubtful], rng)
        found.ids[doubtful], found.costs[doubtful] = fresh
        floors[doubtful], best = fresh.scores(rule, width - 1), fresh.scores(rule, 0)
        places[doubtful] = (fresh.ids == ids[doubtful, None]).argmax(axis=1)
        if not stuck.any() and (scores[doubtful] - best <= 1e-9 * np.abs(best)).all():
            rounds = 1 if (parts[doubtful] < 1).any() else 0  # a divided row may have lost its other cluster
            if not rounds:
                break
    if final:
        places = _undivided(found, rule, weights, quotas, places, parts)
    return Labelling(found.ids[everyone, places], data.mean(found.costs[everyone, places]))


def _listed(
    data: Data, rule: Rule, width: int, before: np.ndarray | None, rng: np.random.Generator
) -> Shortlist:
    k = len(rule.gains)
    if width == k:
        return data.shortlist(rule, k)
    found = Shortlist.blank(len(data), width + 2)
    found.ids[:, width], found.ids[:, width + 1] = NONE, NONE if before is None else before
    scouts = found.ids[:: 1 + len(data) // (SCOUTS * k), width]
    scouts[:] = rng.integers(k, size=len(scouts))
    return data.shortlist(rule, width, found)


def _in_units(weights: np.ndarray, limits: Quotas) -> tuple[np.ndarray, Quotas]:
    """Where rows weigh alike, quotas are whole numbers of them. Then none is divided, and nothing is rounded."""
    n = len(weights)
    if weights.min() != weights.max():
        low, aim, high = (shares * weights.sum() for shares in limits[:3])
        return weights, Quotas(low, aim, high, limits.give)
    aim = np.diff(np.rint(np.cumsum(limits.aim) * n), prepend=0)
    low, high = np.ceil(limits.low * n - 1e-6), np.floor(limits.high * n + 1e-6)
    if (limits.low == limits.high).all():
        low = high = aim
    return np.ones(n), Quotas(np.minimum(low, aim), aim, np.maximum(high, aim), limits.give)


def _undivided(
    found: Shortlist, rule: Rule, weights: np.ndarray, quotas: Quotas, places: np.ndarray, parts: np.ndarray
) -> np.ndarray:
    """Pin each heavy row that was divided to one cluster, and let the lighter ones make up for it."""
    k, everyone, prices = len(rule.gains), np.arange(len(weights)), rule.prices.copy()
    pinned, lists = np.zeros(k), found
    best, least = places, np.inf
    for _ in range(PINNINGS):
        ids = found.ids[everyone, places]
        masses = np.bincount(ids, weights, k)
        miss = (np.maximum(masses - quotas.high, quotas.low - masses) / np.maximum(quotas.aim, 1e-300)).max()
        if miss < least:
            best, least = places, miss
        divided = np.flatnonzero(
            (parts < 1 - 1e-9) & (weights > SLIGHT * quotas.aim[ids] * (quotas.low[ids] > 0))
        )
        if miss <= 0 or not len(divided):
            break
        lists = Shortlist(lists.ids.copy(), lists.costs)
        for row in divided[np.argsort(-weights[divided], kind="stable")]:
            options = lists.ids[row]
            over = np.where(options == NONE, np.inf, pinned[options] + weights[row] - quotas.high[options])
            place = places[row] if over[places[row]] <= 0 else np.maximum(over, 0).argmin()
            pinned[options[place]] += weights[row]
            options[np.arange(len(options)) != place] = NONE
        quotas = _making_room(quotas, pinned)
        least = np.inf if (pinned >= quotas.high).any() else least
        places, parts, _ = transport(lists, rule.gains, weights, quotas, prices)
    return best


def _making_room(quotas: Quotas, pinned: np.ndarray) -> Quotas:
    """A cluster whose pinned rows outweigh its quota keeps them, and the others share out the rest."""
    full = pinned >= quotas.high
    if not full.any() or full.all():
        return quotas
    rest = (quotas.aim.sum() - pinned[full].sum()) / quotas.aim[~full].sum()
    low, aim = (np.where(full, pinned, sizes * rest) for sizes in (quotas.low, quotas.aim))
    high = np.where(full, pinned, np.where(quotas.low == quotas.high, aim, quotas.high))
    return quotas._replace(low=low, aim=aim, high=high)
