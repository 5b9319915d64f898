"""One replica's part in a shared model.

Each transaction carries, beside labels and offsets, the position and tally of the input partitions that it
read. The owner of partition 0, the merger, adds the next version of the model to its own transactions.
"""

import logging
import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stream_wkm.checkpoint import Checkpoint, CheckpointError, Folder
from stream_wkm.core.model import Model
from stream_wkm.core.params import ParamError
from stream_wkm.core.replicas.replica import Replica
from stream_wkm.formats.base import Batch
from stream_wkm.transports.base import Sample
from stream_wkm.transports.kafka import messages
from stream_wkm.transports.kafka.agreement import Agreement, comparable
from stream_wkm.transports.kafka.recovery import Position
from stream_wkm.transports.kafka.session import COMMIT_GRACE, Session
from stream_wkm.transports.kafka.state_topic import MODEL, Record, StateTopic

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 0.02  # between looks at the state topic while there is input
#: Versions of a large model are spaced to cost no more than this, or than the events that they learn.
MODEL_BYTES_A_SECOND = 256 << 10
TALLY, POSITION, PROPOSAL = "tally/", "position/", "proposal/"


class Sharing:
    replica: Replica
    _session: Session
    _topic: StateTopic

    def __init__(self, name: str, agreement: Agreement) -> None:
        self._name, self._agreement = name, agreement
        self._owned: list[int] = []
        self._origin: str | None = None  # the checkpoint that the shared model began as
        self._version_and_time: tuple[int, float] | None = None
        self._saved: dict[int, int] = {}  # the offsets that the state topic has from this replica
        self._sent_model: Record | None = None
        self._proposals: dict[str, dict[str, Any]] = {}  # made here, and not yet committed
        self._settled: set[str] = set()  # the proposals of anyone that were applied here
        self._publish = self._unmerged = self._urgent = False
        self._followed = 0.0
        self._events = self._messages = 0
        # The size of the last version sent, and the time and the sum of all offsets at that moment.
        self._model_bytes, self._model_at, self._model_offsets = 0, 0.0, 0
        self._offsets: dict[int, int] = {}

    def connect(self, session: Session, folder: Folder | None) -> None:
        """Refuse a misfit before it joins, which would interrupt all the others."""
        self._session, self._topic = session, StateTopic(session, self._name)
        self._topic.restore(session.check, stable=True)
        if shared := self._binding():
            self._admit(shared[0], folder)

    def _binding(self) -> Record | None:
        """The shared model. One that no event has reached binds nobody, so a mistake can be mended."""
        shared = self._topic.get(MODEL)
        blank = shared and shared[0].get("blank") and not self._topic.keys(TALLY)
        return None if shared and blank and self._agreement.differences(shared[0]["settings"]) else shared

    def _admit(self, shared: Mapping[str, Any], folder: Folder | None) -> None:
        self._agreement.check(shared["settings"])
        own = folder.newest() if folder and shared["origin"] not in folder.names() else None
        if own and own.model.events and own.position.get("state_topic") != self._name:
            raise CheckpointError(
                f"state topic {self._name} holds a model that did not begin as checkpoint {own.path}; "
                "leave out --checkpoint to join it, or use a new --state-topic and --group"
            )

    def restore(self, owned: list[int], folder: Folder | None) -> bool:
        """Read the state as of the rebalance. False if there is none, and this replica must found it."""
        self._owned = owned
        self._topic.restore(self._idle)
        if not self._merging and not self._usable():
            log.info("waiting for the owner of partition 0 to publish a model with these settings")
            while not (self._topic.follow(0) and self._usable()):
                self._idle()
            self._topic.restore(self._idle)
        if shared := self._binding():
            self._admit(shared[0], folder)
        return bool(self._topic.keys(MODEL))

    def _usable(self) -> bool:
        shared, agreement = self._binding(), self._agreement
        return shared is not None and not (
            agreement.retuning and agreement.differences(shared[0]["settings"])
        )

    def _idle(self) -> None:
        """Stay in the group, and notice another rebalance. No input is being fetched yet."""
        self._session.check()
        self._session.poll(FOLLOW_SECONDS)

    @property
    def _merging(self) -> bool:
        return 0 in self._owned

    def position(self) -> Position | None:
        """Where the state of the owned partitions has read to."""
        positions = [position for p in self._owned if (position := self._stored_position(p))]
        offsets = {p: offset for position in positions for p, offset in position.offsets.items()}
        return replace(positions[0], offsets=offsets) if positions and self._binding() else None

    def _stored_position(self, partition: int) -> Position | None:
        record = self._topic.get(f"{POSITION}{partition}")
        return record and Position.from_json(record[0])

    def start(self, model: Model, recovered: Checkpoint | None) -> None:
        """Make `model` the shared one: by adopting that or, if there is none, by publishing it."""
        self.replica, shared, agreement = Replica(model), self._binding(), self._agreement
        retuning = bool(shared and agreement.retuning and agreement.differences(shared[0]["settings"]))
        if shared:
            self._adopt(shared, accept=not retuning)
        else:
            agreement.check_start({**model.params.as_dict(), **(recovered.fields if recovered else {})})
            self._origin = recovered.path.name if recovered and recovered.path else None
        self.replica.own({p: self._topic.get(f"{TALLY}{p}") for p in self._owned})
        self._publish = self._merging and (not shared or shared[0]["settings"] != agreement.settings)
        if self._publish and shared:
            self.replica.retune(agreement.model_settings)
        self._saved, self._urgent, self._sent_model, self._settled = {}, False, None, set()
        self._model_bytes = 0
        self._unmerged = True  # the last merger may have left tallies behind
        if not self._merging:
            self._topic.follow_model_only()

    def _adopt(self, shared: Record, accept: bool = True) -> None:
        header, arrays = shared
        if accept:
            self._agreement.accept(header["settings"])
        self.replica.adopt((header["model"], arrays))
        self._origin, self._version_and_time = header["origin"], (self.replica.version, header["time"])

    def follow(self, timeout: float = 0) -> None:
        """Adopt a newer model if one has come or, as the merger, take note of what the others have sent."""
        if not timeout and time.monotonic() < self._followed + FOLLOW_SECONDS:
            return
        keys, self._followed = self._topic.follow(timeout), time.monotonic()
        if self._merging:
            self._unmerged |= any(key.startswith(TALLY) for key in keys)
            for header, _ in filter(None, (self._topic.get(key) for key in keys if key.startswith(POSITION))):
                self._urgent |= header["starved"]
                self._offsets |= position.offsets if (position := Position.from_json(header)) else {}
        elif MODEL in keys and (shared := self._topic.get(MODEL)):
            self._adopt(shared)

    def propose(self, changes: Mapping[str, Any]) -> None:
        """Ask the merger to give the next version these settings."""
        self.replica.model.preview(changes)  # which refuses what the merger would
        self._proposals[f"{PROPOSAL}{secrets.token_hex(8)}"] = comparable(changes)

    def record(self, batch: Batch, ids: np.ndarray) -> None:
        self._events += len(ids)
        self._messages += len(batch.chunk.origin.values)
        if len(ids):
            self.replica.record(
                messages.input_partitions(batch), batch.points, batch.weights, ids, batch.times
            )

    @property
    def credit(self) -> int:
        """The messages that may be read before a newer model is needed."""
        return -int(-self.replica.credit // self._events_per_message)

    @property
    def _events_per_message(self) -> float:
        return (self._events + 1) / (self._messages + 1)

    @property
    def urgent(self) -> bool:
        """Some replica can read no more until this one commits."""
        return self._urgent or (self.credit <= 0 and bool(self.replica.unsent))

    @property
    def uncommitted(self) -> bool:
        merging = self._merging and (self._unsettled() or self._merge_due())
        return bool(self.replica.unsent or self._proposals or merging)

    def _unsettled(self) -> list[str]:
        return [key for key in self._topic.keys(PROPOSAL) if key not in self._settled]

    def _merge_due(self) -> bool:
        events = (sum(self._offsets.values()) - self._model_offsets) * self._events_per_message
        allowed = (time.monotonic() - self._model_at) * MODEL_BYTES_A_SECOND
        allowed += events * np.dtype(float).itemsize * len(self.replica.model.features)
        return self._unmerged and (self._urgent or allowed >= self._model_bytes)

    def send(self, position: Position, last: bool) -> None:
        """Add this replica's state to the open transaction."""
        topic = self._topic
        for p in sorted(self.replica.unsent):
            topic.send(f"{TALLY}{p}", self.replica.tally(p))
        for p, offset in position.offsets.items():
            if offset != self._saved.get(p):
                header = replace(position, offsets={p: offset}).to_json()
                topic.send(f"{POSITION}{p}", ({**header, "starved": self.credit <= 0}, {}))
        self._saved = dict(position.offsets)
        for key, changes in self._proposals.items():
            topic.send(key, ({"changes": changes}, {}))
        if self._merging and (model := self._next_model(last)):
            header = {"settings": self._agreement.settings, "origin": self._origin, "time": time.time()}
            self._sent_model = (
                {**header, "blank": not self.replica.model.events, "model": model[0]},
                model[1],
            )
            self._model_bytes = topic.send(MODEL, self._sent_model)
            self._model_at, self._model_offsets = time.monotonic(), sum(self._offsets.values())

    def committed(self) -> None:
        self._proposals = {}
        if self._sent_model:
            self._adopt(self._sent_model)
            self._sent_model = None

    def _next_model(self, last: bool) -> Record | None:
        if self._publish:
            self._publish = False
            return self.replica.publish()
        proposals = self._unsettled()
        model = self._merged() if self._merge_due() or (self._unmerged and (last or proposals)) else None
        self._urgent = False
        for key in proposals:
            model = self._apply(key) or model
        return model

    def _apply(self, key: str) -> Record | None:
        """Settle a proposal, in the same transaction as the version that follows from it."""
        proposal = self._topic.get(key)
        assert proposal
        self._settled.add(key)
        self._topic.send(key, None)
        try:
            model = self.replica.retune(proposal[0]["changes"])
        except ParamError as error:  # it suited the version that its replica had
            log.error("a replica's reload is refused, so nothing has changed: %s", error)
            return None
        self._agreement.settings |= comparable(self.replica.model.params.as_dict())
        return model

    def _merged(self) -> Record | None:
        self._unmerged = False
        session, topic = self._session, self._session.options.input_topic
        partitions = range(session.topics[topic].partitions)
        ends = session.call(
            "look up the input", session.cluster.ends, topic, partitions, True, grace=COMMIT_GRACE
        )
        tallies = {p: tally for p in partitions if (tally := self._topic.get(f"{TALLY}{p}"))}
        waiting = {}
        for p, end in ends.items():
            position = self._stored_position(p)
            waiting[p] = max(0, end - (position.offsets[p] if position else 0)) * self._events_per_message
        return self.replica.merge(tallies, waiting)

    def samples(self) -> Iterable[Sample]:
        if found := self._version_and_time:
            yield Sample("model_version", "Version of the shared model that labels here.", found[0])
            yield Sample(
                "model_age_seconds", "Time since that version was merged.", max(0, time.time() - found[1])
            )
