import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from benchmarks import measures, streams
from stream_wkm import WeightedKMeans


def judge(stream, **options):
    model = WeightedKMeans(stream.k, **stream.settings, **options)
    quality = measures.measure(
        stream,
        lambda rows: model.learn_predict_many(stream.X[rows], stream.weights[rows]),
        lambda rows: model.predict_many(stream.X[rows]),
    )
    return model, quality


def offline_distortion(stream, rows=slice(-30_000, None)):
    points, weights = stream.points[rows], stream.weights[rows]
    return WeightedKMeans(stream.k, balance="exact").fit(points, w=weights).report.distortion


def stream_named(name):
    return streams.STREAMS[name](np.random.default_rng(0))


def test_the_triangle_settles_at_the_published_shares():
    ids = WeightedKMeans(3).learn_predict_many(stream_named("triangle").X)[150_000:]
    np.testing.assert_allclose(np.sort(np.bincount(ids)) / len(ids), [0.32, 0.32, 0.36], atol=0.01)


@pytest.mark.parametrize(
    "name", ["triangle", "mixture d=16", "uneven weights", "cosine d=64", "equal blobs d=10"]
)
def test_every_mode_keeps_its_promise_on_a_stationary_stream(name):
    stream = stream_named(name)
    _, exact = judge(stream, balance="exact")
    assert 0.98 <= exact.lowest <= exact.highest <= 1.02
    assert exact.distortion <= 1.05 * offline_distortion(stream)
    assert max(exact.churn, judge(stream)[1].churn) <= 0.03

    capped, quality = judge(stream, max_load=1.1)
    assert quality.highest <= 1.11
    assert capped.status().diverted < 0.03 * len(stream.X)

    points, weights = stream.points[-30_000:], stream.weights[-30_000:]
    plain = (
        KMeans(stream.k, n_init=2, random_state=0).fit(points, sample_weight=weights).inertia_ / weights.sum()
    )
    assert judge(stream, alpha=0)[1].distortion <= 1.03 * plain


def test_the_soft_rule_is_steady_in_many_dimensions():
    _, quality = judge(stream_named("mixture d=128"))
    assert quality.churn <= 0.08
    assert quality.highest < 1.25


def test_exact_balance_holds_with_hundreds_of_clusters():
    stream = streams.mixture(np.random.default_rng(0), 16, 300, 600_000, modes=50)
    (_, exact), (_, soft) = judge(stream, balance="exact"), judge(stream)
    assert 0.9 < exact.lowest <= exact.highest < 1.1
    assert exact.distortion < 1.2 * soft.distortion


def test_the_soft_rule_evens_out_the_census():
    try:
        stream = stream_named("census shuffled")
    except streams.NoData as reason:
        pytest.skip(str(reason))
    assert judge(stream)[1].highest < 0.6 * judge(stream, alpha=0)[1].highest


def test_the_soft_rule_leans_towards_unequal_shares():
    ids = WeightedKMeans(2, shares=[3, 1]).learn_predict_many(np.random.default_rng(0).random((60_000, 2)))
    assert 0.68 < np.mean(ids[30_000:] == 0) <= 0.75


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    shares=st.lists(st.integers(1, 9), min_size=2, max_size=8),
    cap=st.sampled_from([1.0, 1.1, 2.0]),
    burst=st.sampled_from([0, 3, 32]),
    balance=st.sampled_from(["soft", "exact"]),
    order=st.sampled_from(["sorted", "identical", "half identical", "shuffled"]),
    tail=st.sampled_from([0.0, 1.0, 3.0]),
    seed=st.integers(0, 99),
)
def test_no_run_of_events_exceeds_the_cap(shares, cap, burst, balance, order, tail, seed):
    rng, k, n = np.random.default_rng(seed), len(shares), 5000
    X, w = rng.normal(size=(n, 2)), rng.lognormal(0, tail, n)
    X = np.sort(X, axis=0) if order == "sorted" else X
    X[rng.random(n) < {"identical": 1, "half identical": 0.5}.get(order, 0)] = 0.0
    ids = WeightedKMeans(k, shares=shares, max_load=cap, burst=burst, balance=balance).learn_predict_many(
        X, w
    )
    for i, share in enumerate(np.divide(shares, sum(shares))):
        excess = np.cumsum(np.concatenate([[0], w * (ids == i) - cap * share * w]))
        allowance = (1 + (1 + burst) * k * share) * np.maximum.accumulate(w)
        assert ((excess - np.minimum.accumulate(excess))[1:] <= allowance * (1 + 1e-9)).all()


def test_an_event_that_outweighs_a_share_is_reported_once(caplog):
    rng = np.random.default_rng(0)
    model = WeightedKMeans(4, balance="exact", half_life=2000)
    model.learn_many(rng.random((3000, 2)))
    assert not model.status().unreachable
    with caplog.at_level(logging.WARNING, "stream_wkm"):
        model.learn_one({0: 0.5, 1: 0.5}, w=1e5)
        model.learn_many(rng.random((1000, 2)))
    assert model.status().unreachable
    assert ["cannot be met" in message for message in caplog.messages] == [True]
    model.learn_many(rng.random((40_000, 2)))
    assert not model.status().unreachable


def test_a_running_model_can_switch_to_exact_balance_and_back():
    X = stream_named("triangle").X
    model = WeightedKMeans(3, alpha=0)
    model.learn_many(X[:50_000])
    before = model.predict_many(X[:3000])
    model.balance = "exact"
    np.testing.assert_allclose(np.bincount(model.learn_predict_many(X[50_000:110_000])), 20_000, rtol=0.02)
    assert np.mean(model.predict_many(X[:3000]) == before) > 0.8
    model.balance = "soft"
    assert np.bincount(model.learn_predict_many(X[110_000:170_000])).max() > 1.3 * 20_000


def test_a_point_that_outweighs_many_shares_is_divided_and_the_others_do_not_notice():
    X = np.random.default_rng(0).normal(size=(300_000, 2))
    X[::4] = 0
    model = WeightedKMeans(64, balance="exact")
    first, ids = model.learn_predict_many(X[:150_000]), model.learn_predict_many(X[150_000:])
    np.testing.assert_allclose(measures.loads(ids, np.ones(len(ids)), 64), 1, atol=0.03)
    assert (np.bincount(ids[::4]) > 500).sum() <= 18
    assert (model.status().diverted, len(set(first))) == (0, 64)
    others = X[-10_000:].any(axis=1)
    assert np.mean(model.predict_many(X[-10_000:])[others] == ids[-10_000:][others]) > 0.85


@pytest.mark.parametrize(
    ("d", "k", "options"),
    [
        (2, 12, {}),
        (40, 30, {"window": 500}),
        (3, 150, {"max_load": 1.05, "burst": 2}),
        (2, 9, {"window": "1m"}),
    ],
)
def test_the_screen_changes_no_label_under_pressure(d, k, options):
    rng = np.random.default_rng(0)
    X, w, t = (
        streams.mixture(rng, d, k, 6000).X,
        rng.lognormal(size=6000),
        np.sort(rng.uniform(0, 3000, 6000)),
    )
    screened, scanned = (WeightedKMeans(k, balance="exact", **options) for _ in range(2))
    one_by_one = [
        scanned.learn_predict_one(dict(enumerate(x)), *rest)
        for x, *rest in zip(X.tolist(), w, t, strict=True)
    ]
    assert screened.learn_predict_many(X, w, t).tolist() == one_by_one


def test_a_stream_that_swings_and_returns_is_even_and_never_diverted():
    model, quality = judge(stream := stream_named("commuters"), balance="exact")
    assert 0.97 <= quality.lowest <= quality.highest <= 1.03
    assert quality.distortion <= 1.1 * offline_distortion(stream, slice(len(stream.X) // 2, None))
    assert quality.churn <= 0.05
    assert model.status().diverted == 0
