"""The way into formats. Nothing here loads numba before a reader is made."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stream_wkm.core.labels import Labels
from stream_wkm.formats.base import (
    EXTRA_FIELDS,
    Batch,
    Chunk,
    Format,
    FormatOptions,
    InputError,
    Names,
    Output,
)
from stream_wkm.formats.fields import check_feature_count, label_exists, quote


def open_format(
    options: FormatOptions,
    names: Names,
    resume: dict[str, Any] | None = None,
    known: Sequence[str | int] = (),
    zone: str | None = None,
) -> Format:
    """Make a reader that labels cluster i as `names[i]`.

    `resume` is a `Batch.resume` from this same input. `known` are the model's features, if it has any: they
    stand in for `options.features`, and fix the length of vectors. `zone` is the model's time zone if it
    needs each event's time; with None, no time is read.
    """
    _check(options)
    return _Reader(options if zone else replace(options, time=None), names, resume or {}, known, zone)


class _Reader:
    """Reads text, unless the input turns out to come in blocks."""

    def __init__(
        self,
        options: FormatOptions,
        names: Names,
        resume: dict[str, Any],
        known: Sequence[str | int],
        zone: str | None,
    ) -> None:
        from stream_wkm.formats.blocks import BlockReader
        from stream_wkm.formats.events import EventReader
        from stream_wkm.formats.time_field import TimeField, check_form

        time = None
        if options.time_format:
            check_form(options.time_format)
        if options.time and zone:
            time = TimeField(options.time, options.time_format, zone, resume.get("timed", False))
        self._text = EventReader(options, names, resume, known, time, stamped=bool(zone))
        self._blocks = BlockReader(options, names, resume, known, time)
        self._chosen: Format = self._blocks if resume.get("format") == "rows" else self._text

    @property
    def features(self) -> Sequence[str | int]:
        return self._chosen.features

    def parse(self, chunk: Chunk) -> Batch:
        if chunk.block is not None:
            self._chosen = self._blocks
        return self._chosen.parse(chunk)

    def reject(self, batch: Batch, faults: Sequence[tuple[int, str, str]]) -> None:
        self._chosen.reject(batch, faults)

    def render(self, batch: Batch, labels: Labels) -> Output:
        return self._chosen.render(batch, labels)

    def relabel(self, names: Names) -> None:
        self._text.relabel(names)
        self._blocks.relabel(names)


def _check(options: FormatOptions) -> None:
    choices: list[tuple[str, str, Sequence[str]]] = [
        ("format", options.format, ("auto", "jsonl", "csv")),
        ("decimal", options.decimal or ".", (".", ",")),
        ("missing", options.missing, ("reject", "ignore")),
        *(("an extra field", extra, EXTRA_FIELDS) for extra in options.extra_fields),
    ]
    for name, value, allowed in choices:
        if value not in allowed:
            raise InputError(f"{name} is {quote(value)}, expected one of {', '.join(map(quote, allowed))}")
    delimiter = options.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter not in "\t,;|:^~!#&/\x01\x1f"):
        raise InputError(f"delimiter is {quote(delimiter)}, expected one character such as , ; | or a tab")
    features = options.features or ()
    check_feature_count(len(features))
    if options.features == () or "" in (*features, options.weight, options.time, options.label_field):
        raise InputError("a field's name is empty; check --features, --weight, --time and --label-field")
    for group in (features, options.extra_fields):
        for name, count in Counter(group).items():
            if count > 1:
                raise InputError(f"field {quote(name)} is named twice; name it once")
    for name in options.reserved_fields:
        if name in (*features, options.weight, options.time):
            raise InputError(label_exists(name))
