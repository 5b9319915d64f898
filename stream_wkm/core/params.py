"""The model's settings and their bounds. This module loads neither numpy nor numba."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

MAX_CLUSTERS = 16_384
MAX_FEATURES = 16_384
MAX_BATCH_SIZE = 1_000_000
# Squares of features, times weights, summed over a stream, stay far below the largest float.
MAX_VALUE = 1e100
MAX_WEIGHT = 1e60
MIN_WEIGHT = 1e-100  # a lighter event counts as weightless, since its square would be lost

BALANCES = ("soft", "exact")
METRICS = ("euclidean", "haversine", "cosine", "manhattan")
SEEDINGS = ("k-means++", "random")

#: Settings that may change while a model keeps what it has learnt.
TUNABLE = frozenset({"alpha", "beta", "half_life", "batch_size", "balance", "shares", "max_load", "labels"})
#: Settings that give the learnt state its meaning. The rest (`init`, `seed`) only matter at the start.
FIXED = ("n_clusters", "metric", "standardize")


class ParamError(ValueError):
    """A setting is out of bounds. `name` is the setting, and `problem` the rest of the sentence."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name, self.problem = name, problem

    def __str__(self) -> str:
        return f"{self.name} {self.problem}"


@dataclass(frozen=True)
class Params:
    """Checked settings, in plain Python types. `WeightedKMeans` documents each one."""

    n_clusters: int = 8
    alpha: float = 3.0
    beta: float = 0.9
    half_life: float | None = 500_000.0
    batch_size: int = 256
    balance: str = "soft"
    shares: tuple[float, ...] | None = None
    max_load: float | None = None
    metric: str | Callable[[Any, Any], float] = "euclidean"
    init: str | tuple[tuple[float, ...], ...] = "k-means++"
    labels: tuple[str | int, ...] | None = None
    standardize: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        k = checked_integer("n_clusters", self.n_clusters, 1, MAX_CLUSTERS)
        checked: dict[str, Any] = {
            "n_clusters": k,
            "alpha": checked_number("alpha", self.alpha, 0, 100),
            "beta": checked_number("beta", self.beta, 0, 1),
            "batch_size": checked_integer("batch_size", self.batch_size, 1, MAX_BATCH_SIZE),
            "seed": checked_integer("seed", self.seed, 0, 2**63 - 1),
        }
        if self.half_life is not None:
            checked["half_life"] = checked_number("half_life", self.half_life, 1, 1e18)
        if self.max_load is not None:
            checked["max_load"] = checked_number("max_load", self.max_load, 1, 1e6)
        _choice("balance", self.balance, BALANCES)
        if not callable(self.metric):
            _choice("metric", self.metric, METRICS)
        if self.standardize not in (True, False):
            raise ParamError("standardize", f"is {self.standardize!r}, expected true or false")
        checked["standardize"] = bool(self.standardize)
        if self.standardize and self.metric in ("haversine", "cosine"):
            raise ParamError(
                "standardize", f"cannot apply to the {self.metric} metric, which measures angles"
            )
        if self.shares is not None:
            shares = _per_cluster("shares", self.shares, k)
            checked["shares"] = tuple(checked_number("shares", share, 1e-12, 1e18) for share in shares)
        if self.labels is not None:
            checked["labels"] = _labels(self.labels, k)
        if isinstance(self.init, str):
            _choice("init", self.init, SEEDINGS)
        else:
            checked["init"] = _start_centers(self.init, k)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def names(self) -> tuple[str | int, ...]:
        """What each cluster is called in output, by id."""
        return self.labels or tuple(range(self.n_clusters))


def checked_number(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise ParamError(name, f"is {value!r}, expected a number from {low:g} to {high:g}")
    return float(value)


def checked_integer(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ParamError(name, f"is {value!r}, expected a whole number from {low:,} to {high:,}")
    return int(value)


def _choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ParamError(name, f"is {value!r}, expected one of {', '.join(choices)}")


def _per_cluster(name: str, values: Any, k: int) -> list[Any]:
    if isinstance(values, str | dict) or not isinstance(values, Iterable):
        raise ParamError(name, f"is {values!r}, expected a list with one entry per cluster")
    entries = list(values)
    if len(entries) != k:
        raise ParamError(name, f"has {len(entries)} entries but there are {k} clusters")
    return entries


def _labels(values: Any, k: int) -> tuple[str | int, ...]:
    entries = _per_cluster("labels", values, k)
    for label in entries:
        if isinstance(label, bool) or not isinstance(label, str | Integral) or label == "":
            raise ParamError("labels", f"holds {label!r}, expected names or whole numbers")
    labels = tuple(str(label) if isinstance(label, str) else int(label) for label in entries)
    if len({str(label) for label in labels}) < k:
        raise ParamError("labels", "names two clusters alike; give each its own name")
    return labels


def _start_centers(values: Any, k: int) -> tuple[tuple[float, ...], ...]:
    if isinstance(values, dict) or hasattr(values, "columns"):  # their names would be lost
        raise ParamError("init", "takes rows of numbers, such as frame.to_numpy() or other.status().centers")
    try:
        centers = tuple(tuple(map(float, center)) for center in _per_cluster("init", values, k))
    except ParamError:
        raise
    except TypeError, ValueError:
        raise ParamError("init", "must hold one list of numbers per cluster") from None
    if len({len(center) for center in centers}) > 1 or not centers[0]:
        raise ParamError("init", "has centres that are empty or differ in length")
    if not all(math.fabs(value) <= MAX_VALUE for center in centers for value in center):
        raise ParamError("init", f"holds a value that is not a number within ±{MAX_VALUE:g}")
    return centers
