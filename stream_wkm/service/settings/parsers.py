"""What a setting is, and how typed text becomes its value."""

import math
import re
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

ENV_PREFIX = "STREAM_WKM_"

#: A value as typed: text or, in a config file, a list or a mapping of such values.
Typed = str | list[Any] | dict[str, Any]
#: Turns what was typed into a value, or raises ValueError with what it expected.
Parser = Callable[[Typed], Any]


def text(value: Typed) -> str:
    if not isinstance(value, str):
        raise ValueError(f"one value, not a {'list' if isinstance(value, list) else 'mapping'}")
    return value


def number(value: Typed) -> float:
    try:
        result = float(text(value))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError("a number, such as 0.5 or 20000")
    return result


def integer(value: Typed) -> int:
    try:
        return int(text(value))
    except ValueError:
        raise ValueError("a whole number, in digits only") from None


def boolean(value: Typed) -> bool:
    word = text(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def within(parse: Parser, low: float, high: float) -> Parser:
    def parse_within(value: Typed) -> Any:
        if not low <= (result := parse(value)) <= high:
            raise ValueError(f"a value from {low:g} to {high:g}")
        return result

    return parse_within


def one_of(*choices: str) -> Parser:
    def parse_choice(value: Typed) -> str:
        for choice in choices:
            if choice.lower() == text(value).strip().lower():
                return choice
        raise ValueError(f"one of {', '.join(map(repr, choices))}")

    return parse_choice


def list_of(parse: Parser) -> Parser:
    def parse_list(value: Typed) -> tuple[Any, ...]:
        if isinstance(value, dict):
            raise ValueError("a list, not a mapping")
        entries = [entry.strip() for entry in value.split(",")] if isinstance(value, str) else value
        if "" in entries:
            raise ValueError("a list with no empty entry")
        return tuple(map(parse, entries))

    return parse_list


def mapping_of(parse: Parser) -> Parser:
    """`a=1,b=2` anywhere. In a config file also a mapping, or a list of `a=1`."""

    def parse_mapping(value: Typed) -> dict[str, Any]:
        if isinstance(value, dict):
            pairs = list(value.items())
        else:
            pairs = [
                (name.strip(), rest.strip())
                for name, _, rest in (e.rpartition("=") for e in list_of(text)(value))
            ]
        names = {name for name, _ in pairs}
        if not names or "" in names:
            raise ValueError("a name for every entry, as in ada=2,ben=1")
        if len(names) < len(pairs):
            raise ValueError("each name once")
        return {name: parse(entry) for name, entry in pairs}

    return parse_mapping


def address(value: Typed) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([^\]]+)\]:|([\w.-]+):)?([0-9]{1,5})", text(value).strip())
    if not match or int(match[3]) > 65_535:
        raise ValueError("HOST:PORT, such as 127.0.0.1:8080, 0.0.0.0:8080 or [::1]:8080")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def optional(parse: Parser) -> Parser:
    return lambda value: None if str(value).strip().lower() in ("none", "null", "~") else parse(value)


@dataclass(frozen=True)
class Setting:
    name: str
    parse: Parser
    metavar: str | None  # None for a switch
    help: str
    default: Any = None
    short: str | None = None
    secret: bool = False  # read from the environment only
    sensitive: bool = False  # may hold a secret, so no message shows it

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return ENV_PREFIX + self.name.upper()


def choice(name: str, choices: tuple[str, ...], help: str, default: str | None = None) -> Setting:
    return Setting(name, one_of(*choices), "|".join(choices), help, default)


def from_dataclass(options: type) -> tuple[Setting, ...]:
    """Make a setting of each field, from its type, default and metadata."""
    parsers = {str: text, int: integer, float: number, bool: boolean, tuple[str, ...]: list_of(text)}
    hints = typing.get_type_hints(options)
    settings = []
    for field in fields(options):
        hint, about = hints[field.name], field.metadata
        kind = typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
        choices = about.get("choices", ())
        parse = one_of(*choices) if choices else parsers[kind]
        metavar = about.get("metavar") or "|".join(choices) or field.name.rpartition("_")[2].upper()
        secret = about.get("secret", False)
        if kind is not hint and not secret:
            parse = optional(parse)
        settings.append(
            Setting(
                field.name,
                parse,
                None if kind is bool else metavar,
                about["help"],
                field.default,
                None,
                secret,
                about.get("sensitive", False),
            )
        )
    return tuple(settings)
