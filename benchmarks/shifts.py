"""Even loads in each window, from an empty model, beside a frozen fit, a simple script and hindsight.

python -m benchmarks.shifts

The second half of each stream is judged. Cells give the median window's busiest load, its 95th percentile,
and the distortion over that of the frozen fit.
"""

import numpy as np

from benchmarks import measures, references, streams
from benchmarks.report import row, table
from stream_wkm import WeightedKMeans

HOURS = {"8h": 8, "7d": 168}
CASES = [("bike starts", "8h"), ("Chicago", "7d"), ("commuters", "8h")]
CASES += [("bike starts", 80), ("Chicago", 120), ("New York flights", 120), ("uniform square", 200)]


def numbered(stream, window):
    if isinstance(window, int):
        return np.arange(len(stream.X)) // window
    return np.maximum.accumulate(stream.t.astype("datetime64[h]").astype(int) // HOURS[window])


def compare(stream, window):
    """Each labelling's median busiest load, 95th percentile and distortion."""
    half, k, frozen = len(stream.X) // 2, stream.k, references.fits(stream)[1]
    points, windows, centers = stream.points[half:], numbered(stream, window)[half:], frozen.status().centers
    model, ones = WeightedKMeans(k, balance="exact", window=window, **stream.settings), np.ones(len(points))
    labellings = (
        frozen.report.ids,
        references.nearest_with_room(points, windows, centers),
        model.learn_predict_many(stream.X, t=stream.t)[half:],
        references.hindsight(points, windows, centers),
    )
    unit = measures.distortion(points, ones, frozen.report.ids)
    return [
        (
            *np.quantile(measures.busiest(ids, ones, windows, k), [0.5, 0.95]),
            measures.distortion(points, ones, ids) / unit,
        )
        for ids in labellings
    ]


def main():
    labellings = "Frozen fit", "Nearest with room", "stream-wkm", "Hindsight"
    table("Windows", "Stream", "k", "Window", *labellings, "Of the way", "Distortion over hindsight's")
    for name, window in CASES:
        if stream := streams.load(name):
            frozen, _, ours, best = results = compare(stream, window)
            cells = [" / ".join(f"{value:.2f}" for value in result) for result in results]
            way = (frozen[0] - ours[0]) / (frozen[0] - best[0])
            row(name, stream.k, window, *cells, f"{way:.0%}", f"{ours[2] / best[2]:.2f}")


if __name__ == "__main__":
    main()
