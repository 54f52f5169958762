"""Modern Streamable HTTP: each request stands alone, and closing its stream cancels it."""

from functools import partial

from aiohttp import web

from bridge.front.desk import Desk, pass_notification
from bridge.front.exchange import Exchange
from bridge.front.http.keeper import Keeper
from bridge.front.http.stream import Stream
from bridge.front.http.visit import Visit
from bridge.protocol import headers, names
from bridge.protocol.errors import INVALID_REQUEST, RpcError
from bridge.protocol.interfaces import Call, Request, Transport
from bridge.protocol.modern import validate

_ONLY_BETWEEN_LEGACY_PEERS = (names.CANCELLED, names.INITIALIZED)


class Stateless:
    def __init__(self, desk: Desk, keeper: Keeper | None) -> None:
        self._desk, self._keeper, self._limits = desk, keeper, desk.limits

    async def post(self, visit: Visit, request: Request) -> web.StreamResponse:
        http = visit.request.headers
        send: Call = self._desk.route.call
        if visit.id is None:
            if request.method in _ONLY_BETWEEN_LEGACY_PEERS:  # its ids mean nothing to the server
                return visit.empty(202)
            send = partial(pass_notification, self._desk.route)
        else:
            validate(request, http)
            request.mirrored = headers.mirrored(http)
        listening = request.method == names.LISTEN
        if listening and not visit.takes_events:
            raise RpcError(INVALID_REQUEST, f"{names.LISTEN} needs Accept: {headers.EVENT_STREAM}", status=406)
        if keeper := self._keeper:
            send = await keeper.place(send, request, visit.caller)
        self._desk.check_open(request)
        stream = Stream(self._limits, streams=visit.takes_events and visit.id is not None, lossless=listening)
        exchange = Exchange(self._desk.exchanges, visit.id, stream, None)
        who = self._desk.ledger.modern_client(request, Transport.HTTP)
        exchange.start(send, request, visit.caller, visit.caller.id, who)
        try:
            await visit.first_news(stream)
            whole = visit.at_once(stream, stream.error.modern_status() if stream.error else 200)
            return await visit.pump(stream) if whole is None else whole
        finally:
            exchange.stop()
