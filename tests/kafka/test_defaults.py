"""Ordinary situations in which labels could be lost, or a partition blocked, under default settings."""

import base64
import json
import os
import time
from contextlib import closing
from pathlib import Path

import confluent_kafka
import pytest
from kafka import KafkaProducer

from tests.kafka.fleet import Fleet
from tests.kafka.pipeline import CLIENTS, Pipeline, error_of, wait_for
from tests.support import eventually, jsonl

HOUR = 3_600_000
IMPATIENT = {"trial.GRACE_SECONDS": 0.3}


def reasons(pipeline):
    headers = [dict(message.headers()) for message in pipeline.read(pipeline.dead)]
    return sorted(
        (h["stream-wkm.position"].decode().partition("[")[2], h["stream-wkm.reason"].decode())
        for h in headers
    )


def test_a_timestamp_that_would_get_a_message_deleted_moves_to_a_header(broker, workdir):
    now = round(1000 * time.time())
    stamps = [now - hours * HOUR for hours in (1, 47, 49, 24_000)]
    with Pipeline(broker, partitions=1, output={"retention.ms": str(72 * HOUR)}) as pipeline:
        for stamp in stamps:
            pipeline.send(b'{"x":1,"y":2}\noops', timestamp=stamp)
        pipeline.flush()
        daemon = pipeline.start(pipeline.dead_letters({"retention.ms": str(HOUR)}))
        pipeline.drain(daemon)
        assert daemon.metrics()["kafka_restamped_total",] == 2 + 4
        assert pipeline.finish(daemon).count("time of labelling") == 1
        for mode in ("input", "now"):
            pipeline.group, pipeline.folder = f"{pipeline.group}-{mode}", mode
            pipeline.run(f"--timestamps {mode}")
        found = [
            (dict(m.headers() or ()).get("stream-wkm.timestamp"), min(m.timestamp()[1], now))
            for m in (*pipeline.read(), *pipeline.read(pipeline.dead))
        ]
    kept, moved = [(None, stamp) for stamp in stamps], [(b"%d" % stamp, now) for stamp in stamps]
    assert found == [*kept[:2], *moved[2:], *kept, *moved, *moved]


def test_a_timestamp_that_the_output_would_refuse_and_a_missing_key_block_nothing(broker, workdir):
    strict = {"cleanup.policy": "compact", "message.timestamp.before.max.ms": str(HOUR)}
    with Pipeline(broker, partitions=1, output=strict) as pipeline:
        pipeline.send(b'{"x":1,"y":2}', key=b"old", timestamp=1_000_000)
        pipeline.send(b'{"x":3,"y":4}')
        pipeline.flush()
        pipeline.run(pipeline.dead_letters({"cleanup.policy": "compact"}))
        assert [message.key() for message in pipeline.read()] == [b"old"]
        assert reasons(pipeline) == [("0]@1", "missing")]
        assert pipeline.model().events == 1


def test_a_topic_with_nothing_usable_stops_the_run_and_is_left_unread(pipeline):
    flags = pipeline.dead_letters()
    for _ in range(2000):
        pipeline.send(b'{"x":"n/a","y":1}')
    pipeline.flush()
    error = pipeline.fail(2, flags, patch=IMPATIENT)
    assert f'no usable event among its first 2,000; at {pipeline.input}[0]@0, field "x" is "n/a"' in error
    assert pipeline.committed() == {}
    pipeline.send(b'{"x":1,"y":1}')
    pipeline.flush()
    pipeline.run(flags, patch=IMPATIENT)
    assert (len(pipeline.events()), len(reasons(pipeline))) == (1, 2000)


@pytest.mark.parametrize("replicas", [False, True])
def test_after_a_mistyped_feature_the_corrected_command_labels_everything(pipeline, replicas):
    flags = Fleet(pipeline).flags if replicas else ""
    pipeline.feed(10)
    assert '"height"' in pipeline.fail(2, f"{flags} --features x,height", patch=IMPATIENT)
    pipeline.run(flags)
    assert pipeline.tally() == {"lost": 0, "repeated": 0, "disordered": 0}


def test_work_that_outlasts_a_transaction_makes_progress(pipeline):
    pipeline.feed(300)
    log = pipeline.run("--transaction-timeout 1", slow=1.7)
    assert log.count("trying again") == 1
    pipeline.assert_exactly_once()


def test_an_event_too_large_for_the_output_is_rejected_and_never_learnt(each):
    huge = json.dumps({"id": -1, "x": 1, "y": 2, "note": "." * 2_000_000}).encode()
    settings = {"compression.type": "gzip", "message.max.bytes": 10_000_000}
    producer = confluent_kafka.Producer(each.settings(settings))
    each.feed(9)
    producer.produce(each.input, huge, partition=0)
    assert producer.flush(30) == 0
    each.feed(11)
    assert "labelled 20 events" in each.run(f"{each.dead_letters()} --rejects rejects.jsonl")
    each.assert_exactly_once()
    assert reasons(each) == [("0]@3", "too_long")]
    assert json.loads(Path("rejects.jsonl").read_text())["text"].encode() == huge


@pytest.mark.parametrize("client", CLIENTS)
def test_what_fits_once_split_or_compressed_is_labelled_and_the_rest_rejected(broker, workdir, client):
    with Pipeline(broker, client, 1, output={"max.message.bytes": "2000"}) as pipeline:
        pipeline.send(jsonl(300))
        for note in (base64.b64encode(os.urandom(2500)).decode(), "." * 30_000):
            pipeline.send(json.dumps({"x": 1, "y": 2, "note": note}))
        pipeline.flush()
        pipeline.run(f"{pipeline.dead_letters()} --compression gzip")
        assert len(pipeline.events()) == pipeline.model().events == 301
        assert reasons(pipeline) == [("0]@1", "too_long")]


def test_a_header_key_that_is_not_utf8_rejects_only_its_message(each):
    class Raw(str):
        def encode(self, *_):
            return b"\xff\xfe"

    each.feed(3)
    settings = {"transactional_id": f"{each.group}-source", "linger_ms": 1000, "compression_type": "gzip"}
    with KafkaProducer(bootstrap_servers=each.broker.address, **settings) as producer:
        producer.init_transactions()
        for end in (producer.abort_transaction, producer.commit_transaction):
            producer.begin_transaction()
            for number, name in enumerate(["fine", Raw("??"), "fine"]):
                producer.send(each.input, b'{"x":%d,"y":7}' % number, headers=[(name, b"v")], partition=1)
            producer.flush()
            end()
    eventually(lambda: each.offsets(each.input)[1] == 9)
    each.feed(3)
    each.run(each.dead_letters())
    assert reasons(each) == [("1]@6", "malformed")]
    assert [m.value() for m in each.read(each.dead)] == [b'{"x":1,"y":7}']
    assert [m.headers() for m in each.read() if m.headers()] == [[("fine", b"v")]] * 2
    assert len(each.events()) == each.model().events == 8


def test_a_member_of_the_newer_consumer_protocol_keeps_its_partitions(pipeline):
    settings = pipeline.settings({"group.id": pipeline.group, "group.protocol": "consumer"})
    with closing(confluent_kafka.Consumer(settings)) as other:
        other.subscribe([pipeline.input])
        eventually(lambda: other.poll(0.05) or other.assignment())
        assert "newer consumer protocol" in pipeline.fail(1, "--session-timeout 1")
        other.poll(0.1)
        assert len(other.assignment()) == 3


def test_predict_with_a_replicas_settings_labels_from_the_shared_model_and_leaves_them_alone(pipeline):
    fleet = Fleet(pipeline)
    fleet.add()
    pipeline.feed(300)
    fleet.await_learnt(300)
    pipeline.broker.create(copy := f"{pipeline.group}-copy")
    Path("replica.yaml").write_text(
        f"checkpoint: nowhere\ngroup: {pipeline.group}\nstate_topic: {fleet.topic}\n"
    )
    written = pipeline.offsets(fleet.topic)
    flags = f"--brokers {pipeline.broker.address} --input-topic {pipeline.input} --output-topic {copy}"
    reader = pipeline.launch(f"predict -c replica.yaml {flags} --metrics-port 0")
    eventually(lambda: reader.metrics().get(("committed_events_total",)) == 300)
    reader.terminate()
    assert "labelled 300 events" in error_of(reader, 0)
    assert sum(1 for _ in pipeline.read(copy)) == 300
    assert pipeline.offsets(fleet.topic) == written
    assert "rebalanced" not in fleet.replicas[0].log


def test_a_daemon_that_falls_behind_with_the_slower_client_says_once_what_to_install(pipeline):
    pipeline.feed(30_000)
    patch = {"pace.BEHIND_SECONDS": 0.02, "pace.CLIENTS_PART": 0}
    daemon = pipeline.start("--kafka-client kafka-python", patch=patch)
    wait_for(daemon, "stream-wkm[fast]")
    assert pipeline.finish(daemon).count("stream-wkm[fast]") == 1
