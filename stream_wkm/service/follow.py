"""Keeping up with a learner: each newer model is loaded aside, and takes over between two batches."""

import logging
import threading
import time
from collections.abc import Hashable, Iterable
from typing import Protocol

from stream_wkm import checkpoint
from stream_wkm.checkpoint import Checkpoint, CheckpointError
from stream_wkm.service.job import Job
from stream_wkm.transports.base import Interrupted, Sample, TransportError

log = logging.getLogger(__name__)

#: Seconds between two looks. Fewer brings a model sooner, and costs more while there is none.
LOOK_SECONDS = 0.2
#: However large the model and frequent the checkpoints, loading takes at most this share of one core.
LOADING_SHARE = 0.1


class Models(Protocol):
    """Where a learner leaves its models."""

    def newer(self) -> Checkpoint | None:
        """Return the newest model, unless there is none or the last call returned it."""


class SavedModels:
    """The models of a checkpoint folder, or of a file that is replaced now and then."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._seen: Hashable = None

    def newer(self) -> Checkpoint | None:
        seen, self._seen = self._seen, checkpoint.stamp(self._path)
        return checkpoint.load(self._path) if self._seen and self._seen != seen else None


class Follower:
    """Called, it gives the newest model so far. `place` is what the log calls the source."""

    def __init__(self, models: Models, place: str) -> None:
        self._models, self._place = models, place
        self._newest: Checkpoint | None = None  # written by the thread alone
        self._offered: Checkpoint | None = None
        self._in_use: Checkpoint | None = None
        self._taken = 0
        self._problem = ""
        self._failure: Exception | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="follow", daemon=True)

    def has_model(self) -> bool:
        if not self._newest:
            self._look(first=True)
        return self._newest is not None

    def wait(self, stop: threading.Event) -> bool:
        """Wait for a first model, and go on looking for newer ones. Return False if stopped before."""
        if not self.has_model():
            log.info("waiting for a model in %s", self._place)
            while not self.has_model():
                if stop.wait(LOOK_SECONDS):
                    return False
        self._offered = self._in_use = self._newest
        self._thread.start()
        return True

    def __call__(self) -> Checkpoint:
        assert self._in_use
        return self._in_use

    def update(self, job: Job) -> bool:
        if self._failure:
            raise self._failure
        if (newest := self._newest) and newest is not self._offered:
            self._offered = newest
            try:
                job.adopt(newest)
            except CheckpointError as error:
                self._warn(f"{error}; going on with the model in use")
            else:
                self._in_use, self._taken = newest, self._taken + 1
                log.debug("took a newer model, of %s events", f"{newest.model.events:,}")
        return False

    def _watch(self) -> None:
        spent = 0.0
        try:
            while not self._closed.wait(max(LOOK_SECONDS, spent / LOADING_SHARE)):
                began = time.thread_time()
                self._look(first=False)
                spent = time.thread_time() - began
        except Exception as error:
            self._failure = error

    def _look(self, first: bool) -> None:
        """Once there is a model, the reader labels on with it through any trouble at the source."""
        try:
            found = self._models.newer()
        except (CheckpointError, TransportError, Interrupted) as error:
            if first and not isinstance(error, Interrupted):
                raise
            self._warn(f"cannot follow {self._place} for now: {error}")
        else:
            if found and found.model.events:
                self._newest = found

    def _warn(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def samples(self) -> Iterable[Sample]:
        yield Sample("followed_models_total", "Newer models taken over from the learner.", self._taken)
        if self._in_use and (saved_at := self._in_use.saved_at):
            age = max(0.0, time.time() - saved_at)
            yield Sample("model_age_seconds", "Time since the model in use was saved.", age)
