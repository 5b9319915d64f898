"""From an empty model, in calls of 1,024 events: speed beside `MiniBatchKMeans.partial_fit`, and pauses.

python -m benchmarks.start [--only ordered,wide,pauses]

The peer gets points that are already scaled or projected, and the better of one thread and all.
"""

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from benchmarks import streams
from benchmarks.report import at_best_threads, row, run_parts, seconds, table
from stream_wkm import WeightedKMeans

CALL = 1024
MODES = "soft", "exact"


def feed(learn, X):
    for start in range(0, len(X), CALL):
        learn(X[start : start + CALL])


def race(X, points, k, repeats, **settings):
    """The peer's time, and then our time and ratio in each mode."""
    peer = lambda: MiniBatchKMeans(k, n_init=1, random_state=0).partial_fit  # noqa: E731
    theirs = at_best_threads(lambda: feed(peer(), points), repeats)
    ours = [
        seconds(lambda: feed(WeightedKMeans(k, balance=mode, **settings).learn_predict_many, X), repeats + 1)
        for mode in MODES
    ]
    return f"{theirs * 1e3:,.0f} ms", *(f"{time * 1e3:,.0f} ms, {theirs / time:.1f}x" for time in ours)


def ordered():
    table(
        "Ordered streams at k = 12; a short one is repeated", "Stream", "d", "Events", "`partial_fit`", *MODES
    )
    for name in ("Chicago", "bike trips", "New York flights", "commuters"):
        if stream := streams.load(name):
            for n in (100_000, 500_000):
                rows = np.arange(n) % len(stream.X)
                cells = race(stream.X[rows], stream.points[rows], 12, 5, **stream.settings)
                row(name, stream.X.shape[1], f"{n:,}", *cells)


def wide():
    table("150,000 float32 vectors, d = 512, k = 200", "Vectors", "`partial_fit`", *MODES)
    for kind in ("topics", "smooth"):
        X = streams.embeddings(np.random.default_rng(0), 150_000, 512, kind)
        row(kind, *race(X, X, 200, 2))


def pauses():
    table("The longest call, in 300,000 events", "d", "k", "Mode", "Median", "Longest", "Ratio")
    for d, k in (128, 1024), (16, 32):
        X = streams.embeddings(np.random.default_rng(0), 300_000, d)
        for mode in MODES:
            feed(WeightedKMeans(64, balance=mode).learn_predict_many, X[:30_000])  # compiles
            learn, times = WeightedKMeans(k, balance=mode).learn_predict_many, []
            feed(lambda rows: times.append(1e3 * seconds(lambda: learn(rows), 1)), X)
            median, longest = np.median(times), max(times)
            row(d, k, mode, f"{median:.2f} ms", f"{longest:.0f} ms", f"{longest / median:.0f}")


if __name__ == "__main__":
    run_parts(__doc__, ordered, wide, pauses)
