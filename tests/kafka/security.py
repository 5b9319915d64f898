"""Certificates and users for the test broker's TLS and SASL listeners."""

import base64
import json
import subprocess
import time

from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

LISTENERS = ("SSL", "SASL_SSL", "SASL_PLAINTEXT")
USER, PASSWORD = "labeller", "correct-horse-7"
#: The one user to whom ACLs apply.
TENANT = "tenant"


def self_signed(folder, name, *more):
    """Make a certificate for 127.0.0.1, and return its file and that of its key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}".split()
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *request, *files, *more], check=True, capture_output=True)
    return certificate, key


def broker_settings(folder):
    """Write authority.pem, broker.pem, client.pem and their keys. The SSL listener demands the client's.

    The authority is made as people make one by hand, with no keyUsage, which strict checks demand.
    """
    authority, key = self_signed(folder, "authority")
    store = folder / "broker.store"
    store.write_text(
        "".join(p.read_text() for p in self_signed(folder, "broker", "-CA", authority, "-CAkey", key))
    )
    login = "org.apache.kafka.common.security"
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": store,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": self_signed(folder, "client")[0],
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": f"User:ANONYMOUS;User:{USER};User:CN=client",
    }
    for listener in ("listener.name.sasl_ssl", "listener.name.sasl_plaintext"):
        plain = (
            f'{login}.plain.PlainLoginModule required user_{USER}="{PASSWORD}" user_{TENANT}="{PASSWORD}";'
        )
        settings[f"{listener}.plain.sasl.jaas.config"] = plain
        bearer = (
            f'{login}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        )
        settings[f"{listener}.oauthbearer.sasl.jaas.config"] = bearer
        settings[f"{listener}.oauthbearer.connections.max.reauth.ms"] = 60_000  # or when the token expires
        for mechanism in ("scram-sha-256", "scram-sha-512"):
            settings[f"{listener}.{mechanism}.sasl.jaas.config"] = f"{login}.scram.ScramLoginModule required;"
    return settings


def token(life=3):
    """An unsigned token, which the test broker takes until it expires, and the time of that."""
    now = time.time()
    parts = [{"alg": "none"}, {"sub": USER, "iat": now - 1, "exp": now + life}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
    return ".".join([*encoded, ""]), now + life


def expired_token():
    return token(-0.5)[0]


def allow_tenant(broker, prefix):
    """Grant what the docs say is needed for the topics and group that begin with this, and no more."""
    grants = [
        (ACLOperation.READ, ResourceType.TOPIC, prefix),
        (ACLOperation.WRITE, ResourceType.TOPIC, prefix),
        (ACLOperation.READ, ResourceType.GROUP, prefix),
        (ACLOperation.WRITE, ResourceType.TRANSACTIONAL_ID, f"stream-wkm-{prefix}-"),
    ]
    broker.admin.create_acls(
        [
            ACL(
                f"User:{TENANT}",
                "*",
                operation,
                ACLPermissionType.ALLOW,
                ResourcePattern(kind, name, ACLResourcePatternType.PREFIXED),
            )
            for operation, kind, name in grants
        ]
    )


def add_scram_user(broker):
    for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
        broker.admin.alter_user_scram_credentials([UserScramCredentialUpsertion(USER, mechanism, PASSWORD)])
