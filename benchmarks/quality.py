"""Load, distortion and churn of every mode on one set of defaults, beside the peers and offline references.

python -m benchmarks.quality [--only NAME,...] [--seed 0] [--unseen 40]

The second half of each stream is judged, against the fits of `references.py`.
"""

import argparse
from functools import partial

import numpy as np
from river.cluster import KMeans as RiverKMeans
from sklearn.cluster import MiniBatchKMeans

from benchmarks import measures, references, streams
from benchmarks.report import row, table
from stream_wkm import WeightedKMeans

MODES = {"α = 0": {"alpha": 0}, "soft": {}, "exact": {"balance": "exact"}, "soft, cap 1.1": {"max_load": 1.1}}


def reference_distortions(stream):
    half, (plain, balanced) = len(stream.X) // 2, references.fits(stream)
    points, weights = stream.points[half:], stream.weights[half:]
    return [measures.distortion(points, weights, ids) for ids in (plain.labels_, balanced.report.ids)]


def ours(stream, settings):
    """The quality, and the share of the second half that a cap diverted."""
    model, diverted = WeightedKMeans(stream.k, **stream.settings, **settings), []

    def learn(rows):
        ids = model.learn_predict_many(stream.X[rows], stream.weights[rows])
        diverted.append(model.status().diverted)
        return ids

    quality = measures.measure(stream, learn, lambda rows: model.predict_many(stream.X[rows]))
    return quality, (diverted[-1] - diverted[0]) / (len(stream.X) / 2)


def minibatch(stream):
    model, points = MiniBatchKMeans(stream.k, n_init=1, random_state=0), stream.points

    def learn(rows):
        parts = np.array_split(rows, max(1, len(rows) // 1024))
        return np.concatenate(
            [model.partial_fit(points[part], sample_weight=stream.weights[part]).labels_ for part in parts]
        )

    return measures.measure(stream, learn, lambda rows: model.predict(points[rows]))


def river(stream):
    """river draws its centres around zero, so it gets centred data of unit spread. It takes no weights."""
    model, points = RiverKMeans(stream.k, halflife=0.01, seed=0), stream.points - stream.points.mean(axis=0)
    points /= points.std()

    def each(label, rows):
        return np.array([label(dict(enumerate(values))) for values in points[rows].tolist()])

    return measures.measure(stream, partial(each, model.learn_predict_one), partial(each, model.predict_one))


def cells(quality, reference):
    loads = f"{quality.lowest:.3f} to {quality.highest:.3f}"
    return (
        loads,
        f"{quality.worst_window:.2f}",
        f"{quality.distortion / reference:.3f}",
        f"{quality.churn:.1%}",
    )


def listed(names, seed):
    table(
        "Quality over the second half",
        "Stream",
        "Model",
        "Loads",
        "Worst window",
        "Distortion",
        "Churn",
        "Diverted",
    )
    for name in names:
        if not (stream := streams.load(name, seed)):
            continue
        plain, balanced = reference_distortions(stream)
        for mode, settings in MODES.items():
            quality, diverted = ours(stream, settings)
            row(name, mode, *cells(quality, plain if mode == "α = 0" else balanced), f"{diverted:.1%}")
        row(name, "`MiniBatchKMeans`", *cells(minibatch(stream), plain), "")
        if stream.X.shape[1] * stream.k <= 1000:  # or it would take many minutes
            row(name, "river `KMeans`", *cells(river(stream), plain), "")
        row(name, "balanced over plain reference", "", "", f"{balanced / plain:.3f}", "", "")


def unseen(count, seed):
    """Random shapes, from overlapping modes to very far ones, counted against the limits."""
    checks = {}
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        d, k = int(rng.choice([2, 3, 5, 8, 12, 20, 32, 50, 100])), int(rng.integers(3, 41))
        spread = rng.choice([1, 2, 3, 5, 10, 30]) * min(1, (8 / d) ** 0.35)
        stream = streams.mixture(
            rng,
            d,
            k,
            modes=max(2, int(k * rng.choice([0.5, 1, 2]))),
            spread=spread,
            decay=rng.choice([0, 0.5, 1]),
        )
        plain, balanced = reference_distortions(stream)
        (free, _), (soft, _), (exact, _), (_, diverted) = (
            ours(stream, settings) for settings in MODES.values()
        )
        churn = 0.03 if d <= 32 else 0.08
        for name, value, limit in [
            ("exact: load error, limit 0.02", max(1 - exact.lowest, exact.highest - 1), 0.02),
            ("exact: distortion, limit 1.05", exact.distortion / balanced, 1.05),
            ("exact: churn, limit 0.03 (0.08 above d = 32)", exact.churn, churn),
            ("soft: churn, the same limits", soft.churn, churn),
            ("α = 0: distortion, limit 1.03", free.distortion / plain, 1.03),
            ("cap 1.1: diverted, limit 0.03", diverted, 0.03),
        ]:
            checks.setdefault(name, []).append((value, value <= limit))
    table(f"{count} random mixtures", "Measure", "Within the limit", "Median", "Worst")
    for name, results in checks.items():
        values, passed = zip(*results, strict=True)
        row(name, f"{sum(passed)} of {count}", f"{np.median(values):.3f}", f"{max(values):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="parts of the names of the streams to run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unseen", type=int, default=0, help="run this many random mixtures instead")
    args = parser.parse_args()
    if args.unseen:
        unseen(args.unseen, args.seed)
    else:
        listed(
            [name for name in streams.STREAMS if any(part in name for part in args.only.split(","))],
            args.seed,
        )


if __name__ == "__main__":
    main()
