"""The Kafka settings. Flags, environment variables and config keys are derived from these fields."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from stream_wkm.core.params import ParamError
from stream_wkm.transports.kafka.properties import pairs, read_text, sort_out

_TOPICS = ("input_topic", "output_topic", "dead_letter_topic", "state_topic")
_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?")
_URL = re.compile(r"https?://[^\s/@?#]+(/[!-~]*)?")


def _option(default: Any, text: str, **metadata: Any) -> Any:
    shown = not (metadata.get("secret") or metadata.get("sensitive"))
    return field(default=default, repr=shown, metadata={"help": text, **metadata})


@dataclass(frozen=True)
class KafkaOptions:
    """Checked settings. A `secret` is read from the environment only. A `sensitive` one is never shown."""

    #: Seconds between commits unless the user says otherwise. Labels are seen once they are committed.
    COMMIT_INTERVAL: ClassVar[float] = 0.5
    #: Replicas also learn of each other's events only through commits.
    REPLICA_COMMIT_INTERVAL: ClassVar[float] = 0.2

    brokers: str = _option("", "read from Kafka at these addresses", metavar="HOST:PORT,...")
    input_topic: str = _option("", "topic of events: one JSON event a message, or many", metavar="TOPIC")
    output_topic: str = _option("", "topic for the labelled events", metavar="TOPIC")
    group: str = _option("", "consumer group that holds the offsets", metavar="NAME")
    dead_letter_topic: str | None = _option(
        None, "topic for rejected events, in place of the rejects log", metavar="TOPIC"
    )
    state_topic: str | None = _option(
        None, "run as one of several replicas, which share a model through this topic", metavar="TOPIC"
    )
    guarantee: str = _option(
        "exactly-once",
        "at-least-once shows labels sooner and needs no transactions, but repeats some after a crash",
        choices=("exactly-once", "at-least-once"),
    )
    partition_by: str = _option(
        "input",
        "send each event to the output partition of its input partition, or of its cluster",
        choices=("input", "cluster"),
    )
    label_in: str = _option(
        "value", "add the label to the message's value, or put it in a header", choices=("value", "header")
    )
    timestamps: str = _option(
        "auto",
        "of the output; auto keeps the input's unless the topic would soon delete or refuse the message",
        choices=("auto", "input", "now"),
    )
    first_offset: str = _option("earliest", "where a new group starts", choices=("earliest", "latest"))
    accept_gap: bool = _option(
        False, "go on although input, offsets or a checkpoint are lost, and log what is skipped or repeated"
    )
    retune: bool = _option(False, "give the replicas' shared model the settings of this command")
    kafka_client: str = _option(
        "auto",
        "auto takes confluent-kafka if it is installed",
        choices=("auto", "kafka-python", "confluent-kafka"),
    )
    kafka_properties: tuple[str, ...] = _option(
        (), "further properties for the client", metavar="NAME=VALUE,...", sensitive=True
    )
    kafka_properties_file: str | None = _option(None, "the same, one on each line", metavar="FILE")
    compression: str = _option(
        "none", "codec of the output", choices=("none", "gzip", "snappy", "lz4", "zstd")
    )
    session_timeout: float = _option(
        10.0, "silence after which the group gives a process up for dead", metavar="SECONDS"
    )
    transaction_timeout: float = _option(
        20.0, "time after which a transaction, or any request, has failed", metavar="SECONDS"
    )
    tls: bool = _option(False, "connect with TLS; any other TLS setting implies it")
    tls_ca_file: str | None = _option(
        None, "PEM certificates to trust, in place of the system's", metavar="FILE"
    )
    tls_cert_file: str | None = _option(None, "PEM certificate of this client", metavar="FILE")
    tls_key_file: str | None = _option(None, "PEM private key of this client", metavar="FILE")
    sasl_mechanism: str | None = _option(
        None, "log in with SASL", choices=("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
    )
    sasl_username: str | None = _option(None, "SASL user, or OAuth client id", metavar="NAME")
    sasl_password_file: str | None = _option(
        None, "file that holds the SASL password; or set STREAM_WKM_SASL_PASSWORD", metavar="FILE"
    )
    sasl_password: str | None = _option(None, "SASL password", secret=True)
    oauth_token_url: str | None = _option(
        None, "get tokens here, with the user and password as client credentials", metavar="URL"
    )
    oauth_scope: str | None = _option(None, "scope of those tokens", metavar="SCOPE")
    oauth_provider: str | None = _option(
        None, "get tokens from this Python function instead", metavar="MODULE:FUNCTION"
    )
    oauth_extensions: tuple[str, ...] = _option(
        (), "SASL extensions to send with a token", metavar="NAME=VALUE,..."
    )
    schema_registry: str | None = _option(
        None, "read Avro, Protobuf and JSON Schema messages with this registry", metavar="URL", sensitive=True
    )
    schema_subject: str = _option(
        "topic",
        "register the output's schemas as TOPIC-value, or by record type as TOPIC-NAME",
        choices=("topic", "topic-record"),
    )
    schema_registry_username: str | None = _option(None, "user of the registry", metavar="NAME")
    schema_registry_password_file: str | None = _option(
        None, "file that holds its password; or set STREAM_WKM_SCHEMA_REGISTRY_PASSWORD", metavar="FILE"
    )
    schema_registry_password: str | None = _option(None, "password for the registry", secret=True)
    schema_registry_ca_file: str | None = _option(
        None, "PEM certificates to trust for the registry, in place of the system's", metavar="FILE"
    )
    schema_registry_cert_file: str | None = _option(
        None, "PEM certificate to show the registry", metavar="FILE"
    )
    schema_registry_key_file: str | None = _option(None, "its PEM private key", metavar="FILE")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> KafkaOptions:
        """Take the settings that the user gave. Client properties stand in for any that were left out."""
        return cls(**sort_out(given))

    def __post_init__(self) -> None:
        for option in fields(self):
            value, choices = getattr(self, option.name), option.metadata.get("choices")
            if choices and value != option.default and value not in choices:
                raise ParamError(option.name, f"is {value!r}, expected one of {', '.join(choices)}")
        self.require("brokers")
        for address in self.addresses:
            match = _ADDRESS.fullmatch(address)
            if not match or int(match["port"] or 0) > 65_535:
                raise ParamError("brokers", f"holds {address!r}, expected HOST:PORT")
        for name in ("session_timeout", "transaction_timeout"):
            if not 1 <= getattr(self, name) <= 900:
                raise ParamError(name, f"is {getattr(self, name)!r}, expected 1 to 900 seconds")
        if self.state_topic and not self.transactional:
            raise ParamError("guarantee", "must be exactly-once for replicas, which transactions keep apart")
        if self.retune and not self.state_topic:
            raise ParamError(
                "retune", "is for replicas only; a single process takes new settings as it starts"
            )
        self._check_topics()
        self._check_credentials()
        self._check_services()

    def require(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name):
                raise ParamError(name, "is needed to read from Kafka")

    @property
    def properties(self) -> dict[str, str]:
        return pairs("kafka_properties", self.kafka_properties)

    @property
    def addresses(self) -> list[str]:
        return [address.strip() for address in self.brokers.split(",")]

    @property
    def written_topics(self) -> list[str]:
        return [topic for topic in (self.output_topic, self.dead_letter_topic, self.state_topic) if topic]

    @property
    def transactional(self) -> bool:
        return self.guarantee == "exactly-once"

    @property
    def encrypted(self) -> bool:
        return bool(self.tls or self.tls_ca_file or self.tls_cert_file)

    @property
    def security_protocol(self) -> str:
        return ("SASL_" if self.sasl_mechanism else "") + ("SSL" if self.encrypted else "PLAINTEXT")

    def _check_topics(self) -> None:
        uses: dict[str, str] = {}
        for name in _TOPICS:
            topic = getattr(self, name)
            if not topic:
                continue
            if not _TOPIC_NAME.fullmatch(topic):
                raise ParamError(
                    name, f"is {topic!r}, expected one name of letters, digits, '.', '_' and '-'"
                )
            if uses.setdefault(topic, name) != name:
                raise ParamError(
                    name, f"is also the {uses[topic].replace('_', ' ')}; each needs its own topic"
                )

    def _check_credentials(self) -> None:
        for prefix in ("tls", "schema_registry"):
            if getattr(self, f"{prefix}_key_file") and not getattr(self, f"{prefix}_cert_file"):
                raise ParamError(f"{prefix}_cert_file", "is needed with a private key")
        sources = bool(self.oauth_token_url) + bool(self.oauth_provider)
        if self.sasl_mechanism != "OAUTHBEARER" and sources:
            raise ParamError("sasl_mechanism", "must be OAUTHBEARER to log in with a token")
        if self.sasl_mechanism == "OAUTHBEARER" and sources != 1:
            raise ParamError("oauth_token_url", "or --oauth-provider is needed for OAUTHBEARER, but not both")
        if not self.sasl_mechanism:
            if self.sasl_username or self.sasl_password_file:
                raise ParamError("sasl_mechanism", "is needed to log in")
        elif not self.oauth_provider:
            self._check_user("sasl")
        if self.schema_registry_username or self.schema_registry_password_file:
            self._check_user("schema_registry")

    def _check_user(self, prefix: str) -> None:
        if not getattr(self, f"{prefix}_username"):
            raise ParamError(f"{prefix}_username", "is needed to log in")
        if bool(getattr(self, f"{prefix}_password")) == bool(getattr(self, f"{prefix}_password_file")):
            raise ParamError(
                f"{prefix}_password_file",
                f"or STREAM_WKM_{prefix.upper()}_PASSWORD is needed to log in, but not both",
            )

    def _check_services(self) -> None:
        for name in ("oauth_token_url", "schema_registry"):
            if (url := getattr(self, name)) and not _URL.fullmatch(url):
                raise ParamError(
                    name, "must be one URL that begins http:// or https://, with no user or password in it"
                )

    def password(self, prefix: str) -> str | None:
        """Read the password of the settings that begin with this prefix, which a file may have changed."""
        setting = f"{prefix}_password_file"
        if not (path := getattr(self, setting)):
            return getattr(self, f"{prefix}_password")
        if not (password := read_text(setting, path).rstrip("\n")):
            raise ParamError(setting, f"{path} is empty")
        return password
