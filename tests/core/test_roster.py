import pickle

import numpy as np
import pytest

from benchmarks import measures, streams
from stream_wkm import WeightedKMeans

CREW = dict.fromkeys("abcdefghijkl", 1)
X = streams.mixture(np.random.default_rng(0), 2, 6, 200_000, spread=2).X
PROBES = X[:5000]


@pytest.fixture(scope="module")
def settled():
    model = WeightedKMeans(shares=CREW, balance="exact")
    model.learn_many(X[:150_000])
    return pickle.dumps(model)


def check_change(model, shares):
    """Apply a roster, and hold it to what the docs promise."""
    before, previewed = model.predict_many(PROBES), model.preview({"shares": shares})
    assert model.predict_many(PROBES).tolist() == before.tolist()
    model.shares = shares
    after, names = model.predict_many(PROBES), [name for name in shares if shares[name]]
    assert model.moves == previewed
    assert model.moves.total == pytest.approx(np.mean(before != after), abs=0.03)
    source, target, part = model.moves.flows[0]
    assert part == pytest.approx(np.mean((before == source) & (after == target)), abs=0.015)
    assert model.moves.total <= 3.5 / 12

    labels = model.learn_predict_many(X[150_000:])
    assert set(labels) == set(names)
    ids, ones = np.unique(labels, return_inverse=True)[1], np.ones(len(labels))
    np.testing.assert_allclose(measures.loads(ids, ones, len(names)), 1, atol=0.05)
    fresh = WeightedKMeans(len(names), balance="exact").learn_predict_many(X)[150_000:]
    assert measures.distortion(X[150_000:], ones, ids) <= 1.15 * measures.distortion(X[150_000:], ones, fresh)


def test_a_cluster_joins(settled):
    check_change(pickle.loads(settled), CREW | {"new": 1})


@pytest.mark.parametrize("name", "aeh")
def test_a_cluster_leaves(settled, name):
    check_change(pickle.loads(settled), {other: 1 for other in CREW if other != name})


@pytest.mark.parametrize("name", "bk")
def test_a_paused_cluster_gets_nothing_and_returns_to_its_territory(settled, name):
    model = pickle.loads(settled)
    territory = model.predict_many(PROBES) == name
    check_change(model, CREW | {name: 0})
    status = (model := pickle.loads(pickle.dumps(model))).status()
    assert [status.names[i] for i in np.flatnonzero(status.paused)] == [name]
    assert name not in model.rank_many(PROBES, 12)
    check_change(model, CREW)
    assert np.mean(model.predict_many(PROBES)[territory] == name) > 0.7


def test_a_cluster_keeps_its_number_and_one_that_joins_takes_the_lowest_free():
    model = WeightedKMeans(shares={"ada": 1, "ben": 1, "cy": 1, "dee": 1})
    model.learn_many(X[:5000])
    model.shares = {"dee": 1, "cy": 2, "ada": 1}
    assert model._model.names == ("ada", None, "cy", "dee")
    model.shares |= {"eve": 1, "fay": 1}
    assert model._model.names == ("ada", "eve", "cy", "dee", "fay")
    assert model.n_clusters == len(set(model.learn_predict_many(X[:5000]))) == 5


@pytest.mark.parametrize(
    "options", [{"alpha": 0}, {}, {"balance": "exact"}, {"max_load": 1.1, "window": 500}]
)
def test_numbered_clusters_grow_and_shrink_and_keep_their_meaning(options):
    model = WeightedKMeans(10, **options)
    model.learn_many(X[:40_000])
    for k in (11, 9):
        before = model.predict_many(PROBES)
        model.n_clusters = k
        assert set(model.learn_predict_many(X[:5000])) == set(range(k))
        assert np.mean(model.predict_many(PROBES) == before) > 0.55
    model.shares = dict.fromkeys([0, 1, 2, 3, 5, 6, 7, 8], 1)
    assert model.learn_predict_one({0: 0.0, 1: 0.0}) in set(model.predict_many(PROBES)) == set(model.shares)


def test_a_list_of_labels_renames_and_moves_nothing(settled):
    model = pickle.loads(settled)
    before = model.predict_many(PROBES)
    model.labels = [name.upper() for name in CREW]
    assert model.moves is None
    assert model.predict_many(PROBES).tolist() == [name.upper() for name in before]


@pytest.mark.parametrize("events", [0, 1, 3, 20])
def test_a_young_model_takes_a_whole_new_crew(events):
    model = WeightedKMeans(shares={"ada": 1, "ben": 1, "cy": 0}, balance="exact")
    model.learn_many(X[:events])
    model.shares = {"dee": 1, "eve": 3}
    assert np.mean(model.learn_predict_many(X[:8000]) == "eve") == pytest.approx(0.75, abs=0.02)


def test_a_share_that_comes_back_is_met():
    model = WeightedKMeans(4, balance="exact", shares=[1e-6, 1, 1, 1])
    model.learn_many(X[:1000])
    model.shares = None
    np.testing.assert_allclose(np.bincount(model.learn_predict_many(X[1000:41_000])), 10_000, rtol=0.03)


def test_a_refused_change_leaves_everything(settled):
    model = pickle.loads(settled)
    for changes, problem in (
        ({"n_clusters": 13}, "give the new roster as shares"),
        ({"shares": CREW | {"new": 1}, "beta": 7}, "beta is 7"),
        ({"shares": dict.fromkeys(CREW, 0)}, "pauses every cluster"),
    ):
        with pytest.raises(ValueError, match=problem):
            model.mutate(changes)
    assert pickle.dumps(model) == pickle.dumps(pickle.loads(settled))


def test_ranks_begin_with_the_label_and_go_by_score(settled):
    model = pickle.loads(settled)
    rule = model._model.rule()["clusters"]
    scores = np.column_stack([np.square(PROBES - c["center"]).sum(axis=1) + c["price"] for c in rule])
    ranks = model.rank_many(PROBES, 3)
    assert ranks.tolist() == np.array(list(CREW))[scores.argsort(axis=1)[:, :3]].tolist()
    assert ranks[:, 0].tolist() == model.predict_many(PROBES).tolist()
    assert model.rank_one(dict(enumerate(PROBES[0])), 99)[:3] == ranks[0].tolist()

    model.window = 50
    learnt = model._model.learn(PROBES, top=3)
    assert learnt.ranks[:, 0].tolist() == learnt.ids.tolist()
    assert all(len(set(row)) == 3 for row in learnt.ranks.tolist())
