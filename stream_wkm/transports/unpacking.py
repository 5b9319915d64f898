"""Gzip and Zstandard data that arrives in pieces."""

import zlib
from collections.abc import Callable
from compression import zstd
from functools import partial
from typing import Any, Self

from stream_wkm.formats.base import InputError

_KINDS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "Zstandard", b"\x50\x2a\x4d\x18": "Zstandard"}
_LONG_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # as from zstd --long
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": partial(zlib.decompressobj, zlib.MAX_WBITS | 16),
    "Zstandard": partial(zstd.ZstdDecompressor, options=_LONG_WINDOW),
}


class Damaged(InputError):
    """Some of what was unpacked before this may be wrong."""


class Unpacker:
    """Files joined by cat hold several members, and zeros may pad them."""

    def __init__(self, kind: str, name: str) -> None:
        self.kind, self._name = kind, name
        self._member: Any = None  # the decompressor of the one under way
        self._pending = b""

    @staticmethod
    def may_start(head: bytes) -> bool:
        """Whether more bytes are needed to tell."""
        return any(magic != head and magic.startswith(head) for magic in _KINDS)

    @classmethod
    def of(cls, head: bytes, name: str) -> Self | None:
        return next((cls(kind, name) for magic, kind in _KINDS.items() if head.startswith(magic)), None)

    def feed(self, data: bytes) -> None:
        """No data means the end. Call this only once `take` gives nothing."""
        if not data and self._member:
            raise Damaged(
                f"{self._name} is cut short or damaged: its {self.kind} data ends early;"
                " copy or fetch it again"
            )
        self._pending += data

    def take(self, limit: int) -> bytes:
        while True:
            if self._member is None:
                self._pending = self._pending.lstrip(b"\0")
                if not self._pending:
                    return b""
                self._member = _DECOMPRESSORS[self.kind]()
            member = self._member
            try:
                data: bytes = member.decompress(self._pending, limit)
            except (zlib.error, zstd.ZstdError) as error:
                raise Damaged(
                    f"{self._name} holds damaged {self.kind} data ({error}); copy or fetch it again"
                ) from None
            # Zstandard keeps what it has not used yet, and zlib hands it back.
            self._pending = member.unused_data if member.eof else getattr(member, "unconsumed_tail", b"")
            if member.eof:
                self._member = None
            if data or not member.eof:
                return data
