"""What a format takes and gives. This module does not load numba."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from stream_wkm.core.labels import Labels
from stream_wkm.times import NO_TIME as NO_TIME

if TYPE_CHECKING:
    from stream_wkm.formats.time_field import TimeField

MAX_EVENT_BYTES = 16 * 2**20
MAX_DEPTH = 128  # of arrays and objects in a JSON event
MAX_ROW_LINES = 1000  # of a CSV row with line breaks inside quotes
MAX_COLUMNS = 65_536
MAX_TITLE_LINES = 50  # above a CSV header

#: The values of `Reject.reason` that formats give.
REASONS = (
    *("malformed", "too_long", "too_deep", "wrong_length", "missing", "not_a_number", "not_a_time"),
    *("label_exists", "total"),
)
EXTRA_FIELDS = ("distance", "margin", "outlier", "position")

#: The label of each cluster number, or None where the number is vacant.
type Names = Sequence[str | int | None]
#: Why an event is rejected: the reason and the detail.
type Complaint = tuple[str, str]
#: What is wrong with some rows.
type Faults = dict[int, Complaint]


class InputError(Exception):
    """The input as a whole cannot be read with these settings. The message says why, and what to do."""


@dataclass(frozen=True)
class FormatOptions:
    """Which fields to read, and which to add."""

    features: tuple[str, ...] | None = None  # None suits bare arrays and CSV without a header only
    weight: str | None = None
    time: str | None = None  # a field; None takes the transport's own times
    time_format: str | None = None  # as for strptime, or a unit; None reads ISO 8601 and epoch numbers
    format: str = "auto"  # or "jsonl", "csv"
    encoding: str | None = None  # of a text file, if not UTF-8
    delimiter: str | None = None  # CSV; None reads it off the header
    decimal: str | None = None  # CSV; "." or ","; None reads it off the numbers
    header: bool | None = None  # CSV; None tells from the first row
    missing: str = "reject"  # or "ignore": the point gets NaN there, and is labelled from the rest
    label_field: str = "cluster"
    extra_fields: tuple[str, ...] = ()  # any of EXTRA_FIELDS
    top: int = 0  # how many of the best labels to add
    labels_only: bool = False

    @property
    def side_fields(self) -> list[str]:
        """The names that are read from each event beside its features."""
        return list(dict.fromkeys(filter(None, (self.weight, self.time))))

    @property
    def details(self) -> bool:
        """Whether `render` needs the details of `Labels`."""
        return any(extra != "position" for extra in self.extra_fields)

    @property
    def added_fields(self) -> list[str]:
        """The names that the output adds to each event."""
        extras = [*self.extra_fields, *["top"] * bool(self.top)]
        return [self.label_field, *(f"{self.label_field}_{extra}" for extra in extras)]

    @property
    def reserved_fields(self) -> list[str]:
        """The names that an event may not have, since the output would repeat them."""
        return [] if self.labels_only else self.added_fields


class Block(Protocol):
    """Some rows of a typed table."""

    named: bool  # its columns have names

    def __len__(self) -> int: ...

    def fields(self) -> dict[str, bool]:
        """Each field, and whether it is numeric."""

    def length(self, name: str) -> int | None:
        """Of the first vector in a field: 0 if it holds single values, or None if it has no vector here."""

    def numbers(self, name: str, length: int) -> tuple[np.ndarray, Faults]:
        """A row for each event, with NaN for a missing value."""

    def times(self, name: str, reader: TimeField) -> tuple[np.ndarray, Faults]: ...

    def text(self, row: int) -> bytes:
        """For the record of a reject."""


@dataclass
class Chunk:
    """What a transport received: a piece of a byte stream, messages from `Chunk.of`, or a block."""

    data: bytes
    ends: np.ndarray | None = None  # the offset past each message and the one byte that follows it
    last: bool = False  # the input ends here
    locate: Callable[[int], str] | None = None  # names message i, such as "events[3]@1042"
    origin: Any = None  # the transport's own record of where these bytes came from
    times: np.ndarray | None = None  # of each message: int64 microseconds since the Unix epoch, or NO_TIME
    answered: bool = False  # the sender hears of each reject, so no event here may stop the run
    refused: Sequence[Reject] = ()  # by the transport, which hands over each of these messages empty
    block: Block | None = None

    @staticmethod
    def of(messages: Sequence[bytes], **rest: Any) -> Chunk:
        """Messages, each of which may hold any bytes at all."""
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        return Chunk(b"\n".join([*messages, b""]), np.cumsum(sizes + 1), **rest)

    def message(self, index: int) -> bytes:
        assert self.ends is not None
        return self.data[self.ends[index - 1] if index else 0 : self.ends[index] - 1]


class Reject(NamedTuple):
    """An event that got no label."""

    line: int  # from 1, in `Batch.unit`; in a chunk of messages, the index of the message
    reason: str  # one of a few fixed words, fit for a metric label
    detail: str  # such as: field "lat" is "n/a", expected a number
    text: bytes  # the event as it came


@dataclass
class Batch:
    """The whole events of one chunk. Formats extend it with what they need to write them out again."""

    chunk: Chunk
    points: np.ndarray  # (n, d) floats, C order
    weights: np.ndarray | None  # (n,) float64; None means all 1
    lines: np.ndarray  # (n,) int64, as in `Reject.line`
    rejects: list[Reject] = field(default_factory=list)
    #: JSON values from which a new reader goes on after this batch. In a byte stream, "offset" is the
    #: number of input bytes accounted for so far.
    resume: dict[str, Any] = field(default_factory=dict)
    times: np.ndarray | None = None  # (n,) int64 microseconds since the Unix epoch, if the model needs them
    unit: str = "line"  # what `lines` count in a file: "line", "event" or "row"
    #: For each message that is a JSON array or a FeatureCollection, the text before and after its events.
    wrappers: dict[int, tuple[bytes, bytes]] = field(default_factory=dict)

    def keep(self, rows: np.ndarray) -> None:
        """Drop all events but these."""
        self.points, self.lines = self.points.take(rows, axis=0), self.lines[rows]
        self.weights = None if self.weights is None else self.weights[rows]
        self.times = None if self.times is None else self.times[rows]

    def drop(self, faults: Sequence[tuple[int, str, str]], text_of: Callable[[int], bytes]) -> None:
        """Move the events given as (row, reason, detail) to the rejects."""
        self.rejects += (Reject(int(self.lines[row]), why, how, text_of(row)) for row, why, how in faults)
        self.rejects.sort(key=lambda reject: reject.line)
        self.keep(np.delete(np.arange(len(self.lines)), [row for row, _, _ in faults]))

    def message(self, index: int, events: Sequence[bytes]) -> bytes:
        """Put labelled events from one message together, in the shape that they came in."""
        if index not in self.wrappers:
            return b"\n".join(events)
        head, tail = self.wrappers[index]
        return head + b",".join(events) + tail


class Labelled(NamedTuple):
    """All that it takes to write a block out again with its labels."""

    block: Block
    kept: np.ndarray  # the rows that have one
    lines: np.ndarray
    labels: Labels
    names: Names
    options: FormatOptions


class Output(NamedTuple):
    """Labelled events, each ending in a newline. Event i ends at `ends[i]`, and a header may come first."""

    data: bytes | memoryview
    ends: np.ndarray
    labelled: Labelled | None = None  # from a block, which has text only with `labels_only`

    def events(self) -> list[bytes]:
        """Each event from a chunk of messages, without its newline."""
        data = bytes(self.data)
        events = data.split(b"\n")[:-1]
        if len(events) == len(self.ends):
            return events
        return [data[start : end - 1] for start, end in pairwise([0, *self.ends.tolist()])]


class Format(Protocol):
    """A reader and writer for one input. `parse` may run in another thread, ahead of the other calls."""

    @property
    def features(self) -> Sequence[str | int]:
        """The name of each column of `Batch.points`. Empty until the header or the first usable event."""

    def parse(self, chunk: Chunk) -> Batch:
        """Account for every whole event so far, as a point or a reject, and keep any unfinished one."""

    def reject(self, batch: Batch, faults: Sequence[tuple[int, str, str]]) -> None:
        """Move the events given as (row, reason, detail) from the batch's points to its rejects."""

    def render(self, batch: Batch, labels: Labels) -> Output:
        """Add each event's label, and any extra fields. Every batch comes here once, in order."""

    def relabel(self, names: Names) -> None:
        """Use these labels from the next `render` on."""
