"""Labels that belong within an event: in a nested object, a GeoJSON Feature or a Kafka Connect envelope."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from stream_wkm.formats.base import FormatOptions, Names
from stream_wkm.formats.kernels.json_outline import members
from stream_wkm.formats.writer import json_text

_BLANKS = b" \t\r\n"
_ENVELOPE = len(b'{"schema":,"payload":}')


class Outline:
    """Finds things in valid JSON. A span is a start and a stop, both 0 where there is none."""

    def __init__(self, codes: np.ndarray) -> None:
        self._codes = codes

    def member(self, spans: np.ndarray, key: str) -> np.ndarray:
        found = np.zeros_like(spans)
        for spelling in {
            json.dumps(key, ensure_ascii=plain).encode(errors="replace") for plain in (True, False)
        }:
            members(self._codes, spans, np.frombuffer(spelling, np.uint8), found)
        return found

    def start_with(self, spans: np.ndarray, prefix: bytes) -> np.ndarray:
        window = self._codes.take(spans[:, :1] + np.arange(len(prefix)), mode="clip")
        return (spans[:, 1] > 0) & (window == np.frombuffer(prefix, np.uint8)).all(axis=1)

    def object_at(self, spans: np.ndarray, path: Sequence[str]) -> np.ndarray:
        for key in path:
            spans = self.member(spans, key)
        return spans * self.start_with(spans, b"{")[:, None]

    def envelopes(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The schema and payload of each event that has these two fields and no other."""
        schemas, payloads = self.member(events, "schema"), self.object_at(events, ["payload"])
        fits = (self.start_with(schemas, b"{") | self.start_with(schemas, b"null")) & (payloads[:, 1] > 0)
        rest = np.diff(events - schemas - payloads).ravel()
        for row in np.flatnonzero(fits & (rest > _ENVELOPE + 4)).tolist():  # another field takes 5 bytes
            edges = sorted([*events[row], *schemas[row], *payloads[row]])
            between = b"".join(
                self._codes[a:b].tobytes() for a, b in zip(edges[::2], edges[1::2], strict=True)
            )
            fits[row] = len(between.translate(None, _BLANKS)) == _ENVELOPE
        return schemas * fits[:, None], payloads * fits[:, None]

    def features(self, events: np.ndarray) -> np.ndarray:
        """Which events are GeoJSON Features."""
        typed = self.start_with(self.member(events, "type"), b'"Feature"')
        return typed & (self.member(events, "geometry")[:, 1] > 0)


class Nesting:
    """Writes events whose added fields may go into some object other than the outermost."""

    def __init__(self, options: FormatOptions, names: Names, positions_are_text: bool) -> None:
        self._path = options.label_field.split(".")[:-1]
        self._added = options.added_fields
        numbered = [name for name in names if isinstance(name, int)]
        label: dict[str, Any] = {"type": "string"}
        if numbered:
            label = {"type": "int32" if max(map(abs, numbered)) < 2**31 else "int64"}
        kinds = {"outlier": "boolean", "position": "string" if positions_are_text else "int64"}
        self._types: list[dict[str, Any]] = [
            label,
            *({"type": kinds.get(extra, "double")} for extra in options.extra_fields),
            *[{"type": "array", "items": label | {"optional": False}}] * bool(options.top),
        ]
        self._extended = lru_cache(16)(self._extend)

    def write(self, text: bytes, events: np.ndarray, rows: list[tuple[bytes, ...]]) -> list[bytes]:
        """Each event with its row of added values."""
        outline, path = Outline(np.frombuffer(text, np.uint8)), self._path
        schemas, payloads = outline.envelopes(events)
        within = path[path[:1] == ["payload"] :]
        # Where the fields go, from the best place to the last resort, and the path to it within a payload.
        places: list[tuple[np.ndarray, bytes, tuple[str, ...]]] = [
            (outline.object_at(payloads, within), self._template(short=True), tuple(within)),
            (payloads, self._template(short=False), ()),
        ]
        if path:
            places.append((outline.object_at(events, path), self._template(short=True), ()))
        else:
            features = events * outline.features(events)[:, None]
            properties = outline.member(features, "properties")
            usable = outline.start_with(properties, b"{") | outline.start_with(properties, b"null")
            places.append((properties * usable[:, None], self._template(short=True), ()))
            places.append((features * (properties[:, 1:] == 0), b'"properties":{%b}' % places[-1][1], ()))
        places.append((events, self._template(short=False), ()))

        spans = np.stack([place[0] for place in places])
        choices = (spans[:, :, 1] > 0).argmax(axis=0)
        edges = np.column_stack((events, spans[choices, np.arange(len(events))], schemas, choices)).tolist()
        written = []
        for (start, stop, first, last, schema_start, schema_stop, choice), row in zip(
            edges, rows, strict=True
        ):
            _, template, route = places[choice]
            target = _with_members(text[first:last], template % row)
            if not schema_stop:
                pieces: tuple[bytes, ...] = text[start:first], target, text[last:stop]
            else:
                schema = self._extended(text[schema_start:schema_stop], route, choice == 0)
                if schema_start < first:
                    pieces = (
                        text[start:schema_start],
                        schema,
                        text[schema_stop:first],
                        target,
                        text[last:stop],
                    )
                else:
                    pieces = (
                        text[start:first],
                        target,
                        text[last:schema_start],
                        schema,
                        text[schema_stop:stop],
                    )
            written.append(b"".join(pieces).rstrip())
        return written

    def _names(self, short: bool) -> list[str]:
        return [name.rpartition(".")[2] if short else name for name in self._added]

    def _template(self, short: bool) -> bytes:
        return b",".join(json_text(name).replace(b"%", b"%%") + b":%b" for name in self._names(short))

    def _extend(self, text: bytes, route: tuple[str, ...], short: bool) -> bytes:
        """A Connect schema with the added fields in the struct at `route`. One with no such struct stays."""
        try:
            struct = schema = json.loads(text)
            for key in route:
                (struct,) = (field for field in struct["fields"] if field["field"] == key)
            names = self._names(short)
            struct["fields"] = [field for field in struct["fields"] if field["field"] not in names]
            for name, kind in zip(names, self._types, strict=True):
                struct["fields"].append(kind | {"optional": True, "field": name})
            return json.dumps(schema, separators=(",", ":"), allow_nan=False).encode()
        except KeyError, TypeError, ValueError:
            return text


def _with_members(target: bytes, added: bytes) -> bytes:
    """An object, or null, with more members after its last."""
    target = target.rstrip()
    body = b"{" if target == b"null" else target[:-1].rstrip()
    gap = b"" if target == b"null" else target[len(body) : -1]
    return b"%b%b%b%b}" % (body, b"" if body.endswith(b"{") else b",", added, gap)
