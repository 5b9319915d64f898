"""Each cluster's target and running counts, and the soft rule's scaling factors."""

import numpy as np

from stream_wkm.core.geometry.distance import COSINE, Rule
from stream_wkm.jit import inline, kernel

LOAD = np.dtype(
    [
        ("target", float),  # its share of the weight; the targets sum to 1
        ("count", float),  # n: the decayed weight that the rule sent here, or what suits a refit's centres
        ("factor", float),  # s
        ("received", float),  # the decayed weight of the events that were given this label
        ("owed", float),  # what that would be, had the cluster always had exactly its target
    ]
)


@inline
def power_of(base: float, exponent: float) -> float:
    """The library's pow is slow, and its last bit differs between systems, so whole powers avoid it."""
    if exponent != int(exponent):
        return base**exponent
    result = 1.0
    for _ in range(int(exponent)):
        result *= base
    return result


@kernel
def update_factors(loads: np.ndarray, rule: Rule, alpha: float, beta: float) -> None:
    """sᵢ ← β·sᵢ + (1 − β)·nᵢ^α / Σ nⱼ^α, with each n taken relative to its target, and the gains to match."""
    heaviest = powers = largest = 0.0
    for c in loads:
        heaviest = max(heaviest, c.count / c.target)
    for i in range(len(loads)):
        load = loads[i].count / loads[i].target / heaviest if heaviest > 0 else 1.0
        rule.gains[i] = power_of(load, alpha)
        powers += rule.gains[i]
    for i in range(len(loads)):
        loads[i].factor = beta * loads[i].factor + (1.0 - beta) * rule.gains[i] / powers
        largest = max(largest, loads[i].factor)
    for i in range(len(loads)):
        ratio = max(loads[i].factor / largest, 1e-12)  # a gain of 0 would tie with every point
        rule.gains[i] = ratio if rule.metric == COSINE else ratio * ratio  # there, cost is the distance


def resting_loads(gains: np.ndarray, targets: np.ndarray, power: float) -> np.ndarray:
    """The loads at which the soft rule would keep these gains, which follow loads to this power."""
    loads = (gains / gains.max()) ** (1 / power)
    return loads / (loads * targets).sum()
