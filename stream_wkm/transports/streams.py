"""The transport for standard streams and files."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_wkm.checkpoint import Checkpoint, CheckpointError, Folder
from stream_wkm.core.model import Model
from stream_wkm.formats.base import Batch, Chunk, Output
from stream_wkm.transports.base import Labeller, Sample, TransportError
from stream_wkm.transports.inputs import Input, Prefix
from stream_wkm.transports.rejects import reject_lines
from stream_wkm.transports.sink import Sink

if TYPE_CHECKING:
    from stream_wkm.transports.table_sink import TableSink

log = logging.getLogger(__name__)


class StreamTransport:
    """From an `Input` to a `Sink` or `TableSink`.

    From a file to a file, a checkpoint records the size and checksum of all that was read and written. A
    restart that finds the same bytes in both cuts the output back and reads on from there. In any other
    case it reads the input from its start, and never removes a whole line of output.
    """

    reads_ahead = True

    def __init__(
        self,
        input: Input,
        output: Sink | TableSink,
        rejects: Sink,
        added: str,
        interval: float,
        progress: Callable[[int], None],
    ) -> None:
        """`added` spells out the flags that shape each line of output, which one file must keep."""
        self._added = added
        self._input, self._source, self._output, self._rejects = input, input.source, output, rejects
        self.commits_behind = isinstance(output, Sink)
        self._interval, self._progress = interval, progress
        self._resumable = False
        self._position: dict[str, Any] = {}  # as recovered
        self._own: list[Sink | TableSink] = []  # the files that it proves to be ours
        self._written = Prefix()
        self._flushed: Prefix | None = None
        self._resume: dict[str, Any] | None = None
        self._due = float("inf")
        self._adding = False  # to the output of another input
        self._earlier: dict[str, Any] = {}  # the resume state of that input
        #: Whether any event of this input has a label, from this run or the one that it resumes.
        self.labelled = False
        self.finished = False

    def recover(self, folder: Folder | None) -> Checkpoint | None:
        if folder is None:
            return None
        saved = folder.newest()
        self._position = saved.position if saved else {}
        self._resumable = self._input.tracked = self._source.replayable and self._output.is_file
        sinks: dict[str, Sink | TableSink] = {"output": self._output, "rejects": self._rejects}
        files = {key: sink for key, sink in sinks.items() if sink.is_file}
        self._own = [sink for key, sink in files.items() if sink.track(self._position.get(key))]
        if self._output.is_file and self._output not in self._own and self._output.found:
            raise CheckpointError(
                f"{self._output.name} is not the output that checkpoint {folder.path} last wrote, so it was "
                "left alone; move it away or choose another --output"
            )
        if self._output in self._own and self._output.found and self._position["added"] != self._added:
            raise CheckpointError(
                f"{self._output.name} was written with {self._position['added']}, but this run has "
                f"{self._added}; give the same flags, or choose another --output"
            )
        if self._rejects.is_file and self._rejects not in self._own:
            self._rejects.keep_all()
        # A file's first checkpoint comes before its first line, or a crash would leave it with no owner.
        self._due = time.monotonic() + (0 if files else self._interval)
        return saved

    def start(self, model: Model) -> dict[str, Any] | None:
        self._model = model
        read = self._position.get("input")
        ours = self._resumable and self._output in self._own
        replay = bool(ours and read and self._input.begins_with(Prefix(**read)))
        for sink in self._own:
            sink.resume(replay)
        if replay and self._position["resume"]:
            self._resume, self.labelled = self._position["resume"], self._position["labelled"]
            self._written = self._input.skip(self._position["resume"]["offset"])
            self._input.unended = self._position["unended"]
            unit = "row" if self._position["resume"].get("format") == "rows" else "byte"
            log.info("resuming %s at %s %s", self._source.name, unit, f"{self._written.size:,}")
            return self._resume
        self._adding = self._output in self._own and self._output.found > 0 and not replay
        self._earlier = self._position.get("resume") or {}
        if self._position and model.events and self._source.replayable:
            log.info("reading %s from its start", self._source.name)
        return None

    def read(self) -> Chunk | None:
        return self._input.read()

    def retune(self, changes: Mapping[str, Any]) -> None:
        self._model.retune(changes)

    def labeller(self, batch: Batch) -> Labeller:
        return self._model

    def write(self, batch: Batch, ids: np.ndarray, output: Output) -> None:
        if self._adding and output.data and any("listed" in each for each in (batch.resume, self._earlier)):
            raise TransportError(
                f"{self._output.name} holds the events of another input, and a JSON document can neither be"
                " added to nor follow them; choose another --output"
            )
        if batch.rejects or batch.chunk.last:
            self._rejects.write(reject_lines(batch))
        self._output.send(output)
        self._written, self._resume, self.finished = batch.chunk.origin, batch.resume, batch.chunk.last
        self.labelled |= len(ids) > 0
        self._progress(self._source.consumed)

    def commit_due(self) -> bool:
        return self._written is not self._flushed and time.monotonic() >= self._due

    def flush(self, last: bool) -> dict[str, Any]:
        self._flushed, self._due = self._written, time.monotonic() + self._interval
        # If every event was rejected, the settings were probably wrong: the next run must not skip them.
        resumable = self._resumable and (self.labelled or not last)
        return {
            "source": self._source.name,
            "input": self._written._asdict() if resumable else None,
            "resume": self._resume if resumable else None,
            "labelled": self.labelled,
            "added": self._added,
            "unended": self._input.unended and self.finished,
            "output": self._output.mark(last),
            "rejects": self._rejects.mark(last),
        }

    def unfinished(self) -> int:
        """The bytes read of an event whose end never came."""
        return self._written.size - self._resume["offset"] if self._resume and not self._resumable else 0

    def sync(self) -> None:
        self._output.sync()
        self._rejects.sync()

    def commit(self, name: str | None) -> None:
        self._output.publish()

    def close(self) -> None:
        """The source and sinks belong to whoever opened them."""

    def samples(self) -> Iterable[Sample]:
        yield Sample("input_bytes_total", "Bytes read from the input, as stored.", self._source.consumed)
