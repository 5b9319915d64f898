"""The settings of the model."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stream_wkm.core import durations
from stream_wkm.core.params import BALANCES, METRICS, SEEDINGS, Params
from stream_wkm.service.settings.parsers import (
    Parser,
    Setting,
    Typed,
    boolean,
    choice,
    integer,
    list_of,
    mapping_of,
    number,
    optional,
    text,
)


def _labels(value: Typed) -> tuple[str | int, ...]:
    names = list_of(text)(value)
    return tuple(map(int, names)) if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", n) for n in names) else names


def _shares(value: Typed) -> Any:
    if not isinstance(value, dict) and "=" not in str(value):
        return list_of(number)(value)
    roster = mapping_of(number)(value)
    return dict(zip(_labels(list(roster)), roster.values(), strict=True))


def _span(count: Parser) -> Parser:
    """A number of events, or a duration in its one spelling."""

    def parse_span(value: Typed) -> Any:
        with suppress(ValueError):
            return count(value)
        try:
            return durations.spelt(durations.micros(text(value)))
        except OverflowError, ValueError:
            raise ValueError("a number of events, or a duration such as 15m, 8h or 30d") from None

    return parse_span


def _init(value: Typed) -> Any:
    try:
        if isinstance(value, str) and value.strip().lower() in SEEDINGS:
            return value.strip().lower()
        if isinstance(value, str):
            value = json.loads(value, parse_int=str, parse_float=str) if "[" in value else value.split(";")
        return tuple(map(list_of(number), value))
    except TypeError, ValueError:
        raise ValueError("k-means++, random, or start centres such as [[0,0],[1,1]]") from None


MODEL = tuple(
    replace(setting, default=getattr(Params, setting.name))
    for setting in (
        Setting("n_clusters", integer, "K", "number of clusters", short="-k"),
        choice("balance", BALANCES, "soft nudges loads towards their targets; exact meets them"),
        Setting(
            "shares",
            optional(_shares),
            "A,B,...",
            "relative target of each cluster; or the roster, as ada=2,ben=1, where 0 pauses one",
        ),
        Setting(
            "window", optional(_span(integer)), "SPAN", "even out loads within each 5000 events, 8h, ..."
        ),
        Setting("window_start", optional(text), "TIME", "where windows begin, such as 06:00 or 'Mon 06:00'"),
        Setting("time_zone", text, "ZONE", "of windows, and of times that name none, such as Europe/Paris"),
        Setting("max_load", optional(number), "RATIO", "hard cap on load over target, such as 1.1"),
        Setting("burst", number, "EVENTS", "what a cluster may take at once beyond the cap"),
        Setting("min_load", optional(number), "RATIO", "least load over target, in a fit"),
        choice("metric", METRICS, "distance; haversine takes latitude then longitude, in degrees"),
        Setting("standardize", boolean, None, "scale each feature by its spread at the start"),
        Setting("labels", optional(_labels), "A,B,...", "names to write in place of 0 to K-1"),
        Setting("alpha", number, "X", "strength of soft balance; 0 turns it off"),
        Setting("beta", number, "X", "inertia of the scaling factors, from 0 to 1"),
        Setting(
            "half_life",
            optional(_span(number)),
            "SPAN",
            "age at which an event counts half, in events or as 30d; none never forgets",
        ),
        Setting(
            "outlier_distance",
            optional(number),
            "X",
            "usual distances beyond which an event is an outlier, and moves no centre; or none",
        ),
        Setting("batch_size", integer, "EVENTS", "events between updates of the model"),
        Setting("init", _init, "HOW", "k-means++, random, or start centres such as [[0,0],[1,1]]"),
        Setting("seed", integer, "N", "seed of every random choice"),
    )
)
