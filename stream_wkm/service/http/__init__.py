"""What a run serves over HTTP: the probes, /metrics, the live page and, with --listen, POST /label."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from stream_wkm.service.access import Access
from stream_wkm.service.http.labelling import Labelling
from stream_wkm.service.http.server import bind, connection_limit, refusal, running
from stream_wkm.service.live import live_json
from stream_wkm.service.metrics import RunCollector
from stream_wkm.service.monitor import Monitor
from stream_wkm.transports.base import Sample
from stream_wkm.transports.requests import RequestTransport

log = logging.getLogger(__name__)

#: The most connections to a port that labels, and to one that is only watched. Each takes a descriptor.
LABELLING_CONNECTIONS, WATCHING_CONNECTIONS = 512, 128

_KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:",
    "X-Content-Type-Options": "nosniff",
}


class _Site:
    def __init__(
        self,
        monitor: Monitor,
        samples: Callable[[], Iterable[Sample]],
        access: Access,
        labelling: Labelling | None,
    ) -> None:
        self._monitor, self._access, self._labelling = monitor, access, labelling
        self._registry = CollectorRegistry()
        self._registry.register(RunCollector(monitor, samples))
        ProcessCollector(registry=self._registry)
        self._page = {f"/{file.name}": file for file in (files("stream_wkm.service") / "page").iterdir()}
        self._page["/"] = self._page["/index.html"]

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path
        if path == "/label" and self._labelling:
            return await self._labelling.answer(request)
        if request.method not in ("GET", "HEAD"):
            remedy = "events go to /label" if self._labelling else "to label over HTTP, start with --listen"
            return refusal(405, f"this path can only be read; {remedy}", {"Allow": "GET, HEAD"})
        if path == "/healthz":
            return _found(b"ok\n")
        if path == "/readyz":
            return _found(b"ready\n") if self._monitor.ready else refusal(503, "not ready")
        if path == "/metrics":
            return _found(generate_latest(self._registry), CONTENT_TYPE_PLAIN_0_0_4)
        if path != "/live.json" and path not in self._page:
            return refusal(404, "not found; try /, /metrics, /healthz or /readyz")
        if denial := self._access.to_page(request.headers):
            return refusal(*denial)
        if path == "/live.json":
            return _found(live_json(self._monitor), "application/json")
        file = self._page[path]
        return _found(file.read_bytes(), f"{_KINDS[PurePath(file.name).suffix]}; charset=utf-8")


def _found(body: bytes, kind: str = "text/plain; charset=utf-8") -> web.Response:
    return web.Response(body=body, headers={"Content-Type": kind, **_HEADERS})


@contextmanager
def serving(
    host: str,
    port: int,
    monitor: Monitor,
    samples: Callable[[], Iterable[Sample]],
    access: Access | None = None,
    transport: RequestTransport | None = None,
) -> Iterator[str]:
    """Serve from another thread, and give the address. Port 0 takes any free one."""
    access = access or Access()
    # Together the two kinds of port leave over a third of the descriptors to checkpoints and Kafka.
    limit = (
        connection_limit(LABELLING_CONNECTIONS, 1 / 2)
        if transport
        else connection_limit(WATCHING_CONNECTIONS, 1 / 8)
    )
    # With fewer requests than connections, there is always an idle one to make room for a probe.
    labelling = Labelling(transport, access, limit // 2) if transport else None
    try:
        listener = bind(host, port)
    except OSError as error:
        flags = "--listen" if transport else "--metrics-port or --metrics-host"
        raise OSError(
            error.errno, f"cannot serve on {host} port {port}: {error.strerror}; choose another {flags}"
        ) from None
    site = _Site(monitor, samples, access, labelling)
    with listener, running(listener, site.answer, limit, labelling.busy if labelling else ()):
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        log.info("live page and metrics at %s%s", url, f"; POST events to {url}label" if transport else "")
        yield url
