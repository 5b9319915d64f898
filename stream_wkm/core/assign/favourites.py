"""Each point's lowest bounds: those on its favourite cluster's score, and on all the others'.

A row of `bounds` holds for a *group*: one cluster or, where there are many, LANES of them.
"""

from typing import Any

import numpy as np

from stream_wkm.core.assign.bounds import LARGEST, finish_block
from stream_wkm.core.assign.products import (
    BLOCK,
    block_distances,
    block_packed_products,
    block_products,
    least_product,
)
from stream_wkm.core.assign.tiles import BASE, LENGTH, SCALE, TILE
from stream_wkm.core.simd import LANES, fill_rough, if_less, load_rough, multiply_add, store
from stream_wkm.jit import driver, helper, index, inline

#: The rows of `spots`: each point's favourite cluster, its two lowest bounds, and by how much the
#: favourite's score is sure to be the lowest.
FAVOURITE, FIRST, SECOND, LEAD = range(4)
#: Vectors of the first three. The favourite is counted back from the last row placed, to spare a register.
Ranks = tuple[float, float, float]


@inline
def _least(a: float, b: float) -> float:
    return if_less(a, b, a, b)


@inline
def _unplaced() -> Ranks:
    return fill_rough(0.0), fill_rough(np.inf), fill_rough(np.inf)


@inline
def _place(bounds: np.ndarray, at: int, rows: int, ranks: Ranks) -> Ranks:
    favourite, first, second = ranks
    favourite = favourite - rows
    for n in range(rows):
        bound = load_rough(bounds, at + n * TILE)
        second = _least(if_less(bound, first, first, bound), second)
        favourite, first = if_less(bound, first, n - rows, favourite), _least(bound, first)
    return favourite, first, second


@inline
def _record(tile: np.ndarray, t: int, rows: int, left: Ranks, right: Ranks, spots: np.ndarray) -> None:
    for at, (favourite, first, second) in ((t, left), (t + LANES, right)):
        lengths = load_rough(tile, (len(tile) - 3 + LENGTH) * TILE + at)
        store(spots, FAVOURITE * TILE + at, favourite + rows)
        store(spots, FIRST * TILE + at, if_less(lengths, LARGEST, first, np.inf))
        store(spots, SECOND * TILE + at, second)


@helper
def rank(
    tile: np.ndarray,
    count: int,
    centers: np.ndarray,
    absolute: bool,
    rounding: float,
    bounds: np.ndarray,
    spots: np.ndarray,
) -> None:
    """Fill in `bounds` and `spots`, for two vectors of points at a time. FIRST is infinite if none holds."""
    d, rows = len(tile) - 3, index(BLOCK)
    for t in range(0, count, 2 * LANES):
        left = right = _unplaced()
        if absolute or rounding:
            for i in range(0, len(bounds), BLOCK):
                block, at = i // TILE * tile.size + i % TILE, i * TILE + t
                if absolute:
                    block_distances(tile, t, centers, block, d, bounds, at)
                else:
                    block_packed_products(tile, t, centers, block, (d + 1) // 2, bounds, at)
                for side in (0, LANES):
                    finish_block(tile, t + side, centers, i, rounding, bounds)
                left, right = _place(bounds, at, rows, left), _place(bounds, at + LANES, rows, right)
        else:  # a loop of its own, so that the bounds stay in registers
            for i in range(0, len(bounds), BLOCK):
                block, at = i // TILE * tile.size + i % TILE, i * TILE + t
                block_products(tile, t, centers, block, d + 1, bounds, at)
                left, right = _place(bounds, at, rows, left), _place(bounds, at + LANES, rows, right)
        _record(tile, t, len(bounds), left, right, spots)


@helper
def rank_groups(
    tile: np.ndarray, count: int, centers: np.ndarray, bounds: np.ndarray, spots: np.ndarray
) -> None:
    """Like `rank`, for plain tiles and groups of LANES. Those leave the last rows of `bounds` spare."""
    d, one = len(tile) - 3, index(1)
    for t in range(0, count, 2 * LANES):
        left = right = _unplaced()
        at = t
        for n in range(len(centers)):
            for block in range(n * tile.size, n * tile.size + TILE, LANES):
                least_product(tile, t, centers, block, d + 1, bounds, at)
                least_product(tile, t, centers, block + BLOCK, d + 1, bounds, at + TILE)
                for side in (at, at + LANES):
                    store(bounds, side, _least(load_rough(bounds, side + TILE), load_rough(bounds, side)))
                left, right = _place(bounds, at, one, left), _place(bounds, at + LANES, one, right)
                at += TILE
        _record(tile, t, at // TILE, left, right, spots)
    _open_groups(tile, count, centers, bounds[-LANES:], spots)


@driver
def _open_groups(
    tile: np.ndarray, count: int, centers: np.ndarray, spare: np.ndarray, spots: np.ndarray
) -> None:
    """Turn each point's favourite group into its favourite cluster, by working out those bounds again."""
    d, values = len(tile) - 3, spare.flat
    for t in range(count):
        start = index(np.uint32(spots[FAVOURITE, t])) * LANES
        at = start // TILE * tile.size + start % TILE
        sums = load_rough(centers, at + (d + BASE) * TILE)
        for j in range(d + 1):
            sums = multiply_add(load_rough(centers, at + j * TILE), tile[np.uint64(j), np.uint64(t)], sums)
        store(spare, t * LANES, sums)
    for t in range(np.uint64(count)):
        favourite, first, second = np.uint64(0), np.float32(np.inf), spots[SECOND, t]
        for n in range(np.uint64(LANES)):
            bound = values[t * np.uint64(LANES) + n]
            loser = first if bound < first else bound
            favourite = np.uint64(n) if bound < first else favourite
            first, second = bound if bound < first else first, loser if loser < second else second
        spots[FAVOURITE, t], spots[SECOND, t] = spots[FAVOURITE, t] * LANES + np.int32(favourite), second


@inline
def settle(terms: Any, arcs: bool, tile: np.ndarray, spots: np.ndarray, ids: np.ndarray) -> bool:
    """Give each point its favourite and lead. Returns whether no error could have hidden a better one."""
    slack, weight = np.float32(2 * terms.slack), np.float32(2 * terms.error * terms.gain)
    cross = np.float32(2 * terms.rounding * terms.scale)
    curve = np.float32(terms.inverse / (terms.unit * terms.unit) if arcs else 0.0)
    rebate = np.float32(terms.rebate)
    lengths, scales, settled = tile[LENGTH - 3], tile[SCALE - 3], True
    for t in range(len(ids)):
        highest = spots[FIRST, t] + slack + weight * lengths[t] + cross * scales[t]
        # On the globe the bounds are of squared chords. The squared arc is longer by at most this part.
        chord = (highest + rebate) * curve
        excess = chord * (np.float32(0.0834) + chord * (np.float32(0.0112) + chord * np.float32(0.015)))
        lead = spots[SECOND, t] - (highest + (highest + rebate) * excess)
        ids[t], spots[LEAD, t] = np.int32(spots[FAVOURITE, t]), lead
        settled &= lead > 0
    return settled
