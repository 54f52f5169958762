"""How a link to a server that is a command comes about."""

import asyncio
from contextlib import suppress
from functools import partial

from bridge.config import ServerSettings
from bridge.jobs import Backoff, closed_on_failure
from bridge.protocol import names
from bridge.protocol.errors import Interrupted, PeerError, RpcError, SessionLost
from bridge.protocol.handshake import Hello
from bridge.protocol.interfaces import DEAF, Audience, Caller, Request
from bridge.protocol.raw import Fields
from bridge.protocol.revisions import NEWEST
from bridge.state.quota import Quota
from bridge.system.children.process import Processes
from bridge.upstream.child.link import ChildLink
from bridge.upstream.child.personal import PersonalChildren
from bridge.upstream.connector import Connector, Modern
from bridge.upstream.link import Link
from bridge.upstream.probe import probe, race
from bridge.upstream.session import LegacySession, initialize


class ChildConnector(Connector):
    _PATIENCE = 0.25

    def __init__(self, settings: ServerSettings, processes: Processes) -> None:
        super().__init__(settings)
        self._processes, self._children = processes, Quota("child processes", settings, "max_children")
        self._failed_starts, self._backoff = 0, Backoff(longest=0.75)

    async def _start(self, caller: Caller, audience: Audience) -> ChildLink:
        with closed_on_failure(ChildLink(self._links, audience, self._children, caller.id)) as link:
            await link.start(self._processes, caller.variables)
        return link

    async def _hold_back(self) -> None:
        if self._failed_starts > 1:
            await self._backoff.pause()

    def _for_all(self, link: Link, caller: Caller) -> Modern:
        if not self._settings.header_env:
            return link
        return PersonalChildren(link, caller, partial(self._start, audience=DEAF), self._settings.idle_timeout)

    async def modern(self, caller: Caller) -> Modern:
        await self._hold_back()
        self._failed_starts += 1  # it is asked for again only once this one has ended
        return self._for_all(await self._start(caller, DEAF), caller)

    async def legacy(self, hello: Hello, caller: Caller, audience: Audience) -> LegacySession:
        await self._hold_back()
        return await self._greet(hello, caller, audience)

    async def _greet(self, hello: Hello, caller: Caller, audience: Audience) -> LegacySession:
        with closed_on_failure(await self._start(caller, audience)) as link:
            try:
                session = await initialize(link, hello, caller, self._settings.extension)
            except (Interrupted, SessionLost):
                self._failed_starts += 1
                raise Interrupted(
                    f"{link.ended or 'The server process failed'} before its handshake. "
                    "Run the command by itself to see why, and check its arguments and --env"
                ) from None
        self._failed_starts = 0
        return session

    async def either(self, hello: Hello, meta: Fields, caller: Caller, audience: Audience) -> Modern | LegacySession:
        spoilt = False  # for modern use, by a handshake that the process did not refuse

        async def handshake() -> LegacySession:
            nonlocal spoilt
            spoilt = True
            try:
                return await initialize(link, hello, caller, self._settings.extension)
            except PeerError:
                spoilt = False
                raise

        await self._hold_back()
        with closed_on_failure(await self._start(caller, audience)) as link:
            nudging = asyncio.create_task(_nudge(link, caller))
            try:
                modern, session = await race(
                    probe(link, meta, caller), handshake, self.patience.timeout(self._PATIENCE)
                )
            except (Interrupted, SessionLost):  # old servers die of the probe
                await link.stop()
                return await self._greet(hello, caller, audience)
            finally:
                nudging.cancel()
        self._failed_starts = 0
        if session and not modern:
            return session
        if spoilt:
            await link.stop()  # first, as it may hold a lock or a port
            link = await self._start(caller, DEAF)
        link.audience, self.revision = DEAF, modern or NEWEST
        return self._for_all(link, caller)

    def accepted(self, caller: Caller) -> bool:
        return True

    def count_children(self) -> int:
        return self._children.used


async def _nudge(link: Link, caller: Caller) -> None:
    """An old Python server that the probe has killed cannot exit until its reader gets one more line."""
    await asyncio.sleep(1)
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                with suppress(RpcError):  # any answer shows that it lives
                    await link.call(Request(names.PING), caller, DEAF)
                return
