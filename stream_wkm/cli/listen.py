"""Labelling what is posted over HTTP."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace

from stream_wkm.cli.drive import drive
from stream_wkm.cli.files import open_sink
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.service.job import Plan
from stream_wkm.service.settings import CHECKPOINT_INTERVAL, RESUMING


def label_requests(config: Config, plan: Plan, arguments: Namespace) -> None:
    from stream_wkm.transports.requests import RequestTransport

    for name in ("input", "output"):
        if config[name]:
            raise ConfigError(
                f"{config.origin('listen')} and the {name} file {config[name]} do not go together; "
                "over HTTP, events come in requests and labels go out in the answers"
            )
    if config["format"] not in ("auto", "jsonl"):
        raise ConfigError(f"{config.origin('format')} is {config['format']}, but requests must be JSON")
    plan = replace(plan, options={**plan.options, "format": "jsonl"}, messages=True)
    interval = config.given(RESUMING).get("checkpoint_interval", CHECKPOINT_INTERVAL)
    with ExitStack() as stack:
        write_rejects = None
        if config["rejects"]:
            rejects = open_sink(stack, config, "rejects", arguments.stop)
            rejects.keep()
            write_rejects = rejects.write
        transport = RequestTransport(write_rejects, interval, arguments.stop)
        drive(transport, config, plan, arguments, config["rejects"] or "the answers", transport)
