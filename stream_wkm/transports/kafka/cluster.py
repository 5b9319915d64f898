"""Questions about topics and groups. kafka-python is always installed, so it asks them for either client."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource, MemberToRemove

from stream_wkm.transports.base import TransportError
from stream_wkm.transports.kafka import kafka_python
from stream_wkm.transports.kafka.client import Login
from stream_wkm.transports.kafka.errors import connection_error
from stream_wkm.transports.kafka.wire import check_login

log = logging.getLogger(__name__)

PROBE_SECONDS = 1.0
FAILED_PROBES = 3  # in a row make an outage; fewer may be a change of leader

STATE_PARTITIONS = 2
COMPACT = {"cleanup.policy": "compact"}
#: Only closed segments are compacted, so the two limits on a segment bound a state topic's records.
SEGMENTS = {"segment.ms": "60000", "segment.bytes": str(64 << 20), "min.cleanable.dirty.ratio": "0.1"}
#: Each commit leaves a marker, which stays this long and is read at each start. A start must take less.
MARKER_MS = 600_000
MARKERS = {"delete.retention.ms": str(MARKER_MS)}
_REFUSALS = (errors.AuthorizationError, errors.PolicyViolationError, errors.InvalidConfigurationError)

type Offsets = dict[int, int]


class Topic(NamedTuple):
    """The defaults are what is assumed of a topic whose settings are hidden. Times are in milliseconds."""

    id: str | None  # differs once a topic is deleted and made again
    partitions: int
    described: bool = False
    limit: int = 1_000_000  # max.message.bytes
    compacted: bool = False
    retention: float = 7 * 86_400_000
    oldest: float = math.inf  # the furthest that a timestamp may lie in the past
    newest: float = 3_600_000  # and in the future

    def with_settings(self, settings: Mapping[str, str]) -> Topic:
        if not settings:
            return self
        policy = settings.get("cleanup.policy", "delete")
        retention = int(settings.get("retention.ms", self.retention))
        either = settings.get("message.timestamp.difference.max.ms", math.inf)  # before Kafka 3.6
        return self._replace(
            described=True,
            limit=int(settings.get("max.message.bytes", self.limit)),
            compacted="compact" in policy,
            retention=retention if "delete" in policy and retention >= 0 else math.inf,
            oldest=float(settings.get("message.timestamp.before.max.ms", either)),
            newest=float(settings.get("message.timestamp.after.max.ms", either)),
        )


class Committed(NamedTuple):
    """A group's next offset in a partition, and the text stored with it."""

    offset: int
    note: str


class Cluster:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._group = login.options.group
        check_login(login)
        try:
            self._admin = kafka_python.connect(
                KafkaAdminClient, login, bootstrap_timeout_ms=login.timeout_ms // 2
            )
        except errors.KafkaTimeoutError:  # as on a port that wants SASL, which hangs up only now
            raise connection_error("no list of brokers came", login.options) from None

    def prepare_topics(self) -> dict[str, Topic]:
        """Describe the topics of this run. Only a state topic is created, or checked further."""
        options = self._login.options
        topics = self.existing(
            [n for n in (options.input_topic, *options.written_topics) if n != options.state_topic]
        )
        if state := options.state_topic:  # it comes last, so a mistyped command leaves none behind
            if not self.topics([state]):
                self._create_state_topic(state)
            topics |= self.existing([state])
        for name in options.written_topics:
            settings = self._settings(name)
            topics[name] = topics[name].with_settings(settings)
            if name == options.state_topic:
                self._check_state_topic(name, settings)
        return topics

    def existing(self, names: Sequence[str]) -> dict[str, Topic]:
        topics, brokers = self.topics(names), self._login.options.brokers
        for name in names:
            if name not in topics:
                raise TransportError(f"topic {name} does not exist at {brokers}; create it or check its name")
        return topics

    def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Describe those of the topics that exist."""
        found = {}
        for topic in self._admin.describe_topics(list(names)):
            error = errors.for_code(topic["error_code"])
            if error is errors.NoError:
                found[topic["name"]] = Topic(topic.get("topic_id"), len(topic["partitions"]))
            elif error is not errors.UnknownTopicOrPartitionError:
                raise error(topic["name"])
        return found

    def _settings(self, topic: str) -> dict[str, str]:
        """A topic's configuration, which is empty if this user may not see it."""
        try:
            found = self._admin.describe_configs([ConfigResource("TOPIC", topic)], config_filter="all")
        except errors.AuthorizationError:
            return {}
        return {name: entry["value"] for name, entry in found["topic"][topic].items() if entry["value"]}

    def _create_state_topic(self, topic: str) -> None:
        """Managed services refuse some of the settings that keep it small, but it works without them."""
        for settings in (COMPACT | MARKERS | SEGMENTS, COMPACT | MARKERS, COMPACT):
            try:
                self._admin.create_topics({topic: {"num_partitions": STATE_PARTITIONS, "configs": settings}})
            except errors.TopicAlreadyExistsError:
                pass  # another replica was quicker
            except _REFUSALS as error:
                refusal = error.message
                continue
            self._admin.wait_for_topics([topic])
            return
        raise TransportError(
            f"cannot create topic {topic} ({refusal}); create it with {STATE_PARTITIONS} partitions and "
            f"{_spelt(COMPACT)}, and if you may, {_spelt(MARKERS | SEGMENTS)}"
        )

    def _check_state_topic(self, topic: str, settings: Mapping[str, str]) -> None:
        policy = settings.get("cleanup.policy")
        if policy is None:
            log.info("the settings of state topic %s are hidden; it must have %s", topic, _spelt(COMPACT))
        elif policy != "compact":
            raise TransportError(
                f"state topic {topic} has cleanup.policy={policy}, which would lose the model; "
                "set it to compact, or name a new topic"
            )
        elif int(settings.get("delete.retention.ms", 0)) > MARKER_MS:
            made_here = SEGMENTS.items() <= settings.items()
            if not (made_here and self._alter(topic, MARKERS)):
                log.warning("replicas will start slowly until state topic %s has %s", topic, _spelt(MARKERS))

    def _alter(self, topic: str, settings: Mapping[str, str]) -> bool:
        with contextlib.suppress(*_REFUSALS):
            results = self._admin.alter_configs([ConfigResource("TOPIC", topic, dict(settings))])
            return results["topic"][topic] == "OK"
        return False

    def span(self, topic: str, partitions: Sequence[int], stable: bool = False) -> tuple[Offsets, Offsets]:
        """The first offsets, and the ends."""
        first = self._offsets(topic, partitions, OffsetSpec.EARLIEST, "read_uncommitted")
        return first, self.ends(topic, partitions, stable)

    def ends(self, topic: str, partitions: Sequence[int], stable: bool) -> Offsets:
        """The high watermarks or, if `stable`, the offsets at which open transactions begin."""
        isolation = "read_committed" if stable else "read_uncommitted"
        return self._offsets(topic, partitions, OffsetSpec.LATEST, isolation)

    def _offsets(self, topic: str, partitions: Sequence[int], which: Any, isolation: str) -> Offsets:
        found = self._admin.list_partition_offsets(
            {TopicPartition(topic, p): which for p in partitions}, isolation
        )
        return {tp.partition: entry.offset for tp, entry in found.items()}

    def committed(self, topic: str, partitions: Sequence[int]) -> dict[int, Committed]:
        """The group's offsets, once no open transaction can change them. Only a consumer waits for that.

        confluent-kafka ends each note with a NUL, and reads stray memory after one that lacks it.
        """
        settings = {"group_id": self._group, "enable_auto_commit": False, "isolation_level": "read_committed"}
        with contextlib.closing(kafka_python.connect(KafkaConsumer, self._login, **settings)) as outsider:
            found = {
                p: outsider.committed(TopicPartition(topic, p), True, self._login.timeout_ms)
                for p in partitions
            }
        return {p: Committed(at.offset, (at.metadata or "").rstrip("\0")) for p, at in found.items() if at}

    def members(self) -> list[dict[str, Any]]:
        """Each member of the group, with its client_id, client_host and group_instance_id.

        Members that use the newer consumer protocol are not among them.
        """
        patient_until = time.monotonic() + 3
        while True:
            try:
                return self._admin.describe_groups([self._group])[self._group]["members"]
            except errors.CoordinatorNotAvailableError:  # a new cluster makes one when it is first asked
                if time.monotonic() > patient_until:
                    raise
                time.sleep(0.1)

    def has_newer_members(self) -> bool:
        """Whether anyone is in the group by the consumer protocol of KIP-848."""
        return any(
            group["group_id"] == self._group
            and (group.get("group_type") or "classic").lower() != "classic"
            and group["group_state"] != "Empty"
            for group in self._admin.list_groups()
        )

    def is_member(self) -> bool:
        return any(member["group_instance_id"] == self._login.instance_id for member in self.members())

    def leave(self) -> None:
        """Take this member out of the group, which would otherwise wait out its session, dead or alive."""
        if self.is_member():
            self._admin.remove_group_members(
                self._group, [MemberToRemove(group_instance_id=self._login.instance_id)]
            )

    def close(self) -> None:
        self._admin.close()


def _spelt(settings: Mapping[str, str]) -> str:
    return ", ".join(map("=".join, settings.items()))


class Watcher:
    """Notices, from a thread of its own, what a quiet consumer hides: an outage, or a change of topics."""

    def __init__(self, cluster: Cluster, topics: Mapping[str, Topic], input_topic: str) -> None:
        #: Why the connection must be made anew, once it must.
        self.trouble: str | None = None
        #: How far the input's partitions can be read.
        self.ends: dict[int, int] = {}
        self._cluster, self._topics, self._input = cluster, topics, input_topic
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="kafka-watcher", daemon=True).start()

    def _watch(self) -> None:
        failures = 0
        while not self.trouble and not self._closed.is_set():
            try:
                self._probe()
                failures = 0
            except Exception as error:  # whatever it is, reconnecting will meet it again and report it
                failures += 1
                if failures == FAILED_PROBES:
                    self.trouble = f"lost the connection to Kafka ({error})"
            self._closed.wait(PROBE_SECONDS)

    def _probe(self) -> None:
        now = self._cluster.topics(self._topics)
        for name, was in self._topics.items():
            if name not in now or now[name].id != was.id:
                self.trouble = f"topic {name} was deleted"
            elif now[name].partitions > was.partitions:
                self.trouble = f"topic {name} now has {now[name].partitions} partitions"
        if not self.trouble and self._input in now:
            self.ends = self._cluster.ends(self._input, range(now[self._input].partitions), stable=True)

    def close(self) -> None:
        self._closed.set()
