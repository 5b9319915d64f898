"""The compacted topic through which replicas share state. Only the last committed record of a key counts."""

import time
from collections import ChainMap, defaultdict
from collections.abc import Callable
from compression.zstd import ZstdError
from typing import Any

import numpy as np

from stream_wkm import checkpoint
from stream_wkm.transports.kafka import pieces
from stream_wkm.transports.kafka.client import Messages
from stream_wkm.transports.kafka.cluster import STATE_PARTITIONS
from stream_wkm.transports.kafka.session import Session

MODEL = "model"
#: Room for a piece's key and framing.
ENVELOPE_BYTES = 256

#: JSON values, and arrays.
type Record = tuple[dict[str, Any], dict[str, np.ndarray]]


class StateTopic:
    """The model is in the first partition, which all follow. Only the merger follows the second."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name = session, name
        self._reader = session.reader(name)
        self._partitions = range(min(STATE_PARTITIONS, session.topics[name].partitions))
        self._next: dict[int, int] = {}  # the offset after the last record taken in
        self._forget()

    def _forget(self) -> None:
        #: For each partition and key, the value and the pieces that it names.
        self._records: list[dict[str, tuple[bytes, list[bytes]]]] = [{} for _ in self._partitions]
        self._pieces: dict[tuple[int, str], bytes] = {}
        self._read: dict[str, pieces.Chain] = defaultdict(pieces.Chain)
        self._written: dict[str, pieces.Chain] = defaultdict(pieces.Chain)

    def restore(self, waiting: Callable[[], object], stable: bool = False, model_only: bool = False) -> None:
        """Read all that is there, and call `waiting` whenever nothing comes.

        Unless `stable`, that includes what open transactions have written: they may yet commit.
        """
        session, partitions = self._session, self._partitions[: 1 if model_only else None]
        first, ends = session.call(
            "read the state topic", session.cluster.span, self._name, partitions, stable
        )
        self._forget()
        with session.translating("read the state topic"):
            self._reader.seek(first)
            self._next = dict(first)
            while any(self._position(p) < end for p, end in ends.items()):
                if not self.follow(0.01):
                    waiting()

    def _position(self, partition: int) -> int:
        """A client may tell its position only at the end, which it never meets while others keep writing."""
        return max(self._next[partition], self._reader.positions().get(partition, 0))

    def follow_model_only(self) -> None:
        with self._session.translating("read the state topic"):
            self._reader.seek({0: self._position(0)})

    def follow(self, timeout: float) -> set[str]:
        """Take in what has arrived, and return its keys."""
        with self._session.translating("read the state topic"):
            messages = self._reader.poll(timeout)
        self._next |= {p: offset + 1 for p, offset in zip(messages.partitions, messages.offsets, strict=True)}
        keys = set()
        for partition, raw, value in zip(messages.partitions, messages.keys, messages.values, strict=True):
            keys.add(key := (raw or b"").decode(errors="replace"))
            if "#" in key:
                self._pieces[partition, key] = value
            elif value:  # its pieces have come before it, and the next record's may replace them
                found = [self._pieces.get((partition, f"{key}#{i}"), b"") for i in range(pieces.count(value))]
                self._records[partition][key] = value, found
            else:
                self._records[partition].pop(key, None)
        return keys

    def keys(self, prefix: str) -> list[str]:
        """In the order in which they first came."""
        return [key for records in self._records for key in records if key.startswith(prefix)]

    def get(self, key: str) -> Record | None:
        stored = ChainMap(*reversed(self._records)).get(key)  # a second partition may have been added later
        if not stored:
            return None
        source = f"{key!r} in state topic {self._name}"
        try:
            return checkpoint.unpack(self._read[key].read(*stored), source)
        except ZstdError:
            raise checkpoint.CheckpointError(f"checkpoint {source} is damaged, or has lost a piece") from None

    def send(self, key: str, record: Record | None) -> int:
        """Add a record to the open transaction, or with None delete one. Return the bytes that it took."""
        values: dict[str, bytes | None] = {key: None}
        if record:
            room = self._session.room(self._name) - ENVELOPE_BYTES
            head, new = self._written[key].write(checkpoint.pack(*record), room)
            values = {**{f"{key}#{number}": piece for number, piece in new.items()}, key: head}
        count, now = len(values), round(1000 * time.time())
        messages = Messages(
            [*values.values()], [name.encode() for name in values], [None] * count, [now] * count
        )
        self._session.send(self._name, messages, [self._partitions[0 if key == MODEL else -1]] * count)
        return sum(map(len, filter(None, values.values())))
