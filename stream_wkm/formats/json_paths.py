"""Paths into JSON events, such as geo.lat and coordinates[1], and the tables that the scanner follows."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stream_wkm.core.params import MAX_FEATURES
from stream_wkm.formats.base import MAX_DEPTH, InputError
from stream_wkm.formats.fields import quote
from stream_wkm.formats.kernels import json_scan
from stream_wkm.formats.kernels.json_scan import KEY, ROOT
from stream_wkm.formats.kernels.machine import PADDING

ELEMENT = re.compile(r"(.*)\[(0|[1-9][0-9]{0,8})\]", re.DOTALL)
_LONGEST_PATH = 1000  # characters


def path_of(feature: str | int) -> str:
    """The event itself has the empty path, so element 2 of a bare array is [2]."""
    return feature if isinstance(feature, str) else f"[{feature}]"


def vectors_in(features: Sequence[str | int]) -> dict[str, int]:
    """The path and length of each vector whose elements are all among the features, in order."""
    paths = list(map(path_of, features))
    places = {path: place for place, path in enumerate(paths)}
    counts = Counter(match[1] for match in map(ELEMENT.fullmatch, paths) if match)
    return {
        array: n
        for array, n in counts.items()
        if (first := places.get(f"{array}[0]")) is not None
        and paths[first : first + n] == elements_of(array, n)
    }


def elements_of(name: str, length: int) -> list[str]:
    """The features in a field. One of length 0 is a plain number."""
    return [f"{name}[{i}]" for i in range(length)] or [name]


def fields_of(features: Sequence[str | int]) -> list[str]:
    """The fields that hold these features, with the elements of each vector as one."""
    vectors = vectors_in(features)
    return list(dict.fromkeys(field_of(str(feature), vectors) for feature in features))


def field_of(feature: str, vectors: Mapping[str, int]) -> str:
    """The vector that a feature belongs to, or else the feature itself."""
    match = ELEMENT.fullmatch(feature)
    return match[1] if match and match[1] in vectors else feature


def walk(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every value within a parsed event, by path."""
    yield path, value
    if len(path) > _LONGEST_PATH:
        return
    if isinstance(value, dict):
        for key, child in value.items():
            if path or key:
                yield from walk(child, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, child in enumerate(value[:MAX_FEATURES]):
            yield from walk(child, f"{path}[{index}]")


class PathTables:
    """A node for each path that is wanted and for each on the way there. See `json_scan` for the layout.

    A dot may be a step into an object or part of a key, so geo.lat is also found in {"geo.lat": 1}.
    """

    def __init__(
        self,
        columns: Sequence[str],
        lengths: Mapping[str, int],
        reserved: Sequence[str],
        watched: Sequence[str],
    ) -> None:
        steps = dict.fromkeys(
            step for path in (*columns, *reserved, *watched) for step in [*_ancestors(path), path]
        )
        elements: dict[str, int] = {}
        for match in filter(None, map(ELEMENT.fullmatch, steps)):
            if int(match[2]) >= MAX_FEATURES:
                raise InputError(f"{quote(match[0])} is past the limit of {MAX_FEATURES:,} elements")
            elements[match[1]] = max(elements.get(match[1], 0), int(match[2]) + 1)
        ordered = [f"{array}[{index}]" for array, count in elements.items() for index in range(count)]
        #: The path of each node. The elements of an array are neighbours.
        self.paths = ["", *dict.fromkeys(["", *ordered, *steps])]
        self._node_of = node_of = {path: node for node, path in enumerate(self.paths)}

        #: The root under which the scanner takes an event's payload for the event.
        self.envelope = len(self.paths)
        self._nodes = nodes = np.zeros(len(self.paths) + 1, json_scan.NODE)
        nodes["column"] = json_scan.NO_COLUMN
        nodes["column"][[node_of[path] for path in columns]] = range(len(columns))
        nodes["column"][[node_of[path] for path in reserved]] = json_scan.RESERVED_COLUMN
        for array, count in elements.items():
            node = nodes[node_of[array]]
            node["first"], node["elements"], node["length"] = (
                node_of[f"{array}[0]"],
                count,
                lengths.get(array, 0),
            )

        links = {(self.envelope, "payload"): ROOT}
        for path in filter(None, steps):
            links[ROOT, path] = node_of[path]
            for parent in filter(None, _ancestors(path)):
                if path[len(parent)] == ".":
                    links[node_of[parent], path[len(parent) + 1 :]] = node_of[path]
        keys, names = _hash_table(links)
        longest = int(keys["size"].max())
        stack, key_text = np.empty((MAX_DEPTH, 2), np.int64), np.empty(longest + len(PADDING), np.uint8)
        #: The arguments of `json_scan.scan` from `nodes` to `memos`.
        self.arguments = (nodes, keys, names, stack, key_text, np.empty(json_scan.MEMOS, KEY))

    def met(self, path: str) -> bool:
        """Whether some event of the last scan had this path."""
        return bool(self._nodes[self._node_of[path]]["seen"])


def _ancestors(path: str) -> list[str]:
    return [path[: match.start()] for match in re.finditer(r"\.|\[[0-9]+\]", path)]


def _hash_table(links: Mapping[tuple[int, str], int]) -> tuple[np.ndarray, np.ndarray]:
    keys = np.zeros(8 << len(links).bit_length(), KEY)
    names = bytearray()
    for (parent, key), child in links.items():
        for spelling in _spellings(key):
            code = parent
            for i in range(0, len(spelling), 8):
                code = (code ^ int.from_bytes(spelling[i : i + 8], "little")) * json_scan.HASH_FACTOR % 2**64
            slot = code >> json_scan.HASH_SHIFT
            while keys["child"][slot % len(keys)]:
                slot += 1
            keys[slot % len(keys)] = parent, child, len(names), len(spelling)
            names += spelling
    return keys, np.frombuffer(bytes(names) + PADDING, np.uint8)


def _spellings(key: str) -> set[bytes]:
    """A key in UTF-8, and as the scanner unescapes it. The two differ for emoji and other surrogate pairs."""
    units = np.frombuffer(key.encode("utf-16-le", "surrogatepass"), "<u2")
    return {text.encode(errors="surrogatepass") for text in (key, "".join(map(chr, units.tolist())))}
