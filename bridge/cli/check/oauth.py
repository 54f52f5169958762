"""What would stop a client, or the bridge itself, from logging in to a protected server."""

from typing import NamedTuple

from bridge.auth.login.browser import check_support
from bridge.auth.login.clients import NO_REGISTRATION, configured_client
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
        offered = not site.guessed
        if not (configured_client(settings, site, None) or site.metadata.registration_endpoint):
            raise LoginFailed(NO_REGISTRATION)
        if settings.login in (None, "browser"):
            check_support(site.metadata)
    except LoginFailed as failure:
        obstacle = failure.message
    found = {"`serve`": await advertised.mismatch(settings, served_at), "`stdio` and `login`": obstacle}
    return Protection(offered, tuple(f"OAuth, with {where}: {what}" for where, what in found.items() if what))
