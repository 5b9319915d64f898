"""What the commit protocol needs of a Kafka client. `kafka_python` and `confluent` each provide it."""

import importlib
import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from stream_wkm.core.params import ParamError
from stream_wkm.transports.kafka.options import KafkaOptions

#: The most messages in one poll, and the most bytes that one fetch asks for, in all and per partition.
POLL_MESSAGES, FETCH_BYTES, PARTITION_FETCH_BYTES = 4096, 8 << 20, 1 << 20
#: Clients pass messages up to this size, which leaves the verdict to the broker.
LARGEST_MESSAGE = 100_000_000

Headers = list[tuple[str, Any]] | None


class Messages(NamedTuple):
    """Messages of one topic, by column, since a Python object for each would cost more than its label."""

    values: Sequence[Any] = ()  # bytes, or None for a tombstone
    keys: Sequence[bytes | None] = ()
    headers: Sequence[Headers] = ()
    timestamps: Sequence[int] = ()
    partitions: Sequence[int] = ()
    offsets: Sequence[int] = ()

    def name(self, topic: str, row: int) -> str:
        return f"{topic}[{self.partitions[row]}]@{self.offsets[row]}"

    def cut(self, start: int, end: int | None) -> Messages:
        return Messages._make(column[start:end] for column in self)

    def take(self, rows: Sequence[int]) -> Messages:
        return Messages._make([column[row] for row in rows] for column in self)


@dataclass(frozen=True)
class Login:
    """Who connects, and how. It is made anew for each connection, which picks up a changed password file."""

    options: KafkaOptions
    member: str  # the same after a restart on the same checkpoint folder
    password: str | None = field(repr=False)

    @classmethod
    def read(cls, options: KafkaOptions, member: str) -> Login:
        texts = {}
        for name in ("tls_ca_file", "tls_cert_file", "tls_key_file", "sasl_password_file"):
            if path := getattr(options, name):
                try:
                    texts[name] = Path(path).read_text("utf-8-sig")
                except (OSError, UnicodeError) as error:
                    problem = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
                    raise ParamError(name, f"{path} cannot be read: {problem}") from None
        password = texts.get("sasl_password_file", "").rstrip("\n") or options.sasl_password
        if options.sasl_mechanism and not password:
            raise ParamError("sasl_password_file", f"{options.sasl_password_file} is empty")
        return cls(options, member, password)

    @property
    def client_id(self) -> str:
        return "stream-wkm-replica" if self.options.state_topic else "stream-wkm"

    @property
    def transactional_id(self) -> str | None:
        return f"stream-wkm-{self.options.group}-{self.member}" if self.options.transactional else None

    @property
    def timeout_ms(self) -> int:
        return round(1000 * self.options.transaction_timeout)

    @property
    def session_ms(self) -> int:
        return round(1000 * self.options.session_timeout)


class Consumer(Protocol):
    """Reads the committed messages of one topic. It never commits, resets or skips by itself."""

    #: The partitions that the group gave this member. None until it has joined, and during a rebalance.
    assignment: list[int] | None
    #: Rises whenever partitions are given or taken.
    changes: int
    #: Lets the broker refuse a commit once the group has moved on from this assignment.
    membership: Any

    def join(self) -> None:
        """Ask for a share of the topic. Polling does the rest, and yields nothing until `seek`."""

    def seek(self, offsets: Mapping[int, int]) -> None:
        """Read these partitions, from these offsets."""

    def pause(self) -> None:
        """Yield nothing until the next `seek`."""

    def poll(self, timeout: float) -> Messages:
        """Wait for one message at most this long, and add those that have arrived with it."""

    def positions(self) -> dict[int, int]:
        """Offsets before which all has been polled. At the end of a partition they pass any markers."""

    def commit(self, offsets: Mapping[int, int], note: str) -> None:
        """Commit outside a transaction."""

    def close(self) -> None: ...


class Producer(Protocol):
    """Making a transactional one fences, and settles the transaction of, any before it. One error ends it."""

    def begin(self) -> None: ...

    def send(self, topic: str, messages: Messages, targets: Sequence[int]) -> None:
        """Queue messages for these partitions."""

    def flush(self) -> None:
        """Return only if the broker has every message sent."""

    def send_offsets(self, topic: str, offsets: Mapping[int, int], note: str, membership: Any) -> None: ...

    def commit(self) -> None: ...

    def abort(self) -> None: ...

    def close(self) -> None: ...


class Client(Protocol):
    """An adapter module."""

    NAME: str

    def Consumer(self, login: Login, topic: str, member: bool) -> Consumer:
        """Only a `member` may join the group."""

    def Producer(self, login: Login, topics: Sequence[str], batch_bytes: int) -> Producer: ...

    def explain(self, error: BaseException) -> tuple[int | None, str] | None:
        """Give the Kafka error code, if any, and the text of this client's error. None for any other."""


def choose_client(name: str) -> Client:
    fast = name != "kafka-python" and importlib.util.find_spec("confluent_kafka") is not None
    if name == "confluent-kafka" and not fast:
        raise ParamError(
            "kafka_client", "is confluent-kafka, which is not installed; install the extra [fast]"
        )
    return cast(Client, importlib.import_module(f"{__package__}.{'confluent' if fast else 'kafka_python'}"))
