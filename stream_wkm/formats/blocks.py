"""The `Format` for the rows of Parquet, Arrow and .npy files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from stream_wkm.core.labels import Labels
from stream_wkm.formats import fields
from stream_wkm.formats.base import (
    Batch,
    Block,
    Chunk,
    Faults,
    FormatOptions,
    InputError,
    Labelled,
    Names,
    Output,
)
from stream_wkm.formats.fields import fold, quote
from stream_wkm.formats.json_paths import ELEMENT, elements_of, fields_of, vectors_in
from stream_wkm.formats.time_field import TimeField
from stream_wkm.formats.writer import JsonSpelling, Writer


@dataclass(kw_only=True)
class BlockBatch(Batch):
    first: int  # the number of the block's first row


class BlockReader:
    """See `open_format` for the arguments, and `Format` for the methods."""

    def __init__(
        self,
        options: FormatOptions,
        names: Names,
        resume: dict[str, Any],
        known: Sequence[str | int],
        time: TimeField | None,
    ) -> None:
        self._options, self._names, self._known, self._time = options, names, known, time
        self._offset: int = resume.get("offset", 0)
        self._writer: Writer | None = None
        self._spelling: dict[str, str] = {}  # in the table, of each field that is read
        self._wanted: Sequence[str] = ()
        self._lengths: dict[str, int] = {}  # of each wanted field, once known
        self.features: Sequence[str | int] = ()

    def parse(self, chunk: Chunk) -> Batch:
        block, options, first = chunk.block, self._options, self._offset + 1
        n = 0 if block is None else len(block)
        self._offset += n
        nothing, lines = np.empty((n, len(self.features))), np.arange(first, first + n)
        batch = BlockBatch(chunk, nothing, None, lines, unit="row", first=first)
        if block is not None:
            if not self.features:
                self._lay_out(block)
            batch.points, faults = self._numbers(block, self._wanted, options.missing == "ignore")
            if not self.features:  # no row so far has shown the length of some vector
                name = next(name for name in self._wanted if block.length(self._spelling[name]) is None)
                faults = dict.fromkeys(range(n), fields.missing(name))
            if options.weight:
                weights, more = self._numbers(block, [options.weight], False)
                batch.weights, faults = weights[:, 0].astype(float), more | faults
            if self._time:
                batch.times, more = block.times(self._spelling[self._time.name], self._time)
                faults = more | faults
            if faults:
                self.reject(batch, [(row, *complaint) for row, complaint in faults.items()])
        batch.resume = {
            "offset": self._offset,
            "format": "rows",
            "timed": bool(self._time and self._time.begun),
        }
        return batch

    def reject(self, batch: Batch, faults: Sequence[tuple[int, str, str]]) -> None:
        block, first = cast(Block, batch.chunk.block), cast(BlockBatch, batch).first
        batch.drop(faults, lambda row: block.text(batch.lines[row] - first))

    def relabel(self, names: Names) -> None:
        self._names, self._writer = names, None

    def render(self, batch: Batch, labels: Labels) -> Output:
        block, options = batch.chunk.block, self._options
        output = Output(b"", np.empty(0, np.int64))
        if block is None or not len(batch.lines):
            return output
        if options.labels_only:
            self._writer = self._writer or Writer(options, JsonSpelling(options), self._names)
            nowhere = np.zeros(len(batch.lines), np.int64)
            output = self._writer.write(batch, labels, b"", b"", nowhere, nowhere)
        kept = batch.lines - cast(BlockBatch, batch).first
        return output._replace(labelled=Labelled(block, kept, batch.lines, labels, self._names, options))

    def _lay_out(self, block: Block) -> None:
        """Find the fields. The model settles the length of a vector, or else the first row that has one."""
        options, known, present = self._options, self._known, block.fields()
        by_name = bool(known) and all(isinstance(feature, str) for feature in known)
        wanted: Sequence[str] = options.features or ()
        if not wanted and block.named:
            if not by_name:
                raise fields.features_needed([name for name, numeric in present.items() if numeric])
            wanted = list(map(str, known)) if set(known) <= present.keys() else fields_of(known)
        if not (wanted or by_name) and list(known) != list(range(len(known))):
            wanted = list(map(str, known))  # the columns that the model learnt from
        if not block.named:  # a model's features by name stand for all the columns
            others = [name for name in present if name not in options.side_fields]
            if not wanted or (by_name and not fields.are_positions(wanted)):
                wanted = others if options.side_fields else [""]
            if not wanted:
                raise InputError("the array has no column but the weight or time")
        self._wanted, needed = wanted, [*wanted, *options.side_fields]
        self._spelling = {name: _find(name, present, needed, block.named) for name in needed}
        for name in options.reserved_fields if block.named else ():
            if name in present:
                raise InputError(fields.label_exists(name))

        vectors = vectors_in(known) if by_name else {}
        lengths = {name: vectors.get(name) or block.length(self._spelling[name]) for name in wanted}
        self._lengths = {name: 1 if length is None else length for name, length in lengths.items()}
        if None not in lengths.values():
            fields.check_feature_count(sum(length or 1 for length in self._lengths.values()))
            if block.named:
                self.features = [each for name in wanted for each in elements_of(name, self._lengths[name])]
            else:
                self.features = list(range(self._lengths[""]) if "" in wanted else map(int, wanted))

    def _numbers(self, block: Block, names: Sequence[str], gaps_ok: bool) -> tuple[np.ndarray, Faults]:
        """Float32 stays as it is, if all the fields have it."""
        parts, faults = [], dict[int, tuple[str, str]]()
        for name in names:
            values, more = block.numbers(self._spelling[name], self._lengths.get(name, 0))
            parts.append(values)
            faults = more | faults
        narrow = all(part.dtype in (np.float16, np.float32) for part in parts)
        kind = np.float32 if narrow else np.float64
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1, dtype=kind)
        points = np.require(joined, kind, ("C", "A", "W"))
        if np.isnan(points.min()):
            gaps = np.isnan(points)
            titles = [each for name in names for each in elements_of(name, self._lengths.get(name, 0))]
            for row in np.flatnonzero(gaps.all(axis=1) if gaps_ok else gaps.any(axis=1)).tolist():
                faults.setdefault(row, fields.missing(titles[gaps[row].argmax()]))
        return points, faults


def _find(name: str, present: dict[str, bool], needed: Sequence[str], named: bool) -> str:
    """A field's own name, which may differ in case or spacing."""
    element = ELEMENT.fullmatch(name)
    if not name or name in present or (element and element[1] in present):
        return name
    if not named:
        raise InputError(f"none of the {len(present)} columns, numbered from 0, is {quote(name)}")
    alike = [other for other in present if fold(other) == fold(name)]
    if len(alike) != 1:
        raise fields.unknown_field("the table", name, list(present), needed)
    return alike[0]
