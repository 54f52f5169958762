"""Servers that ask for the roots once, and keep them. A session then belongs to one set of roots."""

import asyncio
from contextlib import suppress

from bridge.jobs import SharedAttempt
from bridge.protocol import names
from bridge.protocol.errors import INTERNAL_ERROR, RpcError
from bridge.protocol.interfaces import DEAF, Call, Caller, Request
from bridge.protocol.raw import Fields, as_string, canonical, load
from bridge.timers import wait_at_most
from bridge.translate.reverse.call import HeldCall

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
        self._asker: str | None = None
        """The tool in whose call the server first asked."""
        self._fresh = True
        self._for_any_tool = self._asks_anew = False

    def restart(self) -> None:
        self._asked.clear()
        self.refused = self._applied = False
        self._asker, self._fresh = None, True

    def bind(self, answer: Fields) -> None:
        # A `Raw` keeps its whole message alive, and that one holds the call's arguments.
        self.key, self.answer = key_of(answer), {name: value.copy() for name, value in answer.items()}
        self._known.set()

    @property
    def settled(self) -> bool:
        """The session has its roots for good."""
        return bool(self._habit.keeps_roots) and self.key is not None

    def told_in(self, call: HeldCall, answer: Fields) -> None:
        """The server may keep what it has asked for in a call. That it does not shows when the same tool asks again."""
        if self._asker is None:
            self._asker, self._for_any_tool, self._applied = _tool(call), self._fresh, True
            self.bind(answer)
        elif call.roots is not None and _tool(call) == self._asker:
            self._asks_anew = True

    def ran(self, call: HeldCall) -> None:
        self._fresh = False
        self._for_any_tool |= call.roots is not None

    def may_be_kept_for(self, call: HeldCall) -> bool:
        """A server that asks in its first call may be setting itself up. Later on it is likely one tool's affair."""
        return self._asker is not None and not self._asks_anew and (self._for_any_tool or _tool(call) == self._asker)

    async def tell(self, patience: float) -> Fields:
        """Answer the server, as soon as a call brings the client's roots."""
        self._asked.set()
        self._habit.keeps_roots = True
        if self.answer is None:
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

        if self.settled and not self._applied:
            await self._applying.join(wait)


def _tool(call: HeldCall) -> str:
    params = call.request.params
    return as_string(params.get("name", params.get("uri"))) or ""


async def _ping(send: Call, caller: Caller) -> None:
    with suppress(RpcError):
        await wait_at_most(_PING_SECONDS, send(Request(names.PING), caller, DEAF))
