"""Partitioning and searching vectors at the size of an index, beside faiss.

python -m benchmarks.index [--only fits,searches,growth]

faiss's `Kmeans` runs with its defaults and then assigns every row. It gets the better of one thread and all.
"""

import re
from pathlib import Path

import faiss
import numpy as np

from benchmarks import measures
from benchmarks.report import at_best_threads, row, run_parts, seconds, span, table
from benchmarks.streams import embeddings
from stream_wkm import WeightedKMeans

SHAPES = (200_000, 128, 256), (100_000, 384, 64), (100_000, 96, 1024)


def faiss_labels(X, k):
    kmeans = faiss.Kmeans(X.shape[1], k)
    kmeans.train(X)
    return kmeans.index.search(X, 1)[1][:, 0]


def fits():
    columns = "Vectors", "Rows", "d", "k", "Mode", "Ours", "faiss", "Ratio", "Distortion over theirs", "Loads"
    table("`fit` of unit float32 vectors", *columns)
    for kind in ("topics", "smooth"):
        for n, d, k in SHAPES:
            X, ones = embeddings(np.random.default_rng(d), n, d, kind), np.ones(n)
            theirs = at_best_threads(lambda: faiss_labels(X, k), 1)
            reference = measures.distortion(X, ones, faiss_labels(X, k))
            for mode, settings in (("exact", {"balance": "exact"}), ("α = 0", {"alpha": 0})):
                model = WeightedKMeans(k, **settings)
                ours = seconds(lambda: model.fit(X))
                ids = model.report.ids
                row(
                    *(
                        kind,
                        f"{n:,}",
                        d,
                        k,
                        mode,
                        f"{ours:.2f} s",
                        f"{theirs:.2f} s",
                        f"{theirs / ours:.1f}x",
                    ),
                    f"{measures.distortion(X, ones, ids) / reference:.3f}",
                    span(measures.loads(ids, ones, k)),
                )


def searches():
    columns = "d", "k", "Rows", "`predict_many`", "Ratio to faiss", "`rank_many`, n = 10", "Ratio to faiss"
    table("Beside `IndexFlat.search`", *columns)
    for d, k, n in (
        (128, 64, 100_000),
        (128, 4096, 20_000),
        (384, 256, 50_000),
        (768, 1024, 10_000),
        (384, 256, 100),
    ):
        X = embeddings(np.random.default_rng(d), n + 8 * k, d, "topics")
        model = WeightedKMeans(k, balance="exact").fit(X[n:])
        index, X, repeats, cells = faiss.IndexFlatL2(d), X[:n], 100 if n <= 100 else 3, []
        index.add(np.array([list(center.values()) for center in model.centers.values()], np.float32))
        for top, work in (1, lambda: model.predict_many(X)), (10, lambda: model.rank_many(X, 10)):
            ours, theirs = seconds(work, repeats), at_best_threads(lambda: index.search(X, top), repeats)
            cells += [f"{ours * 1e3:.3g} ms", f"{theirs / ours:.1f}x"]
        row(d, k, f"{n:,}", *cells)


def resident(figure):
    return 1024 * int(re.search(rf"{figure}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def growth():
    table(
        "Exact `fit` as rows grow (d = 96)",
        "Rows",
        "Distinct",
        "k",
        "Time",
        "Memory over the data's",
        "Loads",
    )
    for n, copies, k in (250_000, 1, 4096), (1_000_000, 1, 4096), (250_000, 50, 256), (1_000_000, 200, 256):
        rng = np.random.default_rng(0)
        X = embeddings(rng, n // copies, 96, "topics")[rng.permutation(n) % (n // copies)]
        model = WeightedKMeans(k, balance="exact")
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
        before = resident("VmRSS")
        elapsed = seconds(lambda: model.fit(X), 1)
        memory = 1 + (resident("VmHWM") - before) / X.nbytes
        row(f"{n:,}", f"{n // copies:,}", k, f"{elapsed:.1f} s", f"{memory:.2f}", span(model.report.loads))


if __name__ == "__main__":
    run_parts(__doc__, fits, searches, growth)
