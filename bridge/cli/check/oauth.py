"""What would stop a client, or the bridge itself, from logging in to a protected server."""

from typing import NamedTuple

from bridge.auth.login.clients import NO_REGISTRATION
from bridge.auth.login.discovery import discover, provoke
from bridge.auth.login.errors import LoginFailed
from bridge.auth.login.web import Web
from bridge.auth.served import advertised
from bridge.config import ServerSettings


class Protection(NamedTuple):
    offers_login: bool = False
    mismatches: tuple[str, ...] = ()


async def protection(settings: ServerSettings, served_at: str) -> Protection:
    web, offered, obstacle = Web(settings), True, None
    try:
        site = await discover(web, settings, await provoke(web), None)
    except LoginFailed as failure:
        obstacle = failure.message
    else:
        offered, metadata = not site.guessed, site.metadata
        described = settings.client_metadata_url and metadata.client_id_metadata_document_supported
        if not (settings.client_id or described or metadata.registration_endpoint):
            obstacle = NO_REGISTRATION
    found = {"`serve`": await advertised.mismatch(settings, served_at), "`stdio` and `login`": obstacle}
    return Protection(offered, tuple(f"OAuth, with {where}: {what}" for where, what in found.items() if what))
