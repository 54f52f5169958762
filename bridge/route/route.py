"""One server, offered as a service to modern clients and as sessions to legacy ones. No front learns its era."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from bridge.config import ServerSettings
from bridge.protocol import headers, names
from bridge.protocol.convert.capabilities import runs_tasks
from bridge.protocol.convert.results import convert_result
from bridge.protocol.errors import Interrupted, PeerError, SessionLost, UpstreamFailure, WrongEra
from bridge.protocol.handshake import Greeting, Hello, implementation, revision_in
from bridge.protocol.interfaces import Audience, Call, Caller, Request, Session, Sink
from bridge.protocol.modern import dress, mismatch, result_type
from bridge.protocol.raw import Fields, fields, load, raw
from bridge.protocol.revisions import MODERN
from bridge.route.legacy import LegacyClient, LegacyView, WrappedView
from bridge.state.catalog import PLAIN, Catalog, ToolFacts
from bridge.state.sealing import Seal
from bridge.system.children.process import Processes
from bridge.translate.context import Context
from bridge.translate.forward.session import Forward
from bridge.translate.listening import keep_listening
from bridge.translate.repeats import may_repeat
from bridge.translate.reverse.service import Reverse
from bridge.upstream.server import Server

if TYPE_CHECKING:
    from bridge.route.affinity import Affinity
    from bridge.translate.tasks.translator import Tasks


class Route:
    def __init__(self, settings: ServerSettings, processes: Processes, seal: Seal | None = None) -> None:
        self.settings, self._catalog = settings, Catalog()
        self._server = Server(settings, self._catalog, processes)
        self.ledger = self._server.ledger
        self._context = Context(settings, self._server, self._catalog, self.ledger, self._open_legacy)
        self._reverse = Reverse(self._context, seal or Seal())
        self._passed: Call = self._pass
        self._reversed: Call = self._reverse.call
        self._tasks: Tasks | None = None
        if names.TASKS_EXTENSION in settings.extension:
            from bridge.translate.tasks import translator

            self._tasks = tasks = translator.Tasks(self._context)
            self._passed = tasks.passing(self._passed, self._reverse.in_rounds)
            self._reversed = tasks.hosting(self._reversed)
        self._filtered: Callable[[Call], Call] | None = None
        if settings.allow_tool or settings.deny_tool:
            from bridge.route.tools import ToolFilter

            self._filtered = filtered = ToolFilter(settings).around
            self._passed, self._reversed = filtered(self._passed), filtered(self._reversed)
        self._forward = Forward(self._context, self._tasks.sender if self._tasks else None)

    def affinity(self) -> "Affinity":
        from bridge.route.affinity import Affinity

        return Affinity(self.settings, self._server, self._send)

    def session(self, hello: Hello, caller: Caller, client: LegacyClient) -> LegacyView:
        if not (self._tasks or self._filtered):
            return LegacyView(self._context, self._open, hello, caller, client)
        view = WrappedView(self._context, self._open, hello, caller, client)
        view.wrap(partial(self._tasks.facing, view, client) if self._tasks else None, self._filtered)
        return view

    async def try_handshake(self, caller: Caller) -> None:
        await self._server.try_handshake(caller)

    async def looks_only_at_a_key(self) -> bool:
        """At a configured one, so that its word on a caller's credential is worth nothing."""
        from bridge.report.secrets import holds_a_key

        return holds_a_key(self.settings) and not await self._server.checks_callers()

    async def _open_legacy(self, hello: Hello, caller: Caller, audience: Audience) -> Session:
        if self._tasks:
            return await self._tasks.open(hello, caller, audience)
        session = await self._server.open(hello, caller, audience)
        if not runs_tasks(session.greeting.capabilities, session.greeting.revision):
            return session
        from bridge.translate.tasks.hiding import HidingSession

        return HidingSession(session)

    async def _open(self, hello: Hello, caller: Caller, audience: Audience) -> Session:
        """A session in either era. Each way can find that the other is the right one by now."""
        for _ in range(2):
            with suppress(WrongEra):
                return await self._open_legacy(hello, caller, audience)
            with suppress(SessionLost):
                return await self._forward.open(hello, caller, audience)
        raise UpstreamFailure("The server answers now as one revision, now as another. --upstream-era can settle it")

    def call(self, request: Request, caller: Caller, sink: Sink) -> Awaitable[Fields]:
        """Serve a modern request that has been validated."""
        if request.method == names.LISTEN:
            return keep_listening(self._send, request, caller, sink)
        if request.mirrored is not None and (request.mirrored or self._catalog.has_mirrors):
            return self._send_checked(request, caller, sink)
        return self._send(request, caller, sink)

    async def _send_checked(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        return await self._send(await self._check_mirrors(request, caller), caller, sink)

    async def _send(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        """Until the era is known, a request takes the legacy way, whose handshake is also the search."""
        failures, searched = 0, False
        while True:
            passing = self._server.is_modern and not self._reverse.is_retry(request)
            try:
                return await (self._passed if passing else self._reversed)(request, caller, sink)
            except (SessionLost, Interrupted) as error:
                if isinstance(error, WrongEra) and not (passing or searched):  # the search for the era is no failure
                    searched = True
                # On the legacy way the durable session has made its own repeats.
                elif (passing or isinstance(error, WrongEra)) and may_repeat(error, request.method, failures):
                    failures += 1
                else:
                    raise

    async def _pass(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        method, declared = request.method, bytes(request.meta[names.CAPABILITIES_KEY])
        if b"extensions" in declared or b"\\" in declared:  # an escape could spell that key
            hello = Hello.from_meta(request.meta)
            told = raw(self._context.declare(hello, hello.revision))
            request = Request(method, request.params, request.meta | {names.CAPABILITIES_KEY: told}, request.mirrored)
        try:
            result = await self._server.call(request, caller, sink)
        except PeerError as error:
            self._context.explain(error)
            raise
        if "resultType" not in result:
            result = dress(method, result, raw(implementation(None)))
        if method == names.DISCOVER and result_type(result) == "complete":
            hello, listed = Hello.from_meta(request.meta), load(result.get("supportedVersions"))
            offered = self._context.offer(Greeting.from_discover(result), hello)
            shared = [name for name in MODERN if name in listed or name == hello.revision.name]
            result |= fields(supportedVersions=shared, capabilities=offered)
        elif method == names.LIST_TOOLS:
            result = convert_result(method, result, revision_in(request.meta), self._context.ledger.lost)
        return result

    async def _check_mirrors(self, request: Request, caller: Caller) -> Request:
        """Compare `Mcp-Param-*` with the arguments, unless the server gets those headers and does so itself."""
        if request.method != names.CALL_TOOL or (self._server.is_modern and self._server.is_http):
            return request
        known = self._catalog.get(request, caller)
        if known is None or _compare(request, known)[1]:  # what is known may be out of date
            try:
                known = await self._catalog.fetch(self._send, request, caller)
            except PeerError:
                known = PLAIN
        checked, unequal = _compare(request, known)
        if unequal:
            raise mismatch(unequal)
        return checked

    async def notify(self, method: str, params: Fields, caller: Caller) -> None:
        await (self._server if self._server.is_modern else self._reverse).notify(method, params, caller)

    async def close(self) -> None:
        if self._tasks:
            await self._tasks.close()
        self._reverse.close()
        await self._server.close()


def _compare(request: Request, tool: ToolFacts) -> tuple[Request, str | None]:
    if not tool.mirrors:
        return request, None
    expected = headers.mirror(request, tool.mirrors)
    unequal = headers.unequal_header(request.mirrored or {}, expected, tool.mirrors)
    return Request(request.method, expected.params, request.meta, request.mirrored), unequal
