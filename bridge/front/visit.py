"""One HTTP request that has passed the guard: its body, and the forms that its response can take."""

from collections.abc import Iterable

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from bridge.front.desk import Desk
from bridge.front.stream import Stream
from bridge.protocol.errors import INVALID_REQUEST, PARSE_ERROR, RpcError
from bridge.protocol.framing import COMMENT
from bridge.protocol.headers import EVENT_STREAM, JSON
from bridge.protocol.interfaces import Caller
from bridge.protocol.message import Id, Parsed, from_client, write_error
from bridge.timers import Ticker

_STREAM_HEADERS = {
    hdrs.CONTENT_TYPE: EVENT_STREAM,
    hdrs.CACHE_CONTROL: "no-cache, no-transform",
    "X-Accel-Buffering": "no",
}


def refusal(error: RpcError, id: Id | None = None, headers: Iterable[tuple[str, str]] = ()) -> web.Response:
    return _json(write_error(id, error), error.modern_status(), [*headers, *error.headers])


def _json(body: bytes, status: int, headers: list[tuple[str, str]]) -> web.Response:
    return web.Response(body=body, status=status, headers=CIMultiDict([(hdrs.CONTENT_TYPE, JSON), *headers]))


class Visit:
    __slots__ = ("_keepalive", "caller", "headers", "id", "request", "takes_events", "takes_json")

    def __init__(
        self, request: web.BaseRequest, caller: Caller, headers: list[tuple[str, str]], keepalive: Ticker[Stream]
    ) -> None:
        self.request, self.caller, self._keepalive = request, caller, keepalive
        self.headers = headers
        """Of the response, whatever form it takes."""
        self.id: Id | None = None
        """That of the request in the body, once it is known."""
        accept = request.headers.get(hdrs.ACCEPT, "*/*").lower()
        self.takes_events = EVENT_STREAM in accept or "*/*" in accept or "text/*" in accept
        self.takes_json = JSON in accept or "*/*" in accept or not self.takes_events

    async def read(self, desk: Desk) -> Parsed | list[Parsed]:
        request, limit = self.request, desk.limits.max_message_bytes
        # A web page can post any other type without asking first.
        if hdrs.ORIGIN in request.headers and request.content_type != JSON:
            raise RpcError(INVALID_REQUEST, f"Content-Type must be {JSON}", status=415)
        content = request.content
        if not content.is_eof():
            if (request.content_length or 0) > limit:
                raise desk.too_long()
            if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        parts, size = [], 0
        try:
            while not content.at_eof():
                parts.append(chunk := await content.readany())
                if (size := size + len(chunk)) > limit:
                    raise desk.too_long()
        except (HttpProcessingError, web.RequestPayloadError):
            raise RpcError(PARSE_ERROR, "The body does not match its length or encoding", status=400) from None
        parsed = from_client(b"".join(parts), desk.limits.max_depth)
        if not isinstance(parsed, list) and isinstance(parsed.id, int | str):
            self.id = parsed.id
        return parsed

    def empty(self, status: int) -> web.Response:
        return web.Response(status=status, headers=CIMultiDict(self.headers))

    async def first_news(self, stream: Stream) -> None:
        """The status is held back until then, so that a refusal can still have its own."""
        stream.reader = self.request.transport
        self._keepalive.add(stream)
        try:
            await stream.news()
        finally:
            stream.reader = None
            self._keepalive.members.discard(stream)

    def at_once(self, stream: Stream, status: int) -> web.Response | None:
        """The whole response, unless it takes an event stream."""
        if not stream.only_the_response or (status == 200 and stream.response and not self.takes_json):
            return None
        if stream.error:
            self.headers += stream.error.headers
            if stream.response is None and status != 200:
                return _json(write_error(None, stream.error), status, self.headers)
        return self.empty(202) if stream.response is None else _json(stream.response, status, self.headers)

    async def pump(self, stream: Stream, opening: bytes = b"") -> web.StreamResponse:
        """Write the stream's events until it ends, or another connection takes it over."""
        response = web.StreamResponse(headers=CIMultiDict([*_STREAM_HEADERS.items(), *self.headers]))
        stream.attach(transport := self.request.transport)
        self._keepalive.add(stream)
        try:
            await response.prepare(self.request)
            if opening:
                await response.write(opening)
            while stream.reader is transport:
                done, events = stream.done, stream.take()
                if done:
                    await response.write_eof(events)
                    break
                await response.write(events or COMMENT)
                await stream.news()
        except ConnectionError:
            pass
        finally:
            if stream.reader is transport:
                stream.reader = None
            if stream.reader is None:
                self._keepalive.members.discard(stream)
        return response
