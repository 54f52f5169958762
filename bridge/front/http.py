"""The HTTP listener's handler: the guard, the caller, and which server and transport a path belongs to."""

import asyncio
from collections.abc import Sequence
from urllib.parse import unquote

from aiohttp import hdrs, web
from structlog.contextvars import bind_contextvars
from yarl import URL

from bridge.auth.callers import identify
from bridge.config import ListenerSettings
from bridge.front.desk import Desk
from bridge.front.guard import Guard, is_local_name, is_loopback, preflight_headers
from bridge.front.mount import Handler, Mount
from bridge.front.visit import Visit, refusal
from bridge.protocol.errors import INVALID_REQUEST, RpcError


def is_private(settings: ListenerSettings) -> bool:
    """Whether only this machine's programs can reach the listener, as far as the bridge can know."""
    return settings.public_url is None and is_loopback(settings.host or "localhost")


class HttpFront:
    def __init__(self, settings: ListenerSettings, desks: Sequence[Desk]) -> None:
        self._guard, self._private = Guard(settings), is_private(settings)
        # The public address may be given with or without the endpoint's own path.
        base = (settings.public_url or "").partition("?")[0].rstrip("/").removesuffix("/mcp").removesuffix("/sse")
        self.mounts = [Mount(desk, base) for desk in desks]
        # A proxy in front may or may not strip its prefix.
        prefixes = {"", URL(base).path.rstrip("/")}
        self._places: dict[str, tuple[Mount, Handler]] = {
            prefix + unquote(mount.path) + path + slash: (mount, handler)
            for prefix in prefixes
            for mount in self.mounts
            for path, handler in mount.handlers.items()
            for slash in ("", "/")
        }
        self._hint = "Each server is at /servers/NAME/mcp" if desks[0].name else "The MCP endpoint is /mcp"

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            headers = self._guard.check(request)
        except RpcError as error:
            return refusal(error)
        if (place := self._places.get(request.path)) is None:
            nothing = RpcError(INVALID_REQUEST, f"Nothing is at this path. {self._hint}", status=404)
            return refusal(nothing, None, headers)
        mount, handler = place
        if mount.path:
            bind_contextvars(server=mount.desk.name)  # for the log, also of all that the request starts
        local = self._private and is_local_name(request.headers.get(hdrs.HOST, "localhost"))
        visit = Visit(request, identify(request.headers, local=local), headers, mount.keepalive)
        try:
            if headers and request.method == hdrs.METH_OPTIONS:
                headers += preflight_headers(request)
                return visit.empty(204)
            return await handler(visit)
        except RpcError as error:
            return refusal(error, visit.id, headers)

    async def drain(self) -> None:
        await asyncio.gather(*(mount.drain() for mount in self.mounts))
