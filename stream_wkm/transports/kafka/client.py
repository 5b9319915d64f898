"""What the commit protocol needs of a Kafka client. `kafka_python` and `confluent` each provide it."""

import importlib
import importlib.util
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple, Protocol, cast

from stream_wkm.core.params import ParamError
from stream_wkm.transports.kafka.oauth import Tokens
from stream_wkm.transports.kafka.options import KafkaOptions

#: The most messages in one poll, and the most bytes that one fetch asks for, in all and per partition.
POLL_MESSAGES, FETCH_BYTES, PARTITION_FETCH_BYTES = 4096, 8 << 20, 1 << 20
#: Clients pass messages up to this size, which leaves the verdict to the broker.
LARGEST_MESSAGE = 100_000_000
#: A member stays in its group however slow the model is, up to this. A dead one is missed by its heartbeat.
LONGEST_WORK_MS = 86_400_000
#: Begins the name of a replica in its group.
REPLICA = "stream-wkm-replica-"

type Headers = list[tuple[str, Any]] | None

#: Stands for headers of which some key is not UTF-8. No client can read or write them.
UNREADABLE: list[tuple[str, Any]] = [("stream-wkm.headers", b"unreadable")]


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

    @staticmethod
    def join(runs: Sequence[Messages]) -> Messages:
        return Messages(*(reduce(iadd, column, []) for column in zip(*runs, strict=True)))


@dataclass(frozen=True)
class Login:
    """Who connects, and how. It is made anew for each connection, which picks up a changed password file."""

    options: KafkaOptions
    member: str  # the same after a restart on the same checkpoint folder
    password: str | None = field(repr=False)
    tokens: Tokens | None

    @classmethod
    def read(cls, options: KafkaOptions, member: str) -> Login:
        password = options.password("sasl")
        tokens = Tokens(options, password) if options.sasl_mechanism == "OAUTHBEARER" else None
        return cls(options, member, None if tokens else password, tokens)

    @property
    def client_id(self) -> str:
        return self.options.properties.get("client.id", "stream-wkm")

    @property
    def instance_id(self) -> str:
        return (REPLICA if self.options.state_topic else "") + self.member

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

    def pause(self, partitions: Collection[int]) -> None:
        """Yield nothing of just these partitions, which have yielded something since `seek`."""

    def halt(self) -> None:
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

    def tend(self) -> None:
        """Let an idle producer renew its login."""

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
