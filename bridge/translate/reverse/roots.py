"""Servers that ask for the roots once, and keep them. A session then belongs to one set of roots."""

import asyncio
from contextlib import suppress

from bridge.jobs import SharedAttempt
from bridge.protocol import names
from bridge.protocol.errors import INTERNAL_ERROR, RpcError
from bridge.protocol.interfaces import DEAF, Call, Caller, Request
from bridge.protocol.raw import Fields, canonical, load
from bridge.timers import wait_at_most

_ASK_SECONDS = 0.6
_APPLY_SECONDS = 0.25
_PING_SECONDS = 2


class Habit:
    """What is known of one server."""

    keeps_roots: bool | None = None
    """Once true it stays so: a wrong yes costs a round, where a wrong no mixes two projects."""


def key_of(answer: Fields) -> bytes:
    return canonical([root["uri"] for root in load(answer["roots"])])


class Roots:
    """Those of one session."""

    def __init__(self, habit: Habit) -> None:
        self._habit = habit
        self.key: bytes | None = None
        self.answer: Fields | None = None
        self._known, self._asked = asyncio.Event(), asyncio.Event()
        self.refused = self._applied = False
        self._applying: SharedAttempt[None] = SharedAttempt()
        self.first_tool: str | None = None
        """What the session's first call ran."""
        self.first_answer: Fields | None = None
        """The roots that the server got within that call, for as long as it has not asked again."""

    def restart(self) -> None:
        self._asked.clear()
        self.refused = self._applied = False
        self.first_answer = None

    def bind(self, answer: Fields) -> None:
        self.key, self.answer = key_of(answer), answer
        self._known.set()

    def ran_unasked(self, tool: str | None) -> None:
        """A tool that needed the roots the first time, and not now, has kept them."""
        if self.first_answer is not None and self.key is None and tool == self.first_tool:
            self._habit.keeps_roots = self._applied = True
            self.bind(self.first_answer)

    async def tell(self, patience: float) -> Fields:
        """Answer the server, as soon as a call brings the client's roots."""
        self._asked.set()
        if self.answer is None:
            self._habit.keeps_roots = True
            await wait_at_most(patience, self._known.wait())
        if self.answer is None:
            self.refused = True
            raise RpcError(INTERNAL_ERROR, "The client made no call that could carry the question")
        return self.answer

    async def observe(self, send: Call, caller: Caller) -> None:
        """Give the server a moment to ask, counted from when it has read the end of the handshake."""
        if not self._asked.is_set():
            await _ping(send, caller)
            await wait_at_most(_ASK_SECONDS, self._asked.wait())
        self._habit.keeps_roots = bool(self._habit.keeps_roots)

    async def until_applied(self, send: Call, caller: Caller) -> None:
        async def wait() -> None:
            await self.observe(send, caller)
            # No reply says that a server has acted on an answer. It has at least read it when the ping returns.
            await asyncio.sleep(0)
            await _ping(send, caller)
            await asyncio.sleep(_APPLY_SECONDS)
            self._applied = True

        if self.key is not None and not self._applied:
            await self._applying.join(wait)


async def _ping(send: Call, caller: Caller) -> None:
    with suppress(RpcError):
        await wait_at_most(_PING_SECONDS, send(Request(names.PING), caller, DEAF))
