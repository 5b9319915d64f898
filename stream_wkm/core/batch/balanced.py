"""Labels whose loads lie within limits, at the least cost."""

from typing import NamedTuple

import numpy as np

from stream_wkm.core.assign.points import Shortlist
from stream_wkm.core.batch.data import Data
from stream_wkm.core.batch.flow import NONE, Quotas, transport
from stream_wkm.core.geometry.distance import Rule

WIDTH = 5  # clusters on a point's shortlist. More let prices move further in one round, and make it slower
RISE = 2.0  # of a price in the first round, over the range of scores on a shortlist. It grows while needed
SCOUTS = 32  # points for each cluster that also list one at random, which gives weight a way across any gap
SLIGHT = 0.001  # the part of a quota that a divided row may weigh, and simply go where most of it is
ROUNDED = 8  # rows a cluster, from which weights may be rounded until the final labels
PINNINGS = ATTEMPTS = 24


class Labelling(NamedTuple):
    ids: np.ndarray
    cost: float  # the mean, before gains and prices
    rounds: int  # that it took


def balanced(
    data: Data,
    rule: Rule,
    limits: Quotas,
    rng: np.random.Generator,
    before: np.ndarray | None = None,
    rounds: int = 1,
    width: int = WIDTH,
    final: bool = False,
    rise: float = RISE,
    slack: float = 0.0,
) -> Labelling:
    """Label the points, given limits on each cluster's share, and set the rule's prices to match.

    Each round solves the problem on shortlists, and renews those that the new prices have outrun. Labels from
    `before` stay on the lists. If the rounds run out, loads may be off, unless the labelling is `final`. That
    also divides no row. A load may miss its limits by `slack`, where that saves a round.
    """
    k, everyone = len(rule.gains), np.arange(len(data))
    weights, quotas = _in_units(data.weights, limits, final)
    width = k if k <= width + 2 else width
    found = _listed(data, rule, width, before, rng)
    settled, taken = False, 1
    if width < k:
        places, parts, settled, taken = _in_rounds(
            data, rule, found, weights, quotas, rng, rounds, final, rise, slack
        )
    if width == k:
        places, parts, _ = transport(found, rule.gains, weights, quotas, rule.prices, loosen=final)
    elif final and not settled:
        places, parts = _at_any_price(data, rule, found, weights, quotas, places)
    if final:
        places = _undivided(found, rule, weights, quotas, places, parts)
    return Labelling(found.ids[everyone, places], data.mean(found.costs[everyone, places]), taken)


def _in_rounds(
    data: Data,
    rule: Rule,
    found: Shortlist,
    weights: np.ndarray,
    quotas: Quotas,
    rng: np.random.Generator,
    rounds: int,
    loosen: bool,
    rise: float,
    slack: float,
) -> tuple[np.ndarray, np.ndarray, bool, int]:
    """Returns each row's place on its list, its part that is there, if the quotas are met, and the rounds.

    Prices that outrun the lists overshoot. So a round may raise them only so far, and that grows or shrinks
    by how much of its promise the last round kept, in the dual value, which the best prices maximise.
    """
    width, everyone, prices = found.ids.shape[1] - 2, np.arange(len(data)), rule.prices
    floors, scores = (
        found.scores(rule, width - 1),
        found.scores(rule, 0),
    )  # no cluster left off is under its floor
    ranges = np.sort((floors - scores)[:: 1 + len(data) // 256])
    rise *= float(ranges[len(ranges) // 2] or ranges[-1] or np.inf)
    value = (weights * scores).sum() - quotas.charge(prices)
    for left in reversed(range(rounds)):
        old = prices.copy()
        places, parts, surplus = transport(found, rule.gains, weights, quotas, prices, rise, loosen)
        ids, stuck = found.ids[everyone, places], surplus > 1e-6 * quotas.aim
        if not (left or stuck.any()):
            break
        scores = rule.gains[ids] * found.costs[everyone, places] + prices[ids]
        doubtful = np.flatnonzero((scores > floors + (prices - old).min()) | stuck[ids])
        if not len(doubtful):
            break
        fresh = _listed(data, rule, width, ids[doubtful], rng, doubtful)
        promised = (weights * scores).sum() - quotas.charge(prices) - value
        regrets = scores[doubtful] - fresh.scores(rule, 0)
        torn = regrets > 1e-9 * np.abs(scores[doubtful])
        if not (stuck.any() or torn.any()):
            break
        if slack:
            answers = ids.copy()
            answers[doubtful[torn]] = fresh.ids[torn, 0]
            if quotas.miss(np.bincount(answers, weights, len(prices))) <= slack:
                rows = doubtful[torn]
                found.ids[rows], found.costs[rows], places[rows] = fresh.ids[torn], fresh.costs[torn], 0
                return places, np.ones(len(data)), True, rounds - left
        lost, blur = (weights[doubtful] * regrets).sum(), 1e-9 * abs(value)
        if lost > promised + blur:
            rise, prices[:] = min(rise, np.ptp(prices - old)) / 4, old
            continue
        rise *= 2.0 if lost <= promised / 4 + blur else 1.0 if lost <= promised * 3 / 4 else 0.5
        value, floors = value + promised - lost, floors + (prices - old).min()
        found.ids[doubtful], found.costs[doubtful] = fresh
        floors[doubtful], places[doubtful] = (
            fresh.scores(rule, width - 1),
            (fresh.ids == ids[doubtful, None]).argmax(axis=1),
        )
    else:
        return places, parts, False, rounds
    return places, parts, not stuck.any(), rounds - left


def _at_any_price(
    data: Data, rule: Rule, found: Shortlist, weights: np.ndarray, quotas: Quotas, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Meet the quotas, by letting every row go to a cluster that is short. The rule is not changed."""
    everyone, prices, scout = np.arange(len(data)), rule.prices.copy(), found.ids.shape[1] - 2
    for _ in range(ATTEMPTS):
        ids = found.ids[everyone, places]
        found.ids[:, -1], found.costs[:, -1] = (
            np.where(places >= scout, ids, NONE),
            found.costs[everyone, places],
        )
        masses = np.bincount(ids, weights, len(prices))
        short = np.flatnonzero(masses < (quotas.low if (masses < quotas.low).any() else quotas.high))
        if len(short):
            nearest = data.shortlist(rule.take(short), 1)
            scouts = short[nearest.ids[:, 0]]
            listed = (found.ids[:, :scout] == scouts[:, None]).any(axis=1) | (found.ids[:, -1] == scouts)
            found.ids[:, scout], found.costs[:, scout] = np.where(listed, NONE, scouts), nearest.costs[:, 0]
        places, parts, surplus = transport(found, rule.gains, weights, quotas, prices)
        if (surplus <= 1e-6 * quotas.aim).all():
            break
    return places, parts


def _listed(
    data: Data,
    rule: Rule,
    width: int,
    before: np.ndarray | None,
    rng: np.random.Generator,
    rows: np.ndarray | None = None,
) -> Shortlist:
    k, n = len(rule.gains), len(data if rows is None else rows)
    if width == k:
        return data.shortlist(rule, k)
    found = Shortlist.blank(n, width + 2)
    found.ids[:, width], found.ids[:, width + 1] = NONE, NONE if before is None else before
    scouts = found.ids[:: 1 + n // (SCOUTS * k), width]
    scouts[:] = rng.integers(k, size=len(scouts))
    return data.shortlist(rule, width, found, rows)


def _in_units(weights: np.ndarray, limits: Quotas, final: bool) -> tuple[np.ndarray, Quotas]:
    """Weights and quotas as whole numbers, but for the final labels of rows that weigh differently.

    Then rows that weigh alike are never divided, and no search is spent on moving a crumb of one.
    """
    if weights.min() == weights.max():
        units = np.ones(len(weights))
    elif final or len(weights) < ROUNDED * len(limits.aim):
        low, aim, high = (shares * weights.sum() for shares in limits[:3])
        return weights, Quotas(low, aim, high, limits.give)
    else:  # each row's rounding is made up for by the next
        unit = max(np.partition(weights, len(weights) // 4)[len(weights) // 4], weights.mean() / 16)
        units = np.diff(np.rint(np.cumsum(weights / unit)), prepend=0)
    n = units.sum()
    aim = np.diff(np.rint(np.cumsum(limits.aim) * n), prepend=0)
    low, high = np.ceil(limits.low * n - 1e-6), np.floor(limits.high * n + 1e-6)
    if (limits.low == limits.high).all():
        low = high = aim
    return units, Quotas(np.minimum(low, aim), aim, np.maximum(high, aim), limits.give)


def _undivided(
    found: Shortlist, rule: Rule, weights: np.ndarray, quotas: Quotas, places: np.ndarray, parts: np.ndarray
) -> np.ndarray:
    """Pin each heavy row that was divided to one cluster, and let the lighter ones make up for it."""
    k, everyone, prices = len(rule.gains), np.arange(len(weights)), rule.prices.copy()
    pinned, lists, slight = np.zeros(k), found, SLIGHT * quotas.aim
    best, least, over, under = places, np.inf, np.zeros(k), np.zeros(k)
    for _ in range(PINNINGS):
        ids = found.ids[everyone, places]
        masses = np.bincount(ids, weights, k)
        miss = quotas.miss(masses)
        if miss < least:
            best, least = places, miss
        divided = np.flatnonzero(
            (parts < 1 - 1e-9) & (weights > SLIGHT * quotas.aim[ids] * (quotas.low == quotas.high)[ids])
        )
        if miss <= 0 or not len(divided):
            break
        lists = Shortlist(lists.ids.copy(), lists.costs)
        for row in divided[np.argsort(-weights[divided], kind="stable")]:
            options = lists.ids[row]
            excess = np.where(options == NONE, np.inf, pinned[options] + weights[row] - quotas.high[options])
            place = places[row] if excess[places[row]] <= 0 else np.maximum(excess, 0).argmin()
            pinned[options[place]] += weights[row]
            options[np.arange(len(options)) != place] = NONE
        quotas = _making_room(quotas, pinned)
        least = np.inf if (pinned >= quotas.high).any() else least
        # Where limits leave room, aim inside them by more than what rounding has cost so far.
        over, under = (
            over + 2 * (masses - quotas.high).clip(0, slight),
            under + 2 * (quotas.low - masses).clip(0, slight),
        )
        low, high = np.minimum(quotas.low + under, quotas.aim), np.maximum(quotas.high - over, quotas.aim)
        places, parts, _ = transport(lists, rule.gains, weights, quotas._replace(low=low, high=high), prices)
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
