import threading

import pytest

from stream_wkm.core.params import ParamError
from stream_wkm.formats.base import FormatOptions
from stream_wkm.transports.kafka.client import Login, choose_client
from stream_wkm.transports.kafka.options import KafkaOptions
from stream_wkm.transports.kafka.transport import KafkaTransport

NEEDED = {"brokers": "127.0.0.1:9092, [::1]:9093", "input_topic": "in", "output_topic": "out", "group": "g"}
SASL = {"sasl_mechanism": "PLAIN", "sasl_username": "me"}


@pytest.mark.parametrize(
    ("given", "culprit"),
    [
        ({"brokers": ""}, "brokers"),
        ({"brokers": "kafka://127.0.0.1:9092"}, "brokers"),
        ({"brokers": "127.0.0.1:99999"}, "brokers"),
        ({"input_topic": "a,b"}, "input_topic"),
        ({"output_topic": "in"}, "output_topic"),
        ({"dead_letter_topic": "out"}, "dead_letter_topic"),
        ({"guarantee": "once"}, "guarantee"),
        ({"guarantee": "at-least-once", "state_topic": "shared"}, "guarantee"),
        ({"retune": True}, "retune"),
        ({"session_timeout": 45_000}, "session_timeout"),
        ({"tls_key_file": "key.pem"}, "tls_cert_file"),
        ({"sasl_username": "me"}, "sasl_mechanism"),
        (SASL, "sasl_password_file"),
        ({"sasl_mechanism": "OAUTHBEARER"}, "oauth_token_url"),
        ({"oauth_provider": "tokens:get"}, "sasl_mechanism"),
        ({"schema_registry": "https://me:hush@registry"}, "schema_registry"),
        ({"schema_registry": "file:///etc"}, "schema_registry"),
        ({"schema_registry_username": "me"}, "schema_registry_password_file"),
        ({"kafka_properties": ("acks=1",)}, "kafka_properties"),
        ({"kafka_properties": ("ISOLATION_LEVEL=read_uncommitted",)}, "kafka_properties"),
        ({"kafka_properties": ("topic.auto.offset.reset=latest",)}, "kafka_properties"),
        ({"kafka_properties": ("hush",)}, "kafka_properties"),
    ],
)
def test_a_bad_setting_is_refused_by_name(given, culprit):
    with pytest.raises(ParamError) as refusal:
        KafkaOptions.of(NEEDED | given)
    assert refusal.value.name == culprit
    assert "hush" not in str(refusal.value)


def test_a_commit_interval_that_would_outlast_transactions_is_refused():
    with pytest.raises(ParamError, match="more than half of --transaction-timeout"):
        KafkaTransport(KafkaOptions(**NEEDED), FormatOptions(), print, threading.Event(), 15)


def test_the_password_is_in_no_repr():
    login = Login.read(KafkaOptions(**NEEDED, **SASL, sasl_password="hush"), "member")
    assert login.password == "hush"
    assert "hush" not in repr(login)


def test_confluent_kafka_is_used_when_present_and_its_absence_is_explained(monkeypatch):
    assert choose_client("auto").NAME == "confluent-kafka"
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert choose_client("auto").NAME == "kafka-python"
    with pytest.raises(ParamError, match=r"\[fast\]"):
        choose_client("confluent-kafka")
