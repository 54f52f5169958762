"""HTTP+SSE, the transport of 2024-11-05: the client POSTs its messages, and reads all others from one event stream."""

import asyncio

from aiohttp import hdrs, web

from bridge.downstream.http.context import HttpRequestContext
from bridge.downstream.http.sessions import CHALLENGE_SECONDS, HttpSessions, SessionStore
from bridge.downstream.http.stream import Stream
from bridge.downstream.runtime import ServerRuntime
from bridge.downstream.writers import DelegatingWriter
from bridge.protocol import names
from bridge.protocol.errors import AUTH_STATUSES, INVALID_REQUEST, RpcError
from bridge.protocol.framing import write_event
from bridge.protocol.interfaces import Transport
from bridge.protocol.message import Malformed, Message


class _SharedStreamWriter(DelegatingWriter):
    """Writes the messages of every request to the session's one event stream."""

    refused = False
    """True if the server refused the credential. An event cannot carry that status, so the next POST checks again."""

    def finish(self, response: bytes | None, error: RpcError | None = None) -> None:
        if error and error.status in AUTH_STATUSES:
            self.refused = True
        if response is not None:
            self.send(response)


class _HandshakeWriter(_SharedStreamWriter):
    """The writer for `initialize`. It hands a 401 or 403 to the waiting POST, since a login begins with that status."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._ended: asyncio.Future[RpcError | None] = asyncio.get_running_loop().create_future()

    def finish(self, response: bytes | None, error: RpcError | None = None) -> None:
        challenge = error if error and error.status in AUTH_STATUSES and not self._ended.done() else None
        if challenge is None:
            super().finish(response, error)
        if not self._ended.done():
            self._ended.set_result(challenge)

    async def raise_any_challenge(self) -> None:
        try:
            await asyncio.wait([self._ended], timeout=CHALLENGE_SECONDS)
            if self._ended.done() and (challenge := self._ended.result()):
                raise challenge
        finally:
            self._ended.cancel()


class SseTransport:
    """Serves one server's HTTP+SSE endpoints."""

    def __init__(self, runtime: ServerRuntime, replicas: SessionStore | None, post_address: str) -> None:
        self._runtime = runtime
        self.sessions = HttpSessions(runtime, replicas, Transport.SSE)
        self._post_address = post_address

    async def stream(self, context: HttpRequestContext) -> web.StreamResponse:
        """Open a session and write its event stream. The session ends when the stream does."""
        _require(context, hdrs.METH_GET)
        if challenge := await self.sessions.challenge_to(context.caller):
            raise challenge  # many clients begin a login only when the stream itself is refused
        await self.sessions.prepare_to_open(context.caller)
        self._runtime.check_open()
        session = self.sessions.open(context.caller)
        stream = Stream(self._runtime.limits, lossless=True)
        session.standalone_stream = stream
        session.connection.background = _SharedStreamWriter(stream)
        await self.sessions.share(session)
        try:
            address = f"{self._post_address}?session_id={session.id}"
            return await context.write_events(stream, write_event(address.encode(), name=b"endpoint"))
        finally:
            self.sessions.end(session)

    async def post(self, context: HttpRequestContext) -> web.StreamResponse:
        """Accept one of the client's messages with 202. Its response follows on the event stream."""
        _require(context, hdrs.METH_POST)
        id = context.request.query.get("session_id", "")
        session = self.sessions.find(id)
        stream = session.standalone_stream
        writer = session.connection.background
        assert stream and isinstance(writer, _SharedStreamWriter)
        if not session.has_credential_of(context.caller):
            await self.sessions.admit(session, context.caller)
        elif writer.refused:
            await self.sessions.verify_credential(session, context.caller, afresh=True)
        writer.refused = False
        # Responses cannot be dropped, so a client that does not read them must wait before it asks for more.
        await stream.wait_for_room()
        parsed = await context.read(self._runtime)
        self.sessions.find(id)  # the session may have ended meanwhile
        context.recorded = True  # which the connection does from here on
        if isinstance(parsed, Malformed) and context.id is None:
            # Old clients fail on an error event with no id, so the POST fails instead. If this was meant as an answer,
            # its question must still end.
            session.connection.receive(parsed, context.caller, Stream(self._runtime.limits))
            raise parsed
        if isinstance(parsed, Message) and parsed.method == names.INITIALIZE:
            session.connection.receive(parsed, context.caller, handshake := _HandshakeWriter(stream))
            if (client_session := session.connection.session) and client_session.takes_new_credentials:
                await handshake.raise_any_challenge()
        else:
            session.connection.receive(parsed, context.caller, writer)
        return context.empty(202)

    def close(self) -> None:
        self.sessions.close()


def _require(context: HttpRequestContext, method: str) -> None:
    if context.request.method != method:
        why = f"This part of the HTTP+SSE transport takes {method}. Newer clients use /mcp"
        raise RpcError(INVALID_REQUEST, why, status=405, headers=[(hdrs.ALLOW, method)])
