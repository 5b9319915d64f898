"""The model, on arrays: what the estimator and the daemon both use."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from stream_wkm.core import offline, report, snapshot
from stream_wkm.core.assign.points import best, shortlist
from stream_wkm.core.assign.screen import new_screen
from stream_wkm.core.batch.data import CHUNK, in_parts
from stream_wkm.core.batch.fit import Effort, FitReport
from stream_wkm.core.faults import Fault, find_faults, sound
from stream_wkm.core.geometry.distance import COSINE, Rule
from stream_wkm.core.labels import Labels
from stream_wkm.core.online import sample
from stream_wkm.core.online.step import SEGMENT, learn_rows
from stream_wkm.core.params import (
    MAX_FEATURES,
    MIN_WEIGHT,
    Label,
    ParamError,
    Params,
    checked_integer,
    checked_number,
)
from stream_wkm.core.refit.changes import changed
from stream_wkm.core.refit.watch import review
from stream_wkm.core.roster import Moves
from stream_wkm.core.state import State, all_or_nothing
from stream_wkm.core.status import Status
from stream_wkm.jit import direct

log = logging.getLogger("stream_wkm")

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
NO_WEIGHTS, NO_TIMES = np.empty(0), np.empty(0, np.int64)
FEW = 4  # rows, which are scanned sooner than screened


class Model:
    """Weighted k-means over named features.

    Points are C-ordered arrays of floats, (n, d), in which `faults` finds nothing. NaN is a missing feature.
    Times are int64 microseconds since the Unix epoch. Clusters are given by their numbers.
    """

    def __init__(
        self, params: Params, features: Sequence[Any] = (), numbers: Sequence[int] | None = None
    ) -> None:
        self.use(State(params, (), numbers))
        self.add_features(features)

    def use(self, state: State) -> None:
        """Take this state in place of the model's own, in one step."""
        k, d = state.rule.centers.shape
        work = new_screen(k, d), np.empty(k + SEGMENT)
        by_id = state.number_of[-1] == k - 1
        self.state, self._work, self._by_id, self._warned = state, work, by_id, False

    @property
    def params(self) -> Params:
        return self.state.params

    @property
    def features(self) -> list[Any]:
        return self.state.features

    @property
    def events(self) -> int:
        return self.state.events

    @property
    def names(self) -> tuple[Label | None, ...]:
        """The label of each number, or None where no cluster has it."""
        labels = dict(zip(self.state.numbers, self.state.labels, strict=True))
        return tuple(map(labels.get, range(self.state.numbers[-1] + 1)))

    def add_features(self, names: Sequence[Any], values: Sequence[float] | None = None) -> None:
        """Take on more features. Past events and the centres are given `values` for them, or 0."""
        if not len(names):
            return
        old, features = self.state, [*self.features, *names]
        if len(features) > MAX_FEATURES:
            raise ParamError("features", f"number {len(features):,}, but the limit is {MAX_FEATURES:,}")
        if not old.features:
            self.use(_begun(State(old.params, features, old.numbers)))
            return
        fill = np.zeros(len(names)) if values is None or old.space.spherical else np.array(values)
        self.use(old.carried(old.params, features, old.numbers, np.arange(len(old.targets)), fill))

    def retune(self, changes: Mapping[str, Any]) -> Moves | None:
        """Change settings, from the next event on. If that moves borders, says how much weight goes where."""
        state, moves = changed(self.state, changes)
        if state is not self.state:
            self.use(state if state.events else _begun(state))
        if moves:
            log.info("event %d: under the new settings, %s", self.events, moves)
        return moves

    def preview(self, changes: Mapping[str, Any]) -> Moves | None:
        """What `retune` would say. Nothing changes."""
        return changed(self.state, changes)[1]

    def faults(self, X: np.ndarray, w: np.ndarray | None = None, missing_ok: bool = False) -> list[Fault]:
        """The rows that the model cannot take, each as (row, reason, detail)."""
        if not len(X):
            return []
        return find_faults(self.state.space, self.features, self.checked(X, w), w, missing_ok)

    def learn(
        self,
        X: np.ndarray,
        w: np.ndarray | None = None,
        details: bool = False,
        t: np.ndarray | None = None,
        top: int = 0,
    ) -> Labels:
        """Label each row from the state that the rows before it left, and learn it.

        If it is interrupted, the model is as it was after some whole event.
        """
        state, n, row = self.state, len(X), 0
        labels = Labels.blank(n, details, min(top, len(state.targets)))
        if not n:
            return labels
        X, pace, described = self.checked(X, w), state.quick, details or top > 0
        weights = NO_WEIGHTS if w is None else np.require(w, float, ["C", "A"])
        times = self.checked_times(t, n)
        chunk = n if state.space.plain else max(256, CHUNK // len(self.features))
        try:
            while row < n:
                if described or state.space.function:  # as many as are sure to meet the same rule
                    chunk = max(1, pace.period - pace.open) if pace.seeded == len(state.targets) else 1
                    before, seeded, far = deepcopy(state.rule), pace.seeded, pace.far
                # Do not embed far beyond the next review, which may change the scales.
                count = min(chunk, SEGMENT if state.pending else n, max(FEW, pace.due - pace.events))
                points = state.space.embed(X[row : row + count])
                taken = self._feed(points, weights[row:], times[row:], labels.ids[row:], n > FEW)
                if described:  # a point that has just become a centre is measured from itself
                    self._describe(
                        labels, row, points[:taken], state.rule if pace.seeded > seeded else before, far
                    )
                row += taken
                self._attend(int(times[row]) if len(times) and not taken else None)
        except KeyboardInterrupt, SystemExit:
            self._attend()
            raise
        return self._numbered(labels)

    def _feed(
        self, points: np.ndarray, weights: np.ndarray, times: np.ndarray, ids: np.ndarray, screened: bool
    ) -> int:
        state, (screen, scratch) = self.state, self._work
        began = time.thread_time() if state.pending else 0.0
        given = state.space.given(points, state.rule.centers)
        arguments = state.parts, screen if screened else None, scratch, points, weights, times, given, ids
        taken = direct(learn_rows, (points.itemsize, screened), arguments)(*arguments)
        if state.pending:
            state.pending.keep_pace(time.thread_time() - began)
        return taken

    def _attend(self, t: int | None = None) -> None:
        """Do what the online step stopped for, if anything, such as an event at time `t`."""
        state, pace = self.state, self.state.quick
        due = pace.events >= pace.due
        if due:
            review(state)
        if state.calendar.is_full(pace.events):
            with all_or_nothing(*state.parts.window, *state.parts.backlog):
                state.calendar.turn(state.events)
        elif t is not None and not due:
            with all_or_nothing(*state.parts.window, *state.parts.backlog):
                state.calendar.meet(t)
        in_doubt = due or self._warned or pace.peak > pace.heaviest
        if in_doubt and report.unreachable(state) != self._warned:
            self.warn_if_unreachable()

    def warn_if_unreachable(self) -> None:
        self._warned = report.unreachable(self.state)
        if self._warned:
            message = "the load targets cannot be met: an event of weight %.4g outweighs a cluster's share"
            log.warning(message, self.state.pace["peak"])

    def predict(
        self, X: np.ndarray, details: bool = False, top: int = 0, on_doubt: Callable[[], None] | None = None
    ) -> Labels:
        """Label the rows, and change nothing. No cap or backlog applies, since nothing is counted.

        Rows that may have faults can be passed with `on_doubt`, which is called if they seem to. That saves
        reading a large array from memory twice.
        """
        space, rule, far = self.state.space, self.state.rule, self.state.pace["far"]
        labels = Labels.blank(len(X), details, min(top, len(rule.gains)))

        def label(pieces: Iterator[slice]) -> None:
            for rows in pieces:
                if on_doubt and not sound(X[rows], space.metric, space.latitude):
                    on_doubt()
                points = space.embed(X[rows])
                if details or top:
                    labels.ids[rows] = -1
                    self._describe(labels, rows.start, points, rule, far)
                else:
                    best(space, points, rule, labels.ids[rows])

        if len(X):
            X = self.checked(X, None)
            in_parts(space, len(X), len(rule.gains) + 16 * top, label)
        return self._numbered(labels)

    def describe(self, X: np.ndarray, numbers: np.ndarray, details: bool = True, top: int = 0) -> Labels:
        """The labels of rows that have been given these clusters."""
        state = self.state
        labels = Labels.blank(len(X), details, min(top, len(state.targets)))
        labels.ids[:] = np.searchsorted(state.number_of, numbers)
        if len(X) and (details or top):
            self._describe(labels, 0, self.embed(X), state.rule, state.pace["far"])
        return self._numbered(labels)

    def _describe(self, labels: Labels, start: int, points: np.ndarray, rule: Rule, far: float) -> None:
        """Fill in what was asked for besides the ids, and any id that is -1."""
        space, rows = self.state.space, slice(start, start + len(points))
        ids, top = labels.ids[rows], 0 if labels.ranks is None else labels.ranks.shape[1]
        costed = labels.margin is not None
        found = shortlist(space, points, rule, min(max(top, 2 * costed), len(rule.gains)), costed=costed)
        ids[ids < 0] = found.ids[ids < 0, 0]
        if labels.ranks is not None:
            labels.ranks[rows] = found.ids[:, :top]
            for row in np.flatnonzero(ids != found.ids[:, 0]):  # balance has had its say
                labels.ranks[start + row] = [ids[row], *found.ids[row, found.ids[row] != ids[row]]][:top]
        if labels.distance is None or labels.margin is None or labels.outlier is None:
            return
        costs = space.own_costs(points, rule.centers, ids)
        labels.distance[rows] = space.distance(costs)
        # How far the scaled distance falls short of the runner-up's.
        own = rule.gains[ids] * found.costs[:, 0]
        lead = (
            found.scores(rule, 1) - found.scores(rule, 0)
            if len(rule.gains) > 1
            else np.full(len(ids), np.inf)
        )
        ratio = np.divide(own, own + lead, out=np.ones(len(own)), where=(lead > 0) & (found.ids[:, 0] == ids))
        labels.margin[rows] = 1 - (ratio if space.metric == COSINE else np.sqrt(ratio))
        if len(distant := np.flatnonzero(costs > far)):
            nearest = shortlist(space, points[distant], space.plain_rule(rule.centers), 1)
            labels.outlier[start + distant] = nearest.costs[:, 0] > far

    def _numbered(self, labels: Labels) -> Labels:
        if self._by_id:
            return labels
        numbers = self.state.number_of
        return labels._replace(
            ids=numbers[labels.ids], ranks=None if labels.ranks is None else numbers[labels.ranks]
        )

    def embed(self, X: np.ndarray) -> np.ndarray:
        """The rows in the model's own space: scaled, or as unit vectors."""
        return self.state.space.embed(self.checked(X, None))

    def distances(self, X: np.ndarray) -> np.ndarray:
        """From each row to the centre of each cluster that is not paused, in the model's own measure."""
        return self.state.space.distance(self.state.space.costs(self.embed(X), self.state.rule.centers))

    def fit(
        self,
        X: np.ndarray,
        w: np.ndarray | None = None,
        max_iter: int = 200,
        tol: float | None = None,
        n_init: int | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> FitReport:
        """Forget everything, and fit the rows offline. Learning can go on from the result."""
        weights = np.ones(len(X)) if w is None else np.where(w >= MIN_WEIGHT, w, 0.0).astype(float)
        effort = Effort(
            checked_integer("max_iter", max_iter, 1, 10**9),
            None if tol is None else checked_number("tol", tol, 0, 1e9),
            None if n_init is None else checked_integer("n_init", n_init, 1, 10**6),
            progress or (lambda *_: None),
        )
        if not weights.any():
            raise ValueError(f"there is nothing to fit: no row has a weight of {MIN_WEIGHT:g} or more")
        state = _begun(State(self.params, self.features, self.state.numbers))
        found = offline.fit(state, self.checked(X, w), weights, effort)
        self.use(state)
        self.warn_if_unreachable()
        loads = np.zeros(len(state.active))
        loads[state.active] = found.loads
        return replace(found, ids=self._numbered(Labels(found.ids)).ids, loads=loads)

    def checked(self, X: np.ndarray, w: np.ndarray | None) -> np.ndarray:
        """Kernels check no bounds, so shapes are checked here."""
        if X.ndim != 2 or X.shape[1] != len(self.features) or not self.features:
            raise ValueError(f"the points have shape {X.shape}, expected (rows, {len(self.features)})")
        if w is not None and w.shape != (len(X),):
            raise ValueError(f"the weights have shape {w.shape}, expected one for each of the {len(X)} rows")
        return X if X.flags.carray and X.dtype in _FLOATS else np.array(X, float, order="C")

    def checked_times(self, t: np.ndarray | None, rows: int) -> np.ndarray:
        if not self.state.calendar.timed:
            return NO_TIMES
        if t is None or t.shape != (rows,):
            raise ValueError("window or half_life is a duration, so each event needs a time; pass t=")
        return np.require(t, np.int64, ["C", "A"])

    def status(self) -> Status:
        return report.status(self.state)

    def rule(self) -> dict[str, Any]:
        """All that decides a prediction, as JSON values. `report.rule` describes them."""
        return report.rule(self.state)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The sample's points, in the user's units, and their weights."""
        rows = sample.held(self.state.parts.sample)
        return self.state.space.restore(rows[:, : sample.WEIGHT]), rows[:, sample.WEIGHT]

    def export(self, whole: bool = True) -> snapshot.Export:
        """The model as JSON values and plain arrays that share no memory with it.

        Unless `whole`, it leaves out the sample, which labelling does not need.
        """
        return snapshot.take(self.state, whole)

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray], metric: Any = None) -> Model:
        """The model that `export` gave. A custom metric is code, which is not stored, so pass it again."""
        model = cls.__new__(cls)
        model.use(snapshot.restore(meta, arrays, metric))
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.restore, (*self.export(), self.state.space.function)


def _begun(state: State) -> State:
    """A new state, with any start centres that the settings give."""
    init, features = state.params.init, state.features
    if isinstance(init, str) or not features:
        return state
    centers = np.array(init)
    if centers.shape[1] != len(features):
        raise ParamError(
            "init", f"has centres of {centers.shape[1]} values, but events have {len(features)} features"
        )
    for row, _, detail in find_faults(state.space, features, centers, None, False):
        raise ParamError("init", f"centre {row}: {detail}")
    points = state.space.embed(centers)
    state.homes[:], state.pace["seeded"] = points[~state.active], len(state.targets)
    for places in state.places().values():
        places[:] = points[state.active]
    return state
