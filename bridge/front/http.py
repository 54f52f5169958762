"""The HTTP listener's handler: the guard, the caller, and which transport a path belongs to."""

from collections.abc import Awaitable, Callable

from aiohttp import hdrs, web
from yarl import URL

from bridge.auth.callers import identify
from bridge.config import ListenerSettings
from bridge.front.desk import Desk
from bridge.front.guard import Guard, is_local_name, is_loopback, preflight_headers
from bridge.front.sse import Sse
from bridge.front.stream import Stream
from bridge.front.streamable import Streamable
from bridge.front.visit import Visit, refusal
from bridge.protocol.errors import INVALID_REQUEST, RpcError
from bridge.timers import Ticker

Handler = Callable[[Visit], Awaitable[web.StreamResponse]]


def is_private(settings: ListenerSettings) -> bool:
    """Whether only this machine's programs can reach the listener, as far as the bridge can know."""
    return settings.public_url is None and is_loopback(settings.host or "localhost")


class HttpFront:
    def __init__(self, settings: ListenerSettings, desk: Desk) -> None:
        self._desk, self._guard, self._private = desk, Guard(settings), is_private(settings)
        self._keepalive: Ticker[Stream] = Ticker(desk.limits.keepalive / 2)
        # The public address may be given with or without the endpoint's own path.
        base = (settings.public_url or "").partition("?")[0].rstrip("/").removesuffix("/mcp").removesuffix("/sse")
        self._streamable, self._sse = Streamable(desk), Sse(desk, f"{base}/messages")
        paths = {"/mcp": self._streamable.handle, "/sse": self._sse.stream, "/messages": self._sse.post}
        # A proxy in front may or may not strip its prefix.
        prefixes = {"", URL(base).path.rstrip("/")}
        self._handlers: dict[str, Handler] = {
            prefix + path + slash: handler
            for prefix in prefixes
            for path, handler in paths.items()
            for slash in ("", "/")
        }

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            headers = self._guard.check(request)
        except RpcError as error:
            return refusal(error)
        local = self._private and is_local_name(request.headers.get(hdrs.HOST, "localhost"))
        visit = Visit(request, identify(request.headers, local=local), headers, self._keepalive)
        try:
            if (handler := self._handlers.get(request.path)) is None:
                raise RpcError(INVALID_REQUEST, "Nothing is at this path. The MCP endpoint is /mcp", status=404)
            if headers and request.method == hdrs.METH_OPTIONS:
                headers += preflight_headers(request)
                return visit.empty(204)
            return await handler(visit)
        except RpcError as error:
            return refusal(error, visit.id, headers)

    async def drain(self) -> None:
        await self._desk.drain()
        self._streamable.close()
        self._sse.close()
