"""Legacy Streamable HTTP: sessions, a stream for what no call carries, and streams that can be resumed."""

from aiohttp import hdrs, web

from bridge.front.desk import Desk
from bridge.front.http.keeper import Keeper
from bridge.front.http.replays import Replays, asked_in, naming
from bridge.front.http.responses import refusal
from bridge.front.http.sessions import HttpSession, Sessions
from bridge.front.http.stream import Stream
from bridge.front.http.visit import Visit, last_event, request_id
from bridge.protocol import headers
from bridge.protocol.errors import INVALID_REQUEST, Interrupted, OverLimit, RpcError, Unreachable
from bridge.protocol.interfaces import Transport
from bridge.protocol.message import Malformed, Message, Parsed, write_error
from bridge.protocol.revisions import LEGACY, Feature
from bridge.timers import Ticker

_LISTENING = b"g"
"""Begins the name of a stream that GET opens."""
_PRIMING_SECONDS = 2
"""A call can be resumed only once it has an event id, and be refused with a status only until then."""


class Stateful:
    def __init__(self, desk: Desk, keeper: Keeper | None) -> None:
        self._desk, self._keeper, self._limits = desk, keeper, desk.limits
        self._sessions, self._replays = Sessions(desk, keeper, Transport.HTTP), Replays(desk.limits)
        self._priming: Ticker[Stream] = Ticker(min(_PRIMING_SECONDS, desk.limits.keepalive) / 2)

    async def get_or_delete(self, visit: Visit) -> web.StreamResponse:
        method, id = visit.request.method, visit.request.headers.get(headers.SESSION)
        if id is None or method not in (hdrs.METH_GET, hdrs.METH_DELETE):
            why = f"This is an MCP endpoint. It takes POST, and GET or DELETE with an {headers.SESSION}"
            raise RpcError(INVALID_REQUEST, why, status=405, headers=[(hdrs.ALLOW, "POST")])
        if not (session := self._session(visit, id)).last_saw(visit.caller):
            await self._sessions.admit(session, visit.caller)
        if method == hdrs.METH_GET:
            return await self._get(visit, session)
        self._sessions.end(session)
        return visit.empty(200)

    async def initialize(self, visit: Visit, message: Message) -> web.StreamResponse:
        session, stream = self._sessions.open(visit.caller), Stream(self._limits, streams=visit.takes_events)
        try:
            session.conversation.receive(message, visit.caller, stream)
            if stream.error is None:
                await self._sessions.share(session)
            await visit.first_news(stream)
            if stream.error is None:
                visit.headers.append((headers.SESSION, session.id))
            whole = visit.at_once(stream, (stream.error.status or 200) if stream.error else 200)
            return await visit.pump(stream) if whole is None else whole
        finally:
            if stream.error or not stream.done:
                self._sessions.end(session)

    def _session(self, visit: Visit, id: str) -> HttpSession:
        session = self._sessions.find(id)
        if names_a_newer_revision(visit):
            why = f"In a session, {headers.VERSION} must be one of {', '.join(LEGACY)}"
            raise RpcError(INVALID_REQUEST, why, status=400)
        return session

    async def post(self, visit: Visit, id: str, parsed: Parsed | list[Parsed]) -> web.StreamResponse:
        if not (session := self._session(visit, id)).last_saw(visit.caller):
            try:
                await self._sessions.admit(session, visit.caller)
            except Unreachable as error:
                if visit.id is None:
                    raise
                return refusal(error, visit.id, visit.headers, error.legacy_status())
        asks = visit.id is not None or (isinstance(parsed, list) and _has_a_request(parsed))
        stream, view = Stream(self._limits, streams=visit.takes_events and asks), session.conversation.session
        primed = view is not None and view.revision.has(Feature.EMPTY_EVENTS)
        stream.reader = visit.request.transport  # so that a question which waits for a call can ride this one
        session.conversation.receive(parsed, visit.caller, stream)
        try:
            await visit.first_news(stream, self._priming if primed else None)
        except BaseException:
            stream.streams = False  # the call goes on, but with no event id its client cannot come back
            raise
        finally:
            session.idle.touch()
        if (whole := visit.at_once(stream, _legacy_status(stream, stream.error) if stream.error else 200)) is not None:
            return whole
        if stream.done and not stream.backlog:  # cancelled, so an event id would bring its client back for nothing
            return await visit.pump(stream)
        stream.name = session.new_name() + (naming(visit.id) if self._keeper else b"")
        session.running[visit.caller.id, stream.name] = stream
        return await self._resumable(visit, session, stream, stream.prime() if primed else b"")

    async def _resumable(
        self, visit: Visit, session: HttpSession, stream: Stream, opening: bytes
    ) -> web.StreamResponse:
        caller = visit.caller.id

        def shelve(stream: Stream, written: bool = False) -> None:
            stream.on_done = stream.error = None  # they hold on to the session and the request
            session.running.pop((caller, stream.name), None)
            session.idle.touch()
            if stream.resumable:
                self._replays.keep((session.id, caller, stream.name), stream, written=written)

        written, stream.on_done = False, None
        try:
            response = await visit.pump(stream, opening)
            written = not (stream.backlog or visit.broken)
            return response
        finally:
            if stream.done:
                shelve(stream, written)
            else:
                stream.on_done, stream.streams = shelve, stream.resumable

    async def _get(self, visit: Visit, session: HttpSession) -> web.StreamResponse:
        await self._sessions.vouch(session, visit.caller)
        name, seen = last_event(visit)
        if seen is None or not name[:1].isdigit():
            return await self._listen(visit, session, name, seen)
        caller = visit.caller.id
        if (stream := session.running.get((caller, name)) or self._replays.get((session.id, caller, name))) is None:
            if (id := asked_in(name)) is None:
                raise RpcError(INVALID_REQUEST, "That stream has expired, or is not this caller's", status=400)
            lost = Interrupted("The stream of this call has expired, or ended with the replica that had it")
            (stream := Stream(self._limits)).finish(write_error(id, lost))
            return await visit.pump(stream)
        stream.rewind(seen)
        if stream.done and not stream.backlog:
            return visit.empty(204)  # which tells a client not to come back
        stream.attach(visit.request.transport)
        session.conversation.flush()
        return await self._resumable(visit, session, stream, b"")

    async def _listen(self, visit: Visit, session: HttpSession, name: bytes, seen: int | None) -> web.StreamResponse:
        stream, conversation = session.listening, session.conversation
        if stream is None or conversation.listener != visit.caller.id:  # one caller's events are not another's
            session.drop_listener()
            stream = Stream(self._limits, lossless=True, name=session.new_name(_LISTENING))
            session.listening = conversation.background = stream
            conversation.listener = visit.caller.id
        if seen is not None and name == stream.name:
            stream.rewind(seen)
        gap, stream.gap = stream.gap or (seen is not None and name != stream.name), False
        stream.attach(visit.request.transport)
        conversation.flush(after_a_gap=gap)
        try:
            return await visit.pump(stream)
        finally:
            session.idle.touch()

    def close(self) -> None:
        self._sessions.close()


def names_a_newer_revision(visit: Visit) -> bool:
    version = visit.request.headers.get(headers.VERSION)
    return version is not None and version not in LEGACY


def _has_a_request(batch: list[Parsed]) -> bool:
    return any(request_id(each) is not None for each in batch)


def _legacy_status(stream: Stream, error: RpcError) -> int:
    # With no response to hold the error, only the status can say that a message was not taken.
    if isinstance(error, Malformed) or (stream.response is None and isinstance(error, OverLimit)):
        return error.status or 400
    return error.legacy_status()
