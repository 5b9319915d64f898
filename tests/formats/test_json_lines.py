import json

import numpy as np
import pytest

from stream_wkm.core.params import MAX_FEATURES
from stream_wkm.formats.base import MAX_DEPTH, InputError
from stream_wkm.formats.json_layout import PATIENCE
from tests.formats.driver import read, read_messages

GOOD = '{"x":1,"y":2}\n'


def test_the_event_is_written_untouched_with_its_label():
    event = '{ "id": 12345678901234567890123, "x": 1.0, "note": "caf\\u00e9 }", "y": 2E0 }'
    assert read(event).output.decode() == event[:-1] + ',"cluster":1}\n'


@pytest.mark.parametrize(
    "data",
    [
        '\ufeff{"x":1,"y":2}\n\ufeff{"x":3,"y":4}\n',
        '{"x":1,"y":2}\r\n{"x":3,"y":4}\r\n',
        '{"x":1,"y":2}\r{"x":3,"y":4}',
        '\n  \n {"x":1,"y":2} \t\n\n{"x":3,"y":4}\n\n',
    ],
)
def test_marks_line_ends_and_blank_lines_change_nothing(data):
    result = read(data)
    assert (result.output, result.rejects) == (b'{"x":1,"y":2,"cluster":1}\n{"x":3,"y":4,"cluster":3}\n', [])


@pytest.mark.parametrize(
    ("event", "features", "names"),
    [
        ('{"y":2,"x":1}', "x,y", ["x", "y"]),
        ('{"lat":9,"geo":{"lon":2,"lat":1},"to":{"lat":8}}', "geo.lat,geo.lon", ["geo.lat", "geo.lon"]),
        ('{"geo.lat":1,"geo":{"lon":2}}', "geo.lat,geo.lon", ["geo.lat", "geo.lon"]),
        ('{"v":[1,"2"]}', "v", ["v[0]", "v[1]"]),
        ('{"a":{"v":[1]},"z":2}', "a.v,z", ["a.v[0]", "z"]),
        ('{"at":[2,1,99]}', "at[1],at[0]", ["at[1]", "at[0]"]),
        ('{"legs":[{"km":1},{"km":2}]}', "legs[0].km,legs[1].km", ["legs[0].km", "legs[1].km"]),
        ('{"h\\u00f6he":1,"\\ud83d\\ude00\\/":2}', "höhe,😀/", ["höhe", "😀/"]),
        ('{"höhe":1,"😀":2}', "höhe,😀", ["höhe", "😀"]),
        ('{"0":1,"1":2}', "0,1", ["0", "1"]),
        ("[1,2]", None, [0, 1]),
        ('["id",2,1]', "2,1", [2, 1]),
    ],
)
def test_features_are_found_by_path(event, features, names):
    result = read(f"{event}\n{event}\n", features)
    assert (result.points, result.features) == ([[1, 2]] * 2, names)
    assert read(event, features, known=names).points == [[1, 2]]


def test_a_thousand_similar_names_are_told_apart():
    names = [f"sensor_number_{i}_temperature" for i in range(1000)]
    event = json.dumps({name: i for i, name in reversed(list(enumerate(names)))})
    assert read(event, ",".join(names)).points == [list(range(1000))]


def test_a_bare_array_is_wrapped_and_a_wrong_length_is_rejected_with_both_lengths():
    result = read("[1,2]\n[1]\n[3, 4]\n", None)
    assert result.output == b'{"point":[1,2],"cluster":1}\n{"point":[3, 4],"cluster":3}\n'
    assert result.rejects == [(2, "wrong_length", "the event has length 1, expected length 2", b"[1]")]


def test_a_rejected_first_event_does_not_set_the_length():
    result = read('{"v":"n/a"}\n{"v":[1,"x",3]}\n{"v":[]}\n{"v":[1,2]}\n', "v")
    assert (result.points, [line for line, _ in result.faults]) == ([[1, 2]], [1, 2, 3])


@pytest.mark.parametrize(
    ("form", "features", "known"),
    [("%s", None, [0, 1]), ('{"v":%s}', "v", [0, 1]), ('{"v":%s}', None, ["v[0]", "v[1]"])],
)
def test_the_model_sets_the_length_if_it_has_one(form, features, known):
    result = read(form % "[1,2,3]" + "\n" + form % "[1,2]", features, known=known)
    assert (result.features, result.points, result.faults) == (known, [[1, 2]], [(1, "wrong_length")])


@pytest.mark.parametrize(
    ("event", "features", "weight", "point"),
    [
        ('{"x":1,"y":2,"w":{"kg":"3"}}', "x,y", "w.kg", [1, 2]),
        ('{"x":1,"y":3}', "x,y", "y", [1, 3]),
        ("[1,3,2]", None, "1", [1, 2]),
    ],
)
def test_weights(event, features, weight, point):
    result = read(f"{event}\n{event}\n", features, weight=weight, restart=True, cuts=[len(event) + 1])
    assert (result.points, result.weights) == ([point] * 2, [3, 3])


@pytest.mark.parametrize(
    ("event", "reason", "detail"),
    [
        (b'{"x":"n/a","y":2}', "not_a_number", 'field "x" is "n/a", expected a number'),
        (b'{"x":true,"y":2}', "not_a_number", 'field "x" is true, expected a number'),
        (b'{"x":"1,234","y":2}', "not_a_number", '"1,234"'),
        (b'{"x":{"a":1},"y":2}', "not_a_number", "an object"),
        (b'{"x":[1],"y":2}', "not_a_number", "an array"),
        (b'{"x":"\\u001b[2J\\u009b","y":2}', "not_a_number", '"\\u001b[2J\\u009b"'),
        (b'{"x":1}', "missing", 'field "y" is missing'),
        (b'{"x":null,"y":2}', "missing", 'field "x"'),
        (b'{"x":"","y":2}', "missing", 'field "x"'),
        (b"[1,2]", "missing", 'field "x"'),
        (b'{"x":1,"y":2', "malformed", "cut short"),
        (b'{"x":NaN,"y":2}', "malformed", 'byte 6: "NaN'),
        (b'{"x":1,"y":2,}', "malformed", "byte 14"),
        (b'{"x":1,"y":2}{"x":1,"y":2}', "malformed", "byte 14"),
        (b'{"x":1,"y":2,"n":"caf\xe9"}', "malformed", "not UTF-8"),
        (b'{"x":1,"y":2,"x":3}', "malformed", 'field "x" appears twice'),
        (b'{"x":1,"y":2,"cluster":7}', "label_exists", "--label-field"),
        (b'{"x":1,"y":2,"\\u0063luster":7}', "label_exists", '"cluster"'),
        (b"[" * 100_000, "too_deep", str(MAX_DEPTH)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_event_is_rejected_with_its_line_reason_and_text(event, reason, detail):
    result = read(GOOD.encode() + event + b"\n" + GOOD.encode())
    (reject,) = result.rejects
    assert (result.lines, reject.line, reject.reason, reject.text) == ([1, 3], 2, reason, event)
    assert detail in reject.detail


def test_nesting_is_allowed_up_to_the_limit():
    events = ['{"x":1,"y":2,"z":' + "[" * n + "]" * n + "}" for n in (MAX_DEPTH - 1, MAX_DEPTH)]
    assert read("\n".join(events)).faults == [(2, "too_deep")]


def test_another_label_field_keeps_the_events_own_cluster():
    result = read('{"x":1,"y":2,"cluster":7,"in":{"zone":0}}', label_field="zone")
    assert json.loads(result.output) == {"x": 1, "y": 2, "cluster": 7, "in": {"zone": 0}, "zone": 1}


def test_missing_features_can_be_ignored_but_not_all_of_them_nor_the_weight():
    events = ['{"x":1,"w":1}', '{"x":null,"y":2,"w":1}', '{"x":"NA","y":2,"w":1}', '{"w":1}', '{"x":1,"y":2}']
    result = read("\n".join(events), missing="ignore", weight="w")
    assert result.points == [[1, None], [None, 2], [None, 2]]
    assert result.faults == [(4, "missing"), (5, "missing")]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"features": "lat,lng"}, 'no field "lng"; did you mean "lon"'),
        ({"features": "Lat,lon"}, 'did you mean "lat"'),
        ({"features": "latitude,lon"}, 'did you mean "lat"'),
        ({"features": "height"}, 'did you mean "geo.height"'),
        ({"features": "lat,lng", "missing": "ignore"}, 'did you mean "lon"'),
        ({"features": "lat,lon", "weight": "sise"}, 'did you mean "size"'),
        (
            {"features": None},
            '--features; the numeric fields seen are "lat", "lon", "size", "geo.height"$',
        ),
    ],
)
def test_wrong_names_stop_the_run_at_the_first_event(options, advice):
    with pytest.raises(InputError, match=advice):
        read('{"lat":1,"lon":2,"size":3,"name":"a","geo":{"height":4}}\n', last=False, **options)


def test_a_first_event_that_merely_lacks_a_field_does_not_stop_the_run():
    result = read('{"ping":1}\n{"x1":1,"x3":3}\n{"x1":1,"x2":2}\n', "x1,x2")
    assert (result.lines, result.faults) == ([3], [(1, "missing"), (2, "missing")])


def test_a_heartbeat_with_one_similar_name_does_not_stop_the_run():
    assert read('{"latency":1}\n{"lat":1,"lon":2}\n', "lat,lon").lines == [2]


def test_ignoring_a_field_from_the_start_is_pointed_out(caplog):
    assert read(GOOD, "x,depth", missing="ignore").points == [[1, None]]
    assert 'lacks "depth"' in caplog.text


@pytest.mark.parametrize(("features", "message"), [("[0]", "without brackets"), ("v,v[0]", "leave one out")])
def test_paths_that_cannot_work_are_refused(features, message):
    with pytest.raises(InputError, match=message):
        read('{"v":[1,2]}', features)


def test_a_field_that_never_appears_stops_the_run_in_the_end():
    with pytest.raises(InputError, match='no field "depth"; choose from "x", "y"'):
        read(GOOD * PATIENCE, "x,depth", last=False)


@pytest.mark.parametrize("data", ['{\n "x": 1\n}', "[\n1,\n2]"])
def test_an_event_over_several_lines_is_named_as_the_cause(data):
    with pytest.raises(InputError, match="convert it with jq -c"):
        read(data)


@pytest.mark.parametrize("features", ["x", "payload.x", None])
def test_an_event_as_text_in_a_field_is_named_as_the_cause(features):
    line = json.dumps({"topic": "rides", "offset": 7, "payload": '{"x": 1}'})
    with pytest.raises(InputError, match='"payload" holds an event as text'):
        read(line, features)
    assert "holds an event as text" in read_messages([line.encode()], "x", ["x"]).rejects[0].detail


def test_junk_above_the_first_event_is_rejected():
    result = read("// exported today\n" + GOOD)
    assert (result.lines, result.faults) == ([2], [(1, "malformed")])


def test_vectors_are_allowed_up_to_the_limit():
    assert np.shape(read(json.dumps([1] * MAX_FEATURES), None).points) == (1, MAX_FEATURES)
    with pytest.raises(InputError, match="16,385 features, and the limit is 16,384"):
        read(json.dumps([1] * (MAX_FEATURES + 1)), None)


def test_more_events_than_the_scanner_holds_at_once():
    result = read("".join(f"[{i}]\n" if i % 1000 else "[]\n" for i in range(1, 70_001)), None)
    assert result.points == [[i] for i in range(70_000) if i % 1000]
    assert [line for line, _ in result.faults] == list(range(1000, 70_001, 1000))
