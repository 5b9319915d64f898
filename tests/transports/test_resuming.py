"""From a file to a file: crashes, full disks, and outputs that are not ours."""

import gzip
import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest

from stream_wkm import checkpoint
from tests.support import csv, eventually, jsonl

SETTINGS = "-k 5 --features x,y"
RUN = f"run in {SETTINGS} --checkpoint state --output out --rejects bad"
IN, OUT, BAD = Path("in"), Path("out"), Path("bad")


def unbroken(cli, *more):
    cli(f"run in {SETTINGS} --output whole --rejects whole-bad", *more)
    return Path("whole").read_bytes(), Path("whole-bad").read_bytes()


def written():
    return OUT.read_bytes(), BAD.read_bytes()


def test_repeated_kills_leave_the_bytes_of_an_unbroken_run(cli, daemon):
    IN.write_bytes((jsonl(20_000) + b"{broken\n") * 60)
    expected = unbroken(cli)
    rng = random.Random(0)
    for size in [1, *sorted(rng.sample(range(len(expected[0]) * 2 // 3), 5))]:
        before = OUT.stat().st_mtime_ns if OUT.exists() else 0
        process = daemon(RUN, "--checkpoint-interval", rng.choice(["0", "0.01", "0.03"]))

        def has_got_there(size=size, before=before):
            return OUT.exists() and OUT.stat().st_mtime_ns > before and OUT.stat().st_size >= size

        eventually(has_got_there, pause=0.001)
        time.sleep(rng.uniform(0, 0.005))
        process.kill()
        assert process.wait() == -signal.SIGKILL, process.log
    assert "resuming in at byte" in cli(RUN).stderr
    assert written() == expected
    assert checkpoint.load("state").model.events == 1_200_000


@pytest.mark.parametrize(("limit", "victim"), [(3_000_000, "out"), (500, "state/")])
def test_a_full_disk_is_named_and_loses_nothing(cli, daemon, limit, victim):
    IN.write_bytes(jsonl(20_000) * 8)
    expected = unbroken(cli)
    process = daemon(
        f"{RUN} --checkpoint-interval 0",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert process.wait() == 1
    assert f"error: cannot write {victim}" in process.log
    assert "make room" in process.log
    cli(RUN)
    assert written() == expected


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("events", [jsonl, csv])
def test_a_file_that_grew_is_read_on_from_where_it_ended(cli, events, pack):
    lines = events(900).splitlines(keepends=True)
    lines[100] = lines[700] = b"{broken\n"
    IN.write_bytes(pack(b"".join(lines[:400])))
    cli(RUN)
    IN.write_bytes(pack(b"".join(lines)))
    for _ in range(2):
        cli(RUN)
        assert written() == unbroken(cli)
        assert checkpoint.load("state").model.events == 898


def test_a_truncated_checkpoint_falls_back_loudly_and_loses_nothing(cli):
    IN.write_bytes(jsonl(20_000) * 8)
    cli(f"{RUN} --checkpoint-interval 0")
    os.truncate(checkpoint.load("state").path, 1000)
    assert "falling back to the previous one" in cli(RUN).stderr
    assert written() == unbroken(cli)
    for path in Path("state").glob("*.wkm"):
        os.truncate(path, 1000)
    assert "cut short or damaged" in cli(RUN, code=3).stderr
    assert written() == unbroken(cli)


@pytest.mark.parametrize(
    "change",
    [lambda ours: b"theirs\n", lambda ours: ours + b"a note\n", lambda ours: ours[:900] + b"#" + ours[901:]],
    ids=["replaced", "added to", "edited"],
)
def test_an_output_that_is_not_provably_ours_is_left_alone(cli, change):
    IN.write_bytes(jsonl(500))
    cli(RUN)
    OUT.write_bytes(theirs := change(OUT.read_bytes()))
    assert "left alone" in cli(RUN, code=3).stderr
    assert OUT.read_bytes() == theirs


def test_a_new_checkpoint_does_not_adopt_an_old_output(cli):
    IN.write_bytes(jsonl(500))
    OUT.write_bytes(b"theirs\n")
    cli(RUN, code=3)
    assert OUT.read_bytes() == b"theirs\n"


@pytest.mark.parametrize("events", [jsonl, csv])
def test_on_a_different_file_the_model_carries_on_and_the_output_grows(cli, events):
    for seed in (1, 2):
        IN.write_bytes(events(500, seed))
        log = cli(RUN).stderr
    assert "from its start" in log
    IN.write_bytes(events(500, 1) + events(500, 2).removeprefix(b"x,y\n"))
    assert written() == unbroken(cli)


def test_input_that_was_all_rejected_is_read_again_once_the_settings_are_right(cli):
    IN.write_text("x,y\n1,\n2,\n")
    cli(RUN, code=2)
    cli(RUN, code=2)
    cli(f"{RUN} --missing ignore")
    assert OUT.read_text() == "x,y,cluster\n1,,0\n2,,1\n"


def test_a_deleted_output_is_written_whole_again(cli):
    IN.write_bytes(jsonl(500))
    cli(RUN)
    OUT.unlink()
    cli(RUN)
    assert len(OUT.read_bytes().splitlines()) == 500


def test_labels_from_standard_input_outlive_a_crash_but_a_torn_line_does_not(daemon):
    command = f"run {SETTINGS} --checkpoint state --output out"
    process = daemon(command)
    process.send(jsonl(10))
    eventually(lambda: OUT.exists() and OUT.read_bytes().count(b"\n") == 10)
    process.kill()
    process.wait()
    before = OUT.read_bytes()
    OUT.write_bytes(before + b'{"x":1,')
    daemon(command).communicate(b'{"x":7,"y":7}\n')
    assert OUT.read_bytes() == before + b'{"x":7,"y":7,"cluster":0}\n'


@pytest.mark.parametrize("flags", ["--label-field zone", "--extra-fields distance", "--labels-only"])
def test_an_output_is_not_continued_with_other_columns(cli, flags):
    lines = csv(20).splitlines(keepends=True)
    IN.write_bytes(b"".join(lines[:10]))
    cli(f"{RUN} {flags}")
    IN.write_bytes(b"".join(lines))
    assert f"{flags}, but this run has --label-field cluster;" in cli(RUN, code=3).stderr
    cli(f"{RUN} {flags}")
    assert written() == unbroken(cli, *flags.split())


@pytest.mark.parametrize(("rest", "split"), [(b".75\n3,4\n", True), (b"\n3,4\n", False)])
def test_a_line_that_two_runs_split_between_them_is_pointed_out(cli, rest, split):
    IN.write_bytes(start := b"x,y\n1,2")
    cli(RUN)
    cli(RUN)
    IN.write_bytes(start + rest)
    assert ("the line across byte 7 is read as two events" in cli(RUN).stderr) == split


def test_a_json_array_is_resumed_but_never_added_to(cli):
    command = "run in.json -k 1 --features x --checkpoint state -o out.json"
    whole = '[\n{"x":1},\n{"x":2},\n{"x":3}\n]\n'
    Path("in.json").write_text(whole[:-8])
    assert "cut short" in cli(command, code=2).stderr
    Path("in.json").write_text(whole)
    cli(command)
    Path("in.json").write_text('[\n{"x":4}]')
    assert "choose another --output" in cli(command, code=1).stderr
    assert Path("out.json").read_text() == whole.replace("}", ',"cluster":0}')
