"""Names of fields: matching them, and showing them in messages."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice

from stream_wkm.core.params import MAX_FEATURES
from stream_wkm.formats.base import Complaint, InputError

_SHOWN_CHARACTERS = 60
_SHOWN_NAMES = 20
_MAX_CANDIDATES = 2000


def quote(text: str | int) -> str:
    """Text from the input, shortened and made safe for a terminal."""
    text = str(text)
    short = text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."
    return json.dumps(short, ensure_ascii=not short.isprintable())


def listing(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _SHOWN_NAMES:,} more" if len(every) > _SHOWN_NAMES else ""
    return ", ".join(map(quote, every[:_SHOWN_NAMES])) + more if every else "none"


def fold(name: str) -> str:
    """What is left of a name without its case and spacing."""
    return " ".join(re.split(r"[\s_]+", unicodedata.normalize("NFKC", name).casefold().strip()))


def are_positions(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"0|[1-9][0-9]{0,8}", name) for name in names)


def nearest(name: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `name` looks like a slip for. Members of a series, such as x1 and x2, are not."""
    wanted = fold(name)
    series = re.sub(r"\d+", "0", wanted)
    others = {
        folded: candidate
        for candidate in islice(candidates, _MAX_CANDIDATES)
        if (folded := fold(candidate[:200])) == wanted or re.sub(r"\d+", "0", folded) != series
    }
    close = difflib.get_close_matches(wanted, others, n=1, cutoff=0.65) or [
        other
        for other in others
        if other.endswith("." + wanted)
        or (min(len(other), len(wanted)) >= 3 and (other.startswith(wanted) or wanted.startswith(other)))
    ]
    return others[close[0]] if close else None


def unknown_field(where: str, name: str, present: Sequence[str], wanted: Sequence[str]) -> InputError:
    taken = set(wanted)
    guess = nearest(name, (other for other in present if other not in taken))
    advice = f"did you mean {quote(guess)}?" if guess else f"choose from {listing(present)}"
    return InputError(f"{where} has no field {quote(name)}; {advice}")


def features_needed(numeric: Sequence[str]) -> InputError:
    return InputError(
        f"name the fields to cluster on with --features; the numeric fields seen are {listing(numeric)}"
    )


def missing(name: str | int) -> Complaint:
    return "missing", f"field {quote(name)} is missing or empty"


def wrong_length(what: str, found: int, expected: int) -> Complaint:
    """`found` is negative for a value that is no vector."""
    fault = "is not an array" if found < 0 else f"has length {found}"
    return "wrong_length", f"{what} {fault}, expected length {expected}"


def event_as_text(name: str) -> str:
    path = name if re.fullmatch(r"[\w.]+", name, re.ASCII) else "FIELD"
    return f"field {quote(name)} holds an event as text; unpack it with jq -c '.{path} | fromjson'"


def label_exists(name: str) -> str:
    return f"field {quote(name)} exists already; give the label another name with --label-field"


def check_feature_count(count: int) -> None:
    if count > MAX_FEATURES:
        raise InputError(f"the input has {count:,} features, and the limit is {MAX_FEATURES:,}; use fewer")
