"""One server's place on the HTTP listener."""

from collections.abc import Awaitable
from urllib.parse import quote

from aiohttp import hdrs, web

from bridge.auth.served.address import SSE_QUERY, Address
from bridge.front.desk import Desk
from bridge.front.http.access import Access
from bridge.front.http.keeper import Keeper
from bridge.front.http.sse import Sse
from bridge.front.http.stream import Stream
from bridge.front.http.streamable import Streamable
from bridge.front.http.visit import Handler, Visit
from bridge.timers import Ticker


def path_of(name: str) -> str:
    """What comes before /mcp and /sse, escaped for a URL. A server from the command line has no name."""
    return f"/servers/{quote(name, safe='')}" if name else ""


class Mount:
    def __init__(self, desk: Desk, keeper: Keeper | None, public_base: str, *, private: bool) -> None:
        self.desk, self.path = desk, path_of(desk.name)
        self.access = Access(desk.route.settings, Address(public_base, self.path, private=private))
        self.keepalive: Ticker[Stream] = Ticker(desk.limits.keepalive / 2)
        self._streamable, self._sse = Streamable(desk, keeper), Sse(desk, keeper, f"{public_base}{self.path}/messages")
        self.handlers: dict[str, Handler] = {
            "/mcp": self._at_mcp,
            "/sse": self._sse.stream,
            "/messages": self._sse.post,
        }
        if keeper:
            self.handlers = keeper.around(self.handlers, self.keepalive)

    def _at_mcp(self, visit: Visit) -> Awaitable[web.StreamResponse]:
        if visit.request.method == hdrs.METH_POST:
            return self._streamable.post(visit)
        # An HTTP+SSE client logs in only at the address that the server names as its resource, query aside.
        if visit.request.method == hdrs.METH_GET and visit.request.query_string == SSE_QUERY:
            return self._sse.stream(visit)
        return self._streamable.stateful.get_or_delete(visit)

    async def drain(self) -> None:
        await self.desk.drain()
        self._streamable.stateful.close()
        self._sse.close()
        self.access.close()
