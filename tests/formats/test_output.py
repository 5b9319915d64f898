import csv
import io
import json

import numpy as np
import pytest

from stream_wkm.core.labels import Labels
from stream_wkm.formats.base import Chunk, InputError
from stream_wkm.formats.reader import open_format
from tests.formats.driver import options_for, read

EXTRAS = ("distance", "margin", "position")


def test_extra_fields_in_json():
    result = read('\n{"x":1,"y":2,"distance":9}', extra_fields=EXTRAS, label_field="100%")
    added = {"100%": 1, "100%_distance": 0.5, "100%_margin": None, "100%_position": 2}
    assert json.loads(result.output) == {"x": 1, "y": 2, "distance": 9} | added


@pytest.mark.parametrize(
    ("data", "row"),
    [
        ("x,y\n1,2", b"1,2,1,0.5,,2"),
        ("x;y\n1,5;2", b"1,5;2;1;0,5;;2"),
        ('x,y\n"1,5",2', b'"1,5",2,1,"0,5",,2'),
    ],
)
def test_extra_fields_in_csv_follow_its_decimal_mark(data, row):
    header, written = read(data, extra_fields=EXTRAS).output.splitlines()
    assert header.replace(b";", b",") == b"x,y,cluster,cluster_distance,cluster_margin,cluster_position"
    assert written == row


@pytest.mark.parametrize(
    ("data", "output"),
    [
        ('{"x":1}', b'{"x":1,"cluster":"b","cluster_outlier":true,"cluster_top":["b","c"]}\n'),
        ("x\n1", b"x,cluster,cluster_outlier,cluster_top_1,cluster_top_2,cluster_top_3\n1,b,true,b,c,\n"),
    ],
)
def test_the_best_labels_and_the_outlier_mark(data, output):
    assert read(data, "x", names=[None, "b", "c"], top=3, extra_fields=("outlier",)).output == output


def test_new_labels_hold_from_the_next_batch():
    reader = open_format(options_for("x", labels_only=True), ["ada"])
    first, second = (reader.parse(Chunk(b'{"x":1}\n')) for _ in range(2))
    assert reader.render(first, Labels(np.array([0]))).data == b'"ada"\n'
    reader.relabel([None, "ben"])
    assert reader.render(second, Labels(np.array([1]))).data == b'"ben"\n'


def test_an_extra_field_is_never_overwritten():
    result = read('{"x":1,"y":2,"cluster_margin":0}', extra_fields=("margin",))
    assert result.faults == [(1, "label_exists")]


@pytest.mark.parametrize(
    ("data", "features", "extras", "output"),
    [
        ('{"x":1,"y":2,"cluster":5}', "x,y", (), b"1\n"),
        ("[1,2]", None, ("position",), b'{"cluster":1,"cluster_position":1}\n'),
        ("x;y;cluster\n1;2;5", "x,y", (), b"cluster\n1\n"),
        ("x;y\n1;2", "x,y", ("position",), b"cluster;cluster_position\n1;2\n"),
    ],
)
def test_labels_only(data, features, extras, output):
    assert read(data, features, labels_only=True, extra_fields=extras).output == output


def test_named_labels_stay_text():
    names = ['a "b",\nc', "=1+1", "Zoë\x1b", -4]
    output = read("[0]\n[1]\n[2]\n[3]", None, names=names).output
    assert [json.loads(line)["cluster"] for line in output.splitlines()] == names
    output = read("x\n0\n1\n2\n3", "x", names=names).output.decode()
    assert [row["cluster"] for row in csv.DictReader(io.StringIO(output))] == [
        names[0],
        "'=1+1",
        names[2],
        "-4",
    ]


def test_events_that_the_model_refuses_join_the_rejects_in_order():
    reader = open_format(options_for("x", weight="w"), range(3))
    batch = reader.parse(Chunk(b"x,w\n1e999,1\nbad,2\n2,3\n"))
    reader.reject(batch, [(0, "not_finite", "too large")])
    assert [(reject.line, reject.text) for reject in batch.rejects] == [(2, b"1e999,1"), (3, b"bad,2")]
    assert (batch.points.tolist(), batch.weights.tolist()) == ([[2]], [3])
    output = reader.render(batch, Labels(np.array([2], np.int32)))
    assert (bytes(output.data), output.ends.tolist()) == (b"x,w,cluster\n2,3,2\n", [18])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "x,x"}, "named twice"),
        ({"features": "x,"}, "empty"),
        ({"features": "x,cluster"}, "--label-field"),
        ({"delimiter": "."}, "delimiter"),
        ({"extra_fields": ("speed",)}, "distance"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        open_format(options_for(**options), range(3))
