"""The JavaScript in the docs, on the rule that inspect writes."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT, points, require


@pytest.mark.parametrize("balance", ["soft", "exact"])
@pytest.mark.parametrize(
    "flags", ["", "--standardize", "--metric manhattan", "--metric cosine", "--metric haversine"]
)
def test_the_documented_lines_reproduce_predict(cli, flags, balance):
    for name, code in re.findall(r"```js file=(\S+)\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S):
        Path(name).write_text(code)
    for name, seed in (("learnt", 0), ("new", 1)):
        events = ({"lon": 15 * x, "lat": 5 * y} for x, y in points(3000, seed).tolist())
        Path(name).write_text("".join(f"{json.dumps(event)}\n" for event in events))
    roster = "--shares ada=3,ben=1,cy=0,dee=1,eve=2"
    cli(f"run learnt --features lon,lat --checkpoint state {roster} --balance {balance} {flags}")
    Path("model.json").write_text(cli("inspect state --json").stdout)
    theirs = subprocess.check_output([require("node"), "main.mjs"], input=Path("new").read_text(), text=True)
    assert (
        theirs.split() == cli("predict new --checkpoint state --labels-only").stdout.replace('"', "").split()
    )
    assert set(theirs.split()) == {"ada", "ben", "dee", "eve"}


def test_inspect_gives_the_last_window_the_outliers_and_who_is_paused(cli):
    rows = [f"2026-03-01T{n // 600:02}:{n // 10 % 60:02}Z,{x},{y}\n" for n, (x, y) in enumerate(points(1500))]
    Path("in.csv").write_text("".join(["t,x,y\n", *rows, "2026-03-01T02:30Z,-9999,0\n"]))
    settings = "--time t --window 1h --time-zone Europe/Paris --shares ada=1,ben=0,cy=1"
    labels = cli(f"run in.csv --features x,y --checkpoint state --labels-only {settings}").stdout.split()[
        -1501:
    ]
    report, text = json.loads(cli("inspect state --json").stdout), cli("inspect state").stdout
    loads = [labels[600:1200].count(name) / 300 for name in ("ada", "ben", "cy")]
    assert [cluster["window_load"] for cluster in report["clusters"]] == pytest.approx(loads)
    assert (report["version"], report["rule"]["version"], report["outliers"]) == (1, 1, 1)
    assert f"2 closed, the last with 600 events and a highest load of {max(loads):.3f}" in text
    assert "301 events so far from 2026-03-01T03:00:00+01:00 to 2026-03-01T04:00:00+01:00" in text
    assert "ben (paused)" in text
