"""From a server's refusal to its login server, by the discovery forms of every revision."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import Field
from yarl import URL

from bridge.auth.login.addresses import covers
from bridge.auth.login.challenge import Challenge, read_challenge
from bridge.auth.login.errors import LoginFailed
from bridge.auth.login.records import Model
from bridge.auth.login.web import Reply, Web
from bridge.config import LoginSettings
from bridge.protocol.headers import EVENT_STREAM, JSON

_MOST_ISSUERS = 5


class ResourceMetadata(Model):
    resource: str
    authorization_servers: tuple[str, ...] = Field(min_length=1)
    scopes_supported: tuple[str, ...] = ()


class IssuerMetadata(Model):
    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    device_authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = ()
    grant_types_supported: tuple[str, ...] = ()
    code_challenge_methods_supported: tuple[str, ...] = ()
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()
    client_id_metadata_document_supported: bool = False
    authorization_response_iss_parameter_supported: bool = False


class Site(NamedTuple):
    """Where to log in, and for what."""

    metadata: IssuerMetadata
    resource: str
    scopes: tuple[str, ...] = ()
    guessed: bool = False
    """The server publishes nothing, so it may have no login at all."""


async def provoke(web: Web) -> Challenge:
    """The challenge to a request without a token. A server that lets it pass may still publish its metadata."""
    ping, accept = '{"jsonrpc":"2.0","id":0,"method":"ping"}', {"Accept": f"{JSON}, {EVENT_STREAM}"}
    reply = await web.request(str(web.server), ping, {"Content-Type": JSON, **accept})
    if reply.status in (404, 405):  # as on HTTP+SSE
        reply = await web.request(str(web.server), None, accept)
    return read_challenge(reply.status, reply.challenges) or Challenge()


async def discover(web: Web, settings: LoginSettings, challenge: Challenge, known_issuer: str | None) -> Site:
    server = web.server.with_query(None)
    named = [challenge.metadata_url] if challenge.metadata_url else []
    usual = [_well_known(url, "oauth-protected-resource") for url in (server, server.origin())]
    if not (reply := await first_with(web, [*named, *usual], "authorization_servers")):
        return await _own_login(web, settings.resource or str(server).removesuffix("/"))
    described = reply.read(ResourceMetadata, "resource metadata")
    if not (settings.resource or covers(described.resource, server)):
        raise LoginFailed(
            f"The metadata of {server.origin()} describes another resource, whose tokens this server must not get. "
            "Use the address that it advertises, or name the resource with --resource"
        )
    failures = []
    for issuer in sorted(described.authorization_servers, key=lambda each: each != known_issuer)[:_MOST_ISSUERS]:
        try:
            if metadata := await _describe(web, issuer):
                return Site(metadata, settings.resource or described.resource, described.scopes_supported)
            failures.append(LoginFailed(f"The login server {web.check(issuer).origin()} publishes no OAuth metadata"))
        except LoginFailed as failure:
            failures.append(failure)
    raise failures[0]


async def _own_login(web: Web, resource: str) -> Site:
    """In 2025-03-26 the server's host is its login server, with fixed paths unless it publishes others."""
    root = str(web.server.origin())
    if metadata := await _describe(web, root):
        return Site(metadata, resource)
    fixed = IssuerMetadata(
        issuer=root,
        authorization_endpoint=f"{root}/authorize",
        token_endpoint=f"{root}/token",
        registration_endpoint=f"{root}/register",
        code_challenge_methods_supported=("S256",),
    )
    return Site(fixed, resource, guessed=True)


async def _describe(web: Web, issuer: str) -> IssuerMetadata | None:
    if not (reply := await issuer_reply(web, issuer)):
        return None
    metadata = reply.read(IssuerMetadata, "OAuth metadata")
    web.check(metadata.token_endpoint)
    return metadata


async def issuer_reply(web: Web, issuer: str, mark: str = "issuer") -> Reply | None:
    """The first of the issuer's own metadata documents that has this field."""
    url = web.check(issuer)
    places = [_well_known(url, "oauth-authorization-server"), _well_known(url, "openid-configuration")]
    reply = await first_with(web, [*places, f"{str(url).rstrip('/')}/.well-known/openid-configuration"], mark)
    # With or without a last slash, an issuer has the same well-known address.
    if reply and str(reply.body.get("issuer")).removesuffix("/") != issuer.removesuffix("/"):
        raise LoginFailed(f"The OAuth metadata of {url.origin()} names another issuer, so it cannot be trusted")
    return reply


def _well_known(url: URL, name: str) -> str:
    return f"{url.origin()}/.well-known/{name}{url.raw_path.rstrip('/')}"


async def first_with(web: Web, addresses: Iterable[str], mark: str) -> Reply | None:
    """The first document with this field. An outage must not pass for a server that has none."""
    outage = None
    for address in dict.fromkeys(addresses):
        reply = await web.request(address)
        if reply.status == 200 and mark in reply.body:
            return reply
        outage = reply if reply.is_outage else outage
    if outage:
        raise LoginFailed(f"{outage.origin} answered HTTP {outage.status} when asked how to log in")
    return None
