"""What stand-ins, bursts and changes of roster do to a model in exact mode.

python -m benchmarks.upsets [--only stand_ins,bursts,rosters]
"""

import numpy as np

from benchmarks import measures, streams
from benchmarks.report import row, run_parts, span, table
from stream_wkm import WeightedKMeans


def exact(stream, **settings):
    return WeightedKMeans(stream.k, balance="exact", **stream.settings, **settings)


def stand_ins():
    table(
        "One feature is −9999 in 0.5% of events: the others' distortion over a clean run's",
        *("Stream", "Scattered", "At the start", "In one run"),
    )
    for name in ("bike trips", "New York flights", "electricity", "commuters", "mixture d=16"):
        if not (stream := streams.load(name)):
            continue
        n, rng = len(stream.X), np.random.default_rng(0)
        clean, run, cells = exact(stream).learn_predict_many(stream.X), np.arange(n // 200), []
        for rows in (rng.choice(n, len(run), replace=False), run, 2 * n // 3 + run):
            X, judged = stream.X.copy(), np.setdiff1d(np.arange(n // 2, n), rows)
            X[rows, 0] = -9999
            dirty, unspoilt = (
                measures.distortion(stream.points[judged], np.ones(len(judged)), ids[judged])
                for ids in (exact(stream).learn_predict_many(X), clean)
            )
            cells.append(f"{dirty / unspoilt:.3f}")
        row(name, *cells)


def bursts():
    table(
        "Points whose id has changed, 50,000 events after a burst of 20,000 in one corner",
        "Stream",
        "Changed",
    )
    for name in ("uniform square", "mixture d=16", "flights shuffled", "heavy tails d=6"):
        if stream := streams.load(name):
            model, X = exact(stream), stream.X
            model.learn_many(X[:200_000])
            before = model.predict_many(X[:3000])
            model.learn_many(X[np.sort(np.argsort(X[:, 0] + X[:, 1])[:20_000])])
            model.learn_many(X[200_000:250_000])
            row(name, f"{np.mean(before != model.predict_many(X[:3000])):.1%}")


def rosters():
    columns = "Stream", "Change", "Weight moved, times k", "Loads", "Distortion over a fresh model's"
    table("A change of roster at k = 12, judged on the next 50,000 events", *columns)
    crew = dict.fromkeys(range(12), 1)
    pause = crew | {3: 0}
    changes = {"join": [crew | {12: 1}], "leave": [dict.fromkeys(range(11), 1)]}
    changes |= {"pause": [pause], "return": [pause, crew]}
    for name in ("uniform square", "mixture d=16", "flights shuffled", "Chicago"):
        if not (stream := streams.load(name)):
            continue
        past, coming = np.split(stream.X, [-50_000])
        points, ones = stream.points[-50_000:], np.ones(50_000)
        for change, (*earlier, last) in changes.items():
            model, fresh = (
                WeightedKMeans(shares=s, balance="exact", **stream.settings) for s in (crew, last)
            )
            model.learn_many(past[:-20_000])
            for shares in earlier:
                model.shares = shares
            model.learn_many(past[-20_000:])
            before, model.shares = model.predict_many(coming), last
            moved = np.mean(before != model.predict_many(coming))
            fresh.learn_many(past)
            ids, others = (
                np.unique(m.learn_predict_many(coming), return_inverse=True)[1] for m in (model, fresh)
            )
            ratio = measures.distortion(points, ones, ids) / measures.distortion(points, ones, others)
            row(
                name,
                change,
                f"{12 * moved:.1f}",
                span(measures.loads(ids, ones, sum(last.values()))),
                f"{ratio:.2f}",
            )


if __name__ == "__main__":
    run_parts(__doc__, stand_ins, bursts, rosters)
