"""Who may send events and see the live page."""

import base64
import hmac
import ipaddress
import re
import socket
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from stream_wkm.service.config import Config, ConfigError

_MAX_TOKEN = 4096  # bytes; a longer one would not fit in a header


class Denial(NamedTuple):
    status: int
    reason: str
    headers: Mapping[str, str] = {}


_FOREIGN = Denial(403, "requests from another site's pages are refused")


class Access:
    """With a token, whoever holds it. Without one, any program, but no page from another site.

    `host` is the loopback address that is served, if only the pages at that address are to be trusted.
    """

    def __init__(self, token: str | None = None, host: str | None = None) -> None:
        self.token, self.host = token, host

    def to_label(self, headers: Mapping[str, str]) -> Denial | None:
        # A browser names the page's origin in every POST.
        if "Origin" in headers and not (_same_origin(headers) and self._is_our_name(headers)):
            return _FOREIGN
        if self.token and not self._holds_token(headers, "bearer"):
            challenge = {"WWW-Authenticate": "Bearer"}
            return Denial(401, "send the token in the header `Authorization: Bearer TOKEN`", challenge)
        return None

    def to_page(self, headers: Mapping[str, str]) -> Denial | None:
        if self.host and (
            ("Origin" in headers and not _same_origin(headers)) or not self._is_our_name(headers)
        ):
            return _FOREIGN
        # A browser cannot be told to send a bearer token, but it can ask for a password.
        if self.token and not self._holds_token(headers, "bearer", "basic"):
            challenge = {"WWW-Authenticate": 'Basic realm="stream-wkm", charset="UTF-8"'}
            return Denial(401, "give the token as the password, with any user name", challenge)
        return None

    def _is_our_name(self, headers: Mapping[str, str]) -> bool:
        """Another site can point its own name at this machine, which gives its pages our origin."""
        if self.token or not self.host:
            return True
        try:
            name = urlsplit(f"//{headers.get('Host', 'localhost')}").hostname
            return name in ("localhost", self.host.lower()) or ipaddress.ip_address(name or "").is_loopback
        except ValueError:
            return False

    def _holds_token(self, headers: Mapping[str, str], *schemes: str) -> bool:
        scheme, _, rest = headers.get("Authorization", "").partition(" ")
        if scheme.lower() not in schemes or not self.token:
            return False
        offered = rest.strip().encode(errors="replace")
        if scheme.lower() == "basic":
            try:
                offered = base64.b64decode(offered).partition(b":")[2]
            except ValueError:
                return False
        return hmac.compare_digest(offered, self.token.encode())


def _same_origin(headers: Mapping[str, str]) -> bool:
    host = headers.get("Host", "").lower()
    return headers["Origin"].lower() in (f"http://{host}", f"https://{host}")


def read_access(config: Config, listening: bool) -> Access:
    if not listening and config["metrics_port"] is None:
        return Access()  # the settings may be a daemon's, whose token this user cannot read
    token, host = _read_token(config), config["listen"][0] if listening else None
    if host and not token and not _is_loopback(host):
        raise ConfigError(
            f"{config.origin('listen')} {host} is no loopback address, so it needs a token; pass "
            "--token-file FILE or set STREAM_WKM_TOKEN, or listen on 127.0.0.1"
        )
    return Access(token, host)


def _read_token(config: Config) -> str | None:
    token, path, origin = config["token"], config["token_file"], config.origin("token")
    if path:
        if token:
            raise ConfigError(f"{origin} and {config.origin('token_file')} both give a token; keep one")
        origin = f"{config.origin('token_file')} {path}"
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                token = file.read(_MAX_TOKEN + 1)
        except OSError as error:
            raise ConfigError(f"cannot read {origin}: {error.strerror}") from None
    if token is not None and not re.fullmatch(rf"[!-~]{{1,{_MAX_TOKEN}}}", token := token.strip()):
        raise ConfigError(
            f"{origin} must hold one word of ASCII, such as the output of `openssl rand -hex 32`"
        )
    return token


def _is_loopback(host: str) -> bool:
    """Whether only this machine can reach every address that `host` stands for."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        return False
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)
