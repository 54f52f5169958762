"""The HTTP listener's handler: the guard, the caller, and which server and transport a path belongs to."""

import asyncio
import re
from collections.abc import Sequence
from urllib.parse import unquote

from aiohttp import hdrs, web
from structlog.contextvars import bind_contextvars
from yarl import URL

from bridge.auth.callers import identify, is_forwarded
from bridge.config import ListenerSettings
from bridge.front.admin.pages import Admin
from bridge.front.desk import Desk
from bridge.front.guard import Guard, is_local_name, is_loopback, preflight_headers
from bridge.front.mount import Handler, Mount
from bridge.front.visit import Visit, refusal
from bridge.protocol.errors import INVALID_REQUEST, RpcError
from bridge.report.deprecations import REGISTRATION

_WELL_KNOWN = re.compile(r"/\.well-known/[^/]+")


def is_private(settings: ListenerSettings) -> bool:
    """Whether only this machine's programs can reach the listener, as far as the bridge can know."""
    return settings.public_url is None and is_loopback(settings.host or "localhost")


class HttpFront:
    def __init__(self, settings: ListenerSettings, desks: Sequence[Desk]) -> None:
        self._guard, self._private = Guard(settings), is_private(settings)
        base = settings.public_base
        self.mounts = [Mount(desk, base, private=self._private) for desk in desks]
        # A proxy in front may or may not strip its prefix.
        prefixes = {"", URL(base).path.rstrip("/")}
        self._roots = [
            (prefix + unquote(mount.path), mount) for prefix in sorted(prefixes)[::-1] for mount in self.mounts
        ]
        self._places: dict[str, tuple[Mount, Handler]] = {
            root + path + slash: (mount, handler)
            for root, mount in self._roots
            for path, handler in mount.handlers.items()
            for slash in ("", "/")
        }
        self.admin = Admin(desks, prefixes, self._guard)
        self._hint = "Each server is at /servers/NAME/mcp" if desks[0].name else "The MCP endpoint is /mcp"

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path in self.admin.pages:
            return await self.admin.handle(
                request, trusted=self._is_local(request) and not is_forwarded(request.headers)
            )
        try:
            headers = self._guard.check(request)
        except RpcError as error:
            return refusal(error, None, self._guard.cors(request))
        if headers and request.method == hdrs.METH_OPTIONS:  # a preflight carries no credentials
            return web.Response(status=204, headers=headers + preflight_headers(request))
        if (place := self._places.get(request.path)) is None:
            return await self._elsewhere(request, headers)
        mount, handler = place
        if mount.path:
            bind_contextvars(server=mount.desk.name)  # for the log, also of all that the request starts
        local = self._is_local(request)
        visit, gate = None, mount.access.gate
        try:
            caller = await gate.admit(request, local=local) if gate else identify(request.headers, local=local)
            response = await handler(visit := Visit(request, caller, headers, mount.keepalive))
        except RpcError as error:
            response = refusal(error, visit.id if visit else None, headers)
        if response.status == 401:
            mount.access.challenged(request, response)
        return response

    def _is_local(self, request: web.BaseRequest) -> bool:
        return self._private and is_local_name(request.headers.get(hdrs.HOST, "localhost"))

    async def _elsewhere(self, request: web.BaseRequest, headers: list[tuple[str, str]]) -> web.Response:
        """The rest can only be part of a login. A well-known name stands before the server's path, or after it."""
        name = found[0] if (found := _WELL_KNOWN.match(request.path)) else ""
        path = request.path.removeprefix(name)
        root, mount = next((each for each in self._roots if f"{path}/".startswith(f"{each[0]}/")), ("", None))
        try:
            response = await mount.access.help_log_in(request, name + path.removeprefix(root)) if mount else None
            if response is None:
                raise RpcError(INVALID_REQUEST, f"Nothing is at this path. {self._hint}", status=404)
        except RpcError as error:
            return refusal(error, None, headers)
        if mount and response.status == 201:  # in OAuth, only a registration creates something
            mount.desk.ledger.used(REGISTRATION)
        response.headers.extend(headers)
        return response

    async def drain(self) -> None:
        await asyncio.gather(*(mount.drain() for mount in self.mounts))
        self.admin.close()
