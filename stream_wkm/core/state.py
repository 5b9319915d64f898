"""All that a model is: settings, roster, space, the online step's arrays, and what its reviews remember."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from stream_wkm.core import durations
from stream_wkm.core.balance.backlog import tune
from stream_wkm.core.balance.window import Calendar
from stream_wkm.core.batch.search import Aim
from stream_wkm.core.geometry.distance import COSINE
from stream_wkm.core.geometry.space import Space
from stream_wkm.core.online import sample
from stream_wkm.core.online.parts import OPEN, PACE, new_parts
from stream_wkm.core.params import Label, Params

#: What reviews remember. Counts of events say when.
_WATCH = np.dtype(
    [
        ("reviewed", np.int64),
        ("next", np.int64),  # review
        ("planned", np.int64),  # the next refit that happens whatever the stream does
        ("surveyed", np.int64),  # when the strides of the prices were measured
        ("started", np.int64),  # whether the centres have been fitted to a full sample
        ("onset", np.int64),  # of a change in the stream that has not passed; 0 for none
        ("onset_halvings", float),
        ("answered", np.int64),  # whether a refit has hidden that change since
        ("strays", float),  # the part of the weight that usually strays
        ("refits", np.int64),
        ("epoch", np.int64),  # how often the rule has been replaced, by a refit or for a new roster
        ("roster_epoch", np.int64),  # that, as of the last new roster
        ("revived", np.int64),
        ("outliers", np.int64),  # up to the last review
        ("distortion", float),  # mean cost between the last two reviews
        ("center_movement", float),
        ("factor_movement", float),
    ]
)
FROZEN = -1


class _QuickPace(ctypes.Structure):
    _fields_ = tuple((name, np.ctypeslib.as_ctypes_type(np.dtype(kind))) for name, kind, *_ in PACE.descr)


class State:
    """A roster has a number, a name and a share for each cluster. Only those whose share is above 0 are
    *active*, and have a row in the arrays. An *id* is such a row."""

    def __init__(self, params: Params, features: Sequence[Any], numbers: Sequence[int] | None = None) -> None:
        self.params, self.features = params, list(features)
        self.numbers = list(range(params.n_clusters) if numbers is None else numbers)
        self.labels: tuple[Label, ...] = params.named or tuple(self.numbers)
        self.active = np.array(params.portions) > 0
        self.number_of = np.array(self.numbers, np.int32)[self.active]  # by id
        self.label_of = [label for label, active in zip(self.labels, self.active, strict=True) if active]
        self.space = Space(params, features)
        k, d, exact = len(self.number_of), self.space.dimensions, params.balance == "exact"
        self.parts = new_parts(
            k, d, self.space.cost_metric if exact or not params.alpha else self.space.metric
        )
        self.rule, self.pace = self.parts.rule, self.parts.pace[0]
        #: The same memory as `pace`, by attribute. Each call reads it, and this way is ten times as quick.
        self.quick = _QuickPace.from_buffer(self.parts.pace)
        self._watch = np.zeros(1, _WATCH)
        self.watch = self._watch[0]
        #: Centres: when the start was over, at the last review, and at the last one that found nothing amiss.
        self.start_centers, self.last_centers, self.calm_centers = np.zeros((3, k, d))
        self.last_factors = np.zeros(k)
        self.starved = np.zeros(k, np.int64)  # 1 where next to nothing came between the last two reviews
        self.homes = np.full((params.n_clusters - k, d), np.nan)  # of the paused clusters, if they had any
        self.varied = np.zeros(len(features), np.int64)  # when each scale was first measured, or FROZEN
        self.calendar = Calendar(params, self.parts.window, self.parts.backlog, self.targets, self.label_of)
        self.pending: Any = None  # a refit that is being worked out aside
        self.pace["due"] = self.watch["next"] = self.watch["planned"] = k + 1
        self.configure()
        self.calendar.reset(0)

    def configure(self) -> None:
        """Put the settings where the kernels read them."""
        params, parts, pace, k = self.params, self.parts, self.pace, len(self.number_of)
        shares, exact = np.array(params.portions)[self.active], params.balance == "exact"
        parts.loads["target"] = shares / shares.sum()
        pace["alpha"], pace["beta"], pace["exact"] = params.alpha, params.beta, exact
        life = params.half_life or math.inf
        pace["by_time"], pace["half_life"] = (
            (True, durations.micros(life)) if isinstance(life, str) else (False, life)
        )
        # Closing a mini-batch takes time for each cluster. Only the soft rule depends on how often.
        pace["period"] = params.batch_size * (math.ceil(min(8 * k, 4096) / params.batch_size) if exact else 1)
        parts.sample.terms["key"] = np.random.SeedSequence(params.seed).generate_state(1, np.uint64)
        cap, terms = parts.cap.terms[0], parts.backlog.terms[0]
        cap["limit"], cap["depth"] = params.max_load or 0.0, params.burst * k
        terms["windowed"], terms["even"] = params.window is not None, exact or params.window is not None
        # Half way to the cap, so that the cap itself seldom acts.
        terms["goal"] = 1.0 if terms["even"] else (1 + params.max_load) / 2 if params.max_load else 0.0
        terms["priced"] = exact or (terms["goal"] and not terms["windowed"])
        parts.backlog.clusters["rate"] = terms["goal"] * self.targets
        self.calendar.configure()
        if terms["cost"]:
            tune(parts.backlog)

    @property
    def events(self) -> int:
        return self.quick.events

    @property
    def targets(self) -> np.ndarray:
        return self.parts.loads["target"]

    @property
    def counts(self) -> np.ndarray:
        """The decayed weight of the events given each label, with the open mini-batch."""
        return self.parts.loads["received"] + self.parts.tallies[OPEN]["received"]

    @property
    def aim(self) -> Aim:
        """What the balance mode asks of a refit."""
        params, targets, terms = self.params, self.targets.copy(), self.parts.backlog.terms[0]
        if params.balance == "exact":
            return Aim(targets, self.rule.metric, 0.0, 1.0, 1.0)
        power = params.alpha * (1 if self.space.metric == COSINE else 2)
        return Aim(targets, self.rule.metric, power, 0.0, terms["goal"] if terms["priced"] else math.inf)

    @property
    def factors(self) -> np.ndarray:
        """The factors s. In exact mode, the scaling that the prices come to at a typical distance."""
        if not self.pace["exact"]:
            return self.parts.loads["factor"].copy()
        _, gains, prices, _ = self.rule
        factors = np.sqrt(gains * (self.watch["distortion"] or prices.mean() or 1.0) + prices)
        return factors / factors.sum()

    def rng(self) -> np.random.Generator:
        """Random choices depend on the seed and the count of events alone."""
        return np.random.default_rng([self.params.seed, self.events])

    def totals(self) -> dict[str, np.ndarray]:
        """The arrays that concern the model as a whole, apart from the sample."""
        parts = self.parts
        terms = {
            "backlog_terms": parts.backlog.terms,
            "cap_terms": parts.cap.terms,
            "sample_terms": parts.sample.terms,
        }
        return terms | {"pace": parts.pace, "clock": parts.window.clock, "watch": self._watch}

    def figures(self) -> dict[str, np.ndarray]:
        """The arrays that have an entry for each id."""
        parts = self.parts
        return {
            "gains": self.rule.gains,
            "prices": self.rule.prices,
            "loads": parts.loads,
            "open": parts.tallies[0],
            "recent": parts.tallies[1],
            "backlog": parts.backlog.clusters,
            "buckets": parts.cap.buckets,
            "given": parts.window.given,
            "last_factors": self.last_factors,
            "starved": self.starved,
        }

    def places(self) -> dict[str, np.ndarray]:
        """The arrays that have a point for each id."""
        past = {"start_centers": self.start_centers, "last_centers": self.last_centers}
        return {"centers": self.rule.centers, "calm_centers": self.calm_centers} | past

    def arrays(self) -> dict[str, np.ndarray]:
        """All but the sample's rows."""
        rest = {
            "sums": self.parts.sums,
            "homes": self.homes,
            "scales": self.space.scales,
            "varied": self.varied,
        }
        return self.totals() | self.figures() | self.places() | rest

    def carried(
        self,
        params: Params,
        features: Sequence[Any],
        numbers: Sequence[int],
        ids: np.ndarray,
        fill: np.ndarray,
    ) -> State:
        """A copy under other settings. `ids` gives each new id's old one, or -1 to start blank.

        All that has been seen takes the values `fill` for any new features."""
        new, kept, d = State(params, features, numbers), ids >= 0, self.space.dimensions

        def widened(points: np.ndarray) -> np.ndarray:
            return np.hstack([points, np.broadcast_to(fill, (len(points), len(fill)))])

        for name, array in self.totals().items():
            new.totals()[name][:] = array
        for name, array in self.figures().items():
            new.figures()[name][kept] = array[ids[kept]]
        for name, array in self.places().items():
            new.places()[name][:] = widened(array[ids])
        new.parts.sums[kept, :d] = self.parts.sums[ids[kept]]
        new.space.scales[: len(self.features)], new.varied[: len(self.features)] = (
            self.space.scales,
            self.varied,
        )
        if new.homes.shape[0] == self.homes.shape[0]:
            new.homes[:] = widened(self.homes)
        rows = self.parts.sample.rows[: self.parts.sample.terms[0]["filled"]]
        rows = np.hstack([widened(rows[:, :d]), rows[:, d:]])
        if len(new.parts.sample.rows) == len(self.parts.sample.rows):
            new.parts.sample.rows[: len(rows)] = rows
        else:
            sample.refill(new.parts.sample, rows, self.parts.sample.terms[0]["weight"], self.rng())
        new.configure()
        return new

    def copy(self) -> State:
        return self.carried(
            self.params, self.features, self.numbers, np.arange(len(self.number_of)), np.empty(0)
        )


@contextmanager
def all_or_nothing(*arrays: np.ndarray) -> Iterator[None]:
    """If anything interrupts the block, put these arrays back as they were."""
    before = [array.copy() for array in arrays]
    try:
        yield
    except BaseException:
        for array, values in zip(arrays, before, strict=True):
            array[...] = values
        raise
