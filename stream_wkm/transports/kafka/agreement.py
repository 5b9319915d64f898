"""The settings on which all replicas must agree. They are stored with the shared model."""

import json
from collections.abc import Mapping
from typing import Any

from stream_wkm.core.params import FIXED, ParamError, Params
from stream_wkm.transports.kafka.options import KafkaOptions

_ONLY_AT_THE_START = ("init", "seed")
_NEVER_RETUNED = (*FIXED, "features", "group")
_SHARED_OPTIONS = ("group", "input_topic", "output_topic", "dead_letter_topic", "partition_by", "label_in")


class Agreement:
    """This replica's side. Once admitted it follows the others' model settings, which a reload can change."""

    def __init__(self, options: KafkaOptions, params: Params, rest: Mapping[str, Any], resize: bool) -> None:
        model = comparable(params.as_dict())
        self.settings = model | comparable(
            {**rest, **{key: getattr(options, key) for key in _SHARED_OPTIONS}}
        )
        #: These settings are yet to replace the shared ones.
        self.retuning = options.retune
        self._topic, self._of_model = options.state_topic, [*model]
        self._resize = resize
        self._admitted = False

    @property
    def model_settings(self) -> dict[str, Any]:
        return {name: self.settings[name] for name in self._of_model}

    def differences(self, shared: Mapping[str, Any]) -> list[str]:
        """A setting that is newer than the shared model binds nobody yet."""
        return [name for name, ours in self.settings.items() if ours != shared.get(name, ours)]

    def check(self, shared: Mapping[str, Any]) -> None:
        for name in self.differences(shared):
            if self._admitted and name in self._of_model:
                continue
            if name in _NEVER_RETUNED:
                remedy = "use a new --state-topic and --group"
            elif name == "n_clusters":
                if isinstance(self.settings["shares"], dict) or (self.retuning and self._resize):
                    continue  # a roster speaks for itself
                remedy = "restart them all with --retune --resize"
            elif self.retuning:
                continue
            else:
                remedy = "restart them all with --retune"
            raise ParamError(
                name,
                f"is {_show(self.settings[name])}, but the replicas of state topic {self._topic} have "
                f"{_show(shared[name])}; give this one the same, or {remedy}",
            )

    def accept(self, shared: Mapping[str, Any]) -> None:
        """Work under these shared settings from now on."""
        self.check(shared)
        self.settings |= {name: shared[name] for name in self._of_model if name in shared}
        self._admitted, self.retuning = True, False

    def check_start(self, saved: Mapping[str, Any]) -> None:
        """A replica with an empty disk can inherit no setting, so the command must spell them all out."""
        for name, value in comparable(saved).items():
            if self.settings.get(name, value) != value and (name != "features" or value):
                raise ParamError(
                    name, f"is {_show(value)} in the start model; give every replica that setting"
                )


def comparable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """As they come back from JSON."""
    return json.loads(
        json.dumps({name: value for name, value in settings.items() if name not in _ONLY_AT_THE_START})
    )


def _show(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name}={share:g}" for name, share in value.items()]
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return "not set" if value in (None, "") else str(value)[:80]
