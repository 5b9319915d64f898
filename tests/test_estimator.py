import doctest
import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, compose, metrics, preprocessing
from river.checks import common

import stream_wkm.estimator
from stream_wkm import WeightedKMeans
from stream_wkm.checkpoint import CheckpointError
from tests.support import points

FRAME = pd.DataFrame(points(2000), columns=["x", "y"], index=range(5, 2005))
EVENTS = FRAME.to_dict("records")
DATA_CHECKS = [
    check
    for name, check in vars(common).items()
    if name.startswith("check_")
    and "dataset" in inspect.signature(check).parameters
    and name not in ("check_debug_one", "check_regressor_predicts_float_before_learning")  # for other kinds
]


def trained(**options):
    model = WeightedKMeans(3, **options)
    model.learn_many(FRAME)
    return model


def test_the_docstring_runs():
    assert doctest.testmod(stream_wkm.estimator) == (0, 7)


@pytest.mark.parametrize(
    "options", [{}, {"balance": "exact", "shares": [1, 2, 3], "labels": ["a", "b", "c"]}]
)
def test_rivers_checks_pass(options):
    checks.check_estimator(WeightedKMeans(3, **options))
    rng = np.random.default_rng(0)
    dataset = [(dict(zip("abcdef", row, strict=True)), None) for row in rng.normal(size=(200, 6)).tolist()]
    for check in DATA_CHECKS:
        check(WeightedKMeans(3, **options), dataset=dataset)


def test_it_ends_a_pipeline_one_event_or_many_at_a_time():
    pipeline = preprocessing.StandardScaler() | WeightedKMeans(3)
    for x in EVENTS[:300]:
        pipeline.learn_one(x, w=2.0)
    pipeline.learn_many(FRAME[300:])
    assert pipeline.predict_many(FRAME[:50]).tolist() == [pipeline.predict_one(x) for x in EVENTS[:50]]
    assert sum(pipeline["WeightedKMeans"].counts.values()) == pytest.approx(2300, rel=0.01)


def test_a_pipeline_of_transformers_gets_labels_under_the_cap_and_the_window():
    """The recipe: a whole pipeline would call `predict_one`, which knows of neither."""
    rush = FRAME.nlargest(400, "x").to_dict("records")

    def counts(**options):
        prepare = compose.Select("x", "y") | preprocessing.StandardScaler()
        model, labels = WeightedKMeans(4, **options), []
        for x in EVENTS + rush:
            prepare.learn_one(x)
            labels.append(model.learn_predict_one(prepare.transform_one(x)))
        return np.bincount(labels[-len(rush) :])

    assert counts().max() > 150
    assert counts(max_load=1.1, burst=8).max() <= 110 + 8 + 1
    assert counts(window=len(rush)).max() < 120


def test_silhouette_works_from_the_first_event():
    model, silhouette = WeightedKMeans(3, labels=["a", "b", "c"]), metrics.Silhouette()
    for x in EVENTS[:500]:
        label = model.learn_predict_one(x)
        assert label in model.centers
        silhouette.update(x, label, model.centers)
    assert 0 < silhouette.get() < 0.6


def test_each_kind_of_table_gets_its_own_kind_of_labels():
    model = trained(labels=["west", "mid", "east"])
    labels = model.predict_many(FRAME)
    assert labels.index.equals(FRAME.index)
    assert set(labels) == set(model.counts) == set(model.scaling_factors) == {"west", "mid", "east"}
    polars = model.predict_many(
        pl.DataFrame({"y": FRAME.y.tolist(), "id": ["text"] * 2000, "x": FRAME.x.tolist()})
    )
    assert isinstance(polars, pl.Series)
    assert polars.to_list() == labels.tolist() == model.predict_many(FRAME.astype("Float64")).tolist()
    for rows in (FRAME.to_numpy(), FRAME.to_numpy().tolist()):
        assert model.predict_many(rows).tolist() == labels.tolist()
    assert len(model.learn_predict_many(FRAME[:0])) == len(model.predict_many([])) == 0


@pytest.mark.parametrize("X", [FRAME.x, pl.DataFrame({"x": [1.0]}).lazy(), {"x": 1}])
def test_what_is_not_a_table_is_named(X):
    with pytest.raises(TypeError, match=f"X is a {type(X).__name__}, expected"):
        WeightedKMeans().learn_many(X)


def test_keys_may_be_reordered_missing_or_new():
    model = WeightedKMeans(2, alpha=0, batch_size=1, half_life=None, init=[[0, 0], [10, 10]])
    assert model.learn_predict_one({"x": 1, "y": 2}) == 0
    assert model.learn_predict_one({"y": 12, "x": 9}) == 1
    assert model.learn_predict_one({"y": 10}) == model.predict_one({"x": 8, "other": "text"}) == 1
    assert model.centers[1] == {"x": 9, "y": 11}
    assert model.learn_predict_one({"x": 1, "y": 2, "z": 7}) == 0
    assert model.centers == {0: {"x": 1, "y": 2, "z": 7}, 1: {"x": 9, "y": 11, "z": 7}}


def test_an_event_with_no_known_key_is_refused():
    for event in ({"unknown": 1.0}, {}):
        with pytest.raises(ValueError, match=r"none of the keys .* \['x', 'y'\]"):
            trained().predict_one(event)
    with pytest.raises(ValueError, match="its features are 0 to 1"):
        WeightedKMeans(2).fit(FRAME.to_numpy()).predict_one(EVENTS[0])


def test_latitude_and_longitude_are_known_by_name():
    model = WeightedKMeans(1, metric="haversine")
    model.learn_one({"pickup_lon": 120.0, "pickup_lat": 30.0})
    assert model.centers[0] == pytest.approx({"pickup_lon": 120, "pickup_lat": 30})


def test_standardize_makes_units_irrelevant_and_centres_stay_in_them():
    X = points(20_000)
    plain, stretched = WeightedKMeans(3, standardize=True), WeightedKMeans(3, standardize=True)
    plain.learn_many(X)
    stretched.learn_many(X * [1, 1000])
    ours, theirs = (np.sort(model.status().centers, axis=0) for model in (plain, stretched))
    np.testing.assert_allclose(theirs / [1, 1000], ours, atol=0.7)
    stretched.learn_many(np.tile(X, (8, 1)) * [1, 1000])
    scales = stretched._model.rule()["scales"]
    stretched.learn_many(X * 50)
    assert stretched._model.rule()["scales"] == scales


def test_mutate_takes_effect_and_is_checked():
    model = trained()
    model.mutate({"alpha": 0, "beta": 0})
    model.learn_many(FRAME[:256])
    assert list(model.scaling_factors.values()) == pytest.approx([1 / 3] * 3)
    with pytest.raises(ValueError, match="beta is 2, expected a number from 0 to 1"):
        model.mutate({"beta": 2})
    with pytest.raises(ValueError, match="metric is 'cosine', but the model was trained with 'euclidean'"):
        model.metric = "cosine"
    assert (model.alpha, model.beta, model.n_clusters) == (0, 0, 3)


def test_a_clone_is_fresh_unless_it_is_asked_to_keep_what_was_learnt():
    model = trained()
    assert sum(model.clone().counts.values()) == 0
    kept = model.clone({"alpha": 1}, include_attributes=True)
    assert (kept.alpha, kept.centers) == (1, model.centers)
    kept.learn_many(FRAME)
    assert kept.counts != model.counts


def test_feature_names_of_other_types_survive_saving(tmp_path):
    model = WeightedKMeans(2)
    model.learn_one({("geo", "lat"): 1.0, np.int64(7): 2.0})
    model.save(tmp_path / "model")
    assert WeightedKMeans.load(tmp_path / "model").centers[0] == {("geo", "lat"): 1, 7: 2}


def test_a_python_metric_is_not_saved_and_must_be_given_again(tmp_path):
    def metric(a, b):
        return abs(a[0] - b[0])

    model = WeightedKMeans(2, metric=metric).fit([[0, 0], [0, 100], [5, 0], [5, 100]])
    model.save(tmp_path / "model")
    with pytest.raises(CheckpointError, match="metric="):
        WeightedKMeans.load(tmp_path / "model")
    assert WeightedKMeans.load(tmp_path / "model", metric).centers == model.centers
    assert sorted(center[0] for center in model.centers.values()) == [0, 5]
    with pytest.raises(ValueError, match="the metric returned nan"):
        WeightedKMeans(2, metric=lambda a, b: np.nan).learn_many([[0], [1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.learn_one({"x": "n/a", "y": 1}), """feature "x" is 'n/a', expected a number"""),
        (lambda m: m.learn_one({"x": 1, "y": 1, "new": np.inf}), 'feature "new" is inf'),
        (lambda m: m.learn_one({"x": 10**400, "y": 1}), "cannot be read as numbers"),
        (lambda m: m.learn_one({"x": 1, "y": 1}, w=-1), "weight is -1.0"),
        (lambda m: m.learn_one({"x": 1, "y": 1}, w="heavy"), "w cannot be read as numbers"),
        (lambda m: m.learn_one({}), "no features"),
        (lambda m: m.predict_one({"x": np.nan, "y": 1}), 'feature "x" is nan'),
        (lambda m: m.learn_many([[1, 2], [3, np.nan]]), 'row 1: feature "y" is nan'),
        (lambda m: m.predict_many([[1, 2], [3, np.inf]]), 'row 1: feature "y" is inf'),
        (lambda m: m.learn_many([[1, 2]], w=[1, 2]), "one weight for each of the 1 rows"),
        (lambda m: m.learn_many([1, 2]), "one row per event"),
        (lambda m: m.learn_many(FRAME.assign(name="a")), 'column "name" holds String'),
        (lambda m: m.learn_many(FRAME.astype("Float64").shift()), 'row 0: feature "x" is nan'),
        (lambda m: m.predict_many(FRAME.add_prefix("my_")), "none of the columns"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    model = trained()
    model.predict_one(EVENTS[0])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        call(model)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 0},
        {"n_clusters": 10**9},
        {"alpha": float("nan")},
        {"half_life": 0},
        {"balance": "hard"},
        {"shares": [1, 2]},
        {"max_load": 0.9},
        {"shares": [0] * 8},
        {"n_clusters": 3, "shares": {"ada": 1, "ben": 1}},
        {"window": "soon"},
        {"window": "1M"},
        {"window": 0},
        {"half_life": "-3d"},
        {"window_start": "6 o'clock"},
        {"window_start": "06:00", "window": 100},
        {"time_zone": "Mars/Olympus"},
        {"burst": -1},
        {"min_load": 1.2},
        {"outlier_distance": 0},
        {"labels": list("aabcdefg")},
        {"init": [[1], [2, 3]] * 4},
        {"init": {0: {"x": 1}}, "n_clusters": 1},
        {"standardize": True, "metric": "haversine"},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_by_name(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
        WeightedKMeans(**options)
