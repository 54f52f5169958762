"""What the listener needs of a store that it shares with other replicas. With its own memory it needs none of it."""

from typing import Protocol

from bridge.front.http.sessions import SessionKeeper
from bridge.front.http.stream import Stream
from bridge.front.http.visit import Handler
from bridge.protocol.interfaces import Call, Caller, Request
from bridge.timers import Ticker


class Keeper(SessionKeeper, Protocol):
    """One server's."""

    def around(self, handlers: dict[str, Handler], keepalive: Ticker[Stream]) -> dict[str, Handler]:
        """Handlers that try these, and relay a request which they find to belong elsewhere."""

    async def place(self, send: Call, request: Request, caller: Caller) -> Call:
        """Gives the way to serve a modern request here, or raises for `around` to catch."""
