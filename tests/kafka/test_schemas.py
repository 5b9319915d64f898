"""Messages that Confluent's serializers wrote go in, and its deserializers read what comes out."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from tests.kafka.broker import java
from tests.kafka.pipeline import wait_for
from tests.kafka.registry import Guarded, forwarding
from tests.kafka.security import PASSWORD, USER
from tests.support import eventually, fetch, points

START = datetime(2026, 3, 1, tzinfo=UTC)
GEO = {"type": "record", "name": "Geo", "namespace": "maps", "fields": [{"name": "lat", "type": "float"}]}
TRIP = {
    "id": "long",
    "geo": "maps.Geo",
    "v": {"type": "array", "items": "double"},
    "fare": {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2},
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "blob": ["null", "bytes"],
}
PROTO = """syntax = "proto3";
package fleet;
import "google/protobuf/timestamp.proto";
message Other { string note = 1; }
message Trip {
  message Geo { double lat = 1; }
  int64 id = 1; Geo geo = 2; repeated float v = 3; google.protobuf.Timestamp at = 4;
  map<string, bytes> tags = 5;
  %s
}"""


def record(name, fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def context(topic):
    return SerializationContext(topic, MessageField.VALUE)


def numbered(count):
    return [{"id": i, "x": x, "y": y} for i, (x, y) in enumerate(points(count).tolist())]


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry}) as client:
        yield client


def send(pipeline, serializer, events):
    values = [serializer(event, context(pipeline.input)) for event in events]
    for value in values:
        pipeline.send(value)
    pipeline.flush()
    return values


def received(pipeline, deserializer):
    return [deserializer(message.value(), context(pipeline.output)) for message in pipeline.read()]


def labels_of_a_file(cli, events, flags):
    Path("events.jsonl").write_text("".join(json.dumps(event, default=str) + "\n" for event in events))
    return [*map(json.loads, cli(f"run events.jsonl -k 3 --labels-only {flags}").stdout.splitlines())]


def test_avro_comes_out_as_it_came_plus_the_label_although_its_schema_changes(each, registry, client, cli):
    client.register_schema(geo := f"{each.group}-geo", Schema(json.dumps(GEO), "AVRO"))
    trips = [
        {"id": i, "geo": {"lat": round(8 * x) / 8}, "v": [x, y], "fare": Decimal(i) / 4, "blob": b"\xff\n"}
        | {"at": START + timedelta(minutes=i)}
        | ({"tip": 1.5} if i >= 300 else {})
        for i, (x, y) in enumerate(points(600).tolist())
    ]
    first, second = record("Trip", TRIP), record("Trip", TRIP)
    second["fields"].insert(1, {"name": "tip", "type": "double", "default": 0})
    for schema, part in ((first, trips[:300]), (second, trips[300:])):
        writer = Schema(json.dumps(schema), "AVRO", [SchemaReference("maps.Geo", geo, 1)])
        send(each, AvroSerializer(client, writer), part)
    flags = "--features geo.lat,v,fare --labels a,b,c --extra-fields distance --time at --window 1h"
    each.run(f"--schema-registry {registry} {flags}")
    expected = [trip | added for trip, added in zip(trips, labels_of_a_file(cli, trips, flags), strict=True)]
    assert received(each, AvroDeserializer(client)) == expected
    assert each.model().status().window.closed == 9
    assert client.get_versions(f"{each.output}-value") == [1, 2]


def test_a_nested_label_joins_the_row_of_a_change_event(pipeline, registry, client):
    row = record("Row", {"x": "double", "y": "double"})
    schema = record("Envelope", {"before": ["null", row], "after": ["null", "Row"], "op": "string"})
    old, new = {"x": 0.0, "y": 0.0}, {"x": 1.0, "y": 2.0}
    changes = [{"before": old, "after": new, "op": "u"}, {"before": new, "after": None, "op": "d"}]
    send(pipeline, AvroSerializer(client, json.dumps(schema)), changes)
    log = pipeline.run(f"--schema-registry {registry} --features after.x,after.y --label-field after.zone")
    expected = {"before": old | {"zone": None}, "after": new | {"zone": 0}, "op": "u"}
    assert received(pipeline, AvroDeserializer(client)) == [expected]
    assert "rejected 1 event" in log


def trip_class(more=""):
    Path("trip.proto").write_text(PROTO % more)
    flags = ["-I.", "--include_imports", "--descriptor_set_out=set", "trip.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in FileDescriptorSet.FromString(Path("set").read_bytes()).file:
        pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("fleet.Trip"))


def test_protobuf_comes_out_as_it_came_plus_the_label_from_a_descriptor_or_a_text(
    pipeline, registry, client, cli
):
    Trip, Labelled = trip_class(), trip_class("int64 cluster = 18000; repeated int64 cluster_top = 18001;")
    events = [
        {
            "id": i,
            "geo": {"lat": x * (i % 2)},
            "v": [round(8 * y) / 8, 0],
            "at": START,
            "tags": {"k": b"\xff"},
        }
        for i, (x, y) in enumerate(points(400).tolist())
    ]
    send(pipeline, ProtobufSerializer(Trip, client), [Trip(**event) for event in events[:200]])
    as_text = client.register_schema(f"{pipeline.group}-java", Schema(PROTO % "", "PROTOBUF")).to_bytes(5)
    for event in events[200:]:  # as a Java producer would
        pipeline.send(as_text + b"\x02\x02" + Trip(**event).SerializeToString())
    pipeline.flush()
    plain = [{"geo": event["geo"], "v": event["v"], "at": START} for event in events]
    pipeline.run(
        f"--schema-registry {registry} " + (flags := "--features geo.lat,v --top 2 --time at --window 1h")
    )
    added = labels_of_a_file(cli, plain, flags)
    expected = [Labelled(**event, **more) for event, more in zip(events, added, strict=True)]
    assert received(pipeline, ProtobufDeserializer(Labelled, {}, client)) == expected


def test_json_schema_that_forbids_other_fields_validates_the_output(pipeline, registry, client, cli):
    numbers = {name: {"type": "number"} for name in ("id", "x", "y")}
    point = {"type": "object", "properties": numbers, "additionalProperties": False}
    schema = {"title": "Point", "$ref": "#/definitions/point", "definitions": {"point": point}}
    schema["$schema"] = "http://json-schema.org/draft-07/schema#"
    send(pipeline, JSONSerializer(json.dumps(schema), client), events := numbered(100))
    pipeline.run(f"--schema-registry {registry} --schema-subject topic-record")
    labels = labels_of_a_file(cli, events, "--features x,y")
    expected = [event | {"cluster": label} for event, label in zip(events, labels, strict=True)]
    assert received(pipeline, JSONDeserializer(None, schema_registry_client=client)) == expected
    assert client.get_versions(f"{pipeline.output}-Point") == [1]


@pytest.fixture
def serializer(client):
    return AvroSerializer(
        client, json.dumps(record("Point", {"id": "long", "x": ["null", "double"], "y": "double"}))
    )


def test_each_message_that_cannot_be_read_is_one_dead_letter_and_a_header_needs_no_schema(
    pipeline, registry, client, serializer
):
    good, lacking = send(pipeline, serializer, [*numbered(1), {"id": 10, "x": None, "y": 0}])
    bad = [good[:-1], good + b"\n", b"\0\0\1\0\0" + good[5:], b"\0\xff\xff\xff\xff", b'{"x":1,"y":2}', b"\0"]
    for value in bad:
        pipeline.send(value)
    pipeline.flush()
    pipeline.run(f"--schema-registry {registry} --label-in header {pipeline.dead_letters()}")
    assert [(m.value(), m.headers()) for m in pipeline.read()] == [(good, [("cluster", b"0")])]
    assert [message.value() for message in pipeline.read(pipeline.dead)] == [lacking, *bad]
    assert f"{pipeline.output}-value" not in client.get_subjects()


def test_a_registry_that_is_down_is_an_outage_and_one_that_refuses_says_why(
    pipeline, registry, client, serializer, certificates
):
    send(pipeline, serializer, numbered(50))
    assert "--schema-registry" in pipeline.fail(2, patch={"trial.GRACE_SECONDS": 0})
    with Guarded(certificates, forwarding(registry)) as front:
        flags = f"--schema-registry {front.url} --schema-registry-username {USER} -v"
        trusting = f"{flags} --schema-registry-ca-file {certificates}/authority.pem"
        right, wrong = ({"STREAM_WKM_SCHEMA_REGISTRY_PASSWORD": word} for word in (PASSWORD, "wrong"))
        assert "--schema-registry-ca-file" in pipeline.fail(1, flags, env=right)
        assert "denies access" in pipeline.fail(1, trusting, env=wrong)
        assert "does not answer as" in pipeline.fail(
            1, f"{trusting} --schema-registry {front.url}/x", env=right
        )
        front.down = True
        daemon = pipeline.start(trusting, env=right)
        wait_for(daemon, "status 503", 2)
        eventually(lambda: fetch(f"{daemon.url}/readyz")[0] == 503)
        front.down = False
        log = pipeline.finish(daemon)
    assert [event["id"] for event in received(pipeline, AvroDeserializer(client))] == [*range(50)]
    assert pipeline.model().events == 50
    assert "rejected" not in log
    assert PASSWORD not in log


def test_connects_json_converter_reads_the_label(pipeline):
    fields = [{"field": name, "type": "double", "optional": False} for name in ("id", "x", "y")]
    for event in numbered(3):
        pipeline.send(json.dumps({"schema": {"type": "struct", "fields": fields}, "payload": event}))
    pipeline.flush()
    pipeline.run("--labels a,b,c --extra-fields distance")
    values = b"\n".join(message.value() for message in pipeline.read())
    command = java(str(Path(__file__).with_name("ReadAsConnect.java")))
    read = subprocess.run(command, input=values, check=True, capture_output=True, timeout=120).stdout
    assert read.decode().splitlines() == [f"{i}.0 {label} FLOAT64" for i, label in enumerate("abc")]
