"""Slow prices, and the pressure of each cluster's backlog.

    label(x) = argminᵢ gainᵢ · cost(x, μᵢ) + priceᵢ + pressure(backlogᵢ)

The backlog is the weight that a cluster has had beyond its share: in this window or, with none, over the
model's memory. Its pressure changes with every event, and is slight until the backlog outgrows its allowance.
Prices describe the territory. They follow the demand slowly, and take over whatever pressure lasts.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_wkm.jit import index, inline, kernel

# With no window. A smaller allowance or more strength holds loads closer, and sends more events astray.
ALLOWANCE = 0.011  # of the weight that the cluster is due over the model's memory
CHANCE = 0.2  # or, if that is more, so many standard deviations of chance
STRENGTH = 0.85  # the pressure of a backlog as large as its allowance, in typical costs. It grows as the cube
#: A cluster whose demand swings may fall further short, since filling it out of season spoils it for when its
#: events come back. Its allowance grows as this power of its variance over that of chance.
SWING = 0.875
#: Prices answer to demand, and take over pressure, so many times in the model's memory. More adds churn.
AGILITY, TAKEOVER = 7.5, 1.5

# In a window, pressure grows as the square of the backlog over what chance could still undo.
WINDOW_STRENGTH = 0.75  # in typical costs
FEW = 35.0  # with fewer events a cluster than this, each one counts, and one too many is resisted harder
SHORT = 0.2  # the part of the strength that draws events to a cluster that is behind, often from afar

_TERMS = np.dtype(
    [
        ("goal", float),  # the multiple of its target that a cluster is held to; 0 for no pressure
        ("even", np.int64),  # whether falling short counts too
        ("windowed", np.int64),
        ("priced", np.int64),  # whether prices move
        ("flow", float),  # weight since the mini-batch opened
        ("left", float),  # events still expected in the window
        ("size", float),  # and in all of it
        ("memory", float),  # in events: decayed, since the targets were set
        ("delay", float),  # events that pass before a new price takes effect; 0 but for replicas
        ("unit", float),  # events per unit of weight
        ("typical", float),  # how many average events the one that a typical unit of weight belongs to weighs
        ("cost", float),  # a typical one; 0 until it has been measured
    ]
)
_CLUSTER = np.dtype(
    [
        ("rate", float),  # its goal, as a share of the flow
        ("backlog", float),  # as the mini-batch opened
        ("taken", float),  # since then
        ("over", float),  # the pressure of a backlog of one event
        ("under", float),  # and of minus one
        ("stride", float),  # a change of price that moves a good part of its events
        ("felt", float),  # the mean pressure on the labels of replicas, which settle it themselves
        ("swing", float),  # the variance of its demand over that of chance
    ]
)


class Backlog(NamedTuple):
    terms: np.ndarray  # (1,) _TERMS
    clusters: np.ndarray  # (k,) _CLUSTER


def new_backlog(k: int) -> Backlog:
    backlog = Backlog(np.zeros(1, _TERMS), np.zeros(k, _CLUSTER))
    backlog.terms["typical"] = 1.0
    return backlog


@inline
def _pressure(backlog: Backlog, i: int, flow: float, left: float) -> float:
    terms, c = backlog.terms[0], backlog.clusters[np.uint64(i)]
    events = (c.backlog + c.taken - c.rate * flow) * terms.unit
    strength = c.over if events > 0 else c.under
    if terms.windowed:
        return strength * events * abs(events) / (terms.typical + left * c.rate)
    return strength * events * events * events


@inline
def pressure(backlog: Backlog, i: int) -> float:
    return _pressure(backlog, i, backlog.terms[0].flow, backlog.terms[0].left)


@inline
def least_pressure(backlog: Backlog, i: int, weight: float, fewest: float, most: float) -> float:
    """The lowest that it can be while so much weight passes, with so many events left in the window."""
    flow = backlog.terms[0].flow + 1.001 * weight
    if backlog.terms[0].windowed:
        return min(_pressure(backlog, i, flow, fewest), _pressure(backlog, i, flow, most))
    return _pressure(backlog, i, flow, most)


@inline
def count(backlog: Backlog, i: int, w: float) -> None:
    backlog.clusters[np.uint64(i)].taken += w
    backlog.terms[0].flow += w


@inline
def relief_for(backlog: Backlog, i: int) -> int:
    """Where an outlier goes. None is near, so a cluster that is well ahead hands it to the last behind."""
    terms, best = backlog.terms[0], i
    if terms.even and pressure(backlog, i) > terms.cost:
        for other in range(len(backlog.clusters)):
            if pressure(backlog, other) < pressure(backlog, best):
                best = other
    return index(best)


@inline
def _eighths(value: float, power: float) -> float:
    """A power of so many eighths, by roots alone, which round alike on every system."""
    root, result = math.sqrt(math.sqrt(math.sqrt(value))), 1.0
    for _ in range(int(8 * power)):
        result *= root
    return result


@kernel
def tune(backlog: Backlog) -> None:
    """Work out each cluster's response from the terms."""
    terms = backlog.terms[0]
    for c in backlog.clusters:
        if terms.windowed:
            few = FEW / (3.0 + terms.size * c.rate / terms.typical)
            strength = WINDOW_STRENGTH * terms.cost / terms.typical
            c.over, c.under = strength * (1.0 + few * few), strength * SHORT
        else:
            due = 8.0 + terms.memory * c.rate
            allowance = max(ALLOWANCE * due, CHANCE * math.sqrt(due * terms.typical))
            over, under = allowance, allowance * _eighths(max(1.0, c.swing), SWING)
            strength = STRENGTH * max(terms.cost, c.stride / 3)  # a cluster far from the rest needs more
            c.over, c.under = strength / (over * over * over), strength / (under * under * under) * terms.even


@inline
def settle(backlog: Backlog, prices: np.ndarray, events: int, decay: float) -> None:
    """Close a mini-batch of so many events, and move the prices."""
    terms, lowest = backlog.terms[0], np.inf
    terms.memory = terms.memory * decay + events
    part = events / max(terms.memory, 4.0 * events, 4.0 * terms.delay)
    most = terms.cost  # of the pressure is taken over, or one burst would redraw the territory
    for price in prices:
        most = max(most, terms.cost + price / 8)
    for i in range(len(prices)):
        c = backlog.clusters[i]
        excess, due = (c.taken - c.rate * terms.flow) * terms.unit, terms.flow * terms.unit * c.rate
        if terms.priced:
            prices[i] += (
                TAKEOVER * part * min(max(c.felt if terms.delay else pressure(backlog, i), -most), most)
            )
        c.backlog, c.taken = c.backlog + c.taken - c.rate * terms.flow, 0.0
        if due > 0 and not terms.windowed:
            prices[i] += c.stride * excess / max(due, events * c.rate) * min(AGILITY * part, 0.25)
            c.swing += (excess * excess / (due * terms.typical) - c.swing) * 2.0 * part
            c.backlog = (c.backlog if terms.even else max(c.backlog, 0.0)) * (1.0 - part)
        lowest = min(lowest, prices[i])
    for i in range(len(prices)):
        prices[i] = max(0.0, prices[i] - (lowest if terms.even or lowest > 0 else 0.0))
    terms.flow = 0.0
    tune(backlog)
