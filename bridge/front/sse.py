"""HTTP+SSE, the transport of 2024-11-05: one stream for all that the bridge says, and posts for the rest."""

from aiohttp import hdrs, web

from bridge.front.desk import Desk
from bridge.front.sessions import Sessions
from bridge.front.stream import Stream
from bridge.front.visit import Visit
from bridge.protocol.errors import INVALID_REQUEST, RpcError
from bridge.protocol.framing import write_event
from bridge.protocol.message import Malformed


class _Shared:
    """The one stream, as the outlet of every request."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    @property
    def open(self) -> bool:
        return self._stream.open

    @property
    def live(self) -> bool:
        return self._stream.live

    def notify(self, message: bytes) -> None:
        self._stream.notify(message)

    def send(self, message: bytes) -> None:
        self._stream.send(message)

    def finish(self, response: bytes | None, error: RpcError | None = None) -> None:
        if response is not None:
            self._stream.send(response)


class Sse:
    def __init__(self, desk: Desk, post_address: str) -> None:
        self._desk, self._sessions, self._post_address = desk, Sessions(desk), post_address

    async def stream(self, visit: Visit) -> web.StreamResponse:
        _require(visit, hdrs.METH_GET)
        session = self._sessions.open(visit.caller)
        stream = session.listening = Stream(self._desk.limits.max_backlog_bytes, lossless=True)
        session.conversation.background = _Shared(stream)
        try:
            address = f"{self._post_address}?session_id={session.id}"
            return await visit.pump(stream, write_event(address.encode(), name=b"endpoint"))
        finally:
            self._sessions.end(session)

    async def post(self, visit: Visit) -> web.StreamResponse:
        _require(visit, hdrs.METH_POST)
        id = visit.request.query.get("session_id", "")
        session = self._sessions.find(id)
        if visit.caller.id != session.caller:
            await self._sessions.admit(session, visit.caller)
        stream, outlet = session.listening, session.conversation.background
        assert stream and outlet
        # Responses cannot be dropped, so a client that does not read them must wait before it asks for more.
        await stream.room()
        parsed = await visit.read(self._desk)
        self._sessions.find(id)  # it may have ended meanwhile
        if isinstance(parsed, Malformed) and parsed.id is None:
            raise parsed
        session.conversation.receive(parsed, visit.caller, outlet)
        return visit.empty(202)

    def close(self) -> None:
        self._sessions.close()


def _require(visit: Visit, method: str) -> None:
    if visit.request.method != method:
        why = f"This part of the HTTP+SSE transport takes {method}. Newer clients use /mcp"
        raise RpcError(INVALID_REQUEST, why, status=405, headers=[(hdrs.ALLOW, method)])
