import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import confluent_kafka
import numpy as np

from tests.kafka.broker import java
from tests.kafka.fleet import labels
from tests.kafka.pipeline import CLIENTS, Pipeline, wait_for
from tests.support import eventually, jsonl

CODECS = ("gzip", "snappy", "lz4", "zstd")


def test_messages_keep_their_shape_and_every_one_is_accounted_for(each):
    each.broker.create(dead := f"{each.group}-dead")
    stamp, headers = round(1000 * time.time()) - 60_000, [("trace", b"\x00\xff"), ("trace", b"again")]
    each.send(b'{"x": 1, "y": 2, "note": "\xc3\xa9"}', 2, key=b"one", headers=headers, timestamp=stamp)
    each.send(None, 2, key=b"tombstone")
    each.send(
        b'{"x":3,"y":4}\n{"x":"n/a","y":0}\n{"x":5,"y":6}\n', 2, key=b"many", headers=headers, timestamp=stamp
    )
    each.send(b'{\n  "x": 7,\n  "y": 8\n}', 2, headers=[("null", None)])
    each.send(b"\xff\xfe not\nJSON\r\n\x00", 2)
    each.flush()
    daemon = each.start(f"--dead-letter-topic {dead}")
    each.drain(daemon)
    assert daemon.metrics()["kafka_tombstones_total",] == 1
    each.finish(daemon)

    one, many, pretty = each.read()
    assert one.value() == b'{"x": 1, "y": 2, "note": "\xc3\xa9","cluster":0}'
    assert (one.key(), one.headers(), one.timestamp()[1], one.partition()) == (b"one", headers, stamp, 2)
    assert [json.loads(line)["x"] for line in many.value().split(b"\n")] == [3, 5]
    assert (many.key(), many.headers(), many.timestamp()[1]) == (b"many", headers, stamp)
    assert json.loads(pretty.value()).keys() == {"x", "y", "cluster"}
    assert [(name, value or None) for name, value in pretty.headers()] == [("null", None)]
    assert each.model().events == 4

    bad, binary = each.read(dead)
    assert (bad.value(), bad.key(), bad.timestamp()[1]) == (b'{"x":"n/a","y":0}', b"many", stamp)
    assert bad.headers()[:2] == headers
    assert dict(bad.headers())["stream-wkm.position"] == f"{each.input}[2]@2".encode()
    assert b'"x"' in dict(bad.headers())["stream-wkm.detail"]
    assert binary.value() == b"\xff\xfe not\nJSON\r\n\x00"


def test_dead_letters_are_in_the_transaction(pipeline):
    pipeline.broker.create(dead := f"{pipeline.group}-dead")
    pipeline.feed(3)
    pipeline.send(b"oops")
    pipeline.flush()
    pipeline.start(f"--dead-letter-topic {dead}", crash="offsets-sent").wait(60)
    pipeline.run(f"--dead-letter-topic {dead}")
    assert [message.value() for message in pipeline.read(dead)] == [b"oops"]


def test_without_a_dead_letter_topic_a_bad_event_is_logged_even_as_the_first_after_a_restart(pipeline):
    pipeline.feed(3)
    pipeline.run()
    for value in (b'{"x":1}', b'{"x":1,"y":2,"cluster":7}'):
        pipeline.send(value)
    pipeline.flush()
    pipeline.run("--rejects rejects.jsonl")
    with open("rejects.jsonl") as file:
        rejects = [(reject["position"], reject["text"]) for reject in map(json.loads, file)]
    assert rejects == [
        (f"{pipeline.input}[0]@1", '{"x":1}'),
        (f"{pipeline.input}[0]@2", '{"x":1,"y":2,"cluster":7}'),
    ]
    pipeline.assert_exactly_once()


def test_labels_are_those_of_a_file_with_the_same_events(pipeline, cli, workdir):
    lines = jsonl(3000).splitlines()
    for start in range(0, 3000, 7):
        pipeline.send(b"\n".join(lines[start : start + 7]))
    pipeline.flush()
    pipeline.run()
    (workdir / "events.jsonl").write_bytes(jsonl(3000))
    expected = cli("run events.jsonl -k 3 --features x,y").stdout
    assert pipeline.events() == list(map(json.loads, expected.splitlines()))


def test_partition_by_cluster_gives_each_worker_one_cluster_in_order(pipeline):
    events = [{"id": i, **json.loads(line)} for i, line in enumerate(jsonl(3000).splitlines())]
    for start in range(0, 3000, 50):
        pipeline.send("\n".join(map(json.dumps, events[start : start + 50])), key=str(start))
    pipeline.flush()
    pipeline.run("--partition-by cluster")
    ids = {0: [], 1: [], 2: []}
    for message in pipeline.read():
        for event in map(json.loads, message.value().splitlines()):
            assert (event["cluster"], event["id"] // 50 * 50) == (message.partition(), int(message.key()))
            ids[message.partition()].append(event["id"])
    assert all(numbers and numbers == sorted(numbers) for numbers in ids.values())
    assert sum(map(len, ids.values())) == 3000


def test_a_backlog_whose_partitions_are_unequal_regions_is_learnt_as_their_mixture(each):
    rng = np.random.default_rng(0)
    partitions = rng.choice(3, 36_000, p=[1 / 6, 2 / 6, 3 / 6])
    each.feed_points(rng.normal(size=(len(partitions), 2)) + 50 * partitions[:, None], partitions)
    each.run("-k 6 --balance exact", patch={"intake.AHEAD_BYTES": 5 << 20})
    # Each region gets clusters of its own, as many as its size deserves, from first to last.
    ids = labels(each)
    for p in range(3):
        counts = np.sort(np.bincount(ids[partitions == p], minlength=6))
        assert counts[-(p + 1) :].sum() > 0.93 * counts.sum()
    each.assert_exactly_once()


def test_aborted_input_is_not_labelled_and_markers_are_no_lag(each):
    producer = confluent_kafka.Producer(each.settings({"transactional.id": f"{each.group}-source"}))
    producer.init_transactions(30)
    for x, end in ((1, producer.commit_transaction), (2, producer.abort_transaction)):
        producer.begin_transaction()
        producer.produce(each.input, b'{"x":%d,"y":0}' % x, partition=0)
        producer.flush()
        end(30)
    eventually(lambda: each.offsets(each.input)[0] == 4)
    each.run()
    assert [event["x"] for event in each.events()] == [1]


def test_new_partitions_are_picked_up(each):
    each.feed(30)
    daemon = each.start()
    each.drain(daemon)
    each.broker.admin.create_partitions({each.input: 5})
    eventually(lambda: len(each.producer.list_topics(each.input).topics[each.input].partitions) == 5)
    each.partitions = 5
    each.feed(50)
    each.drain(daemon)
    assert daemon.metrics()["kafka_owned_partitions",] == 5
    each.finish(daemon)
    each.assert_exactly_once()


def test_predict_labels_a_topic_with_a_frozen_model(pipeline):
    pipeline.feed(300)
    pipeline.run()
    assert "belongs to a run that learns" in pipeline.fail(3, "--accept-gap", command="predict")
    pipeline.group += "-predict"
    pipeline.run(command="predict")
    assert len(pipeline.events()) == 600
    assert pipeline.model().events == 300


def test_the_label_can_go_in_a_header_and_leave_the_value_alone(each):
    each.send(one := b'{"x": 1, "y": 2, "cluster": "mine"}', headers=[("trace", b"1")])
    each.send(two := b'{"x":3,"y":4}\n{"x":9,"y":9}\n')
    each.flush()
    each.run("--label-in header --labels ada,bén,cy --extra-fields position")
    first, second = each.read()
    position = ("cluster_position", f"{each.input}[0]@0".encode())
    assert (first.value(), first.headers()) == (one, [("trace", b"1"), ("cluster", b"ada"), position])
    assert second.value() == two
    assert [value.decode() for name, value in second.headers() if name == "cluster"] == ["bén", "cy"]


def test_kafkas_console_clients_work_with_each_codec(broker, workdir):
    def console(tool, topic, *flags, **options):
        command = java(
            f"org.apache.kafka.tools.{tool}", "--bootstrap-server", broker.address, "--topic", topic, *flags
        )
        return subprocess.run(command, check=True, capture_output=True, timeout=120, **options).stdout

    def produce(codec):
        events = "".join(json.dumps({"x": i, "y": 0, "codec": codec}) + "\n" for i in range(50))
        console("ConsoleProducer", pipeline.input, "--compression-codec", codec, input=events.encode())

    with Pipeline(broker) as pipeline, ThreadPoolExecutor(2) as pool:
        list(pool.map(produce, CODECS))
        for client in CLIENTS:  # each run reads all four codecs and writes one
            daemons = [
                pipeline.start(
                    f"--kafka-client {client} --compression {codec} "
                    f"--group {pipeline.group}-{client}-{codec} --checkpoint {client}-{codec}"
                )
                for codec in CODECS
            ]
            for daemon in daemons:
                wait_for(daemon, f"with {client}")
                eventually(lambda daemon=daemon: daemon.metrics()["events_total",] == 200)
                daemon.terminate()
                assert daemon.wait(30) == 0
        flags = ("--from-beginning", "--isolation-level", "read_committed", "--max-messages", 8 * 200)
        lines = console("consumer.ConsoleConsumer", pipeline.output, *flags).splitlines()
    events = [json.loads(line) for line in lines if line.startswith(b"{")]
    assert all("cluster" in event for event in events)
    expected = [(codec, i) for codec in CODECS for i in range(50)] * 8
    assert sorted((event["codec"], event["x"]) for event in events) == sorted(expected)
