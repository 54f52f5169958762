"""One legacy session, as the calls of modern clients share it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from bridge.protocol import names
from bridge.protocol.errors import PeerError
from bridge.protocol.handshake import Hello
from bridge.protocol.interfaces import DEAF, Audience, Caller, Request, Session
from bridge.protocol.raw import Fields, fields
from bridge.protocol.revisions import NEWEST_LEGACY
from bridge.timers import IdleTimer
from bridge.translate.context import Context
from bridge.translate.durable import DurableSession
from bridge.translate.reverse.call import Call
from bridge.translate.reverse.client import Client
from bridge.translate.reverse.listeners import Listeners, Subscriptions
from bridge.translate.reverse.questions import Switchboard
from bridge.translate.reverse.roots import Habit, Roots

_LEVELS = list(names.SEVERITY)


class Lane:
    def __init__(
        self,
        context: Context,
        client: Client,
        caller: Caller,
        habit: Habit,
        listeners: Listeners,
        on_idle: Callable[["Lane"], None],
        on_modern: Callable[[], None],
    ) -> None:
        self._context, self._listeners, self._on_modern = context, listeners, on_modern
        self.session = DurableSession(self._open, client.hello, caller, self, context.settings)
        self.switchboard = Switchboard(context, client.capabilities)
        self.subscriptions = Subscriptions(self.session.call, self)
        self.roots = Roots(habit)
        self.users = 0
        self.held_alone = self.has_run_calls = False
        self._severity = len(_LEVELS)
        self._setting_level = asyncio.Lock()
        self.idle = IdleTimer(context.settings.idle_timeout, lambda: self.users > 0, lambda: on_idle(self))

    async def _open(self, hello: Hello, caller: Caller, audience: Audience) -> Session:
        self.roots.restart()
        session = await self._context.server.open(hello, caller, audience)
        try:
            await self.roots.until_applied(session.call, caller)
        except BaseException:
            session.close()
            raise
        return session

    async def lower_level(self, severity: int, caller: Caller) -> None:
        """The session logs at the lowest level that any call has asked for, and each call filters for itself."""
        if severity < self._severity and (await self.session.ready(caller)).offers("logging"):
            async with self._setting_level:
                if severity < self._severity:
                    with suppress(PeerError):
                        await self.session.call(Request(names.SET_LEVEL, fields(level=_LEVELS[severity])), caller, DEAF)
                    self._severity = severity

    @property
    def listening(self) -> bool:
        return bool(self._listeners.all)

    def notify(self, method: str, params: Fields) -> None:
        if method in names.CHANGES:
            self._listeners.notify(method, params)
        else:
            self.switchboard.pass_on(method, params)

    async def ask(self, method: str, params: Fields) -> Fields:
        return await self.ask_through(None, method, params)

    async def ask_through(self, call: Call | None, method: str, params: Fields) -> Fields:
        self.switchboard.check(call, method, params)
        if method == names.LIST_ROOTS and (self.roots.key is not None or not self.switchboard.has_carrier):
            return await self.roots.tell(self._context.settings.question_timeout)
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
