"""Labelling a file or standard input."""

import logging
import math
from argparse import Namespace
from contextlib import ExitStack

from stream_wkm.cli.drive import drive
from stream_wkm.cli.files import no_usable_event, open_files
from stream_wkm.cli.logs import counted, progress_bar
from stream_wkm.service.config import Config
from stream_wkm.service.job import Plan
from stream_wkm.service.settings import CHECKPOINT_INTERVAL, RESUMING
from stream_wkm.transports.base import TransportError
from stream_wkm.transports.streams import StreamTransport
from stream_wkm.transports.table_input import TableInput

log = logging.getLogger(__name__)


def label_stream(config: Config, plan: Plan, arguments: Namespace) -> None:
    interval = config.given(RESUMING).get("checkpoint_interval", CHECKPOINT_INTERVAL)
    with ExitStack() as stack:
        events, output, rejects = open_files(stack, config, arguments.stop)
        source = events.source
        if isinstance(events, TableInput):
            interval = math.inf  # each commit would have to close a table that is being written
        wanted = source.size is not None and not output.is_terminal()
        with progress_bar(source.name, wanted, total=source.size, unit="B", unit_scale=True) as show:
            transport = StreamTransport(
                events, output, rejects, _added(config), interval, lambda n: show(n, source.size)
            )
            monitor = drive(transport, config, plan, arguments, rejects.name)
        if output.abandoned:
            raise TransportError(
                f"stopped before the reader of {output.name} took the last events; they were not written"
            )
        if transport.finished and not transport.labelled:
            raise no_usable_event(source, monitor.rejects)
        if not source.replayable and not monitor.output_closed and (size := transport.unfinished()):
            log.warning("stopped %s into an event, which was not labelled", counted(size, "byte"))


def _added(config: Config) -> str:
    flags = [f"--label-field {config['label_field']}"]
    if config["extra_fields"]:
        flags.append(f"--extra-fields {','.join(config['extra_fields'])}")
    if config["top"]:
        flags.append(f"--top {config['top']}")
    if config["labels_only"]:
        flags.append("--labels-only")
    return " ".join(flags)
