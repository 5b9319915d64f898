"""Each point's best few clusters, in order, with their exact costs."""

import numpy as np

from stream_wkm.core.assign.favourites import FIRST, LEAD, SECOND
from stream_wkm.core.assign.screen import Screen, area_of, prepare, screen_tile
from stream_wkm.core.assign.tiles import TILE
from stream_wkm.core.geometry.distance import HAVERSINE, Rule, cost
from stream_wkm.core.simd import LANES, any_less, fill_rough, if_less, load_rough, store, tagged
from stream_wkm.jit import helper, index, inline, kernel

_LARGEST = 3e38  # in float32, even with a tag in its low bits


@inline
def _sink(queue: np.ndarray, at: int, value: float) -> float:
    """Keep the lower of a place's vector and this one, and give back the higher."""
    held = load_rough(queue, at)
    store(queue, at, if_less(value, held, value, held))
    return if_less(held, value, value, held)


@helper
def _queue_up(bounds: np.ndarray, k: int, count: int, mask: int, queue: np.ndarray) -> None:
    """Sort each column's lowest bounds into `queue`, each with its cluster in the low bits."""
    for t in range(0, count, LANES):
        for place in range(len(queue)):
            store(queue, place * TILE + t, fill_rough(np.inf))
    for i in range(k):
        for t in range(0, count, LANES):
            bound = load_rough(bounds, i * TILE + t)
            bound = if_less(bound, _LARGEST, bound, _LARGEST)
            bound = tagged(if_less(bound, -_LARGEST, -_LARGEST, bound), mask, i)
            # Early on most clusters enter some lane's queue, and a test would cost more than it saves.
            if i < LANES * len(queue) or any_less(bound, load_rough(queue, (len(queue) - 1) * TILE + t)):
                for place in range(len(queue)):
                    bound = _sink(queue, place * TILE + t, bound)


@inline
def _enter(ids: np.ndarray, costs: np.ndarray, scores: np.ndarray, i: int, c: float, score: float) -> None:
    """Put a cluster in its place on a list that is as long as `scores`, if it has one."""
    place = len(scores)
    while place and (score < scores[place - 1] or (score == scores[place - 1] and i < ids[place - 1])):
        place -= 1
        if place + 1 < len(scores):
            ids[place + 1], costs[place + 1], scores[place + 1] = ids[place], costs[place], scores[place]
    if place < len(scores):
        ids[place], costs[place], scores[place] = i, c, score


@inline
def _among(ids: np.ndarray, count: int, i: int) -> bool:
    found = False
    for place in range(count):
        found |= ids[place] == i
    return found


@kernel
def fill_shortlists(
    points: np.ndarray,
    rule: Rule,
    given: np.ndarray,
    screen: Screen,
    queue: np.ndarray,
    scores: np.ndarray,
    ids: np.ndarray,
    costs: np.ndarray,
    costed: bool,
) -> None:
    """Write the best m clusters and their costs into the first columns of `ids` and `costs`.

    `scores`, (m,), and `queue`, float32 (over m, TILE), are working memory. Further columns of `ids` name
    clusters to cost as well, or -1, which they become if the cluster is already listed. Unless
    `costed`, a cost is NaN wherever the bounds alone settle the order.
    """
    k, m, terms, tags = len(rule.gains), len(scores), screen.notes[0], queue.view(np.int32)
    mask, spots = index(1), screen.spots
    while mask < k:
        mask = 2 * mask + 1
    blur = (mask + 1) * 2.0**-22  # the part of a bound that its tag may have changed
    for first in range(0, len(points), TILE):
        if first == 0 or (terms.rounding and terms.resting):
            prepare(points, rule, screen, False)
        count = min(TILE, len(points) - first)
        screen_tile(points, first, rule.metric, screen, tags[0, :count])
        _queue_up(screen.bounds, k, count, mask, queue)
        for t in range(count):
            row, area = first + t, area_of(screen, t)
            best, own = ids[row], costs[row]
            for place in range(m):
                scores[place], best[place] = np.inf, -1
            # The queue usually shows that no other cluster can make the list. If not, all are looked at.
            queued = min(k, len(queue)) if area > 0 else 0
            # No score is further above its bound than the favourite's may be. On the globe, some are.
            band, clear = np.inf, True
            if not costed and rule.metric != HAVERSINE:
                band = (spots[SECOND, t] - spots[FIRST, t]) * (1 + 1e-6) - spots[LEAD, t]
                band += 2 * blur * max(abs(queue[0, t]), abs(queue[max(queued, 1) - 1, t]), band) + 1e-37
            for turn in range(queued + k * (queued < k)):
                if turn < queued:
                    i, bound = tags[turn, t] & mask, queue[turn, t]
                    if bound - abs(bound) * blur - 1e-37 > area * scores[m - 1]:
                        break
                    after_gap, clear = clear, turn + 1 < queued and queue[turn + 1, t] - bound > band
                    if after_gap and clear:
                        _enter(best, own, scores, i, np.nan, bound / area)
                        continue
                else:
                    i = turn - queued
                    if screen.bounds[i, t] > area * scores[m - 1] or _among(best, m, i):
                        continue
                terms.scored += area > 0 and turn >= m
                c = cost(points, row, rule, given, i)
                _enter(best, own, scores, i, c, rule.gains[i] * c + rule.prices[i])
            for place in range(m, len(best)):
                if best[place] < 0 or _among(best, place, best[place]):
                    best[place], own[place] = -1, np.inf
                else:
                    own[place] = cost(points, row, rule, given, index(best[place]))
