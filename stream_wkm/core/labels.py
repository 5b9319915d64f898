"""What the model says of some events. This module does not load numba."""

from typing import NamedTuple

import numpy as np


class Labels(NamedTuple):
    """One row for each event. A field that was not asked for is None."""

    ids: np.ndarray  # (n,) int32: the number of each event's cluster
    distance: np.ndarray | None = None  # to the centre of that cluster
    margin: np.ndarray | None = None  # from 0, on a border or diverted, to 1
    outlier: np.ndarray | None = None  # (n,) bool
    ranks: np.ndarray | None = None  # (n, top) int32: the best clusters in order, starting with `ids`

    @staticmethod
    def blank(n: int, details: bool = False, top: int = 0) -> Labels:
        ids, ranks = np.empty(n, np.int32), np.empty((n, top), np.int32) if top else None
        if details:
            return Labels(ids, np.empty(n), np.empty(n), np.zeros(n, bool), ranks)
        return Labels(ids, ranks=ranks)
