"""A modern server whose environment comes from its callers' headers, so that no one process can serve them all."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from bridge.protocol.interfaces import Caller, Request, Sink
from bridge.protocol.raw import Fields
from bridge.timers import IdleTimer
from bridge.upstream.link import Link


class _Child:
    def __init__(self, idle_seconds: float, on_idle: Callable[[], None]) -> None:
        self.link: Link | None = None
        self.users, self.starting = 0, asyncio.Lock()
        self.idle = IdleTimer(idle_seconds, lambda: self.users > 0, on_idle)

    @property
    def running(self) -> Link | None:
        return self.link if self.link and self.link.ended is None else None


class PersonalChildren:
    """One child for each variant of caller, which ends when it is idle."""

    def __init__(self, first: Link, caller: Caller, start: Callable[[Caller], Awaitable[Link]], idle: float) -> None:
        self._start, self._idle_seconds = start, idle
        self._children: dict[str, _Child] = {}
        self._child(caller.variant).link = first

    @property
    def ended(self) -> str | None:
        """The next child may then be of another era."""
        alive = any(child.running or child.starting.locked() for child in self._children.values())
        return None if alive else "The server's processes have ended"

    async def call(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        async with self._link(caller) as link:
            return await link.call(request, caller, sink)

    async def notify(self, method: str, params: Fields, caller: Caller) -> None:
        async with self._link(caller) as link:
            await link.notify(method, params, caller)

    def _child(self, variant: str) -> _Child:
        if variant not in self._children:
            self._children[variant] = _Child(self._idle_seconds, lambda: self._end(variant))
        return self._children[variant]

    @asynccontextmanager
    async def _link(self, caller: Caller) -> AsyncIterator[Link]:
        child = self._child(caller.variant)
        child.users += 1
        try:
            async with child.starting:
                link = child.link = child.running or await self._start(caller)
            yield link
        finally:
            child.users -= 1
            child.idle.touch()
            if not (child.users or child.running):
                self._end(caller.variant)

    def _end(self, variant: str) -> None:
        child = self._children.pop(variant)
        child.idle.cancel()
        if child.link:
            child.link.close()
