"""A fixed set of weighted points, and the passes that are made over it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stream_wkm.core.assign.points import Shortlist, best, shortlist
from stream_wkm.core.geometry.distance import Rule, is_outlier, move_center, pull, spread_cost
from stream_wkm.core.geometry.space import Space
from stream_wkm.core.online.sample import draw, spaced
from stream_wkm.jit import direct, index, kernel
from stream_wkm.threads import side_by_side

CHUNK = 2**17  # values embedded at a time, so that they are still in cache when they are used
THREAD_WORK = 10_000_000  # the multiplications, roughly, that are worth starting a thread for
GOLDEN = (5**0.5 - 1) / 2  # whose multiples spread most evenly around a circle
PARTS = 4  # into which a large pass is cut. Sums are taken part by part, so it is the same on every machine

#: Some rows, and their points.
type Piece = tuple[slice, np.ndarray]


def in_parts[T](space: Space, n: int, k: int, work: Callable[[Iterator[slice]], T]) -> list[T]:
    """The work's result for each part of n rows, which it measures against k centres, a run at a time."""
    d = space.dimensions
    parts = PARTS if n * (k * d + 30 * (d + 4)) >= 2 * THREAD_WORK and not space.function else 1
    chunk = max(512, 4 * k, CHUNK // d)

    def runs(part: int) -> Iterator[slice]:
        last = n * (part + 1) // parts
        return (slice(start, min(last, start + chunk)) for start in range(n * part // parts, last, chunk))

    return [work(runs(0))] if parts == 1 else side_by_side(lambda part: work(runs(part)), parts)


@dataclass(frozen=True)
class Data:
    space: Space
    rows: np.ndarray  # (n, d)
    weights: np.ndarray  # (n,)
    raw: bool = False  # whether the rows are still in the user's units, to spare a copy of them all
    far: float = np.inf  # a point at more than this cost from every centre pulls on none

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def points(self) -> np.ndarray:
        return self.space.embed(self.rows) if self.raw else self.rows

    def take(self, rows: np.ndarray | slice) -> Data:
        taken = self.rows[rows] if isinstance(rows, slice) else self.rows.take(rows, axis=0)
        return replace(
            self, rows=self.space.embed(taken) if self.raw else taken, weights=self.weights[rows], raw=False
        )

    def drawn(self, count: int, rng: np.random.Generator, groups: np.ndarray | None = None) -> Data:
        """So many points of equal weight that stand for them all, in random order.

        With a number for each row's group, they take turns so that any run of them holds each in proportion.
        """
        if groups is None:
            rows = draw(self.weights, count, rng)
        else:
            order = np.argsort(groups.astype(np.uint16), kind="stable")
            turns = np.argsort(np.arange(count) * GOLDEN % 1, kind="stable")
            rows = np.empty(count, np.intp)
            rows[turns] = order[spaced(self.weights[order], count, rng)]
        some = self.take(rows)
        return replace(some, weights=np.full(count, self.weights.sum() / count))

    def over[T](self, k: int, work: Callable[[Iterator[Piece]], T]) -> list[T]:
        """Like `in_parts`, with the points of each run of rows."""

        def pieces(runs: Iterator[slice]) -> Iterator[Piece]:
            return (
                (rows, self.space.embed(self.rows[rows]) if self.raw else self.rows[rows]) for rows in runs
            )

        return in_parts(self.space, len(self), k, lambda runs: work(pieces(runs)))

    def labels(self, rule: Rule) -> np.ndarray:
        ids = np.empty(len(self), np.int32)
        self.over(
            len(rule.gains), lambda pieces: [best(self.space, p, rule, ids[rows]) for rows, p in pieces]
        )
        return ids

    def shortlist(
        self, rule: Rule, m: int, into: Shortlist | None = None, only: np.ndarray | None = None
    ) -> Shortlist:
        """For all rows, or `only` those, which are gathered a run at a time."""
        n = len(self if only is None else only)
        found = into or Shortlist.blank(n, m)

        def fill(runs: Iterator[slice]) -> None:
            for rows in runs:
                points = self.take(rows if only is None else only[rows]).rows
                shortlist(self.space, points, rule, m, Shortlist(found.ids[rows], found.costs[rows]))

        in_parts(self.space, n, len(rule.gains) + 16 * m, fill)
        return found

    def costs(self, centers: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Of every point to the centre of its own cluster."""
        found = self.over(
            0, lambda pieces: [self.space.own_costs(p, centers, ids[rows]) for rows, p in pieces]
        )
        return np.concatenate([costs for part in found for costs in part])

    def masses(self, ids: np.ndarray, k: int) -> np.ndarray:
        return np.bincount(ids, self.weights, k)

    def mean(self, values: np.ndarray) -> float:
        return float((self.weights * values).sum() / self.weights.sum())


class Move(NamedTuple):
    """What recentring found."""

    masses: np.ndarray  # (k,)
    cost: float  # the points' mean, before the move
    gain: float  # the part of that which the move saved


@kernel
def _gather(
    points: np.ndarray,
    weights: np.ndarray,
    ids: np.ndarray,
    rule: Rule,
    given: np.ndarray,
    far: float,
    sums: np.ndarray,
    pulls: np.ndarray,
) -> float:
    """Add up each cluster's weighted offsets and their weight. Returns the weighted sum of the costs."""
    scatter = 0.0
    for row in range(len(points)):
        i = index(ids[row])
        cost = spread_cost(points, row, rule, given, i)
        if cost <= far or not is_outlier(points, row, rule, given, far):
            scatter, pulls[i] = scatter + weights[row] * cost, pulls[i] + weights[row]
            pull(points, row, rule.centers, i, weights[row], sums)
    return scatter


@kernel
def _move(rule: Rule, sums: np.ndarray, pulls: np.ndarray) -> float:
    """Returns the weighted sum of the centres' squared shifts."""
    shift = 0.0
    for i in range(len(pulls)):
        if pulls[i] > 0:
            for j in range(sums.shape[1]):
                sums[-1, j] = rule.centers[i, j]
            move_center(rule, i, sums, pulls[i])
            for j in range(sums.shape[1]):
                shift += pulls[i] * (rule.centers[i, j] - sums[-1, j]) ** 2
    return shift


def recenter(data: Data, ids: np.ndarray, rule: Rule, part: float = 1.0) -> Move:
    """Move each centre to the weighted mean of its points, or this part of the way."""
    k, d = rule.centers.shape

    def gather(pieces: Iterator[Piece]) -> tuple[float, np.ndarray, np.ndarray]:
        scatter, sums, pulls = 0.0, np.zeros((k + 1, d)), np.zeros(k)  # the last row is working memory
        for rows, points in pieces:
            given = data.space.given(points, rule.centers)
            arguments = points, data.weights[rows], ids[rows], rule, given, data.far, sums, pulls
            scatter += direct(_gather, (points.itemsize, ids.itemsize), arguments)(*arguments)
        return scatter, sums, pulls

    (scatter, sums, pulls), *others = data.over(0, gather)
    for more in others:
        scatter, sums, pulls = scatter + more[0], sums + more[1], pulls + more[2]
    shift = direct(_move, 0, (rule, sums, pulls))(rule, sums * part, pulls)
    masses = pulls if data.far == np.inf else data.masses(ids, k)
    return Move(masses, scatter / (pulls.sum() or 1.0), shift / scatter if scatter > 0 else 0.0)
