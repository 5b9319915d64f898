"""JSON Schema. The payload is the event, so the format reads it and adds the label as for any other JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stream_wkm.transports.kafka.schemas.base import Extension, Kind, Target
from stream_wkm.transports.kafka.schemas.registry import Schema

_TYPES = {bool: "boolean", int: "integer", float: ["number", "null"], str: "string"}


class Codec:
    def __init__(self, schema: Schema, target: Target | None, time: str | None) -> None:
        self._text, self._target = schema.text, target
        json.loads(schema.text)

    def decode(self, payload: bytes) -> bytes:
        if not payload.strip():
            raise ValueError("it is empty")
        return payload

    def variant(self, payload: bytes) -> bytes:
        return b""

    def extend(self, variant: bytes, kinds: Mapping[str, Kind]) -> Extension:
        assert self._target
        root, parents = json.loads(self._text), self._target.parents
        root = root if isinstance(root, dict) else {}
        added = {
            name: {"type": "array", "items": {"type": _TYPES[kind]}} if many else {"type": _TYPES[kind]}
            for name, (kind, many) in kinds.items()
        }
        homes = [*_objects(root, root, parents, set())]
        for home in homes:
            home.setdefault("properties", {}).update(added)
        if not homes:  # so the format adds each field at the top, under its whole name
            for home in _objects(root, root, [], set()):
                home.setdefault("properties", {}).update(
                    {".".join([*parents, n]): t for n, t in added.items()}
                )
        return Extension(json.dumps(root), root.get("title", "value"), lambda _, labelled, __: labelled)


def _objects(
    root: Any, node: Any, path: Sequence[str], seen: set[tuple[int, int]]
) -> Iterator[dict[str, Any]]:
    """Every part of a schema that describes the object at this path. Any of them may forbid other fields."""
    if not isinstance(node, dict) or (id(node), len(path)) in seen:
        return
    seen.add((id(node), len(path)))
    branches = [branch for key in ("allOf", "anyOf", "oneOf") for branch in node.get(key, ())]
    if (reference := node.get("$ref", "")).startswith("#/"):
        branch = root
        for key in reference.split("/")[1:]:
            branch = branch.get(key) if isinstance(branch, dict) else None
        branches.append(branch)
    if node.get("type") == "array":
        branches.append(node.get("items"))
    for branch in branches:
        yield from _objects(root, branch, path, seen)
    if path:
        yield from _objects(root, node.get("properties", {}).get(path[0]), path[1:], seen)
    elif "properties" in node or not (branches or node.get("type") == "null"):
        yield node
