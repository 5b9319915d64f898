"""Labels and extra fields, spliced into the events' own bytes."""

import json
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np
import orjson

from stream_wkm.core.labels import Labels
from stream_wkm.formats.base import Batch, FormatOptions, Names, Output
from stream_wkm.formats.kernels.splice import splice


class Style(NamedTuple):
    """What a format writes around an event."""

    prefix: bytes
    reopen: bool  # the event loses its closing brace
    joints: list[bytes]  # the text before each added field
    closing: bytes


class Spelling(Protocol):
    """How a format writes values."""

    def style(self) -> Style: ...

    def cell(self, value: str | int) -> bytes: ...

    def numbers(self, texts: list[bytes], lines: Sequence[int]) -> list[bytes]:
        """Respell JSON numbers."""

    def ranking(self, labels: list[bytes]) -> bytes: ...


class JsonSpelling:
    """With `bare`, events are arrays, and the output wraps each in an object."""

    def __init__(self, options: FormatOptions, bare: bool = False) -> None:
        self._options, self._bare = options, bare

    def style(self) -> Style:
        keys = [json_text(name) + b":" for name in self._options.added_fields]
        joints = [b"," + key for key in keys]
        if not self._options.labels_only:
            return Style(b'{"point":' if self._bare else b"", not self._bare, joints, b"}\n")
        if len(keys) == 1:
            return Style(b"", False, [b""], b"\n")
        return Style(b"{", False, [keys[0], *joints[1:]], b"}\n")

    def cell(self, value: str | int) -> bytes:
        return json_text(value)

    def numbers(self, texts: list[bytes], lines: Sequence[int]) -> list[bytes]:
        return texts

    def ranking(self, labels: list[bytes]) -> bytes:
        return b"[%b]" % b",".join(labels)


class Writer:
    def __init__(self, options: FormatOptions, spelling: Spelling, names: Names) -> None:
        self._options, self._spelling = options, spelling
        self._style = style = spelling.style()
        self._labels = [b"" if name is None else spelling.cell(name) for name in names]
        self._template = (
            b"".join(joint.replace(b"%", b"%%") + b"%b" for joint in style.joints) + style.closing
        )
        self._affixes = self._pack([style.joints[0] + label + style.closing for label in self._labels])

    def rows(self, batch: Batch, labels: Labels) -> list[tuple[bytes, ...]]:
        """For each event, the text of each added field."""
        texts, spelling, lines = self._labels, self._spelling, batch.lines.tolist()
        columns = [[texts[number] for number in labels.ids.tolist()]]
        for name in self._options.extra_fields:
            if name == "outlier":
                columns.append(_texts(np.asarray(labels.outlier, bool)))
            elif name != "position":
                columns.append(spelling.numbers(_texts(np.asarray(getattr(labels, name), float)), lines))
            elif batch.chunk.locate is None:
                columns.append(_texts(batch.lines))
            else:
                columns.append([spelling.cell(batch.chunk.locate(line)) for line in lines])
        if self._options.top:
            assert labels.ranks is not None
            ranks = labels.ranks.tolist()
            columns.append(
                [spelling.ranking([texts[number] for number in row if number >= 0]) for row in ranks]
            )
        return list(zip(*columns, strict=True))

    def write(
        self, batch: Batch, labels: Labels, header: bytes, text: bytes, starts: np.ndarray, stops: np.ndarray
    ) -> Output:
        ids, (affixes, bounds) = labels.ids, self._affixes
        if len(self._style.joints) > 1:
            rows = self.rows(batch, labels)
            ids, (affixes, bounds) = np.arange(len(ids)), self._pack([self._template % row for row in rows])
        choices = ids.astype(np.int32)
        added = len(ids) * int(bounds[0]) + int(np.diff(bounds).take(choices).sum())
        out = np.empty(len(header) + len(text) + added, np.uint8)
        out[: len(header)] = np.frombuffer(header, np.uint8)
        ends = np.empty(len(ids), np.int64)
        source, reopen = np.frombuffer(text, np.uint8), self._style.reopen
        size = splice(source, starts, stops, reopen, affixes, bounds, choices, out, len(header), ends)
        return Output(out.data[:size], ends)

    def _pack(self, suffixes: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        pieces = [self._style.prefix, *suffixes]
        bounds = np.fromiter(accumulate(map(len, pieces)), np.int64, len(pieces))
        return np.frombuffer(b"".join(pieces), np.uint8), bounds


def json_text(value: str | int) -> bytes:
    return json.dumps(value, ensure_ascii=not str(value).isprintable()).encode()


def _texts(values: np.ndarray) -> list[bytes]:
    """Each value in its shortest JSON form that reads back the same, or null if it is not finite."""
    return orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
