"""Other threads make labelling quicker, and change nothing."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest

from stream_wkm import WeightedKMeans
from stream_wkm.core import model as core
from stream_wkm.core.model import Model
from stream_wkm.core.params import Params
from stream_wkm.core.refit import refit, watch


def rows(d, n=12_000, gap=0.0):
    rng = np.random.default_rng(d)
    return (rng.normal(size=(n, d)) + gap * rng.integers(2, size=(n, 1))).astype(np.float32)


@pytest.mark.parametrize("balance", ["soft", "exact"])
def test_a_refit_that_runs_aside_changes_no_label_however_long_it_takes(balance, monkeypatch):
    X, params = rows(96, 30_000), Params(100, balance=balance)
    expected = Model(params, range(96)).learn(X).ids.tolist()
    outcome = refit.Refit.outcome
    monkeypatch.setattr(refit.Refit, "outcome", lambda self: (time.sleep(0.02), outcome(self))[1])
    model, ids, interrupted = Model(params, range(96)), [], 0
    for call in np.array_split(X, 9):
        ids += model.learn(call).ids.tolist()
        interrupted += bool(model.state.pending)
        model = deepcopy(model)  # as a checkpoint would
    assert interrupted
    assert ids == expected


@pytest.mark.parametrize(
    ("module", "name"), [(refit, "update_factors"), (watch, "measure"), (core, "review"), (refit, "usual_of")]
)
@pytest.mark.parametrize("calls", [1, 3])
def test_an_interrupt_leaves_the_model_as_of_a_whole_event(module, name, calls, monkeypatch):
    X, function, countdown = rows(8), getattr(module, name), iter(range(calls, -(10**6), -1))

    def interrupting(*arguments, **named):
        if not next(countdown):
            raise KeyboardInterrupt
        return function(*arguments, **named)

    model, clean = (WeightedKMeans(16, balance="exact", standardize=True, window=300) for _ in range(2))
    with monkeypatch.context() as patch:
        patch.setattr(module, name, interrupting)
        with pytest.raises(KeyboardInterrupt):
            model.learn_many(X)
    events = model.status().events
    clean.learn_many(X[:events])
    assert 0 < events < len(X)
    assert model.centers == clean.centers
    assert model.learn_predict_many(X[events:]).tolist() == clean.learn_predict_many(X[events:]).tolist()


def test_predictions_on_several_threads_do_not_disturb_each_other():
    X = rows(64)
    model = WeightedKMeans(20, init=X[:20])
    model.learn_many(X[:1])
    calls = np.array_split(X, 12) * 20
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(model.predict_many, calls)), list(map(model.predict_many, calls)))


def test_a_forked_child_and_a_thread_that_outlives_the_main_one_can_learn_and_predict():
    script = """
import os, threading, numpy as np
from stream_wkm import WeightedKMeans
X = np.random.default_rng(0).normal(size=(3000, 400)).astype(np.float32)
def work():
    model = WeightedKMeans(64, init=X[:64])
    print(model.learn_predict_many(X[:1500]).sum(), model.predict_many(X).sum(), flush=True)
work()
if not os.fork():
    work()
    os._exit(0)
os.wait()
threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    lines = done.stdout.splitlines()
    assert lines == lines[:1] * 3 != [], done.stderr
