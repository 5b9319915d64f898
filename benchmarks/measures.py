"""Load, distortion and churn. Any one alone can be gamed, so report them together."""

from dataclasses import dataclass

import numpy as np

PROBES, CHURN_EVENTS = 3000, 5000


def loads(ids, weights, k):
    """Each cluster's weight over an equal share."""
    return np.bincount(ids, weights, k) / weights.sum() * k


def distortion(points, weights, ids):
    """The weighted mean squared distance to the mean of the events with the same label."""
    masses = np.maximum(np.bincount(ids, weights), 1e-300)
    means = np.column_stack([np.bincount(ids, weights * column) / masses for column in points.T])
    return float(weights @ np.square(points - means[ids]).sum(axis=1) / weights.sum())


def busiest(ids, weights, windows, k):
    """The highest load in each window of at least 5·k events. `windows` numbers each event's."""
    windows = np.unique(windows, return_inverse=True)[1]
    masses = np.bincount(windows * k + ids, weights, (windows.max() + 1) * k).reshape(-1, k)
    masses = masses[np.bincount(windows) >= 5 * k]
    return masses.max(axis=1) / masses.mean(axis=1)


@dataclass
class Quality:
    lowest: float
    highest: float
    worst_window: float  # the highest load in any 500·k events
    distortion: float
    churn: float  # the mean, over all steps of 5,000 events


def measure(stream, learn, predict):
    """Judge the labels as emitted over the second half. `learn` and `predict` take row indices."""
    n, k = len(stream.X), stream.k
    half = n // 2
    probes = np.random.default_rng(0).integers(half, n, PROBES)
    learn(np.arange(half))
    ids, answers = [], [predict(probes)]
    for start in range(half, n, CHURN_EVENTS):
        ids.append(learn(np.arange(start, min(n, start + CHURN_EVENTS))))
        if start + CHURN_EVENTS <= n:
            answers.append(predict(probes))
    ids, weights = np.concatenate(ids), stream.weights[half:]
    overall, width = loads(ids, weights, k), min(500 * k, len(ids))
    windows = [
        loads(ids[at : at + width], weights[at : at + width], k).max()
        for at in range(0, len(ids) - width + 1, width // 4)
    ]
    churn = float(np.mean(np.diff(answers, axis=0) != 0))
    return Quality(
        overall.min(), overall.max(), max(windows), distortion(stream.points[half:], weights, ids), churn
    )
