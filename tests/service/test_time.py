"""Where each event's time comes from."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

from stream_wkm import WeightedKMeans, checkpoint
from tests.support import clusters, jsonl, points

RUN = "run in -k 3 --features x,y --balance exact --checkpoint state"


@pytest.fixture(autouse=True)
def events(workdir):
    Path("in").write_bytes(jsonl(100))


@pytest.mark.parametrize("flag", ["--window", "--half-life"])
def test_a_duration_with_no_source_of_time_is_a_usage_error(cli, flag):
    assert f"error: {flag} is a duration" in cli(f"{RUN} {flag} 8h", code=2).stderr
    cli(f"{RUN} {flag} 5000")


def test_times_reach_the_model_and_the_checkpoint_keeps_their_field(cli):
    X, t = points(2000), np.datetime64("2026-03-28T00:00") + np.arange(2000) * np.timedelta64(2, "m")
    lines = [
        json.dumps({"x": x, "y": y, "at": str(at)}) + "\n" for (x, y), at in zip(X.tolist(), t, strict=True)
    ]
    Path("in").write_text("".join(lines[:900]))
    labels = clusters(cli(f"{RUN} --window 8h --time at --time-zone Europe/London").stdout)
    Path("in").write_text("".join(lines[900:]))
    labels += clusters(cli(RUN).stdout)
    model = WeightedKMeans(n_clusters=3, balance="exact", window="8h", time_zone="Europe/London")
    assert labels == list(model.learn_predict_many(X, t=t))


def test_time_is_read_only_to_learn_under_a_duration(cli):
    assert len(clusters(cli(f"{RUN} --time absent").stdout)) == 100
    cli(f"{RUN} --window 8h --clock arrival")
    assert len(clusters(cli("predict in --checkpoint state --time absent").stdout)) == 100


def test_the_arrival_clock_times_events_now_and_is_kept(cli):
    began = time.time()
    cli(f"{RUN} --window 1h --clock arrival")
    cli(RUN)
    window = checkpoint.load("state").model.status().window
    assert began - 3600 < window.start <= time.time()
    assert "is a duration" in cli(f"{RUN} --clock event", code=2).stderr
