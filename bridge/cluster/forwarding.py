"""Forwards an HTTP request to the replica that owns its state, and relays the response to the client.

`relay` runs on the replica that the client reached. `ForwardedRequestContext` is the other end, on the owner.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy

from bridge.cluster.messages import ForwardedRequest, ResponsePart
from bridge.cluster.pipes import NotDelivered, Pipe, PipeBroken, PipeClosed
from bridge.downstream.http.context import HttpRequestContext, last_event, request_id
from bridge.downstream.http.replays import request_id_in
from bridge.downstream.http.responses import error_response, json_response, whole_response
from bridge.downstream.http.uploads import Upload
from bridge.downstream.runtime import ServerRuntime
from bridge.net.bodies import WRITE_BYTES, write_in_pieces
from bridge.observability.request_id import HEADER as ID_HEADER
from bridge.observability.request_id import current as current_id
from bridge.observability.request_id import take_or_make
from bridge.observability.trace import tracer
from bridge.protocol.errors import OutcomeUnknown
from bridge.protocol.framing import write_event
from bridge.protocol.headers import EVENT_STREAM
from bridge.protocol.message import EDGE, write_error
from bridge.proxy.notices import Delivery

LOST = "The replica that had this request has stopped, or cannot be reached through the store"
_ANNOUNCED_ABOVE = 256 * 1024
"""A larger body is sent only once the owner has room for it in its budget."""


async def relay(
    pipe: Pipe, context: HttpRequestContext, runtime: ServerRuntime, path: str
) -> web.StreamResponse | None:
    """Send the request down the pipe and return the owner's response, or None if the request certainly did not run."""
    if refusal := context.refusal:
        return error_response(refusal, context.id, context.headers, context.refusal_status(refusal))
    request = context.request
    sent = context.body or b""
    announced = len(sent) if len(sent) > _ANNOUNCED_ABOVE else 0
    forwarded = ForwardedRequest(
        runtime.name,
        path,
        request.method,
        [(str(ID_HEADER), current_id.get()), *request.headers.items()],
        dict(request.query),
        request.query_string,
        context.caller,
        context.headers,
        context.whole and not announced,
        announced,
    )
    try:
        part, body = await _forward(pipe, forwarded, sent)
    except NotDelivered:
        return None
    except PipeBroken:
        # On HTTP+SSE, a JSON-RPC response cannot come in the body of the POST's response.
        if path != "/mcp" or not (failure := await _owed_errors(context, runtime)):
            raise OutcomeUnknown(LOST, status=502) from None
        return json_response(failure, 200, context.headers)
    if part.kind == "declined":
        return None
    if part.kind == "response":
        context.count_unsent(body)
        whole = whole_response(body, part.status, part.headers)
        if part.wants_receipt:
            with suppress(ConnectionError):
                await context.begin(whole)
                await whole.write_eof()
                await _acknowledge(pipe)
        return whole
    response = web.StreamResponse(status=part.status, headers=CIMultiDict(part.headers))
    with suppress(ConnectionError):
        await context.begin(response)
        await _relay_events(pipe, context, runtime, response)
    return response


async def _forward(pipe: Pipe, forwarded: ForwardedRequest, body: bytes) -> tuple[ResponsePart, bytes]:
    """Send a request with its body, and return the first part of the response."""
    if not forwarded.announced:
        await pipe.send(forwarded.encode_with(body))
        return await _next_part(pipe)
    try:
        await pipe.send(forwarded.encode_with(body[:EDGE] + body[-EDGE:]))
        part, response_body = await _next_part(pipe)
    except PipeBroken:  # nothing can have run without the body
        raise NotDelivered from None
    if part.kind != "continue":
        return part, response_body
    await pipe.send(body)
    return await _next_part(pipe)


async def _next_part(pipe: Pipe) -> tuple[ResponsePart, bytes]:
    part, body = ResponsePart.read(await pipe.receive())
    pipe.complete = part.is_last
    return part, body


async def _relay_events(
    pipe: Pipe, context: HttpRequestContext, runtime: ServerRuntime, response: web.StreamResponse
) -> None:
    """Copy the owner's event stream to the client, and acknowledge each part once it is written."""
    between_events = True
    try:
        while True:
            part, events = await _next_part(pipe)
            if part.kind == "end":
                await response.write_eof(events)
                if part.wants_receipt:
                    await _acknowledge(pipe)
                return
            await response.write(events)
            between_events = events.endswith(b"\n\n")
            await _acknowledge(pipe)
    except PipeClosed:  # the owner has disconnected the client
        _disconnect(context)
    except PipeBroken:
        if response.content_type == EVENT_STREAM and between_events:
            failure = await _owed_errors(context, runtime)
            await response.write_eof(failure and write_event(failure))
        else:  # half a message must not look complete
            _disconnect(context)


async def _acknowledge(pipe: Pipe) -> None:
    with suppress(NotDelivered, PipeBroken):  # the owner may have ended the stream meanwhile
        await pipe.send(b"")


def _disconnect(context: HttpRequestContext) -> None:
    if context.request.transport:
        context.request.transport.abort()


async def _owed_errors(context: HttpRequestContext, runtime: ServerRuntime) -> bytes:
    """Return an error response for each request that the client still waits for, or no bytes if there is none."""
    error = OutcomeUnknown(LOST)
    if context.request.method != hdrs.METH_POST:
        id = request_id_in(last_event(context)[0])
    elif isinstance(parsed := await context.read(runtime), list):
        errors = [write_error(id, error) for id in map(request_id, parsed) if id is not None]
        return b"[%s]" % b",".join(errors) if errors else b""
    else:
        id = context.id
    return b"" if id is None else write_error(id, error)


class _PipeTransport(asyncio.Transport):
    """Stands for the client's connection on the owner. Aborting it closes the pipe, which disconnects the client."""

    def __init__(self, pipe: Pipe) -> None:
        super().__init__()
        self._pipe = pipe

    def abort(self) -> None:
        self._pipe.close()


@dataclass(slots=True)
class _ForwardedHead:
    """The `RequestHead` of a forwarded request."""

    method: str
    headers: CIMultiDictProxy[str]
    query: dict[str, str]
    query_string: str
    transport: _PipeTransport


class _PipeEventStream(web.StreamResponse):
    """A streamed response that is written to a pipe instead of a socket."""

    def __init__(self, pipe: Pipe, headers: CIMultiDict[str], delivery: Delivery) -> None:
        super().__init__(headers=headers)
        self._pipe = pipe
        self._delivery = delivery

    async def write(self, data: Any) -> None:
        # Waiting for the receipt keeps a slow client's backlog in the `Stream`, where it is limited.
        await _send(self._pipe, ResponsePart("events", wants_receipt=True), data)

    async def write_eof(self, data: bytes = b"") -> None:
        await _send(self._pipe, ResponsePart("end", wants_receipt=self._delivery.has_notice), data)


@dataclass(slots=True)
class ForwardedBody:
    """The body of a forwarded request. It is fetched once, although a replaced server may read it too."""

    data: bytes
    whole: bool
    announced: int
    refused: Upload | None = None


class ForwardedRequestContext(HttpRequestContext):
    """The context of a request that another replica has forwarded. Its response goes back through the pipe."""

    __slots__ = ("_forwarded_body", "_has_begun", "_pipe", "delivery")

    def __init__(self, pipe: Pipe, forwarded: ForwardedRequest, body: ForwardedBody, runtime: ServerRuntime) -> None:
        headers = CIMultiDictProxy(CIMultiDict(forwarded.headers))
        head = _ForwardedHead(forwarded.method, headers, forwarded.query, forwarded.query_string, _PipeTransport(pipe))
        super().__init__(head, forwarded.caller, forwarded.response_headers, runtime)
        self._pipe = pipe
        self._has_begun = False
        self.delivery = Delivery()
        current_id.set(take_or_make(headers.get(ID_HEADER)))
        self._forwarded_body = body
        if tracer.on:
            tracer.learn(forwarded.headers)

    async def _read_body(self, limit: int) -> tuple[bytes, bool]:
        body = self._forwarded_body
        if body.refused:
            self._upload = body.refused
        elif body.announced and not body.whole:
            self._upload = Upload(self._runtime, self.caller.id)
            if await self._upload.reserve(body.data[:EDGE], body.announced):
                await _send(self._pipe, ResponsePart("continue"))
                body.data = await self._pipe.receive()
                body.whole = True
            else:
                body.refused = self._upload
        return body.data, body.whole

    async def begin(self, response: web.StreamResponse) -> None:
        await _send(self._pipe, ResponsePart("stream", response.status, list(response.headers.items())))
        self._has_begun = True

    @property
    def may_have_arrived(self) -> bool:
        """False if the response has not reached the client, which may close a stream that it has read."""
        return self._pipe.complete or (self._has_begun and self._pipe.ended is PipeClosed)

    def event_stream(self, headers: CIMultiDict[str]) -> web.StreamResponse:
        return _PipeEventStream(self._pipe, headers, self.delivery)

    async def finish(self, response: web.StreamResponse | None) -> None:
        """Send the response unless it was streamed. None tells the other replica that the request was declined."""
        if response is None:
            await _send(self._pipe, ResponsePart("declined"))
        elif isinstance(response, web.Response):
            body = response.body if isinstance(response.body, bytes) else b""
            if len(body) <= WRITE_BYTES:
                part = ResponsePart(
                    "response", response.status, list(response.headers.items()), self.delivery.has_notice
                )
                await _send(self._pipe, part, body)
                return
            # A large body stays here, where it is counted, and goes out as fast as the client reads it.
            response.headers[hdrs.CONTENT_LENGTH] = str(len(body))
            await self.begin(response)
            pieces = self.event_stream(CIMultiDict())
            await write_in_pieces(pieces.write, body)
            await pieces.write_eof()


async def _send(pipe: Pipe, part: ResponsePart, body: bytes = b"") -> None:
    try:
        await pipe.send(part.encode_with(body))
        if part.wants_receipt:
            await pipe.receive()
    except NotDelivered:
        raise PipeBroken from None
    pipe.complete = part.is_last
