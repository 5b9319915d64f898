"""Numbers as people write them. The scanners read plain ones, and defer the rest to this module."""

import re

_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
# Full-width forms, the typographic minus, and the no-break and thin spaces that group thousands.
_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans("−\xa0\u2009\u202f", "-   ")
_MONEY = r"(?:(?:US|[ACR])?[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF)"
# What a spreadsheet's formats put around a number: 12%, -$5, $-5, 5 €, (35), $(35) and 35-.
_DRESSED = re.compile(
    rf"(?P<before>[-+(]? ?(?:{_MONEY} *[-(]? ?)?)(?P<digits>[\d.,](?:[\d.,'’ ]*\d)?)"
    rf" *(?P<after>(?:%|{_MONEY})? ?[-)]?)",
    re.ASCII,
)
_LONGEST_DRESSED = 100
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_VECTOR = re.compile(r"\s*[\[({](.*)[\])}]\s*", re.DOTALL)


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{other} '’])\d{{3}}(?:(?P=gap)\d{{3}})*(?:[{mark}]\d*)?"
    plain = rf"(?:\d++(?:[{mark}]\d*+)?|[{mark}]\d++)(?:[eE][+-]?\d++)?"
    return re.compile(rf"[+-]?(?:{plain}|{grouped})", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def read_number(text: str, mark: str) -> float | None:
    """The value of `text` if `mark` is the decimal mark. Thousands may be grouped."""
    text = text.translate(_TO_ASCII).strip()
    if plain := _ungrouped(text, mark):
        return float(plain)
    if len(text) > _LONGEST_DRESSED or not (match := _DRESSED.fullmatch(text)):
        return None
    sign = _SIGNS.get(re.sub(r"[^-+()]", "", match["before"] + match["after"]))
    if sign is None or not (plain := _ungrouped(match["digits"], mark)):
        return None
    return float(sign + plain + ("e-2" if "%" in text else ""))


def _ungrouped(text: str, mark: str) -> str | None:
    if match := _PATTERNS[mark].fullmatch(text):
        return (text.replace(match["gap"], "") if match["gap"] else text).replace(mark, ".")
    return None


def vector_length(text: str) -> int:
    """The length of a vector such as [0.1, 0.7] or [0.1 0.7], or 0 if this is none."""
    match = _VECTOR.fullmatch(text)
    elements = match[1].replace(",", " ").split() if match else []
    numbers = all(is_blank(each) or _ungrouped(each, ".") for each in elements)
    return len(elements) if numbers and not readings(text) else 0


def readings(text: str) -> dict[str, float]:
    """The value of `text` under each decimal mark that makes it a number."""
    return {mark: value for mark in ".," if (value := read_number(text, mark)) is not None}


def is_ambiguous(text: str) -> bool:
    """Whether it is like 1,234: a number with either decimal mark, but not the same one."""
    return len(set(readings(text).values())) == 2


def read_unambiguous(text: str) -> float | None:
    """The value of text in a typed format, where the decimal mark is a point."""
    return None if "," in text and is_ambiguous(text) else read_number(text, ".")


def is_blank(text: str) -> bool:
    """Whether it is one of the usual ways to write that there is no value."""
    return text.strip().lower() in _BLANKS
