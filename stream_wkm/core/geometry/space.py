"""The space in which the model measures: users' points in and out of it, and costs within it."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_wkm.core.geometry.distance import (
    COSINE,
    CUSTOM,
    HAVERSINE,
    MANHATTAN,
    Rule,
    fill_costs,
    fill_own_costs,
    squared_length,
)
from stream_wkm.core.params import MAX_VALUE, METRICS, ParamError, Params
from stream_wkm.core.simd import EXACT_LANES, known, load_exact, store
from stream_wkm.jit import inline, kernel

EARTH_RADIUS = 6371.0088  # km, the mean radius
NO_COSTS = np.empty((0, 0))
_LATITUDES = {"lat", "latitude"}
_LONGITUDES = {"lon", "lng", "long", "longitude"}


def latitude_of(features: Sequence[Any]) -> int | None:
    """Which feature is a latitude, by its name or, if there are two, by the other's being a longitude."""
    words = [
        set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)).lower())) for name in features
    ]
    for j, parts in enumerate(words):
        if parts & _LATITUDES:
            return j
    east = [j for j, parts in enumerate(words) if parts & _LONGITUDES]
    return 1 - east[0] if len(words) == 2 and east else None


class Space:
    """A metric over named features.

    Euclidean, Manhattan and custom points are the user's, times `scales`. Cosine and haversine points are
    unit vectors, the latter with three coordinates.
    """

    def __init__(self, params: Params, features: Sequence[Any]) -> None:
        self.function = params.metric if callable(params.metric) else None
        self.metric = CUSTOM if self.function else METRICS.index(params.metric)
        #: On the globe, chords rank centres as arcs do, and cost far less. Only scaled distances need arcs.
        self.cost_metric = COSINE if self.metric == HAVERSINE else self.metric
        self.scaled = params.standardize
        self.spherical = self.metric in (HAVERSINE, COSINE)
        self.plain = not (self.spherical or self.scaled)  # users' points are the model's as they stand
        self.scales = np.ones(len(features))
        self.dimensions = len(features)
        self.latitude = 0
        if self.metric == HAVERSINE and features:
            if len(features) != 2:
                raise ParamError(
                    "metric", f"haversine needs two features, latitude and longitude, not {len(features)}"
                )
            self.latitude = latitude_of(features) or 0
            self.dimensions = 3

    def embed(self, X: np.ndarray) -> np.ndarray:
        if self.plain:
            return X
        points = np.empty((len(X), self.dimensions))
        embed_rows(X, self.metric, self.scales, self.latitude, points)
        return points

    def restore(self, points: np.ndarray) -> np.ndarray:
        """The points in the user's units."""
        if self.metric != HAVERSINE or not self.dimensions:
            return points / self.scales
        x, y, z = points.T
        angles = [np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]
        return np.degrees(np.column_stack(angles[::-1] if self.latitude else angles))

    def distance(self, costs: np.ndarray) -> np.ndarray:
        """What costs come to as distances: kilometres for haversine, and 1 − cos for cosine."""
        if self.metric == COSINE:
            return costs / 2
        if self.metric == HAVERSINE:
            return 2 * EARTH_RADIUS * np.arcsin(np.minimum(1.0, np.sqrt(costs) / 2))
        return np.sqrt(costs)

    def costs(self, points: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """The cost of every point to every centre, (n, k)."""
        costs = np.empty((len(points), len(centers)))
        if self.function is None:
            narrow = self.metric != MANHATTAN and centers.shape[1] < EXACT_LANES <= len(centers)
            columns = np.array(centers.T, float, order="C") if narrow else NO_COSTS
            fill_costs(points, centers, columns, self.cost_metric, costs)
            return costs
        for i, center in enumerate(centers):
            complete = np.where(np.isnan(points), center, points)
            costs[:, i] = [self.function(point, center.copy()) for point in complete]
        unfit = ~((costs >= 0) & (costs <= 10 * MAX_VALUE))
        if unfit.any():
            raise ValueError(
                f"the metric returned {costs[unfit][0]}, expected a finite distance of 0 or more"
            )
        return costs * costs

    def own_costs(self, points: np.ndarray, centers: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """The cost of every point to the centre of its own cluster, (n,)."""
        costs = np.empty(len(points))
        if self.function is None:
            fill_own_costs(points, centers, self.cost_metric, ids, costs)
        else:
            for i in range(len(centers)):
                costs[ids == i] = self.costs(points[ids == i], centers[i : i + 1])[:, 0]
        return costs

    def given(self, points: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """The costs that kernels cannot work out for themselves."""
        return self.costs(points, centers) if self.function else NO_COSTS

    def plain_rule(self, centers: np.ndarray) -> Rule:
        """The rule of the nearest centre."""
        return Rule(centers, np.ones(len(centers)), np.zeros(len(centers)), self.cost_metric)


_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(10, -1, -1))


@inline
def _sine(degrees: float) -> float:
    """The sine from −90° to 90°. As a series it vectorises, and has the same bits on every system."""
    x = degrees * (math.pi / 180)
    series = 0.0
    for coefficient in _SINE:
        series = series * (x * x) + coefficient
    return x * series


@kernel
def embed_rows(X: np.ndarray, metric: int, scales: np.ndarray, latitude: int, points: np.ndarray) -> None:
    if metric == HAVERSINE:
        angles, vectors = X.flat, points.flat  # constant strides, so that the loop vectorises
        for row in range(len(X)):
            first, second = np.float64(angles[2 * row]), np.float64(angles[2 * row + 1])
            north, east = (second, first) if latitude else (first, second)
            east -= 360.0 * np.rint(east * (1 / 360))
            ring = _sine(90.0 - abs(north))
            vectors[3 * row] = ring * _sine(90.0 - abs(east))
            vectors[3 * row + 1] = ring * _sine(math.copysign(90.0 - abs(90.0 - abs(east)), east))
            vectors[3 * row + 2] = _sine(north)
    elif metric == COSINE:
        d = X.shape[1]
        whole = d - d % EXACT_LANES
        for row in range(len(X)):
            for j in range(row * d, row * d + whole, EXACT_LANES):
                store(points, j, known(load_exact(X, j)))
            for j in range(whole, d):
                points[row, j] = X[row, j] if X[row, j] == X[row, j] else 0.0
            length = squared_length(points, row)
            scale = 1.0 / math.sqrt(length) if length > 0 else 0.0
            for j in range(row * d, row * d + whole, EXACT_LANES):
                store(points, j, load_exact(points, j) * scale)
            for j in range(whole, d):
                points[row, j] *= scale
    else:
        for row in range(len(X)):
            for j in range(X.shape[1]):
                value = X[row, j] * scales[j]
                points[row, j] = math.copysign(MAX_VALUE, value) if abs(value) > MAX_VALUE else value
