import doctest
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import stream_wkm.sklearn
from stream_wkm import WeightedKMeans
from stream_wkm.sklearn import BalancedKMeans
from tests.support import points

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = points(1200)
WEIGHTS = np.random.default_rng(0).integers(1, 4, len(X))


def ruled_out(estimator):
    reason = "The random start depends on the rows' order and number, as in KMeans"
    if estimator.balance == "exact":
        reason += "; and balance may part the copies of a row, but never a weighted row"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [BalancedKMeans(3), BalancedKMeans(3, balance="exact")],
    expected_failed_checks=ruled_out,
    xfail_strict=True,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_docstrings_example():
    assert doctest.testmod(stream_wkm.sklearn) == (0, 4)


@pytest.mark.parametrize("settings", [{}, {"balance": "exact", "shares": [1, 2, 3, 4]}, {"max_load": 1.05}])
def test_it_gives_the_results_of_the_river_model(settings):
    ours, theirs = BalancedKMeans(4, random_state=7, **settings), WeightedKMeans(4, seed=7, **settings)
    for rows in np.array_split(np.arange(len(X)), 5):
        labels = ours.partial_fit(X[rows], sample_weight=WEIGHTS[rows]).labels_
        assert np.array_equal(labels, theirs.learn_predict_many(X[rows], WEIGHTS[rows]))
    assert np.array_equal(ours.fit_predict(X, sample_weight=WEIGHTS), theirs.fit(X, w=WEIGHTS).report.ids)
    assert np.array_equal(ours.cluster_centers_, theirs.status().centers)
    assert np.array_equal(ours.predict(X), theirs.predict_many(X))


def test_from_a_given_start_a_weight_of_three_equals_three_copies():
    weighted = BalancedKMeans(3, init=X[:3]).fit(X, sample_weight=WEIGHTS)
    copied = clone(weighted).fit(X.repeat(WEIGHTS, axis=0))
    assert np.array_equal(weighted.labels_.repeat(WEIGHTS), copied.labels_)
    np.testing.assert_allclose(weighted.cluster_centers_, copied.cluster_centers_)


def test_without_balance_it_is_kmeans():
    shared = {"n_clusters": 3, "init": X[:3], "tol": 0, "max_iter": 300}
    ours = BalancedKMeans(alpha=0, **shared).fit(X, sample_weight=WEIGHTS)
    theirs = KMeans(**shared).fit(X, sample_weight=WEIGHTS)
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(X[:50], sample_weight=WEIGHTS[:50]) == pytest.approx(
        theirs.score(X[:50], sample_weight=WEIGHTS[:50])
    )
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X))


@pytest.mark.parametrize(
    ("n", "k", "least", "most"), [(1200, 5, 220, 250), (1000, 7, 142, 143), (997, 6, 150, 997)]
)
def test_sizes_from_k_means_constrained_hold(n, k, least, most):
    model = BalancedKMeans(k, alpha=0, min_load=least * k / n, max_load=most * k / n, random_state=0).fit(
        X[:n]
    )
    sizes = np.bincount(model.labels_)
    assert least <= sizes.min() <= sizes.max() <= most
    np.testing.assert_allclose(model.loads_, sizes * k / n)
    assert model.inertia_ == pytest.approx(((X[:n] - model.cluster_centers_[model.labels_]) ** 2).sum())


def test_a_pipeline_keeps_names_takes_no_target_for_a_weight_and_can_be_searched():
    frame = pd.DataFrame(X, columns=["x", "y"])
    pipeline = make_pipeline(StandardScaler(), BalancedKMeans(2, random_state=0)).set_output(
        transform="pandas"
    )
    distances = pipeline.fit(frame, X[:, 0] > 3).transform(frame)
    assert distances.equals(clone(pipeline).fit_transform(frame))
    assert list(distances) == ["balancedkmeans0", "balancedkmeans1"]
    assert list(pipeline[-1].feature_names_in_) == ["x", "y"]
    search = GridSearchCV(pipeline, {"balancedkmeans__n_clusters": [2, 6]}, cv=2).fit(frame)
    assert search.best_estimator_[-1].cluster_centers_.shape == (6, 2)


def test_column_names_say_which_is_latitude_and_distances_are_kilometres():
    frame = pd.DataFrame({"lon": [120.0, 120.0], "lat": [59.0, 61.0]})
    assert BalancedKMeans(1, metric="haversine").fit_transform(frame) == pytest.approx(
        np.full((2, 1), 111.2), abs=0.1
    )


def test_a_changed_setting_reaches_the_next_partial_fit():
    model = BalancedKMeans(2, balance="exact", random_state=0).partial_fit(X)
    model.set_params(shares=[3, 1]).partial_fit(points(30_000, seed=1))
    assert np.mean(model.labels_[-10_000:] == 0) == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"max_load": 0.5}, None, "max_load is 0.5"),
        ({"shares": {"a": 1}}, None, "give a list"),
        ({"window": "8h"}, None, "count rows here"),
        ({}, -WEIGHTS, "row 0: .*weight"),
    ],
)
def test_what_cannot_work_is_refused_by_fit(settings, weights, message):
    model = BalancedKMeans(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X, sample_weight=weights)


def test_targets_that_cannot_be_met_give_a_warning():
    with pytest.warns(ConvergenceWarning):
        BalancedKMeans(4, balance="exact").fit(X, sample_weight=np.r_[1e4, np.ones(len(X) - 1)])


def test_without_scikit_learn_the_error_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import stream_wkm.sklearn"
    assert (
        "[sklearn] extra"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
