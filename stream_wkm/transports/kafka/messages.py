"""From a batch's labelled events and rejects back to messages."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import orjson

from stream_wkm.formats.base import Batch, Reject
from stream_wkm.transports.kafka.client import Messages

#: Room for Kafka's framing of a message and its batch, and of each header.
FRAMING_BYTES, HEADER_FRAMING_BYTES = 128, 10
#: A reject's detail is cut to this many characters in its header.
LONGEST_DETAIL = 500


def input_partitions(batch: Batch) -> np.ndarray:
    """The input partition of each event."""
    partitions = batch.chunk.origin.partitions
    return np.fromiter(partitions, np.int64, len(partitions))[batch.lines]


def wire_sizes(messages: Messages) -> list[int]:
    return [len(value) + _envelope(messages, row) for row, value in enumerate(messages.values)]


def _envelope(messages: Messages, row: int) -> int:
    headers = messages.headers[row] or ()
    size = sum(len(name.encode()) + len(value or b"") + HEADER_FRAMING_BYTES for name, value in headers)
    return FRAMING_BYTES + len(messages.keys[row] or b"") + size


def gather(
    batch: Batch, source: Messages, events: list[bytes], targets: np.ndarray, room: int
) -> tuple[Messages, list[bytes], list[int]]:
    """Give, for each message to send, the input that it comes from, its value and its partition.

    Events that came in one message and have the same target leave in one, in their order, unless their
    labels have made it too long for the topic.
    """
    rows = batch.lines
    if not batch.wrappers and np.all(rows[1:] > rows[:-1]):
        return (
            source.take(rows.tolist()) if len(rows) < len(source.values) else source,
            events,
            targets.tolist(),
        )

    order = np.lexsort((targets, rows))
    events, rows, targets = [events[i] for i in order.tolist()], rows[order], targets[order]
    cuts = [0, *(np.flatnonzero(np.diff(rows) | np.diff(targets)) + 1).tolist(), len(rows)]
    values, firsts = [], []
    for start, end in pairwise(cuts):
        row = int(rows[start])
        for value in _joined(batch, row, events[start:end], room - _envelope(source, row)):
            values.append(value)
            firsts.append(start)
    return source.take(rows[firsts].tolist()), values, targets[firsts].tolist()


def _joined(batch: Batch, row: int, events: Sequence[bytes], room: int) -> Iterator[bytes]:
    value = batch.message(row, events)
    if len(value) <= room or len(events) == 1:
        yield value
    else:
        yield from _joined(batch, row, events[: len(events) // 2], room)
        yield from _joined(batch, row, events[len(events) // 2 :], room)


def with_label_headers(
    batch: Batch, source: Messages, labels: list[bytes], targets: np.ndarray, name: str
) -> tuple[Messages, list[int]]:
    """`labels` holds each event's label, or an object of its added fields, as JSON."""
    added = {text: _label_headers(text, name) for text in set(labels)}
    rows, firsts, inverse = np.unique(batch.lines, return_index=True, return_inverse=True)
    source = source.take(rows.tolist()) if len(rows) < len(source.values) else source
    headers = [[*(own or ())] for own in source.headers]
    for row, text in zip(inverse.tolist(), labels, strict=True):
        headers[row] += added[text]
    return source._replace(headers=headers), targets[firsts].tolist()


def _label_headers(text: bytes, name: str) -> list[tuple[str, bytes]]:
    added = orjson.loads(text)
    fields = added if isinstance(added, dict) else {name: added}
    return [
        (key, value.encode() if isinstance(value, str) else orjson.dumps(value))
        for key, value in fields.items()
    ]


def dead_letters(
    source: Messages, rejects: Sequence[Reject], topic: str, room: int, keyed: bool
) -> tuple[Messages, list[Reject]]:
    """Each reject from this topic as it came, so that it can be mended and sent again.

    One that does not fit is sent without its content, and is also returned.
    """
    source = source.take([reject.line for reject in rejects])
    names = [source.name(topic, row).encode() for row in range(len(rejects))]
    reasons = [
        [
            ("stream-wkm.position", name),
            ("stream-wkm.reason", reject.reason.encode()),
            ("stream-wkm.detail", reject.detail[:LONGEST_DETAIL].encode(errors="backslashreplace")),
        ]
        for name, reject in zip(names, rejects, strict=True)
    ]
    values = [bytes(reject.text) for reject in rejects]
    keys = [name if keyed and key is None else key for name, key in zip(names, source.keys, strict=True)]
    headers = [[*(own or ()), *reason] for own, reason in zip(source.headers, reasons, strict=True)]
    letters = source._replace(values=values, keys=keys, headers=headers)
    oversized = [row for row, size in enumerate(wire_sizes(letters)) if size > room]
    for row in oversized:
        headers[row] = [*reasons[row], ("stream-wkm.omitted", b"%d" % len(values[row]))]
        values[row], keys[row] = b"", names[row]
    return letters, [rejects[row] for row in oversized]
