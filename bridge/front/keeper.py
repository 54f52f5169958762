"""What the listener needs of a store that it shares with other replicas. With its own memory it needs none of it."""

from typing import TYPE_CHECKING, Protocol

from bridge.protocol.interfaces import Call, Caller, Request

if TYPE_CHECKING:
    from bridge.front.mount import Handler, Mount
    from bridge.front.sessions import HttpSession, Sessions


class Keeper(Protocol):
    """One server's."""

    def around(self, mount: "Mount") -> "dict[str, Handler]":
        """Handlers that try the mount's own, and relay a request which those find to belong elsewhere."""

    async def place(self, send: Call, request: Request, caller: Caller) -> Call:
        """Gives the way to serve a modern request here, or raises for `around` to catch."""

    async def opened(self, sessions: "Sessions", session: "HttpSession") -> None:
        """Once this returns, any replica finds the session."""

    def ended(self, sessions: "Sessions", session: "HttpSession", *, for_good: bool) -> None: ...
