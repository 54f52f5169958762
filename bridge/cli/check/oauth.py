"""What would stop a client, or the bridge itself, from logging in to a protected server."""

from bridge.auth.login.discovery import discover, provoke
from bridge.auth.login.errors import LoginFailed
from bridge.auth.login.web import Web
from bridge.auth.served import advertised
from bridge.config import ServerSettings
from bridge.system.network import Network


async def mismatches(settings: ServerSettings, served_at: str) -> list[str]:
    found = []
    if mismatch := await advertised.mismatch(settings, served_at):
        found.append(f"OAuth, with `serve`: {mismatch}")
    if obstacle := await _obstacle(settings):
        found.append(f"OAuth, with `stdio` and `login`: {obstacle}")
    return found


async def _obstacle(settings: ServerSettings) -> str | None:
    web = Web(settings, Network(settings.ca_file))
    try:
        site = await discover(web, settings, await provoke(web), None)
    except LoginFailed as failure:
        return failure.message
    metadata = site.metadata
    known = settings.client_id or (settings.client_metadata_url and metadata.client_id_metadata_document_supported)
    if not (known or metadata.registration_endpoint):
        return "The login server does not register clients by itself. Register one, and give its --client-id"
    return None
