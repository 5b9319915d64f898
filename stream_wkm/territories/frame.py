"""Which part of a model's space a picture shows, and which way up."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stream_wkm.core.model import Model

#: Degrees of longitude without an event at which a map may be cut. With no such gap it shows the world.
_GAP = 20
#: The least size of a frame, over its distance from 0. In a smaller one, rounding would tangle the borders.
_FINEST = 1e-6
_WORLD = np.array([180.0, 90.0])


@dataclass(frozen=True)
class Frame:
    """A rectangle of *places*: pairs of a value across and a value up. On the globe, across can pass 180."""

    columns: list[int]  # the features that go across and up
    low: np.ndarray
    high: np.ndarray
    globe: bool

    @classmethod
    def around(cls, model: Model, margin: float, trim: float = 0, points: np.ndarray | None = None) -> Frame:
        """Hold the centres, and the points or else the model's sample, but for outliers.

        It leaves out the share `trim` of the points on each side, then adds `margin` times its size.
        Of more than two features, it takes the two that spread the centres most.
        """
        status, globe = model.status(), model.params.metric == "haversine"
        centers = status.centers[np.isfinite(status.centers).all(axis=1)]  # one may never have had a place
        columns = sorted(np.argsort(-centers.std(axis=0), kind="stable")[:2].tolist())
        columns.sort(key=lambda column: column == status.latitude)  # north is up
        points = model.sample()[0] if points is None else points
        points = points[~np.asarray(model.predict(points, details=True).outlier)]
        centers = centers[:, columns]
        places = np.vstack([centers, points[:, columns]])
        places = places[np.isfinite(places).all(axis=1)]
        if globe:
            cut = _cut(places[:, 0])
            for each in (places, centers):
                each[:, 0] = (each[:, 0] - cut) % 360 + cut
        held = np.vstack([centers, np.quantile(places, [trim, 1 - trim], axis=0)])
        low, high = np.array([_padded(values, margin) for values in held.T]).T
        if globe:
            low[1], high[1] = max(low[1], -90), min(high[1], 90)
            if high[0] - low[0] > 360 - _GAP:
                low[0], high[0] = cut, cut + 360
        elif status.latitude == columns[-1] and (abs(held) <= _WORLD).all():
            low, high = np.maximum(low, -_WORLD[-len(low) :]), np.minimum(high, _WORLD[-len(low) :])
        return cls(columns, low, high, globe)

    def places(self, points: np.ndarray) -> np.ndarray:
        places = points[:, self.columns].astype(float)
        if self.globe:
            places[:, 0] -= 360 * np.round((places[:, 0] - (self.low[0] + self.high[0]) / 2) / 360)
        return places

    def points(self, places: np.ndarray) -> np.ndarray:
        """Undo `places`, for a model of two features."""
        return np.ascontiguousarray(places[:, self.columns])

    def sides(self) -> list[Frame]:
        """The frame cut at longitude 180, with each part moved to between −180 and 180."""
        if not self.globe:
            return [self]
        moved = [(self.low + turn, self.high + turn) for turn in np.array([[-360, 0], [0, 0], [360, 0]])]
        parts = [(np.maximum(low, -_WORLD), np.minimum(high, _WORLD)) for low, high in moved]
        return [replace(self, low=low, high=high) for low, high in parts if low[0] < high[0]]


def _cut(longitudes: np.ndarray) -> float:
    """The western end of a map that parts no neighbours."""
    ring = np.sort(longitudes % 360)
    gaps = np.diff(ring, append=ring[0] + 360)
    return round(ring[gaps.argmax()] + gaps.max() / 2 - 360, -1) if gaps.max() > _GAP else -180


def _padded(values: np.ndarray, margin: float) -> tuple[float, float]:
    """Round ends, so that a live picture holds still and its edges give away no event."""
    size = max(np.ptp(values), _FINEST * abs(values).max()) if np.ptp(values) else 1 + abs(values[0]) / 100
    step = 10.0 ** math.floor(math.log10(size / 10))
    step *= next(multiple for multiple in (5, 2, 1) if multiple * step <= size / 9)
    low, high = values.min() - margin * size, values.max() + margin * size
    return step * math.floor(low / step), step * math.ceil(high / step)
