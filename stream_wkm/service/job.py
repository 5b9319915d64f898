"""The model and format of one run, built from the user's settings and any checkpoint."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stream_wkm.checkpoint import Checkpoint, CheckpointError
from stream_wkm.core.labels import Labels
from stream_wkm.core.model import Model
from stream_wkm.core.params import FIXED, TUNABLE, ParamError, Params
from stream_wkm.formats.base import Batch, Format, FormatOptions, Output
from stream_wkm.formats.fields import listing
from stream_wkm.formats.reader import open_format

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What the user asked for. A setting left out comes from the checkpoint, or else takes its default."""

    params: Mapping[str, Any] = field(default_factory=dict)  # fields of Params
    options: Mapping[str, Any] = field(default_factory=dict)  # fields of FormatOptions
    start_from: Callable[[], Checkpoint] | None = None  # gives the model, if the transport recovers no model
    frozen: bool = False  # label without learning
    resize: bool = False  # n_clusters may differ from the model's
    clock: str | None = None  # "event" or "arrival"
    stamped: bool = False  # the transport gives each event a time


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
        if saved:
            self.model = self._retuned(saved.model)
            self.options = FormatOptions(**{**self._saved_fields(saved), **plan.options})
        else:
            self.model = Model(Params(**plan.params))
            self.options = FormatOptions(**plan.options)
        if plan.frozen:
            self.options = replace(self.options, weight=None)
        #: What a checkpoint records of the input, so that a later command need not repeat it.
        self.fields = {"features": self.options.features, "weight": self.options.weight}
        self.details = not {"distance", "margin"}.isdisjoint(self.options.extra_fields)
        self._features_checked = False

    def open(self, resume: dict[str, Any] | None = None) -> None:
        self._names = self.model.params.names
        self.format = open_format(self.options, self.model.params.names, resume, self.model.features)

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
                self.format.reject(
                    batch, [(row, "wrong_length", str(error)) for row in range(len(batch.points))]
                )
                return self.open()
        if faults := self.model.faults(batch.points, batch.weights, self.options.missing == "ignore"):
            self.format.reject(batch, faults)

    def predict(self, batch: Batch) -> Labels:
        """Label a vetted batch, which may be empty, and learn nothing."""
        if len(batch.points):
            return self.model.predict(batch.points, self.details)
        nothing = np.empty(0) if self.details else None
        return Labels(np.empty(0, np.int32), nothing, nothing)

    def render(self, batch: Batch, labels: Labels) -> Output:
        if (names := self.model.params.names) != self._names:
            self._names = names
            self.format.relabel(names)
        return self.format.render(batch, labels)

    def retune(self, plan: Plan, apply: Callable[[Any], None]) -> None:
        """Take on a new plan's model settings through `apply`, or raise ParamError and change nothing."""
        self.model.retune(Params(**{**self.model.params.as_dict(), **plan.params}))
        self.plan = plan

    def adopt(self, newer: Checkpoint) -> None:
        """Label from this model from now on."""
        if newer.model.features != self.model.features:
            raise CheckpointError(
                f"the newer model has features {listing(newer.model.features)}, but this run reads "
                f"{listing(self.model.features)}"
            )
        self.model = newer.model

    def _retuned(self, model: Model) -> Model:
        given, old = self.plan.params, model.params.as_dict()
        for name in FIXED:
            if given.get(name, old[name]) != old[name]:
                raise CheckpointError(
                    f"{self._source} {_conflict(name, old[name], given[name])} or use a new folder"
                )
        model.retune(Params(**{**old, **given}))
        log.info(
            "loaded %s: %d clusters, %s events learnt", self._source, old["n_clusters"], f"{model.events:,}"
        )
        for name, value in model.params.as_dict().items():
            if name in TUNABLE and value != old[name]:
                log.info("%s changes from %.80s to %.80s", name, old[name], value)
            elif (
                name in TUNABLE
                and name not in given
                and value != getattr(Params, name)
                and not self.plan.frozen
            ):
                log.info("%s stays %.80s, as in the checkpoint", name, value)
        return model

    def _saved_fields(self, saved: Checkpoint) -> dict[str, Any]:
        features, given = saved.fields.get("features"), self.plan.options.get("features")
        if features and given and list(given) != features:
            raise self._other_features(features, given)
        return {"features": tuple(features) if features else None, "weight": saved.fields.get("weight")}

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


def _conflict(name: str, saved: Any, given: Any) -> str:
    if name == "n_clusters":
        return f"has {saved} clusters but -k is {given}; pass -k {saved}"
    if name == "standardize":
        return f"was made {'with' if saved else 'without'} --standardize; do the same"
    return f"has {name} {saved} but --{name} is {given}; pass --{name} {saved}"
