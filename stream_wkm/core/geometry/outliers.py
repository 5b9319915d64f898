"""What is usual in a set of points, measured so that a few absurd ones cannot sway it."""

import numpy as np

from stream_wkm.core.geometry.space import Space

USUAL = 0.98  # the part of the weight that lies within the usual distance
PIVOTS = 32  # points from which the others are measured, in place of centres that an outlier may have taken
ROWS = 1024  # that are enough to tell what is usual


def quantile(values: np.ndarray, weights: np.ndarray, part: float = USUAL) -> float:
    order = np.argsort(values, kind="stable")
    totals = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(totals, part * totals[-1])]])


def real_weight(targets: np.ndarray) -> float:
    """The part of the weight from which far points are no outliers, but a part of the stream."""
    return min(1 - USUAL, 0.5 / len(targets))


def pick(chances: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows drawn with replacement, in proportion to their chances."""
    totals = np.cumsum(chances)
    return np.searchsorted(totals, rng.random(count) * totals[-1], side="right").clip(max=len(totals) - 1)


def find_outliers(
    space: Space, points: np.ndarray, weights: np.ndarray, reach: float, real: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The points that lie `reach` usual distances from every group of `real` weight, and that as a cost."""
    costs = space.costs(points, points[pick(weights, PIVOTS, rng)].astype(float))
    some = slice(0, None, 1 + len(points) // ROWS)
    gaps = np.where(costs[some] > 0, costs[some], np.inf).min(axis=1)  # a pivot's copies say nothing
    far = reach**2 * quantile(gaps, weights[some])
    outside = np.ones(len(points), bool)
    for _ in range(2):  # the second time, among the points that the first found far
        near = costs <= far
        groups = np.einsum("i,ij->j", weights, near) >= real * weights.sum()
        outside &= ~near[:, groups].any(axis=1)
        if (weights * outside).sum() < real * weights.sum():
            break
        costs = space.costs(points, points[pick(weights * outside, PIVOTS, rng)].astype(float))
    return (
        (outside, far) if (weights * outside).sum() < weights.sum() / 2 else (np.zeros_like(outside), np.inf)
    )


def deviations(points: np.ndarray, weights: np.ndarray, reach: float | None) -> np.ndarray:
    """Each feature's standard deviation, without values that lie `reach` usual distances from its median.

    `weights` has a column for each feature, or one for all.
    """
    some = points[:: 1 + len(points) // ROWS]
    offsets = points - np.median(some, axis=0)
    shares = np.broadcast_to(weights, points.shape)
    if reach:
        usual = np.quantile(np.abs(offsets[:: 1 + len(points) // ROWS]), USUAL, axis=0, method="higher")
        shares = shares * ((np.abs(offsets) <= reach * usual) | (usual == 0))
    shares = shares / np.maximum(shares.sum(axis=0), 1e-300)
    offsets -= (offsets * shares).sum(axis=0)
    return np.sqrt((np.square(offsets) * shares).sum(axis=0))


def heaviest_usual(weights: np.ndarray, reach: float | None) -> float:
    """The weight beyond which one event is absurd among these."""
    weights = weights[weights > 0]
    return reach**2 * float(np.quantile(weights, USUAL, method="higher")) if reach else np.inf
