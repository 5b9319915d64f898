"""Reading the replicas' shared model from outside. This joins no group, and writes nothing."""

import threading
from dataclasses import replace
from typing import Any

from stream_wkm.checkpoint import Checkpoint
from stream_wkm.core.model import Model
from stream_wkm.transports.base import Interrupted
from stream_wkm.transports.kafka.client import Login, choose_client
from stream_wkm.transports.kafka.limits import Limits
from stream_wkm.transports.kafka.options import KafkaOptions
from stream_wkm.transports.kafka.session import Session
from stream_wkm.transports.kafka.state_topic import MODEL, StateTopic

_FIELDS = ("features", "weight", "time", "time_format", "clock")


class SharedModels:
    def __init__(self, options: KafkaOptions, stop: threading.Event) -> None:
        options.require("state_topic")
        #: The replicas' settings, once a model has been read.
        self.settings: dict[str, Any] = {}
        # confluent-kafka wants a group's name even from a reader that never joins.
        self._options = replace(
            options, output_topic="", dead_letter_topic=None, group=options.group or "none"
        )
        self._name, self._stop = options.state_topic or "", stop
        self._session: Session | None = None
        self._merged_at: float | None = None

    def newer(self) -> Checkpoint | None:
        """The shared model, unless it is empty or was given before. An outage raises `Interrupted`."""
        try:
            changed = self._follow(self._session) if self._session else self._connect()
        except Interrupted:
            self.close()
            raise
        record = self._topic.get(MODEL) if changed else None
        if not record or record[0]["time"] == self._merged_at:
            return None
        header, arrays = record
        model = Model.restore(header["model"]["model"], arrays)
        self.settings, self._merged_at = header["settings"], header["time"]
        fields = {name: self.settings[name] for name in _FIELDS if self.settings.get(name)}
        return Checkpoint(model, {}, fields, header["time"]) if model.events else None

    def _connect(self) -> bool:
        options = self._options
        login = Login.read(options, "reader")
        self._session = Session(choose_client(options.kafka_client), login, self._stop, Limits(options))
        self._session.connect(only=self._name)
        self._topic = StateTopic(self._session, self._name)
        self._topic.restore(self._session.check, stable=True, model_only=True)
        return True

    def _follow(self, session: Session) -> bool:
        session.check()
        keys: set[str] = set()
        while more := self._topic.follow(0):
            keys |= more
        return MODEL in keys

    def close(self) -> None:
        if self._session:
            self._session.close()
            self._session = None
