"""Which events the model cannot take, and why."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_wkm.core.geometry.distance import COSINE, HAVERSINE
from stream_wkm.core.geometry.space import Space
from stream_wkm.core.params import MAX_VALUE, MAX_WEIGHT
from stream_wkm.jit import kernel

Fault = tuple[int, str, str]  # the row, a word for the reason, and a sentence
SHORTEST = 1e-140  # a vector below this in every feature has no direction that floats can tell


@kernel
def sound(X: np.ndarray, metric: int, latitude: int) -> bool:
    """A quick look for the usual case, in which no point has a fault or a missing feature."""
    bound = X.dtype.type(min(360.0 if metric == HAVERSINE else MAX_VALUE, np.finfo(X.dtype).max))
    within = True
    values = X.flat
    for i in range(X.size):
        within &= abs(values[i]) <= bound
    if metric == HAVERSINE:
        for row in range(len(X)):
            within &= abs(X[row, latitude]) <= 90.0
    elif metric == COSINE:
        for row in range(len(X)):
            j = 0
            while j < X.shape[1] and abs(X[row, j]) <= SHORTEST:
                j += 1
            within &= j < X.shape[1]
    return within


@kernel
def sound_weights(w: np.ndarray) -> bool:
    within = True
    for row in range(len(w)):
        within &= (w[row] >= 0) & (w[row] <= MAX_WEIGHT)
    return within


def find_faults(
    space: Space, features: Sequence[Any], X: np.ndarray, w: np.ndarray | None, missing_ok: bool
) -> list[Fault]:
    """The first fault of each row that has one. With `missing_ok`, NaN stands for a missing feature."""
    points_sound = sound(X, space.metric, space.latitude)
    if points_sound and (w is None or sound_weights(w)):
        return []
    faults: dict[int, tuple[str, str]] = {}

    def blame(cells: np.ndarray, reason: str, expected: str) -> None:
        for row in np.flatnonzero(cells.any(axis=1)).tolist():
            j = int(cells[row].argmax())
            faults.setdefault(row, (reason, f'feature "{features[j]}" is {X[row, j]}, expected {expected}'))

    def blame_rows(rows: np.ndarray, reason: str, detail: str) -> None:
        for row in np.flatnonzero(rows).tolist():
            faults.setdefault(row, (reason, detail))

    if not points_sound:
        sizes = np.abs(X, dtype=float)
        if missing_ok and space.metric == HAVERSINE:
            blame_rows(
                np.isnan(X).any(axis=1), "missing", "the haversine metric needs both latitude and longitude"
            )
        blame(np.isinf(X) if missing_ok else ~np.isfinite(X), "not_finite", "a finite number")
        blame_rows(np.isnan(X).all(axis=1), "missing", "every feature is missing")
        if space.metric == HAVERSINE:
            blame(
                sizes > 90 * np.eye(2)[space.latitude] + 360 * np.eye(2)[1 - space.latitude],
                "out_of_range",
                "a latitude within ±90 and a longitude within ±360",
            )
        blame(sizes > MAX_VALUE, "out_of_range", f"a number within ±{MAX_VALUE:g}")
        if space.metric == COSINE:
            blame_rows(
                ~(sizes > SHORTEST).any(axis=1), "out_of_range", "every feature is 0, which has no direction"
            )
    if w is not None:
        for row in np.flatnonzero(~((w >= 0) & (w <= MAX_WEIGHT))).tolist():
            faults.setdefault(
                row, ("bad_weight", f"weight is {w[row]}, expected a number from 0 to {MAX_WEIGHT:g}")
            )
    return [(row, *faults[row]) for row in sorted(faults)]
