"""Streamable HTTP for modern clients: each request stands alone, and closing its stream cancels it."""

from functools import partial

from aiohttp import hdrs, web

from bridge.downstream.http.context import HttpRequestContext
from bridge.downstream.http.replicas import ReplicaRouter
from bridge.downstream.http.stream import Stream
from bridge.downstream.inflight import InflightRequest
from bridge.downstream.runtime import ServerRuntime, pass_notification
from bridge.protocol import headers, names
from bridge.protocol.errors import INVALID_REQUEST, RpcError
from bridge.protocol.interfaces import Call, Request, Transport
from bridge.protocol.modern import validate

_ONLY_BETWEEN_LEGACY_PEERS = (names.CANCELLED, names.INITIALIZED)


class ModernStreamable:
    """Serves one server's modern requests, each as an `InflightRequest` with a `Stream` of its own."""

    def __init__(self, runtime: ServerRuntime, replicas: ReplicaRouter | None) -> None:
        self._runtime = runtime
        self._replicas = replicas
        self._limits = runtime.limits

    async def post(self, context: HttpRequestContext, request: Request) -> web.StreamResponse:
        http = context.request.headers
        runtime = self._runtime
        caller = context.caller
        send: Call = runtime.proxy.call
        if context.id is None:
            if request.method in _ONLY_BETWEEN_LEGACY_PEERS:  # the client's request ids mean nothing to the server
                return context.empty(202)
            send = partial(pass_notification, runtime.proxy)
        else:
            validate(request, http)
            request.mirrored = headers.mirrored(http, request.method)
            if returned := caller.returned:
                returned.modern = True
        listening = request.method == names.LISTEN
        if listening and not context.takes_events:
            raise RpcError(INVALID_REQUEST, f"{names.LISTEN} needs Accept: {headers.EVENT_STREAM}", status=406)
        if replicas := self._replicas:
            send = await replicas.route_modern(send, request, caller)
        runtime.check_open(request)
        pool = runtime.pool
        has_cookie = caller.connection != caller.process
        if has_cookie and caller.id and context.id is not None:
            pool.take_over_from_discover(request, caller)
        stream = Stream(
            self._limits,
            takes_events=context.takes_events and context.id is not None,
            lossless=listening or request.method not in names.CORE,
        )
        inflight = InflightRequest(runtime.requests, context.id, stream, None)
        client_key = runtime.stats.modern_client(request, Transport.HTTP)
        inflight.start(send, request, caller, caller.id, client_key)
        try:
            await context.wait_for_first_message(stream)
            # The listener offered its cookie before the server's answer, which may show that none is needed.
            if request.method == names.DISCOVER and (stream.error or not pool.divides_by_connection(caller)):
                context.headers = [header for header in context.headers if header[0] != hdrs.SET_COOKIE]
            plain = context.plain_response(stream, stream.error.modern_status() if stream.error else 200)
            return await context.write_events(stream) if plain is None else plain
        finally:
            inflight.stop()
