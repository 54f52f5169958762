"""How a link to a server at a URL comes about."""

from bridge.config import ServerSettings
from bridge.jobs import closed_on_failure
from bridge.protocol.errors import MODERN_CODES, Interrupted, PeerError, Rejected
from bridge.protocol.handshake import Hello
from bridge.protocol.interfaces import Audience, Caller
from bridge.protocol.raw import Fields
from bridge.protocol.revisions import NEWEST
from bridge.state.catalog import Catalog
from bridge.upstream.connector import Connector
from bridge.upstream.http.address import PATH_FIX
from bridge.upstream.http.endpoint import Endpoint
from bridge.upstream.http.sse import SseLink
from bridge.upstream.http.stateful import StatefulLink
from bridge.upstream.http.stateless import StatelessLink
from bridge.upstream.link import Link
from bridge.upstream.probe import probe, race
from bridge.upstream.session import LegacySession, initialize


class HttpConnector(Connector):
    _PATIENCE = 2.0

    def __init__(self, settings: ServerSettings, catalog: Catalog) -> None:
        super().__init__(settings)
        self.endpoint = Endpoint(settings)
        self.patience = self.endpoint.patience
        self._stateless = StatelessLink(self._links, self.endpoint, catalog)

    async def modern(self, caller: Caller) -> Link:
        return self._stateless

    async def legacy(self, hello: Hello, caller: Caller, audience: Audience) -> LegacySession:
        try:
            with closed_on_failure(StatefulLink(self._links, self.endpoint, audience, caller)) as link:
                return await initialize(link, hello, caller, self._settings.extension)
        except (Rejected, PeerError) as refusal:
            if isinstance(refusal, PeerError) and (refusal.status is None or refusal.code in MODERN_CODES):
                raise
            with closed_on_failure(SseLink(self._links, self.endpoint, audience, caller)) as old:
                try:
                    await old.start()
                except (Rejected, Interrupted):
                    if isinstance(refusal, Rejected):
                        refusal.message += f". {PATH_FIX}"
                    raise refusal from None
                return await initialize(old, hello, caller, self._settings.extension)

    async def either(self, hello: Hello, meta: Fields, caller: Caller, audience: Audience) -> Link | LegacySession:
        probing, patience = probe(self._stateless, meta, caller), self.patience.timeout(self._PATIENCE)
        modern, session = await race(probing, lambda: self.legacy(hello, caller, audience), patience)
        if session and not modern:
            return session
        if session:
            session.close()
        self._stateless.revision = self.revision = modern or NEWEST
        return self._stateless

    @property
    def has_challenged(self) -> bool:
        return self.endpoint.has_challenged

    async def seems_protected(self, meta: Fields, caller: Caller) -> bool:
        """Unlike a handshake, the probe leaves no session behind."""
        if not self.has_challenged and self._settings.upstream_era != "legacy":
            await probe(self._stateless, meta, caller)
        return self.has_challenged and not self.accepted(caller)

    def accepted(self, caller: Caller) -> bool:
        return self.endpoint.accepted(caller)

    async def close(self) -> None:
        await super().close()
        await self.endpoint.close()
