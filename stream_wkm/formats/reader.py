"""The way into formats. Nothing here loads numba before a reader is made."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stream_wkm.formats.base import EXTRA_FIELDS, Format, FormatOptions, InputError, Names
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
    from stream_wkm.formats.events import EventReader
    from stream_wkm.formats.time_field import check_form

    if options.time_format:
        check_form(options.time_format)
    return EventReader(options if zone else replace(options, time=None), names, resume or {}, known, zone)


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
