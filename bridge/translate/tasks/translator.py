"""The wrappers that one server's route puts around its adapters when tasks are enabled."""

from bridge.protocol import names
from bridge.protocol.convert.capabilities import runs_tasks
from bridge.protocol.handshake import Greeting, Hello
from bridge.protocol.interfaces import Audience, Call, Caller, Request, Session, Sink
from bridge.protocol.modern import result_type
from bridge.protocol.raw import Fields, as_string
from bridge.protocol.revisions import Feature
from bridge.translate.context import Context
from bridge.translate.tasks import wire
from bridge.translate.tasks.dispatch import Dispatcher
from bridge.translate.tasks.legacy_face import LegacyFace, View
from bridge.translate.tasks.modern_face import ModernFace
from bridge.translate.tasks.passing import InRounds, Passing
from bridge.translate.tasks.polling import Poller
from bridge.translate.tasks.registry import Registry
from bridge.translate.tasks.session import TaskSession
from bridge.translate.tasks.task import Task


class Tasks:
    def __init__(self, context: Context) -> None:
        self._context, self._registry = context, Registry(context.settings)

    async def open(self, hello: Hello, caller: Caller, audience: Audience) -> Session:
        """A session with a legacy server."""
        pooled = hello.revision.modern and self._context.settings.isolation == "pool"
        dispatcher = Dispatcher(audience, passes_tasks=hello.revision.has(Feature.CORE_TASKS), pooled=pooled)
        session = await self._context.server.open(hello, caller, dispatcher)
        return TaskSession(self._context, self._registry, session, dispatcher, hello, caller)

    def sender(self, greeting: Greeting) -> Call:
        """The way from a legacy client's session to a modern server."""
        return self._send if runs_tasks(greeting.capabilities, greeting.revision) else self._context.server.call

    async def _send(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        if request.method != names.CALL_TOOL:
            return await self._context.server.call(request, caller, sink)
        task = self._registry.by_handle(as_string(request.meta.get(wire.HANDLE_KEY)))
        request = wire.declaring(wire.unmarked(request), True)
        result = await self._context.server.call(request, caller, sink)
        if result_type(result) != "task":
            return result
        hosted = task if isinstance(task, Task) else None
        return await Poller(self._context, hosted, request, caller, sink, result).follow()

    def passing(self, send: Call, in_rounds: InRounds) -> Call:
        return Passing(self._context, self._registry, send, in_rounds).call

    def hosting(self, send: Call) -> Call:
        return ModernFace(self._context, self._registry, send).call

    def facing(self, view: View, client: Sink, send: Call) -> Call:
        """Around all requests of one legacy client."""
        return LegacyFace(self._registry, view, client, send).call

    async def close(self) -> None:
        await self._registry.close()
