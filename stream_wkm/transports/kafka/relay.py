"""What becomes of a message: a chunk for the format, and then a labelled message or a dead letter."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from stream_wkm.formats.base import NO_TIME, Batch, Chunk, FormatOptions, Output, Reject
from stream_wkm.transports.kafka import messages
from stream_wkm.transports.kafka.client import UNREADABLE, Messages
from stream_wkm.transports.kafka.options import KafkaOptions
from stream_wkm.transports.kafka.schemas.frames import Frames
from stream_wkm.transports.kafka.session import Session
from stream_wkm.transports.kafka.timestamps import Stamper
from stream_wkm.transports.rejects import reject_lines

_LATEST_MS = 253_402_300_800_000  # the year 10000


class Relay:
    """`fields` are the user's. With the label in a header, the format must write labels only."""

    def __init__(
        self, options: KafkaOptions, fields: FormatOptions, write_rejects: Callable[[bytes], None]
    ) -> None:
        self.tombstones = self.restamped = 0
        self._options, self._fields, self._write_rejects = options, fields, write_rejects
        self._stamper = Stamper(options.timestamps)
        self._frames = Frames(options, fields) if options.schema_registry else None

    def chunk(self, session: Session, polled: Messages) -> Chunk:
        """Messages that could not be passed on are refused here, so that the model never learns them."""
        if not all(polled.values):
            kept = [row for row, value in enumerate(polled.values) if value]
            self.tombstones += len(polled.values) - len(kept)
            polled = polled.take(kept)
        texts = list(polled.values)
        faults: dict[int, tuple[str, str]] = {}
        if self._frames:
            texts, faults = self._frames.decode(
                polled.values, partial(session.call, "ask the schema registry")
            )
        faults.update(self._unfit(session, polled))
        for row in faults:
            texts[row] = b""
        return Chunk.of(
            texts,
            locate=partial(polled.name, self._options.input_topic),
            origin=polled,
            times=_microseconds(polled),
            refused=[Reject(row, *faults[row], polled.values[row]) for row in sorted(faults)],
        )

    def _unfit(self, session: Session, polled: Messages) -> Iterator[tuple[int, tuple[str, str]]]:
        name = self._options.output_topic
        topic, limits = session.topics[name], session.limits
        if UNREADABLE in polled.headers:
            for row, headers in enumerate(polled.headers):
                if headers is UNREADABLE:
                    yield row, ("malformed", "the key of a header is not UTF-8, so no client can pass it on")
        if topic.compacted:
            for row, key in enumerate(polled.keys):
                if key is None:
                    yield row, ("missing", f"the message has no key, which compacted topic {name} demands")
        ceiling = limits.ceiling(topic)
        if limits.refused or max(map(len, polled.values), default=0) > ceiling:
            for row, value in enumerate(polled.values):
                place = polled.partitions[row], polled.offsets[row]
                if place in limits.refused or (len(value) > ceiling and self._indivisible(value)):
                    advice = "raise its max.message.bytes, or pass --compression"
                    yield (
                        row,
                        ("too_long", f"{len(value):,} bytes and a label are too many for {name}; {advice}"),
                    )

    def _indivisible(self, value: bytes) -> bool:
        """Whether the output is sure to be as long. That of many events can be split."""
        if self._fields.labels_only:
            return False
        several = b"\n" in value.strip() or value.lstrip().startswith(b"[") or b"FeatureCollection" in value
        return self._options.label_in == "header" or not several

    def send_labelled(self, session: Session, batch: Batch, ids: np.ndarray, output: Output) -> None:
        options, name = self._options, self._options.output_topic
        stamped = self._stamper.stamp(batch.chunk.origin, name, session.topics[name])
        keys = ids if options.partition_by == "cluster" else messages.input_partitions(batch)
        targets = keys % session.topics[name].partitions
        if options.label_in == "header":
            outgoing, partitions = messages.with_label_headers(
                batch, stamped, output.events(), targets, self._fields.label_field
            )
        else:
            inputs, values, partitions = messages.gather(
                batch, stamped, output.events(), targets, session.room(name)
            )
            if self._frames and not self._fields.labels_only:
                values = self._frames.encode(
                    inputs.values, values, partial(session.call, "register a schema")
                )
            outgoing = inputs._replace(values=values)
        session.send(name, outgoing, partitions)
        self._count_restamped(batch, stamped, batch.lines)

    def send_rejects(self, session: Session, batch: Batch) -> None:
        source: Messages = batch.chunk.origin
        rejects = batch.rejects
        if self._frames:  # the format saw only the JSON that was made from it
            rejects = [reject._replace(text=source.values[reject.line]) for reject in rejects]
        if name := self._options.dead_letter_topic:
            topic = session.topics[name]
            stamped = self._stamper.stamp(source, name, topic)
            self._count_restamped(batch, stamped, np.array([reject.line for reject in rejects]))
            letters, rejects = messages.dead_letters(
                stamped, rejects, self._options.input_topic, session.room(name), topic.compacted
            )
            session.send(name, letters, [partition % topic.partitions for partition in letters.partitions])
        if rejects:
            self._write_rejects(reject_lines(replace(batch, rejects=rejects)))

    def _count_restamped(self, batch: Batch, stamped: Messages, rows: np.ndarray) -> None:
        if stamped is not (source := batch.chunk.origin):
            changed = np.not_equal(stamped.timestamps, source.timestamps)
            self.restamped += int(changed[np.unique(rows)].sum())


def _microseconds(polled: Messages) -> np.ndarray:
    stamps = np.array(polled.timestamps, np.int64)
    return np.where((stamps >= 0) & (stamps < _LATEST_MS), 1000 * stamps, NO_TIME)
