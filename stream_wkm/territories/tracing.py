"""The regions of any labelling of the unit square, as polygons that share their borders exactly.

It knows nothing of the rule, so it serves straight and curved borders alike. It labels the corners of a mesh
of triangles, finds where each edge changes label, and joins those crossings. Each round divides the triangles
in which a straight join is wrong.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

GRID = 32  # squares along each side of the first mesh
BULGE = 0.005  # how far a border may stray from a join, over its length. Less gives curves more corners
_HALVINGS = 36  # of an edge, to find its crossing
_HAIR = 1e-7  # of an edge: crossings keep this far from corners, so that no two coincide
_STRAIGHT = 1e-6  # radians

type Labelling = Callable[[np.ndarray], np.ndarray]  # from (n, 2) places to (n,) labels
type Polygon = list[np.ndarray]  # closed rings, (n, 2): the outline anticlockwise, then any holes clockwise


def trace(label: Labelling, seeds: np.ndarray, rounds: int) -> dict[int, list[Polygon]]:
    """`seeds` are places that probably lie in different regions, however small those are."""
    grid = np.mgrid[: GRID + 1, : GRID + 1].reshape(2, -1).T / GRID
    mesh = _Mesh(label, np.vstack([grid, seeds[((seeds > 0) & (seeds < 1)).all(axis=1)]]))
    for _ in range(rounds):
        mesh = _Mesh(label, np.vstack([mesh.corners, mesh.doubts()]))
    return {number: _polygons(rings) for number, rings in sorted(mesh.rings().items())}


class _Mesh:
    """Side s of a triangle runs anticlockwise, from its corner s to the next."""

    def __init__(self, label: Labelling, corners: np.ndarray) -> None:
        from scipy.spatial import Delaunay  # slow to import

        self._label, self.corners = label, np.unique(corners, axis=0)
        self._labels, mesh = label(self.corners), Delaunay(self.corners)
        self._sides = np.stack([mesh.simplices, np.roll(mesh.simplices, -1, axis=1)], axis=2)
        self._outer = np.roll(mesh.neighbors, 1, axis=1) < 0
        self._mixed = np.not_equal(*self._labels[self._sides].transpose(2, 0, 1))
        edges, numbers = np.unique(np.sort(self._sides[self._mixed]), axis=0, return_inverse=True)
        self._crossings = self._cross(*edges.T)
        self._crossing = np.full(self._mixed.shape, -1)  # of each side
        self._crossing[self._mixed] = numbers

    def _cross(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        origins, lengths = self.corners[starts], self.corners[ends] - self.corners[starts]
        along = np.zeros((len(starts), 1))
        for step in 0.5 ** np.arange(1, _HALVINGS + 1):
            along[self._label(origins + (along + step) * lengths) == self._labels[starts]] += step
        return origins + along.clip(_HAIR, 1 - _HAIR) * lengths

    def doubts(self) -> np.ndarray:
        """The middles of the sides of each triangle that holds more than one straight border."""
        crossed = self._mixed.sum(axis=1)
        doubtful, pairs = crossed == 3, crossed == 2
        sides = self._sides[pairs][self._mixed[pairs]].reshape(-1, 2, 2)
        first, second = self._crossings[self._crossing[pairs][self._mixed[pairs]].reshape(-1, 2).T]
        left = BULGE * (second - first) @ np.array([[0, 1], [-1, 0]])
        for along in (0.02, 0.5, 0.98):  # near the ends, a third region may have slipped in
            place = first + along * (second - first)
            for offset, corner in ((left, sides[:, 0, 0]), (-left, sides[:, 0, 1])):
                doubtful[pairs] |= self._label((place + offset).clip(0, 1)) != self._labels[corner]
        return self.corners[self._sides[doubtful]].mean(axis=2).reshape(-1, 2)

    def rings(self) -> dict[int, list[np.ndarray]]:
        """For each label, the closed paths that have it on their left."""
        junctions = self._crossings[self._crossing[self._mixed.all(axis=1)]].mean(axis=1)
        nodes = np.vstack([self._crossings, junctions, self.corners])
        following = {(label, start): end for label, start, end in self._steps(len(nodes) - len(self.corners))}
        rings = defaultdict(list)
        while following:
            (label, first), node = following.popitem()
            path = [first]
            while node != first:
                path.append(node)
                node = following.pop((label, node))
            rings[label].append(_simplified(nodes[path]))
        return rings

    def _steps(self, first_corner: int) -> Iterator[tuple[int, int, int]]:
        """Each as a label and two nodes. The crossings are numbered first, then junctions, then corners."""
        labels, junction = self._labels.tolist(), len(self._crossings)
        edgy = (self._mixed | self._outer).any(axis=1)
        for triangle in zip(
            *(a[edgy].tolist() for a in (self._sides, self._crossing, self._outer)), strict=True
        ):
            leaving, entering = {}, {}
            for (start, end), crossing, outer in zip(*triangle, strict=True):
                if crossing >= 0:
                    leaving[labels[start]] = entering[labels[end]] = crossing
                if outer and crossing >= 0:
                    yield labels[start], first_corner + start, crossing
                    yield labels[end], crossing, first_corner + end
                elif outer:
                    yield labels[start], first_corner + start, first_corner + end
            between = [junction] if len(leaving) == 3 else []
            junction += len(between)
            for label, crossing in leaving.items():
                yield from ((label, *step) for step in pairwise([crossing, *between, entering[label]]))


def _simplified(path: np.ndarray) -> np.ndarray:
    """Close the path, and drop the nodes within its straight borders. Both neighbours drop the same ones."""
    before, after = path - np.roll(path, 1, axis=0), np.roll(path, -1, axis=0) - path
    turns = abs(_cross(before, after)) > _STRAIGHT * (np.hypot(*before.T) * np.hypot(*after.T))
    kept = path[turns | np.isin(path, (0, 1)).any(axis=1)]  # map tools misread a very long edge of the frame
    return np.vstack([kept, kept[:1]])


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]


def _area(ring: np.ndarray) -> float:
    return _cross(ring[:-1] - ring[0], ring[1:] - ring[0]).sum() / 2


def _polygons(rings: list[np.ndarray]) -> list[Polygon]:
    """Give each hole to the smallest outline that winds round it."""
    polygons = [[ring] for ring in sorted(rings, key=_area) if _area(ring) > 0]
    for hole in (ring for ring in rings if _area(ring) < 0):
        for polygon in polygons:
            angles = np.unwrap(np.arctan2(*(polygon[0] - hole[0]).T))
            if abs(angles[-1] - angles[0]) > np.pi:
                polygon.append(hole)
                break
    return polygons[::-1]
