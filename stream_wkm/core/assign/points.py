"""The way in from Python. Arrays of points are in the model's space, and in C order."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stream_wkm.core.assign.screen import Screen, assign, new_screen
from stream_wkm.core.assign.shortlist import fill_shortlists
from stream_wkm.core.assign.tiles import TILE
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.core.geometry.space import Space
from stream_wkm.jit import direct
from stream_wkm.threads import PROCESSORS

SPARE = 2  # places in the queue beyond the list's own, so that close calls seldom need a full scan


class Shortlist(NamedTuple):
    ids: np.ndarray  # (n, m) int32, best first
    costs: np.ndarray  # (n, m), before gains and prices

    @staticmethod
    def blank(n: int, m: int) -> Shortlist:
        return Shortlist(np.empty((n, m), np.int32), np.empty((n, m)))

    def scores(self, rule: Rule, place: int) -> np.ndarray:
        ids = self.ids[:, place]
        return rule.gains[ids] * self.costs[:, place] + rule.prices[ids]


@lru_cache(maxsize=2)
def _idle(k: int, d: int) -> deque[Screen]:
    """A few rows are labelled in less time than it takes to make a screen, so the last ones are kept."""
    return deque(maxlen=PROCESSORS)


@contextmanager
def borrowed_screen(rule: Rule) -> Iterator[Screen]:
    idle = _idle(*rule.centers.shape)
    try:
        screen = idle.pop()
    except IndexError:
        screen = new_screen(*rule.centers.shape)
    yield screen
    idle.append(screen)


def best(space: Space, points: np.ndarray, rule: Rule, ids: np.ndarray | None = None) -> np.ndarray:
    """Each point's cluster under the rule, in `ids` if that is given."""
    ids = np.empty(len(points), np.int32) if ids is None else ids
    with borrowed_screen(rule) as screen:
        arguments = points, rule, space.given(points, rule.centers), screen, ids
        direct(assign, points.itemsize, arguments)(*arguments)
    return ids


def shortlist(
    space: Space, points: np.ndarray, rule: Rule, m: int, into: Shortlist | None = None, costed: bool = True
) -> Shortlist:
    """Each point's best m clusters, of k or fewer. Further columns of `into` name others to cost.

    Unless `costed`, only the ids are of use.
    """
    found = into or Shortlist.blank(len(points), m)
    work = np.empty((m + SPARE, TILE), np.float32), np.empty(m)
    with borrowed_screen(rule) as screen:
        arguments = points, rule, space.given(points, rule.centers), screen, *work, *found, costed
        direct(fill_shortlists, points.itemsize, arguments)(*arguments)
    return found
