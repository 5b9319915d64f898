"""Run every path that has kernels of its own, so that numba's cache holds them all."""

import itertools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from stream_wkm.cli import main
from stream_wkm.core.params import BALANCES, METRICS
from stream_wkm.formats.kernels import interpreter

interpreter.ALLOWANCE = 0  # or small inputs would compile nothing
EVENTS = 12_000  # enough to reach the refits that follow the start


def label(*arguments: str) -> None:
    if main([*arguments, "--quiet", "--output", os.devnull]):
        sys.exit(f"failed: stream-wkm {' '.join(arguments)}")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    points = np.random.default_rng(0).uniform(-80, 80, (EVENTS, 256)).round(3)
    np.savetxt("narrow.csv", points[:, :2], "%g", ",", header="a,b", comments="")
    Path("narrow.jsonl").write_text("".join(f'{{"a":{a},"b":{b}}}\n' for a, b in points[:, :2]))
    Path("wide.jsonl").write_text("".join(f'{{"v":{row}}}\n' for row in points.tolist()))
    inputs = {"narrow.csv": "a,b", "narrow.jsonl": "a,b", "wide.jsonl": "v"}
    extras = ("--extra-fields", "distance,margin,outlier,position")
    for (name, features), metric, balance in itertools.product(inputs.items(), METRICS, BALANCES):
        if metric != "haversine" or features == "a,b":
            settings = (name, "-k", "64", "--features", features, "--metric", metric, "--balance", balance)
            label("run", *settings, "--checkpoint", state := tempfile.mkdtemp(dir="."))
            label("run", *settings, *extras, "--max-load", "1.1", "--missing", "ignore", "--window", "999")
            label("predict", name, "--checkpoint", state, "--labels-only")
            label("predict", name, "--checkpoint", state, "--top", "3")
            label("fit", *settings, "--tol", "0.1")
    event = '{"at":"2026-01-01T00:00Z","p":{"a":1,"b":2}}'
    Path("one.jsonl").write_text(event)
    Path("one.json").write_text(f"[{event}]")
    for name in ("one.jsonl", "one.json"):
        label(
            "run", name, "--features", "p.a,p.b", "--time", "at", "--window", "1h", "--label-field", "p.zone"
        )
