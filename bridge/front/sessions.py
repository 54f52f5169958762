"""The sessions of legacy HTTP clients, by id."""

import secrets

from bridge.front.conversation import Conversation
from bridge.front.desk import Desk
from bridge.front.stream import Stream
from bridge.protocol.errors import INVALID_REQUEST, RpcError
from bridge.protocol.interfaces import Caller
from bridge.timers import IdleTimer

_FORMER_CALLERS = 4


class HttpSession:
    __slots__ = (
        "caller",
        "conversation",
        "former",
        "founder",
        "id",
        "idle",
        "listener",
        "listening",
        "numbered",
        "running",
    )
    idle: IdleTimer

    def __init__(self, conversation: Conversation, caller: Caller) -> None:
        self.id, self.conversation = secrets.token_urlsafe(24), conversation
        self.caller = self.founder = self.listener = caller.id
        self.former: tuple[str, ...] = ()
        self.listening: Stream | None = None
        self.running: dict[tuple[str, bytes], Stream] = {}
        """The streams of calls in flight, by caller and name."""
        self.numbered = 0


class Sessions:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._open: dict[str, HttpSession] = {}

    def open(self, caller: Caller) -> HttpSession:
        self._desk.sessions.take(caller.id)
        session = HttpSession(Conversation(self._desk, None), caller)
        seconds = self._desk.limits.idle_timeout
        session.idle = IdleTimer(seconds, lambda: session.conversation.busy, lambda: self.end(session))
        self._open[session.id] = session
        return session

    def find(self, id: str) -> HttpSession:
        if (session := self._open.get(id)) is None:
            raise _unknown()
        session.idle.touch()
        return session

    async def admit(self, session: HttpSession, caller: Caller) -> None:
        """An id is no credential. Another credential than the last may be a refreshed token: the server decides."""
        view = session.conversation.session
        if view is None or not view.takes_new_credentials:
            raise _unknown()
        await view.vouch(caller, afresh=True)
        if caller.id in session.former and session.listening:
            session.listening.cut()  # so the newer credential was no refresh, and must not hear this caller's news
        if caller.id != session.caller:
            session.former, session.caller = (session.caller, *session.former[: _FORMER_CALLERS - 1]), caller.id

    def end(self, session: HttpSession) -> None:
        if self._open.pop(session.id, None):
            self._desk.sessions.give_back(session.founder)
            session.idle.cancel()
            session.conversation.close()
            if session.listening:
                session.listening.finish(None)

    def close(self) -> None:
        for session in list(self._open.values()):
            self.end(session)


def _unknown() -> RpcError:
    return RpcError(INVALID_REQUEST, "Unknown session: it has ended or expired. Send initialize again", status=404)
