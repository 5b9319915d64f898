"""What version 0.1.0 left in Kafka and on disk opens whole.

Each archive in stored/ is of a daemon of that version, with exact balance and three partitions, that was
killed in the middle of its work. It holds the group's offsets with their notes, and the checkpoint folder or
the last record of each key in the state topic.
"""

import json
import zipfile
from functools import partial
from pathlib import Path

import pytest
from kafka import OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource

from stream_wkm.transports.kafka.cluster import COMPACT, MARKER_MS, SEGMENTS, Topic
from tests.kafka.fleet import Fleet
from tests.kafka.pipeline import Pipeline
from tests.support import eventually


def topic_with_id(stored, _, partitions):
    """A topic's id cannot be chosen, so the daemon is told that each has the stored one."""
    return Topic(stored, partitions)


@pytest.fixture
def stored(broker, workdir, request):
    """The pipeline as it was left, with 300 more events, and the options to start its daemons with."""
    zipfile.ZipFile(Path(__file__).parent / "stored" / f"{request.param}.zip").extractall()
    contents = json.loads(Path("contents.json").read_text())
    with Pipeline(broker, group=contents["group"]) as pipeline:
        pipeline.feed(contents["fed"] + 300)
        offsets = {
            TopicPartition(pipeline.input, int(p)): OffsetAndMetadata(*at)
            for p, at in contents["offsets"].items()
        }
        eventually(lambda: pipeline.committed() is not None)
        broker.admin.alter_group_offsets(pipeline.group, offsets)
        yield pipeline, {"patch": {"cluster.Topic": partial(topic_with_id, contents["topic_id"])}}


def ids(pipeline):
    return sorted(event["id"] for event in pipeline.events())


@pytest.mark.parametrize("stored", ["format1-folder"], indirect=True)
def test_a_daemon_goes_on_from_the_checkpoint_that_the_offsets_name_not_the_newer_one(stored):
    pipeline, options = stored
    pipeline.folder = Path("folder")
    assert "warning" not in pipeline.run(**options)
    assert ids(pipeline) == [*range(900, 1500)]
    assert (pipeline.model().events, pipeline.model().params.balance) == (1500, "exact")


@pytest.mark.parametrize("stored", ["format1-state-topic"], indirect=True)
def test_replicas_go_on_from_a_state_topic_and_learn_its_unmerged_tallies_once(stored):
    pipeline, options = stored
    fleet, broker = Fleet(pipeline), pipeline.broker
    broker.create(fleet.topic, 2, COMPACT | SEGMENTS)
    for path in Path().glob("[01]/**/*"):
        if path.is_file():
            partition, key = path.as_posix().split("/", 1)
            pipeline.producer.produce(fleet.topic, path.read_bytes(), key, partition=int(partition))
    pipeline.flush()
    fleet.add(2, "--balance exact", **options)
    fleet.await_learnt(1500)
    fleet.stop()
    assert ids(pipeline) == [*range(1200, 1500)]
    settings = broker.admin.describe_configs([ConfigResource("TOPIC", fleet.topic)])["topic"][fleet.topic]
    assert settings["delete.retention.ms"]["value"] == str(MARKER_MS)
    assert settings["cleanup.policy"]["value"] == "compact"
