"""Seeded damage to valid input, judged by the standard library's parsers.

Some seeds run in the interpreter too, which checks every read that the kernels make.
"""

import csv
import io
import json
import math
import random
import re
from contextlib import suppress

import pytest

from stream_wkm.formats.base import InputError
from stream_wkm.formats.framing import Lines
from stream_wkm.formats.json_lines import JsonLines
from stream_wkm.formats.kernels import interpreter
from stream_wkm.times import from_text
from tests.formats.driver import options_for, read, read_messages

SPLINTERS = [
    *(bytes([code]) for code in b'{}[]":,;\\ \t\r\n0189.-+eEu/a\x00\x1f\x7f\x80\xbf\xc2\xff'),
    *rb"null true false NaN \u00e9 \ud83d \u12g4".split(),
    *b"\xc0\xaf \xe0\x9f\xbf \xed\xa0\x80 \xf4\x90\x80\x80".split(),
    *(
        text.encode()
        for text in ("é", "\u0800", "\ud7ff", "😀", "\U0010ffff", '"x":1,', '"cluster":0,', "\r\n")
    ),
]
TEXTS = ["", "plain", 'a "quote"', "back\\slash", "é😀", "two\nlines", "1,2;3", "}", "long " * 15]


@pytest.fixture(params=[*range(16), *range(-4, 0)], ids=lambda seed: f"checked{seed}" if seed < 0 else seed)
def seed(request, monkeypatch):
    if request.param < 0:
        monkeypatch.setattr(interpreter, "ALLOWANCE", math.inf)
    return request.param


def damaged(rng, data):
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
        at = rng.randrange(len(data) + 1)
        data = (
            data[:at] + rng.choice([b"", rng.choice(SPLINTERS)]) + data[at + rng.choice([0, 0, 1, 1, 99]) :]
        )
    return data


def number(rng):
    return rng.choice([rng.randint(-99, 99), rng.gauss(0, 1), round(rng.random(), 3), rng.random() * 1e-9])


def json_value(rng, depth=0):
    kind = rng.randrange(5 if depth < 3 else 3)
    if kind < 3:
        return [number(rng), rng.choice(TEXTS), rng.choice([None, True, False])][kind]
    items = [json_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if kind == 3 else {rng.choice([*TEXTS, "x", "v"]): item for item in items}


def json_event(rng, indent=None):
    fields = [("x", number(rng)), ("g", {"v": [number(rng), number(rng)], "x": json_value(rng)})]
    fields += [(rng.choice(TEXTS), json_value(rng)) for _ in range(rng.randrange(3))]
    rng.shuffle(fields)
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    return json.dumps(
        dict(fields), separators=separators, ensure_ascii=rng.random() < 0.5, indent=indent
    ).encode()


def strict_json(data):
    return json.loads(data.decode(), parse_int=float, parse_constant=int)  # int refuses NaN and Infinity


def expected_point(line):
    """The point of a line by the standard library, or None."""
    try:
        event = strict_json(line)
        point = [event["x"], *event["g"]["v"]]
    except ValueError, KeyError, TypeError:
        return None
    usable = len(point) == 3 and all(type(value) is float for value in point) and "cluster" not in event
    return point if usable else None


def cuts(rng, data):
    return [rng.randrange(len(data) + 1) for _ in range(rng.choice([3, 60]))]


def test_json_is_accepted_exactly_when_the_standard_library_accepts_it(seed):
    rng = random.Random(seed)
    data = b"\n".join([json_event(rng), *(damaged(rng, json_event(rng)) for _ in range(500))])
    result = read(data, "x,g.v")
    lines = {i: line for i, line in enumerate(data.splitlines(), 1) if line.strip(b" \t")}
    assert sorted(result.lines + [reject.line for reject in result.rejects]) == list(lines)
    for line, point, output in zip(result.lines, result.points, result.output.splitlines(), strict=True):
        assert point == expected_point(lines[line])
        assert strict_json(output) == strict_json(lines[line]) | {"cluster": strict_json(output)["cluster"]}
    for reject in result.rejects:
        assert reject.text == lines[reject.line].lstrip(b" \t")
        assert reject.detail.isprintable()
        assert expected_point(reject.text) is None or "twice" in reject.detail
    assert read(data, "x,g.v", cuts=cuts(rng, data), restart=seed % 2) == result


def test_a_bad_message_never_touches_its_neighbours(seed):
    rng = random.Random(seed)
    messages = [damaged(rng, json_event(rng, rng.choice([None, 0, 2]))) for _ in range(100)]
    known = ["x", "g.v[0]", "g.v[1]"]
    result = read_messages(messages, "x,g.v", known)
    points = dict(zip(result.lines, result.points, strict=True))
    rejected = {reject.line: reject for reject in result.rejects}
    for i, message in enumerate(messages):
        assert i in points or i in rejected or not message.strip()
        if i in rejected:
            assert rejected[i].text.strip() in message
        if point := expected_point(message):
            assert points.get(i) == point or "twice" in rejected[i].detail


def csv_table(rng, delimiter, mark, rows):
    out = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"]))
    points = [[0.5, 1], *([number(rng), number(rng)] for _ in range(rows))]
    for point in points:
        x, y = (str(value).replace(".", mark) for value in point)
        writer.writerow([rng.choice(TEXTS), x, rng.choice(TEXTS), y])
    return delimiter.join("axby").encode() + b"\n", out.getvalue().encode(), points


def csv_rows(data, delimiter):
    text = io.StringIO(data.decode("latin-1"), newline="")
    return list(csv.reader(text, delimiter=delimiter, skipinitialspace=True))


def test_what_the_standard_library_writes_is_read_in_full(seed):
    rng = random.Random(seed)
    delimiter = rng.choice(",;\t")
    header, body, points = csv_table(rng, delimiter, rng.choice(".,"), 200)
    result = read(header + body, cuts=cuts(rng, body))
    assert (result.points, result.rejects) == (points, [])
    assert [row[:-1] for row in csv_rows(result.output, delimiter)] == csv_rows(header + body, delimiter)


def test_every_line_of_damaged_csv_is_accounted_for(seed):
    rng = random.Random(seed)
    delimiter, mark = rng.choice(",;\t"), rng.choice(".,")
    header, body, _ = csv_table(rng, delimiter, mark, 300)
    data = header + body[:200] + b"".join(damaged(rng, line) for line in body[200:].splitlines(keepends=True))
    result = read(data)
    rows = csv_rows(result.output, delimiter)[1:]
    spans = [(reject.line, reject.text.decode("latin-1")) for reject in result.rejects]
    for line, point, row in zip(result.lines, result.points, rows, strict=True):
        assert len(row) == 5
        if all(re.fullmatch(rf"-?\d+([{mark}]\d+)?(e-\d+)?", row[i]) for i in (1, 3)):
            assert point == [float(row[i].replace(mark, ".")) for i in (1, 3)]
        spans.append((line, " ".join(row)))
    covered = [line + i for line, text in spans for i in range(len(re.split(r"\r\n?|\n", text)))]
    filled = {i for i, line in enumerate(data.splitlines(), 1) if line.strip(delimiter.encode() + b' "')}
    assert len(covered) == len(set(covered))
    assert filled - {1} <= set(covered)
    assert read(data, cuts=cuts(rng, data), restart=seed % 2) == result


def outcome(data, **options):
    try:
        return read(data, **options)
    except InputError as error:
        return str(error)


def test_decisions_at_the_start_do_not_depend_on_cuts_or_restarts(seed):
    rng = random.Random(seed)
    pieces = [
        "x,y",
        "x;y",
        "X\ty",
        "Title",
        "",
        "1,2",
        "1;2",
        "1,234;2",
        "1.234;5",
        "2,5;1",
        "1.234\t2",
        '"a',
        'b"',
    ]
    pieces += ['{"x":1,"y":2}', '{"x":[1,2],"y":3}', '{"y":null}', "[1,2]", "[1]", '["a"]', "5", "\ufeffx,y"]
    for _ in range(15):
        lines = [rng.choice(pieces) + rng.choice(["\n", "\r\n", "\r"]) for _ in range(rng.randrange(7))]
        data = damaged(rng, "".join(lines).encode())
        options = {
            "features": rng.choice(["x,y", "x,y", "x", None, "0,1"]),
            "weight": rng.choice([None, None, None, "y", "1"]),
            "missing": rng.choice(["reject", "ignore"]),
            "header": rng.choice([None, None, True, False]),
            "format": rng.choice(["auto", "auto", "csv", "jsonl"]),
            "extra_fields": ("distance",),
        }
        whole = outcome(data, **options)
        assert outcome(data, cuts=range(len(data)), restart=seed % 2, **options) == whole, (data, options)


TIMES = [
    b"2024-02-29T23:59:59.123456789+05:30",
    b"2024-1-5 9:05",
    b"1999-12-31",
    b"1720188300.5",
    b"2024-07-05 10:00:00Z",
]


def test_the_time_scanner_agrees_with_the_rules_in_python(seed):
    rng = random.Random(seed)
    texts = [damaged(rng, rng.choice(TIMES)).decode("latin-1") for _ in range(300)]
    data = "\n".join(json.dumps({"x": 1, "t": text}) for text in ["1970-01-02", *texts])
    expected = [23 * 3600 * 10**6]
    for text in texts:
        with suppress(ValueError):
            expected.append(from_text(text, "Europe/Berlin"))
    assert read(data, "x", time="t", zone="Europe/Berlin").times == expected


def shaped_input(rng):
    """Damaged documents, envelopes, Features and vectors in cells, with the options that read them."""
    if rng.random() < 0.3:
        cells = [f'"[{number(rng)}, {number(rng)}]"', f"({number(rng)} {number(rng)})", "[]", ""]
        rows = (damaged(rng, rng.choice(cells).encode() + b"," + rng.choice(TIMES)) for _ in range(20))
        return b"\n".join([b"v,t", b"[1 2],0", *rows]), {"features": "v", "time": "t"}
    forms = [
        b"%b",
        b'{"schema":{"fields":[]},"payload":%b}',
        b'{"type":"Feature","geometry":0,"properties":%b,"x":1}',
    ]
    events = [rng.choice(forms) % json_event(rng) for _ in range(8)]
    options = {"features": "x", "label_field": rng.choice(["cluster", "g.zone"])}
    if rng.random() < 0.5:
        return b"\n".join([b'{"x":1}', *(damaged(rng, event) for event in events)]), options
    return damaged(rng, b"[%b]" % b",\n".join(events)), options


def test_the_interpreter_and_the_compiled_kernels_agree_on_damaged_input(seed, monkeypatch):
    rng = random.Random(seed)
    for _ in range(4):
        data, options = shaped_input(rng)
        monkeypatch.setattr(interpreter, "ALLOWANCE", math.inf)
        checked = outcome(data, **options)
        monkeypatch.setattr(interpreter, "ALLOWANCE", 0)
        assert outcome(data, **options) == checked
        if not isinstance(checked, str) and data.startswith(b'{"x":1}'):
            assert len(list(map(strict_json, checked.output.splitlines()))) == len(checked.points)
        elif not isinstance(checked, str) and data.startswith(b"[{"):
            assert len(strict_json(checked.output)) == len(checked.points)


def test_the_interpreter_notices_a_read_past_the_end(monkeypatch):
    monkeypatch.setattr(interpreter, "ALLOWANCE", math.inf)
    with pytest.raises(IndexError):
        JsonLines(options_for("x"), ["x"], {}, None, stream=False).read(Lines(b'{"x":1}\n', 0, 8, 1, True))
