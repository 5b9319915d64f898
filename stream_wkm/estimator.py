"""The model as a river clusterer."""

import os
import struct
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from operator import itemgetter
from typing import Any, Self

import numpy as np
from river import base
from tqdm import tqdm

from stream_wkm import checkpoint, tables, times
from stream_wkm.core.batch.fit import FitReport
from stream_wkm.core.faults import find_faults
from stream_wkm.core.geometry.space import Space
from stream_wkm.core.labels import Labels
from stream_wkm.core.model import Model
from stream_wkm.core.online.single import REFERRED, single
from stream_wkm.core.params import TUNABLE, Params, checked_integer
from stream_wkm.core.roster import Moves, changed
from stream_wkm.core.status import Status

_DEFAULTS = Params()
_PARAMETERS = frozenset(_DEFAULTS.as_dict())
_UNUSUAL = (KeyError, TypeError, OverflowError, struct.error)  # the long way round explains these


class WeightedKMeans(base.Clusterer):
    """Streaming k-means whose clusters stay evenly loaded.

    Each cluster keeps a running count of the weight that it has received. A busy cluster's distances are
    scaled up, so the events near its border go to its neighbours. Every event is labelled at once, and the
    centres and scaling factors move after each mini-batch. The labels depend only on the events, their order
    and these parameters, however the events are split between calls.

    Parameters
    ----------
    n_clusters
        The number of clusters, k.
    alpha
        How hard the soft rule pushes towards even loads. At 0 this is k-means that ignores outliers.
    beta
        The share of the old scaling factors that is kept at each mini-batch.
    half_life
        The age at which an event counts for half: a number of events, or a duration such as `"30d"`. `None`
        never forgets.
    batch_size
        The number of events in a mini-batch.
    balance
        `"soft"` evens loads out at little cost in tightness. `"exact"` makes them meet their targets.
    shares
        The relative load that each cluster should take. By default they are equal. A mapping such as
        `{"ada": 2, "ben": 1}` is the roster: it sets k and the labels, and can change on a trained model. A
        share of 0 pauses a cluster.
    max_load
        A hard cap on every cluster's load, as a multiple of its share, such as 1.1.
    metric
        `"euclidean"`, `"haversine"` (latitude and longitude in degrees), `"cosine"`, `"manhattan"`, or a
        function of two arrays that returns their distance.
    init
        `"k-means++"`, `"random"`, or k start centres.
    labels
        Names to return in place of 0 to k − 1.
    standardize
        Whether to divide each feature by its standard deviation, which is learnt at the start and then
        frozen.
    seed
        The seed of every random choice.
    window
        Loads are evened out within each span of this many events, or of this much event time, such as `"8h"`.
    window_start
        Where windows of time begin, such as `"06:00"` or `"Mon 06:00"`.
    time_zone
        Of windows, and of times that name no zone.
    burst
        The events that a cluster may take at once beyond `max_load`.
    min_load
        The least load of any cluster in `fit`, as a multiple of its share.
    outlier_distance
        An event this many usual distances from every centre is labelled, but moves no centre. `None` turns
        that off.

    Attributes
    ----------
    report
        How the last call of `fit` went: its cluster ids, iterations, loads, and whether it converged.
    moves
        How much weight the last change of settings moved from which cluster to which, or `None`.

    Examples
    --------
    Nine events in ten come from the left, yet each cluster gets half of them.

    >>> import numpy as np
    >>> from stream_wkm import WeightedKMeans

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(50_000, 2)) + np.where(rng.random((50_000, 1)) < 0.9, 0, 6)
    >>> model = WeightedKMeans(n_clusters=2, balance="exact")
    >>> labels = model.learn_predict_many(X)
    >>> (np.bincount(labels) / len(X)).round(2)
    array([0.5, 0.5])

    References
    ----------
    [^1]: Guest, Kanayet & Love. Gerrymandering and computational redistricting. arXiv 1711.04640.

    """

    report: FitReport | None = None
    moves: Moves | None = None

    def __init__(
        self,
        n_clusters: int = _DEFAULTS.n_clusters,
        alpha: float = _DEFAULTS.alpha,
        beta: float = _DEFAULTS.beta,
        half_life: float | str | timedelta | None = _DEFAULTS.half_life,
        batch_size: int = _DEFAULTS.batch_size,
        balance: str = _DEFAULTS.balance,
        shares: Sequence[float] | Mapping[Any, float] | None = None,
        max_load: float | None = None,
        metric: str | Callable[[Any, Any], float] = _DEFAULTS.metric,
        init: Any = _DEFAULTS.init,
        labels: Sequence[str | int] | None = None,
        standardize: bool = _DEFAULTS.standardize,
        seed: int = _DEFAULTS.seed,
        window: int | str | timedelta | None = None,
        window_start: Any = None,
        time_zone: str = _DEFAULTS.time_zone,
        burst: float = _DEFAULTS.burst,
        min_load: float | None = None,
        outlier_distance: float | None = _DEFAULTS.outlier_distance,
    ) -> None:
        settings = {name: value for name, value in locals().items() if name in _PARAMETERS}
        self._use(Model(Params(**settings)))

    def _use(self, model: Model) -> None:
        """Take this model, or take note that its features or settings have changed."""
        vars(self).update(model.params.as_dict())
        self._model, self._names = model, model.names
        self._zone = model.params.time_zone if model.params.timed else None
        self._width = -1  # the length of an event that can take the short way; none until that is prepared

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _PARAMETERS:
            self._change({name: value})
        else:
            super().__setattr__(name, value)

    def _change(self, settings: Mapping[str, Any]) -> None:
        model = self._model
        if not model.events:
            model = Model(changed(model.params, model.state.numbers, settings)[0])
        elif moves := model.retune(settings):
            self.moves = moves
        else:
            vars(self).pop("moves", None)
        self._use(model)

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        """Change settings together, from the next event on. If one is refused, none changes."""
        self._change(self._mutable(new_attrs))

    def preview(self, new_attrs: dict[str, Any]) -> Moves | None:
        """The `moves` that `mutate` would make. Nothing changes."""
        return self._model.preview(self._mutable(new_attrs))

    def _mutable(self, settings: dict[str, Any]) -> dict[str, Any]:
        for name in settings.keys() - TUNABLE:
            kind = "a mutable attribute" if name in _PARAMETERS else "an attribute"
            raise ValueError(f"'{name}' is not {kind} of {type(self).__name__}")
        return settings

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(TUNABLE)

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        if not include_attributes:
            params = self._model.params
            return type(self)(**changed(params, range(params.n_clusters), new_params or {})[0].as_dict())
        clone = type(self).__new__(type(self))
        clone._use(Model.restore(*self._model.export(), self._model.params.metric))
        clone._change(new_params or {})
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self._model, "report": self.report}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._use(state["model"])
        if state["report"] is not None:
            self.report = state["report"]

    def learn_one(self, x: Mapping[Any, float], w: float = 1.0, t: Any = None) -> None:
        """Learn an event of weight `w` at time `t`. New keys become features; missing ones are left out."""
        self.learn_predict_one(x, w, t)

    def learn_predict_one(self, x: Mapping[Any, float], w: float = 1.0, t: Any = None) -> Any:
        """Label one event, then learn it."""
        if len(x) == self._width and type(x) is dict and (t is not None or not self._zone):
            try:
                self._load(*self._values(x))
                if (
                    i := self._learn_loaded(w, times.micros_one(t, self._zone) if self._zone else 0)
                ) != REFERRED:
                    return self._label_of[i]
            except _UNUSUAL:
                pass
        ids = self._learn(tables.from_event(x), [w], t)
        self._prepare_for_events()
        return self._names[ids[0]]

    def predict_one(self, x: Mapping[Any, float]) -> Any:
        """Label one event from the features that it shares with the model. Nothing changes."""
        if len(x) == self._width and type(x) is dict:
            try:
                self._load(*self._values(x))
                if (i := self._predict_loaded()) != REFERRED:
                    return self._label_of[i]
            except _UNUSUAL:
                pass
        self._prepare_for_events()
        return self._names[self._predict(tables.from_event(x, wanted=self._model.features)).ids[0]]

    def rank_one(self, x: Mapping[Any, float], n: int) -> list[Any]:
        """The n best labels for one event, starting with the one that `predict_one` gives."""
        return self._rank(tables.from_event(x, wanted=self._model.features), n)[0].tolist()

    def _prepare_for_events(self) -> None:
        state, features = self._model.state, self._model.features
        if self._width < 0 and features and not state.space.function:
            self._load, self._predict_loaded, self._learn_loaded = single(state.parts, state.space)
            self._values = itemgetter(*features) if len(features) > 1 else lambda x: (x[features[0]],)
            self._label_of, self._width = state.label_of, len(features)

    def learn_many(self, X: Any, w: Any = None, t: Any = None) -> None:
        """Learn the rows of an array or a data frame, in order. If any is at fault, none is learnt."""
        self._learn(tables.from_rows(X), w, t)

    def learn_predict_many(self, X: Any, w: Any = None, t: Any = None) -> Any:
        """Label and learn each row in turn. An array gives an array, and a data frame a series."""
        table = tables.from_rows(X)
        return table.like(self._named(self._learn(table, w, t)))

    def predict_many(self, X: Any) -> Any:
        """Label the rows. Nothing changes."""
        table = tables.from_rows(X, wanted=self._model.features)
        return table.like(self._named(self._predict(table).ids))

    def rank_many(self, X: Any, n: int) -> np.ndarray:
        """The n best labels for each row, as an array with a column for each place."""
        return self._rank(tables.from_rows(X, wanted=self._model.features), n)

    def _rank(self, table: tables.Table, n: int) -> np.ndarray:
        ranks = self._predict(table, checked_integer("n", n, 1, 10**9)).ranks
        assert ranks is not None
        return self._named(ranks)

    def fit(
        self,
        X: Any,
        y: None = None,
        *,
        w: Any = None,
        max_iter: int = 200,
        tol: float | None = None,
        n_init: int | None = None,
        progress: bool = False,
    ) -> Self:
        """Forget everything and fit all the rows at once. Learning can go on from the result.

        It stops when centres and factors change by less than `tol`; 0 runs all `max_iter` iterations. The
        start is the best of `n_init` searches on a sample. Those two are 1e-4 and 4 by default, and less
        exacting for a large job. `progress` shows a bar. Clustering has no targets, so `y` must be None.
        """
        if y is not None:
            raise TypeError("fit takes no targets, so y must be None; to weigh the rows, pass w=")
        table = tables.from_rows(X)
        weights = tables.weights(w, len(table.values))
        model = Model(self._model.params, table.names, self._model.state.numbers)
        table.check(model.faults(table.values, weights))
        with tqdm(desc="fit", disable=not progress, leave=False) as bar:

            def show(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            self.report = model.fit(table.values, weights, max_iter, tol, n_init, show)
        self._use(model)
        return self

    def _learn(self, table: tables.Table, w: Any, t: Any) -> np.ndarray:
        model, rows = self._model, len(table.values)
        weights = tables.weights(w, rows)
        if not rows:
            return np.empty(0, np.int32)
        moments = model.checked_times(
            times.micros(t, rows, self._zone) if self._zone and t is not None else None, rows
        )
        if table.fits(model.features):
            table.check(model.faults(table.values, weights))
            X = table.values
        else:
            self._check_apart(table, weights)
            known = set(model.features)
            if new := {name: j for j, name in enumerate(table.names) if name not in known}:
                model.add_features(list(new), table.values[0, list(new.values())].tolist())
                self._use(model)
            X = table.matched(model.features)
        return model.learn(X, weights, t=moments).ids

    def _predict(self, table: tables.Table, top: int = 0) -> Labels:
        model, rows = self._model, len(table.values)
        if not model.features and not isinstance(model.params.init, str):
            model = Model(model.params, table.names)
        if not model.features or not rows:  # all clusters tie
            numbers = model.state.number_of
            return Labels(np.full(rows, numbers[0]), ranks=np.tile(numbers[:top], (rows, 1)))
        if table.fits(model.features):
            return model.predict(
                table.values, top=top, on_doubt=lambda: table.check(model.faults(table.values))
            )
        known = set(model.features)
        shared = table.select([name for name in table.names if name in known])
        if not shared.names:
            kind = "keys" if table.frame is None else "columns"
            raise ValueError(f"none of the {kind} is among the model's features, {model.features}")
        self._check_apart(shared, None)
        return model.predict(shared.arranged(model.features), top=top)

    def _check_apart(self, table: tables.Table, weights: np.ndarray | None) -> None:
        """Check rows whose features are not the model's own, before anything changes."""
        if not table.names:
            raise ValueError("the event has no features")
        space = Space(self._model.params, table.names)
        table.check(find_faults(space, table.names, table.values, weights, missing_ok=False))

    def _named(self, numbers: np.ndarray) -> np.ndarray:
        labels = self._model.params.named
        if labels is None:
            return numbers
        names = [labels[0] if name is None else name for name in self._names]
        return np.array(names, dtype=None if len(set(map(type, names))) == 1 else object)[numbers]

    @property
    def centers(self) -> dict[Any, dict[Any, float]]:
        """The centre of each cluster that is not paused, in the units of the input."""
        state = self._model.state
        centers = state.space.restore(state.rule.centers).tolist()
        return {
            name: dict(zip(state.features, center, strict=True))
            for name, center in zip(state.label_of, centers, strict=True)
        }

    @property
    def counts(self) -> dict[Any, float]:
        """The weight that each cluster has received, decayed by the half-life."""
        return dict(zip(self._model.state.label_of, self._model.state.counts.tolist(), strict=True))

    @property
    def scaling_factors(self) -> dict[Any, float]:
        """What each cluster's distances are scaled by. They sum to 1."""
        return dict(zip(self._model.state.label_of, self._model.state.factors.tolist(), strict=True))

    def status(self) -> Status:
        """Loads, distortion and convergence, as the daemon's metrics show them."""
        return self._model.status()

    def plot(self, X: Any = None, start_centers: bool = False) -> Any:
        """A matplotlib figure of the clusters and their loads, on these rows or on the model's own sample."""
        from stream_wkm.plotting import plot

        points = None
        if X is not None:
            points = tables.from_rows(X, self._model.features).matched(self._model.features)
        return plot(self._model, points, start_centers)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, in the format of the daemon's checkpoints."""
        checkpoint.save(path, self._model)

    @classmethod
    def load(cls, path: str | os.PathLike[str], metric: Callable[[Any, Any], float] | None = None) -> Self:
        """Open a saved model, or a daemon's checkpoint folder. Pass `metric` again if it was a function."""
        estimator = cls.__new__(cls)
        estimator._use(checkpoint.load(path, metric).model)
        return estimator
