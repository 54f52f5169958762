"""The HTTP listener's handler: the guard, the caller, and which server and transport a path belongs to."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

from aiohttp import HttpVersion10, hdrs, web
from structlog.contextvars import bind_contextvars
from yarl import URL

from bridge.auth.callers import identify, is_forwarded
from bridge.config import ListenerSettings
from bridge.front.desk import Desk
from bridge.front.http.admin import Admin
from bridge.front.http.guard import Guard, is_local_name, preflight_headers
from bridge.front.http.keeper import Keeper
from bridge.front.http.mount import Mount, path_of
from bridge.front.http.responses import refusal
from bridge.front.http.visit import Handler, Visit
from bridge.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, RpcError
from bridge.report.deprecations import REGISTRATION
from bridge.system.hosts import is_loopback

_WELL_KNOWN = re.compile(r"/\.well-known/[^/]+")


def is_private(settings: ListenerSettings) -> bool:
    """Whether only this machine's programs can reach the listener, as far as the bridge can know."""
    return settings.public_url is None and is_loopback(settings.host or "localhost")


class HttpFront:
    def __init__(
        self,
        settings: ListenerSettings,
        desks: Sequence[Desk],
        keepers: Mapping[str, Keeper],
        left_out: Mapping[str, str],
    ) -> None:
        """`left_out` names the servers whose entries are unusable, each with its mistake."""
        self._guard, self._private = Guard(settings), is_private(settings)
        base = settings.public_base
        self.mounts = [Mount(desk, keepers.get(desk.name), base, private=self._private) for desk in desks]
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
        self._left_out = {prefix + unquote(path_of(name)): left_out[name] for prefix in prefixes for name in left_out}
        self.admin = Admin(desks, left_out, prefixes, self._guard)
        self._hint = "Each server is at /servers/NAME/mcp" if desks[0].name else "The MCP endpoint is /mcp"

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path in self.admin.pages:
            return await self.admin.handle(request, trusted=self._is_trusted(request))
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
        """Unless it is told otherwise, nginx rewrites Host and adds no header. Only its HTTP/1.0 gives it away."""
        named = request.headers.get(hdrs.HOST, "localhost")
        return self._private and is_local_name(named) and request.version != HttpVersion10

    def _is_trusted(self, request: web.BaseRequest) -> bool:
        return self._is_local(request) and not is_forwarded(request.headers)

    async def _elsewhere(self, request: web.BaseRequest, headers: list[tuple[str, str]]) -> web.Response:
        """A server that is left out, or part of a login. A well-known name may stand before a server's path."""
        if mistake := self._left_out.get(request.path.rstrip("/").rpartition("/")[0]):
            why = mistake if self._is_trusted(request) else "its entry has a mistake, which the bridge's log names"
            return refusal(RpcError(INTERNAL_ERROR, f"This server is left out: {why}", status=503), None, headers)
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
