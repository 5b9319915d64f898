"""The model, on arrays: what the estimator and the daemon both use."""

import logging
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np

from stream_wkm.core import offline, sample, snapshot
from stream_wkm.core.distance import COSINE, Rule
from stream_wkm.core.faults import Fault, find_faults, sound
from stream_wkm.core.history import History
from stream_wkm.core.labels import Labels
from stream_wkm.core.learner import NO_WEIGHTS, Learner
from stream_wkm.core.lloyd import Data
from stream_wkm.core.offline import FitReport
from stream_wkm.core.params import (
    FIXED,
    MAX_FEATURES,
    MIN_WEIGHT,
    TUNABLE,
    ParamError,
    Params,
    checked_integer,
    checked_number,
)
from stream_wkm.core.review import Review, scaling_factors
from stream_wkm.core.screen import MARGIN, new_screen
from stream_wkm.core.space import Space
from stream_wkm.core.standardize import rescale
from stream_wkm.core.status import Status
from stream_wkm.threads import PROCESSORS, in_background

log = logging.getLogger("stream_wkm")

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
CHUNK = 2**17  # values embedded at a time, so that they are still in cache when they are labelled
THREAD_WORK = 10_000_000  # the multiplications, roughly, that are worth starting a thread for
SETTLED = 0.05  # centres and factors that move less than this between reviews have converged


class Model:
    """Weighted k-means over named features.

    Points are C-ordered arrays of floats, (n, d), in which `faults` finds nothing. NaN is a missing feature.
    """

    def __init__(self, params: Params, features: Sequence[Any] = ()) -> None:
        self.features: list[Any] = []
        self.learner = Learner(params, Space(params, ()), capacity=1)
        self.history = History(planned=params.n_clusters + 1)
        self.learner.now["due"] = self.history.planned
        self._warned = False
        self.add_features(features)

    @property
    def params(self) -> Params:
        return self.learner.params

    @property
    def events(self) -> int:
        return int(self.learner.now["events"])

    @property
    def centers(self) -> np.ndarray:
        """A copy of the centres, (k, d), in the user's units."""
        return self.learner.space.restore(self.learner.state.rule.centers)

    def add_features(self, names: Sequence[Any], values: Sequence[float] | None = None) -> None:
        """Take on more features. Past events and the centres are given `values` for them, or 0."""
        if not len(names):
            return
        params, old, features = self.params, self.learner, [*self.features, *names]
        if len(features) > MAX_FEATURES:
            raise ParamError("features", f"number {len(features):,}, but the limit is {MAX_FEATURES:,}")
        learner = Learner(params, Space(params, features))
        if self.features:
            fill = np.zeros(len(names)) if values is None or learner.space.spherical else np.array(values)
            snapshot.widen(old, learner, self.history, fill)
        else:
            learner.state.scalars[:] = old.state.scalars
            self._place_given_centers(learner, features)
        self.history.frozen = np.append(self.history.frozen, np.zeros(len(names)))
        self.learner, self.features = learner, features

    def _place_given_centers(self, learner: Learner, features: list[Any]) -> None:
        if isinstance(self.params.init, str):
            return
        centers = np.array(self.params.init)
        if centers.shape[1] != len(features):
            raise ParamError(
                "init", f"has centres of {centers.shape[1]} values, but events have {len(features)} features"
            )
        for row, _, detail in find_faults(learner.space, features, centers, None, False):
            raise ParamError("init", f"centre {row}: {detail}")
        learner.state.rule.centers[:] = self.history.start_centers = learner.space.embed(centers)
        learner.now["seeded"] = len(centers)

    def retune(self, params: Params) -> None:
        """Take on the settings that can change, and refuse any that would make nonsense of the state."""
        for name in FIXED:
            own, new = getattr(self.params, name), getattr(params, name)
            if own != new:
                raise ParamError(name, f"is {new!r}, but the model was trained with {own!r}")
        old, changes = self.params, {name: getattr(params, name) for name in TUNABLE}
        if all(getattr(old, name) == value for name, value in changes.items()):
            return
        self.learner.retune(Params(**old.as_dict() | changes))
        if self.events and any(
            getattr(old, name) != changes[name] for name in ("balance", "shares", "max_load")
        ):
            self.history.planned = self.learner.now["due"] = self.events + 1
            self.history.started = False
        elif old.half_life != params.half_life:
            self.learner.now["due"] = min(self.learner.now["due"], self.events + 2048)

    def faults(self, X: np.ndarray, w: np.ndarray | None = None, missing_ok: bool = False) -> list[Fault]:
        """The rows that the model cannot take, each as (row, reason, detail)."""
        if not len(X):
            return []
        return find_faults(self.learner.space, self.features, self.checked(X, w), w, missing_ok)

    def learn(
        self, X: np.ndarray, w: np.ndarray | None = None, details: bool = False, partner: bool = False
    ) -> Labels:
        """Label each row from the state that the rows before it left, and learn it.

        With `partner`, a second thread may help. The daemon has a parser to give that core to.
        """
        learner, n, row = self.learner, len(X), 0
        labels = Labels.blank(n, details)
        X = self.checked(X, w) if n else X
        weights = NO_WEIGHTS if w is None else np.require(w, float, ["C", "A"])
        chunk = n if learner.space.plain else max(256, CHUNK // max(1, len(self.features)))
        while row < n:
            points = learner.space.embed(X[row : row + (learner.steady if details else chunk)])
            if details:
                before, seeded = deepcopy(learner.state.rule), learner.now["seeded"]
            taken = learner.feed(points, weights[row:], labels.ids[row:], partner)
            if details:  # a point that has just become a centre is measured from itself
                rule = learner.state.rule if learner.now["seeded"] > seeded else before
                self._describe(labels, row, points[:taken], rule)
            row += taken
            self.attend()
        return labels

    def attend(self) -> None:
        """Do what the online step stopped for, if anything."""
        learner, now = self.learner, self.learner.now
        if now["sampled"] == len(learner.state.sample):
            Review(learner, self.history).make_room()
        if now["events"] >= now["due"]:
            Review(learner, self.history).run()
        if now["unreachable"] != self._warned:
            self._warned = not self._warned
            if self._warned:
                log.warning(
                    "the load targets cannot be met: an event of weight %.4g outweighs a cluster's share",
                    now["heaviest"],
                )

    def predict(
        self, X: np.ndarray, details: bool = False, on_doubt: Callable[[], None] | None = None
    ) -> Labels:
        """Label the rows, and change nothing. No cap applies, since nothing is counted.

        Rows that may have faults can be passed with `on_doubt`, which is called if they seem to. That saves
        reading a large array from memory twice.
        """
        space, rule, n = self.learner.space, self.learner.state.rule, len(X)
        labels = Labels.blank(n, details)
        X = self.checked(X, None) if n else X
        chunk, idle = max(512, CHUNK // max(1, len(self.features))), self.learner.idle_screens

        def label(first: int, last: int) -> None:
            try:
                screen = idle.pop()
            except IndexError:
                screen = new_screen(*rule.centers.shape)
            for start in range(first, last, chunk):
                rows = X[start : min(last, start + chunk)]
                if on_doubt and not sound(rows, space.metric, space.latitude):
                    on_doubt()
                points = space.embed(rows)
                space.label(points, rule, screen, labels.ids[start : start + len(rows)])
                if details:
                    self._describe(labels, start, points, rule)
            idle.append(screen)

        work = n * (rule.centers.size + 30 * (space.dimensions + 4))
        threads = 1 if space.function else min(PROCESSORS, work // THREAD_WORK)
        if threads <= 1:
            label(0, n)
            return labels
        cuts = [n * part // threads for part in range(threads + 1)]
        others = [in_background(label, *part) for part in pairwise(cuts[1:])]
        label(0, cuts[1])
        for other in others:
            other.result()
        return labels

    def _describe(self, labels: Labels, start: int, points: np.ndarray, rule: Rule) -> None:
        """Fill in each row's distance, and how far its scaled distance falls short of the runner-up's."""
        assert labels.distance is not None and labels.margin is not None  # noqa: PT018
        space, rows = self.learner.space, slice(start, start + len(points))
        found, ids = space.assign(points, rule, details=True), labels.ids[rows]
        own, lead = rule.gains[ids] * found.costs, found.details[:, MARGIN] * (found.ids == ids)
        ratio = np.divide(own, own + lead, out=np.ones(len(own)), where=lead > 0)
        labels.distance[rows] = space.distance(space.own_costs(points, rule.centers, ids))
        labels.margin[rows] = 1 - (ratio if space.metric == COSINE else np.sqrt(ratio))

    def fit(
        self,
        X: np.ndarray,
        w: np.ndarray | None = None,
        max_iter: int = 200,
        tol: float = 1e-4,
        n_init: int | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> FitReport:
        """Forget everything, and fit the rows offline. Learning can go on from the result."""
        weights = np.ones(len(X)) if w is None else np.where(w >= MIN_WEIGHT, w, 0.0)
        max_iter, tol = checked_integer("max_iter", max_iter, 1, 10**9), checked_number("tol", tol, 0, 1e9)
        n_init = checked_integer("n_init", offline.RESTARTS if n_init is None else n_init, 1, 10**6)
        if not weights.any():
            raise ValueError(f"there is nothing to fit: no row has a weight of {MIN_WEIGHT:g} or more")
        fresh = Model(self.params, self.features)
        learner, history, space = fresh.learner, fresh.history, fresh.learner.space
        data = Data(space, space.embed(self.checked(X, w)), weights)
        if space.scaled:
            rescale(learner, history, data, final=True)
            data = Data(space, space.embed(self.checked(X, w)), weights)
        outcome = offline.fit(learner, data, max_iter, tol, n_init, progress or (lambda *_: None))
        learner.now["events"] = len(data)
        Review(learner, history).after_fit(data, outcome.ids, outcome.converged)
        self.learner, self.history = learner, history
        self.attend()
        targets = learner.state.clusters["target"]
        loads = data.masses(outcome.ids, len(targets)) / weights.sum() / targets
        distances = space.distance(space.own_costs(data.points, learner.state.rule.centers, outcome.ids))
        return FitReport(outcome.ids, outcome.iterations, outcome.converged, loads, data.mean(distances**2))

    def checked(self, X: np.ndarray, w: np.ndarray | None) -> np.ndarray:
        """Kernels check no bounds, so shapes are checked here."""
        if X.ndim != 2 or X.shape[1] != len(self.features) or not self.features:
            raise ValueError(f"the points have shape {X.shape}, expected (rows, {len(self.features)})")
        if w is not None and w.shape != (len(X),):
            raise ValueError(f"the weights have shape {w.shape}, expected one for each of the {len(X)} rows")
        return X if X.flags.carray and X.dtype in _FLOATS else np.array(X, float, order="C")

    def status(self) -> Status:
        learner, history, space = self.learner, self.history, self.learner.space
        counts, targets = learner.counts, learner.state.clusters["target"].copy()
        shares = counts / (counts.sum() or 1.0)
        centers = self.centers
        tallies = learner.state.tallies
        weight = tallies["mass"].sum()
        cost = (
            tallies["scatter"].sum() / weight if weight > 64 * learner.now["typical"] else history.distortion
        )
        moving = max(history.center_movement, history.factor_movement) > SETTLED
        return Status(
            events=self.events,
            names=self.params.names,
            features=tuple(self.features),
            centers=centers,
            start_centers=space.restore(history.start_centers) if history.start_centers.size else centers,
            counts=counts,
            shares=shares,
            targets=targets,
            loads=shares / targets,
            scaling_factors=scaling_factors(learner, history),
            center_movement=history.center_movement,
            factor_movement=history.factor_movement,
            distortion=float(space.distance(np.array(cost)) ** 2),
            imbalance=float((shares / targets).max()),
            converged=history.started and self.events >= history.unsettled and not moving,
            revived=history.revived,
            refits=history.refits,
            diverted=int(learner.now["diverted"]),
            unreachable=bool(learner.now["unreachable"]),
        )

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The reservoir's points, in the user's units, and their weights."""
        points, weights = sample.split(sample.recent(self.learner.state, 0))
        return self.learner.space.restore(points), weights.copy()

    def export(self, whole: bool = True) -> snapshot.Export:
        """The model as JSON values and plain arrays that share no memory with it.

        Unless `whole`, it leaves out the sample and what was measured on it, which labelling does not need.
        """
        return snapshot.take(self.learner, self.history, self.features, whole)

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray], metric: Any = None) -> Model:
        """The model that `export` gave. A custom metric is code, which is not stored, so pass it again."""
        model = cls.__new__(cls)
        model.learner, model.history, model.features = snapshot.restore(meta, arrays, metric)
        model._warned = False
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.restore, (*self.export(), self.learner.space.function)
