"""What managed services demand: tokens, properties of their own, few rights and small messages."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
from kafka.admin import ConfigResource

from tests.kafka import security
from tests.kafka.fleet import Fleet
from tests.kafka.pipeline import CLIENTS, Pipeline, wait_for
from tests.kafka.registry import Guarded
from tests.kafka.security import PASSWORD, TENANT, USER

SECRET = {"STREAM_WKM_SASL_PASSWORD": PASSWORD}


def bearer(broker):
    return f"--brokers {broker.addresses['SASL_PLAINTEXT']} --sasl-mechanism OAUTHBEARER"


def tenant(broker):
    Path("password").write_text(PASSWORD)
    login = f"--sasl-mechanism PLAIN --sasl-username {TENANT} --sasl-password-file password"
    return f"--brokers {broker.addresses['SASL_PLAINTEXT']} {login}"


def test_tokens_by_client_credentials_are_renewed_and_never_shown(each, certificates):
    issued = []

    def issue(path, body):
        assert (path, body) == ("/token", b"grant_type=client_credentials&scope=kafka")
        issued.append(security.token(life=2)[0])
        return 200, json.dumps({"access_token": issued[-1], "expires_in": 2}).encode()

    with Guarded(certificates, issue) as issuer:
        flags = (
            f"{bearer(each.broker)} --brokers {each.broker.addresses['SASL_SSL']} --sasl-username {USER} -v "
            f"--tls-ca-file {certificates}/authority.pem --oauth-scope kafka "
            f"--oauth-token-url {issuer.url}/token --transaction-timeout 4"
        )
        assert "no token (status 401)" in each.fail(1, flags, env={"STREAM_WKM_SASL_PASSWORD": "wrong"})
        each.feed(30)
        each.drain(daemon := each.start(flags, env=SECRET))
        time.sleep(2.5)  # idle for longer than a token lasts
        each.feed(30)
        each.drain(daemon)
        issuer.down = True
        each.feed(30)
        wait_for(daemon, "status 503")
        issuer.down = False
        log = each.finish(daemon)
    each.assert_exactly_once()
    assert len(issued) > 1
    saved = log.encode() + b"".join(path.read_bytes() for path in each.folder.iterdir())
    assert not any(secret.encode() in saved for secret in (PASSWORD, *issued))


def test_tokens_can_come_from_a_function(each):
    flags = (
        f"{bearer(each.broker)} --oauth-extensions logicalCluster=lkc1 --oauth-provider tests.kafka.security"
    )
    assert "cannot be loaded" in each.fail(2, f"{flags}:absent")
    assert "refuses the token" in each.fail(1, f"{flags}:expired_token")
    each.feed(30)
    each.run(f"{flags}:token")
    each.assert_exactly_once()


def test_a_services_own_properties_file_is_all_that_a_login_needs(each):
    Path("client.properties").write_text(
        "# as a provider hands it out\r\nsecurity.protocol=SASL_PLAINTEXT\r\nsasl.mechanisms=PLAIN\r\n"
        f"sasl.username={USER}\r\nsasl.password = {PASSWORD}\r\n\r\nacks=all\r\nclient.id=zone=a,tier=b\r\n"
    )
    flags = f"--brokers {each.broker.addresses['SASL_PLAINTEXT']} --kafka-properties-file client.properties"
    assert "no.such" in each.fail(2, f"{flags} --kafka-properties no.such=1")
    each.feed(30)
    daemon = each.start(f"{flags} --kafka-properties linger.ms=1,fetch.min.bytes=2 -v")
    wait_for(daemon, "reading partitions")
    [member] = each.broker.admin.describe_groups([each.group])[each.group]["members"]
    assert member["client_id"] == "zone=a,tier=b"
    assert PASSWORD not in each.finish(daemon)
    each.assert_exactly_once()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_limit_that_the_user_may_not_see_is_learnt(broker, workdir, client):
    with Pipeline(broker, client, 1, output={"max.message.bytes": "100000"}) as pipeline:
        assert "access to a topic is denied" in pipeline.fail(1, tenant(broker))
        security.allow_tenant(broker, pipeline.group)
        pipeline.feed(3000)
        pipeline.send(json.dumps({"x": 1, "y": 2, "note": "." * 150_000}))
        pipeline.feed(30)
        log = pipeline.run(f"{tenant(broker)} {pipeline.dead_letters()}")
        assert "(1 too_long)" in log
        pipeline.assert_exactly_once()


def test_a_state_topic_is_created_without_the_settings_that_the_broker_refuses(pipeline):
    fleet = Fleet(pipeline)
    fleet.add(patch={"cluster.SEGMENTS": {"segment.bytes": "1"}})
    found = pipeline.broker.admin.describe_configs([ConfigResource("TOPIC", fleet.topic)])["topic"][
        fleet.topic
    ]
    assert found.keys() == {"cleanup.policy", "delete.retention.ms"}


def test_replicas_work_with_few_rights_and_a_model_larger_than_a_message(broker, workdir):
    with Pipeline(broker, partitions=2) as pipeline:
        security.allow_tenant(broker, pipeline.group)
        fleet = Fleet(pipeline, clients=CLIENTS)
        fleet.flags += f" {tenant(broker)} --features v -k 200"
        assert "create it with 2 partitions and cleanup.policy=compact" in pipeline.fail(1, fleet.flags)
        broker.create(fleet.topic, 2, {"cleanup.policy": "compact"})
        fleet.add(2)
        for number, vector in enumerate(np.random.default_rng(0).normal(size=(400, 768)).round(6).tolist()):
            pipeline.send(json.dumps({"id": number, "p": number % 2, "v": vector}), number % 2)
            pipeline.fed += 1
        pipeline.flush()
        fleet.await_learnt(400)
        fleet.stop()
        fleet.add()
        fleet.await_learnt(400)
        assert pipeline.tally() == {"lost": 0, "repeated": 0, "disordered": 0}
        assert sum(len(message.value()) for message in pipeline.read(fleet.topic)) > 1_200_000  # the centres
