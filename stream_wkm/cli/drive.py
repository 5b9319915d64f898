"""What surrounds the loop, whatever the transport."""

import logging
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from stream_wkm.checkpoint import Folder
from stream_wkm.cli.files import report_rejects
from stream_wkm.cli.logs import counted
from stream_wkm.cli.reload import Reloader
from stream_wkm.service.access import Access, read_access
from stream_wkm.service.commits import Done
from stream_wkm.service.config import Config
from stream_wkm.service.follow import Follower
from stream_wkm.service.job import Plan
from stream_wkm.service.loop import Loop, Update
from stream_wkm.service.monitor import Monitor
from stream_wkm.transports.base import Sample, Transport

if TYPE_CHECKING:  # asyncio is slow to load
    from stream_wkm.transports.requests import RequestTransport

log = logging.getLogger(__name__)


def drive(
    transport: Transport,
    config: Config,
    plan: Plan,
    arguments: Namespace,
    rejects_place: str,
    requests: RequestTransport | None = None,
) -> Monitor:
    """Run the loop, with the servers and updates that the settings ask for. `requests` takes POST /label."""
    monitor, access = Monitor(config["name"]), read_access(config, listening=bool(requests))
    reloader = Reloader(config, arguments.reload, transport, access)
    follower = plan.start_from if isinstance(plan.start_from, Follower) else None
    updates: list[Update] = [reloader.update, follower.update] if follower else [reloader.update]

    def samples() -> Iterable[Sample]:
        yield Sample("committed_events_total", "Labelled events that a commit covers.", loop.done.events)
        for part in (transport, reloader, follower):
            yield from part.samples() if part else ()

    with ExitStack() as stack:
        folder = None
        if config["checkpoint"] and not plan.frozen:
            folder = stack.enter_context(closing(Folder(config["checkpoint"])))
        loop = Loop(transport, plan, folder, monitor, updates)
        if follower and requests and not follower.has_model():
            requests.unavailable = "there is no model yet"
        _serve(stack, config, monitor, samples, access, requests)
        if follower and not follower.wait(arguments.stop):
            return monitor
        # Requests are seen through to their answers, after which that transport ends its input.
        loop.run(threading.Event() if requests else arguments.stop)
    _report(loop.done, monitor, rejects_place)
    return monitor


def _serve(
    stack: ExitStack,
    config: Config,
    monitor: Monitor,
    samples: Callable[[], Iterable[Sample]],
    access: Access,
    requests: RequestTransport | None,
) -> None:
    if not requests and config["metrics_port"] is None:
        return
    from stream_wkm.service.http import serving

    if requests:
        host, port = config["listen"]
        stack.enter_context(serving(host, port, monitor, samples, access, requests))
    if (port := config["metrics_port"]) is not None and not (requests and port == config["listen"][1] != 0):
        stack.enter_context(serving(config["metrics_host"], port, monitor, samples, access))


def _report(done: Done, monitor: Monitor, rejects_place: str) -> None:
    if done.events and not monitor.output_closed:
        log.info("labelled %s in %.1f s", counted(done.events, "event"), time.time() - monitor.started)
    if done.taken_back:
        log.warning(
            "stopped with %s not committed; the next run goes on from the last commit",
            counted(done.taken_back, "event"),
        )
    report_rejects(done.rejects, rejects_place)
