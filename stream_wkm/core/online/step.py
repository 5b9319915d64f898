"""The online step: label an event, add it to the open mini-batch, and close the batch when it is full."""

from typing import Any

import numpy as np

from stream_wkm.core.assign.favourites import LEAD
from stream_wkm.core.assign.screen import Screen, area_of, prepare, recheck, rechecker, screen_tile
from stream_wkm.core.assign.tiles import TILE
from stream_wkm.core.balance.backlog import Backlog, count, least_pressure, pressure, relief_for, settle
from stream_wkm.core.balance.cap import Cap, drain, emptiest, is_full, pour
from stream_wkm.core.balance.loads import update_factors
from stream_wkm.core.balance.window import advance
from stream_wkm.core.geometry.distance import Rule, is_outlier, move_center, pull, spread_cost
from stream_wkm.core.online.parts import OPEN, RECENT, Parts
from stream_wkm.core.online.sample import offer
from stream_wkm.core.params import MIN_WEIGHT
from stream_wkm.jit import driver, helper, index, inline, kernel

SEGMENT = 1024  # the most rows that are screened under one preparation


@kernel
def close_batch(parts: Parts) -> None:
    """Fold the open mini-batch into the counts, centres, scaling factors and prices."""
    pace, clock, rule = parts.pace[0], parts.window.clock[0], parts.rule
    halvings = (clock.now - clock.batch if pace.by_time else pace.open) / pace.half_life
    decay, weight = 2.0 ** -min(halvings, 300.0), 0.0
    for batch in parts.tallies[OPEN]:
        weight += batch.received
    for i in range(len(parts.loads)):
        c, batch, recent = parts.loads[i], parts.tallies[OPEN, i], parts.tallies[RECENT, i]
        c.count = decay * c.count + batch.mass
        c.received = decay * c.received + batch.received
        c.owed = decay * c.owed + c.target * weight
        if batch.mass > 0:
            move_center(rule, i, parts.sums, c.count)
        recent.mass, batch.mass = recent.mass + batch.mass, 0.0
        recent.received, batch.received = recent.received + batch.received, 0.0
        recent.squares, batch.squares = recent.squares + batch.squares, 0.0
        recent.scatter, batch.scatter = recent.scatter + batch.scatter, 0.0
        recent.strays, batch.strays = recent.strays + batch.strays, 0.0
        recent.outlying, batch.outlying = recent.outlying + batch.outlying, 0.0
        recent.outliers, batch.outliers = recent.outliers + batch.outliers, 0.0
    if not pace.exact:
        update_factors(parts.loads, rule, pace.alpha, pace.beta)
    if parts.backlog.terms[0].goal:
        settle(parts.backlog, rule.prices, pace.open, decay)
    if parts.cap.terms[0].limit:
        drain(parts.cap)
    sample = parts.sample.terms[0]
    sample.weight = decay * max(0.0, sample.weight - weight) + weight
    pace.age, pace.halvings, pace.peak = (
        decay * pace.age + pace.open,
        pace.halvings + halvings,
        decay * pace.peak,
    )
    pace.open, clock.batch = 0, clock.now


@helper
def _seed(rule: Rule, pace: Any, points: np.ndarray, row: int) -> int:
    """Make the point the next centre, unless it is one already. Returns its cluster."""
    centers, d = rule.centers, points.shape[1]
    for i in range(pace.seeded):
        j = 0
        while j < d and not abs(points[row, j] - centers[i, j]) > 0:
            j += 1
        if j == d:
            return i
    new = pace.seeded
    # Centres yet to be placed wait on the first point, where a tie keeps them from winning.
    for i in range(new, new + 1 if new else len(centers)):
        for j in range(d):
            centers[i, j] = points[row, j] if points[row, j] == points[row, j] else centers[0, j]
    pace.seeded += 1
    return new


@inline
def _pressed_price(rule: Rule, terms: tuple[Backlog, Cap, bool], i: int) -> float:
    backlog, cap, with_room = terms
    if with_room and is_full(cap, i):
        return np.inf
    return rule.prices[i] + pressure(backlog, i) if backlog.terms[0].goal else rule.prices[i]


_recheck = rechecker(_pressed_price)


@helper
def _choose(
    points: np.ndarray,
    row: int,
    rule: Rule,
    given: np.ndarray,
    terms: tuple[Backlog, Cap, bool],
    screen: Screen | None,
    t: int,
    favourite: int,
) -> int:
    return _recheck(points, row, rule, given, terms, screen, t, favourite)


@helper
def _home(points: np.ndarray, row: int, rule: Rule, given: np.ndarray) -> int:
    return recheck(points, row, rule, given, None, None, index(0), index(0))


@inline
def teach(
    points: np.ndarray,
    row: int,
    centers: np.ndarray,
    i: int,
    w: float,
    cost: float,
    stray: bool,
    tally: Any,
    sums: np.ndarray,
) -> None:
    """Add an event to its cluster's tally and sum. An outlier, whose cost is NaN, pulls on no centre."""
    tally.mass += w
    tally.squares += w * w
    if stray:
        tally.strays += w
    if cost == cost:
        tally.scatter += w * cost
        pull(points, row, centers, i, w, sums)
    else:
        tally.outlying += w
        tally.outliers += 1.0


@driver
def _learn_tile(
    parts: Parts,
    screen: Screen | None,
    floors: np.ndarray,
    left: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    given: np.ndarray,
    ids: np.ndarray,
    first: int,
    last: int,
) -> None:
    """`ids` comes with the screen's favourites, which it chose as if prices were at their `floors`."""
    rule, backlog, cap, pace = parts.rule, parts.backlog, parts.cap, parts.pace[0]
    terms, tallies, seeding = backlog.terms[0], parts.tallies[OPEN], pace.seeded < len(parts.loads)
    pressed, windowed, capped = terms.goal > 0, terms.windowed, cap.terms[0].limit > 0
    usual, far, heaviest, event = pace.usual, pace.far, pace.heaviest, pace.events
    for row in range(first, last):
        t, i, sure = row - first, index(0), False
        true = weights[np.uint64(row)] if len(weights) else 1.0
        if windowed:
            terms.left = left[t]
        if screen is not None:
            i, lead = index(np.uint32(ids[np.uint64(row)])), screen.spots[LEAD, np.uint64(t)]
            sure = lead > 0
            if pressed:
                sure = lead > (rule.prices[i] + pressure(backlog, i) - floors[i]) * area_of(screen, t)
        if seeding and true >= MIN_WEIGHT:
            i = _seed(rule, pace, points, row)
        elif not sure:
            i = _choose(points, row, rule, given, (backlog, cap, False), screen, t, i)
        label = i
        if true >= MIN_WEIGHT:
            w, cost = min(true, heaviest), spread_cost(points, row, rule, given, i)
            if cost > far and is_outlier(points, row, rule, given, far):
                label = i = relief_for(backlog, i)
                cost = np.nan
            if capped:
                if is_full(cap, i):
                    label = _choose(points, row, rule, given, (backlog, cap, True), screen, t, i)
                    label = emptiest(cap) if is_full(cap, label) else label
                    cap.terms[0].diverted += label != i
                pour(cap, label, parts.loads[np.uint64(label)].target, true)
            if pressed:  # under a cap alone, prices answer to the demand, so that it need not divert
                count(backlog, label if terms.even else i, w)
            if windowed:
                parts.window.given[np.uint64(label)].open += true
            # An event that is sent far away teaches its own cluster, or it would drag centres about. It is
            # a stray, and so a sign of drift, only if it is far from that one too.
            stray = not cost <= usual
            if pressed and cost > 2.0 * usual:
                i = _home(points, row, rule, given)
                stray = spread_cost(points, row, rule, given, i) > usual
            teach(points, row, rule.centers, i, w, cost, stray, tallies[np.uint64(i)], parts.sums)
            tallies[np.uint64(label)].received += w
            pace.peak = max(pace.peak, true)
            offer(parts.sample, points, row, w, event + t, rule.centers[i])
        ids[np.uint64(row)] = label
    pace.events += last - first
    pace.open += last - first


@driver
def _find_floors(parts: Parts, weight: float, left: np.ndarray, floors: np.ndarray) -> None:
    """The lowest that each price and pressure together can be, during events of this weight."""
    fewest, most = np.inf, 0.0
    for expected in left[: len(left) * parts.backlog.terms[0].windowed]:
        fewest, most = min(fewest, expected), max(most, expected)
    for i in range(len(floors)):
        floors[i] = parts.rule.prices[i] + least_pressure(parts.backlog, i, weight, fewest, most)


@kernel
def learn_rows(
    parts: Parts,
    screen: Screen | None,
    scratch: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    given: np.ndarray,
    ids: np.ndarray,
) -> int:
    """Label and learn rows until they end or the model needs attention. Returns how many it took.

    `scratch` is (k + SEGMENT,). With no screen, every event is scanned, which is best for a few.
    """
    pace, rule, k, row = parts.pace[0], parts.rule, len(parts.loads), index(0)
    pressed, floors, left = parts.backlog.terms[0].goal > 0, scratch[:k], scratch[k:]
    while True:
        if pace.open >= pace.period:
            close_batch(parts)
        room = 1 if pace.seeded < k else min(SEGMENT, pace.period - pace.open)
        stop = min(len(points), row + min(room, pace.due - pace.events))
        stop = advance(parts.window.clock, times, row, stop, pace.events, left)
        if stop <= row:
            return row
        if screen is not None:
            if pressed:
                weight = 0.0 if len(weights) else float(stop - row)
                for w in weights[row:stop]:
                    weight += min(w, pace.heaviest)
                _find_floors(parts, weight, left[: stop - row], floors)
            lowest = Rule(rule.centers, rule.gains, floors if pressed else rule.prices, rule.metric)
            prepare(points[row:stop], lowest, screen, True)
        for first in range(row, stop, TILE):
            last = min(first + TILE, stop)
            if screen is not None:
                screen_tile(points, first, rule.metric, screen, ids[first:last])
            _learn_tile(parts, screen, floors, left[first - row :], points, weights, given, ids, first, last)
        row = stop
