"""One server, and what is known of its era.

`open` gives a legacy server's sessions and `call` is a modern server's service. Each raises `WrongEra` when the other
one is needed. Only `open` searches, so an era that stops working is found again in the same way as at first.
"""

import asyncio
import re
import time

from bridge.config import ServerSettings
from bridge.jobs import Jobs
from bridge.log import log
from bridge.protocol import names
from bridge.protocol.convert.capabilities import client_capabilities
from bridge.protocol.errors import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    Interrupted,
    PeerError,
    Refused,
    Rejected,
    RpcError,
    Unreachable,
    WrongEra,
)
from bridge.protocol.handshake import Hello, self_description
from bridge.protocol.interfaces import Audience, Caller, Request, Session, Sink
from bridge.protocol.modern import own_request
from bridge.protocol.raw import Fields
from bridge.protocol.revisions import MODERN
from bridge.state.catalog import Catalog
from bridge.system.process import Processes
from bridge.upstream.connectors import ChildConnector, Connector, HttpConnector
from bridge.upstream.link import Link
from bridge.upstream.probe import probe, proves_modern
from bridge.upstream.session import LegacySession

_SOUNDS_LEGACY = re.compile("session|initiali[sz]", re.IGNORECASE)
_DOUBT_SECONDS = 10
_RECHECK_SECONDS = 2


class Server:
    def __init__(self, settings: ServerSettings, catalog: Catalog, processes: Processes) -> None:
        self._settings, self._catalog = settings, catalog
        self.is_http = settings.url is not None
        self._connector: Connector = (
            HttpConnector(settings, catalog) if self.is_http else ChildConnector(settings, processes)
        )
        self._pinned = settings.upstream_era != "auto"
        self._legacy = settings.upstream_era == "legacy"
        self._link: Link | None = None
        self._search: asyncio.Future[RpcError | None] | None = None
        self._next_doubt, self._jobs = 0.0, Jobs()
        self.found = 0
        """How often a modern server was found. What was learnt from an earlier one is void."""

    @property
    def is_modern(self) -> bool:
        return self._link is not None and self._link.ended is None

    def accepted(self, caller: Caller) -> bool:
        return self._connector.accepted(caller)

    async def open(self, hello: Hello, caller: Caller, audience: Audience) -> Session:
        try:
            async with asyncio.timeout(seconds := self._settings.start_timeout):
                session = await self._connect(hello, caller, audience)
                try:
                    await session.begin(caller)
                except BaseException:
                    session.close()
                    raise
        except TimeoutError:
            # The probe may be what silenced a child. Should it be modern, it will say so to `initialize`.
            self._legacy |= not (self.is_http or self._pinned)
            raise Unreachable(f"The server did not start to answer within {seconds:g} s (--start-timeout)") from None
        except Interrupted as error:  # a handshake has no outcome to doubt
            failure = Unreachable(error.cause, status=error.status, headers=error.headers)
            failure.rest = error.rest
            raise failure from None
        return session

    async def _connect(self, hello: Hello, caller: Caller, audience: Audience) -> LegacySession:
        while self._search:
            if failure := await asyncio.shield(self._search):
                raise failure
        if self.is_modern:
            raise WrongEra
        if self._legacy:
            try:
                return await self._connector.legacy(hello, caller, audience)
            except (PeerError, Rejected):
                if self._pinned:
                    raise
                self._legacy = False
                return await self._connect(hello, caller, audience)
        # Callers of a URL search side by side, each with its own credential. A modern child must start only once.
        search: asyncio.Future[RpcError | None] = asyncio.get_running_loop().create_future()
        self._search, failure = None if self.is_http else search, None
        try:
            return await self._find(hello, caller, audience)
        except Unreachable as error:
            failure = error
            raise
        finally:
            self._search = None
            search.set_result(failure)

    async def _find(self, hello: Hello, caller: Caller, audience: Audience) -> LegacySession:
        found: Link | LegacySession
        if self._pinned:
            found = await self._connector.modern(caller)
        else:
            capabilities = client_capabilities(hello.capabilities, hello.revision, MODERN, self._settings.extension)
            found = await self._connector.either(hello, self_description(capabilities, hello.info), caller, audience)
        if isinstance(found, LegacySession):
            if not self._legacy:
                log.info("found the server", revision=found.greeting.revision.name)
            self._legacy = True
            return found
        if found is not self._link:
            log.info("found the server", revision=MODERN.name)
            self._link, self._legacy = found, False
            self.found += 1
        raise WrongEra

    async def call(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        link = self._link
        if link is None or link.ended is not None:
            raise WrongEra("The server stopped")
        try:
            result = await link.call(request, caller, sink)
        except (PeerError, Rejected, Interrupted) as error:
            if self.is_http and not self._pinned:
                await self._reconsider(error, link, request, caller)
            raise
        if request.method == names.LIST_TOOLS:
            # A modern HTTP client leaves out such tools itself.
            self._catalog.learn(request, caller, result, drop_invalid=self.is_http and request.mirrored is None)
        if "resultType" not in result:  # a legacy server without sessions answers anything
            self._doubt(link, request, caller)
        return result

    async def _reconsider(self, error: RpcError, link: Link, request: Request, caller: Caller) -> None:
        """After a rollback, a modern request fails in whatever way the old server turns away a stranger."""
        if isinstance(error, PeerError) and error.code in (HEADER_MISMATCH, MISSING_CAPABILITY):
            return
        unknown_method = error.code == METHOD_NOT_FOUND and request.method in (names.DISCOVER, names.LISTEN)
        if isinstance(error, Rejected) or error.status == 400 or unknown_method:
            if not await self._still_modern(link, request, caller):
                raise WrongEra from None
        elif isinstance(error, Interrupted) and error.data is not None:
            await self._still_modern(link, request, caller)
        elif isinstance(error, Interrupted) or _SOUNDS_LEGACY.search(error.message):
            self._doubt(link, request, caller)

    def _doubt(self, link: Link, request: Request, caller: Caller) -> None:
        if self.is_http and not self._pinned and (now := time.monotonic()) > self._next_doubt:
            self._next_doubt = now + _DOUBT_SECONDS
            self._jobs.start(self._still_modern(link, request, caller))

    async def _still_modern(self, link: Link, request: Request, caller: Caller) -> bool:
        try:
            async with asyncio.timeout(_RECHECK_SECONDS):
                answer = await probe(link, own_request(names.DISCOVER, request).meta, caller)
        except TimeoutError:
            answer = {}
        if proves_modern(answer) or isinstance(answer, Unreachable | Refused):
            return True
        self._link = None
        return False

    async def notify(self, method: str, params: Fields, caller: Caller) -> None:
        if self._link is None:
            raise WrongEra
        await self._link.notify(method, params, caller)

    async def close(self) -> None:
        self._jobs.cancel()
        await self._connector.close()
