"""Same events, same labels: whatever the interface, the sizes of the calls, and the saves in between."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_wkm import WeightedKMeans
from stream_wkm.core.model import Model
from stream_wkm.core.params import METRICS, Params
from tests.support import clusters

NAMES = ["a", "b"]


def events(seed, n):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2)) + rng.choice([2, 2, 5, 9], (n, 1))
    X[: seed % 30] = X[0]  # the start is slow to find distinct points
    X[n // 2 :] += seed % 3 * 4
    return X, rng.choice([0.0, 1.0, 1.0, 2.5], n)


def feed(model, way, X, w):
    if way == "events":
        rows = zip(X.tolist(), w.tolist(), strict=True)
        return [model.learn_predict_one(dict(zip(NAMES, x, strict=True)), weight) for x, weight in rows]
    frames = {"pandas": pd.DataFrame(X, columns=NAMES), "polars": pl.DataFrame(X, schema=NAMES, orient="row")}
    return list(model.learn_predict_many(frames.get(way, X), w))


@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    options=st.fixed_dictionaries(
        {
            "n_clusters": st.integers(1, 9),
            "balance": st.sampled_from(["soft", "exact"]),
            "metric": st.sampled_from(METRICS),
            "batch_size": st.sampled_from([1, 50, 256]),
            "half_life": st.sampled_from([2000, 500_000]),
            "init": st.sampled_from(["k-means++", "random"]),
        },
        optional={"max_load": st.just(1.1), "window": st.just(700)},
    ),
    seed=st.integers(0, 1000),
    steps=st.lists(
        st.tuples(
            st.integers(0, 40) | st.integers(0, 3000),
            st.sampled_from(["events", "array", "pandas", "polars"]),
            st.sampled_from(["go on", "save", "pickle"]),
        ),
        max_size=8,
    ),
)
def test_labels_depend_on_nothing_but_the_events(cli, workdir, options, seed, steps):
    X, w = events(seed, 9000)
    options["standardize"] = seed % 2 == 1 and options["metric"] in ("euclidean", "manhattan")
    unbroken = WeightedKMeans(**options)
    expected = feed(unbroken, "pandas", X, w)

    model = WeightedKMeans(**options)
    labels = feed(model, "events", X[:1], w[:1])
    for size, way, pause in [*steps, (len(X), "array", "go on")]:
        rows = slice(len(labels), len(labels) + size)
        labels += feed(model, way, X[rows], w[rows])
        model.predict_many(X[:50])
        if pause == "save":
            model.save("model.wkm")
        model = {
            "save": lambda: WeightedKMeans.load("model.wkm"),
            "pickle": lambda m=model: pickle.loads(pickle.dumps(m)),
        }.get(pause, lambda m=model: m)()
    assert labels == expected
    assert model.centers == unbroken.centers

    lines = (
        json.dumps({"a": a, "b": b, "w": weight})
        for (a, b), weight in zip(X.tolist(), w.tolist(), strict=True)
    )
    (workdir / "events.jsonl").write_text("\n".join(lines))
    flags = [
        f"--{name.replace('_', '-')}={value}" for name, value in options.items() if name != "standardize"
    ]
    flags += ["--standardize"] * options["standardize"]
    assert clusters(cli("run events.jsonl --features a,b --weight w", *flags).stdout) == expected


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_float32_rows_get_the_labels_of_their_float64_values(metric):
    X = np.random.default_rng(0).normal(size=(6000, 70)).astype(np.float32)
    model, other = WeightedKMeans(11, metric=metric), WeightedKMeans(11, metric=metric)
    pieces = [other.learn_predict_many(rows.astype(float)) for rows in np.array_split(X, 77)]
    assert model.learn_predict_many(X).tolist() == np.concatenate(pieces).tolist()
    many = np.tile(X, (4, 1))  # enough for several threads
    assert model.predict_many(many).tolist() == other.predict_many(X).tolist() * 4


@pytest.mark.parametrize("options", [{}, {"balance": "exact"}])
def test_a_python_metric_and_extra_details_change_no_label(options):
    X, w = events(4, 1200)
    expected = Model(Params(3, **options), NAMES).learn(X, w).ids.tolist()
    assert Model(Params(3, **options), NAMES).learn(X, w, details=True).ids.tolist() == expected
    whole, pieces = (WeightedKMeans(3, metric=lambda a, b: abs(a - b).max(), **options) for _ in range(2))
    assert feed(whole, "array", X, w) == feed(pieces, "events", X[:300], w[:300]) + feed(
        pieces, "array", X[300:], w[300:]
    )
