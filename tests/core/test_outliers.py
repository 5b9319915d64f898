import numpy as np
import pytest

from benchmarks import measures, streams
from stream_wkm import WeightedKMeans
from stream_wkm.core.model import Model
from stream_wkm.core.params import Params

N = 60_000
MODES = [{"alpha": 0}, {}, {"balance": "exact"}]
PLACES = {
    "scattered": lambda rng: np.flatnonzero(rng.random(N) < 0.005),
    "first": lambda rng: np.arange(3),
    "early run": lambda rng: np.arange(500, 800),
    "late run": lambda rng: np.arange(40_000, 40_300),
}


def clean_and_dirty(where, stand_in=(-9999, 50)):
    rng = np.random.default_rng(0)
    X = 50 + rng.normal(size=(N, 2)) * [3, 2]
    dirty, others = X.copy(), np.arange(N) >= N // 2
    rows = PLACES[where](rng)
    dirty[rows], others[rows] = stand_in, False
    return X, dirty, others


def tightness(X, ids, rows):
    return measures.distortion(X[rows], np.ones(rows.sum()), ids[rows])


@pytest.mark.parametrize("options", MODES, ids=str)
@pytest.mark.parametrize("where", PLACES)
def test_other_events_cluster_as_if_the_stand_ins_were_absent(options, where):
    X, dirty, others = clean_and_dirty(where)
    for label in (lambda m, X: m.learn_predict_many(X), lambda m, X: m.fit(X, n_init=1).report.ids):
        ours, theirs = (label(WeightedKMeans(8, **options), rows) for rows in (dirty, X))
        assert tightness(X, ours, others) <= 1.05 * tightness(X, theirs, others)
        if "balance" in options:
            np.testing.assert_allclose(np.bincount(ours[N // 2 :]), N / 16, rtol=0.05)


def test_the_null_island_does_not_spoil_a_city():
    X, dirty, others = clean_and_dirty("scattered", (0, 0))
    X, dirty = (np.where(rows == 0, 0, rows / 100 + [41, -88]) for rows in (X, dirty))
    ours, theirs = (WeightedKMeans(8, metric="haversine").learn_predict_many(rows) for rows in (dirty, X))
    assert tightness(X, ours, others) <= 1.05 * tightness(X, theirs, others)


@pytest.mark.parametrize("row", [0, 700])
def test_one_far_value_spoils_no_scale(row):
    X = np.random.default_rng(0).normal(size=(20_000, 2)) * [1, 100]
    X[row, 0] = 999_999
    online, offline = Model(Params(4, standardize=True), "xy"), Model(Params(4, standardize=True), "xy")
    online.learn(X)
    offline.fit(X, n_init=1)
    for model in (online, offline):
        np.testing.assert_allclose(model.rule()["scales"], [1, 0.01], rtol=0.1)


def test_outliers_are_marked_and_counted_unless_that_is_turned_off():
    _, dirty, _ = clean_and_dirty("late run")
    model = Model(Params(8), "xy")
    marks = model.learn(dirty, details=True).outlier
    assert marks.tolist() == (dirty[:, 0] < 0).tolist() == model.predict(dirty, details=True).outlier.tolist()
    assert model.status().outliers == 300
    trusting = Model(Params(8, outlier_distance=None), "xy")
    assert not trusting.learn(dirty[:45_000], details=True).outlier.any()
    assert trusting.status().centers.min() < 0 < model.status().centers.min()


@pytest.mark.parametrize("options", MODES, ids=str)
def test_far_events_that_last_and_carry_weight_are_the_new_stream(options):
    rng = np.random.default_rng(0)
    model = WeightedKMeans(8, **options)
    model.learn_many(rng.normal(size=(100_000, 2)))
    model.learn_many(rng.normal(size=(40_000, 2)) + 1000 * (rng.random((40_000, 1)) < 0.5))
    outliers = model.status().outliers
    assert (model.status().centers[:, 0] > 500).any()
    model.learn_many(rng.normal(size=(1000, 2)) + 1000)
    assert model.status().outliers == outliers


@pytest.mark.parametrize("balance", ["soft", "exact"])
@pytest.mark.parametrize("row", [0, 30, 5000, 50_000])
def test_one_absurd_weight_passes(balance, row):
    X, w = streams.triangle(np.random.default_rng(0), 100_000).X, np.ones(100_000)
    w[row] = 2**31
    model = WeightedKMeans(6, balance=balance)
    loads = np.bincount(model.learn_predict_many(X, w)[70_000:]) / 5000
    np.testing.assert_allclose(loads, 1, atol=0.04 if balance == "exact" else 0.2)
    assert model.status().imbalance < 1.2


def test_weights_that_change_their_unit_are_soon_taken_at_their_word():
    rng = np.random.default_rng(0)
    X = rng.random((150_000, 1))
    w = np.where(X[:, 0] < 0.25, 3.0, 1.0) * np.where(np.arange(150_000) < 20_000, 1, 1e6)
    ids = WeightedKMeans(2, balance="exact").learn_predict_many(X, w)
    np.testing.assert_allclose(measures.loads(ids[100_000:], w[100_000:], 2), 1, atol=0.02)
