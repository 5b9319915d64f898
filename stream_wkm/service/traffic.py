"""The loads and distortion of what a frozen model labels now. Its own are those of what it once learnt."""

from dataclasses import replace
from typing import Any

import numpy as np

from stream_wkm.core.model import Model
from stream_wkm.core.status import Status

#: In events for each cluster. A shorter one follows a change sooner; this one leaves about 3% of noise.
HALF_LIFE = 500
#: Events of a batch whose distances are measured, and the part of the distortion that each of them renews.
PROBES, RENEWAL = 64, 1 / 512


class Traffic:
    def __init__(self) -> None:
        self._weights = np.zeros(0)  # by cluster number
        self._probes: np.ndarray | None = None  # still to be measured
        self._squares = np.zeros(2)  # a fading sum of squared distances, and count

    def add(self, points: np.ndarray, weights: np.ndarray | None, ids: np.ndarray, k: int) -> None:
        half_life, earlier = HALF_LIFE * k, self._weights
        for start in range(0, len(ids), half_life):  # so that the end of a long batch counts most
            part = slice(start, start + half_life)
            added = np.bincount(ids[part], None if weights is None else weights[part], len(earlier))
            self._weights = added.astype(float)
            self._weights[: len(earlier)] += earlier * 0.5 ** (len(ids[part]) / half_life)
            earlier = self._weights
        if self._probes is None:
            self._probes = points[:: -(-len(points) // PROBES)].copy()

    def shown_in(self, model: Model) -> Status:
        """The model's status, with the figures of this traffic."""
        if self._probes is not None:
            distances, self._probes = model.predict(self._probes, details=True).distance, None
            assert distances is not None
            self._squares = self._squares * (1 - RENEWAL) ** len(distances) + (
                sum(distances**2),
                len(distances),
            )
        status = model.status()
        counts = np.pad(self._weights, (0, len(model.names)))[list(status.numbers)]
        shares = counts / (counts.sum() or 1)
        loads = np.divide(shares, status.targets, out=np.zeros(len(shares)), where=status.targets > 0)
        distortion = float(self._squares[0] / (self._squares[1] or 1))
        figures: dict[str, Any] = {"imbalance": float(loads.max()), "distortion": distortion, "window": None}
        return replace(status, counts=counts, shares=shares, loads=loads, **figures)
