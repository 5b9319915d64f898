"""The run and predict commands: where the model comes from, and which transport carries the events."""

from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from stream_wkm import checkpoint
from stream_wkm.checkpoint import Checkpoint, CheckpointError
from stream_wkm.cli import topic
from stream_wkm.cli.listen import label_requests
from stream_wkm.cli.piped import label_stream
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.service.follow import Follower, Models, SavedModels
from stream_wkm.service.job import Plan
from stream_wkm.service.settings import FIELDS, KAFKA, MODEL
from stream_wkm.transports.base import Interrupted, TransportError


def run(config: Config, arguments: Namespace) -> None:
    start_from = partial(checkpoint.load, config["start_from"]) if config["start_from"] else None
    plan = Plan(
        config.given(MODEL), config.given(FIELDS), start_from, resize=config["resize"], clock=config["clock"]
    )
    if config["brokers"]:
        if config["listen"]:
            raise ConfigError(
                f"{config.origin('listen')} and {config.origin('brokers')} do not go together; "
                "a run takes its events from one source"
            )
        topic.label_topic(config, replace(plan, messages=True, stamped=True), arguments)
        return
    for name in config.given(KAFKA):
        if name.endswith(("topic", "group")) and config[name]:
            raise ConfigError(f"{config.origin(name)} needs --brokers")
    (label_requests if config["listen"] else label_stream)(config, plan, arguments)


def predict(config: Config, arguments: Namespace) -> None:
    label = _transport_of_predict(config)
    options = config.given(FIELDS)
    # A label needs no weight, so none is read unless the flags ask for it in the loads that are shown.
    if not (config.is_flag("weight") and (config["listen"] or config["metrics_port"] is not None)):
        options.pop("weight", None)
    with ExitStack() as stack:
        plan = Plan(options=options, start_from=_model(stack, config, arguments), frozen=True)
        label(config, plan, arguments)


def _transport_of_predict(config: Config) -> Callable[[Config, Plan, Namespace], None]:
    """The config file may be a daemon's, so what the command line names comes first."""
    if config.is_flag("listen") and config["listen"]:
        return label_requests
    # Only the flag counts: a daemon's config file alone must not send predict to its topics.
    if config.is_flag("brokers") and config["brokers"]:
        only_the_model = config["state_topic"] and (config["input"] or not config["input_topic"])
        if not only_the_model:
            return topic.label_topic
    return label_requests if config["listen"] and not config.is_flag("input") else label_stream


def _model(stack: ExitStack, config: Config, arguments: Namespace) -> Callable[[], Checkpoint]:
    path = config["checkpoint"]
    # A folder is read even beside a state topic, unless the flags ask for Kafka and not for the folder.
    prefers_topic = config.is_flag("brokers") and not config.is_flag("checkpoint")
    models: Models
    if config["state_topic"] and config["brokers"] and (prefers_topic or not path):
        models = stack.enter_context(closing(topic.shared_models(config, arguments.stop)))
        place = f"state topic {config['state_topic']}"
    elif not path:
        raise ConfigError("predict needs a model; pass --checkpoint DIR, or --brokers and --state-topic")
    elif config["follow"]:
        models, place = SavedModels(path), path
    else:
        return partial(checkpoint.load, path)
    if config["follow"]:
        return stack.enter_context(closing(Follower(models, place)))
    try:
        found = models.newer()
    except Interrupted as error:
        raise TransportError(f"cannot read the model from {place}: {error}") from None
    if not found:
        raise CheckpointError(f"{place} holds no model yet; start a replica first, or wait with --follow")
    return lambda: found
