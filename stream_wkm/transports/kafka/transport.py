"""Kafka under the loop, for one process. The loop's commit steps, seen from here:

    flush    the broker has every label and reject, in an open transaction
    ...      the loop writes a checkpoint of the model and the next offsets, under a new name
    commit   the offsets join the transaction with that name as their note, and it commits

The transaction's commit is the only commit point. Recovery reads the offsets and loads what their note names.
"""

import gc
import hashlib
import logging
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from stream_wkm.checkpoint import Checkpoint, Folder
from stream_wkm.core.model import Model
from stream_wkm.core.params import ParamError
from stream_wkm.formats.base import Batch, Chunk, FormatOptions, Output
from stream_wkm.transports.base import Interrupted, Labeller, Sample
from stream_wkm.transports.kafka import messages, recovery
from stream_wkm.transports.kafka.client import POLL_MESSAGES, Login, Messages, choose_client
from stream_wkm.transports.kafka.cluster import Committed
from stream_wkm.transports.kafka.intake import Intake, Interleaved
from stream_wkm.transports.kafka.limits import Limits
from stream_wkm.transports.kafka.options import KafkaOptions
from stream_wkm.transports.kafka.pace import Pace
from stream_wkm.transports.kafka.recovery import Position
from stream_wkm.transports.kafka.relay import Relay
from stream_wkm.transports.kafka.session import POLL_SECONDS, Session
from stream_wkm.transports.kafka.trial import Trial

log = logging.getLogger(__name__)


class KafkaTransport:
    """`fields` say what is read and added, and `interval` is the time between commits."""

    reads_ahead = commits_behind = False

    _session: Session
    _intake: Intake
    _model: Model

    def __init__(
        self,
        options: KafkaOptions,
        fields: FormatOptions,
        write_rejects: Callable[[bytes], None],
        stop: threading.Event,
        interval: float,
    ) -> None:
        options.require("input_topic", "output_topic", "group")
        if options.transactional and 2 * interval > options.transaction_timeout:
            raise ParamError(
                "checkpoint_interval",
                f"is {interval:g} s, more than half of --transaction-timeout; lower it, or raise that",
            )
        self._options, self._fields, self._stop, self._interval = options, fields, stop, interval
        self._client = choose_client(options.kafka_client)
        self._relay, self._limits = Relay(options, fields, write_rejects), Limits(options)
        self._pace = Pace(self._client.NAME)
        self._connected = False
        self._folder: Folder | None = None
        self._recovered: Checkpoint | None = None
        self._trial: Trial | None = None
        self._owned: list[int] = []
        # The next offsets: after the last chunk read, after the last one written, and at the last commit.
        self._read: dict[int, int] = {}
        self._written: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._first_ends: dict[int, int] = {}
        self._ends: Callable[[], Mapping[int, int]] = dict
        self._next_commit = 0.0
        self._first_commit = self._sent = False
        self._nonce = secrets.token_hex(8)
        _tune_interpreter(options)

    def recover(self, folder: Folder | None) -> Checkpoint | None:
        self._folder = folder
        if not self._connected:
            login = Login.read(self._options, _member_name(folder) if folder else self._nonce)
            self._session = session = Session(self._client, login, self._stop, self._limits)
            self._connected = True
            session.connect()
            self._ends = lambda: session.watcher.ends
            self._check_before_joining()
            session.join()
        self._session.rebalanced = False
        owned = self._session.consumer.assignment or []
        self._recovered = self._restore(owned)
        self._read, self._committed, self._owned = {}, dict(self._written), owned
        self._first_commit, self._sent = True, False
        return self._recovered

    def _check_before_joining(self) -> None:
        """`predict` has no folder, and must keep out of the group of a run that has one."""
        if not self._folder:
            recovery.refuse_learners_group(self._options, self._group_offsets(self._all_partitions))

    def _restore(self, owned: list[int]) -> Checkpoint | None:
        """Find the model, and set the offsets to go on from."""
        if len(owned) < len(self._all_partitions):
            raise Interrupted(f"a second process has joined group {self._options.group}")
        self._session.start_producer()
        return self._restore_from_folder()

    def _restore_from_folder(self) -> Checkpoint | None:
        committed = self._settled_offsets(self._all_partitions)
        if self._putting_off and not committed:  # so that input which expires meanwhile is still missed
            committed = {p: Committed(offset, recovery.NEW_MODEL) for p, offset in self._committed.items()}
        found = recovery.find_checkpoint(self._options, self._folder, committed)
        self._go_on_from(
            Position.from_json(found.position) if found else None, committed, self._all_partitions
        )
        return found

    @property
    def _all_partitions(self) -> range:
        return range(self._session.topics[self._options.input_topic].partitions)

    def _group_offsets(self, partitions: Sequence[int]) -> dict[int, Committed]:
        session, topic = self._session, self._options.input_topic
        return session.call("read the group's offsets", session.cluster.committed, topic, partitions)

    def _settled_offsets(self, partitions: Sequence[int]) -> dict[int, Committed]:
        committed = self._group_offsets(partitions)
        # After a long pause, the state and the offsets just read could be of different commits.
        if not self._session.call("join the group", self._session.cluster.is_member):
            raise Interrupted(f"group {self._options.group} has gone on without this process")
        return committed

    def _go_on_from(
        self, saved: Position | None, committed: Mapping[int, Committed], partitions: Sequence[int]
    ) -> None:
        session, topic = self._session, self._options.input_topic
        first, ends = session.call("look up the input", session.cluster.span, topic, partitions)
        self._written = recovery.start_offsets(
            self._options, saved, committed, session.topics[topic].id, first, ends
        )
        self._first_ends = session.call("look up the input", session.cluster.ends, topic, partitions, True)

    def start(self, model: Model) -> None:
        options, self._model = self._options, model
        self._trial = None if model.events or options.accept_gap else Trial(options.input_topic)
        k, outputs = model.params.n_clusters, self._session.topics[options.output_topic].partitions
        if options.partition_by == "cluster" and k % outputs:
            log.warning(
                "%d clusters cannot load %d partitions evenly; make -k a multiple of that", k, outputs
            )
        self._seek()
        client = f"{self._client.NAME}, {options.guarantee}"
        log.info("reading partitions %s of %s with %s", self._owned, options.input_topic, client)

    def _seek(self) -> None:
        offsets = {partition: self._written[partition] for partition in self._owned}
        self._intake = Intake(self._session, offsets, self._first_ends)

    def read(self) -> Chunk | None:
        if self._trial and self._model.events:  # another replica has found some
            self._end_trial()
        elif self._trial:
            self._trial.check({partition: self._written[partition] for partition in self._owned})
        polled = self._poll()
        self._pace.note(len(polled.values), self._lag)
        if not polled.values:
            return None
        last = dict(zip(polled.partitions, polled.offsets, strict=True))
        self._read = {partition: offset + 1 for partition, offset in last.items()}
        return self._relay.chunk(self._session, polled)

    def _poll(self, limit: int = POLL_MESSAGES) -> Messages:
        left = self._next_commit - time.monotonic() if self._uncommitted() else POLL_SECONDS
        by_timestamp = self._model.params.timed and not self._fields.time
        polled = self._intake.take(min(max(left, 0), POLL_SECONDS), limit, by_timestamp)
        if not polled.values:
            # Markers and aborted messages at the input's end would count as lag, and later as expired input.
            self._written |= self._intake.passed()
        return polled

    def _lag(self) -> int:
        ends = self._ends()
        return sum(max(0, ends.get(partition, 0) - self._written[partition]) for partition in self._owned)

    def labeller(self, batch: Batch) -> Labeller:
        return Interleaved(self._model, messages.input_partitions(batch))

    def retune(self, changes: Mapping[str, Any]) -> None:
        self._model.retune(changes)

    def write(self, batch: Batch, ids: np.ndarray, output: Output) -> None:
        if len(ids):
            self._end_trial()
            self._relay.send_labelled(self._session, batch, ids, output)
        if batch.rejects and self._trial:
            self._trial.keep(batch, self._first_ends | dict(self._ends()))
        elif batch.rejects:
            self._relay.send_rejects(self._session, batch)
        self._written.update(self._read)
        self._sent = True

    def _end_trial(self) -> None:
        if trial := self._trial:
            if self._first_commit:  # which was put off; without it, a crash in the next would be ambiguous
                self._session.commit(self._committed, recovery.NEW_MODEL)
                self._next_commit = time.monotonic() + self._interval
            self._trial, self._first_commit = None, False
            for batch in trial.batches:
                self._relay.send_rejects(self._session, batch)

    @property
    def _position(self) -> Position:
        """What the next commit vouches for."""
        options = self._options
        topic_id = self._session.topics[options.input_topic].id
        offsets, sent = (self._committed, False) if self._trial else (self._written, self._sent)
        return Position(options.group, options.input_topic, topic_id, offsets, sent)

    @property
    def _putting_off(self) -> bool:
        """A model on trial leaves no trace, unless the group's start depends on the moment."""
        return bool(self._trial) and self._first_commit and self._options.first_offset == "earliest"

    def _uncommitted(self) -> bool:
        return not self._trial and self._written != self._committed

    def commit_due(self) -> bool:
        if self._putting_off:
            return False
        # A commit before any event ties the model to the offsets, and settles where a new group starts.
        if self._first_commit or self._session.pressed:
            return True
        return time.monotonic() >= self._next_commit and self._uncommitted()

    def flush(self, last: bool) -> dict[str, Any]:
        self._next_commit = time.monotonic() + self._interval
        self._session.flush()
        return {} if self._putting_off else self._position.to_json()

    def sync(self) -> None:
        """The broker has confirmed every message to `flush`."""

    def commit(self, name: str | None) -> None:
        if self._putting_off:
            return
        offsets = self._position.offsets
        self._session.commit(offsets, recovery.note(self._options, name))
        self._committed = {partition: offsets[partition] for partition in self._owned}
        self._written = {partition: self._written[partition] for partition in self._owned}
        self._first_commit = self._sent = False
        self._limits.refused -= {(p, at) for p, at in self._limits.refused if at < offsets.get(p, 0)}
        self._confirm(name)

    def _confirm(self, name: str | None) -> None:
        if self._folder and name:
            recovery.confirm(self._folder, name)

    def close(self) -> None:
        self._owned = []
        if self._connected and self._session.rebalanced and not self._stop.is_set():
            self._session.drop_producer()
        elif self._connected:
            self._connected = False
            self._session.close()

    def samples(self) -> Iterable[Sample]:
        owned, committed, relay = self._owned, self._committed, self._relay
        yield Sample("kafka_tombstones_total", "Messages without a value, all skipped.", relay.tombstones)
        yield Sample("kafka_restamped_total", "Messages given the time of labelling.", relay.restamped)
        yield Sample("kafka_owned_partitions", "Input partitions that this process reads.", len(owned))
        for partition, end in self._ends().items():
            if partition in owned and partition in committed:
                lag = max(0, end - committed[partition])
                yield Sample("kafka_lag", "Offsets past the last commit.", lag, {"partition": str(partition)})


def _tune_interpreter(options: KafkaOptions) -> None:
    # Clients make several objects a message, none in a cycle. Searching them would cost a quarter of the CPU.
    gc.set_threshold(100_000)
    if not options.transactional:
        # kafka-python's threads hand each message along, and each could wait 5 ms for the interpreter.
        sys.setswitchinterval(0.0005)


def _member_name(folder: Folder) -> str:
    """A restart on a folder keeps the name, and so takes over at once. A copy of the folder gets another."""
    identity = (socket.gethostname(), folder.path.resolve(), folder.path.stat().st_ino)
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
