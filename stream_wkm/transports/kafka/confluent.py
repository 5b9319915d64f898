"""The adapter for confluent-kafka, the client of the extra [fast]."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import filterfalse, repeat
from operator import itemgetter
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from stream_wkm.core.params import ParamError
from stream_wkm.transports.kafka import client
from stream_wkm.transports.kafka.client import UNREADABLE, Headers, Login, Messages
from stream_wkm.transports.kafka.oauth import Tokens

NAME = "confluent-kafka"

# librdkafka's own codes for errors that the protocol has a code for.
_PROTOCOL_CODES = {
    KafkaError._AUTHENTICATION: KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError._UNSUPPORTED_FEATURE: KafkaError.UNSUPPORTED_VERSION,
}


def _connect[T](kind: Callable[[dict[str, Any]], T], login: Login, own: Mapping[str, Any]) -> T:
    """Make a consumer or producer."""
    options, tokens = login.options, login.tokens
    settings = {
        "bootstrap.servers": ",".join(options.addresses),
        "client.id": login.client_id,
        "logger": logging.getLogger("kafka.librdkafka"),
        "allow.auto.create.topics": False,
        "enable.metrics.push": False,
        "socket.nagle.disable": True,
        "retry.backoff.ms": 10,
        "reconnect.backoff.max.ms": 1000,
        "security.protocol": options.security_protocol,
        "ssl.ca.location": options.tls_ca_file or ("probe" if options.encrypted else None),
        "ssl.certificate.location": options.tls_cert_file,
        "ssl.key.location": options.tls_key_file or options.tls_cert_file,
        "sasl.mechanism": options.sasl_mechanism,
        "sasl.username": None if tokens else options.sasl_username,
        "sasl.password": login.password if options.sasl_mechanism else None,
        "oauth_cb": tokens and (lambda _: _token(tokens)),
        **own,
        **options.properties,
    }
    try:
        return kind({name: value for name, value in settings.items() if value is not None})
    except KafkaException as error:
        if error.args[0].code() != KafkaError._INVALID_ARG or not options.properties:
            raise
        raise ParamError("kafka_properties", f"are refused by {NAME}: {error.args[0].str()}") from None


def _token(tokens: Tokens) -> tuple[str, float, str, dict[str, str]]:
    return *tokens.current(), "stream-wkm", tokens.extensions


def explain(error: BaseException) -> tuple[int | None, str] | None:
    if isinstance(error, SystemError) and error.__cause__:  # it ran a callback while raising a fatal error
        return explain(error.__cause__)
    if not isinstance(error, KafkaException):
        return None
    code, text = error.args[0].code(), error.args[0].str()
    if code == KafkaError._FATAL and "group.instance.id" in text:  # only the text tells fatal errors apart
        code = KafkaError.FENCED_INSTANCE_ID
    return _PROTOCOL_CODES.get(code, code), text


def _offsets(topic: str, offsets: Mapping[int, int], note: str) -> list[TopicPartition]:
    return [TopicPartition(topic, partition, offset, note) for partition, offset in offsets.items()]


def _headers(messages: Sequence[Message]) -> list[Headers]:
    """Each is asked for once. After a key that is not UTF-8, a message would give a half-built list."""
    found: list[Any] = []
    asking = map(Message.headers, messages)
    while len(found) < len(messages):
        try:
            found.extend(asking)
        except SystemError, UnicodeDecodeError:
            found.append(UNREADABLE)
    return found


class Consumer:
    def __init__(self, login: Login, topic: str, member: bool) -> None:
        self.assignment: list[int] | None = None
        self.changes = 0
        self.membership: Any = None
        self._topic = topic
        self._ends_reached: dict[int, int] = {}
        self._paused: set[int] = set()
        settings = {
            "group.id": login.options.group,
            "group.protocol": "classic",
            "session.timeout.ms": login.session_ms,
            "heartbeat.interval.ms": login.session_ms // 10,
            "max.poll.interval.ms": client.LONGEST_WORK_MS,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "enable.partition.eof": True,
            "check.crcs": True,
            "fetch.max.bytes": client.FETCH_BYTES,
            "max.partition.fetch.bytes": client.PARTITION_FETCH_BYTES,
            "receive.message.max.bytes": client.LARGEST_MESSAGE,
            "queued.max.messages.kbytes": client.FETCH_BYTES >> 10,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 5,  # the default second would starve a fast reader
        }
        if member:
            settings["group.instance.id"] = login.instance_id
        self._consumer = _connect(confluent_kafka.Consumer, login, settings)
        # Or the first fetch waits half a second for this.
        self._consumer.list_topics(topic, login.options.transaction_timeout)

    def join(self) -> None:
        self._consumer.subscribe([self._topic], on_assign=self._assigned, on_revoke=self._revoked)

    def _revoked(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        self.pause(())
        self.assignment = None
        self.changes += 1

    def _assigned(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        consumer.assign([])  # nothing is fetched until `seek`
        self.membership = consumer.consumer_group_metadata()
        self.assignment = sorted(partition.partition for partition in partitions)
        self.changes += 1

    def seek(self, offsets: Mapping[int, int]) -> None:
        self.pause(())
        self._ends_reached = {}
        self._consumer.assign(_offsets(self._topic, offsets, ""))

    def pause(self, partitions: Collection[int]) -> None:
        was, self._paused = self._paused, set(partitions)
        if added := self._paused - was:
            self._consumer.pause([TopicPartition(self._topic, partition) for partition in added])
        if dropped := was - self._paused:
            self._consumer.resume([TopicPartition(self._topic, partition) for partition in dropped])

    def halt(self) -> None:
        self.seek({})

    def poll(self, timeout: float) -> Messages:
        first = self._consumer.poll(timeout)
        if first is None:
            return Messages()
        messages: list[Any] = [first, *self._consumer.consume(client.POLL_MESSAGES - 1, 0)]
        if any(map(Message.error, messages)):
            for event in filter(Message.error, messages):
                if event.error().code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(event.error())
                self._ends_reached[event.partition()] = event.offset()
            messages = list(filterfalse(Message.error, messages))
        return Messages(
            list(map(Message.value, messages)),
            list(map(Message.key, messages)),
            _headers(messages),
            list(map(itemgetter(1), map(Message.timestamp, messages))),
            list(map(Message.partition, messages)),  # type: ignore[arg-type]
            list(map(Message.offset, messages)),  # type: ignore[arg-type]
        )

    def positions(self) -> dict[int, int]:
        return self._ends_reached  # the client's own `position` can be one from before the last seek

    def commit(self, offsets: Mapping[int, int], note: str) -> None:
        for result in self._consumer.commit(offsets=_offsets(self._topic, offsets, note), asynchronous=False):
            if result.error:
                raise KafkaException(result.error)

    def close(self) -> None:
        self._consumer.close()


class Producer:
    def __init__(self, login: Login, topics: Sequence[str], batch_bytes: int) -> None:
        options = login.options
        self._timeout = options.transaction_timeout
        self._failures: list[KafkaError] = []
        failures = self._failures
        settings: dict[str, Any] = {
            "enable.idempotence": True,
            "compression.type": options.compression,
            "batch.size": batch_bytes,
            "linger.ms": 20 if options.transactional else 2,
            "message.max.bytes": client.LARGEST_MESSAGE,
            "message.timeout.ms": login.timeout_ms,
            "queue.buffering.max.messages": 0,  # the session bounds what is unconfirmed
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
        if options.transactional:
            settings |= {
                "transactional.id": login.transactional_id,
                "transaction.timeout.ms": login.timeout_ms,
            }
        self._producer = _connect(confluent_kafka.Producer, login, settings)
        for topic in topics:  # so that no send waits for metadata
            self._producer.list_topics(topic, self._timeout)
        if options.transactional:
            self._producer.init_transactions(self._timeout)

    def begin(self) -> None:
        self._producer.begin_transaction()

    def send(self, topic: str, messages: Messages, targets: Sequence[int]) -> None:
        values, keys, headers, timestamps, *_ = messages
        none = repeat(None)  # the two callbacks; arguments by position are the cheapest
        try:
            columns = (values, keys, targets, none, none, timestamps, headers)
            deque(map(self._producer.produce, repeat(topic), *columns), maxlen=0)
        finally:
            self.tend()
            self._confirm()

    def tend(self) -> None:
        self._producer.poll(0)

    def flush(self) -> None:
        left = self._producer.flush(self._timeout)
        self._confirm()
        if left:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def _confirm(self) -> None:
        if self._failures:
            raise KafkaException(self._failures[0])

    def send_offsets(self, topic: str, offsets: Mapping[int, int], note: str, membership: Any) -> None:
        self._producer.send_offsets_to_transaction(_offsets(topic, offsets, note), membership, self._timeout)

    def commit(self) -> None:
        self._producer.commit_transaction(self._timeout)

    def abort(self) -> None:
        self._producer.abort_transaction(self._timeout)

    def close(self) -> None:
        self._producer.purge(blocking=False)
