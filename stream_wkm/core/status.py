"""A model at a glance. This module does not load numba."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class WindowStatus:
    closed: int  # windows so far
    last_loads: np.ndarray | None  # in the last one that closed
    last_imbalance: float | None  # the highest of those
    last_events: int
    open_loads: np.ndarray
    open_events: int
    start: float | None  # of the open one, in Unix seconds or in events; None before the first event
    end: float | None


@dataclass(frozen=True)
class Status:
    """A copy of what a model would tell about itself. Arrays have a row for each cluster, paused ones too."""

    events: int
    names: tuple[str | int, ...]
    numbers: tuple[int, ...]
    paused: np.ndarray
    features: tuple[str | int, ...]
    latitude: int | None  # which feature is one
    centers: np.ndarray  # in the user's units; NaN for a cluster that has been paused from the start
    start_centers: np.ndarray  # where the centres stood when the start was over
    counts: np.ndarray
    shares: np.ndarray  # of the running counts
    targets: np.ndarray
    loads: np.ndarray  # the running count over what the cluster was due
    scaling_factors: np.ndarray
    center_movement: float  # between the last two reviews, over the typical distance to a centre
    factor_movement: float  # the part of the factors' sum that changed hands in that time
    distortion: float  # weighted mean squared distance to the centre, of recent events that were no outliers
    imbalance: float  # the highest load
    converged: bool
    revived: int
    refits: int
    diverted: int
    outliers: int
    unreachable: bool  # a single event outweighs a cluster's share
    window: WindowStatus | None
