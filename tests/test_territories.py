import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from shapely.geometry import shape

from stream_wkm import WeightedKMeans
from stream_wkm.territories.tracing import trace
from tests.support import points


def shapes(label, seeds=(), rounds=10):
    found = trace(label, np.reshape(seeds, (-1, 2)), rounds)
    return {n: shapely.MultiPolygon([(rings[0], rings[1:]) for rings in each]) for n, each in found.items()}


def assert_tiling(regions):
    assert all(region.is_valid for region in regions)
    assert shapely.coverage_is_valid(regions)
    assert sum(region.area for region in regions) == pytest.approx(
        shapely.box(*shapely.total_bounds(regions)).area
    )


def test_holes_islands_and_a_speck_have_their_true_areas():
    def label(places):
        rings = np.digitize(np.hypot(*(places - 0.5).T), [0.1, 0.2, 0.3]) % 2
        return np.where(np.hypot(*(places - [0.051, 0.071]).T) < 0.001, 2, rings)

    found = shapes(label, [0.051, 0.071])
    assert_tiling(list(found.values()))
    assert [found[0].area, found[2].area] == pytest.approx([np.pi * 0.06, np.pi * 1e-6], rel=0.01)
    assert [len(polygon.interiors) for polygon in found[1].geoms] == [2, 1]


@pytest.mark.parametrize("k", [1, 2, 4, 60])
def test_straight_borders_match_a_voronoi_diagram(k):
    """With few centres, the borders run along the lines of the mesh."""
    sites = (
        np.random.default_rng(0).random((k, 2))
        if k > 4
        else np.array([[1, 1], [3, 1], [1, 3], [3, 3]])[:k] / 4
    )
    found = shapes(lambda places: ((places[:, None] - sites) ** 2).sum(axis=2).argmin(axis=1), sites)
    assert_tiling(list(found.values()))
    square = shapely.box(0, 0, 1, 1)
    cells = shapely.voronoi_polygons(shapely.MultiPoint(sites), extend_to=square, ordered=True).geoms
    assert max((found[n] ^ (cell & square)).area for n, cell in enumerate(cells)) < 1e-6


FIJI = lambda X: np.column_stack([X[:, 0] - 20, (X[:, 1] + 357) % 360 - 180])  # noqa: E731
WORLD = lambda X: np.column_stack([np.sin(9 * X[:, 0]) * 89, X[:, 1] * 999 % 360 - 180])  # noqa: E731


@pytest.mark.parametrize(
    ("place", "settings"),
    [
        (np.array, {"alpha": 3}),
        (lambda X: X * [1, 1e4], {"balance": "exact", "standardize": True}),
        (np.array, {"metric": "manhattan"}),
        (lambda X: X / np.hypot(*X.T)[:, None], {"metric": "cosine"}),
        (FIJI, {"metric": "haversine", "balance": "exact"}),
        (WORLD, {"metric": "haversine"}),
    ],
)
def test_geojson_agrees_with_predict(cli, place, settings):
    globe = settings.get("metric") == "haversine"
    X, model = place(points(6000)), WeightedKMeans(7, labels=list("abcdefg"), **settings)
    model.learn_many(X)
    model.save("model.wkm")
    features = json.loads(cli("inspect model.wkm --geojson").stdout)["features"]
    regions = {feature["properties"]["cluster"]: shape(feature["geometry"]) for feature in features}
    assert all(region.is_valid for region in regions.values())
    assert all(part.exterior.is_ccw for part in shapely.get_parts(list(regions.values())))
    assert shapely.coverage_is_valid(list(regions.values()))
    x, y = X.T[::-1] if globe else X.T
    inside = np.array([shapely.contains_xy(regions[name], x, y) for name in "abcdefg"])
    assert np.mean(inside.sum(axis=0) == 1) > 0.999
    assert np.mean(np.array(list("abcdefg"))[inside.argmax(axis=0)] == model.predict_many(X)) > 0.998
    if globe:
        assert shapely.box(-180, -90, 180, 90).covers(shapely.union_all(list(regions.values())))
    if place is FIJI:
        assert sum(region.area for region in regions.values()) < 30 * 30


@pytest.mark.parametrize(
    ("X", "metric"),
    [
        (np.zeros((400, 2)), "euclidean"),
        (points(2), "euclidean"),
        (points(400) * [1, 0], "euclidean"),
        (points(400) * 1e90, "euclidean"),
        (points(400) * 1e-4 + 1.7e9, "euclidean"),
        (points(400).round(), "manhattan"),
        (np.full((400, 2), [90, 180]), "haversine"),
        (np.column_stack([89 - abs(points(400)[:, 0]), np.linspace(-180, 180, 400)]), "haversine"),
    ],
)
def test_odd_streams_have_valid_territories_that_hold_their_events(cli, X, metric):
    model = WeightedKMeans(4, metric=metric)
    model.learn_many(X)
    model.save("model.wkm")
    features = json.loads(cli("inspect model.wkm --geojson").stdout)["features"]
    regions = [shape(feature["geometry"]) for feature in features]
    assert all(region.is_valid for region in regions)
    assert shapely.intersects_xy(shapely.union_all(regions), X[:, ::-1] if metric == "haversine" else X).all()


def test_geojson_needs_two_features(cli):
    Path("in.csv").write_text("a,b,c\n1,2,3\n4,5,6\n")
    cli("run in.csv --features a,b,c --checkpoint state")
    assert "has 3 features" in cli("inspect state --geojson", code=2).stderr
