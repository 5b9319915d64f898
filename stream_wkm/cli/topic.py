"""Labelling a Kafka topic."""

import logging
import threading
from argparse import Namespace
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from stream_wkm.cli.drive import drive
from stream_wkm.cli.files import open_sink
from stream_wkm.core.params import Params
from stream_wkm.formats.base import FormatOptions
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.service.job import Plan
from stream_wkm.service.settings import KAFKA
from stream_wkm.transports.base import Interrupted, Transport, TransportError
from stream_wkm.transports.kafka.agreement import Agreement
from stream_wkm.transports.kafka.options import KafkaOptions

if TYPE_CHECKING:  # the clients load only when they are needed
    from stream_wkm.transports.kafka.shared_models import SharedModels

log = logging.getLogger(__name__)


def label_topic(config: Config, plan: Plan, arguments: Namespace) -> None:
    from stream_wkm.transports.kafka.replicas import ReplicaTransport
    from stream_wkm.transports.kafka.transport import KafkaTransport

    options = _options(config)
    if plan.frozen and options.state_topic:
        options = _beside_replicas(options, shared_models(config, arguments.stop))
    fields = FormatOptions(**(given := {**plan.options, "format": "jsonl"}))
    plan = replace(plan, options=given | ({"labels_only": True} if options.label_in == "header" else {}))
    interval = config["checkpoint_interval"]
    if interval is None:
        interval = options.REPLICA_COMMIT_INTERVAL if options.state_topic else options.COMMIT_INTERVAL
    with ExitStack() as stack:
        rejects = open_sink(stack, config, "rejects", arguments.stop)
        rejects.keep()
        parts = (options, fields, rejects.write, arguments.stop, interval)
        transport: Transport
        if options.state_topic:
            rest = asdict(fields) | {"clock": plan.clock}
            transport = ReplicaTransport(*parts, Agreement(options, Params(**plan.params), rest, plan.resize))
        else:
            transport = KafkaTransport(*parts)
        drive(transport, config, plan, arguments, options.dead_letter_topic or rejects.name)


def shared_models(config: Config, stop: threading.Event) -> SharedModels:
    from stream_wkm.transports.kafka.shared_models import SharedModels

    return SharedModels(KafkaOptions.of(config.given(KAFKA)), stop)


def _beside_replicas(options: KafkaOptions, models: SharedModels) -> KafkaOptions:
    """The settings may be a replica's own, and `predict` must never join the replicas' group."""
    options.require("group")
    with closing(models), suppress(Interrupted, TransportError):  # the model may come from a folder instead
        models.newer()
    theirs, group = asdict(options) | models.settings, options.group
    if group == theirs["group"]:
        group += "-predict"
        log.info("reading as group %s, apart from the replicas", group)
    if (options.input_topic, options.output_topic) == (theirs["input_topic"], theirs["output_topic"]):
        log.warning("%s will hold each event twice if the replicas write there too", options.output_topic)
    return replace(options, group=group, state_topic=None, retune=False)


def _options(config: Config) -> KafkaOptions:
    for name in ("input", "output"):
        if config[name]:
            raise ConfigError(
                f"--brokers and the {name} file {config[name]} do not go together; use --{name}-topic"
            )
    if config["format"] == "csv":
        raise ConfigError(f"{config.origin('format')} is csv, but Kafka messages must be JSON")
    options = KafkaOptions.of(config.given(KAFKA))
    if options.label_in == "header" and config["labels_only"]:
        raise ConfigError(f"{config.origin('labels_only')} and --label-in header do not go together")
    if not (config["checkpoint"] or options.state_topic):
        raise ConfigError(
            "--brokers needs somewhere to keep the model; pass --checkpoint DIR or --state-topic TOPIC"
        )
    return options
