"""Batch iterations on a fixed set of weighted points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stream_wkm.core import transport
from stream_wkm.core.distance import HAVERSINE, Rule, norm
from stream_wkm.core.screen import MARGIN
from stream_wkm.core.space import EARTH_RADIUS, Space
from stream_wkm.core.step import move_center
from stream_wkm.jit import index, kernel

DENSE = 2**22  # the most costs that are held at once


@dataclass(frozen=True)
class Data:
    space: Space
    points: np.ndarray  # (n, d), in the model's space
    weights: np.ndarray  # (n,)

    def __len__(self) -> int:
        return len(self.points)

    def take(self, rows: np.ndarray) -> Data:
        return Data(self.space, self.points[rows], self.weights[rows])

    def evened(self, rng: np.random.Generator) -> Data:
        """As many points, redrawn to have one weight. The solver then splits none, and is far faster."""
        unit = self.weights.mean()
        copies = np.diff(np.floor(np.cumsum(self.weights / unit) + rng.uniform(0.001, 0.999)), prepend=0)
        rows = np.repeat(np.arange(len(self)), copies.astype(np.int64))
        return Data(self.space, self.points[rows], np.full(len(rows), unit))

    def masses(self, ids: np.ndarray, k: int) -> np.ndarray:
        return np.bincount(ids, self.weights, k)

    def scores(self, rule: Rule) -> np.ndarray:
        """Each point's score with each cluster, (n, k), before prices."""
        scores = self.space.costs(self.points, rule.centers)
        if rule.metric == HAVERSINE:
            scores = np.square(self.space.distance(scores) / EARTH_RADIUS)
        if (rule.gains != 1).any():
            scores *= rule.gains
        return scores

    def mean(self, values: np.ndarray) -> float:
        return float((self.weights * values).sum() / self.weights.sum())

    def distortion(self, centers: np.ndarray, ids: np.ndarray) -> float:
        return self.mean(self.space.own_costs(self.points, centers, ids))


@dataclass(frozen=True)
class Solution:
    rule: Rule
    masses: np.ndarray  # (k,)
    score: float  # lower is better


@kernel
def _recenter(
    points: np.ndarray, weights: np.ndarray, ids: np.ndarray, rule: Rule, sums: np.ndarray, masses: np.ndarray
) -> float:
    """Returns the points' weighted sum of squared distances to the centres as they were."""
    scatter = 0.0
    for row in range(len(points)):
        i = index(ids[row])
        scatter += weights[row] * norm(points, row, rule.centers, i, False, sums, weights[row])
        masses[i] += weights[row]
    for i in range(len(masses)):
        if masses[i] > 0:
            move_center(rule, i, sums, masses[i])
    return scatter


def recenter(data: Data, ids: np.ndarray, rule: Rule) -> tuple[np.ndarray, float]:
    """Move each centre to the weighted mean of its points.

    Returns the clusters' weights, and the centres' mean squared shift over the points' mean squared distance.
    """
    masses, shifts = np.zeros(len(rule.centers)), rule.centers.copy()
    scatter = _recenter(data.points, data.weights, ids, rule, np.zeros(shifts.shape), masses)
    shifts -= rule.centers
    return masses, float((np.square(shifts).sum(axis=1) * masses).sum() / scatter) if scatter > 0 else 0.0


def iterate(
    data: Data, rule: Rule, label: Callable[[Data, Rule], np.ndarray], steps: int, tol: float
) -> tuple[Solution, int]:
    """Label and recentre, in place, until the centres settle. Also returns the steps taken."""
    step = 0
    while step < steps:
        step += 1
        ids = label(data, rule)
        if recenter(data, ids, rule)[1] <= tol:
            break
    ids = label(data, rule)  # gains and prices must suit the centres as they are now
    return Solution(rule, data.masses(ids, len(rule.gains)), data.distortion(rule.centers, ids)), step


def by_rule(data: Data, rule: Rule) -> np.ndarray:
    return data.space.assign(data.points, rule).ids


def by_targets(targets: np.ndarray, data: Data, rule: Rule, rounds: int = 8) -> np.ndarray:
    """Labels whose loads meet the targets at the least cost. Sets the rule's prices to match.

    On much data, the solver is handed the points that its last prices would have moved for so many `rounds`.
    """
    k, n, weights = len(targets), len(data), data.weights
    quotas = targets * weights.sum()
    room = max(min(DENSE // k, 512 * k), 8 * k)
    if n <= room:
        return transport.balance(data.scores(rule), weights, quotas, rule.prices)

    far = max(room / n / 8, 1.5 * (k / n) ** 0.5)  # from balance, so that a quarter of the points is a guide
    ids, details = data.space.assign(data.points, rule, details=True)
    if (data.masses(ids, k) - quotas).clip(0).sum() > weights.sum() * far and weights[::4].any():
        by_targets(targets, data.take(np.arange(0, n, 4)), rule)
        ids, details = data.space.assign(data.points, rule, details=True)
    # Only points near a border can change sides, so the solver is given those, and a sprinkling of the rest.
    surplus = data.masses(ids, k) - quotas
    # Floats from 0 up sort as their bits do. With the row in place of the low bits, a plain sort is stable.
    order = np.sort(details[:, MARGIN].copy().view(np.int64) >> 32 << 32 | np.arange(n)) & 0xFFFFFFFF
    near = np.zeros(n, bool)
    _choose(order, ids, weights, surplus.clip(0) + quotas * room / n / 3, near)
    near[:: 4 * n // room] = True
    for _ in range(rounds):
        border = data.take(np.flatnonzero(near))
        left = quotas - np.bincount(ids, weights * ~near, k)
        ids[near] = transport.balance(border.scores(rule), border.weights, left.clip(0), rule.prices)
        missed = (by_rule(data, rule) != ids) & ~near
        if not missed.any():
            break
        near[np.flatnonzero(missed)[:: 1 + missed.sum() // room]] = True
    return ids


@kernel
def _choose(
    order: np.ndarray, ids: np.ndarray, weights: np.ndarray, reserve: np.ndarray, chosen: np.ndarray
) -> None:
    """Choose rows in the given order, until each cluster's reserve of weight is spent."""
    for row in order:
        chosen[row] = reserve[ids[row]] > 0
        reserve[ids[row]] -= weights[row]
