"""The exact cost of giving a point to a cluster, and the rule that picks the cluster.

    label(x) = argminᵢ gainᵢ · cost(x, μᵢ) + priceᵢ

Cost is squared distance, so the published rule is gain = s² with no prices. Exact balance is prices with
equal gains. A NaN in a point is a missing feature, and adds nothing to any cost.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_wkm.core.simd import EXACT_LANES, fill_exact, known, load_exact, store, total
from stream_wkm.jit import helper, index, inline, kernel

# COSINE and HAVERSINE points are unit vectors. CUSTOM costs are worked out in Python and handed in.
EUCLIDEAN, HAVERSINE, COSINE, MANHATTAN, CUSTOM = range(5)


class Rule(NamedTuple):
    """All that decides a label."""

    centers: np.ndarray  # (k, d)
    gains: np.ndarray  # (k,)
    prices: np.ndarray  # (k,)
    metric: int

    def take(self, ids: np.ndarray) -> Rule:
        """A copy with these clusters alone."""
        return Rule(self.centers[ids], self.gains[ids], self.prices[ids], self.metric)


@inline
def norm(points: np.ndarray, row: int, centers: np.ndarray, i: int, absolute: bool) -> float:
    """The squared length of points[row] − centers[i]: Euclidean, or Manhattan if `absolute`."""
    d = centers.shape[1]
    whole = d - d % EXACT_LANES
    length = 0.0
    if whole:
        lanes = fill_exact(0.0)
        for j in range(0, whole, EXACT_LANES):
            gaps = known(load_exact(points, row * d + j) - load_exact(centers, i * d + j))
            lanes = lanes + (abs(gaps) if absolute else gaps * gaps)
        length = total(lanes)
    for j in range(np.uint64(whole), np.uint64(d)):
        gap = points[np.uint64(row), j] - centers[np.uint64(i), j]
        if gap == gap:
            length += abs(gap) if absolute else gap * gap
    return length * length if absolute else length


@inline
def pull(points: np.ndarray, row: int, centers: np.ndarray, i: int, w: float, sums: np.ndarray) -> None:
    """Add w · (points[row] − centers[i]) to sums[i]."""
    d = centers.shape[1]
    whole = d - d % EXACT_LANES
    for j in range(0, whole, EXACT_LANES):
        gaps = known(load_exact(points, row * d + j) - load_exact(centers, i * d + j))
        store(sums, i * d + j, load_exact(sums, i * d + j) + gaps * w)
    for j in range(np.uint64(whole), np.uint64(d)):
        gap = points[np.uint64(row), j] - centers[np.uint64(i), j]
        if gap == gap:
            sums[np.uint64(i), j] += gap * w


@inline
def squared_length(points: np.ndarray, row: int) -> float:
    d = points.shape[1]
    whole = d - d % EXACT_LANES
    lanes = fill_exact(0.0)
    for j in range(0, whole, EXACT_LANES):
        lanes = lanes + load_exact(points, row * d + j) * load_exact(points, row * d + j)
    length = total(lanes) if whole else 0.0
    for j in range(whole, d):
        length += points[row, j] * points[row, j]
    return length


@helper
def move_center(rule: Rule, i: int, sums: np.ndarray, weight: float) -> None:
    """μ ← μ + sum / weight, back onto the sphere where the metric lives there. Clears the sum."""
    center, shift = rule.centers[i], sums[i]
    if rule.metric != HAVERSINE and rule.metric != COSINE:
        for j in range(len(center)):
            center[j], shift[j] = center[j] + shift[j] / weight, 0.0
        return
    for j in range(len(center)):
        shift[j] = center[j] + shift[j] / weight
    scale = 1.0 / np.sqrt(squared_length(sums, i))
    for j in range(len(center)):  # opposite points have no mean direction, so then the centre stays
        center[j], shift[j] = shift[j] * scale if scale < 1e12 else center[j], 0.0


@inline
def spread_cost(points: np.ndarray, row: int, rule: Rule, given: np.ndarray, i: int) -> float:
    """The cost as distortion counts it: on the globe, by the chord. `given` is (n, k) CUSTOM costs."""
    if rule.metric == CUSTOM:
        return given[row, i]
    return norm(points, row, rule.centers, i, rule.metric == MANHATTAN)


@inline
def cost(points: np.ndarray, row: int, rule: Rule, given: np.ndarray, i: int) -> float:
    """The cost as the rule counts it."""
    length = spread_cost(points, row, rule, given, i)
    if rule.metric == HAVERSINE:
        angle = 2.0 * math.asin(min(1.0, 0.5 * math.sqrt(length)))
        return angle * angle
    return length


@helper
def is_outlier(points: np.ndarray, row: int, rule: Rule, given: np.ndarray, far: float) -> bool:
    """Whether the point is far from every centre, and not only from the one that balance chose."""
    for i in range(len(rule.gains)):  # noqa: SIM110 - numba has no generators
        if spread_cost(points, row, rule, given, i) <= far:
            return False
    return True


@kernel
def fill_own_costs(
    points: np.ndarray, centers: np.ndarray, metric: int, ids: np.ndarray, costs: np.ndarray
) -> None:
    """Write the cost of every point to the centre of its own cluster into `costs`, (n,)."""
    for row in range(len(points)):
        costs[row] = norm(points, row, centers, index(ids[row]), metric == MANHATTAN)


@kernel
def fill_costs(
    points: np.ndarray, centers: np.ndarray, columns: np.ndarray, metric: int, costs: np.ndarray
) -> None:
    """Write the cost of every point to every centre into `costs`, (n, k).

    `columns` is empty, or the centres transposed. That has narrow Euclidean costs summed a vector at a time.
    """
    k = len(centers)
    for row in range(len(points)):
        if not len(columns):
            for i in range(k):
                costs[row, i] = norm(points, row, centers, i, metric == MANHATTAN)
            continue
        for step in range(0, k, EXACT_LANES):
            i, lanes = min(step, k - EXACT_LANES), fill_exact(0.0)
            for j in range(len(columns)):
                gaps = known(load_exact(columns, j * k + i) - points[row, j])
                lanes = lanes + gaps * gaps
            store(costs, row * k + i, lanes)
