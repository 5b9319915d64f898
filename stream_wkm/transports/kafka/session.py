"""One connection to Kafka: a place in the group, and a producer whose every call has a deadline."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from functools import partial
from typing import Any

from stream_wkm.threads import in_background
from stream_wkm.transports.base import Interrupted, TransportError
from stream_wkm.transports.kafka import kafka_python
from stream_wkm.transports.kafka.client import REPLICA, Client, Consumer, Login, Messages, Producer
from stream_wkm.transports.kafka.cluster import Cluster, Topic, Watcher
from stream_wkm.transports.kafka.errors import LOGIN_REFUSED, OVERSIZED, translate
from stream_wkm.transports.kafka.limits import Limits
from stream_wkm.transports.kafka.messages import wire_sizes

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
JOIN_POLL_SECONDS = 0.03
#: After a stop is asked for, the last commit gets this long, and leaving the group the rest of two seconds.
COMMIT_GRACE, CLOSE_GRACE = 1.2, 1.6
#: What a producer may hold unconfirmed, and about what it needs for a message beside the value.
BUFFER_BYTES, MESSAGE_OVERHEAD = 32 << 20, 256
BATCH_BYTES = 256 << 10
#: Output that is held back must be sent well within a transaction, and within the grace of a stop.
HELD_BYTES_A_SECOND, MOST_HELD_BYTES = 1 << 20, 8 << 20


class Session:
    """It outlives a rebalance, but no error: the clients' state after one cannot be trusted."""

    cluster: Cluster
    consumer: Consumer
    watcher: Watcher
    topics: dict[str, Topic]

    def __init__(self, client: Client, login: Login, stop: threading.Event, limits: Limits) -> None:
        self.options, self.limits = login.options, limits
        #: The group has dealt out the partitions anew, and nothing else is wrong.
        self.rebalanced = False
        self._client, self._login, self._stop = client, login, stop
        self._stopped_at: float | None = None
        self._producer: Producer | None = None
        self._consumers: list[Consumer] = []
        self._changes = 0
        self._in_transaction = False
        self._unconfirmed = 0
        self._held: list[tuple[str, Messages, Sequence[int]]] = []
        self._held_bytes = self._batch_bytes = self._largest = 0
        self._alone: tuple[int, int, int] | None = None  # the input and size of all that is unconfirmed
        self._last_active = time.monotonic()

    def connect(self, only: str | None = None) -> None:
        """Look up the topics of the run, or `only` one to read from."""
        self.cluster = cluster = self.call("connect", Cluster, self._login)
        describe = partial(cluster.existing, [only]) if only else cluster.prepare_topics
        self.topics = self.call("look up the topics", describe)
        self.watcher = Watcher(cluster, self.topics, self.options.input_topic)

    def reader(self, topic: str, member: bool = False) -> Consumer:
        self._consumers.append(self.call("connect", self._client.Consumer, self._login, topic, member))
        return self._consumers[-1]

    def join(self) -> None:
        """Enter the group, unless somebody is in it with whom the model cannot be shared."""
        self.call("join the group", self.cluster.leave)  # the place of a process that crashed here
        self._wait_out_strangers()
        self.consumer = self.reader(self.options.input_topic, member=True)
        self.call("join the group", self.consumer.join)
        self._await_assignment()

    def _wait_out_strangers(self) -> None:
        options = self.options
        deadline = None
        while who := self.call("join the group", self._stranger):
            if deadline is None:
                deadline = time.monotonic() + 1.5 * options.session_timeout
                log.warning("group %s has a member, %s; waiting to see if it is alive", options.group, who)
            elif time.monotonic() > deadline:
                raise TransportError(
                    f"a second process is in group {options.group}: {who}; stop it or use another --group, "
                    "or start them all with the same --state-topic to run replicas"
                )
            self._stop.wait(POLL_SECONDS)
            self.check()

    def _stranger(self) -> str | None:
        members = self.cluster.members()
        for member in members:
            if not (self.options.state_topic and (member["group_instance_id"] or "").startswith(REPLICA)):
                return f"{member['client_id']!r} at {member['client_host'].lstrip('/')}"
        return (
            "one of the newer consumer protocol" if not members and self.cluster.has_newer_members() else None
        )

    def _await_assignment(self) -> None:
        """Poll back to back, since kafka-python drops a join that ends between polls."""
        while self.consumer.assignment is None:
            self.check()
            with self.translating("join the group"):
                self.consumer.poll(JOIN_POLL_SECONDS)
        self._changes = self.consumer.changes

    def poll(self, timeout: float) -> Messages:
        self.check(COMMIT_GRACE)
        with self.translating(f"read {self.options.input_topic}"):
            messages = self.consumer.poll(timeout)
            if self._producer:
                self._producer.tend()
        if self.consumer.changes != self._changes:
            self._await_assignment()
            self.rebalanced = True
            raise Interrupted(f"group {self.options.group} has rebalanced")
        return messages

    def start_producer(self) -> None:
        """Fence this member's last producer. Only then can the group's offsets be believed."""
        topics = self.options.written_topics
        self._batch_bytes = min(BATCH_BYTES, *map(self.room, topics))
        self._producer = self.call(
            "start a producer", self._client.Producer, self._login, topics, self._batch_bytes
        )

    def room(self, topic: str) -> int:
        return self.limits.room(self.topics[topic])

    def send(self, topic: str, messages: Messages, targets: Sequence[int]) -> None:
        """Queue messages for their target partitions. Their own partitions and offsets name their input.

        While work is slow they are held back until the commit, so that no transaction has to outlast it.
        """
        self._note_work()
        if self._held or self.limits.slow:
            self._held.append((topic, messages, targets))
            self._held_bytes += footprint(messages)
        else:
            self._deliver(topic, messages, targets)

    @property
    def pressed(self) -> bool:
        """A commit should not wait for its turn."""
        most = min(MOST_HELD_BYTES, HELD_BYTES_A_SECOND * self.options.transaction_timeout)
        return self._held_bytes > most or (self._in_transaction and self.limits.slow)

    def _deliver(self, topic: str, messages: Messages, targets: Sequence[int]) -> None:
        """Send alone any output that may be too large, so that a refusal tells which it was."""
        room, largest, start = self.room(topic), max(map(len, filter(None, messages.values)), default=0), 0
        if topic == self.options.output_topic and (2 * largest > room or self.limits.surprised):
            for row, size in enumerate(wire_sizes(messages)):
                largest = max(largest, min(size, room))
                if size > room:
                    self._produce(topic, messages.cut(start, row), targets[start:row], min(largest, room))
                    self.flush()
                    self._alone = messages.partitions[row], messages.offsets[row], size
                    self._produce(topic, messages.cut(row, start := row + 1), targets[row:start], size)
                    self.flush()
            messages, targets = messages.cut(start, None), targets[start:]
        self._produce(topic, messages, targets, min(largest, room))

    def _produce(self, topic: str, messages: Messages, targets: Sequence[int], largest: int) -> None:
        if not targets:
            return
        self._largest = max(self._largest, largest)
        with self.translating(f"write to {topic}"):
            self._begun().send(topic, messages, targets)
        self._unconfirmed += footprint(messages)
        if self._unconfirmed > BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._producer and self._unconfirmed:
            self.call("write the output", self._producer.flush, grace=COMMIT_GRACE)
        self._unconfirmed, self._largest, self._alone = 0, 0, None

    def commit(self, offsets: Mapping[int, int], note: str) -> None:
        """Commit the offsets with a note and, in a transaction, all that was sent with them."""
        held, self._held, self._held_bytes = self._held, [], 0
        for sending in held:
            self._deliver(*sending)
        self.flush()
        if offsets or self._in_transaction:
            self.call("commit", self._commit, offsets, note, grace=COMMIT_GRACE)
        self._in_transaction = False

    def _commit(self, offsets: Mapping[int, int], note: str) -> None:
        if not self.options.transactional:
            self.consumer.commit(offsets, note)
            return
        producer = self._begun()
        if offsets:
            producer.send_offsets(self.options.input_topic, offsets, note, self.consumer.membership)
        producer.commit()

    def _note_work(self) -> None:
        """The time since this object was last in use went on the model, or on its checkpoint."""
        now = time.monotonic()
        if self._in_transaction or self.limits.slow:
            self.limits.worked(now - self._last_active)
        self._last_active = now

    def _begun(self) -> Producer:
        assert self._producer
        if self.options.transactional and not self._in_transaction:
            self._producer.begin()
            self._in_transaction = True
        return self._producer

    def drop_producer(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            if self._in_transaction:  # a courtesy to readers, who would wait for its timeout
                self._try(producer.abort, 0.3)
            self._try(producer.close, 0.3)
        self._in_transaction, self._held, self._alone = False, [], None
        self._unconfirmed = self._held_bytes = self._largest = 0

    def close(self) -> None:
        if hasattr(self, "watcher"):
            self.watcher.close()
        self.drop_producer()
        for consumer in self._consumers:  # wait, or it might rejoin and displace its successor
            self._try(consumer.close, self.options.transaction_timeout)
        if hasattr(self, "cluster"):
            if hasattr(self, "consumer"):
                self._try(self.cluster.leave, 1.0)
            self._try(self.cluster.close, 1.0)

    def _try(self, step: Callable[[], None], seconds: float) -> None:
        future, deadline = in_background(step), time.monotonic() + seconds
        while not _done(future) and time.monotonic() < deadline and not self._stopped_for(CLOSE_GRACE):
            pass

    def call[T](self, doing: str, function: Callable[..., T], *arguments: Any, grace: float = 0) -> T:
        """Run a blocking call, but give it up on a stop, an outage or a timeout: some never return."""
        self._note_work()
        future = in_background(function, *arguments)
        deadline = time.monotonic() + self.options.transaction_timeout + 1  # the client's own error says more
        while not _done(future):
            self.check(grace)
            if time.monotonic() > deadline:
                raise Interrupted(f"cannot {doing}: no answer in {self.options.transaction_timeout:g} s")
        with self.translating(doing):
            return future.result()

    def check(self, grace: float = 0) -> None:
        self._note_work()
        if self._stopped_for(grace):
            raise Interrupted("still waiting for Kafka")
        if hasattr(self, "watcher") and self.watcher.trouble:
            raise Interrupted(self.watcher.trouble)

    def _stopped_for(self, seconds: float) -> bool:
        if not self._stop.is_set():
            return False
        self._stopped_at = self._stopped_at or time.monotonic()
        return time.monotonic() - self._stopped_at >= seconds

    @contextlib.contextmanager
    def translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (explained := self._client.explain(error) or kafka_python.explain(error)):
                raise
            if explained[0] == LOGIN_REFUSED:  # a token or password has run out; a new login will tell
                raise Interrupted(f"cannot {doing}: the broker no longer accepts the login") from None
            if explained[0] not in OVERSIZED:
                raise translate(*explained, self.options, doing) from None
            if self._alone:
                raise self.limits.blame(*self._alone) from None
            raise self.limits.shrink(max(self._largest, self._batch_bytes)) from None


def footprint(messages: Messages) -> int:
    """About the memory that messages take."""
    return sum(map(len, filter(None, messages.values))) + MESSAGE_OVERHEAD * len(messages.values)


def _done(future: futures.Future[Any]) -> bool:
    return bool(futures.wait([future], 0.05).done)
