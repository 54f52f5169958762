"""The authentication of one server's callers, and its routes beside the MCP endpoints."""

import re
from typing import TYPE_CHECKING

from aiohttp import hdrs, web

from bridge.auth.caller import identify
from bridge.auth.inbound.address import Address
from bridge.auth.inbound.passing import Passing
from bridge.auth.inbound.query import clients_query
from bridge.protocol.interfaces import Caller
from bridge.settings import ServerSettings

if TYPE_CHECKING:
    from bridge.auth.inbound.authenticator import Authenticator
    from bridge.auth.inbound.paths import ForwardedPaths
    from bridge.auth.inbound.relay import Relay
    from bridge.auth.inbound.relayed_tokens import RelayedTokens
    from bridge.auth.inbound.resource_metadata import NamedIssuers

_JWT = re.compile(r"(?i:bearer|dpop) +(ey[\w-]+\.[\w-]+\.[\w-]+)", re.ASCII)


class AuthRoutes:
    """Holds one server's authenticator, OAuth relay and forwarded paths, and imports each only if it is needed."""

    def __init__(self, settings: ServerSettings, address: Address) -> None:
        self._settings = settings
        self.address = address
        self._relay: Relay | None = None
        self._issuers: NamedIssuers | None = None
        self._tokens: RelayedTokens | None = None
        self._relays_login = settings.relays_login
        self.has_replicas = False
        self.authenticator: Authenticator | None = None
        if settings.verifies_callers or settings.forward_header or settings.header_env:
            from bridge.auth.inbound import authenticator

            self.authenticator = authenticator.Authenticator(settings, address)
        self._passing = Passing(settings, address.root) if settings.url else None
        self._paths: ForwardedPaths | None = None
        if self._passing and settings.forward_path:
            from bridge.auth.inbound import paths

            self._paths = paths.ForwardedPaths(settings, address, self._passing)

    async def admit(self, request: web.BaseRequest, endpoint: str, *, local: bool) -> Caller:
        """Return the caller of a request to an MCP endpoint, with its headers and query that go to the server."""
        caller = await self._identify(request, local=local)
        if caller.headers and self._relays_login and not caller.verified:
            caller = await self._token_holder(caller, request.headers.get(hdrs.AUTHORIZATION, ""))
        if (passing := self._passing) is None:
            return caller
        query = request.raw_path.partition("?")[2]
        return passing.apply(caller, request.headers, query and passing.query.check(clients_query(query, endpoint)))

    async def _identify(self, request: web.BaseRequest, *, local: bool) -> Caller:
        if self.authenticator:
            return await self.authenticator.admit(request, local=local)
        return identify(request.headers, local=local)

    async def _token_holder(self, caller: Caller, authorization: str) -> Caller:
        if self._tokens and (known := self._tokens.known(caller)):
            return known
        if not (jwt := _JWT.fullmatch(authorization)):
            return caller
        if self._tokens is None:
            from bridge.auth.inbound.relayed_tokens import RelayedTokens

            self._tokens = RelayedTokens(self._settings, self._named_issuers(), has_replicas=self.has_replicas)
        return await self._tokens.identify(caller, jwt[1])

    def _named_issuers(self) -> "NamedIssuers":
        if self._issuers is None:
            from bridge.auth.inbound.resource_metadata import NamedIssuers

            self._issuers = NamedIssuers(self._settings)
        return self._issuers

    async def server_uses_oauth(self) -> bool:
        """True if the server's resource metadata names an issuer."""
        return self._relays_login and await self._named_issuers().exist()

    async def serve_forwarded(
        self, request: web.BaseRequest, root: str, headers: list[tuple[str, str]], *, local: bool
    ) -> web.StreamResponse | None:
        """Serve a path that `--forward-path` names below `root`. Return None for any other path."""
        if self._paths and (path := self._paths.find(request, root)):
            return await self._paths.forward(request, path, await self._identify(request, local=local), headers)
        return None

    @property
    def api_keys(self) -> frozenset[str]:
        return self.authenticator.api_keys.keys if self.authenticator else frozenset()

    def _relaying(self) -> "Relay | None":
        if self._relay is None and self._relays_login:
            from bridge.auth.inbound.relay import Relay

            self._relay = Relay(self._settings, self.address)
        return self._relay

    async def serve_oauth(self, request: web.BaseRequest, path: str) -> web.Response | None:
        """Serve OAuth metadata or an OAuth endpoint, which need no credential. Return None for any other path."""
        if relay := self._relaying():
            return await relay.answer(request, path)
        if (
            self.authenticator
            and request.method == hdrs.METH_GET
            and (document := await self.authenticator.document(request, path))
        ):
            return web.json_response(document)
        return None

    def challenged(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        """Show a 401 response to the OAuth relay, which notes its metadata URL and logs a mismatch of addresses."""
        if relay := self._relaying():
            relay.challenged(request, response)

    def close(self) -> None:
        for part in (self.authenticator, self._relay, self._issuers, self._tokens):
            if part:
                part.close()
