import subprocess

import pytest

from tests.kafka.broker import free_port
from tests.kafka.pipeline import error_of, wait_for
from tests.kafka.security import PASSWORD, USER
from tests.kafka.slow_link import slow_link
from tests.support import fetch


def login(broker, listener, mechanism):
    return f"--brokers {broker.addresses[listener]} --sasl-mechanism {mechanism} --sasl-username {USER}"


@pytest.mark.parametrize(
    ("listener", "mechanism"),
    [("SASL_SSL", "PLAIN"), ("SASL_PLAINTEXT", "SCRAM-SHA-512")],
)
def test_sasl_works_and_the_password_goes_nowhere_else(each, certificates, workdir, listener, mechanism):
    flags = f"{login(each.broker, listener, mechanism)} --verbose"
    if listener == "SASL_SSL":
        flags += f" --tls-ca-file {certificates}/authority.pem"
    each.feed(30)
    if mechanism == "PLAIN":
        daemon = each.start(flags, env={"STREAM_WKM_SASL_PASSWORD": PASSWORD})
    else:
        (workdir / "password").write_text(f"{PASSWORD}\r\n", "utf-8-sig")  # as Notepad saves it
        daemon = each.start(f"{flags} --sasl-password-file password")
    each.drain(daemon)
    metrics = fetch(f"{daemon.url}/metrics")[1]
    assert PASSWORD not in metrics + each.finish(daemon)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in each.folder.iterdir())
    each.assert_exactly_once()


def test_tls_with_a_client_certificate_and_an_encrypted_key_works(each, certificates):
    encrypt = f"openssl pkey -in {certificates}/client.key -aes256 -passout pass:{PASSWORD} -out locked.key"
    subprocess.run(encrypt.split(), check=True)
    each.feed(30)
    each.run(
        f"--brokers {each.broker.addresses['SSL']} --tls-ca-file {certificates}/authority.pem "
        f"--tls-cert-file {certificates}/client.pem --tls-key-file locked.key",
        env={"STREAM_WKM_KAFKA_PROPERTIES": f"ssl.key.password={PASSWORD}"},
    )
    each.assert_exactly_once()


def test_wrong_credentials_end_the_run_with_their_cause(pipeline, certificates):
    broker, wrong = pipeline.broker, {"STREAM_WKM_SASL_PASSWORD": "not-this-one"}
    tls = f"--brokers {broker.addresses['SSL']}"
    cases = [
        (login(broker, "SASL_PLAINTEXT", "SCRAM-SHA-256"), 1, f"refuses the credentials of user {USER}"),
        (f"{tls} --tls", 1, "is not trusted"),
        (f"{tls} --tls-ca-file {certificates}/authority.pem", 1, "demands a client certificate"),
        (f"{tls} --tls-ca-file {certificates}/broker.key", 2, "holds no PEM certificate"),
        (f"{tls} --tls-ca-file absent.pem", 2, "absent.pem cannot be read"),
    ]
    daemons = [
        pipeline.start(f"{flags} --checkpoint state{i}", env=wrong) for i, (flags, *_) in enumerate(cases)
    ]
    for daemon, (_, code, cause) in zip(daemons, cases, strict=True):
        assert cause in error_of(daemon, code)
        assert "not-this-one" not in daemon.log


def test_a_broker_that_takes_seconds_to_log_in_to_is_reached(pipeline):
    with slow_link(pipeline.broker.addresses["SASL_PLAINTEXT"], 0.2) as address:
        flags = f"{login(pipeline.broker, 'SASL_PLAINTEXT', 'SCRAM-SHA-256')} --brokers {address}"
        daemon = pipeline.start(flags, env={"STREAM_WKM_SASL_PASSWORD": PASSWORD})
        wait_for(daemon, "reading partitions")
    assert "warning" not in daemon.log


def test_a_refusal_that_arrives_together_with_the_close_is_heard(pipeline):
    with slow_link(pipeline.broker.addresses["SASL_PLAINTEXT"], 0.05) as address:
        flags = f"{login(pipeline.broker, 'SASL_PLAINTEXT', 'PLAIN')} --brokers {address}"
        error = pipeline.fail(1, flags, env={"STREAM_WKM_SASL_PASSWORD": "not-this-one"})
    assert "refuses the credentials" in error


def test_a_refusal_is_reported_although_another_broker_is_down(pipeline):
    addresses = f"127.0.0.1:{free_port()},{pipeline.broker.address},127.0.0.1:{free_port()}"
    flags = f"{login(pipeline.broker, 'PLAINTEXT', 'PLAIN')} --brokers {addresses}"
    assert "does not use SASL" in pipeline.fail(1, flags, env={"STREAM_WKM_SASL_PASSWORD": PASSWORD})


@pytest.mark.parametrize(("listener", "flags"), [("SASL_PLAINTEXT", ""), ("SSL", ""), ("PLAINTEXT", "--tls")])
def test_a_port_that_speaks_another_protocol_is_pointed_out(pipeline, listener, flags):
    daemon = pipeline.start(
        f"--brokers {pipeline.broker.addresses[listener]} --transaction-timeout 1 {flags}"
    )
    wait_for(daemon, "whether that port speaks")
    assert daemon.poll() is None
