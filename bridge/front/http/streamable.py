"""Streamable HTTP, for clients of both eras at one address."""

from aiohttp import web

from bridge.front.desk import Desk
from bridge.front.http.keeper import Keeper
from bridge.front.http.stateful import Stateful, names_a_newer_revision
from bridge.front.http.stateless import Stateless
from bridge.front.http.visit import Visit
from bridge.protocol import headers, names
from bridge.protocol.errors import INVALID_REQUEST, RpcError
from bridge.protocol.message import Malformed, Message
from bridge.protocol.modern import claims_modern


class Streamable:
    def __init__(self, desk: Desk, keeper: Keeper | None) -> None:
        self._desk, self._stateless, self.stateful = desk, Stateless(desk, keeper), Stateful(desk, keeper)

    async def post(self, visit: Visit) -> web.StreamResponse:
        parsed, request = await visit.read(self._desk), None
        if isinstance(parsed, Message) and parsed.method is not None:
            request = parsed.request()
            if request.meta and claims_modern(request):
                return await self._stateless.post(visit, request)
            if request.method == names.INITIALIZE and visit.id is not None:
                return await self.stateful.initialize(visit, parsed)
        if (id := visit.request.headers.get(headers.SESSION)) is None:
            if request and (names.VERSION_KEY in request.meta or names_a_newer_revision(visit)):
                return await self._stateless.post(visit, request)
            why = f"No {headers.SESSION} header. Begin with initialize, or describe the client in _meta"
            raise parsed if isinstance(parsed, Malformed) else RpcError(INVALID_REQUEST, why, status=400)
        return await self.stateful.post(visit, id, parsed)
