"""Changing a daemon's settings while it runs, and previewing a change."""

import json
import signal
from collections import Counter
from pathlib import Path

from stream_wkm import WeightedKMeans, checkpoint
from tests.support import clusters, eventually, jsonl, points, post

BASE = "features: [x, y]\nbalance: exact\ncheckpoint: state\ncheckpoint_interval: 1000\n"
CONFIG = Path("c.yaml")


def reload(process, text):
    """Return whether the daemon applied it."""

    def counts():
        metrics = process.metrics()
        return metrics["reloads_total", "applied"], metrics["reloads_total", "refused"]

    before = counts()
    CONFIG.write_text(text)
    process.send_signal(signal.SIGHUP)
    eventually(lambda: counts() != before)
    return counts()[0] > before[0]


def test_a_reload_changes_the_roster_between_two_events_and_commits_it(daemon):
    CONFIG.write_text(BASE + "shares: {ada: 1, ben: 1, cy: 1}")
    process = daemon("run -c c.yaml --metrics-port 0 --output out")
    model = WeightedKMeans(balance="exact", shares={"ada": 1, "ben": 1, "cy": 1})
    expected = list(model.learn_predict_many(points(3000)))
    process.send(jsonl(3000))
    eventually(lambda: process.metrics()["events_total",] == 3000)

    for faulty, cause in (
        ("shares: {ada: 1", "not valid YAML"),
        ("shares: {ada: -1, ben: 1}", "c.yaml, line 5: shares"),
        ("shares: {eve: 1}\nmetric: cosine", "metric is cosine, but the model has euclidean"),
        ("shares: {eve: 1}\nlabel_field: worker", "label_field can change only at a restart"),
        ("shares: {eve: 1}\nwindow: 8h", "needs each event's time"),
    ):
        assert not reload(process, BASE + faulty)
        assert cause in process.log.splitlines()[-1]

    assert reload(process, BASE + "shares: {ada: 1, ben: 0, dee: 2}")
    eventually(lambda: "dee" in checkpoint.load("state").model.names)
    model.shares = {"ada": 1, "ben": 0, "dee": 2}
    expected += list(model.learn_predict_many(points(3000, seed=1)))
    process.communicate(jsonl(3000, seed=1))
    assert clusters(Path("out").read_text()) == expected
    assert set(expected[3000:]) == {"ada", "dee"}


def test_a_reload_resizes_only_when_told_and_can_bring_in_time_and_a_new_token(daemon):
    base = BASE + "listen: 0\ntoken_file: token\ntime: at\n"
    CONFIG.write_text(base + "k: 3")
    Path("token").write_text("old")
    process = daemon("run -c c.yaml --alpha 2")

    def ask(body, token):
        return post(f"{process.url}/label", body, {"Authorization": f"Bearer {token}"})

    assert set(clusters(ask(jsonl(2000), "old")[1])) == {0, 1, 2}
    Path("token").write_text("new")
    assert not reload(process, base + "k: 4")
    assert "add `resize: true`" in process.log
    assert ask(jsonl(1), "new")[0] == 401

    assert reload(process, base + "k: 4\nresize: true\nalpha: 1")
    assert "alpha changed in the file, but --alpha wins" in process.log
    assert ask(jsonl(1), "old")[0] == 401
    assert set(clusters(ask(jsonl(2000), "new")[1])) == {0, 1, 2, 3}

    assert reload(process, base + "window: 8h")
    timed, untimed = map(
        json.loads, ask(b'{"x":1,"y":1,"at":"2026-01-01 09:00"}\n{"x":1,"y":1}', "new")[1].splitlines()
    )
    assert ("cluster" in timed, untimed["reason"]) == (True, "missing")


def test_without_a_config_file_sighup_is_survived(daemon):
    process = daemon("run --features x,y --metrics-port 0")
    assert not reload(process, "")
    assert "no config file" in process.log
    assert len(process.communicate(jsonl(5))[0].splitlines()) == 5


def test_a_preview_tells_what_a_restart_then_moves_and_changes_nothing(cli):
    Path("in").write_bytes(jsonl(8000))
    Path("one").write_bytes(jsonl(1))
    cli("run in --features x,y --balance exact --shares a=1,b=1,c=1 --checkpoint state")
    before = clusters(cli("predict in --checkpoint state").stdout)
    report = json.loads(cli("preview state --shares a=1,b=1,c=1,d=1 --json").stdout)
    assert f"{report['total']:.2%} of the weight" in cli("preview state --shares a=1,b=1,c=1,d=1").stdout
    assert cli("preview state --shares a=1,b=1,c=1").stdout == "0.00% of the weight would move\n"
    assert clusters(cli("predict in --checkpoint state").stdout) == before

    cli("run one --shares a=1,b=1,c=1,d=1 --checkpoint state")
    moved = Counter(zip(before, clusters(cli("predict in --checkpoint state").stdout), strict=True))
    assert report["total"] > 0.2
    for flow in report["flows"]:
        assert abs(moved[flow["from"], flow["to"]] / 8000 - flow["weight"]) < 0.04
