"""The settings that say how to read events, and what to add to them."""

import codecs

from stream_wkm.service.settings.parsers import (
    Setting,
    Typed,
    boolean,
    choice,
    integer,
    list_of,
    one_of,
    optional,
    text,
    within,
)


def _delimiter(value: Typed) -> str:
    delimiter = "\t" if value in ("tab", "\\t") else text(value)
    if len(delimiter) != 1:
        raise ValueError("one character, or tab")
    return delimiter


def _encoding(value: Typed) -> str | None:
    try:
        "".encode(text(value))
    except LookupError, UnicodeError:
        raise ValueError("the name of an encoding, such as cp1252, latin-1 or utf-16") from None
    return None if codecs.lookup(text(value)).name == "utf-8" else text(value)


FIELDS = (
    Setting("features", optional(list_of(text)), "A,B,...", "fields to cluster on: names, paths or a vector"),
    Setting("weight", optional(text), "FIELD", "field that holds each event's weight"),
    Setting("time", optional(text), "FIELD", "field that holds each event's time"),
    Setting(
        "time_format",
        optional(text),
        "FORMAT",
        "strptime pattern, or a unit such as milliseconds, for times that need one",
    ),
    choice("format", ("auto", "jsonl", "csv"), "syntax of text input", "auto"),
    Setting("encoding", optional(_encoding), "NAME", "of text that is not UTF-8, such as cp1252 or utf-16"),
    Setting("delimiter", optional(_delimiter), "CHAR", "CSV delimiter, if the header leaves it in doubt"),
    Setting(
        "decimal", optional(one_of(".", ",")), "CHAR", "CSV decimal mark, if the numbers leave it in doubt"
    ),
    Setting("header", optional(boolean), None, "the CSV has a header, or with --no-header it has none"),
    choice("missing", ("reject", "ignore"), "ignore labels an event from the features it has", "reject"),
    Setting("label_field", text, "NAME", "name of the added field", "cluster"),
    Setting(
        "extra_fields",
        list_of(one_of("distance", "margin", "outlier", "position")),
        "A,B,...",
        "more fields to add: distance, margin, outlier, position",
    ),
    Setting("top", within(integer, 0, 16_384), "N", "also add the N best labels, in order", 0),
    Setting("labels_only", boolean, None, "write the added fields without the event"),
)
