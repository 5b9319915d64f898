"""The run and predict commands."""

from argparse import Namespace

from stream_wkm.cli.piped import label_stream
from stream_wkm.cli.topic import label_topic
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.service.job import Plan
from stream_wkm.service.settings import FIELDS, KAFKA, MODEL


def run(config: Config, arguments: Namespace) -> None:
    plan = Plan(config.given(MODEL), config.given(FIELDS), config["start_from"])
    if config["brokers"]:
        label_topic(config, plan, arguments)
        return
    for name in config.given(KAFKA):
        if name.endswith(("topic", "group")) and config[name]:
            raise ConfigError(f"{config.origin(name)} needs --brokers")
    label_stream(config, plan, arguments)


def predict(config: Config, arguments: Namespace) -> None:
    if not config["checkpoint"]:
        raise ConfigError("predict needs a model; pass --checkpoint DIR")
    plan = Plan(options=config.given(FIELDS), start_from=config["checkpoint"], frozen=True)
    # Only the flag counts: with a daemon's config file, predict would otherwise take over its group.
    (label_topic if arguments.brokers else label_stream)(config, plan, arguments)
