"""The demo, and the sample files that it writes."""

import re
from pathlib import Path

import numpy as np
import pandas as pd


def test_the_demo_shows_even_loads_even_shifts_and_a_worker_who_joins(cli):
    shown = cli("demo").stdout
    plain, soft, exact = map(float, re.findall(r"highest load ([\d.]+)", shown))
    assert plain > 1.25 > soft > exact
    assert exact <= 1.02

    shifts = [np.array(row.split(), int) for row in re.findall(r"\d\d:00-\d\d:00(.*)", shown)]
    busiest = [jobs.max() / jobs.mean() for jobs in shifts]
    assert max(busiest[3:6] + busiest[7:]) < 1.2 < max(busiest[:3])
    assert [jobs[4] > 0 for jobs in shifts[6:]] == [False, True, True]


def test_the_sample_jobs_are_in_order_and_swing_with_the_hour(cli):
    cli("demo --samples new/folder")
    jobs = pd.read_csv("new/folder/events.csv", parse_dates=["time"])
    assert jobs["time"].is_monotonic_increasing
    by_hour = jobs.groupby(jobs["time"].dt.hour).size()
    assert by_hour.max() > 2 * by_hour.min()
    assert pd.read_json("new/folder/events.jsonl", lines=True)["minutes"].equals(jobs["minutes"])


def test_samples_can_be_written_again_but_replace_no_other_file(cli):
    cli("demo --samples")
    cli("demo --samples")
    Path("events.jsonl").unlink()
    Path("queries.jsonl").write_text("mine")
    assert "queries.jsonl exists" in cli("demo --samples", code=2).stderr
    assert Path("queries.jsonl").read_text() == "mine"
    assert not Path("events.jsonl").exists()
