"""Runs a reader as the loop does, with labels that depend only on each point."""

import json
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from stream_wkm.core.labels import Labels
from stream_wkm.formats.base import Chunk, FormatOptions
from stream_wkm.formats.reader import open_format


@dataclass
class Result:
    output: bytes = b""
    points: list = field(default_factory=list)  # with None for a missing feature
    weights: list = field(default_factory=list)
    times: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    rejects: list = field(default_factory=list)
    features: list = field(default_factory=list)

    def add(self, reader, batch, k):
        ids = np.nan_to_num(batch.points[:, :1], posinf=0, neginf=0).ravel() % k
        distance = np.full(len(ids), 0.5)
        ids = ids.astype(np.int32) % k
        labels = Labels(ids, distance, distance * np.inf, ids == 1, np.column_stack([ids, (ids + 1) % k]))
        self.output += bytes(reader.render(batch, labels).data)
        self.points += np.where(np.isnan(batch.points), None, batch.points).tolist()
        self.weights += [] if batch.weights is None else batch.weights.tolist()
        self.times += [] if batch.times is None else batch.times.tolist()
        self.lines += batch.lines.tolist()
        self.rejects += batch.rejects
        self.features = list(reader.features)

    @property
    def faults(self):
        return [(reject.line, reject.reason) for reject in self.rejects]


def options_for(features="x,y", **options):
    return FormatOptions(features=tuple(features.split(",")) if features else None, **options)


def read(
    data,
    features="x,y",
    *,
    cuts=(),
    restart=False,
    names=range(10),
    known=(),
    last=True,
    zone="UTC",
    **options,
):
    """Feed a stream in pieces. With `restart`, a new reader takes over from each batch's resume state."""
    data = data.encode() if isinstance(data, str) else data
    options, result = options_for(features, **options), Result()
    reader, offset = open_format(options, names, None, known, zone), 0
    for start, end in pairwise([0, *sorted(cuts), len(data)]):
        batch = reader.parse(Chunk(data[offset if restart else start : end]))
        result.add(reader, batch, len(names))
        if restart:
            offset = batch.resume["offset"]
            reader = open_format(options, names, json.loads(json.dumps(batch.resume)), known, zone)
    if last:
        batch = reader.parse(Chunk(data[offset:] if restart else b"", last=True))
        result.add(reader, batch, len(names))
    return result


def chunk_of(messages, **rest):
    return Chunk.of(messages, locate=lambda i: f"events[0]@{i}", **rest)


def read_messages(messages, features="x,y", known=(), **options):
    reader, result = open_format(options_for(features, **options), range(10), None, known), Result()
    result.add(reader, reader.parse(chunk_of(messages)), 10)
    return result
