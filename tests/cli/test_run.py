import base64
import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_wkm import WeightedKMeans
from tests.support import clusters, jsonl, points

RUN = "run in -k 3 --features x,y"
IN = Path("in")


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    params=st.fixed_dictionaries(
        {
            "n_clusters": st.integers(1, 9),
            "batch_size": st.sampled_from([1, 7, 256]),
            "seed": st.integers(0, 9),
        },
        optional={
            "balance": st.just("exact"),
            "max_load": st.just(1.2),
            "metric": st.sampled_from(["haversine", "cosine", "manhattan"]),
        },
    ),
    cut=st.integers(1, 2999),
    as_csv=st.booleans(),
)
def test_labels_are_the_librarys_across_a_restart_at_any_point(cli, tmp_path_factory, params, cut, as_csv):
    X, w = points(3000), np.random.default_rng(1).integers(0, 5, 3000)
    header, row = ("x,y,w\n", "%r,%r,%d\n") if as_csv else ("", '{"x":%r,"y":%r,"w":%d}\n')
    lines = [row % (*point, weight) for point, weight in zip(X.tolist(), w, strict=True)]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in params.items()]
    state, labels = str(tmp_path_factory.mktemp("state")), []
    for part in (lines[:cut], lines[cut:]):
        IN.write_text(header + "".join(part))
        output = cli("run in --features x,y --weight w --checkpoint", state, *flags).stdout
        labels += [int(line.split(",")[-1]) for line in output.split()[1:]] if as_csv else clusters(output)
    assert labels == list(WeightedKMeans(**params).learn_predict_many(X, w))


def test_a_bad_event_is_logged_whole_and_changes_nothing(cli):
    good = jsonl(600).splitlines(keepends=True)
    IN.write_bytes(b"".join(good))
    expected = cli(RUN).stdout
    bad = [b'{"x":"n/a","y":1}', b'{"x":1e308,"y":1}', b"\x1b[2J\xff", b'{"x":1,"y":1,"cluster":9}']
    IN.write_bytes(b"".join(good[:300]) + b"\n".join(bad) + b"\n" + b"".join(good[300:]))
    result = cli(f"{RUN} --rejects bad --quiet")
    assert result.stdout == expected
    assert result.stderr.startswith("warning: rejected 4 events (")
    records = [json.loads(line) for line in Path("bad").read_text().splitlines()]
    assert [record["line"] for record in records] == [301, 302, 303, 304]
    assert [base64.b64decode(r["base64"]) if "base64" in r else r["text"].encode() for r in records] == bad
    assert Path("bad").read_text() in cli(RUN).stderr


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("-k 0", 2, "error: -k is 0, expected a whole number from 1"),
        ("--half-life soon", 2, "error: --half-life is 'soon', expected a number"),
        ("--shares 1,2", 2, "error: --shares has 2 entries but there are 3 clusters"),
        ("-c absent.yaml", 2, "cannot read config file absent.yaml"),
        ("--output in", 2, "in is also the input"),
        ("--output a --rejects ./a", 2, "name two files"),
        ("--output a.gz", 2, "would not be compressed"),
        ("--output absent/a", 2, "cannot write --output absent/a"),
        ("--input-topic events", 2, "--input-topic needs --brokers"),
        ("--brokers 127.0.0.1:1", 2, "do not go together"),
        ("--output /dev/full", 1, "cannot write /dev/full: No space left on device"),
        ("--start-from in", 3, "in is not a stream-wkm checkpoint"),
    ],
)
def test_an_error_says_what_is_wrong_and_has_its_exit_code(cli, flags, code, message):
    IN.write_bytes(jsonl(10))
    assert message in cli(f"{RUN} {flags}", code=code).stderr
    assert IN.read_bytes() == jsonl(10)


@pytest.mark.parametrize("content", [b"", b"x,y\n", b'{"x":1e308,"y":1}\n'])
def test_input_with_no_usable_event_is_an_error(cli, content):
    IN.write_bytes(content)
    assert "no usable event" in cli(RUN, code=2).stderr


def test_an_output_is_replaced_only_once_there_is_something_to_write(cli):
    IN.write_bytes(jsonl(10))
    Path("out").write_text("precious\n" * 1000)
    cli("run in --features x,why --output out", code=2)
    assert Path("out").read_text() == "precious\n" * 1000
    assert cli(f"{RUN} --output out").stdout == ""
    assert Path("out").read_text() == cli(RUN).stdout


def test_an_error_names_the_variable_or_line_that_set_the_value(cli, monkeypatch):
    IN.write_bytes(jsonl(10))
    Path("c.yaml").write_text("k: 3\nbeta: 7")
    assert "c.yaml, line 2: beta is 7.0" in cli(f"{RUN} -c c.yaml", code=2).stderr
    monkeypatch.setenv("STREAM_WKM_BETA", "8")
    assert "STREAM_WKM_BETA is 8.0" in cli(f"{RUN} -c c.yaml", code=2).stderr


def test_a_mistyped_flag_gets_a_suggestion(cli, capfd):
    with pytest.raises(SystemExit, match="2"):
        cli("run --halflife 5")
    assert "did you mean --half-life?" in capfd.readouterr().err


def test_a_mistyped_command_gets_a_suggestion(cli, capfd):
    with pytest.raises(SystemExit, match="2"):
        cli("perdict")
    assert "maybe you meant 'predict'?" in capfd.readouterr().err


def test_logs_carry_the_run_name_as_text(cli):
    IN.write_bytes(jsonl(10))
    name = "a\x1b[2J\nb"
    assert cli(f"{RUN} --name", name).stderr.startswith(r"[a\x1b[2J\nb] labelled 10 events")
    log = cli(f"{RUN} --log-format json --verbose --checkpoint state --name", name).stderr
    entries = [json.loads(line) for line in log.splitlines()]
    assert [(entry["level"], entry["run"]) for entry in entries] == [("debug", name), ("info", name)]
    assert cli(f"{RUN} --quiet").stderr == ""


@pytest.mark.parametrize(("command", "title"), [("run", b"in:"), ("fit", b"fitting:")])
def test_a_terminal_shows_a_progress_bar(daemon, command, title):
    IN.write_bytes(jsonl(1000))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    assert daemon(f"{command} in --features x,y --output out", stderr=terminal).wait() == 0
    os.close(terminal)
    with open(screen, "rb", buffering=0) as file:
        assert title + b"   0%|" in file.read(1 << 16)


def test_help_loads_nothing_heavy_and_the_daemon_no_data_science_stack(workdir):
    def imports(command):
        arguments = [sys.executable, "-X", "importtime", "-m", "stream_wkm", *command.split()]
        log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    IN.write_bytes(jsonl(10))
    assert imports("run --help").isdisjoint({"numpy", "numba", "yaml"})
    assert imports(RUN) & {"numba", "river", "pandas", "sklearn", "kafka", "aiohttp"} == {"numba"}
