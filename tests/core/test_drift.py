import logging

import numpy as np
import pytest

from benchmarks import measures, streams
from stream_wkm import WeightedKMeans

CORNERS = np.array([[0.0, 0], [20, 0], [0, 20], [20, 20]])


def around(modes, n, seed=0):
    rng = np.random.default_rng(seed)
    return modes[rng.integers(len(modes), size=n)] + rng.normal(size=(n, 2))


@pytest.mark.parametrize("half_life", [5000, 20_000])
def test_three_half_lives_after_a_sudden_shift_loads_and_distortion_are_back(half_life):
    rng = np.random.default_rng(0)
    model = WeightedKMeans(8, balance="exact", half_life=half_life)
    model.learn_many(streams.mixture(rng, 6, 8, 60_000).X)
    X = streams.mixture(rng, 6, 8, 3 * half_life + 30_000).X + 50
    ids, X = model.learn_predict_many(X)[-30_000:], X[-30_000:]
    np.testing.assert_allclose(measures.loads(ids, np.ones(len(X)), 8), 1, atol=0.05)
    assert measures.distortion(X, np.ones(len(X)), ids) <= 1.1 * model.clone().fit(X).report.distortion


@pytest.mark.parametrize("options", [{"alpha": 0}, {}, {"balance": "exact"}])
def test_when_one_mode_gives_way_to_another_the_other_ids_stay(options):
    model = WeightedKMeans(4, **options)
    model.learn_many(around(CORNERS, 60_000))
    before = model.predict_many(CORNERS)
    moved = np.vstack([CORNERS[:3], [-40, -40]])
    model.learn_many(around(moved, 120_000, 1))
    assert model.predict_many(moved).tolist() == before.tolist()
    np.testing.assert_allclose(model.status().centers[before], moved, atol=1)


def test_a_cluster_whose_events_have_stopped_is_revived(caplog):
    model = WeightedKMeans(4, alpha=0)
    model.learn_many(around(CORNERS, 60_000))
    gone = model.predict_many(CORNERS)[3]
    with caplog.at_level(logging.INFO, "stream_wkm"):
        model.learn_many(around(CORNERS[:3], 20_000, 1))
        assert (model.status().revived, model.status().converged) == (0, False)
        assert len(set(model.learn_predict_many(around(CORNERS[:3], 40_000, 2))[-1000:])) == 4
    assert model.status().revived == 1
    assert f"[{gone}]" in caplog.text


def test_a_rare_group_is_not_taken_for_drift():
    model = WeightedKMeans(4, alpha=0, outlier_distance=None)
    model.learn_many(around(10 * CORNERS[[*[0, 1, 2] * 100, 3]], 240_000))
    assert model.status().loads.min() < 0.02
    assert model.status().converged


def test_moving_modes_are_followed_under_their_own_ids():
    model = WeightedKMeans(4, half_life=5000)
    model.learn_many(around(CORNERS, 20_000))
    before = model.predict_many(CORNERS)
    model.learn_many(around(CORNERS, 200_000, 1) + np.linspace(0, 30, 200_000)[:, None])
    np.testing.assert_allclose(model.status().centers[before], CORNERS + 30, atol=1.5)


@pytest.mark.parametrize("init", ["k-means++", "random", [[0, 0], [0, 0.1], [500, 500], [600, 600]]])
def test_an_unrepresentative_start_is_overcome(init):
    model = WeightedKMeans(4, init=init)
    model.learn_many(around(CORNERS[:1], 30_000))
    model.learn_many(around(CORNERS, 120_000, 1))
    np.testing.assert_allclose(model.status().centers[model.predict_many(CORNERS)], CORNERS, atol=0.5)


def test_convergence_is_reported_and_withdrawn():
    model = WeightedKMeans(4)
    model.learn_many(around(CORNERS, 500))
    assert not model.status().converged
    model.learn_many(around(CORNERS, 60_000, 1))
    assert model.status().converged
    assert model.status().distortion == pytest.approx(2, rel=0.1)
    model.learn_many(around(CORNERS, 30_000, 2) + 5)
    assert not model.status().converged


def test_the_state_does_not_grow_with_the_stream():
    model, X = WeightedKMeans(4, balance="exact"), around(CORNERS, 100_000)
    sizes = []
    for _ in range(12):
        model.learn_many(X)
        sizes.append(sum(array.nbytes for array in model._model.export()[1].values()))
    assert max(sizes) < 1.6 * min(sizes) < 200_000


def test_many_clusters_that_go_on_improving_are_not_taken_for_drift():
    model = WeightedKMeans(1024, max_load=1.1)
    X = streams.mixture(np.random.default_rng(0), 4, 1024, 500_000, spread=2.0, decay=0.5).X
    model.learn_many(X[:200_000])
    refits = model.status().refits
    model.learn_many(X[200_000:])
    assert model.status().refits == refits


def changed(before, after):
    return np.mean(before != after)


@pytest.mark.parametrize("options", [{"alpha": 0}, {}, {"balance": "exact"}])
def test_after_a_burst_nearly_all_points_keep_their_ids(options):
    rng = np.random.default_rng(0)
    model, probes = WeightedKMeans(12, **options), rng.random((3000, 2))
    model.learn_many(rng.random((200_000, 2)))
    before, refits = model.predict_many(probes), model.status().refits
    model.learn_many(rng.random((20_000, 2)) / 5)
    model.learn_many(rng.random((50_000, 2)))
    assert changed(before, model.predict_many(probes)) <= 0.15
    assert model.status().refits == refits


@pytest.mark.parametrize("options", [{}, {"balance": "exact"}])
@pytest.mark.parametrize("seed", range(2))
def test_one_days_ids_are_the_next_days(options, seed):
    rng = np.random.default_rng(seed)
    day, night = (streams.mixture(rng, 4, 8, 400_000).X for _ in range(2))
    model, answers = WeightedKMeans(8, **options), []
    for start in range(0, 400_000, 50_000):
        model.learn_many(day[start : start + 50_000])
        answers.append(model.predict_many(day[:3000]))
        model.learn_many(night[start : start + 50_000])
    assert max(map(changed, answers[2:-1], answers[3:], strict=True)) <= 0.15


@pytest.mark.parametrize("options", [{"alpha": 0}, {}, {"balance": "exact"}])
@pytest.mark.parametrize("gap", [10, 100])
def test_a_short_sorted_file_ends_with_a_centre_in_each_class(options, gap):
    classes = np.array([[0, 0], [gap, 0], [0, gap]])
    model = WeightedKMeans(3, **options)
    model.learn_many(np.repeat(classes, 300, axis=0) + np.random.default_rng(0).normal(size=(900, 2)))
    distances = np.linalg.norm(model.status().centers[:, None] - classes, axis=2)
    assert (distances.min(axis=0) < gap / 4).all()


@pytest.mark.parametrize(
    ("k", "modes", "d", "options"), [(1000, 1000, 16, {"balance": "exact"}), (200, 50, 512, {})]
)
def test_far_modes_settle(k, modes, d, options):
    rng = np.random.default_rng(0)
    means, model, refits = (
        10 * rng.normal(size=(modes, d)).astype(np.float32),
        WeightedKMeans(k, **options),
        [],
    )
    for _ in range(6):
        X = means[rng.integers(modes, size=50_000)] + rng.standard_normal((50_000, d), np.float32)
        model.learn_many(X)
        refits.append(model.status().refits)
    assert refits[3] == refits[-1]  # the fit of the first full sample is in by then
    assert model.status().imbalance < 1.4


def test_a_cap_that_does_not_bind_can_change_without_moving_labels():
    X = np.random.default_rng(0).normal(size=(220_000, 8))
    model = WeightedKMeans(8, max_load=2)
    model.learn_many(X[:200_000])
    alone = model.clone(include_attributes=True)
    model.max_load = 3
    assert changed(model.learn_predict_many(X[200_000:]), alone.learn_predict_many(X[200_000:])) < 0.01


def test_nothing_is_converged_while_a_load_is_far_from_its_target():
    model = WeightedKMeans(3, alpha=0)
    model.learn_many(around(CORNERS[[0, 0, 0, 1, 2]], 100_000))
    assert model.status().converged
    model.balance = "exact"
    model.learn_many(around(CORNERS[[0, 0, 0, 1, 2]], 60_000, 1))
    assert model.status().imbalance > 1.3
    assert not model.status().converged
