"""Which of Kafka's errors waiting cannot cure, and what to tell the user. Both clients report its codes."""

from stream_wkm.transports.base import Interrupted, TransportError
from stream_wkm.transports.kafka.options import KafkaOptions

OVERSIZED = (10, 18)  # MESSAGE_TOO_LARGE, RECORD_LIST_TOO_LARGE
LOGIN_REFUSED = 58  # SASL_AUTHENTICATION_FAILED
_REMEDIES = {
    # INCONSISTENT_GROUP_PROTOCOL
    23: "group {o.group} is in use by another kind of consumer; give this run a --group of its own",
    # INVALID_SESSION_TIMEOUT
    26: "the broker does not allow a session of {o.session_timeout:g} s; set --session-timeout between its "
    "group.min.session.timeout.ms and group.max.session.timeout.ms",
    # TOPIC_, GROUP_, CLUSTER_ and TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    29: "access to a topic is denied; allow this user to read {read}{and_write}",
    30: "access to group {o.group} is denied; allow this user to read it",
    31: "access to the cluster is denied; allow this user idempotent writes",
    53: "transactions are denied; allow this user to write transactional ids that begin "
    "stream-wkm-{o.group}-, or pass --guarantee at-least-once",
    # INVALID_TIMESTAMP
    32: "the broker refuses the timestamp that an event came with; pass --timestamps now, or widen "
    "message.timestamp.before.max.ms or message.timestamp.after.max.ms on {written}",
    # UNSUPPORTED_SASL_MECHANISM, ILLEGAL_SASL_STATE
    33: "the broker does not offer {o.sasl_mechanism}; pass a --sasl-mechanism that it does",
    34: "{o.brokers} does not use SASL; leave out --sasl-mechanism, or connect to the port that does",
    # UNSUPPORTED_VERSION
    35: "the broker lacks a feature; use Kafka 2.5 or later or, if it has no transactions, "
    "pass --guarantee at-least-once",
    # INVALID_TRANSACTION_TIMEOUT
    50: "the broker does not allow transactions of {o.transaction_timeout:g} s; lower --transaction-timeout",
    LOGIN_REFUSED: "the broker refuses the {credentials}",
    # FENCED_INSTANCE_ID
    82: "a second process with the same host name and checkpoint folder has taken over group {o.group}; "
    "run only one, or give each replica a folder of its own and --state-topic",
    # INVALID_RECORD
    87: "the broker refuses a message; if one of {written} is compacted, give every event a key or set its "
    "cleanup.policy to delete",
}


def translate(code: int | None, text: str, options: KafkaOptions, doing: str) -> Exception:
    """Turn a client's error into one that the loop knows."""
    if code in _REMEDIES:
        written = ", ".join(options.written_topics)
        remedy = _REMEDIES[code].format(
            o=options,
            written=written,
            read=", ".join(filter(None, [options.input_topic, options.state_topic])),
            and_write=f" and to write {written}" if options.output_topic else "",
            credentials="token; check its scope, --oauth-extensions, and who issued it"
            if options.sasl_mechanism == "OAUTHBEARER"
            else f"credentials of user {options.sasl_username}; check --sasl-username, --sasl-mechanism and "
            "the password",
        )
        return TransportError(f"cannot {doing}: {remedy}")
    return Interrupted(f"cannot {doing}: {text}")


def connection_error(cause: str, options: KafkaOptions) -> Exception:
    """Explain a connection that failed below Kafka's protocol."""
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return TransportError(
            f"the certificate of {options.brokers} is not trusted ({cause}); pass that of its authority "
            "as --tls-ca-file, and use a host name that it was issued for"
        )
    if "ALERT" in cause and "CERTIFICATE" in cause:
        return TransportError(
            f"{options.brokers} demands a client certificate that it trusts ({cause}); "
            "check --tls-cert-file and --tls-key-file"
        )
    return Interrupted(
        f"cannot reach Kafka at {options.brokers} ({cause}); if it is up, check the address, and whether "
        f"that port speaks {options.security_protocol} (see --tls and --sasl-mechanism)"
    )
