"""Dicts, arrays and data frames as the estimator receives them, in one shape."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from stream_wkm.core.faults import Fault
from stream_wkm.core.transpose import by_rows


class Table(NamedTuple):
    values: np.ndarray  # (n, d) floats, in C order
    keys: list[Any] | None  # None for an array, whose columns go by position
    frame: Any = None

    @property
    def names(self) -> list[Any]:
        return list(range(self.values.shape[1])) if self.keys is None else self.keys

    def fits(self, features: list[Any]) -> bool:
        """Whether the columns are these features, in this order. Raises where they can never be matched."""
        if self.keys == features or not features:
            return bool(features)
        width = self.values.shape[1]
        if self.keys is None:
            if width != len(features):
                raise ValueError(
                    f"the rows have {width} values each, but the model has {len(features)} features"
                )
            return True
        if self.keys and set(self.keys).isdisjoint(features) and features == list(range(len(features))):
            raise ValueError(
                f"the model learnt from an array, so its features are 0 to {features[-1]}, not {self.keys}"
            )
        return False

    def select(self, names: list[Any]) -> Table:
        return self._replace(values=self.arranged(names), keys=names)

    def arranged(self, features: list[Any]) -> np.ndarray:
        """The values of these features, in this order, with NaN for those that are not here."""
        columns = {name: j for j, name in enumerate(self.names)}
        padded = np.hstack([self.values, np.full((len(self.values), 1), np.nan)])
        return padded.take([columns.get(name, -1) for name in features], axis=1)

    def matched(self, features: list[Any]) -> np.ndarray:
        """Like `arranged`, but with no copy if the columns already fit."""
        return self.values if self.fits(features) else self.arranged(features)

    def check(self, faults: Sequence[Fault]) -> None:
        if faults:
            row, _, detail = faults[0]
            where = "" if self.keys is not None and self.frame is None else f"row {row}: "
            raise ValueError(
                where + detail + (f" (and {len(faults) - 1:,} more rows)" if len(faults) > 1 else "")
            )

    def like(self, labels: np.ndarray) -> Any:
        """The labels as a series of the frame's own kind, with its index, or as they are."""
        if self.frame is None:
            return labels
        if _is_frame_of("pandas", self.frame):
            return sys.modules["pandas"].Series(labels, index=self.frame.index, name="cluster", copy=False)
        if _is_frame_of("polars", self.frame):
            return sys.modules["polars"].Series(
                "cluster", labels.astype(str) if labels.dtype == object else labels
            )
        return nw.new_series("cluster", labels, backend=nw.get_native_namespace(self.frame)).to_native()


def _is_frame_of(library: str, X: Any) -> bool:
    """The usual frames are handled directly: wrapping one takes longer than labelling a thousand rows."""
    return library in sys.modules and isinstance(X, sys.modules[library].DataFrame)


def _unwanted(names: Collection[Any], wanted: Sequence[Any]) -> list[Any]:
    """The names to leave out unread: none, unless some others are wanted."""
    known = set(wanted)
    if others := [name for name in names if name not in known]:
        known |= {name.rpartition("[")[0] for name in wanted if isinstance(name, str) and name.endswith("]")}
        others = [name for name in others if name not in known and str(name) not in known]
    return others if len(others) < len(names) else []


def _elements(name: Any, length: int) -> list[str]:
    """The features in a vector, named as the command line names them."""
    return [f"{name}[{i}]" for i in range(length)]


def from_event(x: Mapping[Any, Any], wanted: Sequence[Any] = ()) -> Table:
    if not isinstance(x, Mapping):
        raise TypeError(f"the event is a {type(x).__name__}, expected a dict; rows go to the *_many methods")
    if unwanted := set(_unwanted(x, wanted)):
        x = {key: value for key, value in x.items() if key not in unwanted}
    for key, value in x.items():
        if type(value) is not float and (
            not isinstance(value, Number | np.bool_) or isinstance(value, complex)
        ):
            if _is_vector(value):
                return from_event(dict(_spread(x)))
            raise ValueError(f'feature "{key}" is {value!r}, expected a number')
    return Table(_floats([list(x.values())], "the event"), list(x))


def _is_vector(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def _spread(x: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for key, value in x.items():
        if not _is_vector(value):
            yield key, value
        elif any(map(_is_vector, value)):
            raise ValueError(f'feature "{key}" is a nested list, expected a number or a vector')
        else:
            yield from zip(_elements(key, len(value)), value, strict=True)


def from_rows(X: Any, wanted: Sequence[Any] = ()) -> Table:
    if isinstance(X, np.ndarray | list | tuple):
        values = _floats(X, "X")
        if values.ndim != 2 and values.size:
            raise ValueError(
                f"X has shape {values.shape}, expected one row per event and one column per feature"
            )
        return Table(values if values.ndim == 2 else values.reshape(0, 0), None)
    pandas, polars = _is_frame_of("pandas", X), _is_frame_of("polars", X)
    frame = X if pandas or polars else nw.from_native(X, eager_only=True, pass_through=True)
    if frame is X and not (pandas or polars):
        raise TypeError(f"X is a {type(X).__name__}, expected a dense 2-D array or a data frame in memory")
    names = frame.columns.tolist() if pandas else frame.columns
    if wanted and names != wanted and (unwanted := _unwanted(names, wanted)):
        return from_rows(
            X.drop(columns=unwanted) if pandas else nw.to_native(frame.drop(unwanted), pass_through=True)
        )
    if len(set(names)) < len(names):
        raise ValueError(f"two columns have the same name, among {names}")
    if not (pandas or (polars and all(kind.is_numeric() for kind in X.dtypes))):
        return _by_columns(X)
    # By columns, polars wakes its threads, which only a wide frame repays.
    values = frame.to_numpy(order="c") if polars and len(names) < 32 else frame.to_numpy()
    if values.dtype.kind not in "fiub":
        return _by_columns(X)
    return Table(_floats(values, "X"), names, X)


def _by_columns(X: Any) -> Table:
    """A frame whose columns are not all plain numbers. The elements of a vector are features."""
    names: list[Any] = []
    parts = []
    for column in nw.from_native(X, eager_only=True).iter_columns():
        if column.dtype.is_numeric() or column.dtype.is_boolean():
            names.append(column.name)
            parts.append((column if column.dtype == nw.Float32 else column.cast(nw.Float64)).to_numpy())
        elif column.dtype in (nw.List, nw.Array, nw.Object):
            parts.append(_vectors(column.to_numpy(), f'column "{column.name}"'))
            names += _elements(column.name, parts[-1].shape[1])
        else:
            raise ValueError(f'column "{column.name}" holds {column.dtype} values, expected numbers')
    if len(set(names)) < len(names):
        raise ValueError("a column has the name of an element of a vector; rename it")
    values = parts[0] if len(parts) == 1 else np.column_stack(parts) if parts else np.empty((0, 0))
    return Table(_floats(values if values.ndim == 2 else values[:, None], "X"), names, X)


def _vectors(cells: np.ndarray, what: str) -> np.ndarray:
    """A row for each cell. A null one has NaN for every element."""
    if cells.ndim == 2:
        return _floats(cells, what)
    first = next(filter(_is_vector, cells), None)
    if first is None and len(cells):
        raise ValueError(f"{what} holds Object values, expected numbers or vectors")
    length, rows = 0 if first is None else len(first), list(cells)
    for row, cell in enumerate(rows):
        if (np.isscalar(cell) and cell == cell) or (_is_vector(cell) and len(cell) != length):
            found = f"has length {len(cell)}" if _is_vector(cell) else f"is {cell!r}"
            raise ValueError(f"row {row}: {what} {found}, expected a vector of length {length}")
        if not _is_vector(cell):
            rows[row] = np.full(length, np.nan, np.float32)
    narrow = rows and all(getattr(cell, "dtype", None) == np.float32 for cell in rows)
    values = _floats(np.array(rows) if narrow else rows, what)
    if values.ndim > 2:
        raise ValueError(f"{what} holds nested lists, expected numbers or vectors")
    return values.reshape(len(rows), length)


def weights(w: Any, rows: int) -> np.ndarray | None:
    if w is None:
        return None
    values = _floats(w, "w").astype(float, copy=False)
    if values.shape not in ((), (rows,)):
        raise ValueError(f"w has shape {values.shape}, expected one weight for each of the {rows:,} rows")
    return values if values.ndim else np.full(rows, values)


def _floats(values: Any, what: str) -> np.ndarray:
    """An array that kernels can take. Float32 stays as it is, to save a copy."""
    if type(values) is np.ndarray and values.dtype in (np.float64, np.float32):
        return values if values.flags.carray else by_rows(values)
    try:
        if np.iscomplexobj(values):
            raise TypeError("it holds complex numbers")
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        return np.array(
            values, np.float32 if getattr(values, "dtype", None) == np.float32 else float, order="C"
        )
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{what} cannot be read as numbers: {error}") from None
