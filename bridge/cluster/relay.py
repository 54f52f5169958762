"""The replica that a client reached: it hands the whole request to the owner, and the response back."""

from contextlib import suppress

from aiohttp import hdrs, web
from multidict import CIMultiDict

from bridge.cluster.errands import Errand, Part
from bridge.cluster.pipes import Broken, Closed, Pipe, Undelivered
from bridge.front.desk import Desk
from bridge.front.http.replays import asked_in
from bridge.front.http.responses import json_response
from bridge.front.http.visit import Visit, last_event, request_id
from bridge.protocol.errors import Interrupted
from bridge.protocol.framing import write_event
from bridge.protocol.message import write_error

LOST = "The replica that had this request has stopped, or cannot be reached through the store"


async def relay(pipe: Pipe, visit: Visit, desk: Desk, path: str) -> web.StreamResponse | None:
    """Gives None if the request certainly did not run."""
    request = visit.request
    errand = Errand(
        desk.name,
        path,
        request.method,
        list(request.headers.items()),
        dict(request.query),
        request.query_string,
        visit.caller,
        visit.headers,
        visit.whole,
    )
    try:
        await pipe.send(errand.before(visit.body or b""))
        part, body = await _next_part(pipe)
    except Undelivered:
        return None
    except Broken:
        # On HTTP+SSE the body of a post is no response.
        if path != "/mcp" or not (failure := await _failure(visit, desk)):
            raise Interrupted(LOST, status=503) from None
        return json_response(failure, 200, visit.headers)
    if part.kind == "declined":
        return None
    if part.kind == "response":
        return web.Response(body=body, status=part.status, headers=CIMultiDict(part.headers))
    response = web.StreamResponse(headers=CIMultiDict(part.headers))
    with suppress(ConnectionError):
        await visit.begin(response)
        await _pump(pipe, visit, desk, response)
    return response


async def _next_part(pipe: Pipe) -> tuple[Part, bytes]:
    part, body = Part.read(await pipe.receive())
    pipe.spent = part.is_last
    return part, body


async def _pump(pipe: Pipe, visit: Visit, desk: Desk, response: web.StreamResponse) -> None:
    try:
        while True:
            part, events = await _next_part(pipe)
            if part.kind == "end":
                await response.write_eof(events)
                return
            await response.write(events)
            with suppress(Undelivered, Broken):  # the end may have come meanwhile
                await pipe.send(b"")
    except Closed:  # the owner has cut the stream, as it would a connection of its own
        if visit.request.transport:
            visit.request.transport.abort()
    except Broken:
        failure = await _failure(visit, desk)
        await response.write_eof(failure and write_event(failure))


async def _failure(visit: Visit, desk: Desk) -> bytes:
    """The response that the client is still owed, if any."""
    error = Interrupted(LOST)
    if visit.request.method != hdrs.METH_POST:
        id = asked_in(last_event(visit)[0])
    elif isinstance(parsed := await visit.read(desk), list):
        errors = [write_error(id, error) for id in map(request_id, parsed) if id is not None]
        return b"[%s]" % b",".join(errors) if errors else b""
    else:
        id = visit.id
    return b"" if id is None else write_error(id, error)
