"""A large record of the state topic as a chain of changes, in pieces that any broker takes.

The first link is the record compressed, and each further one is compressed against the record before it, so
it costs about as much as has changed. A manifest lists how many pieces each link has.
"""

import json
import secrets
from collections.abc import Sequence
from compression import zstd
from itertools import accumulate, pairwise

_MAGIC = b"stream-wkm pieces 1\n"
#: A record up to this size is stored as it is.
SMALL_BYTES = 4096
#: A chain starts again once it has doubled in size, or has this many links. A start must undo them all.
MOST_LINKS = 200
_WINDOW_LOG_LIMIT = 30


def count(head: bytes | None) -> int:
    """How many pieces belong to this manifest. None belong to a plain record."""
    return sum(_manifest(head)[1]) if head and head.startswith(_MAGIC) else 0


def _manifest(head: bytes) -> tuple[str, list[int]]:
    name, links = json.loads(head.removeprefix(_MAGIC))
    return name, links


class Chain:
    """The links of one key, as far as they have been written or read here."""

    def __init__(self) -> None:
        self._restart("")

    def _restart(self, name: str) -> None:
        self._name, self._record = name, b""
        self._links: list[int] = []
        self._sizes: list[int] = []

    def write(self, record: bytes, room: int) -> tuple[bytes, dict[int, bytes]]:
        """Give the value for the record's own key, and the new pieces by number."""
        if len(record) <= min(SMALL_BYTES, room):
            return record, {}
        if not 0 < len(self._links) < MOST_LINKS or sum(self._sizes) > 2 * self._sizes[0]:
            self._restart(secrets.token_hex(8))
        options = {
            zstd.CompressionParameter.compression_level: 1,
            zstd.CompressionParameter.enable_long_distance_matching: 1,
            zstd.CompressionParameter.window_log: min(
                _WINDOW_LOG_LIMIT, max(20, (2 * len(record)).bit_length())
            ),
        }
        link = zstd.compress(record, options=options, zstd_dict=self._prefix())  # type: ignore[arg-type]
        pieces = dict(enumerate((link[at : at + room] for at in range(0, len(link), room)), sum(self._links)))
        self._record = record
        self._links.append(len(pieces))
        self._sizes.append(len(link))
        return _MAGIC + json.dumps([self._name, self._links], separators=(",", ":")).encode(), pieces

    def read(self, head: bytes, pieces: Sequence[bytes]) -> bytes:
        """Undo `write`. Only links that are new since the last call cost time."""
        if not pieces:
            return head
        name, links = _manifest(head)
        if name != self._name:
            self._restart(name)
        options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _WINDOW_LOG_LIMIT}
        for start, end in [*pairwise(accumulate(links, initial=0))][len(self._links) :]:
            self._record = zstd.decompress(b"".join(pieces[start:end]), self._prefix(), options)
            self._links.append(end - start)
        return self._record

    def _prefix(self) -> tuple[zstd.ZstdDict, int] | None:
        return zstd.ZstdDict(self._record, is_raw=True).as_prefix if self._record else None
