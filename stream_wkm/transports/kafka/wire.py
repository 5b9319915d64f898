"""Two things that kafka-python's clients cannot do, over a plain connection.

They cannot tell a refused login from an outage: they repeat a wrong password until they time out, and drop an
answer that arrives together with the close of the connection. And they cannot read past a header whose key is
not UTF-8. This is the only module that uses more of kafka-python than those clients.
"""

import contextlib
import io
import socket
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

from kafka import codec, errors
from kafka.net.sasl import get_sasl_mechanism
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.protocol.consumer import FetchRequest
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.parser import KafkaProtocol
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest
from kafka.record import MemoryRecords

from stream_wkm.transports.base import TransportError
from stream_wkm.transports.kafka import tls
from stream_wkm.transports.kafka.client import PARTITION_FETCH_BYTES, UNREADABLE, Login, Messages
from stream_wkm.transports.kafka.errors import connection_error, translate
from stream_wkm.transports.kafka.oauth import Tokens
from stream_wkm.transports.kafka.varints import read_zigzag

ANSWER_SECONDS = 5.0
_BATCH_HEADER_BYTES = 61
_DECOMPRESS = (bytes, codec.gzip_decode, codec.snappy_decode, codec.lz4_decode, codec.zstd_decode)


class _TokenProvider(AbstractTokenProvider):
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def token(self) -> str:
        return self._tokens.current().value

    def extensions(self) -> dict[str, str]:
        return self._tokens.extensions


def sasl_settings(login: Login) -> dict[str, Any]:
    return {
        "sasl_mechanism": login.options.sasl_mechanism,
        "sasl_plain_username": login.options.sasl_username,
        "sasl_plain_password": login.password,
        "sasl_oauth_token_provider": login.tokens and _TokenProvider(login.tokens),
    }


def check_login(login: Login) -> None:
    """Return once a broker has let this user in. Otherwise raise a refusal, or failing that an outage."""
    options, failures = login.options, []
    for address in (urlsplit(f"//{address}") for address in options.addresses):
        try:
            with _logged_in(login, address.hostname or "", address.port or 9092):
                return
        except errors.BrokerResponseError as error:
            failures.append(translate(error.errno, str(error), options, "connect"))
        except (OSError, errors.KafkaError) as error:
            failures.append(connection_error(str(error), options))
    raise max(failures, key=lambda failure: isinstance(failure, TransportError))


@contextlib.contextmanager
def _logged_in(login: Login, host: str, port: int) -> Iterator[Callable[[Any], Any]]:
    """Give a function from a request to its response."""
    options, protocol = login.options, KafkaProtocol(client_id=login.client_id)
    timeout, secure = min(ANSWER_SECONDS, options.transaction_timeout / 2), tls.for_brokers(options)
    with contextlib.ExitStack() as stack:
        link = stack.enter_context(socket.create_connection((host, port), timeout))
        if secure:
            link = stack.enter_context(secure.wrap_socket(link, server_hostname=host.rstrip(".")))

        def ask(request: Any) -> Any:
            protocol.send_request(request)
            with contextlib.suppress(OSError):  # a broker that has hung up may have said why
                link.sendall(protocol.send_bytes())
            while data := link.recv(1 << 16):
                for _, response in protocol.receive_bytes(data):
                    _check(response)
                    return response
            raise ConnectionError("it closed the connection")

        ask(ApiVersionsRequest(version=0))
        if options.sasl_mechanism:
            ask(SaslHandshakeRequest(mechanism=options.sasl_mechanism, version=1))
            mechanism = get_sasl_mechanism(options.sasl_mechanism)(**sasl_settings(login))
            while not mechanism.is_done():
                answer = ask(SaslAuthenticateRequest(mechanism.auth_bytes(), version=0))
                try:
                    mechanism.receive(answer.auth_bytes)
                except ValueError as error:  # SCRAM has met an impostor
                    raise ConnectionError(error) from None
        yield ask


def _check(answer: Any) -> None:
    if answer.error_code:
        raise errors.for_code(answer.error_code)()


def fetch(login: Login, leader: tuple[str, int], topic: str, partition: int, offset: int) -> Messages:
    """Read some committed messages, whatever their headers."""
    wanted = FetchRequest.FetchTopic.FetchPartition(
        partition=partition, fetch_offset=offset, partition_max_bytes=PARTITION_FETCH_BYTES
    )
    topics = [FetchRequest.FetchTopic(topic=topic, partitions=[wanted])]
    request = FetchRequest(version=10, replica_id=-1, isolation_level=1, topics=topics)
    try:
        with _logged_in(login, *leader) as ask:
            answer = ask(request).responses[0].partitions[0]
    except OSError as error:
        raise connection_error(str(error), login.options) from None
    _check(answer)
    data, start, rows = bytes(answer.records or b""), 0, []
    aborted = sorted((each.first_offset, each.producer_id) for each in answer.aborted_transactions or ())
    for batch in iter(MemoryRecords(data).next_batch, None):
        body, start = (
            data[start + _BATCH_HEADER_BYTES : start + batch.size_in_bytes],
            start + batch.size_in_bytes,
        )
        begun = [each for each in aborted if each[1] == batch.producer_id and each[0] <= batch.last_offset]
        if not batch.validate_crc():
            raise errors.CorruptRecordError(f"{topic}[{partition}]@{batch.base_offset} is damaged")
        if batch.is_control_batch and begun:
            aborted.remove(begun[0])
        elif not batch.is_control_batch and not (begun and batch.is_transactional):
            records = io.BytesIO(_DECOMPRESS[batch.compression_type](body))
            rows += [_record(records, batch, partition) for _ in range(batch.records_count)]
    return Messages(*zip(*(row for row in rows if row[-1] >= offset), strict=True))


def _record(records: io.BytesIO, batch: Any, partition: int) -> tuple[Any, ...]:
    """The next record of a batch, in the order of `Messages`."""

    def text() -> Any:
        size = read_zigzag(records)
        return None if size < 0 else records.read(size)

    _size, _attributes, later, further = (read_zigzag(records) for _ in range(4))
    key, value = text(), text()
    raw = [(text(), text()) for _ in range(read_zigzag(records))]
    try:
        headers = [(name.decode(), content) for name, content in raw]
    except UnicodeDecodeError:
        headers = UNREADABLE
    timestamp = batch.max_timestamp if batch.timestamp_type else batch.first_timestamp + later
    return value, key, headers, timestamp, partition, batch.base_offset + further
