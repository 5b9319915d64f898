"""Offline results that a stream's labels are judged against. They are fitted to the half that is judged.

Plain k-means is scikit-learn's best of three. Balanced k-means is Lloyd's with optimal-transport assignment:
POT finds the best of three starts on 8,000 of the events, and our exact solver, which the tests check against
a linear program, carries that on over all of them.
"""

from functools import partial

import numpy as np
import ot
from sklearn.cluster import KMeans, kmeans_plusplus

from stream_wkm import WeightedKMeans


def transport_plan(points, centers):
    """The cheapest even assignment, (n, k), and the costs."""
    n, k, costs = len(points), len(centers), ot.dist(points, centers)
    return ot.emd(np.full(n, 1 / n), np.full(k, 1 / k), costs, numItermax=10**7), costs


def transport_lloyd(points, centers):
    cost = np.inf
    for _ in range(30):
        plan, costs = transport_plan(points, centers)
        before, cost, centers = cost, (plan * costs).sum(), plan.T @ points * len(centers)
        if cost > 0.9995 * before:
            break
    return cost, centers


def fits(stream):
    """The plain fit and the balanced one."""
    half, k, rng = len(stream.X) // 2, stream.k, np.random.default_rng(0)
    points, weights = stream.points[half:], stream.weights[half:]
    plain = KMeans(k, n_init=3, random_state=0).fit(points, sample_weight=weights)
    some = points[rng.choice(len(points), 8000, p=weights / weights.sum())]
    starts = plain.cluster_centers_, kmeans_plusplus(some, k, random_state=1)[0], some[:k]
    _, centers = min(map(partial(transport_lloyd, some), starts), key=lambda found: found[0])
    balanced = WeightedKMeans(k, balance="exact", init=centers, outlier_distance=None)
    return plain, balanced.fit(points, w=weights, max_iter=20)


def hindsight(points, windows, centers):
    """Labels that solve the transport problem in each window, with all its events known."""
    parts = np.split(points, np.flatnonzero(np.diff(windows)) + 1)
    return np.concatenate([transport_plan(part, centers)[0].argmax(axis=1) for part in parts])


def nearest_with_room(points, windows, centers):
    """What a user would script: skip any cluster above 1.1 times its share so far, plus one event."""
    ids, counts, k = [], np.zeros(len(centers)), len(centers)
    for opens, costs in zip(np.diff(windows, prepend=-1) != 0, ot.dist(points, centers), strict=True):
        counts *= not opens
        ids.append(np.where(counts <= 1.1 * counts.sum() / k + 1, costs, np.inf).argmin())
        counts[ids[-1]] += 1
    return np.array(ids)
