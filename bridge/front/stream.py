"""The messages that are bound for one HTTP response, and those that a resumed one may need again."""

import asyncio
from collections import deque
from collections.abc import Callable

from bridge.log import log
from bridge.protocol.errors import RpcError
from bridge.protocol.framing import write_event

_HISTORY_BYTES = 2**20
"""Of events that were sent, beside the last. More than that is seldom on its way when a connection breaks."""

_Entry = tuple[int, bytes, bool]
"""An event's number, its message, and whether it is a notification."""


class Stream:
    """An outlet. Its events have ids if it has a `name`.

    A reader who is too far behind loses notifications. A `lossless` stream is cut instead, so that its reader knows.
    """

    __slots__ = (
        "_count",
        "_limit",
        "_lossless",
        "_news",
        "_notified",
        "_sent",
        "_sent_bytes",
        "_silence",
        "_taken",
        "_unsent",
        "backlog",
        "done",
        "error",
        "gap",
        "name",
        "on_done",
        "reader",
        "response",
        "streams",
    )

    def __init__(self, limit: int, *, streams: bool = True, lossless: bool = False, name: bytes = b"") -> None:
        self._limit, self.streams, self._lossless, self.name = limit, streams, lossless, name
        self._unsent: list[_Entry] = []
        self._sent: deque[_Entry] | None = None
        self._count = self._notified = self.backlog = self._sent_bytes = self._silence = 0
        self._news: asyncio.Future[None] | None = None
        self._taken: asyncio.Event | None = None
        self.reader: asyncio.Transport | None = None
        self.on_done: Callable[[Stream], None] | None = None
        self.done = self.gap = False
        self.response: bytes | None = None
        self.error: RpcError | None = None

    @property
    def open(self) -> bool:
        return self.streams and not self.done

    @property
    def live(self) -> bool:
        return self.open and self.reader is not None

    @property
    def only_the_response(self) -> bool:
        return self.done and self._count == (self.response is not None)

    @property
    def size(self) -> int:
        return self.backlog + self._sent_bytes

    def notify(self, message: bytes) -> None:
        if not self.open:
            return
        if self._notified <= self._limit:
            self._notified += len(message)
            self._add(message, True)
            return
        if not self.gap:
            self.gap = True
            log.warning("a client does not read its stream; dropping notifications", setting="--max-backlog-bytes")
        if self._lossless:
            self._unsent = [entry for entry in self._unsent if not entry[2]]
            self.backlog, self._notified = self.backlog - self._notified, 0
            self.cut()

    def send(self, message: bytes) -> None:
        if self.open:
            self._add(message, False)

    def finish(self, response: bytes | None, error: RpcError | None = None) -> None:
        self.done, self.response, self.error = True, response, error
        if response is not None:
            self._add(response, False)
        else:
            self._wake()
        self._progressed()
        if self.on_done:
            self.on_done(self)

    def _add(self, message: bytes, expendable: bool) -> None:
        self._count += 1
        self.backlog += len(message)
        self._unsent.append((self._count, message, expendable))
        self._wake()

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def tick(self) -> None:
        self._silence += 1
        if self._silence > 1 and self.streams:
            self._wake()

    async def news(self) -> None:
        """Until there is something to send, or a keep-alive is due."""
        if not (self._unsent or self.done):
            self._silence, self._news = 0, asyncio.get_running_loop().create_future()
            await self._news

    async def room(self) -> None:
        """Until the reader is no longer far behind."""
        while self.backlog > self._limit and not self.done:
            self._taken = self._taken or asyncio.Event()
            await self._taken.wait()

    def _progressed(self) -> None:
        if self._taken:
            self._taken.set()
            self._taken = None

    def attach(self, reader: asyncio.Transport | None) -> None:
        """A client that comes back has left its old connection, whether or not that was noticed."""
        if self.reader is not reader:
            self.cut()
            self.reader = reader

    def cut(self) -> None:
        if reader := self.reader:
            self.reader = None
            reader.abort()

    def event_id(self, number: int) -> bytes:
        return b"%s-%d" % (self.name, number) if self.name else b""

    def take(self) -> bytes:
        taken, self._unsent, self._notified, self.backlog = self._unsent, [], 0, 0
        self._progressed()
        if self.name and taken:
            sent = self._sent = self._sent or deque()
            sent.extend(taken)
            self._sent_bytes += sum(len(entry[1]) for entry in taken)
            while self._sent_bytes - len(sent[-1][1]) > _HISTORY_BYTES + len(sent[0][1]):
                self._sent_bytes -= len(sent.popleft()[1])
        return b"".join([write_event(message, self.event_id(number)) for number, message, _ in taken])

    def rewind(self, last_seen: int) -> None:
        """Send again whatever came after that event."""
        again = [entry for entry in self._sent or () if entry[0] > last_seen]
        self.gap |= bool(again) and again[0][0] > last_seen + 1
        self._sent = deque(entry for entry in self._sent or () if entry[0] <= last_seen)
        size = sum(len(entry[1]) for entry in again)
        self._unsent[:0] = again
        self._sent_bytes, self.backlog = self._sent_bytes - size, self.backlog + size
        self._notified += sum(len(message) for _, message, expendable in again if expendable)
