"""Requests to the JSON services beside a broker: a schema registry, and an issuer of tokens."""

import base64
import http.client
import json
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Any, NamedTuple

from stream_wkm.transports.base import Interrupted, TransportError

ANSWER_SECONDS = 10.0
LONGEST_ANSWER = 16 << 20
_BUSY = (408, 429)


class Answer(NamedTuple):
    status: int
    body: Any  # None unless it is JSON


class Service(NamedTuple):
    """`name` and `tls_advice` are for messages. A service that is down or busy raises `Interrupted`."""

    name: str
    tls: ssl.SSLContext
    tls_advice: str
    credentials: tuple[str, str] | None

    def ask(self, url: str, body: bytes | None = None, headers: Mapping[str, str] = {}) -> Answer:
        request = urllib.request.Request(url, body, dict(headers))
        if self.credentials:  # which must not follow a redirect to another host
            secret = base64.b64encode(":".join(self.credentials).encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {secret}")
        try:
            answer = self._exchange(request)
        except (OSError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, ssl.SSLError) and "CERTIFICATE" in str(cause):
                raise TransportError(f"TLS with {self.name} fails ({cause}); {self.tls_advice}") from None
            raise Interrupted(f"cannot reach {self.name} ({cause})") from None
        if answer.status >= 500 or answer.status in _BUSY:
            raise Interrupted(f"{self.name} answers with status {answer.status}")
        return answer

    def _exchange(self, request: urllib.request.Request) -> Answer:
        try:
            response = urllib.request.urlopen(request, timeout=ANSWER_SECONDS, context=self.tls)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            data = response.read(LONGEST_ANSWER)
        try:
            return Answer(response.status, json.loads(data))
        except ValueError:
            return Answer(response.status, None)

    def __repr__(self) -> str:
        return self.name
