"""Tokens for OAUTHBEARER, by client credentials or from a function that the user names."""

import pkgutil
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

from stream_wkm.core.params import ParamError
from stream_wkm.transports.base import Interrupted, TransportError
from stream_wkm.transports.kafka import tls
from stream_wkm.transports.kafka.options import KafkaOptions
from stream_wkm.transports.kafka.properties import pairs
from stream_wkm.transports.kafka.web import Service

#: The life of a token that comes with none, in seconds.
UNKNOWN_LIFE = 60.0
#: A token is shared for this part of its life. librdkafka asks again at 0.8, and must then get a new one.
REUSE = 0.5
_EARLIEST_IN_MILLISECONDS = 1e11


class Token(NamedTuple):
    value: str
    expires: float  # Unix time

    def __repr__(self) -> str:
        return "a token"


class Tokens:
    """One source for all connections, which may ask from any thread."""

    def __init__(self, options: KafkaOptions, secret: str | None) -> None:
        self.extensions = pairs("oauth_extensions", options.oauth_extensions)
        self._options, self._secret = options, secret or ""
        self._provider = _resolve(options.oauth_provider) if options.oauth_provider else None
        self._token, self._renew_at = Token("", 0), 0.0
        self._lock = threading.Lock()

    def current(self) -> Token:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                self._token = self._provided(self._provider) if self._provider else self._issued()
                self._renew_at = now + REUSE * (self._token.expires - now)
            return self._token

    def _provided(self, provider: Callable[[], Any]) -> Token:
        name = f"token provider {self._options.oauth_provider}"
        try:
            result = provider()
        except Exception as error:  # its text could hold a secret
            raise Interrupted(f"{name} raised {type(error).__name__}") from None
        match result:
            case str(value):
                return Token(value, time.time() + UNKNOWN_LIFE)
            case (str(value), int(expires) | float(expires)):
                return Token(value, expires / 1000 if expires > _EARLIEST_IN_MILLISECONDS else expires)
        raise TransportError(f"{name} must return a token, or a token and the Unix time at which it expires")

    def _issued(self) -> Token:
        options = self._options
        assert options.oauth_token_url
        issuer = Service(
            f"the token issuer at {options.oauth_token_url}",
            tls.for_tokens(options),
            "add the certificate of its authority to --tls-ca-file",
            (quote_plus(options.sasl_username or ""), quote_plus(self._secret)),
        )
        form = {"grant_type": "client_credentials"} | (
            {"scope": options.oauth_scope} if options.oauth_scope else {}
        )
        status, body = issuer.ask(options.oauth_token_url, urlencode(form).encode())
        if status != 200 or not isinstance(body, dict) or "access_token" not in body:
            raise TransportError(
                f"{issuer.name} gives client {options.sasl_username} no token (status {status}); "
                "check --oauth-token-url, --oauth-scope, --sasl-username and the password"
            )
        return Token(body["access_token"], time.time() + float(body.get("expires_in", UNKNOWN_LIFE)))


def _resolve(name: str) -> Callable[[], Any]:
    try:
        provider = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ParamError(
            "oauth_provider", f"cannot be loaded ({error}); name a MODULE:FUNCTION that is on PYTHONPATH"
        ) from None
    if not callable(provider):
        raise ParamError("oauth_provider", f"is {name}, which is not a function")
    return provider
