"""Tasks between a modern client and a modern server. They pass, unless the client takes none."""

from collections.abc import Awaitable, Callable

from bridge.protocol import names
from bridge.protocol.errors import OverLimit, PeerError, RpcError, modern_form
from bridge.protocol.interfaces import Call, Caller, Deaf, Request, Sink
from bridge.protocol.modern import result_type
from bridge.protocol.raw import Fields, meta_of, with_meta
from bridge.translate.context import Context, demanded_extensions
from bridge.translate.reverse.call import HeldCall
from bridge.translate.reverse.parking import Runner
from bridge.translate.tasks import wire
from bridge.translate.tasks.ownership import Ownership
from bridge.translate.tasks.polling import Poller
from bridge.translate.tasks.registry import Claim, Registry

InRounds = Callable[[Runner, Request, Caller], Awaitable[Fields]]


class Passing:
    def __init__(self, context: Context, registry: Registry, send: Call, in_rounds: InRounds) -> None:
        self._context, self._registry, self._send, self._in_rounds = context, registry, send, in_rounds
        self._ownership = Ownership(registry, context, "ttlMs")

    async def call(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        if wire.is_about_a_task(request):
            return await self._ownership.ask(self._send, caller.holder, request, caller, sink)
        if request.method == names.CALL_TOOL:
            return await (self._call_tool if wire.declares(request) else self._call_to_the_end)(request, caller, sink)
        if request.method == names.LISTEN and (ids := wire.watched(request)):
            own = [id for id in ids if self._ownership.allows(caller.holder, caller, id)]
            request = Request(request.method, wire.watching(request.params, own), request.meta, request.mirrored)
        return await self._send(request, caller, sink)

    async def _call_tool(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        try:
            claim = Claim(self._registry, caller.holder)
        except OverLimit as refusal:  # whatever needs no task still works
            if (result := await self._call_plainly(wire.declaring(request, False), caller, sink)) is None:
                raise refusal from None
            return result
        try:
            result = await self._send(request, caller, sink)
            if result_type(result) == "task":
                self._ownership.record(claim, result)
            return result
        finally:
            if not claim.id:
                claim.drop()

    async def _call_plainly(self, request: Request, caller: Caller, sink: Sink) -> Fields | None:
        """None if the server will run the tool only as a task, and so has not run it."""
        try:
            return await self._send(request, caller, sink)
        except PeerError as error:
            if names.TASKS_EXTENSION in demanded_extensions(error):
                return None
            raise

    async def _call_to_the_end(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        if (created := await self._call_plainly(request, caller, sink)) is None:
            created = await self._send(wire.declaring(request, True), caller, sink)
        if result_type(created) != "task":
            return created
        identity = wire.identity(meta_of(created))

        async def follow(call: HeldCall) -> Fields:
            call.server = identity.get(names.SERVER_KEY)
            poller = Poller(self._context, None, wire.declaring(request, True), caller, _Asking(call), created)
            try:
                result = await poller.follow()
            except RpcError as error:
                if type(error) is RpcError:  # a question that the client cannot answer, as a legacy one would be told
                    raise modern_form(PeerError.read(error.on_the_wire())) from None
                raise
            return with_meta(result, identity | meta_of(result))

        return await self._in_rounds(follow, request, caller)


class _Asking(Deaf):
    def __init__(self, call: HeldCall) -> None:
        self._call = call

    async def ask(self, method: str, params: Fields) -> Fields:
        return await self._call.put(method, params)
