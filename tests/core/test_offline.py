import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline

from benchmarks import measures, streams
from stream_wkm import WeightedKMeans, threads

# Results of the published batch algorithm, computed with its authors' implementation.
PUBLISHED = json.loads(Path(__file__).with_name("batch_reference.json").read_text())


@pytest.mark.parametrize("case", PUBLISHED, ids=lambda case: f"alpha={case['alpha']} {case['metric'][:9]}")
def test_fit_is_the_published_algorithm(case):
    metrics = (
        ["euclidean"] if case["metric"] == "euclidean" else ["manhattan", lambda a, b: np.abs(a - b).sum()]
    )
    for metric in metrics:
        model = WeightedKMeans(
            len(case["init"]), case["alpha"], case["beta"], init=case["init"], metric=metric
        )
        status = model.fit(case["points"], w=case["weights"], max_iter=case["iterations"], tol=0).status()
        assert model.report.iterations == case["iterations"]
        for name in {"counts", "scaling_factors", "centers"} & set(case):
            np.testing.assert_allclose(getattr(status, name), case[name], rtol=0, atol=1e-9)


def test_without_alpha_fit_is_lloyds():
    X = np.random.default_rng(0).normal(size=(2000, 5))
    theirs = KMeans(6, init=X[:6], n_init=1, max_iter=15, tol=0).fit(X)
    model = WeightedKMeans(6, alpha=0, init=X[:6]).fit(X, max_iter=15, tol=0)
    np.testing.assert_allclose(model.status().centers, theirs.cluster_centers_, atol=1e-9)
    assert model.report.ids.tolist() == theirs.labels_.tolist()


def test_a_weight_of_three_is_three_copies():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(300, 2)), rng.integers(0, 4, 300)
    model = WeightedKMeans(3, init=X[:3])
    copies = model.clone().fit(np.repeat(X, w, axis=0), max_iter=10, tol=0)
    np.testing.assert_allclose(
        model.fit(X, w=w, max_iter=10, tol=0).status().centers, copies.status().centers
    )


@pytest.mark.parametrize(("d", "k", "beta"), [(2, 5, 0.0), (16, 12, 0.0), (64, 12, 0.9)])
def test_fit_settles_where_the_plain_iteration_swings_until_it_loses_a_cluster(d, k, beta):
    X = streams.mixture(np.random.default_rng(0), d, k, 4000).X
    for init in ("k-means++", X[:k]):
        report = WeightedKMeans(k, alpha=3, beta=beta, init=init).fit(X, max_iter=400).report
        assert 0.4 < report.loads.min() <= report.loads.max() < 1.7


@pytest.mark.parametrize(("n", "k"), [(200, 8), (200, 20), (3000, 50)])
def test_a_fit_of_few_rows_a_cluster_converges(n, k):
    assert WeightedKMeans(k).fit(np.random.default_rng(0).normal(size=(n, 2))).report.converged


@pytest.mark.parametrize("scale", [1e-40, 1e40])
def test_an_exact_fit_works_at_any_scale(scale):
    X = np.random.default_rng(0).normal(size=(3000, 2)) * scale
    assert np.bincount(WeightedKMeans(3, balance="exact").fit(X).predict_many(X)).tolist() == [1000] * 3


@pytest.mark.parametrize("n", [120, 6000, 40_000])
def test_an_exact_fit_meets_unequal_shares_and_predicts_them(n):
    X = streams.mixture(np.random.default_rng(0), 3, 4, n).X
    model = WeightedKMeans(4, balance="exact", shares=[1, 2, 3, 4]).fit(X)
    assert model.report.converged
    for ids in (model.report.ids, model.predict_many(X)):
        np.testing.assert_allclose(np.bincount(ids) / n, [0.1, 0.2, 0.3, 0.4], rtol=0.002)


def test_an_exact_fit_divides_identical_rows():
    X = np.repeat([[0.0], [1.0], [5.0]], [700, 100, 200], axis=0)
    assert np.bincount(WeightedKMeans(4, balance="exact").fit(X).report.ids).tolist() == [250] * 4


@pytest.mark.parametrize("n", [3000, 60_000])
def test_fit_keeps_to_the_cap(n):
    X = streams.mixture(np.random.default_rng(0), 4, 6, n, spread=6).X
    assert WeightedKMeans(6).fit(X).report.loads.max() > 1.08
    model = WeightedKMeans(6, max_load=1.04).fit(X)
    assert model.report.loads.max() <= 1.04 + 1e-9
    assert measures.loads(model.predict_many(X), np.ones(n), 6).max() <= 1.05


@pytest.mark.parametrize("options", [{}, {"balance": "exact"}, {"standardize": True}])
def test_learning_goes_on_from_a_fit(options):
    X = streams.mixture(np.random.default_rng(0), 3, 6, 80_000).X * [1, 10, 100]
    model = WeightedKMeans(6, **options).fit(X[:20_000])
    before = model.predict_many(X[20_000:])
    ids = model.learn_predict_many(X[20_000:])
    assert np.mean(ids == before) > 0.93
    assert model.status().events == 80_000


def test_a_row_that_outweighs_a_share_is_reported(caplog):
    model = WeightedKMeans(2, balance="exact").fit([[0], [1], [2], [3]], w=[9, 1, 1, 1])
    assert model.status().unreachable
    assert "cannot be met" in caplog.text


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = WeightedKMeans(2).fit([[0], [1], [10], [11]])
    before = model.centers
    for bad, problem in (
        ({"X": [[0], [np.nan]]}, "row 1"),
        ({"X": [[1]], "w": [0]}, "nothing to fit"),
        ({"X": [[1]], "max_iter": 0}, "max_iter"),
    ):
        with pytest.raises(ValueError, match=problem):
            model.fit(**bad)
    assert model.centers == before


def test_fit_shows_progress_on_request(capsys):
    WeightedKMeans(2).fit([[0], [1], [10]])
    assert not capsys.readouterr().err
    WeightedKMeans(2).fit([[0], [1], [10]], progress=True)
    assert "fit" in capsys.readouterr().err


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "haversine", "cosine"])
@pytest.mark.parametrize("settings", [{"alpha": 0}, {}, {"balance": "exact"}, {"max_load": 1.05}], ids=str)
def test_a_fit_of_wide_clusters_converges(metric, settings):
    """On a sphere their mean lies well inside, and that depth is no movement of the centre."""
    X = np.random.default_rng(0).normal([10, 20], [15, 40], (6000, 2)).clip([-90, -180], [90, 180])
    model = WeightedKMeans(5, metric=metric, **settings).fit(X)
    assert model.report.converged
    assert model.report.iterations < 100


@pytest.mark.parametrize("alpha", [0, 3])
@pytest.mark.parametrize("seed", range(2))
def test_a_capped_fit_divides_rows_that_outweigh_a_cluster(alpha, seed):
    rng, chances = np.random.default_rng(seed), 1 / np.arange(1, 101)
    X = rng.normal(size=(100, 2))[rng.choice(100, 6000, p=chances / chances.sum())]
    capped = WeightedKMeans(20, alpha, max_load=1.1).fit(X).report
    assert 0.1 < capped.loads.min() < capped.loads.max() <= 1.1
    assert capped.distortion <= 1.01 * WeightedKMeans(20, balance="exact").fit(X).report.distortion


def towns():
    return np.random.default_rng(2).random((3000, 2)), 1e6 / np.arange(1, 3001) ** 0.9


def test_light_rows_make_up_for_heavy_ones():
    X, w = towns()
    exact, capped = (
        WeightedKMeans(12, **o).fit(X, w=w).report for o in ({"balance": "exact"}, {"max_load": 1.1})
    )
    np.testing.assert_allclose(exact.loads, 1, atol=0.01)
    assert capped.loads.max() <= 1.1 + 1e-9
    assert (exact.converged, exact.note, capped.note) == (True, None, None)


@pytest.mark.parametrize("options", [{"balance": "exact"}, {"max_load": 1.1}])
def test_a_row_that_no_cluster_can_hold_is_named_and_the_rest_are_even(options):
    X, w = towns()
    report = WeightedKMeans(24, **options).fit(X, w=w).report
    heaviest = 24 * w[0] / w.sum()
    assert report.loads.max() == pytest.approx(heaviest, rel=0.01)
    assert np.sort(report.loads)[-2] < 1.11
    assert not report.converged
    assert f"row 0 alone makes a load of {heaviest:.3g}" in report.note


def test_fit_keeps_sizes_between_a_least_and_a_greatest():
    X = streams.mixture(np.random.default_rng(0), 4, 6, 6000, spread=6).X
    free = WeightedKMeans(6, alpha=0).fit(X).report
    limited = WeightedKMeans(6, alpha=0, min_load=0.8, max_load=1.3).fit(X).report
    assert free.loads.min() < 0.8 <= limited.loads.min() < limited.loads.max() <= 1.3 < free.loads.max()
    assert free.distortion < limited.distortion < WeightedKMeans(6, balance="exact").fit(X).report.distortion


@pytest.mark.parametrize("seed", range(12))
def test_a_soft_fit_settles(seed):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(3, 20))
    X = streams.mixture(rng, int(rng.choice([2, 5, 16])), k, 3000, spread=rng.choice([1, 3, 10])).X
    assert WeightedKMeans(k).fit(X, n_init=1).report.converged


@pytest.mark.parametrize("options", [{"alpha": 0}, {"balance": "exact"}])
def test_a_large_fit_goes_by_stages_and_depends_on_no_thread_count(options, monkeypatch):
    X = streams.mixture(np.random.default_rng(0), 96, 64, 90_000, spread=0.5).X.astype(np.float32)
    model = WeightedKMeans(64, **options).fit(X)
    assert model.report.ids.tolist() == model.predict_many(X).tolist()
    assert model.report.distortion < 1.02 * KMeans(64, n_init=1, max_iter=10, random_state=0).fit(
        X
    ).inertia_ / len(X)
    if "balance" in options:
        np.testing.assert_allclose(model.report.loads, 1, atol=0.008)
    monkeypatch.setattr(threads, "PROCESSORS", 1)
    assert WeightedKMeans(64, **options).fit(X.astype(float)).centers == model.centers


def test_targets_are_never_taken_for_weights():
    with pytest.raises(TypeError, match="w="):
        make_pipeline(WeightedKMeans(1)).fit([[0], [0], [10], [10]], [0, 0, 1, 1])


def test_a_seed_or_start_set_after_learning_is_used_by_the_next_fit():
    X = np.random.default_rng(0).random((500, 2))
    for name, value in (("seed", 5), ("init", X[:6].tolist())):
        model = WeightedKMeans(6)
        model.learn_many(X)
        setattr(model, name, value)
        assert model.fit(X).centers == WeightedKMeans(6, **{name: value}).fit(X).centers
        assert model.centers != WeightedKMeans(6).fit(X).centers


def test_a_large_plain_fit_finds_rare_groups_among_many_features():
    X = streams.mixture(np.random.default_rng(0), 512, 64, 16_000, spread=2.0).X.astype(np.float32)
    assert WeightedKMeans(64, alpha=0).fit(X).report.distortion < 1.1 * 512
