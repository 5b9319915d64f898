"""predict --follow."""

import json
import logging
import threading
from contextlib import closing
from pathlib import Path

import pytest

from stream_wkm import WeightedKMeans
from stream_wkm.service import follow
from stream_wkm.service.follow import Follower, SavedModels
from stream_wkm.service.job import Job, Plan
from tests.support import clusters, eventually, fetch, jsonl, points, post


def save(path, seed=0, labels=None, d=2):
    model = WeightedKMeans(n_clusters=3, seed=seed, labels=labels)
    model.learn_many(points(500, seed)[:, :d])
    model.save(path)
    return model


def test_a_reader_waits_for_a_model_and_then_keeps_up_with_the_learner(daemon, cli):
    reader = daemon("predict --checkpoint state --follow --listen 0")
    url = reader.url
    eventually(lambda: "waiting for a model in state" in reader.log)
    assert [fetch(f"{url}/readyz")[0], post(f"{url}/label", jsonl(1))[0]] == [503, 503]
    Path("probe").write_bytes(jsonl(200, seed=9))
    for seed, labels in ((1, "a,b,c"), (2, "d,e,f")):
        Path("in").write_bytes(jsonl(500, seed))
        cli(f"run in -k 3 --features x,y --checkpoint state --labels {labels}")
        expected = cli("predict probe --checkpoint state").stdout
        eventually(lambda: post(f"{url}/label", jsonl(200, seed=9))[1] == expected)  # noqa: B023
    assert set(clusters(expected)) == set("def")
    assert reader.metrics()["followed_models_total",] == 1
    assert json.loads(fetch(f"{url}/live.json")[1])["ready"]
    reader.terminate()
    assert reader.wait() == 0


@pytest.mark.parametrize(
    ("spoil", "warning"),
    [
        (lambda path: Path(path).write_bytes(Path(path).read_bytes()[:-40]), "cannot follow"),
        (lambda path: save(path, d=1), "the newer model has features"),
    ],
)
def test_a_model_that_cannot_be_used_is_passed_over(workdir, monkeypatch, caplog, spoil, warning):
    monkeypatch.setattr(follow, "LOOK_SECONDS", 0.01)
    caplog.set_level(logging.WARNING, "stream_wkm")
    save("m.wkm")
    with closing(Follower(SavedModels("m.wkm"), "m.wkm")) as follower:
        assert follower.wait(threading.Event())
        job = Job(Plan(start_from=follower, frozen=True))
        first = job.model
        spoil("m.wkm")
        eventually(lambda: follower.update(job) or warning in caplog.text)
        assert job.model is first
        save("m.wkm", seed=1)
        eventually(lambda: follower.update(job) or job.model.params.seed == 1)
        assert follower().model is job.model  # which a recovery would go on from
