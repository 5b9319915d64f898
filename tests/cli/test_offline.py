"""fit, predict, inspect and plot."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from stream_wkm import WeightedKMeans, checkpoint
from tests.support import clusters, csv, jsonl, points

FIT = "fit in -k 3 --features x,y --balance exact --checkpoint state"


@pytest.fixture
def fitted(cli):
    Path("in").write_bytes(jsonl(1500) + b"{broken\n")
    Path("more").write_bytes(jsonl(1000, seed=1))
    return cli(FIT)


def test_fit_balances_a_file_and_reports(fitted):
    assert np.bincount(clusters(fitted.stdout)) == pytest.approx([500] * 3, rel=0.01)
    assert re.search(r"converged after \d+ iterations?\nloads from [\d.]+ to [\d.]+ of target", fitted.stderr)
    assert "rejected 1 event (" in fitted.stderr


def test_fit_warns_when_it_runs_out_of_iterations(cli):
    Path("in").write_bytes(csv(60_000) + csv(60_000, seed=1)[4:])
    result = cli("fit in -k 5 --features x,y --max-iter 2 --n-init 2 --extra-fields distance")
    assert "warning: not converged after 2 iterations" in result.stderr
    header, *rows = result.stdout.splitlines()
    assert header == "x,y,cluster,cluster_distance"
    assert [row.rsplit(",", 2)[0] for row in rows] == Path("in").read_text().splitlines()[1:]


def test_added_fields_are_measured_to_the_cluster_of_the_label(cli):
    Path("in").write_text("x\n" + "0\n" * 30 + "10\n" * 10)
    output = cli(
        "fit in -k 2 --features x --balance exact --checkpoint state --extra-fields distance --top 2"
    ).stdout
    rows = np.loadtxt(output.splitlines(), delimiter=",", skiprows=1)
    x, labels, distances, first = rows.T[:4]
    centers = checkpoint.load("state").model.status().centers.ravel()
    assert len(set(labels[x == 0])) == 2
    assert distances == pytest.approx(abs(x - centers[labels.astype(int)]))
    assert first.tolist() == labels.tolist()


def test_fit_keeps_a_least_load_and_says_why_loads_cannot_be_even(cli):
    Path("in").write_bytes(jsonl(900))
    labels = clusters(cli("fit in -k 3 --features x,y --alpha 0 --min-load 0.95").stdout)
    assert np.bincount(labels).min() >= 285
    Path("in").write_text("x,w\n0,100\n1,1\n2,1\n3,1\n")
    assert re.search("warning: .*row", cli("fit in -k 2 --features x --weight w --balance exact").stderr)


def test_fit_warm_starts_the_daemon_as_it_does_the_library(cli, fitted):
    model = WeightedKMeans(n_clusters=3, balance="exact").fit(points(1500))
    expected = model.learn_predict_many(points(1000, seed=1))
    assert clusters(cli("run more --checkpoint state").stdout) == list(expected)


def test_predict_labels_as_the_library_does_and_changes_nothing(cli, fitted):
    before = {path: path.read_bytes() for path in Path("state").iterdir()}
    expected = (
        WeightedKMeans(n_clusters=3, balance="exact").fit(points(1500)).predict_many(points(1000, seed=1))
    )
    assert clusters(cli("predict more --checkpoint state").stdout) == list(expected)
    assert {path: path.read_bytes() for path in Path("state").iterdir()} == before


def test_predict_needs_a_model_but_no_weights(cli):
    Path("in").write_text("x,w\n1,5\n9,2\n")
    Path("more").write_text("x\n8\n")
    assert "pass --checkpoint" in cli("predict more", code=2).stderr
    cli("predict more --checkpoint state", code=3)
    cli("run in -k 2 --features x --weight w --labels low,high --checkpoint state")
    assert cli("predict more --checkpoint state").stdout == "x,cluster\n8,high\n"


def test_inspect_shows_the_same_clusters_as_a_table_and_as_json(cli):
    Path("in").write_bytes(jsonl(1000))
    cli("run in -k 2 --features x,y --checkpoint state --output out --labels", "east,\x1b[2Jwest")
    report = json.loads(cli("inspect state --json").stdout)
    status = checkpoint.load("state").model.status()
    assert [cluster["center"] for cluster in report["clusters"]] == status.centers.tolist()
    assert (report["events"], report["settings"]["n_clusters"]) == (1000, 2)
    table = cli("inspect state").stdout
    assert f"in, byte {len(jsonl(1000)):,}" in table
    for row, name, load in zip(table.splitlines()[-2:], ["east", r"\x1b[2Jwest"], status.loads, strict=True):
        assert (row.split()[0], row.split()[4]) == (name, f"{load:.3f}")


def test_a_checkpoint_with_no_event_can_be_inspected_but_not_used(cli):
    Path("in").write_bytes(b"")
    cli("run in --features x,y --checkpoint state", code=2)
    assert json.loads(cli("inspect state --json").stdout)["events"] == 0
    assert "no event" in cli("plot state", code=3).stderr
    assert "no event" in cli("predict in --checkpoint state", code=3).stderr


def test_plot_writes_the_kind_of_image_that_is_named(cli, fitted):
    cli("plot state -o clusters.png --start-centers")
    assert Path("clusters.png").read_bytes().startswith(b"\x89PNG")
    assert "ends in .png" in cli("plot state -o clusters.doc", code=2).stderr


def test_fit_needs_some_weight(cli):
    Path("in").write_text("x,w\n1,0\n9,1e-300\n")
    assert "every weight is 0, or under" in cli("fit in --features x --weight w", code=2).stderr


@pytest.mark.parametrize(("flag", "spared"), [("--rejects", "out"), ("--output", "bad")])
def test_predict_with_the_config_of_a_run_spares_its_files(cli, flag, spared):
    Path("in").write_bytes(jsonl(50) + b"{broken\n")
    Path("more").write_bytes(jsonl(5, seed=1))
    Path("run.yaml").write_text("features: [x, y]\ncheckpoint: state\noutput: out\nrejects: bad\n")
    cli("run in -c run.yaml")
    before = Path(spared).read_bytes()
    assert f"{spared} belongs to the run" in cli(f"predict more -c run.yaml {flag} mine", code=3).stderr
    assert Path(spared).read_bytes() == before
    Path("out").write_text("something else\n" * 500)
    cli("predict more -c run.yaml --rejects mine")
    assert len(clusters(Path("out").read_text())) == 5


def test_inspect_spells_out_a_label_that_the_terminal_cannot_show(daemon, monkeypatch):
    WeightedKMeans(n_clusters=1, labels=["Łódź"]).save("model.wkm")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert rb"\u0141\xf3d\u017a" in daemon("inspect model.wkm").communicate()[0]
