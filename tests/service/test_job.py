"""A command's settings against those of its checkpoint."""

import json
from pathlib import Path

import numpy as np
import pytest

from stream_wkm import WeightedKMeans, checkpoint
from tests.support import clusters, jsonl, points


@pytest.fixture(autouse=True)
def state(cli):
    Path("a.jsonl").write_bytes(jsonl(1000))
    cli("run a.jsonl -k 3 --features x,y --balance exact --checkpoint state")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-k 12", "has 3 clusters but -k is 12; pass -k 3 or use a new folder"),
        ("--metric cosine", "has metric euclidean but --metric is cosine"),
        ("--standardize", "without --standardize"),
        ("--features y,x", 'has features "x", "y" but this run has "y", "x"'),
        ("--features x", 'has features "x", "y" but this run has "x";'),
    ],
)
def test_a_setting_that_cannot_apply_is_refused_by_name(cli, flags, message):
    assert message in cli(f"run a.jsonl --checkpoint state {flags}", code=3).stderr
    assert checkpoint.load("state").model.events == 1000


def test_other_settings_take_effect_and_the_rest_carry_over(cli):
    log = cli("run a.jsonl --checkpoint state --alpha 1 --beta 0.5 --half-life none").stderr
    params = checkpoint.load("state").model.params
    assert (params.alpha, params.beta, params.half_life) == (1, 0.5, None)
    assert (params.n_clusters, params.balance) == (3, "exact")
    assert "alpha changes from 3.0 to 1.0" in log
    assert "balance stays exact" in log


def test_a_model_is_resized_when_told_and_its_numbers_keep_their_meaning(cli):
    assert "or add --resize" in cli("run a.jsonl --checkpoint state -k 4", code=3).stderr
    before = clusters(cli("predict a.jsonl --checkpoint state").stdout)
    after = clusters(cli("run a.jsonl --checkpoint state -k 4 --resize").stdout)
    assert set(after) == {0, 1, 2, 3}
    assert sum(old == new for old, new in zip(before, after, strict=True)) > 500
    assert set(clusters(cli("run a.jsonl --checkpoint state -k 2 --resize").stdout)) == {0, 1}


def test_the_best_labels_and_the_outlier_mark_are_the_librarys(cli):
    Path("b.jsonl").write_bytes(jsonl(50, seed=1) + b'{"x":-9999,"y":0}\n')
    ranks = WeightedKMeans.load("state").rank_many(np.vstack([points(50, seed=1), [-9999, 0]]), 2)
    for command in ("predict", "run"):
        output = cli(f"{command} b.jsonl --checkpoint state --top 2 --extra-fields outlier").stdout
        events = [json.loads(line) for line in output.splitlines()]
        assert [event["cluster_outlier"] for event in events] == [False] * 50 + [True]
        assert [event["cluster_top"][0] for event in events] == clusters(output)
        if command == "predict":
            assert [event["cluster_top"] for event in events] == np.asarray(ranks).tolist()


def test_a_failed_first_run_pins_no_settings(cli):
    cli("run a.jsonl -k 5 --features x,why --checkpoint new -o out.jsonl", code=2)
    cli("run a.jsonl -k 4 --features x,y --checkpoint new -o out.jsonl")
    assert set(clusters(Path("out.jsonl").read_bytes())) == {0, 1, 2, 3}


def test_a_model_saved_from_python_starts_the_daemon_once(cli):
    model = WeightedKMeans(n_clusters=4)
    model.learn_many(points(700, seed=5))
    model.save("model.wkm")
    command = "run a.jsonl --features x,y --start-from model.wkm --checkpoint new"
    for _ in range(2):
        assert clusters(cli(command).stdout) == list(model.learn_predict_many(points(1000)))
    assert "pass --start-from model.wkm" in cli("run a.jsonl --checkpoint model.wkm", code=3).stderr


def test_a_model_saved_from_python_supplies_its_features_and_refuses_others(cli):
    model = WeightedKMeans(n_clusters=4)
    for x, y in points(50):
        model.learn_one({"x": x, "y": y})
    model.save("model.wkm")
    command = "predict a.jsonl --checkpoint model.wkm"
    assert clusters(cli(command).stdout) == [model.predict_one({"x": x, "y": y}) for x, y in points(1000)]
    assert 'has features "x", "y" but' in cli(f"{command} --features y,x", code=3).stderr
