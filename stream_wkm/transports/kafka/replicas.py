"""Kafka under the loop, for one of several processes. Each transaction also carries this replica's state."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from stream_wkm.checkpoint import Checkpoint
from stream_wkm.core.model import Model
from stream_wkm.formats.base import Batch, FormatOptions, Output
from stream_wkm.transports.base import Labeller, Sample
from stream_wkm.transports.kafka.agreement import Agreement
from stream_wkm.transports.kafka.client import POLL_MESSAGES, Messages
from stream_wkm.transports.kafka.options import KafkaOptions
from stream_wkm.transports.kafka.session import POLL_SECONDS
from stream_wkm.transports.kafka.sharing import Sharing
from stream_wkm.transports.kafka.transport import KafkaTransport

#: A replica that waits this long for a newer model goes back to polling its group, to notice a rebalance.
STARVED_SECONDS = 1.0


class ReplicaTransport(KafkaTransport):
    def __init__(
        self,
        options: KafkaOptions,
        fields: FormatOptions,
        write_rejects: Callable[[bytes], None],
        stop: threading.Event,
        interval: float,
        agreement: Agreement,
    ) -> None:
        super().__init__(options, fields, write_rejects, stop, interval)
        self._sharing = Sharing(options.state_topic or "", agreement)
        self._halted = False
        self._last_poll = 0.0

    def _check_before_joining(self) -> None:
        self._sharing.connect(self._session, self._folder)

    def _restore(self, owned: list[int]) -> Checkpoint | None:
        self._session.start_producer()
        if not self._sharing.restore(owned, self._folder):
            return (
                self._restore_from_folder()
            )  # the founder recovers as one process would, for all partitions
        self._go_on_from(self._sharing.position(), self._settled_offsets(owned), owned)
        return None

    def start(self, model: Model) -> None:
        self._sharing.start(model, self._recovered)
        super().start(model)

    def _seek(self) -> None:
        super()._seek()
        self._halted, self._last_poll = False, time.monotonic()

    def _poll(self, limit: int = POLL_MESSAGES) -> Messages:
        """A young shared model may label only so much before it has learnt from that."""
        sharing = self._sharing
        sharing.follow()
        if sharing.credit > 0:
            if self._halted:
                self._seek()
            self._last_poll = time.monotonic()
            return super()._poll(min(sharing.credit, limit))
        if time.monotonic() < self._last_poll + STARVED_SECONDS:
            sharing.follow(POLL_SECONDS / 5)
            return Messages()
        if not self._halted:
            self._session.consumer.halt()
            self._halted = True
        return self._session.poll(POLL_SECONDS)

    def labeller(self, batch: Batch) -> Labeller:
        return self._sharing.replica

    def retune(self, changes: Mapping[str, Any]) -> None:
        self._sharing.propose(changes)

    def write(self, batch: Batch, ids: np.ndarray, output: Output) -> None:
        super().write(batch, ids, output)
        self._sharing.record(batch, ids)

    @property
    def _putting_off(self) -> bool:
        """The others cannot start until the first commit has published the model."""
        return False

    def _uncommitted(self) -> bool:
        return super()._uncommitted() or self._sharing.uncommitted

    def commit_due(self) -> bool:
        return self._sharing.urgent or super().commit_due()

    def flush(self, last: bool) -> dict[str, Any]:
        self._sharing.send(self._position, last)
        super().flush(last)
        # A replica's checkpoint is only a copy of the shared model, for `inspect`, `predict` and backups.
        return {"state_topic": self._options.state_topic}

    def _confirm(self, name: str | None) -> None:
        self._sharing.committed()

    def samples(self) -> Iterable[Sample]:
        yield from super().samples()
        yield from self._sharing.samples()
