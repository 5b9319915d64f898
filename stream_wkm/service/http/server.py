"""aiohttp in a thread of its own, with a bound on connections and on their idle time."""

import asyncio
import logging
import resource
import socket
import threading
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress

from aiohttp import web

log = logging.getLogger(__name__)

#: Seconds that a client may take to send a request's head or its body, or to take a part of the answer.
#: Longer spares clients from connecting again; shorter frees sooner what a stalled one holds.
IDLE_SECONDS = 30.0
#: Seconds that the last answers get to leave once the run is over.
CLOSING_SECONDS = 0.5
_ACCEPT_PAUSE = 0.1  # seconds, after the system had no descriptor or memory for a connection

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def connection_limit(most: int, share: float) -> int:
    """`most`, unless that is more than this share of the descriptors that the process may open."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return most if descriptors == resource.RLIM_INFINITY else min(most, int(share * descriptors))


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


def refusal(status: int, reason: str, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(status=status, text=f"{reason}\n", headers=headers)


@contextmanager
def running(listener: socket.socket, handler: Handler, limit: int, busy: Container[object]) -> Iterator[None]:
    """Serve meanwhile. At `limit` connections, a new one displaces the longest silent one not in `busy`."""
    loop = asyncio.new_event_loop()
    ending = asyncio.Event()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(_Server(handler, limit, busy).serve(listener, ending))

    thread = threading.Thread(target=serve, name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(ending.set)
        thread.join()


class _Server:
    def __init__(self, handler: Handler, limit: int, busy: Container[object]) -> None:
        self._handler, self._limit, self._busy = handler, limit, busy
        self._connections: dict[asyncio.Transport, None] = {}  # the longest silent first

    async def serve(self, listener: socket.socket, ending: asyncio.Event) -> None:
        # What aiohttp logs is the mistakes of clients, which they are told of, and which anyone can repeat.
        silent = logging.Logger("aiohttp")
        silent.disabled = True
        server = web.Server(self._handle, keepalive_timeout=IDLE_SECONDS, logger=silent, access_log=None)
        accepting = asyncio.create_task(self._accept(listener, server))
        await ending.wait()
        accepting.cancel()
        server.pre_shutdown()
        await server.shutdown(CLOSING_SECONDS)
        for connection in self._connections:
            connection.abort()

    async def _accept(self, listener: socket.socket, server: web.Server) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client, _ = await loop.sock_accept(listener)
            except OSError as error:
                log.debug("cannot accept a connection: %s", error)
                await asyncio.sleep(_ACCEPT_PAUSE)
                continue
            if len(self._connections) >= self._limit:
                self._make_room()
            with suppress(OSError):  # the client has gone already
                connection, _ = await loop.connect_accepted_socket(server, client)
                self._connections[connection] = None

    def _make_room(self) -> None:
        self._connections = {
            connection: None
            for connection in self._connections
            if not connection.is_closing() or connection.get_write_buffer_size()
        }
        if len(self._connections) >= self._limit:
            silent = next(connection for connection in self._connections if connection not in self._busy)
            del self._connections[silent]
            silent.abort()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if (connection := request.transport) in self._connections:
            self._connections[connection] = self._connections.pop(connection)
        try:
            return await self._handler(request)
        except ConnectionError, web.HTTPException:
            raise
        except Exception:
            log.exception("this is a bug in stream-wkm; please report it")
            raise
