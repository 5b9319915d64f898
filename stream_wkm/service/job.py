"""The model and format of one run, built from the user's settings and any checkpoint."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stream_wkm.checkpoint import Checkpoint, CheckpointError
from stream_wkm.core.labels import Labels
from stream_wkm.core.model import Model
from stream_wkm.core.params import ParamError, Params
from stream_wkm.formats.base import Batch, Chunk, Format, FormatOptions, Output
from stream_wkm.formats.fields import listing
from stream_wkm.formats.reader import open_format
from stream_wkm.service import retuning
from stream_wkm.transports.base import Labeller

log = logging.getLogger(__name__)

#: The options that a checkpoint records, so that a later command need not repeat them.
_KEPT = ("features", "weight", "time", "time_format")
#: The settings that can be durations.
_SPANS = ("window", "half_life")


@dataclass(frozen=True)
class Plan:
    """What the user asked for. A setting left out comes from the checkpoint, or else takes its default."""

    params: Mapping[str, Any] = field(default_factory=dict)  # fields of Params
    options: Mapping[str, Any] = field(default_factory=dict)  # fields of FormatOptions
    start_from: Callable[[], Checkpoint] | None = None  # gives the model, if the transport recovers none
    frozen: bool = False  # label without learning
    resize: bool = False  # n_clusters may differ from the model's
    clock: str | None = None  # "event" or "arrival"
    messages: bool = False  # events come in messages, each of which can be parsed alone
    stamped: bool = False  # and each has a time


class Job:
    format: Format

    def __init__(self, plan: Plan, recovered: Checkpoint | None = None) -> None:
        self.plan = plan
        saved = recovered if recovered and recovered.model.features else None
        if not saved and plan.start_from:
            saved = plan.start_from()
            if not saved.model.features:
                raise CheckpointError(f"checkpoint {saved.path} has learnt no event yet; run or fit it first")
        self._source = f"checkpoint {saved.path}" if saved and saved.path else "the shared model"
        self.model = self._retuned(saved.model) if saved else Model(Params(**plan.params))
        kept = saved.fields if saved else {}
        self.options = FormatOptions(**{**self._saved_options(kept), **plan.options})
        if plan.frozen:
            self.options = replace(self.options, weight=plan.options.get("weight"))
        # Naming a field takes a model off the arrival clock.
        clock = plan.clock or (None if plan.options.get("time") else kept.get("clock"))
        self._arrival = clock == "arrival"
        #: What a checkpoint records of the input.
        self.fields = {name: getattr(self.options, name) for name in _KEPT}
        if self._arrival:
            self.fields["clock"] = clock
        self._zone: str | None = None  # in which the format reads times, if it does
        self._features_checked = False
        self._parsing = threading.Lock()

    def read_times(self) -> None:
        """Before `open`, in a run that learns as it goes: read each event's time if the model needs it."""
        self._zone = self._zone_for(self.model.params)

    def open(self, resume: dict[str, Any] | None = None) -> None:
        self._names = self.model.names
        self.format = open_format(self.options, self._names, resume, self.model.features, self._zone)

    def parse(self, chunk: Chunk) -> tuple[Batch, Format]:
        """Also give the format that parsed it. This call alone may come from another thread."""
        with self._parsing:
            parser = self.format
            return parser.parse(chunk), parser

    def up_to_date(self, batch: Batch, parser: Format) -> Batch:
        """Parse messages again if their format has been replaced, as when new settings need their times."""
        if self._zone != self._zone_for(self.model.params):
            self.read_times()
            self.open()
        return batch if parser is self.format else self.parse(batch.chunk)[0]

    def vet(self, batch: Batch) -> None:
        """Move the events that the model cannot take to the batch's rejects."""
        if not len(batch.points):
            return
        if not self._features_checked:
            try:
                self._check_features()
            except ParamError as error:
                if not batch.chunk.answered:
                    raise
                # One sender's events do not suit the settings. The next sender's may, so start afresh.
                faults = [(row, "wrong_length", str(error)) for row in range(len(batch.points))]
                self.format.reject(batch, faults)
                return self.open()
        if faults := self.model.faults(batch.points, batch.weights, self.options.missing == "ignore"):
            self.format.reject(batch, faults)

    def learn(self, batch: Batch, labeller: Labeller) -> Labels:
        """Label and learn a vetted batch."""
        if self._arrival and self.model.params.timed:
            batch.times = np.full(len(batch.points), time.time_ns() // 1000)
        return labeller.learn(
            batch.points, batch.weights, self.options.details, batch.times, self.options.top
        )

    def predict(self, batch: Batch) -> Labels:
        """Label a vetted batch, which may be empty, and learn nothing."""
        if len(batch.points):
            return self.model.predict(batch.points, self.options.details, self.options.top)
        return Labels.blank(0, self.options.details, self.options.top)

    def render(self, batch: Batch, labels: Labels) -> Output:
        if (names := self.model.names) != self._names:
            self._names = names
            self.format.relabel(names)
        return self.format.render(batch, labels)

    def retune(self, plan: Plan, apply: Callable[[Mapping[str, Any]], None]) -> None:
        """Take on a new plan's model settings through `apply`, or raise ParamError and change nothing."""
        old, given = self.model.params, plan.params
        if name := retuning.conflict(old, given, plan.resize):
            remedy = (
                "; add `resize: true` to change that" if name == "n_clusters" else ", which cannot change"
            )
            raise ParamError(name, f"is {given[name]}, but the model has {getattr(old, name)}{remedy}")
        timing = {name: given.get(name, old.as_dict()[name]) for name in (*_SPANS, "time_zone")}
        if self._zone_for(Params(**timing)) != self._zone and not plan.messages:
            name = next(name for name in timing if timing[name] != old.as_dict()[name])
            raise ParamError(name, "changes how times are read, so for a file or a pipe it needs a restart")
        apply(given)
        self.plan = plan
        retuning.log_changes(old, self.model.params, given)

    def adopt(self, newer: Checkpoint) -> None:
        """Label from this model from now on."""
        if newer.model.features != self.model.features:
            raise CheckpointError(
                f"the newer model has features {listing(newer.model.features)}, but this run reads "
                f"{listing(self.model.features)}"
            )
        self.model = newer.model

    def _zone_for(self, params: Params) -> str | None:
        """The zone in which to read times for these settings, or None if none is to be read."""
        if self.plan.frozen or self._arrival or not params.timed:
            return None
        if not (self.options.time or self.plan.stamped):
            raise ParamError(
                next(name for name in _SPANS if isinstance(params.as_dict()[name], str)),
                "is a duration, which needs each event's time; name its field with --time, or pass "
                "--clock arrival",
            )
        return params.time_zone

    def _retuned(self, model: Model) -> Model:
        old, given = model.params, self.plan.params
        if name := retuning.conflict(old, given, self.plan.resize):
            raise CheckpointError(f"{self._source} {retuning.advice(name, old, given[name])}")
        log.info(
            "loaded %s: %d clusters, %s events learnt", self._source, old.n_clusters, f"{model.events:,}"
        )
        if not self.plan.frozen:
            model.retune(given)
            retuning.log_changes(old, model.params, given)
        return model

    def _saved_options(self, kept: Mapping[str, Any]) -> dict[str, Any]:
        features, given = kept.get("features"), self.plan.options.get("features")
        if features and given and list(given) != list(features):
            raise self._other_features(features, given)
        return {name: kept.get(name) for name in _KEPT} | {"features": tuple(features) if features else None}

    def _check_features(self) -> None:
        ours, theirs = self.model.features, list(self.format.features)
        # The columns of an array have only numbers, so they match any names.
        named = all(isinstance(name, str) for name in (*ours, *theirs))
        if not ours:
            self.model.add_features(theirs)
        elif len(ours) != len(theirs) or (named and ours != theirs):
            raise self._other_features(ours, theirs)
        self._features_checked = True

    def _other_features(self, ours: Sequence[Any], theirs: Sequence[Any]) -> CheckpointError:
        return CheckpointError(
            f"{self._source} has features {listing(ours)} but this run has {listing(theirs)}; "
            "give the same --features, in the same order, or use a new folder"
        )
