"""Tasks as a modern client sees them: hosted above the reverse adapter, or passed to a modern server."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from bridge.protocol import names
from bridge.protocol.convert.questions import answer_fault
from bridge.protocol.errors import (
    INVALID_PARAMS,
    MISSING_CAPABILITY,
    OverLimit,
    PeerError,
    RpcError,
    missing_capability,
)
from bridge.protocol.interfaces import DEAF, Call, Caller, Request, Sink
from bridge.protocol.message import with_meta
from bridge.protocol.modern import COMPLETE, own_request, result_type
from bridge.protocol.raw import TRUE, Fields, as_object, as_string, fields, load, raw
from bridge.translate.context import Context
from bridge.translate.tasks import wire
from bridge.translate.tasks.ownership import Ownership
from bridge.translate.tasks.registry import Claim, Registry
from bridge.translate.tasks.task import Task, hosted

_ABOUT_A_TASK = (names.GET_TASK, names.UPDATE_TASK, names.CANCEL_TASK)


def _demand_extension(request: Request) -> None:
    if not wire.declares(request):
        raise missing_capability({"extensions": {names.TASKS_EXTENSION: {}}})


def _watched(request: Request) -> list[str]:
    """The tasks that a listen request names."""
    ids = load((as_object(request.params.get("notifications")) or {}).get("taskIds"))
    if not ids:
        return []
    if not isinstance(ids, list) or not all(isinstance(id, str) for id in ids):
        raise RpcError(INVALID_PARAMS, "params.notifications.taskIds must be an array of strings")
    _demand_extension(request)
    return list(dict.fromkeys(ids))


def _watching(params: Fields, ids: list[str]) -> Fields:
    return params | fields(notifications=(as_object(params.get("notifications")) or {}) | fields(taskIds=ids))


class Passing:
    """In front of a modern server."""

    def __init__(self, context: Context, registry: Registry, send: Call) -> None:
        self._registry, self._send = registry, send
        self._ownership = Ownership(registry, context.server.is_http, "ttlMs")

    async def call(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        if request.method in _ABOUT_A_TASK:
            _demand_extension(request)
            return await self._ownership.ask(self._send, caller.id, request, caller, sink)
        if request.method in (names.TASK_RESULT, names.LIST_TASKS):
            raise wire.unknown_method(request.method)
        if request.method == names.CALL_TOOL and wire.declares(request):
            return await self._call_tool(request, caller, sink)
        if request.method == names.LISTEN and (ids := _watched(request)):
            own = [id for id in ids if self._ownership.allows(caller.id, caller, id)]
            request = Request(request.method, _watching(request.params, own), request.meta, request.mirrored)
        return await self._send(request, caller, sink)

    async def _call_tool(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        try:
            claim = Claim(self._registry, caller.id)
        except OverLimit as refusal:  # whatever needs no task still works
            try:
                return await self._send(wire.declaring(request, False), caller, sink)
            except PeerError as error:
                raise refusal if error.code == MISSING_CAPABILITY else error from None
        try:
            result = await self._send(request, caller, sink)
            if result_type(result) == "task":
                self._ownership.record(claim, result)
            return result
        finally:
            if not claim.id:
                claim.drop()


class Hosting:
    """In front of the reverse adapter."""

    def __init__(self, context: Context, registry: Registry, send: Call) -> None:
        self._server, self._registry, self._send = context.server, registry, send

    async def call(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        if request.method in _ABOUT_A_TASK:
            return await self._serve(request, caller)
        if request.method in (names.TASK_RESULT, names.LIST_TASKS):
            raise wire.unknown_method(request.method)
        if request.method == names.CALL_TOOL:
            return await self._call_tool(request, caller, sink)
        if request.method == names.LISTEN and (ids := _watched(request)):
            watch = _Watch(sink, [task for id in ids if (task := hosted(self._registry, caller.id, id))])
            try:
                return await self._send(request, caller, watch)
            finally:
                watch.close()
        return await self._send(request, caller, sink)

    async def _call_tool(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        meta = wire.without(request.meta, wire.HANDLE_KEY) | ({wire.HANDLE_KEY: TRUE} if wire.declares(request) else {})
        result = await self._send(Request(request.method, request.params, meta, request.mirrored), caller, sink)
        id = as_string((as_object(result.get("task")) or {}).get("taskId"))
        if id is None or "content" in result:
            return result
        if (task := hosted(self._registry, caller.id, id)) is None:
            raise wire.unknown_task()
        if caller.id and names.SERVER_KEY not in task.meta:  # else it is a repeated retry
            self._registry.jobs.start(
                self._keep_seat(task, own_request(names.LISTEN, request, fields(notifications={})))
            )
        task.meta |= as_object(result.get("_meta")) or {}
        return with_meta(_summary(task) | fields(resultType="task"), wire.without(task.meta, names.RELATED_TASK_KEY))

    async def _keep_seat(self, task: Task, listen_to_nothing: Request) -> None:
        """A session with a listener is never idle, so the caller's later calls find the one that has the task."""

        async def listen() -> None:
            with suppress(RpcError):
                await self._send(listen_to_nothing, task.caller, DEAF)

        listening = self._registry.jobs.start(listen())
        await task.until(lambda: task.dropped)
        listening.cancel()

    async def _serve(self, request: Request, caller: Caller) -> Fields:
        _demand_extension(request)
        task = hosted(self._registry, caller.id, wire.asked_id(request))
        if task is None or not self._server.accepted(caller):
            # The server looks at the credential. If it has become modern, the task may be its own.
            await self._send(own_request(names.DISCOVER, request), caller, DEAF)
        if task is None:
            raise wire.unknown_task()
        result: Fields = {}
        if request.method == names.GET_TASK:
            await task.refresh(caller)
            result = _state(task)
            if task.outcome is not None:
                task.collected()
        elif request.method == names.UPDATE_TASK:
            _deliver(task, request)
        else:
            task.caller = caller
            await task.cancel()
        identity = {key: value for key, value in task.meta.items() if key == names.SERVER_KEY}
        return with_meta(result | {"resultType": COMPLETE}, identity)


class _Watch:
    """The sink of a listen stream, which adds the news of some tasks to it."""

    def __init__(self, sink: Sink, tasks: list[Task]) -> None:
        self._sink = sink
        self._watchers: dict[Task, Callable[[], None]] = {task: partial(self._tell, task) for task in tasks}
        self._told: dict[Task, Fields] = {}

    def notify(self, method: str, params: Fields) -> None:
        if method != names.ACKNOWLEDGED:
            return self._sink.notify(method, params)
        self._sink.notify(method, _watching(params, [task.id for task in self._watchers]))
        for task, watcher in self._watchers.items():
            task.watchers.add(watcher)
            if task.status == "working":
                self._told[task] = _state(task)
            watcher()  # a client that does not poll would never learn what happened before it listened
        return None

    def _tell(self, task: Task) -> None:
        if (state := _state(task)) != self._told.get(task):
            self._told[task] = state
            self._sink.notify(names.TASK_CHANGED, state)

    async def ask(self, method: str, params: Fields) -> Fields:
        return await self._sink.ask(method, params)

    def close(self) -> None:
        for task, watcher in self._watchers.items():
            task.watchers.discard(watcher)


def _deliver(task: Task, request: Request) -> None:
    """All of the answers or none. One that nothing waits for is ignored."""
    if (answers := as_object(request.params.get("inputResponses"))) is None:
        raise RpcError(INVALID_PARAMS, "inputResponses must be an object")
    awaited = [key for key in answers if key in task.questions]
    for key in awaited:
        if why := answer_fault(task.questions[key].method, answers[key]):
            raise RpcError(INVALID_PARAMS, f"Invalid inputResponses[{key!r}]: {why}")
    for key in awaited:
        task.answer(key, as_object(answers[key]) or {})


def _summary(task: Task) -> Fields:
    return task.facts | fields(taskId=task.id, status=task.status, ttlMs=task.ttl, pollIntervalMs=task.poll_interval)


def _state(task: Task) -> Fields:
    state = _summary(task)
    match task.status, task.outcome:
        case "input_required", _:
            asked = {key: {"method": each.method, "params": each.params} for key, each in task.questions.items()}
            state["inputRequests"] = raw(asked)
        case "failed", RpcError() as error:
            state["error"] = raw(error.on_the_wire())
        case "completed", result:
            state["result"] = raw(result)
    return state
