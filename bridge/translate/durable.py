"""A session that outlives its server.

It keeps a record of what the client set up: the handshake, the log level and the subscriptions. Whenever the session
beneath is lost, to a restart or a migration, another is opened from that record.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Protocol

from bridge.jobs import Backoff, Jobs, SharedAttempt, closed_on_failure
from bridge.log import log
from bridge.protocol import names
from bridge.protocol.errors import (
    Interrupted,
    OverLimit,
    PeerError,
    Refused,
    RpcError,
    SessionLost,
    Unreachable,
    UpstreamFailure,
    WrongEra,
)
from bridge.protocol.handshake import Greeting, Hello
from bridge.protocol.interests import Interests, changing_lists
from bridge.protocol.interfaces import DEAF, Audience, Caller, Opener, Request, Session, Sink
from bridge.protocol.raw import Fields, as_string, fields
from bridge.translate.context import Context
from bridge.translate.repeats import may_repeat

_RECORDED = frozenset({names.SET_LEVEL, names.SUBSCRIBE, names.UNSUBSCRIBE})
_RESTORE_SECONDS = 2
_RESTORE_ATTEMPTS = 8
_AT_ONCE = 16


class Owner(Audience, Protocol):
    """Its `lost` is called only when no session can be opened any more, since the server has become modern."""

    @property
    def listening(self) -> bool:
        """Somebody waits for notifications, so a lost session is opened again without waiting for a call."""


class _Tenure:
    """The audience of one session beneath, so that a late word from a lost one is not taken for its successor's."""

    __slots__ = ("_durable", "over", "session")
    session: Session

    def __init__(self, durable: "DurableSession") -> None:
        self._durable, self.over = durable, False

    def notify(self, method: str, params: Fields) -> None:
        self._durable.owner.notify(method, params)

    async def ask(self, method: str, params: Fields) -> Fields:
        return await self._durable.owner.ask(method, params)

    def lost(self) -> None:
        self._durable.drop(self)


class DurableSession:
    __slots__ = (
        "_caller",
        "_closed",
        "_context",
        "_current",
        "_inherited",
        "_jobs",
        "_last_word",
        "_opener",
        "_opening",
        "_relapses",
        "_reviving",
        "greeting",
        "hello",
        "level",
        "on_change",
        "owner",
        "uris",
    )

    def __init__(self, opener: Opener, hello: Hello, caller: Caller, owner: Owner, context: Context) -> None:
        self._opener, self.hello, self._caller, self.owner, self._context = opener, hello, caller, owner, context
        self.level: str | None = None
        self.uris: set[str] = set()
        self.on_change: Callable[[], Awaitable[None]] | None = None
        """Stores the record, where replicas share it."""
        self.greeting: Greeting | None = None
        """That of the last session that opened."""
        self._current: _Tenure | None = None
        self._opening: SharedAttempt[_Tenure] = SharedAttempt()
        self._jobs = Jobs()
        self._reviving = self._closed = self._inherited = False
        self._relapses = Backoff()
        self._last_word: type[SessionLost] = SessionLost
        """What a call that finds the session closed is told. After a migration it can go to the modern server."""

    def inherit(self, level: str | None, uris: Iterable[str]) -> None:
        """Go on from the record of another process, whose session beneath is lost."""
        self.level, self.uris, self._inherited = level, set(uris), True

    async def changed(self) -> None:
        if self.on_change:
            await self.on_change()

    @property
    def is_open(self) -> bool:
        return self._current is not None

    async def ready(self, caller: Caller) -> Greeting:
        return (await self._tenure(caller)).session.greeting

    async def _tenure(self, caller: Caller) -> _Tenure:
        while not self._closed:
            joins_another = self._opening.running
            try:
                return self._current or await self._opening.join(lambda: self._open(caller))
            except Refused:
                if not joins_another:  # else it may be only the other's token that has expired
                    raise
            except WrongEra:
                self._last_word = WrongEra
                raise
            except asyncio.CancelledError:  # `close` cancels the attempt, which is no cancellation of its waiters
                if not self._closed or ((task := asyncio.current_task()) and task.cancelling()):
                    raise
        raise self._last_word("The session has ended")

    def call(self, request: Request, caller: Caller, sink: Sink) -> Awaitable[Fields]:
        if request.method in _RECORDED:
            return self._call_and_record(request, caller, sink)
        return self._call(request, caller, sink)

    async def _call(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        failures = 0
        while True:
            tenure = self._current or await self._tenure(caller)
            try:
                result = await tenure.session.call(request, caller, sink)
            except (SessionLost, Interrupted) as error:
                if isinstance(error, SessionLost):
                    self.drop(tenure)
                if not may_repeat(error, request.method, failures):
                    raise
                failures += 1
            else:
                self._caller = caller
                return result

    async def _call_and_record(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        uri, most = as_string(request.params.get("uri")), self._context.settings.max_subscriptions
        if request.method == names.UNSUBSCRIBE:
            self.uris.discard(uri or "")
        elif request.method == names.SUBSCRIBE and uri not in self.uris and len(self.uris) >= most:
            raise OverLimit("Too many subscriptions", most, "max_subscriptions")
        result = await self._call(request, caller, sink)
        if request.method == names.SET_LEVEL:
            self.level = as_string(request.params.get("level"))
        elif request.method == names.SUBSCRIBE and uri is not None:
            self.uris.add(uri)
        await self.changed()
        return result

    async def notify(self, method: str, params: Fields, caller: Caller) -> None:
        tenure = await self._tenure(caller)
        try:
            await tenure.session.notify(method, params, caller)
        except SessionLost:  # what it says is about a session that no longer exists
            self.drop(tenure)

    async def _open(self, caller: Caller) -> _Tenure:
        tenure = _Tenure(self)
        session = tenure.session = await self._opener(self.hello, caller, tenure)
        again, self.greeting = self._inherited or self.greeting is not None, session.greeting
        if again:
            self._context.ledger.sessions_lost += 1
            log.warning("session opened again; the server's own state in it is lost", subscriptions=len(self.uris))
            with closed_on_failure(session):
                # A server may hold a subscription back for an answer that only a later call can bring.
                await asyncio.wait([self._jobs.start(self._restore(tenure, caller))], timeout=_RESTORE_SECONDS)
        self._caller = caller
        if tenure.over:
            session.close()
        else:
            self._current = tenure
            if again:
                self.announce()
        return tenure

    async def _restore(self, tenure: _Tenure, caller: Caller) -> None:
        async def repeat(method: str, params: Fields, wanted: Callable[[], bool]) -> None:
            backoff = Backoff()
            for _ in range(_RESTORE_ATTEMPTS):
                try:
                    async with turns:
                        if wanted() and not tenure.over:
                            await tenure.session.call(Request(method, params), caller, self.owner)
                    return
                except SessionLost:
                    self.drop(tenure)
                    return
                except UpstreamFailure:  # a server that has only just started often falters
                    await backoff.pause()
                except RpcError:
                    break
            log.warning("could not restore a part of the session", method=method)

        turns, level = asyncio.Semaphore(_AT_ONCE), self.level
        await asyncio.gather(
            repeat(names.SET_LEVEL, fields(level=level), lambda: level is not None and level == self.level),
            *(repeat(names.SUBSCRIBE, fields(uri=uri), partial(self.uris.__contains__, uri)) for uri in self.uris),
        )

    def announce(self) -> None:
        """After a gap, anything that the client watches may have changed."""
        if self.greeting:
            for method, params in Interests(changing_lists(self.greeting), frozenset(self.uris)).all_changes():
                self.owner.notify(method, params)

    def drop(self, tenure: _Tenure) -> None:
        tenure.over = True
        if tenure is self._current:
            self._current = None
            tenure.session.close()
            self.wake()

    def wake(self) -> None:
        """Open a lost session again in the background, if somebody listens."""
        if self._current is None and self.greeting and not (self._reviving or self._closed):
            self._reviving = True
            self._jobs.start(self._revive())

    async def _revive(self) -> None:
        backoff = Backoff(longest=10)
        try:
            await self._relapses.pause()  # a server that dies soon after each start must not start in a tight loop
            while self._current is None and self.owner.listening:
                try:
                    await self._tenure(self._caller)
                except WrongEra:
                    self.owner.lost()
                    return
                except RpcError as error:
                    log.debug("the server is still away", code=error.code)
                if self._current is None:
                    await backoff.pause()
        finally:
            self._reviving = False

    async def vouch(self, caller: Caller, *, afresh: bool = False) -> None:
        """Have the server look at this credential, before the bridge answers it from its own state."""
        accepted = self._context.server.accepted
        # An inherited session has no credential to open with, until one is shown here.
        if afresh or not accepted(caller) or (self._inherited and self.greeting is None):
            with suppress(PeerError):
                await self.call(Request(names.PING), caller, DEAF)
            if not accepted(caller):
                raise Unreachable("The server could not be asked whether it accepts this caller", status=503)

    def close(self) -> None:
        self._closed = True
        self._opening.cancel()
        self._jobs.cancel()
        if self._current:
            self.drop(self._current)
