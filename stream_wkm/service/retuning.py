"""The settings that a user gives, against those of a model that has learnt."""

import logging
from collections.abc import Mapping
from typing import Any

from stream_wkm.core.params import FIXED, Params

log = logging.getLogger(__name__)

_AT_THE_START = ("init", "seed")


def conflict(params: Params, given: Mapping[str, Any], resize: bool) -> str | None:
    """Name a given setting that the model must not take. A new k needs `resize`, or a roster that sets it."""
    sizes = resize or isinstance(given.get("shares"), Mapping)
    for name in (*FIXED, *(() if sizes else ("n_clusters",))):
        if name in given and given[name] != getattr(params, name):
            return name
    return None


def advice(name: str, params: Params, given: Any) -> str:
    """The rest of a sentence about a checkpoint that has such a conflict."""
    saved = getattr(params, name)
    if name == "n_clusters":
        how = "give the new roster as --shares" if params.named else f"add --resize to give the model {given}"
        return f"has {saved} clusters but -k is {given}; pass -k {saved} or use a new folder, or {how}"
    if name == "standardize":
        return f"was made {'with' if saved else 'without'} --standardize; do the same or use a new folder"
    return f"has {name} {saved} but --{name} is {given}; pass --{name} {saved} or use a new folder"


def log_changes(old: Params, new: Params, given: Mapping[str, Any]) -> None:
    """Also log what the user may not expect: a setting that was left out, and is not at its default."""
    before, defaults = old.as_dict(), Params().as_dict()
    for name, value in new.as_dict().items():
        if value != before[name]:
            log.info("%s changes from %.80s to %.80s", name, before[name], value)
        elif name not in (*given, *FIXED, *_AT_THE_START, "n_clusters") and value != defaults[name]:
            log.info("%s stays %.80s, as in the checkpoint", name, value)
