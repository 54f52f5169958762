"""`subscriptions/listen`, fed from a legacy session's notifications."""

import asyncio
from collections.abc import Iterable

from bridge.jobs import Jobs
from bridge.protocol import names
from bridge.protocol.errors import RpcError
from bridge.protocol.interests import Interests
from bridge.protocol.interfaces import Call, Caller, Request, Sink
from bridge.protocol.raw import Fields, encode, fields

_AT_ONCE = 16


class Listener:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._early: dict[bytes, tuple[str, Fields]] | None = {}
        """The changes that come before the acknowledgement, which must go first."""
        self.ended = asyncio.Event()

    def notify(self, method: str, params: Fields) -> None:
        if self._early is None:
            self._sink.notify(method, params)
        else:
            self._early[encode([method, params.get("uri")])] = (method, params)

    def acknowledge(self, granted: Interests) -> None:
        early, self._early = self._early or {}, None
        self._sink.notify(names.ACKNOWLEDGED, granted.write())
        for change in early.values():
            self._sink.notify(*change)


class Subscriptions:
    """The `resources/subscribe` calls of one session: one for each resource, however many listen to it."""

    def __init__(self, send: Call, sink: Sink) -> None:
        self._send, self._sink = send, sink
        self.wanted: set[str] = set()
        self.refused: set[str] = set()
        self.under_way: dict[str, asyncio.Task[None]] = {}
        self._turns, self._jobs = asyncio.Semaphore(_AT_ONCE), Jobs()

    def follow(self, uris: Iterable[str], caller: Caller) -> None:
        before, self.wanted = self.wanted, set(uris)
        for uri in before.symmetric_difference(self.wanted).difference(self.under_way):
            self.under_way[uri] = self._jobs.start(self._align(uri, uri in before, caller))

    async def _align(self, uri: str, subscribed: bool, caller: Caller) -> None:
        try:
            while subscribed != (uri in self.wanted):
                subscribed = not subscribed
                request = Request(names.SUBSCRIBE if subscribed else names.UNSUBSCRIBE, fields(uri=uri))
                if uri in self.refused:  # there is nothing to undo
                    self.refused.remove(uri)
                    continue
                try:
                    async with self._turns:
                        await self._send(request, caller, self._sink)
                except RpcError:
                    if subscribed:
                        self.refused.add(uri)
        finally:
            del self.under_way[uri]

    def close(self) -> None:
        self._jobs.cancel()
