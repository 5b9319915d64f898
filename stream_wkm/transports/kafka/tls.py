"""TLS settings, for the brokers and the services beside them."""

import ssl

from stream_wkm.core.params import ParamError
from stream_wkm.transports.kafka.options import KafkaOptions
from stream_wkm.transports.kafka.properties import read_text


def context(options: KafkaOptions, prefix: str) -> ssl.SSLContext:
    """Use the three files of the settings that begin with this prefix."""
    names = [f"{prefix}_{part}_file" for part in ("ca", "cert", "key")]
    authority, certificate, key = paths = [getattr(options, name) for name in names]
    for name, path in zip(names, paths, strict=True):
        if path:
            read_text(name, path)
    try:
        made = ssl.create_default_context(cafile=authority)
    except ssl.SSLError:
        raise ParamError(names[0], f"{authority} holds no PEM certificate") from None
    # Hand-made authorities often lack extensions that this flag demands, and that no Kafka client does.
    made.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        if certificate:
            made.load_cert_chain(certificate, key, options.properties.get("ssl.key.password", ""))
    except ssl.SSLError:
        problem = "and its key are not a PEM certificate with a matching private key"
        raise ParamError(
            names[1], f"{certificate} {problem}; an encrypted key needs the property ssl.key.password"
        ) from None
    return made


def for_brokers(options: KafkaOptions) -> ssl.SSLContext | None:
    if not options.encrypted:
        return None
    made = context(options, "tls")
    made.check_hostname = options.properties.get("ssl.endpoint.identification.algorithm") not in ("", "none")
    return made


def for_tokens(options: KafkaOptions) -> ssl.SSLContext:
    """The issuer may be public although the brokers' authority is private."""
    made = context(options, "tls")
    made.load_default_certs()
    return made
