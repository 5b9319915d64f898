"""The settings of the model."""

import json
import re
from dataclasses import replace
from typing import Any

from stream_wkm.core.params import BALANCES, METRICS, SEEDINGS, Params
from stream_wkm.service.settings.parsers import (
    Setting,
    Typed,
    boolean,
    choice,
    integer,
    list_of,
    number,
    optional,
    text,
)


def _labels(value: Typed) -> tuple[str | int, ...]:
    names = list_of(text)(value)
    return tuple(map(int, names)) if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", n) for n in names) else names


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
        Setting("shares", optional(list_of(number)), "A,B,...", "relative target load of each cluster"),
        Setting("max_load", optional(number), "RATIO", "hard cap on load over target, such as 1.1"),
        choice("metric", METRICS, "distance; haversine takes latitude then longitude, in degrees"),
        Setting("standardize", boolean, None, "scale each feature by its spread at the start"),
        Setting("labels", optional(_labels), "A,B,...", "names to write in place of 0 to K-1"),
        Setting("alpha", number, "X", "strength of soft balance; 0 is plain k-means"),
        Setting("beta", number, "X", "inertia of the scaling factors, from 0 to 1"),
        Setting(
            "half_life", optional(number), "EVENTS", "age at which an event counts half; none never forgets"
        ),
        Setting("batch_size", integer, "EVENTS", "events between updates of the model"),
        Setting("init", _init, "HOW", "k-means++, random, or start centres such as [[0,0],[1,1]]"),
        Setting("seed", integer, "N", "seed of every random choice"),
    )
)
