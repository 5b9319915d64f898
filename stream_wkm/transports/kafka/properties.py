"""Client properties that the user passes through, under the names of librdkafka."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from stream_wkm.core.params import ParamError

#: Properties that are settings of ours under another name. As settings they reach every connection.
_SETTINGS = {
    "bootstrap.servers": "brokers",
    "compression.codec": "compression",
    "compression.type": "compression",
    "sasl.mechanism": "sasl_mechanism",
    "sasl.mechanisms": "sasl_mechanism",
    "sasl.oauthbearer.client.id": "sasl_username",
    "sasl.oauthbearer.client.secret": "sasl_password",
    "sasl.oauthbearer.extensions": "oauth_extensions",
    "sasl.oauthbearer.scope": "oauth_scope",
    "sasl.oauthbearer.token.endpoint.url": "oauth_token_url",
    "sasl.password": "sasl_password",
    "sasl.username": "sasl_username",
    "ssl.ca.location": "tls_ca_file",
    "ssl.certificate.location": "tls_cert_file",
    "ssl.key.location": "tls_key_file",
}
_MILLISECONDS = {"session.timeout.ms": "session_timeout", "transaction.timeout.ms": "transaction_timeout"}
#: Properties on which the guarantee rests, with the value that they have, where it can be spelt out.
_GUARDED: dict[str, tuple[str, ...]] = {
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "enable.idempotence": ("true",),
    "isolation.level": ("read_committed",),
    "enable.auto.commit": ("false",),
    "auto.commit.enable": ("false",),
    "enable.auto.offset.store": ("false",),
    "allow.auto.create.topics": ("false",),
    "group.protocol": ("classic",),
    "enable.partition.eof": ("true",),
    **dict.fromkeys(("auto.offset.reset", "group.id", "group.instance.id", "transactional.id"), ()),
    **dict.fromkeys(("partition.assignment.strategy", "delivery.report.only.error"), ()),
    **dict.fromkeys(("key.serializer", "key.deserializer", "value.serializer", "value.deserializer"), ()),
}
_INSTEAD = {"auto.offset.reset": "; use --first-offset", "group.id": "; use --group"}


def read_text(setting: str, path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        problem = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ParamError(setting, f"{path} cannot be read: {problem}") from None


def pairs(setting: str, entries: Iterable[str]) -> dict[str, str]:
    """Read NAME=VALUE entries. One with no name is the rest of a value that was cut at a comma."""
    found: dict[str, str] = {}
    name = ""
    for entry in entries:
        if "=" in entry:
            name, value = map(str.strip, entry.split("=", 1))
            found[name] = value
        elif name:
            found[name] += f",{entry}"
        else:
            raise ParamError(setting, "must hold entries such as name=value")
    return found


def sort_out(given: Mapping[str, Any]) -> dict[str, Any]:
    """Give the settings again, with only those properties left in `kafka_properties` that clients get."""
    properties: dict[str, str] = {}
    if path := given.get("kafka_properties_file"):
        properties |= _vetted("kafka_properties_file", _from_file(path))
    properties |= _vetted("kafka_properties", pairs("kafka_properties", given.get("kafka_properties") or ()))
    implied: dict[str, Any] = {}
    for name in [*properties]:
        if name in _SETTINGS:
            implied[_SETTINGS[name]] = properties.pop(name)
        elif name in _MILLISECONDS:
            implied[_MILLISECONDS[name]] = int(properties.pop(name)) / 1000
    if "oauth_extensions" in implied:
        implied["oauth_extensions"] = tuple(implied["oauth_extensions"].split(","))
    if given.get("sasl_password_file"):
        implied.pop("sasl_password", None)
    implied["tls"] = properties.pop("security.protocol", "").upper().endswith("SSL")
    properties.pop("sasl.oauthbearer.method", None)  # the token's URL says as much
    return implied | {**given, "kafka_properties": tuple(map("=".join, properties.items()))}


def _from_file(path: str) -> dict[str, str]:
    lines = [line.strip() for line in read_text("kafka_properties_file", path).splitlines()]
    entries = {number: line for number, line in enumerate(lines, 1) if line and line[0] not in "#!"}
    for number, line in entries.items():
        if "=" not in line:
            raise ParamError("kafka_properties_file", f"{path}, line {number}, is not name=value")
    return pairs("kafka_properties_file", entries.values())


def _vetted(setting: str, properties: Mapping[str, str]) -> dict[str, str]:
    kept = {}
    for typed, value in properties.items():
        name = typed.lower().replace("_", ".")
        if name in _MILLISECONDS and not value.isdecimal():
            raise ParamError(setting, f"sets {name} to {value!r}, expected milliseconds")
        allowed = _GUARDED.get(name.removeprefix("topic."))
        if allowed is None:
            kept[name] = value
        elif value.lower() not in allowed:
            raise ParamError(setting, f"sets {name}, on which the guarantee rests{_INSTEAD.get(name, '')}")
    return kept
