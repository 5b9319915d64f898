"""The adapter for kafka-python, the client of the base install."""

import contextlib
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
)
from kafka.errors import (
    CorruptRecordError,
    KafkaError,
    LeaderNotAvailableError,
    MessageSizeTooLargeError,
    UnknownError,
)
from kafka.net import KafkaNetClient

from stream_wkm.core.params import ParamError
from stream_wkm.transports.kafka import client, tls, wire
from stream_wkm.transports.kafka.client import Headers, Login, Messages

NAME = "kafka-python"
_COLUMNS = [*map(attrgetter, ("value", "key", "headers", "timestamp", "partition", "offset"))]
_KINDS = (KafkaConsumer, KafkaProducer, KafkaAdminClient)
_TLS_PROPERTIES = ("ssl.key.password", "ssl.endpoint.identification.algorithm")


def connect(kind: Any, login: Login, **settings: Any) -> Any:
    """Make a consumer, producer or admin client."""
    options = login.options
    networks = []

    def network(**config: Any) -> Any:
        networks.append(KafkaNetClient(**config))
        return networks[0]

    shared = {
        "bootstrap_servers": options.addresses,
        "bootstrap_timeout_ms": login.timeout_ms,
        "client_id": login.client_id,
        "request_timeout_ms": login.timeout_ms,
        "connections_max_idle_ms": max(540_000, 2 * login.timeout_ms),
        "retry_backoff_ms": 10,  # paid by each transaction that closely follows another
        "reconnect_backoff_max_ms": 1000,
        "security_protocol": options.security_protocol,
        "ssl_context": tls.for_brokers(options),
        **wire.sasl_settings(login),
    }
    try:
        return kind(kafka_client=network, **shared | settings | _properties(kind, options.properties))
    except KafkaError:
        for made in networks:  # a failed constructor would leave its thread and sockets behind
            made.close()
        raise


def _properties(kind: Any, properties: Mapping[str, str]) -> dict[str, Any]:
    """Those that this kind of client has, in its spelling and types."""
    found: dict[str, Any] = {}
    for name, text in properties.items():
        if (key := name.replace(".", "_")) in kind.DEFAULT_CONFIG:
            default = kind.DEFAULT_CONFIG[key]
            try:
                found[key] = _parser(default)(text)
            except ValueError, KeyError:
                raise ParamError("kafka_properties", f"give {name} a value unlike {default}") from None
    return found


def _parser(default: Any) -> Callable[[str], Any]:
    if isinstance(default, bool):
        return lambda text: {"true": True, "false": False}[text.lower()]
    if isinstance(default, int | float):
        return lambda text: float(text) if "." in text else int(text)
    return lambda text: int(text) if default is None and text.isdecimal() else text


def _refuse_unknown(properties: Collection[str]) -> None:
    for name in properties:
        known = any(name.replace(".", "_") in kind.DEFAULT_CONFIG for kind in _KINDS)
        if not known and name not in _TLS_PROPERTIES:
            raise ParamError(
                "kafka_properties",
                f"name {name}, which {NAME} lacks; check its spelling, or install the extra [fast]",
            )


def explain(error: BaseException) -> tuple[int | None, str] | None:
    if not isinstance(error, KafkaError):
        return None
    for part in error.args:  # a send that follows a failure carries that failure
        if cause := isinstance(part, KafkaError) and explain(part):
            return cause
    return getattr(error, "errno", None), str(error)


def _offsets(topic: str, offsets: Mapping[int, int], note: str) -> dict[Any, Any]:
    return {TopicPartition(topic, p): OffsetAndMetadata(offset, note) for p, offset in offsets.items()}


class Consumer(ConsumerRebalanceListener):
    def __init__(self, login: Login, topic: str, member: bool) -> None:
        self.assignment: list[int] | None = None
        self.changes = 0
        self.membership: Any = None
        self._topic, self._login = topic, login
        _refuse_unknown(login.options.properties)
        self._consumer = connect(
            KafkaConsumer,
            login,
            group_id=login.options.group if member else None,
            group_instance_id=login.instance_id if member else None,
            session_timeout_ms=login.session_ms,
            heartbeat_interval_ms=login.session_ms // 10,
            max_poll_interval_ms=client.LONGEST_WORK_MS,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            fetch_max_bytes=client.FETCH_BYTES,
            max_partition_fetch_bytes=client.PARTITION_FETCH_BYTES,
            fetch_max_wait_ms=100,
            metrics_enabled=False,
        )

    def join(self) -> None:
        self._consumer.subscribe([self._topic], listener=self)
        self._consumer.topics()  # waits for metadata, whose later arrival would start a second rebalance

    # These two run on the client's I/O thread, while `poll` waits.
    def on_partitions_revoked(self, revoked: Any) -> None:
        self.assignment = None
        self.changes += 1

    def on_partitions_assigned(self, assigned: Any) -> None:
        for partition in assigned:
            self._consumer.pause(partition)
            self._consumer.seek(partition, 0)  # a partition without a position would fail the poll
        self.membership = self._consumer.group_metadata()
        self.assignment = sorted(partition.partition for partition in assigned)
        self.changes += 1

    def seek(self, offsets: Mapping[int, int]) -> None:
        partitions = {TopicPartition(self._topic, p): offset for p, offset in offsets.items()}
        if not self._consumer.subscription():
            self._consumer.assign(list(partitions))
        for partition, offset in partitions.items():
            self._consumer.seek(partition, offset)
            self._consumer.resume(partition)

    def pause(self, partitions: Collection[int]) -> None:
        if self.assignment is not None:
            wanted, paused = {TopicPartition(self._topic, p) for p in partitions}, self._consumer.paused()
            self._consumer.pause(*wanted - paused)
            self._consumer.resume(*paused - wanted)

    def halt(self) -> None:
        self._consumer.pause(*self._consumer.assignment())

    def poll(self, timeout: float) -> Messages:
        try:
            polled = self._consumer.poll(1000 * timeout, client.POLL_MESSAGES)
        except CorruptRecordError as error:
            if isinstance(error.__context__, UnicodeDecodeError):
                return self._past_unreadable_headers()
            raise
        if not polled:
            return Messages()
        records = list(chain.from_iterable(polled.values()))
        return Messages._make(list(map(column, records)) for column in _COLUMNS)

    def _past_unreadable_headers(self) -> Messages:
        """The client does not say in which partition it is stuck, so move each one on."""
        with contextlib.closing(connect(KafkaAdminClient, self._login)) as admin:
            brokers = {b["broker_id"]: (b["host"], b["port"]) for b in admin.describe_cluster()["brokers"]}
            partitions = admin.describe_topics([self._topic])[0]["partitions"]
        leaders, found = {p["partition_index"]: p["leader_id"] for p in partitions}, []
        for place in self._consumer.assignment() - self._consumer.paused():
            if not (leader := brokers.get(leaders[place.partition])):
                raise LeaderNotAvailableError(place)
            offset = self._consumer.position(place)
            found.append(messages := wire.fetch(self._login, leader, self._topic, place.partition, offset))
            if messages.offsets:
                self._consumer.seek(place, messages.offsets[-1] + 1)
        return Messages.join(found)

    def positions(self) -> dict[int, int]:
        found = {tp.partition: self._consumer.position(tp, 0) for tp in self._consumer.assignment()}
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def commit(self, offsets: Mapping[int, int], note: str) -> None:
        self._consumer.commit(_offsets(self._topic, offsets, note), self._login.timeout_ms)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)


class Producer:
    def __init__(self, login: Login, topics: Sequence[str], batch_bytes: int) -> None:
        options = login.options
        self._timeout = options.transaction_timeout
        self._unconfirmed: deque[Any] = deque()
        linger_ms = 20 if options.transactional else 2
        self._producer = connect(
            KafkaProducer,
            login,
            transactional_id=login.transactional_id,
            transaction_timeout_ms=login.timeout_ms,
            delivery_timeout_ms=login.timeout_ms + linger_ms,
            max_block_ms=login.timeout_ms,
            compression_type=None if options.compression == "none" else options.compression,
            batch_size=batch_bytes,
            linger_ms=linger_ms,
            max_request_size=client.LARGEST_MESSAGE,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
        try:
            for topic in topics:  # so that no send waits for metadata
                self._producer.partitions_for(topic)
            if options.transactional:
                self._producer.init_transactions()
        except KafkaError:
            self.close()
            raise

    def begin(self) -> None:
        self._producer.begin_transaction()

    def send(self, topic: str, messages: Messages, targets: Sequence[int]) -> None:
        values, keys, headers, timestamps, *_ = messages
        if any(headers):
            headers = list(map(_without_nulls, headers))
        self._confirm(wait=False)
        self._unconfirmed.extend(
            map(self._producer.send, repeat(topic), values, keys, headers, targets, timestamps)
        )

    def tend(self) -> None:
        """Its own thread does that."""

    def flush(self) -> None:
        try:
            self._producer.flush(self._timeout)
        except UnknownError as error:
            if "Future not done" in str(error):  # all that it says of a batch that it has had to split
                raise MessageSizeTooLargeError from None
            raise
        self._confirm(wait=True)

    def _confirm(self, wait: bool) -> None:
        """Check each send, since the client's own flush and commit succeed after losing messages."""
        futures = self._unconfirmed
        while futures and (wait or futures[0].is_done):
            future = futures.popleft()
            if not future.succeeded():
                future.get(self._timeout)

    def send_offsets(self, topic: str, offsets: Mapping[int, int], note: str, membership: Any) -> None:
        self._producer.send_offsets_to_transaction(_offsets(topic, offsets, note), membership)

    def commit(self) -> None:
        self._producer.commit_transaction()

    def abort(self) -> None:
        self._producer.abort_transaction()

    def close(self) -> None:
        self._producer.close(2 * self._timeout)  # it closes only once every send has ended or expired


def _without_nulls(headers: Headers) -> Headers:
    """kafka-python reads a header whose value is null, but refuses to write one."""
    return headers and [(name, value or b"") for name, value in headers]
