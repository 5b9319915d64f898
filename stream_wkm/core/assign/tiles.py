"""Points and centres as the screen holds them: in tiles of float32, with a column for each.

They are measured from an origin among the centres, in a unit of their spread, which keeps few bits useful far
from zero. Wide ones are *packed*: stretched to a length of RADIUS and rounded to 16-bit integers, two to an
element, which a processor multiplies twice as fast.
"""

import math
from typing import Any

import numpy as np

from stream_wkm.core.geometry.distance import norm
from stream_wkm.core.simd import (
    EXACT_LANES,
    LANES,
    fill_exact,
    fill_rough,
    load_exact,
    load_rough,
    multiply_add,
    store,
    store_rounded,
    total,
)
from stream_wkm.core.transpose import copy_turned, store_turned
from stream_wkm.jit import helper, index, inline

TILE = 32  # columns
#: A tile's rows after its d features: squared lengths, room for a constant, and what undoes the stretching.
LENGTH, BASE, SCALE = range(3)
RADIUS = 32_600.0  # with its rounding, it fits 16 bits at any width, so a product of two fits 32


@inline
def packing_error(d: int) -> float:
    """The most by which rounding can change the product of two packed columns."""
    rounding = 0.503 * math.sqrt(d)
    return rounding * (2.0 * RADIUS + rounding)


@helper
def place_origin(
    centers: np.ndarray, absolute: bool, single: bool, origin: np.ndarray, rough_origin: np.ndarray
) -> float:
    """Write the origin, and return the unit. For `single` points, both are exact in float32."""
    k, d = centers.shape
    some, first = min(k, 8), index(0)
    for j in range(d):
        origin[0, j] = 0.0
    for i in range(some):
        for j in range(np.uint64(d)):
            origin[0, j] += centers[i, j] * (1.0 / some)
    if single:
        for j in range(d):
            origin[0, j] = rough_origin[0, j] = np.float32(origin[0, j])
    spread = norm(centers, first, origin, first, absolute) + norm(centers, k - 1, origin, first, absolute)
    unit = 1.0 / math.sqrt(spread) if spread > 1e-200 else 1.0
    return np.float64(np.float32(unit)) if single else unit


@inline
def _gather(points: np.ndarray, row: int, j: int, zero: float, unit: float) -> float:
    return (load_exact(points, min(row, len(points) - 1) * points.shape[1] + j) - zero) * unit


@helper
def fill_tile(
    points: np.ndarray, start: int, origin: np.ndarray, unit: float, absolute: bool, tile: np.ndarray
) -> None:
    """Write the rows from `start` as the columns of a tile. Lengths are Manhattan if `absolute`."""
    count, d = min(TILE, len(points) - start), points.shape[1]
    if d < EXACT_LANES:
        for j in range(d):
            for t in range(np.uint64(count)):
                tile[j, t] = (points[np.uint64(start) + t, j] - origin[0, j]) * unit
    else:
        for t in range(0, count, EXACT_LANES):
            for step in range(0, d, EXACT_LANES):
                j, row = min(step, d - EXACT_LANES), start + t
                zero = load_exact(origin, j)
                square = (
                    _gather(points, row, j, zero, unit),
                    _gather(points, row + 1, j, zero, unit),
                    _gather(points, row + 2, j, zero, unit),
                    _gather(points, row + 3, j, zero, unit),
                    _gather(points, row + 4, j, zero, unit),
                    _gather(points, row + 5, j, zero, unit),
                    _gather(points, row + 6, j, zero, unit),
                    _gather(points, row + 7, j, zero, unit),
                )
                store_turned(tile, j * TILE + t, TILE, square)
    for t in range(0, count, LANES):
        sums = fill_rough(0.0)
        for j in range(d):
            x = load_rough(tile, j * TILE + t)
            sums = sums + abs(x) if absolute else multiply_add(x, x, sums)
        store(tile, (d + LENGTH) * TILE + t, sums * sums if absolute else sums)
        store(tile, (d + SCALE) * TILE + t, fill_rough(1.0))


def _shifter(lanes: int, load: Any, fill: Any) -> Any:
    @inline
    def shift(
        points: np.ndarray, row: int, origin: np.ndarray, unit: float, rows: np.ndarray, slot: int
    ) -> float:
        """Write a point into one of the `rows`. Returns its squared length."""
        d = points.shape[1]
        sums, others = fill(0.0), fill(0.0)  # they take turns, so that neither waits for its last sum
        for j in range(0, d - lanes + 1, lanes):
            values = (load(points, row * d + j) - load(origin, j)) * unit
            store(rows, slot * rows.shape[1] + j, values)
            sums, others = others, multiply_add(values, values, sums)
        length = total(sums + others)
        for j in range(np.uint64(d - d % lanes), np.uint64(d)):
            value = (points[np.uint64(row), j] - origin[0, j]) * unit
            rows[np.uint64(slot), j] = value
            length += value * value
        return length

    return shift


_shift_exact = _shifter(EXACT_LANES, load_exact, fill_exact)
_shift_rough = _shifter(LANES, load_rough, fill_rough)


@helper
def fill_packed_tile(
    points: np.ndarray,
    start: int,
    origin: np.ndarray,
    rough_origin: np.ndarray,
    unit: float,
    rows: np.ndarray,
    tile: np.ndarray,
) -> None:
    """Like `fill_tile`. `rows` is room for LANES points, padded to whole vectors."""
    count, d, width = min(TILE, len(points) - start), points.shape[1], rows.shape[1]
    for first in range(0, count, LANES):
        slots = min(LANES, count - first)
        for slot in range(slots):
            t = first + slot
            if points.itemsize == 4:
                length = _shift_rough(points, start + t, rough_origin, np.float32(unit), rows, slot)
            else:
                length = _shift_exact(points, start + t, origin, unit, rows, slot)
            tile[d + LENGTH, t], tile[d + SCALE, t] = length, math.sqrt(max(length, 1e-30)) * (1 / RADIUS)
        for slot in range(slots):  # each into its own first half
            stretch, at = np.float32(1.0) / tile[d + SCALE, first + slot], slot * width
            for j in range(0, d, LANES):
                store_rounded(rows, at + j // 2, load_rough(rows, at + j) * stretch)
        for j in range(0, (d + 1) // 2, LANES):
            copy_turned(tile, j * TILE + first, TILE, rows, j, width)
