"""Each cluster's territory: the part of the plane, or of the globe, where `predict` gives its label."""

import numpy as np

from stream_wkm.core.model import Model
from stream_wkm.territories.frame import Frame
from stream_wkm.territories.tracing import Polygon, trace

#: Rounds of tracing. Each halves the error where borders meet, which starts at about 1% of the frame.
FOR_SCREENS, FOR_MAPS = 4, 10


def territories(model: Model, frame: Frame, rounds: int) -> dict[int, list[Polygon]]:
    """The polygons within the frame, by cluster number, for a model of two features."""
    size = frame.high - frame.low

    def label(places: np.ndarray) -> np.ndarray:
        return model.predict(frame.points(frame.low + places * size)).ids

    seeds = (frame.places(model.status().centers) - frame.low) / size
    return {
        number: [[frame.low + ring * size for ring in polygon] for polygon in polygons]
        for number, polygons in trace(label, seeds, rounds).items()
    }
