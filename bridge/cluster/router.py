"""Serves each HTTP request for one server in this replica, or forwards it to the replica that owns its state.

The local handler always tries first. Before anything has run, it raises `UnknownSession` for a session that is not in
this process, or `OwnedElsewhere` for a modern request that another replica must serve.
"""

import time
from contextlib import closing, suppress
from functools import partial

from aiohttp import hdrs, web

from bridge.background import Backoff, TaskSet
from bridge.cluster.callers import ModernRouter
from bridge.cluster.forwarding import ForwardedBody, ForwardedRequestContext, relay
from bridge.cluster.messages import ForwardedRequest
from bridge.cluster.ownership import OwnedElsewhere, OwnershipRegistry
from bridge.cluster.pipes import Pipe, Pipes
from bridge.cluster.sessions import SharedSessions
from bridge.cluster.store import RedisStore, StoreDown
from bridge.downstream.http.context import Handler, HttpRequestContext, request_id
from bridge.downstream.http.refusals import refuse
from bridge.downstream.http.replicas import HasCall
from bridge.downstream.http.sessions import UnknownSession
from bridge.downstream.runtime import RuntimeState, ServerRuntime
from bridge.protocol import names
from bridge.protocol.errors import RpcError, Unavailable, Unreachable
from bridge.protocol.interfaces import Request
from bridge.protocol.message import Message
from bridge.protocol.modern import is_retry
from bridge.proxy import notices
from bridge.store.cipher import StoreCipher

_HANDOVER_SECONDS = 10
"""How long a request waits for a stopping owner to be replaced, in addition to the drain timeout."""


class ClusterRouter:
    """Implements `ReplicaRouter` for one server."""

    def __init__(
        self, runtime: ServerRuntime, store: RedisStore, cipher: StoreCipher, pipes: Pipes, background: TaskSet
    ) -> None:
        self._runtime = runtime
        self._store = store
        self._pipes = pipes
        ownership = OwnershipRegistry(store, cipher, background, runtime.limits.idle_timeout)
        self._sessions = SharedSessions(runtime, cipher, ownership)
        self.opened = self._sessions.opened
        self.ended = self._sessions.ended
        self._ownership = ownership
        callers = ModernRouter(runtime.proxy, store, cipher, ownership)
        self.route_modern = callers.route_modern
        self.close = callers.close
        self.hand_over = callers.hand_over
        self._route_legacy = callers.route_legacy
        self._oauth_sign = callers.oauth_sign
        self.relaying: set[HttpRequestContext] = set()
        """The calls being relayed to other replicas, which a shutdown waits for."""

    def begin_leaving(self) -> None:
        self._ownership.is_leaving = True

    def wrap_handlers(self, handlers: dict[str, Handler], has_call_of: HasCall) -> dict[str, Handler]:
        self._has_call_of = has_call_of
        self._handlers = handlers
        return {path: partial(self._handle, path) for path in handlers}

    async def _serve_locally(self, path: str, context: HttpRequestContext) -> web.StreamResponse:
        """Run the local handler, taking over a session whose owner has stopped. This may raise `OwnedElsewhere`."""
        if self._runtime.settings.isolation == "single" and await self._opens_session(path, context):
            await self._route_legacy()
        while True:
            try:
                response = await self._handlers[path](context)
            except UnknownSession as missing:
                try:
                    await self._take_over(missing)
                except Unavailable as error:
                    if context.id is None or (self._is_stopping and isinstance(context, ForwardedRequestContext)):
                        raise
                    return await refuse(self._runtime, context, error, error.legacy_status())
            else:
                if context.request.method == hdrs.METH_DELETE:
                    with suppress(StoreDown):  # commands run in order, so the record is gone after this
                        await self._store.run("PING")
                return response
            finally:
                self._oauth_sign.write()

    async def _opens_session(self, path: str, context: HttpRequestContext) -> bool:
        call = await self._first_request(context)
        return path == "/sse" or (path == "/mcp" and call is not None and call.method == names.INITIALIZE)

    async def _take_over(self, missing: UnknownSession) -> None:
        """Restore a session here, unless it must join the one session that another replica has with the server."""
        try:
            await self._route_legacy()
        except OwnedElsewhere:
            await self._sessions.take_over(missing)  # this raises if the session has a live owner, or has ended
            self._sessions.release(missing.sessions, missing.id)
            raise
        await self._sessions.take_over(missing)

    async def _handle(self, path: str, context: HttpRequestContext) -> web.StreamResponse:
        """Serve or forward a client's request, and try again for as long as it certainly has not run."""
        backoff = None
        deadline = time.monotonic() + self._runtime.limits.drain_timeout + _HANDOVER_SECONDS
        while time.monotonic() < deadline:
            try:
                return await self._serve_locally(path, context)
            except OwnedElsewhere as elsewhere:
                owner = elsewhere.owner
                error_if_gone = elsewhere.error_if_gone
            if (response := await self._relay(owner, path, context)) is not None:
                return response
            if error_if_gone:
                return await refuse(self._runtime, context, error_if_gone, error_if_gone.modern_status())
            if backoff:  # a dead owner is replaced at once, and one that shuts down takes a while
                await backoff.pause()
            backoff = backoff or Backoff(longest=0.25)
        raise Unreachable("No replica has taken the request, which did not run", status=503)

    async def _relay(self, owner: str, path: str, context: HttpRequestContext) -> web.StreamResponse | None:
        call = await self._first_request(context)
        await self._store.settled()
        if call and path == "/mcp":
            self._runtime.check_open(call)
            if call.method != names.LISTEN:
                self.relaying.add(context)
        try:
            with closing(self._pipes.open(owner)) as pipe:
                return await relay(pipe, context, self._runtime, path)
        finally:
            self.relaying.discard(context)

    async def _first_request(self, context: HttpRequestContext) -> Request | None:
        """Return the first JSON-RPC request in the body.

        Return None if the body also holds a response, because a call in flight may be waiting for that.
        """
        parsed = await context.read(self._runtime) if context.request.method == hdrs.METH_POST else []
        messages = [each for each in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(each, Message)]
        if any(each.method is None for each in messages):
            return None
        calls = (each for each in messages if request_id(each) is not None)
        return next((Request(call.method or "", call.params or {}) for call in calls), None)

    async def has_call_of(self, pipe: Pipe, forwarded: ForwardedRequest, body: ForwardedBody) -> bool:
        """True if a forwarded request goes on with a call that began on this server."""
        return await self._has_call_of(ForwardedRequestContext(pipe, forwarded, body, self._runtime))

    async def serve(self, pipe: Pipe, forwarded: ForwardedRequest, body: ForwardedBody) -> None:
        """Serve a request that another replica has forwarded."""
        context = ForwardedRequestContext(pipe, forwarded, body, self._runtime)
        notices.delivery.set(context.delivery)
        try:
            await context.finish(await self._respond(forwarded, context))
        finally:
            if forwarded.path == "/mcp" and not context.may_have_arrived:  # on HTTP+SSE a result takes another way
                context.delivery.fail()

    async def _respond(
        self, forwarded: ForwardedRequest, context: ForwardedRequestContext
    ) -> web.StreamResponse | None:
        """Return the response to a forwarded request, or None to decline it."""
        response = None
        try:
            if not await self._should_decline(forwarded.path, context):
                response = await self._serve_locally(forwarded.path, context)
        except OwnedElsewhere:
            pass
        except RpcError as error:
            # A session that was handed over while the request was on its way is the next owner's to serve.
            if not (isinstance(error, Unavailable) and self._is_stopping and forwarded.path == "/mcp"):
                response = await refuse(self._runtime, context, error)
        return response

    @property
    def _is_stopping(self) -> bool:
        return self._runtime.state is not RuntimeState.SERVING

    async def _should_decline(self, path: str, context: ForwardedRequestContext) -> bool:
        """True if this replica is shutting down and would refuse the request, which the next owner can serve."""
        if not self._is_stopping or path != "/mcp":
            return False
        if call := await self._first_request(context):
            return not is_retry(call)
        return self._runtime.state is RuntimeState.CLOSED
