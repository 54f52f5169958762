"""One call to a legacy server and its input requests. The call may span several requests of a modern client."""

import asyncio
from collections import deque
from enum import Enum, auto
from typing import Protocol

from msgspec import Raw

from bridge.protocol import names
from bridge.protocol.convert.questions import required_capability
from bridge.protocol.errors import INTERNAL_ERROR, UNDECLARED, RpcError, missing_capability, undeclared
from bridge.protocol.interfaces import Caller, Request, RequestListener
from bridge.protocol.modern import severity
from bridge.protocol.raw import Fields, encode
from bridge.proxy import notices
from bridge.proxy.to_legacy.client import ModernClient

CALL_ENDED = "The call has ended"
_MAX_BUFFERED_NOTIFICATIONS = 256
_NO_MODERN_FORM = frozenset({names.ELICITATION_COMPLETE, names.ACKNOWLEDGED, names.TASK_STATUS})


class Origin(Enum):
    """What is known about the call that an input request belongs to."""

    OWN_CALL = auto()
    """It came on the call's own response stream, or the bridge made it for the call."""
    DURING_CALLS = auto()
    """It came on the session's shared stream, so any running call may have caused it."""
    BETWEEN_CALLS = auto()
    """It came while no call was running."""


class InputRequest:
    """A request for the client's input, which a call shows to the client in an `input_required` result."""

    __slots__ = ("answer", "call", "method", "origin", "params", "shown")

    def __init__(self, method: str, params: Fields, origin: Origin = Origin.OWN_CALL) -> None:
        self.method = method
        self.params = params
        self.origin = origin
        self.answer: asyncio.Future[Fields | RpcError] = asyncio.get_running_loop().create_future()
        self.call: ResumableCall | None = None
        """The call that it is assigned to."""
        self.shown = False
        """True once that call has listed it in a result."""

    @property
    def guessed(self) -> bool:
        """True if the call that it is assigned to may not be the call that waits for its answer."""
        return self.origin is not Origin.OWN_CALL

    def duplicate(self) -> "InputRequest":
        """Return a copy for a second call to show. The first answer to either one counts."""
        copy = InputRequest(self.method, self.params)
        copy.origin = Origin.DURING_CALLS
        copy.answer = self.answer
        return copy

    def resolve(self, outcome: Fields | RpcError) -> None:
        if not self.answer.done():
            self.answer.set_result(outcome)

    def refuse(self, why: str) -> None:
        self.resolve(RpcError(INTERNAL_ERROR, why))

    async def wait_for_answer(self) -> Fields:
        if isinstance(outcome := await self.answer, RpcError):
            raise outcome
        return outcome


class Stage(Enum):
    """How far a call has come on its way to the server."""

    NOT_SENT = auto()
    """The server has not seen the call, so the client can safely repeat it."""
    IN_SESSION = auto()
    """The call runs in a legacy session."""
    SENT = auto()
    """The server has seen the call, which has left its session or runs as a task."""


class Router(Protocol):
    """What a call tells the router of its session, so that unassigned input requests can find a call."""

    def resumed(self, call: "ResumableCall") -> None: ...

    def released(self, input_request: InputRequest) -> None: ...


class ResumableCall:
    """A call that stays open at the server while the client is away to fetch input.

    Between two requests of the client the call is suspended. It then keeps the server's input requests and
    notifications for the client's retry.
    """

    __slots__ = (
        "_buffered",
        "_certainly_missing",
        "_input_count",
        "_meta",
        "_missing",
        "_roots_request",
        "_wakeup",
        "accepts_input_requests",
        "caller",
        "client",
        "delivery",
        "input_requests",
        "listener",
        "number",
        "request",
        "roots_checked",
        "router",
        "server",
        "severity",
        "stage",
    )
    number: int
    """Its serial number in its session, which the router gives it."""

    def __init__(self, request: Request, caller: Caller, client: ModernClient, listener: RequestListener) -> None:
        self.request = request
        self.caller = caller
        self.stage = Stage.NOT_SENT
        self.accepts_input_requests = client.can_answer and request.method in names.MAY_ASK
        """True if the method allows an `input_required` result, and a client is there that could answer one."""
        self.input_requests: dict[str, InputRequest] = {}
        """The input requests that were assigned to the call, by their key in `inputRequests`."""
        self.router: Router | None = None
        self.server: Raw | None = None
        """The `serverInfo` for the call's `input_required` results."""
        self.roots_checked = False
        """True once the client's roots are known to be those of the call's session."""
        self._roots_request: InputRequest | None = None
        self._missing: dict[str, object] | None = None
        self._certainly_missing = False
        self._input_count = 0
        self._wakeup: asyncio.Future[None] | None = None
        self._buffered: deque[tuple[str, Fields]] | None = None
        self.resume(request, client, listener)

    @property
    def suspended(self) -> bool:
        return self.listener is None

    @property
    def has_roots(self) -> bool:
        """True if the call can ask its client for the roots."""
        return self.accepts_input_requests and "roots" in self.client.capabilities

    def resume(self, request: Request, client: ModernClient, listener: RequestListener) -> None:
        """Attach the call to a request of the client, which has its own log level, progress token and capabilities."""
        self.listener: RequestListener | None = listener
        self._meta = request.meta
        self.delivery = notices.delivery.get()  # the call's own task has that of its first request
        self.client = client
        self.severity = severity(request.meta[names.LEVEL_KEY]) if names.LEVEL_KEY in request.meta else None
        while self._buffered:
            self.notify(*self._buffered.popleft())
        for input_request in self.input_requests.values():
            self._refuse_if_undeclared(input_request)
        if self.router:
            self.router.resumed(self)

    def suspend(self) -> None:
        self.listener = None

    def wants_log(self, params: Fields) -> bool:
        return self.severity is not None and severity(params.get("level")) >= self.severity

    def notify(self, method: str, params: Fields) -> None:
        """Pass a notification to the client, or keep it for the retry. Progress is not kept."""
        if method == names.PROGRESS:
            if self.listener and "progressToken" in self._meta:  # A retry brings its own token.
                self.listener.notify(method, {**params, "progressToken": self._meta["progressToken"]})
        elif method in _NO_MODERN_FORM or (method == names.LOG and not self.wants_log(params)):
            pass
        elif self.listener:
            self.listener.notify(method, params)
        else:
            self._buffered = self._buffered or deque(maxlen=_MAX_BUFFERED_NOTIFICATIONS)
            self._buffered.append((method, params))

    async def ask_client(self, method: str, params: Fields) -> Fields:
        """Send the client an input request that certainly belongs to this call, and return the answer."""
        input_request = InputRequest(method, params)
        self.assign(input_request)
        return await input_request.wait_for_answer()

    def ask_for_roots(self) -> InputRequest:
        """Return the call's one request for the client's roots, which is made at the first use."""
        if self._roots_request is None:
            self._roots_request = InputRequest(names.LIST_ROOTS, {})
            self.assign(self._roots_request)
        return self._roots_request

    def assign(self, input_request: InputRequest) -> None:
        """Add an input request to the call's next `input_required` result."""
        input_request.call = self
        self._input_count += 1
        self.input_requests[f"{input_request.method.partition('/')[0]}-{self._input_count}"] = input_request
        self._refuse_if_undeclared(input_request)
        self.wake()

    def release(self, input_request: InputRequest) -> None:
        """Give up an input request at the end of the call. If it may be another call's, it can be assigned again."""
        if not input_request.guessed:
            input_request.refuse(CALL_ENDED)
            return
        input_request.call = None
        input_request.shown = False
        if self.router:
            self.router.released(input_request)

    def unanswered(self) -> dict[str, InputRequest]:
        """Return the input requests that are still assigned to the call and have no answer, and forget the others."""
        self.input_requests = {
            key: each for key, each in self.input_requests.items() if each.call is self and not each.answer.done()
        }
        return self.input_requests

    def _refuse_if_undeclared(self, input_request: InputRequest) -> None:
        # Capabilities hold for one request, and a retry may declare fewer than the session was opened with.
        required = required_capability(input_request.method, input_request.params, self.client.capabilities)
        if required and not input_request.answer.done():
            self.note_missing_capability(required, certain=True)
            input_request.resolve(undeclared(input_request.method))

    def note_missing_capability(self, required: dict[str, object], *, certain: bool) -> None:
        """Record why an input request was refused. Unless `certain`, that request may have been another call's."""
        self._missing = (self._missing or {}) | required
        self._certainly_missing |= certain

    def missing_capability_error(self, failure: Fields) -> RpcError | None:
        """Return the modern error for a call that failed because an input request was refused, or else None.

        If the refused request may have been another call's, the server's failure must quote the refusal.
        """
        if self._missing and (self._certainly_missing or UNDECLARED.encode() in encode(failure)):
            return missing_capability(self._missing)
        return None

    def wake(self) -> None:
        """Make `wait_for_result_or_input` look again."""
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    async def wait_for_result_or_input(self, task: asyncio.Future[Fields | RpcError]) -> None:
        """Wait until the call's task is done or the call has input requests. The task must call `wake` at its end."""
        gathered = 0
        while not task.done():
            waiting = len(self.unanswered()) if self.input_requests else 0
            if not waiting:
                self._wakeup = asyncio.get_running_loop().create_future()
                await self._wakeup
            elif any(each.origin is Origin.BETWEEN_CALLS for each in self.input_requests.values()):
                return  # A quick call would otherwise finish without showing the request that has waited for it.
            elif waiting > gathered and self.stage is Stage.IN_SESSION:
                await asyncio.sleep(0)  # Requests that were read with this one are a turn of the loop behind it.
            else:
                return
            gathered = waiting
