"""The model's settings and their bounds. This module loads neither numpy nor numba."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, fields
from datetime import date, time, timedelta
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo

from stream_wkm.core import durations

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

#: Settings that give the learnt state its meaning, and so cannot change once there is any.
FIXED = ("metric", "standardize")
#: Settings that say which clusters there are.
ROSTER = ("n_clusters", "shares", "labels")
DEFAULT_CLUSTERS = 8

type Label = str | int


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

    n_clusters: int = DEFAULT_CLUSTERS
    alpha: float = 3.0
    beta: float = 0.9
    half_life: float | str | None = 500_000.0
    batch_size: int = 256
    balance: str = "soft"
    shares: tuple[float, ...] | dict[Label, float] | None = None
    max_load: float | None = None
    metric: str | Callable[[Any, Any], float] = "euclidean"
    init: str | tuple[tuple[float, ...], ...] = "k-means++"
    labels: tuple[Label, ...] | None = None
    standardize: bool = False
    seed: int = 0
    window: int | str | None = None
    window_start: str | None = None
    time_zone: str = "UTC"
    burst: float = 32.0
    min_load: float | None = None
    outlier_distance: float | None = 10.0

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            **_roster(self.n_clusters, self.shares, self.labels),
            **_spans(self.half_life, self.window, self.window_start, self.time_zone),
            "alpha": checked_number("alpha", self.alpha, 0, 100),
            "beta": checked_number("beta", self.beta, 0, 1),
            "batch_size": checked_integer("batch_size", self.batch_size, 1, MAX_BATCH_SIZE),
            "seed": checked_integer("seed", self.seed, 0, 2**63 - 1),
            "burst": checked_number("burst", self.burst, 0, 1e12),
        }
        for name, low, high in (("max_load", 1, 1e6), ("min_load", 0, 1), ("outlier_distance", 2, 1e12)):
            if getattr(self, name) is not None:
                checked[name] = checked_number(name, getattr(self, name), low, high)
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
        if isinstance(self.init, str):
            _choice("init", self.init, SEEDINGS)
        else:
            checked["init"] = _start_centers(self.init, checked["n_clusters"])
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def as_dict(self) -> dict[str, Any]:
        return {field.name: copy(getattr(self, field.name)) for field in fields(self)}

    @property
    def named(self) -> tuple[Label, ...] | None:
        """The names of the clusters, unless they go by their numbers."""
        return tuple(self.shares) if isinstance(self.shares, dict) else self.labels

    @property
    def portions(self) -> tuple[float, ...]:
        """The share of each cluster, in any unit."""
        if isinstance(self.shares, dict):
            return tuple(self.shares.values())
        return self.shares or (1.0,) * self.n_clusters

    @property
    def timed(self) -> bool:
        """Whether events need a time."""
        return isinstance(self.window, str) or isinstance(self.half_life, str)


#: Settings that change a model that has learnt. The rest (`init`, `seed`, `min_load`) matter to a later fit.
TUNABLE = frozenset(field.name for field in fields(Params)) - {*FIXED, "init", "seed", "min_load"}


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


def _roster(k: Any, shares: Any, labels: Any) -> dict[str, Any]:
    k, names = checked_integer("n_clusters", k, 1, MAX_CLUSTERS), None
    if isinstance(shares, Mapping):
        if not 0 < len(shares) <= MAX_CLUSTERS:
            raise ParamError("shares", f"names {len(shares):,} clusters, expected 1 to {MAX_CLUSTERS:,}")
        if k not in (DEFAULT_CLUSTERS, len(shares)):
            raise ParamError(
                "n_clusters", f"is {k}, but the shares name {len(shares)} clusters; leave it out"
            )
        k, names, shares = len(shares), _labels("shares", list(shares)), list(shares.values())
    if labels is not None:
        labels = _labels("labels", _per_cluster("labels", labels, k))
        if names and set(labels) != set(names):
            raise ParamError("labels", "differ from the names in the shares; leave them out")
    if shares is not None:
        shares = tuple(
            0.0 if isinstance(share, Real) and share == 0 else checked_number("shares", share, 1e-12, 1e18)
            for share in _per_cluster("shares", shares, k)
        )
        if not any(shares):
            raise ParamError("shares", "are all 0, which pauses every cluster")
    if names:
        shares, labels = dict(zip(names, shares, strict=True)), None
    return {"n_clusters": k, "shares": shares, "labels": labels}


def _labels(name: str, entries: list[Any]) -> tuple[Label, ...]:
    for label in entries:
        if isinstance(label, bool) or not isinstance(label, str | Integral) or label == "":
            raise ParamError(name, f"holds {label!r}, expected names or whole numbers")
    labels = tuple(str(label) if isinstance(label, str) else int(label) for label in entries)
    if len({str(label) for label in labels}) < len(labels):
        raise ParamError(name, "names two clusters alike; give each its own name")
    return labels


def _spans(half_life: Any, window: Any, start: Any, zone: Any) -> dict[str, Any]:
    if half_life is not None:
        half_life = _duration("half_life", half_life) or checked_number("half_life", half_life, 1, 1e18)
    if window is not None:
        window = _duration("window", window) or checked_integer("window", window, 1, 10**15)
    if start is not None:
        if isinstance(window, int):
            raise ParamError("window_start", "needs a window that is a duration, such as 8h")
        try:
            start = start.isoformat() if isinstance(start, date | time) else start
            durations.since_epoch(start)
        except AttributeError, ValueError:
            expected = '"06:00", "Mon 06:00" or "2026-01-05T06:00", with no time zone'
            raise ParamError("window_start", f"is {start!r}, expected {expected}") from None
    try:
        zone = "UTC" if str(zone).upper() == "UTC" else ZoneInfo(str(zone)).key
    except KeyError, OSError, ValueError:
        raise ParamError("time_zone", f"is {zone!r}, expected a name such as Europe/Paris or UTC") from None
    return {"half_life": half_life, "window": window, "window_start": start, "time_zone": zone}


def _duration(name: str, value: Any) -> str | None:
    """The spelling of a duration, or None if the value counts events."""
    if getattr(getattr(value, "dtype", None), "kind", None) == "m":
        value = value.astype("timedelta64[us]").item()
    if not isinstance(value, str | timedelta):
        return None
    with suppress(OverflowError, ValueError):
        if 1000 <= (length := durations.micros(value)) <= 36_500 * durations.UNITS["d"]:
            return durations.spelt(length)
    expected = "a number of events, or a duration from 1ms to 100 years, such as 15m, 8h or 30d"
    raise ParamError(name, f"is {value!r}, expected {expected}")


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
