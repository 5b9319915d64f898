"""Confluent's framing: a zero byte, the schema's id in four bytes, then the payload."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import orjson

from stream_wkm.core.params import ParamError
from stream_wkm.formats.base import FormatOptions
from stream_wkm.formats.json_paths import walk
from stream_wkm.transports.base import TransportError
from stream_wkm.transports.kafka.options import KafkaOptions
from stream_wkm.transports.kafka.schemas.base import Added, Codec, Kind, Target
from stream_wkm.transports.kafka.schemas.registry import Registry, Schema

HEAD_BYTES = 5
#: The module for each kind of schema. It also names the extra that installs its libraries.
_MODULES = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json_schema"}

#: Runs a function that waits for the registry, with its arguments.
type Call = Callable[..., Any]


class Frames:
    def __init__(self, options: KafkaOptions, fields: FormatOptions) -> None:
        self._options, self._time, self._registry = options, fields.time, Registry(options)
        adding = options.label_in == "value" and not fields.labels_only
        self._target = Target.of(fields) if adding else None
        self._added_fields = fields.added_fields
        self._schemas: dict[bytes, Schema] = {}
        self._codecs: dict[bytes, Codec] = {}
        self._extensions: dict[tuple[bytes, bytes, type], tuple[bytes, Callable[..., bytes]]] = {}

    def decode(self, values: Sequence[bytes], call: Call) -> tuple[list[bytes], dict[int, tuple[str, str]]]:
        """Give each message as JSON, and the reason and detail for those that cannot be read."""
        texts, faults = [], {}
        unusable: dict[bytes, str] = {}  # for now: the registry may yet get the schema
        for row, value in enumerate(values):
            head = value[:HEAD_BYTES]
            try:
                codec = self._codecs.get(head) or self._open(head, unusable, call)
                texts.append(codec.decode(value[HEAD_BYTES:]))
            except ParamError:
                raise
            except ValueError as error:
                about = f"with schema {_number(head)}" if _is_head(head) else "with the registry"
                texts.append(b"")
                faults[row] = "malformed", f"the message cannot be read {about}: {error}"
        return texts, faults

    def _open(self, head: bytes, unusable: dict[bytes, str], call: Call) -> Codec:
        if not _is_head(head):
            raise ValueError("it does not begin with a zero byte and a schema's id")
        if head in unusable:
            raise ValueError(unusable[head])
        try:
            if head not in self._schemas:
                self._schemas[head] = call(self._registry.schema, _number(head))
            schema = self._schemas[head]
            self._codecs[head] = _codec(schema.kind)(schema, self._target, self._time)
        except ValueError as error:
            unusable[head] = str(error)
            raise
        return self._codecs[head]

    def encode(self, values: Sequence[bytes], labelled: Sequence[bytes], call: Call) -> list[bytes]:
        """Add to each message the fields that the format has added to its JSON."""
        encoded = []
        for value, text, added in zip(values, labelled, self._added(labelled), strict=True):
            head, payload = value[:HEAD_BYTES], value[HEAD_BYTES:]
            key = head, self._codecs[head].variant(payload), added.label_type
            if key not in self._extensions:
                self._extensions[key] = self._register(*key[:2], added.values, call)
            new_head, encode = self._extensions[key]
            encoded.append(new_head + encode(payload, text, added))
        return encoded

    def _added(self, labelled: Sequence[bytes]) -> Iterator[Added]:
        """At the top of an event the added fields come last, so events that end alike need parsing once."""
        target, seen = self._target, dict[bytes, Added]()
        assert target
        marker = orjson.dumps(target.names[0]) + b":"
        for text in labelled:
            ending = text if target.parents else text[max(0, text.rfind(marker)) :]
            if ending not in seen:
                event = orjson.loads(text)
                home = target.within(event) or {}
                values = (
                    {n: home[n] for n in target.names} if target.names[0] in home else self._sought(event)
                )
                seen[ending] = Added(values, orjson.dumps(values), type(values[target.names[0]]))
            yield seen[ending]

    def _sought(self, event: Any) -> dict[str, Any]:
        """Find the added fields in an event of a shape for which the format has a place of its own."""
        assert self._target
        names = self._target.names
        for _, part in walk(event):
            for keys in (self._added_fields, names):
                if isinstance(part, dict) and all(key in part for key in keys):
                    return dict(zip(names, map(part.get, keys), strict=True))
        raise AssertionError("the format has added no label")

    def _register(
        self, head: bytes, variant: bytes, added: dict[str, Any], call: Call
    ) -> tuple[bytes, Callable[..., bytes]]:
        text, record, encode = self._codecs[head].extend(variant, {n: _kind(v) for n, v in added.items()})
        options = self._options
        subject = f"{options.output_topic}-{'value' if options.schema_subject == 'topic' else record}"
        number = call(self._registry.register, subject, self._schemas[head]._replace(text=text))
        return number.to_bytes(HEAD_BYTES), encode


def _number(head: bytes) -> int:
    return int.from_bytes(head)


def _is_head(head: bytes) -> bool:
    return len(head) == HEAD_BYTES and _number(head) < 2**31


def _kind(value: Any) -> Kind:
    """Only a measure is ever null."""
    if isinstance(value, list):
        return type(value[0]), True
    return float if value is None else type(value), False


def _codec(kind: str) -> Callable[..., Codec]:
    if kind not in _MODULES:
        raise ValueError(f"its schema is of the unknown kind {kind}")
    try:
        return importlib.import_module(f"{__package__}.{_MODULES[kind]}").Codec
    except ImportError:
        name = _MODULES[kind]
        raise TransportError(
            f"reading {name.title()} needs an extra: pip install 'stream-wkm[{name}]'"
        ) from None
