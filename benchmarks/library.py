"""The speed of `WeightedKMeans` beside its peers, in one run.

python -m benchmarks.library [--scale 1.0] [--only many,one,predict,modes,scaling]

Each peer gets the better of one thread and all threads. Unless a column says otherwise, a model starts empty,
so its time includes seeding and the refits of the start. Kernels are compiled beforehand.
"""

import argparse
import warnings
from itertools import cycle, islice

import faiss
import numpy as np
import pandas as pd
import polars as pl
from river.cluster import KMeans as RiverKMeans
from sklearn.cluster import MiniBatchKMeans

from benchmarks.report import at_best_threads, row, seconds, table
from benchmarks.streams import mixture
from stream_wkm import WeightedKMeans

CALL = 1024


def data(d, k, n, dtype=float):
    return mixture(np.random.default_rng(d + k), d, k, n, modes=k + 3, spread=2.0, decay=0.5).X.astype(dtype)


def rate(events, elapsed):
    per_second = events / elapsed
    return f"{per_second / 1e6:.3g}M/s" if per_second >= 1e6 else f"{per_second / 1e3:.3g}k/s"


def calls_of(X, kind):
    """The rows in calls of 1,024, each in the given container."""
    names = [f"x{j}" for j in range(X.shape[1])]
    wrap = {
        "pandas": lambda rows: pd.DataFrame(rows, columns=names),
        "polars": lambda rows: pl.DataFrame(rows, schema=names, orient="row"),
    }
    return [wrap.get(kind, np.asarray)(X[at : at + CALL]) for at in range(0, len(X) - CALL + 1, CALL)]


def learn_calls(model, calls, count):
    for X in islice(cycle(calls), count):
        model.learn_predict_many(X)


def many(scale):
    table(
        "`learn_predict_many`, calls of 1,024 rows",
        *("d", "k", "Input", "Ours", "`partial_fit`", "Ratio once started", "Events", "Ratio from empty"),
    )
    shapes = [(2, 2, "float64"), (2, 8, "float64"), (3, 7, "float32"), (2, 8, "pandas"), (2, 8, "polars")]
    shapes += [(10, 16, "float64"), (16, 32, "float64"), (17, 30, "float32"), (16, 32, "pandas")]
    shapes += [(100, 64, "float64"), (128, 100, "float32"), (384, 128, "float32"), (384, 64, "polars")]
    shapes += [(768, 64, "float32"), (1000, 256, "float64"), (1536, 64, "float32"), (8, 4096, "float64")]
    for d, k, kind in shapes:
        count = max(20, int(scale * np.clip(2e7 / (d * k), 1000, 5000)))
        X = data(
            d, k, min(count * CALL, 300_000, 40_000_000 // d), kind if kind.startswith("float") else float
        )
        calls, some = calls_of(X, kind), count // 20
        learn_calls(WeightedKMeans(k), calls, 12)  # compiles
        model = WeightedKMeans(k)
        from_empty = seconds(lambda: learn_calls(model, calls, count), 1)
        ours = seconds(lambda: learn_calls(model, calls, 4 * some)) / (4 * some)
        # The peer's time per call is steady, so a share of the calls is enough to tell it.
        peer = MiniBatchKMeans(k, n_init=1, random_state=0)
        seeding = seconds(lambda: peer.partial_fit(X[: 3 * k] if k > CALL // 3 else calls[0]), 1)
        theirs = (
            at_best_threads(lambda: [peer.partial_fit(X).labels_ for X in islice(cycle(calls), some)], 2)
            / some
        )
        row(
            *(d, k, kind, rate(CALL, ours), rate(CALL, theirs), f"{theirs / ours:.1f}x"),
            *(f"{count * CALL / 1e6:.1f}M", f"{(seeding + theirs * count) / from_empty:.1f}x"),
        )


def events_of(X):
    return [{f"x{j}": value for j, value in enumerate(values)} for values in X.tolist()]


def learn_events(model, events):
    for x in events:
        model.learn_predict_one(x)


def one(scale):
    table("`learn_predict_one`", "d", "k", "Ours", "river `KMeans`", "Ratio")
    for d, k in [(2, 3), (2, 8), (3, 10), (16, 32), (100, 64)]:
        events = events_of(data(d, k, int(scale * min(300_000, 10_000_000 // d))))
        some = events[: len(events) // (2 + k // 3)]
        learn_events(WeightedKMeans(2), events[:7000])
        ours = seconds(lambda: learn_events(WeightedKMeans(k), events)) / len(events)
        theirs = seconds(lambda: learn_events(RiverKMeans(k, seed=0), some)) / len(some)
        row(d, k, rate(1, ours), rate(1, theirs), f"{theirs / ours:.1f}x")


def predict(scale):
    table("`predict_many`", "d", "k", "Input", "Rows", "Ours", "scikit-learn", "faiss", "Ratio to the faster")
    shapes = [
        (2, 8, "float64", 1000),
        (16, 32, "float32", 1000),
        (2, 8, "float32", 1e6),
        (16, 32, "float64", 5e5),
        (16, 32, "float32", 5e5),
    ]
    shapes += [
        (128, 64, "float32", 1e5),
        (768, 256, "float32", 2e4),
        (1536, 100, "float64", 1e4),
        (2, 4096, "float32", 1e5),
        (8, 4096, "float32", 1e5),
    ]
    for d, k, kind, n in shapes:
        X = data(d, k, max(3 * k, int(n if n <= 1000 else n * scale)), kind)
        fitted = MiniBatchKMeans(k, init=X[:k], n_init=1, reassignment_ratio=0).partial_fit(X)
        model = WeightedKMeans(k, init=fitted.cluster_centers_)
        model.learn_many(X[:1])
        index = faiss.IndexFlatL2(d)
        index.add(fitted.cluster_centers_.astype(np.float32))
        repeats = 200 if n <= 1000 else 5
        ours = seconds(lambda: model.predict_many(X), repeats)
        peers = [
            at_best_threads(work, repeats) for work in (lambda: fitted.predict(X), lambda: index.search(X, 1))
        ]
        row(
            d,
            k,
            kind,
            f"{len(X):,}",
            *(rate(len(X), elapsed) for elapsed in (ours, *peers)),
            f"{min(peers) / ours:.1f}x",
        )


def halves(model, calls, count):
    """The time of the first half of the calls, and that of the second."""
    return [seconds(lambda: learn_calls(model, calls, count // 2), 1) for _ in range(2)]


def modes(scale):
    options = {"exact": {"balance": "exact"}, "`max_load`": {"max_load": 1.1}, "cosine": {"metric": "cosine"}}
    options |= {"Manhattan": {"metric": "manhattan"}, "haversine": {"metric": "haversine"}}
    title = "Other settings, as a share of the default's speed: from empty / over the second half"
    table(title, "d", "k", "Events", "Default", *options)
    for d, k in [(2, 8), (2, 50), (16, 32), (128, 64), (2, 256), (5, 1024)]:
        count = max(8, int(scale * min(10_000, 400_000 // d)))
        calls = calls_of(data(d, k, min(count * CALL, 300_000)), "array")
        names = [name for name in options if d == 2 or name != "haversine"]
        runs = [{}, *map(options.get, names)]
        # The settings take turns, so that a slow spell of the machine does not fall on one of them.
        turns = [[halves(WeightedKMeans(k, **each), calls, count) for each in runs] for _ in range(3)]
        default, *others = np.min(turns, axis=0)
        shares = [f"{default.sum() / other.sum():.2f} / {default[1] / other[1]:.2f}" for other in others]
        events, blanks = count * CALL, [""] * (len(options) - len(names))
        row(d, k, f"{events / 1e6:.1f}M", rate(events, default.sum()), *shares, *blanks)


def scaling(scale):
    table("Time against the length of the stream (d = 16, k = 32)", "Balance", "Events", "Time per event")
    calls = calls_of(data(16, 32, 300_000), "array")
    for balance in ("soft", "exact"):
        learn_calls(WeightedKMeans(32, balance=balance), calls, 20)
        for count in (int(scale * 5000), int(scale * 50_000)):
            elapsed = seconds(lambda: learn_calls(WeightedKMeans(32, balance=balance), calls, count), 1)
            row(balance, f"{count * CALL / 1e6:.1f}M", f"{elapsed / count / CALL * 1e9:.0f} ns")


def main():
    parts = {part.__name__: part for part in (many, one, predict, modes, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of events")
    parser.add_argument("--only", default=",".join(parts))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    for name in args.only.split(","):
        parts[name](args.scale)


if __name__ == "__main__":
    main()
