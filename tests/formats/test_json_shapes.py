"""Arrays of events, GeoJSON, Connect envelopes and nested labels."""

import json

import numpy as np
import pytest

from stream_wkm.core.labels import Labels
from stream_wkm.formats.base import MAX_EVENT_BYTES, InputError
from stream_wkm.formats.json_document import events_in
from stream_wkm.formats.reader import open_format
from tests.formats.driver import chunk_of, options_for, read, read_messages

EVENTS = [{"x": 1, "note": 'a "],", b', "in": [{"x": 9}]}, {"x": 2}]


def feature(lon, lat, **rest):
    return {"type": "Feature", "geometry": {"type": "Point", "coordinates": [lon, lat, 30]}, **rest}


def however_cut(data, *arguments, **options):
    result = read(data, *arguments, **options)
    for restart in (False, True):
        assert read(data, *arguments, cuts=range(len(data)), restart=restart, **options) == result
    return result


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_comes_out_as_an_array(indent):
    result = however_cut("\ufeff" + json.dumps([{"x": None}, *EVENTS, "text"], indent=indent) + "\n", "x")
    assert json.loads(result.output) == [event | {"cluster": event["x"]} for event in EVENTS]
    assert (result.lines, result.faults) == ([2, 3], [(1, "missing"), (4, "missing")])
    assert json.loads(result.rejects[0].text) == {"x": None}


def test_an_array_keeps_its_layout():
    assert read('[\n  {"x": 1},\n  {"x": 2}\n]\n', "x").output == (
        b'[\n  {"x": 1,"cluster":1},\n  {"x": 2,"cluster":2}\n]\n'
    )


def test_an_array_of_bare_points_and_its_labels_alone():
    assert json.loads(read("[[1,2], [3,4]]", None).output)[1] == {"point": [3, 4], "cluster": 3}
    assert read("[[1,2], [3,4]]", None, labels_only=True).output == b"1\n3\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('[{"x":1},{"x":2}', "cut short after event 1"),
        ('[{"x":1,{"x":2}]', "never closes"),
        ('[{"x":1}}, {"x":2}]', "does not end as it should after event 1"),
        ('// note\n[{"x":1}]', "line 2 .* remove the text above"),
        ('[{"x":1}]\n[{"x":2}]', "several arrays"),
        ('[{"x":1},{"x":"' + "a" * MAX_EVENT_BYTES, "event 2 .* 16 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_document_is_named_as_the_cause(data, message):
    with pytest.raises(InputError, match=message):
        read(data, "x")


@pytest.mark.parametrize(("indent", "sort_keys"), [(None, False), (1, False), (None, True), (1, True)])
def test_a_feature_collection_is_read_longitude_first_and_labelled_in_its_properties(indent, sort_keys):
    features = [feature(13, 52, properties={"n": 1}), feature(2, 48, properties=None), feature(4, 51)]
    line = {"type": "Feature", "geometry": {"type": "LineString", "coordinates": [[0, 0], [1, 1]]}}
    taken = feature(0, 0, properties={"cluster": 1})
    collection = {"type": "FeatureCollection", "crs": {}, "features": [*features, line, taken], "n": 5}
    result = however_cut(json.dumps(collection, indent=indent, sort_keys=sort_keys), None)
    assert result.points == [[52, 13], [48, 2], [51, 4]]
    assert result.faults == [(4, "not_a_number"), (5, "label_exists")]
    added = [{"n": 1, "cluster": 2}, {"cluster": 8}, {"cluster": 1}]
    labelled = [each | {"properties": properties} for each, properties in zip(features, added, strict=True)]
    assert json.loads(result.output) == collection | {"features": labelled}


def test_a_feature_on_each_line_also_for_a_model_that_has_learnt_from_them():
    line = json.dumps(feature(13, 52, properties={}))
    result = read(line, None)
    assert json.loads(result.output)["properties"] == {"cluster": 2}
    assert read_messages([line.encode()], None, result.features).points == [[52, 13]]


def test_coordinates_that_are_named_are_read_longitude_first_too():
    line = '{"type":"Feature","geometry":{"type":"Point","coordinates":[13,52]}}\n'
    assert however_cut(line * 2, "geometry.coordinates").points == [[52, 13]] * 2


def test_an_event_with_a_field_named_features_is_no_collection():
    assert read('{"features":[{"id":1}],"x":1}\n' * 2, "x").lines == [1, 2]


def test_a_message_that_is_a_document_goes_back_together_in_its_shape():
    array = json.dumps([*EVENTS, {"x": "?"}], indent=1).encode()
    reader = open_format(options_for("x"), range(9))
    batch = reader.parse(chunk_of([b'{"x":5}', array]))
    events = reader.render(batch, Labels(np.array([5, 1, 2]))).events()
    assert (batch.lines.tolist(), [reject.line for reject in batch.rejects]) == ([0, 1, 1], [1])
    assert json.loads(batch.message(1, events[1:])) == [event | {"cluster": event["x"]} for event in EVENTS]
    assert list(map(json.loads, events_in(array))) == json.loads(array)


@pytest.mark.parametrize(
    ("event", "labelled"),
    [
        ({"after": {"x": 1}, "op": "c"}, {"after": {"x": 1, "zone": 1}, "op": "c"}),
        ({"x": 1, "after": {}}, {"x": 1, "after": {"zone": 1}}),
        ({"x": 1, "after": None}, {"x": 1, "after": None, "after.zone": 1}),
        ({"x": 1, "in": {"after": {}}}, {"x": 1, "in": {"after": {}}, "after.zone": 1}),
    ],
)
def test_a_nested_label(event, labelled):
    result = read(json.dumps(event), "x" if "x" in event else "after.x", label_field="after.zone")
    assert json.loads(result.output) == labelled


def test_a_nested_label_is_never_overwritten():
    assert read('{"x":1,"after":{"zone":2}}', "x", label_field="after.zone").faults == [(1, "label_exists")]


def struct(*fields, **rest):
    return {"type": "struct", "fields": list(fields), **rest}


X = {"type": "double", "optional": False, "field": "x"}


@pytest.mark.parametrize("features", ["x", "payload.x"])
@pytest.mark.parametrize("sort_keys", [False, True])
def test_the_label_joins_both_payload_and_schema_of_a_connect_envelope(features, sort_keys):
    text = json.dumps({"schema": struct(X), "payload": {"x": 1}}, sort_keys=sort_keys)
    expected = {
        "schema": struct(
            X,
            {"type": "int32", "optional": True, "field": "cluster"},
            {"type": "double", "optional": True, "field": "cluster_distance"},
        ),
        "payload": {"x": 1, "cluster": 1, "cluster_distance": 0.5},
    }
    assert json.loads(read(text, features, extra_fields=("distance",)).output) == expected
    pretty = json.dumps(json.loads(text), indent=2).encode()
    result = read_messages([pretty], features, [features], extra_fields=("distance",))
    assert json.loads(result.output) == expected


def test_a_nested_label_in_an_envelope():
    text = json.dumps({"schema": struct(struct(X, field="after")), "payload": {"after": {"x": 1}}})
    event = json.loads(read(text, "after.x", label_field="after.zone", names="abc").output)
    assert event["payload"] == {"after": {"x": 1, "zone": "b"}}
    assert event["schema"]["fields"][0]["fields"][1] == {"type": "string", "optional": True, "field": "zone"}


def test_only_an_event_of_schema_and_payload_alone_is_an_envelope():
    events = [{"x": 1, "schema": {}, "payload": {"x": 2}}, {"schema": None, "payload": {"x": 3}}]
    taken = {"schema": {}, "payload": {"x": 3, "cluster": 0}}
    result = read("\n".join(map(json.dumps, [*events, taken])), "x")
    assert list(map(json.loads, result.output.splitlines())) == [
        events[0] | {"cluster": 1},
        {"schema": None, "payload": {"x": 3, "cluster": 3}},
    ]
    assert result.faults == [(3, "label_exists")]
