"""Until a new model has a usable event, nothing shows that the settings suit the topic."""

import time
from collections import Counter
from collections.abc import Mapping

from stream_wkm.formats.base import Batch, InputError
from stream_wkm.transports.kafka.session import footprint

#: How long after the first reject a usable event may take, once the backlog has been read.
GRACE_SECONDS = 5.0
#: The most input to keep in memory meanwhile.
MOST_BYTES = 64 << 20


class Trial:
    """Keeps the rejects that come first. If nothing else comes, the run stops as if they were never read."""

    def __init__(self, topic: str) -> None:
        self.batches: list[Batch] = []
        self._topic = topic
        self._bytes = 0
        self._deadline = 0.0
        self._backlog: Mapping[int, int] = {}

    def keep(self, batch: Batch, ends: Mapping[int, int]) -> None:
        if not self.batches:
            self._deadline, self._backlog = time.monotonic() + GRACE_SECONDS, ends
        self.batches.append(batch)
        self._bytes += footprint(batch.chunk.origin)

    def check(self, read: Mapping[int, int]) -> None:
        """`read` holds the next offset of each partition."""
        if not self.batches:
            return
        drained = all(offset >= self._backlog.get(partition, 0) for partition, offset in read.items())
        if self._bytes > MOST_BYTES or (drained and time.monotonic() > self._deadline):
            raise self._failure()

    def _failure(self) -> InputError:
        rejects = [(batch, reject) for batch in self.batches for reject in batch.rejects]
        [(commonest, _)] = Counter(reject.reason for _, reject in rejects).most_common(1)
        batch, reject = next(pair for pair in rejects if pair[1].reason == commonest)
        where = batch.chunk.origin.name(self._topic, reject.line)
        return InputError(
            f"topic {self._topic} has no usable event among its first {len(rejects):,}; at {where}, "
            f"{reject.detail}; none was consumed, so correct the command, or pass --accept-gap once to "
            "reject them"
        )
