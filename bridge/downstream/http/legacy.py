"""Streamable HTTP for legacy clients: sessions, resumable streams, and the standalone stream that GET opens."""

from functools import partial

from aiohttp import hdrs, web

from bridge.downstream.http.context import HttpRequestContext, last_event, request_id
from bridge.downstream.http.refusals import refuse
from bridge.downstream.http.replays import Replays, name_suffix_for, request_id_in
from bridge.downstream.http.responses import json_response
from bridge.downstream.http.sessionless import SessionlessClients
from bridge.downstream.http.sessions import HttpSession, HttpSessions, SessionStore, UnknownSession
from bridge.downstream.http.stream import Stream
from bridge.downstream.no_handshake import learn_about_server
from bridge.downstream.runtime import ServerRuntime
from bridge.protocol import headers, names
from bridge.protocol.errors import AUTH_STATUSES, INVALID_REQUEST, OutcomeUnknown, OverLimit, RpcError, Unreachable
from bridge.protocol.interfaces import Transport
from bridge.protocol.message import Malformed, Message, Parsed, write_error, write_result
from bridge.protocol.revisions import LEGACY, MODERN, Feature
from bridge.proxy.client_session import ClientSession
from bridge.proxy.notices import tells_of_loss

_STANDALONE_PREFIX = b"g"
"""The name of a standalone stream begins with this. The name of a call's stream begins with a digit."""
_PROCESS = "process:"
_PRIMING_SECONDS = 2
"""How long a silent call waits before it gets a priming event.

Only then can it be resumed, but from then on an error can no longer set the HTTP status.
"""


class LegacyStreamable:
    """Serves one server's legacy Streamable HTTP requests."""

    def __init__(self, runtime: ServerRuntime, store: SessionStore | None) -> None:
        self._runtime = runtime
        self._store = store
        self._limits = runtime.limits
        self.sessions = HttpSessions(runtime, store, Transport.HTTP)
        self._sessionless = SessionlessClients(runtime, self.sessions)
        self._replays = Replays(runtime.limits, runtime.budget)
        self._priming_seconds = min(_PRIMING_SECONDS, runtime.limits.keepalive)

    async def get_or_delete(self, context: HttpRequestContext) -> web.StreamResponse:
        method = context.request.method
        session = None
        if method in (hdrs.METH_GET, hdrs.METH_DELETE) and (id := context.request.headers.get(headers.SESSION)):
            session = self.session(context, id)
        return await self._get_or_delete(context, session)

    async def _get_or_delete(self, context: HttpRequestContext, session: HttpSession | None) -> web.StreamResponse:
        method = context.request.method
        if session is None and method == hdrs.METH_GET and self._needs_no_session and not names_modern(context):
            session = self._sessionless.find(context)
        if session is None:
            why = f"This is an MCP endpoint. It takes POST, and GET or DELETE with an {headers.SESSION}"
            raise RpcError(INVALID_REQUEST, why, status=405, headers=[(hdrs.ALLOW, "POST")])
        if method == hdrs.METH_GET:
            await self.sessions.admit(session, context.caller)
            return await self._get(context, session)
        if not session.has_credential_of(context.caller):
            await self.sessions.admit_credential(session, context.caller)
        self.sessions.end(session)
        return context.empty(200)

    async def initialize(self, context: HttpRequestContext, message: Message) -> web.StreamResponse:
        """Open a session, and end it again unless its handshake succeeds."""
        await self.sessions.prepare_to_open(context.caller)
        session = self.sessions.open(context.caller)
        stream = Stream(self._limits, takes_events=context.takes_events)
        try:
            session.connection.receive(message, context.caller, stream)
            if stream.error is None:
                await self.sessions.share(session)
            await context.wait_for_first_message(stream)
            if stream.error is None:
                context.headers.append((headers.SESSION, session.id))
                self._sessionless.offer(context, session)
                if client_session := session.connection.session:
                    self._runtime.last_handshake = client_session.reconnecting.server_description
            plain = context.plain_response(stream, (stream.error.status or 200) if stream.error else 200)
            return await context.write_events(stream) if plain is None else plain
        finally:
            if stream.error or not stream.done:
                self.sessions.end(session)

    def session(self, context: HttpRequestContext, id: str) -> HttpSession:
        """Return the session that a request names."""
        session = self.sessions.find(id)
        session.named = True
        if names_a_newer_revision(context) and self._runtime.server.has_sessions:
            why = f"In a session, {headers.VERSION} must be one of {', '.join(LEGACY)}"
            raise RpcError(INVALID_REQUEST, why, status=400)
        return session

    @property
    def _needs_no_session(self) -> bool:
        return self._runtime.translates_legacy or not self._runtime.server.has_sessions

    async def post_without_session(
        self, context: HttpRequestContext, parsed: Parsed | list[Parsed]
    ) -> web.StreamResponse:
        """Serve a POST that names no session, unless the server has sessions."""
        if session := self._sessionless.concerned(context, parsed):
            return await self.post(context, session, parsed)
        if isinstance(parsed, Malformed):
            raise parsed
        # The ping would otherwise wait with `initialize` for as long as the user takes to log in.
        may_wait_for_login = self._runtime.settings.logs_in and self._runtime.last_handshake is None
        if may_wait_for_login and context.id is not None and getattr(parsed, "method", None) == names.PING:
            return json_response(write_result(context.id, {}), 200, context.headers)
        try:
            await learn_about_server(self._runtime, context.caller)
        except Unreachable as error:
            return await refuse(self._runtime, context, error, 503)
        if not self._needs_no_session:
            why = f"No {headers.SESSION} header. Begin with initialize, or describe the client in _meta"
            raise RpcError(INVALID_REQUEST, why, status=400)
        await self.sessions.prepare_to_open(context.caller)
        async with self._sessionless.session(context) as session:
            return await self.post(context, session, parsed)

    async def in_unknown_session(self, context: HttpRequestContext, unknown: UnknownSession) -> web.StreamResponse:
        """Serve a request whose session has ended, if the legacy server has no sessions. Otherwise raise `unknown`."""
        if not await self.server_is_sessionless(context):
            raise unknown
        if context.request.method == hdrs.METH_POST:
            return await self.post_without_session(context, await context.read(self._runtime))
        return await self._get_or_delete(context, None)

    async def server_is_sessionless(self, context: HttpRequestContext) -> bool:
        """True for a legacy server that issues no session id. One that cannot be asked counts as having sessions."""
        if self._runtime.server.is_http:
            try:
                await learn_about_server(self._runtime, context.caller)
            except RpcError as error:
                if error.status in AUTH_STATUSES:
                    raise
        return not self._runtime.server.has_sessions

    async def post(
        self, context: HttpRequestContext, session: HttpSession, parsed: Parsed | list[Parsed]
    ) -> web.StreamResponse:
        """Serve a POST in a session. A call goes on if its connection drops, and its stream can be resumed."""
        if not session.is_ready_for(context.caller):
            try:
                await self.sessions.admit(session, context.caller)
            except (Unreachable, OverLimit) as error:
                if context.id is None:
                    raise
                return await refuse(self._runtime, context, error, error.legacy_status(), session.connection.client_key)
        has_request = context.id is not None or (isinstance(parsed, list) and _has_a_request(parsed))
        stream = Stream(self._limits, takes_events=context.takes_events and has_request)
        client_session = session.connection.session
        primed = client_session is not None and client_session.revision.has(Feature.EMPTY_EVENTS)
        # The stream counts as being read from now on, so that a queued question can be sent on it.
        stream.reader = context.request.transport
        session.connection.receive(parsed, context.caller, stream)
        try:
            await context.wait_for_first_message(stream, self._priming_seconds if primed else None)
        except BaseException:
            stream.allow_events(False)  # the call goes on, but its client has no event id to resume with
            stream.on_done = partial(_note_undelivered, session)
            _note_undelivered(session, stream)
            raise
        finally:
            session.idle.touch()
        status = _legacy_status(stream, stream.error) if stream.error else 200
        if (plain := context.plain_response(stream, status)) is not None:
            return plain
        # The call was cancelled, so an event id would only make the client reconnect for nothing.
        if stream.done and not stream.backlog:
            return await context.write_events(stream)
        stream.name = session.new_stream_name() + (name_suffix_for(context.id) if self._store else b"")
        session.running[context.caller.id, stream.name] = stream
        return await self._write_resumable(context, session, stream, stream.prime() if primed else b"")

    async def _write_resumable(
        self, context: HttpRequestContext, session: HttpSession, stream: Stream, opening: bytes
    ) -> web.StreamResponse:
        """Write a call's stream, and keep it for replay once the call has ended."""
        caller = context.caller.id

        def keep_for_replay(stream: Stream, written: bool = False) -> None:
            stream.on_done = None
            stream.error = None  # this and `on_done` would keep the request and the session in memory
            session.running.pop((caller, stream.name), None)
            session.idle.touch()
            if stream.resumable:
                self._replays.keep((session.id, caller, stream.name), stream, written=written)
            # A client may close its stream once it has the response, and so before the end is written.
            if stream.backlog or context.broken:
                _note_undelivered(session, stream)
            elif context.request.method == hdrs.METH_GET and (told := _told_of_loss(session, stream)):
                told.notice_resumed()

        written = False
        stream.on_done = None
        try:
            response = await context.write_events(stream, opening)
            written = not (stream.backlog or context.broken)
            return response
        finally:
            if stream.done:
                keep_for_replay(stream, written)
            else:
                stream.on_done = keep_for_replay
                stream.allow_events(stream.resumable)

    async def _get(self, context: HttpRequestContext, session: HttpSession) -> web.StreamResponse:
        """Resume the call's stream that `Last-Event-ID` names, or else open the standalone stream."""
        await self.sessions.verify_credential(session, context.caller)
        name, seen = last_event(context)
        if seen is None or not name[:1].isdigit():
            return await self._open_standalone_stream(context, session, name, seen)
        caller = context.caller.id
        if (stream := session.running.get((caller, name)) or self._replays.get((session.id, caller, name))) is None:
            if (id := request_id_in(name)) is None:
                raise RpcError(INVALID_REQUEST, "That stream has expired, or is not this caller's", status=400)
            lost = OutcomeUnknown("The stream of this call has expired, or ended with the replica that had it")
            stream = Stream(self._limits)
            stream.finish(write_error(id, lost))
            return await context.write_events(stream)
        stream.rewind(seen)
        if stream.done and not stream.backlog:
            return context.empty(204)  # this status tells the client not to reconnect
        stream.attach(context.request.transport)
        session.connection.flush()
        return await self._write_resumable(context, session, stream, b"")

    async def _open_standalone_stream(
        self, context: HttpRequestContext, session: HttpSession, name: bytes, seen: int | None
    ) -> web.StreamResponse:
        stream = session.standalone_stream
        connection = session.connection
        # One caller must not get the events that were meant for another.
        if stream is None or connection.stream_owner != context.caller.id:
            session.close_standalone_stream()
            stream = Stream(self._limits, lossless=True, name=session.new_stream_name(_STANDALONE_PREFIX))
            session.standalone_stream = stream
            connection.background = stream
            connection.stream_owner = context.caller.id
        # A process that holds the stream is the client. Other requests may come from any that knows the id.
        session.listed.connection = context.caller.connection if context.caller.connection.startswith(_PROCESS) else ""
        if seen is not None and name == stream.name:
            stream.rewind(seen)
        lost_events = stream.lost_events or (seen is not None and name != stream.name)
        stream.lost_events = False
        stream.attach(context.request.transport)
        connection.flush(after_loss=lost_events)
        try:
            return await context.write_events(stream)
        finally:
            session.idle.touch()

    def close_idle(self) -> None:
        self.sessions.close_idle(but=self._replays.sessions_with_unsent())

    def close(self) -> None:
        self.sessions.close()
        self._replays.clear()


def names_a_newer_revision(context: HttpRequestContext) -> bool:
    version = context.request.headers.get(headers.VERSION)
    return version is not None and version not in LEGACY


def names_modern(context: HttpRequestContext) -> bool:
    return context.request.headers.get(headers.VERSION) in MODERN


def _told_of_loss(session: HttpSession, stream: Stream) -> ClientSession | None:
    """Return the client's session if this stream's response has the notice of lost state."""
    return session.connection.session if tells_of_loss(stream.response) else None


def _note_undelivered(session: HttpSession, stream: Stream) -> None:
    if told := _told_of_loss(session, stream):
        told.notice_undelivered()


def _has_a_request(batch: list[Parsed]) -> bool:
    return any(request_id(each) is not None for each in batch)


def _legacy_status(stream: Stream, error: RpcError) -> int:
    # With no response to hold the error, only the status can say that a message was not taken.
    if isinstance(error, Malformed) or (stream.response is None and isinstance(error, OverLimit)):
        return error.status or 400
    return error.legacy_status()
