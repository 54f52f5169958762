"""Timeouts that measure a server, and so do not run while the bridge is getting a token."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager


class Patience:
    def __init__(self) -> None:
        self._running: dict[asyncio.Timeout, float] = {}
        self._pauses = 0

    @asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, but it starts over after a pause."""
        async with asyncio.timeout(None if self._pauses else seconds) as timeout:
            self._running[timeout] = seconds
            try:
                yield
            finally:
                del self._running[timeout]

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._pauses += change
        now = asyncio.get_running_loop().time()
        for timeout, seconds in self._running.items():
            if not timeout.expired():
                timeout.reschedule(None if self._pauses else now + seconds)
