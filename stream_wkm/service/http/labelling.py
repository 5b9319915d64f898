"""POST /label: who and how much is let in, and how the answer goes out."""

import asyncio
import io
import itertools
from collections import deque
from collections.abc import Iterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from stream_wkm.service.access import Access
from stream_wkm.service.http.server import IDLE_SECONDS, refusal
from stream_wkm.transports.bodies import Piece, pieces
from stream_wkm.transports.requests import RequestTransport, Unavailable

MAX_BODY = 16 * 2**20
#: All the bodies that are held at once. More lets more large requests wait, and takes that much memory.
MAX_HELD = 8 * MAX_BODY
#: Pieces of one request that are in the loop's hands. More keeps it fed; fewer lets others in sooner.
PIECES_AHEAD = 4
#: An answer up to this size is sent in one call. A larger one goes at the client's pace, and is timed.
SMALL_ANSWER = 2**15

_LINES, _ONE = "application/x-ndjson", "application/json"
_RETRY = {"Retry-After": "1"}


class _Refused(Exception):
    """Holds the arguments of `refusal`."""


class Labelling:
    def __init__(self, transport: RequestTransport, access: Access, most_requests: int) -> None:
        self._transport, self._access, self._most_requests = transport, access, most_requests
        #: The connections with a request under way, and the bytes set aside for the body of each.
        self.busy: dict[object, int] = {}
        self._held = 0

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.transport or request
        try:
            self._admit(request)
            self.busy[connection] = 0
            with self._transport.request() as number:
                body = await self._read(request, connection)
                response = await self._respond(request, body, number)
        except Unavailable as error:
            response = refusal(503, str(error), _RETRY)
        except _Refused as refused:
            response = refusal(*refused.args)
        finally:
            self._held -= self.busy.pop(connection, 0)
        self._transport.statuses[response.status] += 1
        return response

    def _admit(self, request: web.BaseRequest) -> None:
        if denial := self._access.to_label(request.headers):
            raise _Refused(*denial)
        if request.method != "POST":
            raise _Refused(405, "send events with POST", {"Allow": "POST"})
        if len(self.busy) >= self._most_requests:
            raise Unavailable(f"{self._most_requests} requests are under way, which is the limit")

    def _set_aside(self, connection: object, size: int) -> None:
        if size > MAX_BODY:
            raise _Refused(413, f"a body may be {MAX_BODY >> 20} MiB at most; send the events in several")
        more = size - self.busy[connection]
        if more > 0:
            if self._held + more > MAX_HELD:
                raise Unavailable(f"the bodies under way would pass the limit of {MAX_HELD >> 20} MiB")
            self._held += more
            self.busy[connection] = size

    async def _read(self, request: web.BaseRequest, connection: object) -> bytes:
        self._set_aside(connection, request.content_length or 0)
        # In one buffer of the stated size, a large body costs a third as much as when joined from parts.
        content, body = request.content, io.BytesIO(bytes(request.content_length or 0))
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0  # or aiohttp takes the answer as begun
        deadline = asyncio.get_running_loop().time() + IDLE_SECONDS
        try:
            while not content.at_eof():
                if not (part := content.read_nowait()):
                    async with asyncio.timeout_at(deadline):
                        part = await content.readany()
                # A chunked or compressed body states no true size.
                self._set_aside(connection, body.tell() + len(part))
                body.write(part)
        except TimeoutError:
            raise _Refused(408, f"the body did not arrive within {IDLE_SECONDS:g} s") from None
        except web.RequestPayloadError, HttpProcessingError:
            raise _Refused(400, "the body is cut short, or is not encoded as the headers say") from None
        body.truncate()
        return body.getvalue()

    async def _respond(self, request: web.BaseRequest, body: bytes, number: int) -> web.StreamResponse:
        waiting = pieces(body, number)
        first = next(waiting, None)
        if first is None:
            raise _Refused(400, "the body is empty; send one JSON event, or JSON Lines")
        answers = deque(map(self._transport.ask, [first, *itertools.islice(waiting, PIECES_AHEAD - 1)]))
        try:
            answer = await answers.popleft()
            kind = _ONE if len(first.ends) == 1 and not answers else _LINES
            if not answers and len(answer) <= SMALL_ANSWER:
                return web.Response(body=answer, content_type=kind)
            return await self._stream(request, kind, answer, answers, waiting)
        finally:
            for unwanted in answers:
                unwanted.cancel()

    async def _stream(
        self,
        request: web.BaseRequest,
        kind: str,
        answer: bytes | memoryview,
        answers: deque[asyncio.Future[bytes | memoryview]],
        waiting: Iterator[Piece],
    ) -> web.StreamResponse:
        """Label the rest only as fast as the client reads, so that a large answer is never held whole."""
        response = web.StreamResponse(headers={"Content-Type": kind})
        try:
            await response.prepare(request)
            while True:
                answers.extend(map(self._transport.ask, itertools.islice(waiting, 1)))
                async with asyncio.timeout(IDLE_SECONDS):
                    await response.write(answer)
                    if not answers:
                        await response.write_eof()
                        return response
                answer = await answers.popleft()
        except TimeoutError, Unavailable:
            # The status has gone out. Only a broken connection tells the client that the answer is not whole.
            if request.transport:
                request.transport.abort()
            raise ConnectionAbortedError from None
