"""Changing the roster of a running daemon or of replicas, windows by Kafka's timestamps, and following."""

import json
import signal
import time
from pathlib import Path

import numpy as np

from tests.kafka.fleet import Fleet, labels
from tests.kafka.pipeline import Pipeline, wait_for
from tests.support import eventually, jsonl, points, post

ROUTED = "-k 8 --balance exact --partition-by cluster"  # a roster decides the number of clusters


def set_roster(path, shares):
    Path(path).write_text(f"shares: {json.dumps(shares)}\n")


def partitions_by_label(pipeline, since=0):
    found = {}
    for message in pipeline.read():
        if (event := json.loads(message.value()))["id"] >= since:
            found.setdefault(event["cluster"], set()).add(message.partition())
    return found


def test_labels_keep_their_partitions_through_a_reload_and_a_restart(broker, workdir):
    with Pipeline(broker, partitions=4) as pipeline:
        set_roster("daemon.yaml", {"ada": 1, "ben": 1, "cy": 1, "di": 1})
        pipeline.feed(3000)
        pipeline.drain(daemon := pipeline.start(flags := f"{ROUTED} -c daemon.yaml"))
        set_roster("daemon.yaml", {"di": 1, "cy": 1, "ada": 1})
        daemon.send_signal(signal.SIGHUP)
        wait_for(daemon, "reloaded")
        pipeline.feed(3000)
        pipeline.finish(daemon)
        assert partitions_by_label(pipeline, 3000) == {"ada": {0}, "cy": {2}, "di": {3}}
        set_roster("daemon.yaml", {"eve": 1, "di": 1, "cy": 1, "ada": 1})
        pipeline.feed(3000)
        pipeline.run(flags)
        assert partitions_by_label(pipeline, 6000) == {"ada": {0}, "eve": {1}, "cy": {2}, "di": {3}}


def test_a_reload_of_even_a_spare_replica_changes_the_roster_of_all(broker, workdir):
    with Pipeline(broker, partitions=2) as pipeline:
        broker.admin.create_partitions({pipeline.output: 3})
        fleet = Fleet(pipeline)
        for name in "abc":
            set_roster(f"{name}.yaml", {"ada": 1, "ben": 1, "cy": 1})
            fleet.add(flags=f"{ROUTED} -c {name}.yaml")
        pipeline.feed(3000)
        fleet.await_learnt(3000)
        owned = [replica.metrics()["kafka_owned_partitions",] for replica in fleet.replicas]
        spare, file = fleet.replicas[owned.index(0)], f"{'abc'[owned.index(0)]}.yaml"
        version = spare.metrics()["model_version",]
        set_roster(file, {"eve": 1, "cy": 1, "ben": 1})
        spare.send_signal(signal.SIGHUP)
        eventually(lambda: all(replica.metrics()["model_version",] > version for replica in fleet.replicas))

        fleet.kill(fleet.merger())  # the others' own files must not undo the change
        fleet.settle()
        pipeline.feed(3000)
        fleet.await_learnt(6000)
        assert partitions_by_label(pipeline, 3000) == {"eve": {0}, "ben": {1}, "cy": {2}}
        set_roster("stale.yaml", {"ada": 1, "ben": 1, "cy": 1})
        assert "have eve=1,ben=1,cy=1" in pipeline.fail(2, f"{fleet.flags} {ROUTED} -c stale.yaml")
        fleet.add(flags=f"{ROUTED} -c {file}")


def test_each_window_of_a_backlog_is_even_by_its_messages_timestamps(pipeline):
    hour, size = 3_600_000, 1500
    start, rng = (round(1000 * time.time()) // hour - 12) * hour, np.random.default_rng(0)
    for number, (x, y) in enumerate(points(10 * size).tolist()):
        window = number // size
        x += rng.choice([-2, 2], p=[0.8, 0.2] if window % 2 else [0.2, 0.8])
        partition = 0 if window < 3 else int(rng.choice([1, 2, 2]))  # the shortest holds the oldest
        value = json.dumps({"id": number, "x": x, "y": y})
        pipeline.send(value, partition, timestamp=start + number * hour // size)
        pipeline.fed += 1
    pipeline.flush()
    pipeline.run("--balance exact --window 1h")
    busiest = [np.bincount(ids).max() * 3 / size for ids in labels(pipeline).reshape(10, size)]
    assert max(busiest[2:]) < 1.1
    assert pipeline.model().status().window.closed == 9


def test_readers_follow_the_shared_model(pipeline, cli):
    fleet = Fleet(pipeline)
    fleet.add()
    source = f"--brokers {pipeline.broker.address} --state-topic {fleet.topic}"
    reader = pipeline.launch(f"predict {source} --follow --listen 127.0.0.1:0")
    wait_for(reader, "waiting for a model")
    for total in (300, 3300):
        pipeline.feed(total - pipeline.fed)
        eventually(lambda total=total: reader.metrics().get(("model_events",)) == total)
    Path("events.jsonl").write_bytes(jsonl(20))
    expected = cli(f"predict events.jsonl {source}").stdout
    assert len(expected.splitlines()) == 20
    assert post(f"{reader.url}/label", jsonl(20)) == (200, expected)
    assert "rebalanced" not in fleet.replicas[0].log
