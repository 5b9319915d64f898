"""Lower bounds on the scores of a tile of points, which allow for the worst that rounding can do."""

from typing import Any

import numpy as np

from stream_wkm.core.assign.products import BLOCK
from stream_wkm.core.assign.tiles import BASE, LENGTH, SCALE, TILE
from stream_wkm.core.geometry.distance import MANHATTAN, Rule
from stream_wkm.core.simd import LANES, load_rough, multiply_add, store
from stream_wkm.jit import helper, inline

#: What is known of the centres' tiles as a whole.
TERMS = np.dtype(
    [
        ("unit", float),  # NaN if they bound nothing
        ("error", float),  # the part of the squared lengths by which float32 may miss a score
        ("rounding", float),  # the error of a packed product; 0 if the tiles are not packed
        ("group", np.int64),  # clusters to a row of bounds
        ("groups", np.int64),
        # The largest of any centre.
        ("slack", float),  # what was taken off its bounds
        ("gain", float),
        ("inverse", float),  # of the gain
        ("scale", float),
        ("rebate", float),  # how far its price is below 0
    ]
)

LARGEST = 1e30  # a squared length beyond this gets no bound, since float32 might overflow


@helper
def weigh(rule: Rule, start: int, terms: Any, tile: np.ndarray) -> None:
    """Put gains, prices and the allowance for error into the tile of the centres from `start`.

    A bound is then product·SCALE + the point's length·LENGTH + BASE. Plain tiles have the SCALE built in.
    """
    (k, d), absolute = rule.centers.shape, rule.metric == MANHATTAN
    error, area, count = terms.error, terms.unit * terms.unit, min(TILE, k - start)
    most_slack, most_gain, most_inverse, most_scale = terms.slack, terms.gain, terms.inverse, terms.scale
    most_rebate = terms.rebate
    share = 0.0 if absolute else 1.0  # a Manhattan product is the whole cost, and needs no lengths added
    for t in range(np.uint64(count)):
        gain, price = rule.gains[np.uint64(start) + t], rule.prices[np.uint64(start) + t] * area
        length, scale = tile[d + LENGTH, t], tile[d + SCALE, t] * gain * (1.0 if absolute else -2.0)
        slack = error * (gain * length + abs(price)) + 1e-28
        base = share * gain * length + price - slack
        most_inverse, most_rebate = max(most_inverse, 1 / gain), max(most_rebate, -price)
        if not gain * LARGEST > 1 or not length + abs(price) < LARGEST:  # no point can rule this centre out
            gain, base, scale, slack = 0.0, -np.inf, 0.0, np.inf
            for j in range(d):
                tile[j, t] = 0.0
        tile[d + LENGTH, t], tile[d + BASE, t], tile[d + SCALE, t] = gain * (share - error), base, scale
        most_slack, most_gain = max(most_slack, slack), max(most_gain, gain)
        most_scale = max(most_scale, -scale)
    terms.slack, terms.gain, terms.inverse, terms.scale = most_slack, most_gain, most_inverse, most_scale
    terms.rebate = most_rebate
    for t in range(count, TILE):
        tile[d + BASE, t] = np.inf
    if not (absolute or terms.rounding):
        for t in range(0, count, LANES):
            scales = load_rough(tile, (d + SCALE) * TILE + t)
            for j in range(d):
                store(tile, j * TILE + t, load_rough(tile, j * TILE + t) * scales)


@inline
def finish_block(
    tile: np.ndarray, t: int, centers: np.ndarray, i: int, rounding: float, bounds: np.ndarray
) -> None:
    """Turn one vector's products with a block into bounds, where the centres do not have that built in."""
    d, n = len(tile) - 3, np.uint64(i // TILE)
    lengths, scales = load_rough(tile, (d + LENGTH) * TILE + t), load_rough(tile, (d + SCALE) * TILE + t)
    for row in range(i, i + BLOCK):
        column = np.uint64(row) % np.uint64(TILE)
        rest = multiply_add(lengths, centers[n, d + LENGTH, column], centers[n, d + BASE, column])
        product = (load_rough(bounds, row * TILE + t) + rounding) * scales
        store(bounds, row * TILE + t, multiply_add(product, centers[n, d + SCALE, column], rest))
