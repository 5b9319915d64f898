"""The transport for requests that wait for their answer, such as those of POST /label."""

import asyncio
import bisect
import itertools
import json
import math
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from stream_wkm.checkpoint import Checkpoint, Folder
from stream_wkm.core.model import Model
from stream_wkm.formats.base import Batch, Chunk, Output
from stream_wkm.transports.base import Labeller, Sample
from stream_wkm.transports.bodies import PIECE_BYTES, PIECE_LINES, Piece
from stream_wkm.transports.rejects import describe, reject_lines

PATIENCE = 0.1  # seconds of silence after which the loop gets its turn
#: Seconds that the requests under way get to finish once the run is asked to stop.
GRACE = 5.0
#: Bytes in a chunk from which parsing in a second thread gains more than handing over to it costs.
WORTH_A_THREAD = 2**17

Answer = asyncio.Future[bytes | memoryview]


class Unavailable(Exception):
    """The events cannot be taken now, and were not learnt. The message says why."""


class _Question(NamedTuple):
    piece: Piece
    answer: Answer


class RequestTransport:
    """A server's event loop calls `request` and `ask`. All that waits at a `read` becomes one chunk.

    An answer goes out before the checkpoint that covers it, so a crash forgets events that were answered.
    `stop` ends the input, once the requests under way have their answers.
    """

    reads_ahead = False
    commits_behind = True

    def __init__(
        self, write_rejects: Callable[[bytes], None] | None, interval: float, stop: threading.Event
    ) -> None:
        self._write_rejects, self._interval, self._stop = write_rejects, interval, stop
        #: How many requests the server has answered with each HTTP status.
        self.statuses = Counter({200: 0})
        #: Why requests are refused until `start`. With None, they wait for it.
        self.unavailable: str | None = None
        self._numbers = itertools.count(1)
        self._under_way = 0
        self._asked: list[_Question] = []  # in this turn of the event loop
        self._handed: queue.SimpleQueue[list[_Question]] = queue.SimpleQueue()
        self._waiting: deque[_Question] = deque()
        self._unsaved = False
        self._due = self._last_call = math.inf

    @contextmanager
    def request(self) -> Iterator[int]:
        """Give the next request's number. A stop waits for the request meanwhile."""
        self._under_way += 1
        try:
            if reason := "the daemon is stopping" if self._stop.is_set() else self.unavailable:
                raise Unavailable(reason)
            yield next(self._numbers)
        finally:
            self._under_way -= 1

    def ask(self, piece: Piece) -> Answer:
        """Queue a piece. Its answer has a line for each event. Cancelled in time, it is not labelled."""
        loop = asyncio.get_running_loop()
        if not self._asked:
            loop.call_soon(self._hand_over)
        self._asked.append(_Question(piece, loop.create_future()))
        return self._asked[-1].answer

    def _hand_over(self) -> None:
        """Requests that came together are labelled together, as a batch costs far more than an event."""
        self._handed.put(self._asked)
        self._asked = []

    def recover(self, folder: Folder | None) -> Checkpoint | None:
        self._due = time.monotonic() + self._interval if folder else math.inf
        return folder.newest() if folder else None

    def start(self, model: Model) -> None:
        self._model, self.unavailable = model, None

    def read(self) -> Chunk | None:
        if self._stop.is_set():
            self._last_call = min(self._last_call, time.monotonic() + GRACE)
            if not self._under_way or time.monotonic() > self._last_call:
                return _chunk([], last=True)
        try:
            while not self._waiting or not self._handed.empty():
                self._waiting += self._handed.get(timeout=PATIENCE)
        except queue.Empty:
            self.reads_ahead = False
            return None
        taken, size, lines = [], 0, 0
        while self._waiting and size < PIECE_BYTES and lines < PIECE_LINES:
            if not (question := self._waiting.popleft()).answer.cancelled():
                taken.append(question)
                size, lines = size + len(question.piece.data), lines + len(question.piece.ends)
        self.reads_ahead = size >= WORTH_A_THREAD
        return _chunk(taken, last=False)

    def labeller(self, batch: Batch) -> Labeller:
        return self._model

    def retune(self, changes: Mapping[str, Any]) -> None:
        self._model.retune(changes)

    def write(self, batch: Batch, ids: np.ndarray, output: Output) -> None:
        if batch.rejects and self._write_rejects:
            self._write_rejects(reject_lines(batch))
        questions, firsts = batch.chunk.origin
        if questions:
            answers = _answers(batch, output, questions, firsts)
            questions[0].answer.get_loop().call_soon_threadsafe(_deliver, questions, answers)
        self._unsaved |= len(ids) > 0

    def commit_due(self) -> bool:
        return self._unsaved and time.monotonic() >= self._due

    def flush(self, last: bool) -> dict[str, Any]:
        self._unsaved, self._due = False, time.monotonic() + self._interval
        return {"source": "HTTP", "requests": self.statuses[200]}

    def sync(self) -> None:
        """An answer is the client's to keep."""

    def commit(self, name: str | None) -> None:
        """The checkpoint itself is the commit."""

    def close(self) -> None:
        """The server belongs to whoever started it."""

    def samples(self) -> Iterable[Sample]:
        yield Sample("http_requests_in_flight", "Requests to /label that are under way.", self._under_way)
        for status, count in sorted(self.statuses.copy().items()):
            yield Sample(
                "http_requests_total", "Requests to /label, by status.", count, {"code": str(status)}
            )


def _chunk(questions: list[_Question], last: bool) -> Chunk:
    """Each line is a message, so an event's message tells whose it is, and its place among the rejects."""
    pieces = [question.piece for question in questions]
    firsts = list(itertools.accumulate([len(piece.ends) for piece in pieces], initial=0))

    def locate(message: int) -> str:
        which = bisect.bisect_right(firsts, message) - 1
        piece = pieces[which]
        return f"request {piece.request}, line {piece.first_line + message - firsts[which]}"

    data = b"".join([piece.data for piece in pieces])
    if len(pieces) == 1:  # as a large piece usually is
        ends = np.asarray(pieces[0].ends, np.int64)
    else:
        ends = (np.frombuffer(data, np.uint8) == ord("\n")).nonzero()[0] + 1
    return Chunk(data, ends, last=last, locate=locate, origin=(questions, firsts), answered=True)


def _answers(
    batch: Batch, output: Output, questions: list[_Question], firsts: list[int]
) -> list[bytes | memoryview]:
    """Cut the output where each question begins, and put each reject in its place."""
    data, starts = memoryview(output.data), np.concatenate(([0], output.ends))
    cuts = starts[batch.lines.searchsorted(firsts)].tolist()
    answers: list[bytes | memoryview] = [data[start:end] for start, end in itertools.pairwise(cuts)]
    if not batch.rejects:
        return answers
    places = starts[batch.lines.searchsorted([reject.line for reject in batch.rejects], "right")].tolist()
    for which, placed in itertools.groupby(
        zip(batch.rejects, places, strict=True), lambda pair: bisect.bisect_right(firsts, pair[0].line) - 1
    ):
        parts: list[bytes | memoryview] = []
        start, offset = cuts[which], questions[which].piece.first_line - firsts[which]
        for reject, place in placed:
            record = {"line": offset + reject.line} | describe(batch, reject)
            del record["position"]
            parts += data[start:place], json.dumps(record).encode() + b"\n"
            start = place
        answers[which] = b"".join([*parts, data[start : cuts[which + 1]]])
    return answers


def _deliver(questions: list[_Question], answers: list[bytes | memoryview]) -> None:
    for question, answer in zip(questions, answers, strict=True):
        if not question.answer.cancelled():
            question.answer.set_result(answer)
