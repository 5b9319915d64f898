"""Territories as GeoJSON (RFC 7946)."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from stream_wkm.core.model import Model
from stream_wkm.territories import FOR_MAPS, territories
from stream_wkm.territories.frame import Frame

#: Beyond the model's sample, over its extent. The stream's farthest events are seldom in the sample.
MARGIN = 0.25


def feature_collection(model: Model, properties: Mapping[int, Mapping[str, Any]]) -> dict[str, Any]:
    """A feature for each cluster that has a territory, with the properties given for its number."""
    pieces: dict[int, list[Any]] = defaultdict(list)
    for side in Frame.around(model, MARGIN).sides():
        for number, polygons in territories(model, side, FOR_MAPS).items():
            pieces[number] += [[ring.tolist() for ring in polygon] for polygon in polygons]
    features = [
        {"type": "Feature", "id": number, "properties": properties[number], "geometry": _geometry(polygons)}
        for number, polygons in sorted(pieces.items())
    ]
    return {"type": "FeatureCollection", "features": features}


def _geometry(polygons: list[Any]) -> dict[str, Any]:
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}
