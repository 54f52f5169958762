"""One legacy session, as the calls of modern clients share it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Raw

from bridge.jobs import closed_on_failure
from bridge.protocol import names
from bridge.protocol.errors import PeerError, RpcError
from bridge.protocol.handshake import Hello
from bridge.protocol.interests import Watchlist
from bridge.protocol.interfaces import DEAF, Audience, Caller, Request, Session
from bridge.protocol.raw import Fields, fields
from bridge.protocol.revisions import NEWEST_LEGACY
from bridge.timers import IdleTimer, wait_at_most
from bridge.translate.context import Context
from bridge.translate.durable import DurableSession
from bridge.translate.reverse.call import HeldCall
from bridge.translate.reverse.client import ModernClient
from bridge.translate.reverse.listeners import Listener, Subscriptions
from bridge.translate.reverse.roots import Habit, Roots
from bridge.translate.reverse.switchboard import Switchboard

_LEVELS = list(names.SEVERITY)
_SET_LEVEL_SECONDS = 2
"""A server may ignore the request, or be busy waiting for the answer that comes behind it."""


class Lane:
    def __init__(
        self,
        context: Context,
        client: ModernClient,
        caller: Caller,
        habit: Habit,
        listeners: Watchlist[Listener],
        on_idle: Callable[["Lane"], None],
        on_modern: Callable[[], None],
    ) -> None:
        self._context, self._listeners, self._on_idle, self._on_modern = context, listeners, on_idle, on_modern
        self.session = DurableSession(self._open, client.hello, caller, self, context)
        self.switchboard = Switchboard(context, client)
        self.subscriptions = Subscriptions(self.session.call, self)
        self.roots = Roots(habit)
        self.users = 0
        self.held_alone = False
        """In a pool, by a call that could be asked a question."""
        self._severity = len(_LEVELS)
        self._setting_level = asyncio.Lock()
        self.idle = IdleTimer(context.settings.idle_timeout, lambda: self.users > 0, lambda: on_idle(self))

    async def _open(self, hello: Hello, caller: Caller, audience: Audience) -> Session:
        self.roots.restart()
        try:
            session = await self._context.open(hello, caller, audience)
        except RpcError:
            if not self.users and self.session.greeting is None:  # whoever wanted it has left, and will not clear it up
                self.idle.cancel()
                self._on_idle(self)
            raise
        with closed_on_failure(session):
            await self.roots.until_applied(session.call, caller)
        return session

    @property
    def server(self) -> Raw | None:
        """Its `serverInfo`, once the session has opened."""
        return self.session.greeting.info if self.session.greeting else None

    def enter(self, call: HeldCall) -> None:
        call.lane = self
        if call.may_ask:
            call.server = self.server
        self.switchboard.enter(call)

    def leave(self, call: HeldCall, *, cancelled: bool = False) -> None:
        self.switchboard.leave(call, cancelled=cancelled)
        call.lane = None
        if call.request.method in names.MAY_ASK and call.client.can_answer:
            self.roots.ran(call)

    async def lower_level(self, severity: int, caller: Caller) -> None:
        """The session logs at the lowest level that any call has asked for, and each call filters for itself."""
        if severity < self._severity and (await self.session.ready(caller)).offers("logging"):
            async with self._setting_level:
                if severity < self._severity:
                    request = Request(names.SET_LEVEL, fields(level=_LEVELS[severity]))
                    with suppress(PeerError):
                        await wait_at_most(_SET_LEVEL_SECONDS, self.session.call(request, caller, DEAF))
                    self._severity = severity

    @property
    def listening(self) -> bool:
        return bool(self._listeners.watchers)

    def notify(self, method: str, params: Fields) -> None:
        if method in names.CHANGES:
            for listener in self._listeners.concerned(method, params):
                listener.notify(method, params)
        else:
            self.switchboard.pass_on(method, params)

    async def ask(self, method: str, params: Fields) -> Fields:
        return await self.ask_through(None, method, params)

    async def ask_through(self, call: HeldCall | None, method: str, params: Fields) -> Fields:
        self.switchboard.check(call, method, params)
        if method != names.LIST_ROOTS:
            return await self._ask_client(call, method, params)
        asker = call or self.switchboard.carrier
        if asker is None or asker.request.method not in names.MAY_ASK or self.roots.settled:
            return await self.roots.tell(self._context.settings.question_timeout)
        return await self.roots.lend(asker, partial(self._ask_client, call, method, params))

    async def _ask_client(self, call: HeldCall | None, method: str, params: Fields) -> Fields:
        greeting = self.session.greeting
        return await self.switchboard.ask(call, method, params, greeting.revision if greeting else NEWEST_LEGACY)

    def hand_out(self) -> None:
        self.switchboard.hand_out()

    def lost(self) -> None:
        self._on_modern()

    def close(self) -> None:
        self.idle.cancel()
        self.subscriptions.close()
        self.session.close()
