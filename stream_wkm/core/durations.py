"""Spans of event time and points of the calendar, as settings spell them."""

import re
from datetime import datetime, time, timedelta

MICROSECOND = timedelta(microseconds=1)
EPOCH = datetime(1970, 1, 1)  # a Thursday
#: In microseconds, longest first.
UNITS = {"d": 86_400_000_000, "h": 3_600_000_000, "m": 60_000_000, "s": 1_000_000, "ms": 1000}
_SPELLINGS = {
    "w": "w weeks?",
    "d": "d days?",
    "h": "h hrs? hours?",
    "m": "m mins? minutes?",
    "s": "s secs? seconds?",
    "ms": "ms",
}
_PART = re.compile(r"(\d+\.?\d*|\.\d+) ?([a-zA-Z]+) ?")
_WEEKDAYS = ("thursday", "friday", "saturday", "sunday", "monday", "tuesday", "wednesday")


def micros(span: str | timedelta) -> int:
    """The length of a timedelta, or of text such as "8h" or "1 h 30 min". Raises ValueError."""
    if isinstance(span, timedelta):
        return span // MICROSECOND
    if not span.strip() or _PART.sub("", span.strip()):
        raise ValueError(span)
    return round(sum(float(count) * _unit(word) for count, word in _PART.findall(span)))


def _unit(word: str) -> int:
    for unit, spellings in _SPELLINGS.items():
        if re.fullmatch(spellings.replace(" ", "|"), word.lower()) and word != "M":  # which may mean months
            return UNITS.get(unit, 7 * UNITS["d"])
    raise ValueError(word)


def spelt(length: int) -> str:
    """The one spelling of a length, so that equal settings compare equal."""
    for unit, size in UNITS.items():
        if length % size == 0:
            return f"{length // size}{unit}"
    return f"{length / 1000:.3f}ms"


def since_epoch(start: str) -> int:
    """Microseconds on the wall clock to "06:00", "Mon 06:00" or "2026-01-05T06:00". Raises ValueError."""
    text = start.strip()
    first, _, rest = text.partition(" ")
    days = [n for n, day in enumerate(_WEEKDAYS) if len(first) >= 3 and day.startswith(first.lower())]
    if days:
        text = rest.strip() or "00:00"
    if re.match(r"\d{4}-", text) and not days:
        moment = datetime.fromisoformat(text)
    else:
        clock = time.fromisoformat(text.zfill(5) if ":" in text else "")
        moment = datetime.combine(EPOCH, clock) + timedelta(sum(days))
    if moment.tzinfo:
        raise ValueError(start)
    return (moment - EPOCH) // MICROSECOND
