"""What surrounds the loop, whatever the transport."""

import logging
import time
from argparse import Namespace
from contextlib import ExitStack, closing

from stream_wkm.checkpoint import Folder
from stream_wkm.cli.files import report_rejects
from stream_wkm.cli.logs import counted
from stream_wkm.service import loop
from stream_wkm.service.config import Config
from stream_wkm.service.job import Plan
from stream_wkm.service.monitor import Monitor
from stream_wkm.transports.base import Transport

log = logging.getLogger(__name__)


def drive(
    transport: Transport, config: Config, plan: Plan, arguments: Namespace, rejects_place: str
) -> Monitor:
    monitor = Monitor(config["name"])
    with ExitStack() as stack:
        folder = None
        if config["checkpoint"] and not plan.frozen:
            folder = stack.enter_context(closing(Folder(config["checkpoint"])))
        if config["metrics_port"] is not None:
            from stream_wkm.service.http import serving

            stack.enter_context(
                serving(config["metrics_host"], config["metrics_port"], monitor, transport.samples)
            )
        loop.run(transport, plan, folder, monitor, arguments.stop)
    if monitor.events and not monitor.output_closed:
        seconds = time.time() - monitor.started
        log.info("labelled %s in %.1f s", counted(monitor.events, "event"), seconds)
    report_rejects(monitor.rejects, rejects_place)
    return monitor
