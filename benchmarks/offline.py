"""The offline fit: plain beside scikit-learn, exact beside k-means-constrained, and on census districts.

python -m benchmarks.offline [--rows 20000]
"""

import argparse

import numpy as np
from k_means_constrained import KMeansConstrained
from sklearn.cluster import KMeans

from benchmarks import measures, streams
from benchmarks.report import at_best_threads, row, seconds, span, table
from stream_wkm import WeightedKMeans


def plain():
    columns = "Rows", "d", "k", "Input", "Ours", "`KMeans`", "Ratio", "Distortion over theirs"
    table("Plain k-means, with one start on each side", *columns)
    shapes = [(1000, 2, 8, "float64"), (100_000, 2, 8, "float64"), (100_000, 16, 32, "float64")]
    shapes += [(1_000_000, 16, 32, "float32"), (30_000, 768, 128, "float32"), (200_000, 3, 500, "float64")]
    for n, d, k, kind in shapes:
        X = streams.mixture(np.random.default_rng(d), d, k, n, modes=k + 3, spread=2.0).X.astype(kind)
        model, peer = WeightedKMeans(k, alpha=0), KMeans(k, n_init=1, random_state=0)
        ours, theirs = seconds(lambda: model.fit(X, n_init=1)), at_best_threads(lambda: peer.fit(X), 2)
        ratios = f"{theirs / ours:.1f}x", f"{model.report.distortion / (peer.inertia_ / n):.3f}"
        row(f"{n:,}", d, k, kind, f"{ours:.3f} s", f"{theirs:.3f} s", *ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    n, k = parser.parse_args().rows, 16
    rng, weights = np.random.default_rng(0), np.ones(n)
    WeightedKMeans(k, balance="exact").fit(rng.normal(size=(n, 2)))  # compiles
    plain()

    table(
        f"Exact fit of {n:,} x 16, k = 16",
        "Data",
        "Ours",
        "k-means-constrained",
        "Ratio",
        "Distortion over theirs",
        "Loads",
    )
    for name, spread in (("overlapping modes", 1.0), ("separate modes", 3.0), ("one Gaussian", 0.0)):
        X = streams.mixture(rng, 16, k, n, spread=spread).X
        model = WeightedKMeans(k, balance="exact")
        peer = KMeansConstrained(k, size_min=n // k, size_max=-(-n // k), n_init=1, random_state=0)
        ours, theirs = seconds(lambda: model.fit(X)), seconds(lambda: peer.fit(X), 1)
        ids = model.predict_many(X)
        ratio = measures.distortion(X, weights, ids) / measures.distortion(X, weights, peer.labels_)
        row(
            name,
            f"{ours:.2f} s",
            f"{theirs:.1f} s",
            f"{theirs / ours:.0f}x",
            f"{ratio:.3f}",
            span(measures.loads(ids, weights, k)),
        )

    try:
        census = streams.table("census_2020.csv.gz")[["lat", "lon", "population", "state"]].to_numpy(float)
    except streams.NoData as reason:
        print(f"\nThe census is skipped: {reason}")
        return
    table("Districts of equal population", "Area", "Block groups", "Districts", "Time", "Loads")
    for name, rows, k in (("North Carolina", census[census[:, 3] == 37], 14), ("all states", census, 50)):
        model = WeightedKMeans(k, balance="exact", metric="haversine")
        elapsed = seconds(lambda: model.fit(rows[:, :2], w=rows[:, 2]), 2)
        loads = measures.loads(model.predict_many(rows[:, :2]), rows[:, 2], k)
        row(name, f"{len(rows):,}", k, f"{elapsed:.2f} s", span(loads))


if __name__ == "__main__":
    main()
