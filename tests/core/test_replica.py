import numpy as np
import pytest

from benchmarks import measures, streams
from benchmarks.simulation import partition, simulate
from stream_wkm.core.model import Model
from stream_wkm.core.params import ParamError, Params
from stream_wkm.core.replicas.replica import Replica

STREAM = streams.mixture(np.random.default_rng(0), 4, 8, 400_000)
HALF = slice(200_000, None)


def run(params, count, regional=True, **conditions):
    return simulate(
        STREAM,
        params,
        partition(STREAM, max(6, count), regional, np.random.default_rng(0)),
        count,
        **conditions,
    )


@pytest.mark.parametrize(
    ("count", "conditions"),
    [(3, {"rate": 50_000}), (3, {}), (3, {"rate": 50_000, "outage": (3, 5)}), (32, {"rate": 100_000})],
    ids=["live", "backlog", "merger down", "many"],
)
def test_replicas_on_different_regions_balance_the_whole_topic(count, conditions):
    params = Params(8, balance="exact")
    result = run(params, count, **conditions)
    alone = Model(params, range(4)).learn(STREAM.X).ids
    together, single = (
        measures.distortion(STREAM.X[HALF], STREAM.weights[HALF], ids[HALF]) for ids in (result.ids, alone)
    )
    np.testing.assert_allclose(measures.loads(result.ids, STREAM.weights, 8), 1, atol=0.03)
    assert together <= 1.05 * single
    assert result.replicas[-1].model.events == len(STREAM.X)


def test_a_cap_holds_over_the_whole_topic_in_the_long_run():
    free, capped = (
        run(Params(8, alpha=1, max_load=cap, standardize=True), 3, rate=50_000).ids[HALF]
        for cap in (None, 1.1)
    )
    assert (
        measures.loads(capped, STREAM.weights[HALF], 8).max()
        <= 1.1
        < measures.loads(free, STREAM.weights[HALF], 8).max()
    )


def working_replica():
    model = Model(Params(8), range(4))
    model.learn(STREAM.X[:20_000])
    replica = Replica(model)
    replica.own({0: None})
    return replica


def label(replica, rows):
    X = STREAM.X[rows]
    replica.record(np.zeros(len(X), int), X, None, replica.learn(X).ids)
    return replica.tally(0)


def test_a_tally_that_is_read_twice_counts_once():
    replica = working_replica()
    first, second = label(replica, slice(0, 1000)), label(replica, slice(1000, 1500))
    assert replica.merge({0: first}) is not None
    assert replica.merge({0: first}) is None
    replica.merge({0: second})
    assert replica.model.events == 21_500


def test_a_tally_stays_bounded_while_nobody_merges_and_loses_nothing():
    replica = working_replica()
    sizes = [
        sum(a.nbytes for a in label(replica, slice(at, at + 5000))[1].values())
        for at in range(0, 400_000, 5000)
    ]
    assert max(sizes) < 600_000
    while published := replica.merge({0: replica.tally(0)}):
        replica.adopt(published)
    assert replica.model.events == 420_000


def test_a_version_that_was_never_committed_is_taken_back():
    replica = working_replica()
    committed, tally = replica.publish(), label(replica, slice(0, 3000))
    replica.merge({0: tally})
    replica.adopt(committed)
    assert (replica.version, replica.model.events) == (0, 20_000)
    replica.merge({0: tally})
    assert replica.model.events == 23_000


@pytest.mark.parametrize(
    ("model", "name"),
    [(Model(Params(8, metric="manhattan")), "metric"), (Model(Params(8), "abcd"), "features")],
)
def test_another_model_is_refused_by_name(model, name):
    with pytest.raises(ParamError, match=name):
        Replica(model).adopt(working_replica().publish())


def test_a_new_roster_reaches_every_replica_with_the_next_version():
    merger, other = working_replica(), Replica(Model(Params(8)))
    other.adopt(merger.publish())
    other.own({1: None})
    stale = label(merger, slice(0, 500))
    other.adopt(merger.retune({"shares": dict.fromkeys([0, 1, 2, 4, 5, 6, 7], 1)}))
    assert other.model.names == (0, 1, 2, None, 4, 5, 6, 7)
    assert set(other.learn(STREAM.X[:3000]).ids) == {0, 1, 2, 4, 5, 6, 7}
    merger.merge({0: stale})  # which was labelled under the old roster
    assert merger.model.events == 20_500


def test_a_window_that_spans_many_versions_is_evened_out():
    stream = streams.mixture(np.random.default_rng(0), 2, 4, 1800)
    partitions, found = np.arange(1800) % 3, {}
    for window in (None, 120):
        ids = simulate(stream, Params(4, balance="exact", window=window), partitions, 3, rate=10).ids
        found[window] = np.median([np.bincount(part).max() / 30 for part in ids[720:].reshape(-1, 120)])
    assert found[120] < 1.11 < found[None]
