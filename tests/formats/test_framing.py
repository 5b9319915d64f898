import json
import tracemalloc

import numpy as np
import pytest

from stream_wkm.core.labels import Labels
from stream_wkm.formats.base import MAX_EVENT_BYTES, Chunk, InputError, Reject
from stream_wkm.formats.reader import open_format
from tests.formats.driver import chunk_of, options_for, read, read_messages

GOOD = b'{"x":1,"y":2}'


@pytest.mark.parametrize(
    ("data", "features"),
    [(GOOD + b"\n", "x,y"), (b"[1,2]\n", None), (b"x;y\r1,5;2\r", "x,y"), (b"1.234,2\n", None)],
)
def test_a_lone_event_comes_out_at_once(data, features):
    assert len(read(data, features, last=False).points) == 1


@pytest.mark.parametrize(("header", "form"), [(b"", b'{"x":1,"y":2,"n":"%b"}'), (b"x,y,n\n", b"1,2,%b")])
def test_the_size_limit_is_exact_however_the_stream_is_cut(header, form):
    fits, too_long = (form % (b"a" * (MAX_EVENT_BYTES - len(form) + extra)) for extra in (2, 3))
    data = header + b"\r\n".join([fits, too_long, form % b""])
    whole = read(data, labels_only=True)
    first = 1 + bool(header)
    assert (whole.lines, whole.faults) == ([first, first + 2], [(first + 1, "too_long")])
    assert too_long.startswith(whole.rejects[0].text)
    end = data.rindex(b"\r")
    assert read(data, labels_only=True, cuts=[end - 1, end, end + 1], restart=True) == whole


def test_an_endless_line_is_refused_at_the_limit_and_not_kept():
    reader = open_format(options_for(), range(3))
    reader.parse(Chunk(GOOD + b"\n"))
    piece, refusals = b"a" * 2**20, []
    tracemalloc.start()
    try:
        for megabytes in range(1, 200):
            refusals += [megabytes for _ in reader.parse(Chunk(piece)).rejects]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert refusals == [MAX_EVENT_BYTES // 2**20 + 1]
    assert peak < 3 * MAX_EVENT_BYTES
    assert reader.parse(Chunk(b"a\n" + GOOD + b"\n")).lines.tolist() == [3]


def test_input_that_is_one_endless_line_stops_the_run():
    with pytest.raises(InputError, match="16 MiB"):
        read(bytes(MAX_EVENT_BYTES + 1), last=False)


def test_each_event_and_reject_maps_to_its_message():
    pretty = json.dumps({"x": 3, "y": 4, "tags": [{"a": 1}]}, indent=0).replace("\n", "\r\n").encode()
    broken = b'{\n "x": 1,\n "in": \n{"x":1,"y":2}\n'
    messages = [GOOD, b'{"x":1,', b'"y":2}', pretty + b"\n", b"", GOOD + b'\n{"x":\n' + GOOD + b"\n", broken]
    reader = open_format(options_for(), range(10))
    batch = reader.parse(chunk_of(messages))
    assert batch.lines.tolist() == [0, 3, 5, 5]
    assert [(reject.line, reject.text) for reject in batch.rejects] == [
        (1, messages[1]),
        (2, messages[2]),
        (5, b'{"x":'),
        (6, broken),
    ]
    output = reader.render(batch, Labels(np.arange(4)))
    assert bytes(output.data[output.ends[0] : output.ends[1]]) == pretty[:-1] + b',"cluster":1}\n'


@pytest.mark.parametrize(
    "message",
    [
        b"\x08\n\x96\n\x01",
        b"\n",
        b" \n5\n\xff",
        b"\xff\x01\n" + GOOD + b"\n",
        b"\0\0\0\0\n" + GOOD,
        b"\ra\rb",
    ],
)
def test_a_binary_message_is_one_reject_with_the_same_bytes(message):
    result = read_messages([GOOD, message, GOOD])
    (reject,) = result.rejects
    assert (result.lines, reject.line, reject.reason, reject.text) == ([0, 2], 1, "malformed", message)
    assert ("schema id 10, " in reject.detail) == ("--schema-registry" in reject.detail) == (message[0] == 0)


def test_what_the_transport_refused_takes_its_place_among_the_rejects():
    refused = Reject(1, "too_long", "too large for the topic", b"...")
    batch = open_format(options_for(), range(3)).parse(chunk_of([b"a", b"", b"b", GOOD], refused=[refused]))
    assert ([reject.text for reject in batch.rejects], batch.lines.tolist()) == ([b"a", b"...", b"b"], [3])


def test_no_event_stops_the_run_if_its_sender_is_answered():
    batch = open_format(options_for(), range(3)).parse(chunk_of([b'{"X":1,"y":2}', GOOD], answered=True))
    assert (batch.rejects[0].reason, batch.lines.tolist()) == ("missing", [1])


def test_a_line_break_within_a_string_of_a_message_is_still_a_fault():
    assert read_messages([b'{\n"x":1,"y":2,"n":"a\nb"}']).faults == [(0, "malformed")]


def test_the_position_of_a_message_is_its_partition_and_offset():
    result = read_messages([b"junk", GOOD], extra_fields=("position",))
    assert json.loads(result.output)["cluster_position"] == "events[0]@1"


def test_no_message_can_stop_a_model_that_has_its_features():
    result = read_messages([b'{"X":1,"y":2}', GOOD], known=["x", "y"])
    assert (result.lines, result.faults) == ([1], [(0, "missing")])
