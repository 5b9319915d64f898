"""Faults that users of similar tools have met, each through every interface."""

import json
import pickle

import numpy as np
import pytest

from stream_wkm import WeightedKMeans
from tests.support import clusters

RNG = np.random.default_rng


@pytest.fixture(params=["events", "array", "command"])
def learn(request, cli, workdir):
    """Learn rows in order, and give back the model and the labels."""

    def run(X, w=None, k=2, **options):
        X = np.array(X, float).reshape(len(X), -1).tolist()
        w = np.ones(len(X)).tolist() if w is None else list(w)
        if request.param == "command":
            (workdir / "in.jsonl").write_text(
                "".join(json.dumps({"v": x, "w": weight}) + "\n" for x, weight in zip(X, w, strict=True))
            )
            (workdir / "config.yaml").write_text(json.dumps(options))
            state = f"state{len(list(workdir.iterdir()))}"
            output = cli(
                f"run in.jsonl -c config.yaml -k {k} --features v --weight w --checkpoint {state}"
            ).stdout
            return WeightedKMeans.load(state), np.array(clusters(output))
        model = WeightedKMeans(k, **options)
        if request.param == "array":
            return model, model.learn_predict_many(X, w)
        return model, np.array(
            [model.learn_predict_one(dict(enumerate(x)), weight) for x, weight in zip(X, w, strict=True)]
        )

    return run


def centers(model):
    return np.sort(model.status().centers[:, 0])


@pytest.mark.parametrize("scale", [1e-30, 1, 10**6, 10**40])
def test_large_weights_do_not_overflow(learn, scale):
    X, w = [0, 1, 10, 11], [weight * scale for weight in (1_100_000, 1_100_000, 1_000_000, 1_000_000)]
    for a, b, c, d in (learn(X * 200, w * 200)[1][-4:], WeightedKMeans(2).fit(np.c_[X], w=w).report.ids):
        assert a == b != c == d


def test_weights_too_small_to_square_count_as_none(caplog):
    X, w = RNG(0).normal(size=(3000, 2)), np.full(3000, 1e-300)
    model = WeightedKMeans(2, max_load=1.1)
    assert not model.learn_predict_many(X, w).any()
    assert "nothing has been learnt" in caplog.text
    with pytest.raises(ValueError, match="nothing to fit"):
        model.fit(X, w=w)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_seeding_heeds_weights(learn, init):
    X, w = [100, 1, 5], [1e-8, 1e8, 1e8]
    for model in (learn(X, w, init=init)[0], WeightedKMeans(2, init=init).fit(np.c_[X], w=w)):
        np.testing.assert_allclose(centers(model), [1, 5])


def test_weights_are_not_normalised_per_batch(learn):
    assert centers(learn([0, 10], [1, 9], k=1, half_life=None, batch_size=1)[0]) == [9]


@pytest.mark.parametrize("balance", ["soft", "exact"])
def test_every_cluster_stays_alive(learn, balance):
    assert len(set(learn(list(range(16)) * 500, k=13, balance=balance)[1][-3200:])) == 13


@pytest.mark.parametrize(
    "options", [{}, {"balance": "exact"}, {"beta": 0, "max_load": 1.2, "standardize": True}]
)
def test_fewer_distinct_points_than_clusters(learn, options):
    model, labels = learn([7] * 2000, k=3, **options)
    assert len(labels) == 2000
    for fitted in (model, model.clone().fit([[7]] * 20)):
        assert centers(fitted).tolist() == [7, 7, 7]
        assert sum(fitted.scaling_factors.values()) == pytest.approx(1)


@pytest.mark.parametrize("bad", ["NaN", "Infinity", "1e308", "1e999"])
def test_one_bad_value_poisons_nothing(cli, workdir, bad):
    X = RNG(0).normal(size=(600, 2))
    expected = WeightedKMeans(3).learn_predict_many(X).tolist()
    model = WeightedKMeans(3)
    labels = model.learn_predict_many(X[:300]).tolist()
    for call in (
        lambda: model.learn_one({0: float(bad), 1: 0.0}),
        lambda: model.learn_many([[0, 0], [float(bad), 0]]),
    ):
        with pytest.raises(ValueError, match='feature "0" is'):
            call()
    assert labels + model.learn_predict_many(X[300:]).tolist() == expected

    lines = [json.dumps(x) for x in X.tolist()]
    (workdir / "in.jsonl").write_text("\n".join([*lines[:300], f"[{bad},0]", *lines[300:]]))
    result = cli("run in.jsonl -k 3")
    assert clusters(result.stdout) == expected
    assert "301" in result.stderr


def test_a_wrong_length_is_rejected_with_both_lengths():
    model = WeightedKMeans(2)
    model.learn_many([[1, 2]])
    with pytest.raises(ValueError, match="1 values each, but the model has 2 features"):
        model.learn_many([[1]])
    assert model.learn_predict_many([[3, 4]]).tolist() == [1]


def test_precision_far_from_the_origin(learn):
    assert learn([1e9, 1e9 + 1] * 1000)[1].tolist() == [0, 1] * 1000


def test_predicting_teaches_nothing(learn):
    model, _ = learn(RNG(0).normal(size=(300, 2)))
    before, first = pickle.dumps(model), model.status().features[0]
    assert model.predict_one({first: 1.0, "mistyped": 2.0}) == model.predict_one({first: 1.0})
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("k", [1, 2])
def test_forgetting_does_something(learn, k):
    assert centers(learn([0] * 100_000 + [10] * 25_000, k=k, half_life=5000)[0])[-1] > 9.5


def test_the_emitted_labels_are_balanced(learn):
    rng = RNG(0)
    X = rng.normal(size=(20_000, 2)) + 10 * (rng.random((20_000, 1)) < 0.1)
    assert learn(X, balance="exact")[1].mean() == pytest.approx(0.5, abs=0.01)


def test_a_lone_event_is_labelled_at_once(learn):
    assert learn([[1, 2]], k=8)[1].tolist() == [0]


def test_balance_goes_by_weight(learn):
    w = [3, 1, 1, 1] * 2000
    a, b = np.bincount(learn([0, 1, 2, 3] * 2000, w, balance="exact")[1], w)
    assert a / b == pytest.approx(1, abs=0.02)


def test_each_cluster_has_its_own_capacity(learn):
    labels = learn(RNG(0).random(30_000), k=3, balance="exact", shares=[6, 4, 4])[1]
    np.testing.assert_allclose(np.bincount(labels) / len(labels), [6 / 14, 4 / 14, 4 / 14], atol=0.005)


def test_means_heed_the_metric(learn):
    for X, mean in (([[0, 179], [0, -179]], [0, 180]), ([[80, 0], [80, 180]], [90])):
        for model in (
            learn(X * 256, k=1, metric="haversine")[0],
            WeightedKMeans(1, metric="haversine").fit(X),
        ):
            np.testing.assert_allclose(np.abs(model.status().centers[0, : len(mean)]), mean, atol=1e-6)


def test_a_latitude_beyond_the_pole_is_rejected():
    with pytest.raises(ValueError, match=r'feature "lat" is 91\.0, expected a latitude within ±90'):
        WeightedKMeans(metric="haversine").learn_one({"lat": 91, "lon": 0})


@pytest.mark.parametrize("options", [{}, {"max_load": 1.2}, {"balance": "exact"}])
def test_one_hot_point(learn, options):
    rng = RNG(0)
    model, labels = learn(rng.normal(size=(20_000, 2)) * (rng.random((20_000, 1)) < 0.5), k=8, **options)
    assert all(0 < factor < 1 for factor in model.scaling_factors.values())
    if options:
        assert np.bincount(labels).max() <= 1.2 * 2500 + 34
