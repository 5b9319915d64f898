"""The model as a scikit-learn clusterer."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np

from stream_wkm.core.model import Model
from stream_wkm.core.params import ParamError, Params

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import Tags, check_array, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "BalancedKMeans needs scikit-learn; install stream-wkm with its [sklearn] extra"
    ) from error

_DEFAULTS = Params()
_SETTINGS = frozenset(_DEFAULTS.as_dict())
_ROWS = {"dtype": [np.float64, np.float32], "order": "C"}


class BalancedKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """K-means whose clusters are evenly loaded. A cluster's load is its share of the weight over its target.

    Parameters
    ----------
    n_clusters : int
        The number of clusters, k.
    balance : {"soft", "exact"}
        "soft" evens loads out at little cost in tightness. "exact" makes them meet their targets.
    alpha, beta : float
        How hard the soft rule pushes, where 0 is not at all, and how slowly its factors move.
    shares : sequence of k floats, optional
        The relative weight that each cluster should take. By default they are equal.
    min_load, max_load : float, optional
        The least and the greatest load of any cluster, such as 0.9 and 1.1. `min_load` is for `fit` alone.
    metric : {"euclidean", "haversine", "cosine", "manhattan"} or callable
    init : {"k-means++", "random"} or array of shape (k, n_features)
    standardize : bool
        Whether to divide each feature by its standard deviation.
    outlier_distance : float or None
        How many usual distances away a row has only a bounded pull on the model. None turns this off.
    n_init, max_iter, tol : optional
        For `fit`: the searches for a start, the most iterations, and the change at which it stops.
    half_life, batch_size, window, burst : optional
        For `partial_fit`, as in `WeightedKMeans`. They count rows.
    random_state : int, RandomState or None
        An int gives the result of `WeightedKMeans` with that `seed`.

    Attributes
    ----------
    cluster_centers_ : array of shape (k, n_features)
    labels_ : array of shape (n_samples,)
        Of the rows last passed to `fit` or `partial_fit`. Only these are held to the bounds on loads.
    inertia_ : float
        The weighted sum of those rows' squared distances to the centres of their labels.
    loads_ : array of shape (k,)
        Of the rows passed to `fit`, or of the recent rows after `partial_fit`.
    n_iter_, n_features_in_, feature_names_in_
        As in `sklearn.cluster.KMeans`.

    Examples
    --------
    >>> import numpy as np
    >>> from stream_wkm.sklearn import BalancedKMeans
    >>> X = np.random.default_rng(0).exponential(size=(900, 2))
    >>> np.bincount(BalancedKMeans(3, balance="exact", random_state=0).fit_predict(X))
    array([300, 300, 300])

    """

    def __init__(
        self,
        n_clusters: int = _DEFAULTS.n_clusters,
        *,
        balance: str = _DEFAULTS.balance,
        alpha: float = _DEFAULTS.alpha,
        beta: float = _DEFAULTS.beta,
        shares: Sequence[float] | None = None,
        min_load: float | None = None,
        max_load: float | None = None,
        metric: str | Callable[[Any, Any], float] = _DEFAULTS.metric,
        init: Any = _DEFAULTS.init,
        standardize: bool = _DEFAULTS.standardize,
        outlier_distance: float | None = _DEFAULTS.outlier_distance,
        n_init: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        half_life: Any = _DEFAULTS.half_life,
        batch_size: int = _DEFAULTS.batch_size,
        window: int | None = None,
        burst: float = _DEFAULTS.burst,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Forget everything and fit all the rows at once. `y` is ignored."""
        model, rows, weights = self._start(X, sample_weight)
        if len(rows) < (k := model.params.n_clusters):
            raise ValueError(f"n_samples={len(rows)} should be >= n_clusters={k}.")
        if weights is not None and not weights.any():
            raise ValueError("sample_weight is zero for every row, so there is nothing to fit")
        limits = {name: getattr(self, name) for name in ("max_iter", "tol", "n_init")}
        given = {name: value for name, value in limits.items() if value is not None}
        report = model.fit(rows, weights, **given)
        if report.note or not report.converged:
            message = report.note or f"The fit had not settled after {report.iterations} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.n_iter_, self.loads_ = report.iterations, report.loads
        return self._keep(model, rows, weights, report.ids)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Label and learn the next rows of a stream. How the stream is cut into calls changes nothing."""
        if hasattr(self, "_model"):
            model, (rows, weights) = self._model, self._checked(X, sample_weight)
            now, then = self._params(model.params.seed).as_dict(), model.params.as_dict()
            model.retune({name: value for name, value in now.items() if value != then[name]})
        else:
            model, rows, weights = self._start(X, sample_weight)
        ids = model.learn(rows, weights).ids
        self.loads_ = model.status().loads
        return self._keep(model, rows, weights, ids)

    def predict(self, X: Any) -> np.ndarray:
        """The cluster in whose territory each row lies. That is not always the nearest centre."""
        rows, _ = self._checked(X)
        return self._model.predict(rows).ids

    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each centre, (n_samples, k)."""
        rows, _ = self._checked(X)
        return self._model.distances(rows).astype(rows.dtype, copy=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The opposite of the inertia of the rows under `predict`. It rewards tightness, and not balance."""
        rows, weights = self._checked(X, sample_weight)
        return -self._inertia(rows, weights, self._model.predict(rows).ids)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _params(self, seed: int) -> Params:
        settings = {name: value for name, value in self.get_params(deep=False).items() if name in _SETTINGS}
        if isinstance(settings["shares"], Mapping):
            raise ParamError("shares", "is a mapping, but labels here are numbers; give a list of k shares")
        params = Params(**settings, seed=seed)
        if params.timed:
            raise ValueError("window and half_life count rows here; WeightedKMeans takes durations and times")
        return params

    def _start(self, X: Any, sample_weight: Any) -> tuple[Model, np.ndarray, np.ndarray | None]:
        state = self.get_params(deep=False)["random_state"]
        seed = int(state) if isinstance(state, Integral) else check_random_state(state).randint(2**31)
        params = self._params(seed)
        self.__dict__.pop("_model", None)  # validation is about to forget its features
        rows = validate_data(self, X, **_ROWS)
        model = Model(params, list(getattr(self, "feature_names_in_", range(rows.shape[1]))))
        return model, *_usable(model, rows, sample_weight)

    def _checked(self, X: Any, sample_weight: Any = None) -> tuple[np.ndarray, np.ndarray | None]:
        check_is_fitted(self)
        return _usable(self._model, validate_data(self, X, reset=False, **_ROWS), sample_weight)

    def _keep(self, model: Model, rows: np.ndarray, weights: np.ndarray | None, ids: np.ndarray) -> Self:
        self._model, self.labels_, self.cluster_centers_ = model, ids, model.status().centers
        self._n_features_out = len(self.cluster_centers_)
        self.inertia_ = self._inertia(rows, weights, ids)
        return self

    def _inertia(self, rows: np.ndarray, weights: np.ndarray | None, ids: np.ndarray) -> float:
        squares = np.square(np.asarray(self._model.describe(rows, ids).distance))
        return float(squares.sum() if weights is None else (squares * weights).sum())


def _usable(model: Model, rows: np.ndarray, sample_weight: Any) -> tuple[np.ndarray, np.ndarray | None]:
    weights = None
    if sample_weight is not None:
        given = np.full(len(rows), sample_weight) if np.isscalar(sample_weight) else sample_weight
        weights = check_array(given, ensure_2d=False, dtype=np.float64, order="C", input_name="sample_weight")
        if weights.shape != (len(rows),):
            raise ValueError(f"sample_weight has shape {weights.shape}, expected ({len(rows)},)")
    for row, _, detail in model.faults(rows, weights):
        raise ValueError(f"row {row}: {detail}")
    return rows, weights
