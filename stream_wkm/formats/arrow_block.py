"""Rows of a Parquet or Arrow file: reading their fields, and adding their labels."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_wkm.formats.array_block import ArrayBlock
from stream_wkm.formats.base import Faults, InputError, Labelled
from stream_wkm.formats.fields import quote, wrong_length
from stream_wkm.formats.json_paths import ELEMENT
from stream_wkm.formats.kernels.machine import PADDING
from stream_wkm.formats.number_text import is_blank, read_unambiguous
from stream_wkm.formats.time_field import TimeField

_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
_TEXTS = pa.string(), pa.large_string(), pa.string_view()


class ArrowBlock:
    """A field is a column, a path into a struct such as geo.lat, or an element such as position[0]."""

    named = True

    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def fields(self) -> dict[str, bool]:
        return {name: _is_numeric(column.type) for name, column in self._columns.items()}

    def length(self, name: str) -> int | None:
        column = self._column(name)
        if not isinstance(column.type, _LISTS):
            return 0
        lengths = _lengths(column)
        return int(lengths[(lengths > 0).argmax()]) or None

    def numbers(self, name: str, length: int) -> tuple[np.ndarray, Faults]:
        column = self._column(name)
        if not length or not isinstance(column.type, _LISTS):
            values, texts = _floats(column, name)
            if length:
                raise InputError(f"column {quote(name)} holds single values, expected vectors of {length}")
            return values[:, None], {row: _not_a_number(name, text) for row, text in texts.items()}
        lengths, faults = _lengths(column), {}
        if (fits := lengths == length).all():
            values, texts = _floats(column.flatten(), name)
            values = values.reshape(-1, length)
        else:
            some, texts = _floats(column.filter(fits).flatten(), name)
            values = np.full((len(column), length), np.nan, some.dtype)
            values[fits] = some.reshape(-1, length)
            for row in np.flatnonzero(~fits & column.is_valid().to_numpy(zero_copy_only=False)).tolist():
                faults[row] = wrong_length(f"field {quote(name)}", lengths[row], length)
        rows = np.flatnonzero(fits)
        return values, faults | {
            int(rows[i // length]): _not_a_number(name, text) for i, text in texts.items()
        }

    def times(self, name: str, reader: TimeField) -> tuple[np.ndarray, Faults]:
        column = _plain(self._column(name))
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return reader.datetimes(
                column.to_numpy(zero_copy_only=False), bool(getattr(column.type, "tz", ""))
            )
        if column.type not in _TEXTS:
            return reader.numbers(_floats(column, name, "times")[0].astype(float))
        # A line end after each keeps the scanner from running on into the next.
        texts = column.cast(pa.string()).fill_null("")
        lines = pc.binary_join_element_wise(texts, "", "\n")
        stops = np.cumsum(pc.binary_length(lines).to_numpy(), dtype=np.int64) - 1
        text = lines.buffers()[2].to_pybytes() + PADDING
        return reader.spans(
            text, np.append(0, stops[:-1] + 1), stops, lambda raw: raw.decode(errors="replace")
        )

    def text(self, row: int) -> bytes:
        event = {}
        for name, column in zip(self.rows.schema.names, self.rows.columns, strict=True):
            try:
                event[name] = column[row].as_py()
            except ValueError, OverflowError:  # such as a time that Python cannot hold
                event[name] = column.slice(row, 1).to_string(skip_new_lines=True)[1:-1]
        return json.dumps(event, default=str).encode()

    @cached_property
    def _columns(self) -> dict[str, pa.Array]:
        pairs = zip(self.rows.schema.names, self.rows.columns, strict=True)
        return dict(path for name, column in pairs for path in _paths(name, column))

    def _column(self, name: str) -> pa.Array:
        if self.rows.schema.names.count(name) > 1:
            raise InputError(f"the table has several columns named {quote(name)}; rename all but one")
        if name in self._columns or not (match := ELEMENT.fullmatch(name)):
            return self._columns[name]
        vectors, index = self._column(match[1]), int(match[2])
        if not isinstance(vectors.type, _LISTS):
            raise InputError(f"column {quote(match[1])} holds {vectors.type} values, which have no elements")
        lengths = _lengths(vectors)
        return vectors.flatten().take(pa.array(np.cumsum(lengths) - lengths + index, mask=lengths <= index))


def labelled_rows(labelled: Labelled) -> pa.RecordBatch:
    """The events that got a label, with a column for each added field."""
    block, options, labels = labelled.block, labelled.options, labelled.labels
    texts = any(isinstance(name, str) for name in labelled.names)
    names = pa.array([str(name) if texts and name is not None else name for name in labelled.names])
    with suppress(pa.ArrowInvalid):
        names = names if texts else names.cast(pa.int32())
    added = [names.take(labels.ids)]
    for extra in options.extra_fields:
        added.append(pa.array(labelled.lines if extra == "position" else getattr(labels, extra)))
    if options.top:
        assert labels.ranks is not None
        ranked = labels.ranks >= 0
        offsets = np.append(0, np.cumsum(ranked.sum(axis=1))).astype(np.int32)
        added.append(pa.ListArray.from_arrays(offsets, names.take(labels.ranks[ranked])))
    if options.labels_only:
        return pa.record_batch(added, options.added_fields)

    if isinstance(block, ArrayBlock):
        points = pa.FixedSizeListArray.from_arrays(pa.array(block.array.ravel()), block.array.shape[1])
        rows = pa.record_batch([points], ["point"])
    else:
        assert isinstance(block, ArrowBlock)
        rows = block.rows
    if len(labelled.kept) < len(rows):  # by slices, since not every type can be filtered
        runs = np.split(labelled.kept, np.flatnonzero(np.diff(labelled.kept) > 1) + 1)
        rows = pa.concat_batches([rows.slice(run[0], len(run)) for run in runs])
    for name, column in zip(options.added_fields, added, strict=True):
        rows = rows.append_column(name, column)
    return rows


def _paths(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    column = getattr(column, "storage", column)
    yield name, column
    if pa.types.is_struct(column.type):
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from _paths(f"{name}.{field.name}", child)


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_run_end_encoded(column.type):
        return pc.run_end_decode(column)
    if pa.types.is_dictionary(column.type):
        values = column.dictionary
        return (values.cast(pa.string()) if values.type in _TEXTS else values).take(column.indices)
    return column


def _lengths(vectors: pa.Array) -> np.ndarray:
    return pc.list_value_length(vectors).fill_null(0).to_numpy()


def _is_numeric(kind: pa.DataType) -> bool:
    kind = kind.value_type if isinstance(kind, _LISTS) else kind
    return any(test(kind) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal))


def _floats(column: pa.Array, name: str, expected: str = "numbers") -> tuple[np.ndarray, dict[int, str]]:
    """With NaN for a null, and the text of each value that is no number."""
    column = _plain(column)
    kind = column.type
    if pa.types.is_floating(kind):
        return column.to_numpy(zero_copy_only=False), {}
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), {}
    if kind not in _TEXTS and not pa.types.is_decimal(kind):
        raise InputError(f"column {quote(name)} holds {kind} values, expected {expected}")
    column = column.cast(pa.string())  # from which a decimal gets the nearest float, as in a text file
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False), {}
    texts = column.cast(pa.binary()).fill_null(b"").to_pylist()
    texts = [text.decode(errors="replace") for text in texts]
    values = np.array([read_unambiguous(text) for text in texts], float)
    return values, {i: texts[i] for i in np.flatnonzero(np.isnan(values)).tolist() if not is_blank(texts[i])}


def _not_a_number(name: str, text: str) -> tuple[str, str]:
    return "not_a_number", f"field {quote(name)} is {quote(text)}, expected a number"
