"""HTTP+SSE, the transport of 2024-11-05: one stream for all that the bridge says, and posts for the rest."""

import asyncio

from aiohttp import hdrs, web

from bridge.front.desk import Desk
from bridge.front.http.sessions import CHALLENGE_SECONDS, SessionKeeper, Sessions
from bridge.front.http.stream import Stream
from bridge.front.http.visit import Visit
from bridge.front.outlets import Through
from bridge.protocol import names
from bridge.protocol.errors import AUTH_STATUSES, INVALID_REQUEST, RpcError
from bridge.protocol.framing import write_event
from bridge.protocol.interfaces import Transport
from bridge.protocol.message import Malformed, Message


class _Shared(Through):
    """The one stream, as the outlet of every request."""

    refused = False
    """The server has turned a credential away, which the client cannot learn from an event."""

    def finish(self, response: bytes | None, error: RpcError | None = None) -> None:
        if error and error.status in AUTH_STATUSES:
            self.refused = True
        if response is not None:
            self.send(response)


class _Handshake(_Shared):
    """The outlet of `initialize`. While its post waits, a challenge goes there, since a login begins with a status."""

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


class Sse:
    def __init__(self, desk: Desk, keeper: SessionKeeper | None, post_address: str) -> None:
        self._desk, self._sessions, self._post_address = desk, Sessions(desk, keeper, Transport.SSE), post_address

    async def stream(self, visit: Visit) -> web.StreamResponse:
        _require(visit, hdrs.METH_GET)
        if challenge := await self._sessions.challenge_to(visit.caller):
            raise challenge  # many clients begin a login only when the stream itself is refused
        self._desk.check_open()
        session = self._sessions.open(visit.caller)
        stream = session.listening = Stream(self._desk.limits, lossless=True)
        session.conversation.background = _Shared(stream)
        await self._sessions.share(session)
        try:
            address = f"{self._post_address}?session_id={session.id}"
            return await visit.pump(stream, write_event(address.encode(), name=b"endpoint"))
        finally:
            self._sessions.end(session)

    async def post(self, visit: Visit) -> web.StreamResponse:
        _require(visit, hdrs.METH_POST)
        id = visit.request.query.get("session_id", "")
        session = self._sessions.find(id)
        stream, outlet = session.listening, session.conversation.background
        assert stream and isinstance(outlet, _Shared)
        if not session.last_saw(visit.caller):
            await self._sessions.admit(session, visit.caller)
        elif outlet.refused:
            await self._sessions.vouch(session, visit.caller, afresh=True)
        outlet.refused = False
        # Responses cannot be dropped, so a client that does not read them must wait before it asks for more.
        await stream.room()
        parsed = await visit.read(self._desk)
        self._sessions.find(id)  # it may have ended meanwhile
        if isinstance(parsed, Malformed) and visit.id is None:
            # Old clients fail on an event with no id. A question that this was to answer must still end.
            session.conversation.receive(parsed, visit.caller, Stream(self._desk.limits))
            raise parsed
        if isinstance(parsed, Message) and parsed.method == names.INITIALIZE:
            session.conversation.receive(parsed, visit.caller, handshake := _Handshake(stream))
            if (view := session.conversation.session) and view.takes_new_credentials:
                await handshake.raise_any_challenge()
        else:
            session.conversation.receive(parsed, visit.caller, outlet)
        return visit.empty(202)

    def close(self) -> None:
        self._sessions.close()


def _require(visit: Visit, method: str) -> None:
    if visit.request.method != method:
        why = f"This part of the HTTP+SSE transport takes {method}. Newer clients use /mcp"
        raise RpcError(INVALID_REQUEST, why, status=405, headers=[(hdrs.ALLOW, method)])
