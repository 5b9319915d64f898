"""Labels for many points at once: a rough screen, and an exact recheck of whatever it leaves in doubt.

The screen only rules out clusters whose lower bound is above a score that another has reached. So labels are
those of a plain scan, whatever the call's shape or the processor.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stream_wkm.core.assign.bounds import TERMS, weigh
from stream_wkm.core.assign.favourites import FIRST, LEAD, rank, rank_groups, settle
from stream_wkm.core.assign.products import BLOCK
from stream_wkm.core.assign.tiles import TILE, fill_packed_tile, fill_tile, packing_error, place_origin
from stream_wkm.core.geometry.distance import CUSTOM, HAVERSINE, MANHATTAN, Rule, cost
from stream_wkm.core.simd import LANES, PAIRS, aligned
from stream_wkm.jit import driver, index, inline, kernel

PACKED_FROM = 32  # features. With fewer, packing costs more than it saves
MANY = 128  # from so many clusters on, they are ranked in groups
#: Packing is too coarse for clusters that lie close together and far from the rest. Once the recheck has
#: scored more than this share of them, it is left off for the next so many preparations.
TOO_COARSE, REST = 0.04, 32
_NOTES = np.dtype([*TERMS.descr, ("scored", np.int64), ("resting", np.int64)])


class Screen(NamedTuple):
    """Working memory, on which no label depends. One thread uses it at a time."""

    notes: np.ndarray  # (1,) _NOTES
    origin: np.ndarray  # (1, d)
    rough_origin: np.ndarray
    rows: np.ndarray  # (LANES, d), padded: points on their way to being packed
    centers: np.ndarray  # tiles
    tile: np.ndarray  # of points
    bounds: np.ndarray  # (k, TILE), padded to whole blocks
    spots: np.ndarray  # (4, TILE)
    screened: np.ndarray  # (2, k): the prices, and the inverses of the gains, that the bounds are for


def new_screen(k: int, d: int) -> Screen:
    rows, tile = (LANES, d + -d % LANES + LANES), (d + 3, TILE)
    rough = aligned(np.float32, (1, d), rows, (-(-k // TILE), *tile), tile, (k + -k % BLOCK, TILE), (4, TILE))
    return Screen._make([np.zeros(1, _NOTES), np.zeros((1, d)), *rough, np.zeros((2, k))])


@driver
def prepare(points: np.ndarray, rule: Rule, screen: Screen, in_groups: bool) -> None:
    """Give the screen the rule as it is now. Its bounds hold for as long as no score falls."""
    notes, origin, rough_origin, rows, centers = screen[:5]
    terms, k, d, absolute = notes[0], len(rule.gains), points.shape[1], rule.metric == MANHATTAN
    terms.unit, terms.rounding, terms.group, terms.groups = np.nan, 0.0, 1, k
    if rule.metric == CUSTOM or len(points) < 4:
        return
    packed = PAIRS and d >= PACKED_FROM and not absolute and not terms.resting
    terms.resting = max(0, terms.resting - 1)
    terms.unit = place_origin(rule.centers, absolute, points.itemsize == 4, origin, rough_origin)
    terms.error = (2 * (d // LANES + 4 if packed else d) + 12) * 2.0**-23
    terms.rounding = packing_error(d) if packed else 0.0
    terms.slack = terms.gain = terms.inverse = terms.scale = terms.rebate = 0.0
    if in_groups and k >= MANY and not (absolute or packed):
        terms.group, terms.groups = LANES, -(-k // LANES)
    for i in range(k):
        screen.screened[0, i], screen.screened[1, i] = rule.prices[i], 1 / rule.gains[i]
    for n in range(len(centers)):
        if packed:
            fill_packed_tile(rule.centers, n * TILE, origin, rough_origin, terms.unit, rows, centers[n])
        else:
            fill_tile(rule.centers, n * TILE, origin, terms.unit, absolute, centers[n])
        weigh(rule, n * TILE, terms, centers[n])


@driver
def screen_tile(points: np.ndarray, first: int, metric: int, screen: Screen, ids: np.ndarray) -> bool:
    """Bound the scores of a tile of rows from `first`, and write their favourites into `ids`.

    Returns whether all of those are sure to win.
    """
    notes, origin, rough_origin, rows, centers, tile, bounds, spots = screen[:8]
    terms = notes[0]
    if terms.rounding and terms.scored > TILE * (8 + TOO_COARSE * len(bounds)):
        terms.resting = REST
    terms.scored = 0
    if not terms.unit**2 > 0:
        for t in range(len(ids)):
            spots[FIRST, t], spots[LEAD, t], ids[t] = np.inf, np.nan, 0
        return False
    if terms.rounding:
        fill_packed_tile(points, first, origin, rough_origin, terms.unit, rows, tile)
    else:
        fill_tile(points, first, origin, terms.unit, metric == MANHATTAN, tile)
    if terms.group > 1:
        rank_groups(tile, len(ids), centers, bounds, spots)
    else:
        rank(tile, len(ids), centers, metric == MANHATTAN, terms.rounding, bounds, spots)
    return settle(terms, metric == HAVERSINE, tile, spots, ids)


@inline
def area_of(screen: Screen, t: int) -> float:
    """What turns a score into the units of this column's bounds. If none hold, NaN: it rules nothing out."""
    return screen.notes[0].unit ** 2 if screen.spots[FIRST, t] < np.inf else np.nan


@inline
def risen(screen: Screen, i: int, bound: float, area: float, gain: float, price: float) -> float:
    """What a bound on a cluster's score comes to, now that it has this gain and price."""
    before, inverse = screen.screened[0, np.uint64(i)], screen.screened[1, np.uint64(i)]
    return (bound - area * before) * (gain * inverse) + area * price


def rechecker(price_of: Callable[[Rule, Any, int], float]) -> Callable[..., int]:
    """Make the exact recheck for prices that are worked out as needed, by price_of(rule, terms, i)."""

    @inline
    def recheck(
        points: np.ndarray,
        row: int,
        rule: Rule,
        given: np.ndarray,
        terms: Any,
        screen: Screen | None,
        t: int,
        favourite: int,
    ) -> int:
        """The best cluster for the point in column `t` of the last tile. With no screen, by a plain scan."""
        k = groups = len(rule.gains)
        size, area, best, lowest = index(1), np.nan, index(0), np.inf
        if screen is not None:
            size, groups, area = screen.notes[0].group, screen.notes[0].groups, area_of(screen, t)
        first = favourite // size if area > 0 else index(0)
        for turn in range(groups):
            n = first if turn == 0 else turn if turn != first else 0
            if screen is not None:
                bound = screen.bounds[np.uint64(n), np.uint64(t)]
                if bound > area * lowest:
                    continue
                if (
                    size == 1
                    and risen(screen, n, bound, area, rule.gains[n], price_of(rule, terms, n)) > area * lowest
                ):
                    continue
                screen.notes[0].scored += area > 0
            for i in range(n * size, min(k, (n + 1) * size)):
                score = rule.gains[i] * cost(points, row, rule, given, i) + price_of(rule, terms, i)
                if score < lowest or (score == lowest and i < best):
                    best, lowest = i, score
        return best

    return recheck


@inline
def _listed_price(rule: Rule, terms: None, i: int) -> float:
    return rule.prices[i]


recheck = rechecker(_listed_price)


@kernel
def assign(points: np.ndarray, rule: Rule, given: np.ndarray, screen: Screen, ids: np.ndarray) -> None:
    """Write each point's best cluster into `ids`."""
    terms = screen.notes[0]
    for first in range(0, len(points), TILE):
        if first == 0 or (terms.rounding and terms.resting):
            prepare(points, rule, screen, True)
        last = min(first + TILE, len(points))
        if not screen_tile(points, first, rule.metric, screen, ids[first:last]):
            for row in range(first, last):
                if not screen.spots[LEAD, row - first] > 0:
                    ids[row] = recheck(points, row, rule, given, None, screen, row - first, index(ids[row]))
