import numpy as np
import pytest

from stream_wkm.core.assign.points import best, shortlist
from stream_wkm.core.assign.screen import assign, new_screen
from stream_wkm.core.assign.tiles import RADIUS
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.core.geometry.space import NO_COSTS, Space
from stream_wkm.core.params import Params
from stream_wkm.core.simd import PAIRS
from tests.core import reference
from tests.core.test_kernels import draw


def assert_exact(space, X, rule):
    """Labels and shortlists are those of scoring every cluster, to the last bit."""
    everyone = [np.full(len(X), i, np.int32) for i in range(len(rule.gains))]
    costs = np.column_stack([space.own_costs(X, rule.centers, ids) for ids in everyone])
    assert (space.costs(X, rule.centers) == costs).all()
    scores = costs * rule.gains + rule.prices
    order = scores.argsort(axis=1, kind="stable")
    assert best(space, X, rule).tolist() == order[:, 0].tolist()
    for m in {min(m, len(rule.gains)) for m in (2, 7)}:
        found = shortlist(space, X, rule, m)
        assert found.ids.tolist() == order[:, :m].tolist()
        assert shortlist(space, X, rule, m, costed=False).ids.tolist() == found.ids.tolist()
        assert found.costs.tolist() == np.take_along_axis(costs, order[:, :m], axis=1).tolist()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(
    ("d", "k"),
    [(1, 1), (2, 7), (8, 8), (13, 33), (32, 2), (200, 17), (77, 45), (3, 701), (33, 530), (9, 1027)],
)
@pytest.mark.parametrize(
    ("offset", "scale", "dtype"),
    [
        *((*pair, float) for pair in [(0, 1), (1e9, 1), (0, 1e-40), (0, 1e80)]),
        *((*pair, np.float32) for pair in [(0, 1), (1e4, 1), (0, 1e-40), (0, 1e19)]),
    ],
)
def test_the_screen_never_changes_a_label(metric, d, k, offset, scale, dtype):
    rng = np.random.default_rng(k)
    centers = rng.normal(size=(k, d))
    pairs = centers[rng.integers(k, size=(2, 150))]
    near_ties = pairs.mean(axis=0) + rng.normal(size=(150, d)) * 10.0 ** rng.uniform(-9, -3, (150, 1))
    X = np.vstack([near_ties, rng.normal(size=(149, d)), np.full((1, d), 1e19)]) * scale + offset
    X[200, -1] = np.nan
    space, centers = Space(Params(metric=metric), range(d)), centers * scale + offset
    for gains, prices in (
        (np.ones(k), np.zeros(k)),
        (rng.uniform(0.3, 1, k), rng.uniform(-2, 1, k) * scale**2),
    ):
        assert_exact(space, X.astype(dtype), Rule(centers, gains, prices, space.metric))


@pytest.mark.parametrize(("d", "k"), [(5, 20), (40, 20), (9, 131), (9, 1029)])
def test_centres_beyond_float32_can_still_win(d, k):
    rng = np.random.default_rng(0)
    centers, gains = rng.normal(size=(k, d)), np.ones(k)
    centers[-1], gains[-1], gains[-2] = 1e40, 1e-80, 1e-40
    space, X = Space(Params(), range(d)), rng.normal(size=(100, d))
    assert_exact(space, X, Rule(centers, gains, np.zeros(k), space.metric))


def test_the_screen_allows_for_every_feature_being_rounded_the_same_way():
    d = 1024
    signs = np.resize([1.0, -1.0], d)
    # Packed, each point is 1018 or 1019 in every feature, give or take almost a half towards one centre.
    steps = np.full(d, 1018.0)
    steps[: 2 * round((RADIUS**2 - d * 1018**2) / 2037 / 2)] += 1
    tilt = np.zeros(d)
    tilt[:450] = signs[:450]
    X = np.array([steps + side * (tilt - 0.45 * signs) for side in (1, -1)] * 2)
    space = Space(Params(), range(d))
    assert_exact(space, X, space.plain_rule(1000 * np.array([signs, -signs])))


@pytest.mark.skipif(not PAIRS, reason="this processor packs nothing")
@pytest.mark.parametrize(("gap", "given_up"), [(0, False), (50, True)])
def test_packing_is_left_off_where_it_cannot_tell_clusters_apart(gap, given_up):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 128)) + gap * (np.arange(500) % 2)[:, None]
    space, screen, ids = Space(Params(), range(128)), new_screen(100, 128), np.empty(400, np.int32)
    assign(X[100:], space.plain_rule(X[:100]), NO_COSTS, screen, ids)
    assert (screen.notes["rounding"] == 0) == given_up
    assert ids.tolist() == space.costs(X[100:], X[:100]).argmin(axis=1).tolist()


@pytest.mark.parametrize("reach", [0.001, 0.1, 1.0])
def test_the_screen_allows_for_arcs_being_longer_than_chords(reach):
    rng = np.random.default_rng(0)
    X, centers, factors = (
        draw(rng, "haversine", 8000, 2) * reach,
        draw(rng, "haversine", 5, 2) * reach,
        rng.uniform(0.4, 1, 5),
    )
    space = Space(Params(metric="haversine"), range(2))
    rebate = np.full(5, -(reach**2))  # which changes no label
    ids = best(space, space.embed(X), Rule(space.embed(centers), factors**2, rebate, space.metric))
    distances = np.array([reference.DISTANCES["haversine"](center, X) for center in centers])
    assert ids.tolist() == (distances.T * factors).argmin(axis=1).tolist()
