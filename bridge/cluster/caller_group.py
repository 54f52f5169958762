"""A group of callers that one replica owns, and the record from which the next owner tells them of lost state."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bridge.protocol.interfaces import Call, Caller, Request, RequestListener
from bridge.protocol.raw import Fields
from bridge.timers import IdleTimer

CLIENT_BYTES = 8
_MAX_CLIENTS = 1024
_NOTICE_SECONDS = 86_400
"""How long a group with state stays with its owner, which alone has the notices of its expired sessions."""


class CallerGroup:
    """Counts the calls of a group, and calls `end` once the group is idle. A client is named by a digest of its key."""

    __slots__ = ("_calls", "_has_state", "_in_use", "_lost_state", "idle", "running")

    def __init__(self, record: bytes, seconds: float, in_use: Callable[[], bool], end: Callable[[], None]) -> None:
        """The `record` is the former owner's. The group is not idle while `in_use` returns true."""
        self._calls = 0
        self._in_use = in_use
        self._lost_state = {record[at : at + CLIENT_BYTES] for at in range(0, len(record), CLIENT_BYTES)}
        self._has_state = dict.fromkeys(self._lost_state)
        """The clients for which a tool has run in a session, here or with a former owner. The oldest is first."""
        self.running: dict[object, tuple[bytes, Caller]] = {}
        """The client and the caller of each tool call in flight."""
        self.idle = IdleTimer(seconds, self._must_stay, end)

    def _must_stay(self) -> bool:
        may_have_notices = self.has_state and time.monotonic() < self.idle.touched + _NOTICE_SECONDS
        return self._calls > 0 or may_have_notices or self._in_use()

    @property
    def has_state(self) -> bool:
        return bool(self._has_state)

    def record(self) -> bytes:
        return b"".join(self._has_state)

    def add_state(self, client: bytes) -> bool:
        """Note that a tool runs in this client's session, and return whether the record has changed."""
        if client in self._has_state:
            return False
        self._has_state[client] = None
        if len(self._has_state) > _MAX_CLIENTS:
            del self._has_state[next(iter(self._has_state))]
        return True

    def drop_state(self, client: bytes) -> None:
        """Note that this client has no session any more, and is owed no notice."""
        self._has_state.pop(client, None)

    def take_loss(self, client: bytes) -> bool:
        """True, once, if this client's state was lost with a former owner."""
        is_lost = client in self._lost_state
        self._lost_state.discard(client)
        return is_lost

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Keep the group from ending as idle, for the length of a `with` block."""
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            self.idle.touch()

    async def call(self, send: Call, request: Request, caller: Caller, listener: RequestListener) -> Fields:
        with self.kept():
            return await send(request, caller, listener)
