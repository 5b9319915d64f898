"""Balance on a fixed set of points, by moving a cluster's gain or price after every point that it gets.

In many dimensions loads answer so sharply to those that a batch iteration overshoots without end.
"""

import numpy as np

from stream_wkm.core.assign.favourites import LEAD, SECOND
from stream_wkm.core.assign.points import borrowed_screen
from stream_wkm.core.assign.screen import Screen, area_of, prepare, recheck, risen, screen_tile
from stream_wkm.core.assign.tiles import TILE
from stream_wkm.core.balance.loads import power_of, resting_loads
from stream_wkm.core.batch.data import THREAD_WORK, Data
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.jit import direct, index, kernel
from stream_wkm.threads import side_by_side

_LOAD, _STEP = range(2)
STALE = 2  # points a cluster, after which the screen is given the rule anew
HALVED = 64  # points a cluster, from which a sweep may go in halves
RUN = 8192  # rows that are gathered at a time, to be swept in another order than their own


@kernel
def _sweep(
    points: np.ndarray,
    weights: np.ndarray,
    rule: Rule,
    given: np.ndarray,
    screen: Screen,
    tracks: np.ndarray,
    power: float,
    ids: np.ndarray,
) -> None:
    """Scores only rise here: prices if `power` is 0, and otherwise gains. So the screen's bounds hold."""
    moving, spots = rule.gains if power else rule.prices, screen.spots
    for first in range(0, len(points), TILE):
        if first % (TILE + STALE * len(moving) // TILE * TILE) == 0:
            prepare(points, rule, screen, True)
        last = min(len(points), first + TILE)
        screen_tile(points, first, rule.metric, screen, ids[first:last])
        for row in range(first, last):
            i, t = index(ids[row]), row - first
            highest = spots[SECOND, t] - spots[LEAD, t] + 1e-6 * abs(spots[LEAD, t])
            if (
                not risen(screen, i, highest, area_of(screen, t), rule.gains[i], rule.prices[i])
                < spots[SECOND, t]
            ):
                ids[row] = i = recheck(points, row, rule, given, None, screen, t, i)
            tracks[_LOAD, i] += weights[row] * tracks[_STEP, i]
            moving[i] = power_of(tracks[_LOAD, i], power) if power else tracks[_LOAD, i]


def _swept(
    data: Data, rule: Rule, start: np.ndarray, steps: np.ndarray, power: float, order: np.ndarray | None
) -> np.ndarray:
    """A large sweep goes in halves side by side, each as if it had all the weight, and ends between them."""
    n, ids = len(data), np.empty(len(data), np.int32)
    halves = 1 + (
        n * rule.centers.size >= 2 * THREAD_WORK and n >= HALVED * len(start) and not data.space.function
    )

    def sweep(half: int) -> np.ndarray:
        own, begin, end = rule.take(np.arange(len(start))), n * half // halves, n * (half + 1) // halves
        tracks, run = np.array([start, steps * (halves / data.weights.sum())]), n if order is None else RUN
        with borrowed_screen(rule) as screen:
            for first in range(begin, end, run):
                rows = slice(first, min(end, first + run))
                taken = rows if order is None else order[rows]
                some = data.take(taken)
                labels, given = np.empty(len(some), np.int32), data.space.given(some.rows, rule.centers)
                arguments = some.rows, some.weights, own, given, screen, tracks, float(power), labels
                direct(_sweep, some.rows.itemsize, arguments)(*arguments)
                ids[taken] = labels
        return own.gains if power else own.prices

    (rule.gains if power else rule.prices)[:] = sum(side_by_side(sweep, halves)) / halves
    return ids


def by_gains(
    data: Data, rule: Rule, targets: np.ndarray, power: float, inertia: float, order: np.ndarray | None = None
) -> np.ndarray:
    """Towards the soft rule's rest, where gainᵢ ∝ loadᵢ^power, from counts of `inertia` passes.

    Points that are not shuffled need an `order` that is.
    """
    power = min(power, 24.0)  # beyond which floats overflow, and loads are as good as equal
    loads = resting_loads(rule.gains, targets, power).clip(1e-4, 1e4)  # likewise
    rule.gains[:] = loads**power
    ids = _swept(data, rule, loads, 1 / (inertia * np.maximum(targets, 1e-6)), power, order)
    rule.gains[:] = np.maximum(rule.gains / rule.gains.max(), 1e-24)
    return ids


def by_prices(data: Data, rule: Rule, targets: np.ndarray, pace: float) -> np.ndarray:
    """Towards even loads of shuffled points. A whole share raises a price by `pace` typical costs."""
    some = data.take(np.arange(min(len(data), 256)))
    typical = float(np.median(some.costs(rule.centers, some.labels(rule)))) + np.ptp(rule.prices)
    ids = _swept(data, rule, rule.prices, pace * typical / np.maximum(targets, 1e-6), 0.0, None)
    rule.prices[:] -= rule.prices.min()
    return ids


def flattened(loads: np.ndarray, targets: np.ndarray, goal: float) -> np.ndarray:
    """The loads cut off at the goal, with the excess spread over the rest."""
    loads = loads.clip(1e-6)
    order = np.argsort(loads, kind="stable")
    # With the lightest so many scaled and the others at the goal, each scale is at most the one sought.
    scaled, cut = np.cumsum((loads * targets)[order]), 1 - np.cumsum(targets[order])
    return np.minimum(loads * ((1 - goal * cut) / scaled).max(), goal)


def stiffness(data: Data, rule: Rule, power: float) -> float:
    """The gain of the soft rule's feedback: by how many percent a load falls when its count rises by one."""
    found = data.shortlist(rule, 2)
    own, margins = (
        rule.gains[found.ids[:, 0]] * found.costs[:, 0],
        found.scores(rule, 1) - found.scores(rule, 0),
    )
    # A point has pulled its own centre towards it, which in many dimensions opens a false gap at the border.
    leads = np.abs(margins - 2 * own * len(rule.gains) / len(data)) / np.maximum(own, margins / 50 + 1e-300)
    return power * 0.2 / max(float(np.partition(leads, len(leads) // 5)[len(leads) // 5]), 1e-4)
