"""The soft rule's resting point on a fixed set of points.

At rest, gainᵢ ∝ loadᵢ^power. In many dimensions loads answer so sharply to the gains that the batch iteration
overshoots without end. Updating the gains after every point cannot overshoot.
"""

import numpy as np

from stream_wkm.core.assign.points import Shortlist
from stream_wkm.core.balance.loads import power_of, resting_loads
from stream_wkm.core.batch.data import Data
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.jit import index, kernel

WIDTH = 4  # clusters that a point may choose from while the gains move


@kernel
def _sweep(
    found: Shortlist,
    weights: np.ndarray,
    stride: int,
    loads: np.ndarray,
    steps: np.ndarray,
    power: float,
    gains: np.ndarray,
    ids: np.ndarray,
) -> None:
    for i in range(len(gains)):
        gains[i] = power_of(loads[i], power)
    row = index(0)
    for _ in range(len(ids)):
        best, lowest = found.ids[row, 0], np.inf
        for place in range(found.ids.shape[1]):
            score = gains[found.ids[row, place]] * found.costs[row, place]
            if score < lowest:
                best, lowest = found.ids[row, place], score
        loads[best] += weights[row] * steps[best]
        ids[row], gains[best] = best, power_of(loads[best], power)
        row = row + stride if row + stride < len(ids) else row + stride - len(ids)


def sweep(data: Data, rule: Rule, targets: np.ndarray, power: float, *inertias: float) -> np.ndarray:
    """Label the points in turn and move the gains, from counts of each `inertia` times their weight."""
    power = min(power, 24.0)  # beyond which floats overflow, and loads are as good as equal
    found, ids = data.shortlist(rule, min(WIDTH, len(targets))), np.empty(len(data), np.int32)
    stride = max(1, int(0.618 * len(data)))  # which visits sorted rows as if they were shuffled
    while np.gcd(stride, len(data)) > 1:
        stride += 1
    for inertia in inertias:
        loads = resting_loads(rule.gains, targets, power).clip(1e-4, 1e4)  # likewise
        steps = 1 / (inertia * data.weights.sum() * targets.clip(1e-6))
        _sweep(found, data.weights, stride, loads, steps, power, rule.gains, ids)
        rule.gains[:] = np.maximum(rule.gains / rule.gains.max(), 1e-24)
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
