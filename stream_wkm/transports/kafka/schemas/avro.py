"""Avro. A record is its fields' bytes end to end, so a last field is added without touching the rest."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

import fastavro
import orjson

from stream_wkm.transports.kafka.schemas.base import Added, Extension, Kind, Target
from stream_wkm.transports.kafka.schemas.registry import Schema

_TYPES = {bool: "boolean", int: "long", float: "double", str: "string"}
#: Labels repeat, so this many encoded ones are remembered.
REMEMBERED = 16_384


class Codec:
    """`target` is None if nothing is to be added. `time` is the field that holds the event's time."""

    def __init__(self, schema: Schema, target: Target | None, time: str | None) -> None:
        self._schema, self._target = schema, target
        self._time = time and time.split(".")[-1]
        try:
            self._reader = self._parsed(json.loads(schema.text), logical=True)
        except Exception as error:  # fastavro has no one type of error
            raise ValueError(f"the schema is not valid Avro ({error})") from None
        if target:
            target.check_names("Avro")
            if not _home(json.loads(schema.text), target):
                raise target.unreachable()

    def _parsed(self, document: Any, logical: bool) -> Any:
        """Only decimals and the event's time are converted, so that no other field's range can matter."""

        def plain(node: Any, timely: bool = False) -> Any:
            if isinstance(node, list):
                return [plain(branch, timely) for branch in node]
            if not isinstance(node, dict):
                return node
            inner = timely or node.get("name", "") == self._time
            copy = node | {
                key: plain(node[key], inner) for key in ("type", "fields", "items", "values") if key in node
            }
            if not (logical and (timely or node.get("logicalType") == "decimal")):
                copy.pop("logicalType", None)
            return copy

        named: dict[str, Any] = {}
        for text in self._schema.imports.values():
            fastavro.parse_schema(plain(json.loads(text)), named)
        # A record remembers the named types that it uses, and a record of one field has that field's bytes.
        return fastavro.parse_schema(_record({"value": plain(document)}), named)

    def decode(self, payload: bytes) -> bytes:
        source = io.BytesIO(payload)
        try:
            event = fastavro.schemaless_reader(source, self._reader)["value"]  # type: ignore[call-overload,index]
            text = orjson.dumps(event, _number)
        except Exception as error:
            raise ValueError(f"it is cut short or damaged ({type(error).__name__})") from None
        if source.tell() != len(payload):
            raise ValueError(f"{len(payload) - source.tell():,} bytes follow the record")
        if self._target and self._target.parents and self._target.within(event) is None:
            raise self._target.unreachable()
        return text

    def variant(self, payload: bytes) -> bytes:
        return b""

    def extend(self, variant: bytes, kinds: Mapping[str, Kind]) -> Extension:
        assert self._target
        document = json.loads(self._schema.text)
        types = {
            name: ["null", {"type": "array", "items": _TYPES[kind]} if many else _TYPES[kind]]
            for name, (kind, many) in kinds.items()
        }
        home = _home(document, self._target)
        home["fields"] += [{"name": name, "type": each, "default": None} for name, each in types.items()]
        encode = self._rewriting(document, self._target) if self._target.parents else _appending(types)
        name, space = document["name"], document.get("namespace")
        return Extension(
            json.dumps(document), f"{space}.{name}" if space and "." not in name else name, encode
        )

    def _rewriting(self, extended: Any, target: Target) -> Callable[..., bytes]:
        reader = self._parsed(json.loads(self._schema.text), logical=False)
        writer = self._parsed(extended, logical=False)

        def encode(payload: bytes, _: bytes, added: Added) -> bytes:
            whole: Any = fastavro.schemaless_reader(io.BytesIO(payload), reader, return_named_type=True)
            home = whole["value"]
            for name in target.parents:
                home = home[name][1] if isinstance(home[name], tuple) else home[name]  # a branch of a union
            home.update(added.values)
            return _written(writer, whole)

        return encode


def _appending(types: Mapping[str, Any]) -> Callable[..., bytes]:
    writer = fastavro.parse_schema(_record(types))

    @lru_cache(REMEMBERED)
    def suffix(added: bytes) -> bytes:
        return _written(writer, orjson.loads(added))

    return lambda payload, _, added: payload + suffix(added.text)


def _written(schema: Any, record: Any) -> bytes:
    fastavro.schemaless_writer(out := io.BytesIO(), schema, record)
    return out.getvalue()


def _record(types: Mapping[str, Any]) -> dict[str, Any]:
    fields = [{"name": name, "type": each} for name, each in types.items()]
    return {"type": "record", "name": "_stream_wkm", "fields": fields}


def _number(value: Any) -> float | None:
    """Stand in for what JSON has no type for."""
    return float(value) if isinstance(value, Decimal) else None


def _home(document: Any, target: Target) -> Any:
    """The definition of the record that takes the label, if this schema holds it and no other could."""
    records = [*_records(document)]
    home = document if records and records[0] is document else None
    for name in target.parents:
        types = [field["type"] for field in (home["fields"] if home else ()) if field["name"] == name]
        branches = [branch for each in types for branch in (each if isinstance(each, list) else [each])]
        found = [record for record in records if any(_is(record, branch) for branch in branches)]
        home = found[0] if len(found) == 1 == sum(branch != "null" for branch in branches) else None
    return home


def _is(record: dict[str, Any], branch: Any) -> bool:
    return branch is record or (
        isinstance(branch, str) and branch.split(".")[-1] == record["name"].split(".")[-1]
    )


def _records(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for branch in node:
            yield from _records(branch)
    elif isinstance(node, dict):
        if node.get("type") == "record":
            yield node
        yield from _records([node.get(key) for key in ("type", "fields", "items", "values")])
