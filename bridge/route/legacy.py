"""The server as one legacy client sees it: in that client's revision, whatever the server speaks."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from bridge.protocol import names
from bridge.protocol.convert.questions import required_capability
from bridge.protocol.convert.results import convert_result
from bridge.protocol.errors import INTERNAL_ERROR, URL_REQUIRED, PeerError, RpcError, undeclared
from bridge.protocol.handshake import Greeting, Hello
from bridge.protocol.interfaces import Call, Caller, Opener, Request, Sink
from bridge.protocol.modern import legacy_request, undress
from bridge.protocol.raw import Fields, fields
from bridge.protocol.revisions import NEWEST, Feature, Revision
from bridge.translate.context import Context
from bridge.translate.durable import DurableSession


class LegacyClient(Sink, Protocol):
    @property
    def listening(self) -> bool:
        """It has a stream open for what belongs to no call."""


class _Converting:
    """A sink that speaks the client's revision."""

    __slots__ = ("_view", "sink")

    def __init__(self, view: "LegacyView", sink: Sink) -> None:
        self._view, self.sink = view, sink

    def notify(self, method: str, params: Fields) -> None:
        if method != names.ELICITATION_COMPLETE or self._view.revision.has(Feature.ELICITATION_IDS):
            self.sink.notify(method, params)

    async def ask(self, method: str, params: Fields) -> Fields:
        return await self._view.put(self.sink, method, params)


class _Owner(_Converting):
    __slots__ = ()
    sink: LegacyClient

    @property
    def listening(self) -> bool:
        return self.sink.listening

    def lost(self) -> None:
        """Never: a legacy client's session can be opened on a server of either era."""


class LegacyView:
    __slots__ = ("_context", "durable", "revision")

    def __init__(self, context: Context, opener: Opener, hello: Hello, caller: Caller, client: LegacyClient) -> None:
        self._context, self.revision = context, hello.revision
        self.durable = DurableSession(opener, hello, caller, _Owner(self, client), context)

    async def greeting(self, caller: Caller) -> Greeting:
        return await self.durable.ready(caller)

    async def _initialize(self, caller: Caller) -> Fields:
        greeting = await self.greeting(caller)
        offered = self._context.offer(greeting, self.durable.hello)
        return (
            fields(protocolVersion=self.revision.name, capabilities=offered, serverInfo=greeting.info) | greeting.rest
        )

    async def call(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        method = request.method
        if method == names.INITIALIZE:
            return await self._initialize(caller)
        if request.meta:
            request = legacy_request(request)
        try:
            result = await self.durable.call(request, caller, _Converting(self, sink))
        except PeerError as error:
            if error.code == URL_REQUIRED and not self.revision.has(Feature.ELICITATION_IDS):
                raise error.recoded(INTERNAL_ERROR) from None
            raise
        modern = self._server_revision.modern
        if method == names.LIST_TOOLS and not modern:
            self._context.catalog.learn(request, caller, result)
        structured = "structuredContent" in result and method == names.CALL_TOOL
        wrapped = structured and await self._is_wrapped(request, caller)
        result = convert_result(method, result, self.revision, self._context.ledger.lost, wrapped=wrapped)
        return undress(method, result) if modern else result

    @property
    def _server_revision(self) -> Revision:
        return self.durable.greeting.revision if self.durable.greeting else NEWEST

    async def _is_wrapped(self, request: Request, caller: Caller) -> bool:
        """Whether the list gives this tool's output schema a new root, which its results must have too."""
        catalog = self._context.catalog
        if (known := catalog.get(request, caller)) is None and self._server_revision.has(Feature.ANY_OUTPUT):
            with suppress(RpcError):  # the tool has run, so its result goes out in any case
                known = await catalog.fetch(self.durable.call, request, caller)
        return known is not None and known.wrapped

    async def put(self, sink: Sink, method: str, params: Fields) -> Fields:
        """Ask the client a question of the server's."""
        declared = self._context.declare(self.durable.hello, self.revision)
        if required_capability(method, params, declared):
            raise undeclared(method)
        return await self._context.ask(sink.ask, method, params, self.revision, declared, self._server_revision)

    async def notify(self, method: str, params: Fields, caller: Caller) -> None:
        await self.durable.notify(method, params, caller)

    @property
    def has_tasks(self) -> bool:
        """The session must not end for being idle."""
        return False

    @property
    def takes_new_credentials(self) -> bool:
        """Only a server that gets the credential can tell a refreshed token from another user's."""
        return self._context.server_knows_callers

    async def vouch(self, caller: Caller, *, afresh: bool = False) -> None:
        await self.durable.vouch(caller, afresh=afresh)

    def attend(self, after_a_gap: bool) -> None:
        """The client has begun to listen."""
        self.durable.wake()
        if after_a_gap:
            self.durable.announce()

    def close(self) -> None:
        self.durable.close()


class WrappedView(LegacyView):
    """Its requests pass through the wrappers for the tool lists and for tasks first."""

    __slots__ = ("_needed_until", "_wrapped")

    def wrap(self, *wrappers: Callable[[Call], Call] | None) -> None:
        """The last is outermost."""
        self._wrapped: Call = super().call
        for wrapper in filter(None, wrappers):
            self._wrapped = wrapper(self._wrapped)
        self._needed_until: dict[str, float] = {}

    def keep(self, task: str, seconds: float) -> None:
        now = time.monotonic()
        needs = self._needed_until | {task: now + seconds}
        self._needed_until = {id: until for id, until in needs.items() if until > now}

    @property
    def has_tasks(self) -> bool:
        return time.monotonic() < max(self._needed_until.values(), default=0)

    async def call(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        return await self._wrapped(request, caller, sink)
