from unittest.mock import MagicMock

import numpy as np
import pytest
from kafka.admin import ConfigResource

from stream_wkm import checkpoint
from stream_wkm.transports.kafka.client import Messages
from stream_wkm.transports.kafka.cluster import Topic
from stream_wkm.transports.kafka.state_topic import StateTopic
from tests.kafka import faults
from tests.kafka.fleet import Fleet, churn, feed_live, labels, loads, regions
from tests.kafka.pipeline import CLIENTS, Pipeline, error_of
from tests.support import eventually, jsonl, points


@pytest.fixture
def fleet(pipeline):
    return Fleet(pipeline)


def test_replicas_come_and_go_and_each_event_is_labelled_and_learnt_once(broker, workdir):
    with Pipeline(broker, partitions=6) as pipeline:
        fleet = Fleet(pipeline, clients=CLIENTS)
        churn(fleet, rate=1000)
        fleet.await_learnt(pipeline.fed)
        readings = [replica.metrics() for replica in fleet.replicas]
        assert min(reading["model_version",] for reading in readings) > 1
        assert max(reading["model_age_seconds",] for reading in readings) < 60
        assert pipeline.tally() == {"lost": 0, "repeated": 0, "disordered": 0}


@pytest.mark.parametrize("step", ["flushed", "offsets-sent", "committed"])
def test_a_crash_in_a_commit_leaves_state_and_offsets_in_step(fleet, step):
    fleet.pipeline.feed(3000)
    fleet.pipeline.start(f"{fleet.flags} --checkpoint own", crash=step).wait(60)
    fleet.add(flags="--checkpoint own")
    fleet.await_learnt(3000)
    assert fleet.pipeline.tally() == {"lost": 0, "repeated": 0, "disordered": 0}


@pytest.mark.parametrize(
    ("flags", "shares", "lowest", "highest"),
    [
        ("--balance exact --shares 3,3,2", (3, 3, 2), 0.95, 1.05),
        ("--alpha 0 --max-load 1.1", (1, 1, 1), 0, 1.12),
    ],
    ids=["shares", "max_load"],
)
def test_loads_hold_over_the_topic_though_each_replica_sees_one_region(fleet, flags, shares, lowest, highest):
    fleet.add(3, flags)
    held = []  # how soon depends on this machine's speed, so go on until they hold twice running
    while held[-2:] != [True, True]:
        assert len(held) < 15
        X = points(30_000, seed=len(held))  # plain k-means would give them 50%, 25% and 25%
        feed_live(fleet.pipeline, X, regions(X, 3), rate=30_000)
        fleet.pipeline.drain(*fleet.replicas)
        found = loads(labels(fleet.pipeline)[-len(X) :], shares)
        held.append(bool(lowest <= found.min() and found.max() <= highest))


def test_a_single_process_grows_into_replicas_and_keeps_its_ids(fleet):
    pipeline = fleet.pipeline
    pipeline.feed(9000)
    pipeline.run("--alpha 0")
    before = pipeline.model()
    assert "pass its folder as --checkpoint" in pipeline.fail(3, fleet.flags)
    assert "is 0.0 in the start model" in pipeline.fail(2, f"{fleet.flags} --checkpoint {pipeline.folder}")
    fleet.add(flags=f"--alpha 0 --checkpoint {pipeline.folder}")
    fleet.add(flags="--alpha 0")
    X = points(3000, seed=1)
    pipeline.feed_points(X)
    fleet.await_learnt(12_000)
    fleet.stop()
    assert np.mean(labels(pipeline)[9000:] == before.predict(X).ids) > 0.97
    assert pipeline.model().events == 12_000  # the folder follows the shared model
    assert f"pass --state-topic {fleet.topic}" in pipeline.fail(3)


def test_a_misfit_is_refused_by_name_before_it_disturbs_the_group_and_retune_changes_all(fleet, cli, workdir):
    pipeline = fleet.pipeline
    (workdir / "events.jsonl").write_bytes(jsonl(100))
    cli("run events.jsonl -k 3 --features x,y --checkpoint other")
    fleet.add()
    pipeline.feed(3000)
    fleet.await_learnt(3000)
    cases = [
        ("-k 4 --retune", 2, "restart them all with --retune --resize"),
        ("--alpha 1", 2, "--alpha is 1.0, but the replicas"),
        ("--checkpoint other", 3, "did not begin as checkpoint other"),
    ]
    misfits = [pipeline.start(f"{fleet.flags} {flags}") for flags, *_ in cases]
    for misfit, (_, code, cause) in zip(misfits, cases, strict=True):
        assert cause in error_of(misfit, code)
    assert "rebalanced" not in fleet.replicas[0].log
    fleet.stop()
    fleet.add(flags="--alpha 1 -k 4 --retune --resize")
    fleet.add(flags="--alpha 1 -k 4 --checkpoint copy")
    fleet.stop()
    model = checkpoint.load("copy").model
    assert (model.params.alpha, model.params.n_clusters, model.events) == (1, 4, 3000)


def test_a_spare_replica_follows_the_model_and_takes_over(broker, workdir):
    with Pipeline(broker, "kafka-python", partitions=1) as pipeline:
        fleet = Fleet(pipeline)
        fleet.add(2)
        pipeline.feed(100)
        fleet.await_learnt(100)
        fleet.kill(fleet.merger())
        pipeline.feed(100)
        fleet.await_learnt(200)
        assert pipeline.tally() == {"lost": 0, "repeated": 0, "disordered": 0}


def test_a_state_topic_that_is_not_compacted_is_refused(fleet):
    fleet.pipeline.broker.create(fleet.topic)
    assert "has cleanup.policy=delete" in fleet.pipeline.fail(1, fleet.flags)


def test_compaction_bounds_the_state_topic_and_loses_nothing_but_deleting_it_is_noticed(fleet):
    pipeline, admin = fleet.pipeline, fleet.pipeline.broker.admin
    fleet.add()
    admin.alter_configs([ConfigResource("TOPIC", fleet.topic, {"segment.ms": "200"})])
    with faults.flowing(pipeline, 1000):
        eventually(lambda: fleet.replicas[0].metrics()["model_version",] >= 25, pause=0.2)
    fleet.stop()
    eventually(
        lambda: sum(message.key() == b"model" for message in pipeline.read(fleet.topic)) < 10, pause=0.3
    )
    fleet.add()
    fleet.await_learnt(pipeline.fed)
    admin.delete_topics([fleet.topic])
    assert "has lost the model" in error_of(fleet.replicas[0], 3)


def test_restoring_ends_on_a_state_topic_that_never_falls_quiet():
    """confluent-kafka tells a position only at a partition's end, so this reader tells none."""
    offsets, session = iter(range(50)), MagicMock()
    session.topics = {"state": Topic(None, 1)}
    session.call.return_value = {0: 0}, {0: 5}
    reader = session.reader.return_value
    reader.positions.return_value = {}
    reader.poll = lambda timeout: Messages([b""], [b"model"], [None], [0], [0], [next(offsets)])
    StateTopic(session, "state").restore(lambda: None)
    assert next(offsets) == 5
