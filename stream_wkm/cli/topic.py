"""Labelling a Kafka topic."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict, replace

from stream_wkm.cli.drive import drive
from stream_wkm.cli.files import open_sink
from stream_wkm.formats.base import FormatOptions
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.service.job import Plan
from stream_wkm.service.settings import KAFKA, MODEL
from stream_wkm.transports.kafka.options import KafkaOptions


def label_topic(config: Config, plan: Plan, arguments: Namespace) -> None:
    from stream_wkm.transports.kafka.transport import open_transport

    for name in ("input", "output"):
        if config[name]:
            raise ConfigError(
                f"--brokers and the {name} file {config[name]} do not go together; use --{name}-topic"
            )
    if config["format"] == "csv":
        raise ConfigError(f"{config.origin('format')} is csv, but Kafka messages must be JSON")
    options = KafkaOptions(**config.given(KAFKA))
    if not (config["checkpoint"] or options.state_topic):
        raise ConfigError(
            "--brokers needs somewhere to keep the model; pass --checkpoint DIR or --state-topic TOPIC"
        )
    plan = replace(plan, options={**plan.options, "format": "jsonl"})
    settings = {setting.name: config[setting.name] for setting in MODEL} | asdict(
        FormatOptions(**plan.options)
    )
    with ExitStack() as stack:
        rejects = open_sink(stack, config, "rejects", arguments.stop)
        rejects.keep()
        transport = open_transport(
            options, rejects.write, arguments.stop, config["checkpoint_interval"], settings
        )
        drive(transport, config, plan, arguments, options.dead_letter_topic or rejects.name)
