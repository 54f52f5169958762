"""One call to a legacy server, which may span several requests of a modern client."""

import asyncio
import itertools
from collections import deque
from typing import Protocol

from bridge.protocol import names
from bridge.protocol.errors import INTERNAL_ERROR, RpcError
from bridge.protocol.interfaces import Caller, Request, Sink
from bridge.protocol.raw import Fields, as_string
from bridge.translate.reverse.client import Client

_GATHER_SECONDS = 0.02
"""Questions that a server sends at once arrive a moment apart."""
_HELD_MESSAGES = 256
_NO_MODERN_FORM = frozenset({names.ELICITATION_COMPLETE, names.ACKNOWLEDGED, "notifications/tasks/status"})


class Question:
    __slots__ = ("answer", "guessed", "holder", "method", "params", "shown")

    def __init__(self, method: str, params: Fields, *, guessed: bool = False) -> None:
        self.method, self.params = method, params
        self.guessed = guessed
        """It came on no call's own stream, so the call that carries it may not be the one that waits for it."""
        self.answer: asyncio.Future[Fields | RpcError] = asyncio.get_running_loop().create_future()
        self.holder: Call | None = None
        self.shown = False

    def settle(self, outcome: Fields | RpcError) -> None:
        if not self.answer.done():
            self.answer.set_result(outcome)

    def refuse(self, why: str) -> None:
        self.settle(RpcError(INTERNAL_ERROR, why))

    async def answered(self) -> Fields:
        if isinstance(outcome := await self.answer, RpcError):
            raise outcome
        return outcome


class Host(Protocol):
    """The session that a call runs in."""

    def notify(self, method: str, params: Fields) -> None: ...

    async def ask_through(self, call: "Call | None", method: str, params: Fields) -> Fields: ...

    def hand_out(self) -> None: ...


class Call:
    """The sink of the upstream request. Between the client's requests it is parked, and holds what arrives."""

    __slots__ = (
        "_held",
        "_keys",
        "_meta",
        "_news",
        "caller",
        "client",
        "host",
        "may_ask",
        "missing",
        "questions",
        "request",
        "severity",
        "sink",
    )

    def __init__(self, request: Request, caller: Caller, client: Client, sink: Sink) -> None:
        self.request, self.caller = request, caller
        self.may_ask = client.can_answer and request.method in names.MAY_ASK
        self.host: Host | None = None
        self.missing: dict[str, object] | None = None
        """What the client lacked for a question of this call."""
        self.questions: dict[str, Question] = {}
        self._keys = itertools.count(1)
        self._news: asyncio.Future[None] | None = None
        self._held: deque[Fields] | None = None
        self.resume(request, client, sink)

    @property
    def parked(self) -> bool:
        return self.sink is None

    def resume(self, request: Request, client: Client, sink: Sink) -> None:
        self.sink: Sink | None = sink
        self._meta, self.client = request.meta, client
        self.severity = names.SEVERITY.get(as_string(request.meta.get(names.LEVEL_KEY)) or "")
        while self._held:
            self.notify(names.LOG, self._held.popleft())
        if self.host:
            self.host.hand_out()

    def park(self) -> None:
        self.sink = None

    def wants_log(self, params: Fields) -> bool:
        level = as_string(params.get("level")) or ""
        return self.severity is not None and names.SEVERITY.get(level, -1) >= self.severity

    def notify(self, method: str, params: Fields) -> None:
        if method in names.CHANGES:
            if self.host:
                self.host.notify(method, params)
        elif method == names.PROGRESS:
            if self.sink and "progressToken" in self._meta:  # a retry brings its own token
                self.sink.notify(method, {**params, "progressToken": self._meta["progressToken"]})
        elif method in _NO_MODERN_FORM or (method == names.LOG and not self.wants_log(params)):
            pass
        elif self.sink:
            self.sink.notify(method, params)
        elif method == names.LOG:
            self._held = self._held or deque(maxlen=_HELD_MESSAGES)
            self._held.append(params)

    async def ask(self, method: str, params: Fields) -> Fields:
        if self.host is None:
            raise RpcError(INTERNAL_ERROR, "The call has ended")
        return await self.host.ask_through(self, method, params)

    async def put(self, method: str, params: Fields) -> Fields:
        """Ask the client a question that certainly belongs to this call."""
        self.carry(question := Question(method, params))
        return await question.answered()

    def carry(self, question: Question) -> None:
        question.holder = self
        self.questions[f"{question.method.partition('/')[0]}-{next(self._keys)}"] = question
        self.wake()

    def open_questions(self) -> dict[str, Question]:
        self.questions = {
            key: each for key, each in self.questions.items() if each.holder is self and not each.answer.done()
        }
        return self.questions

    def wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    async def until_news(self, work: asyncio.Future[Fields | RpcError]) -> None:
        """Until the work is done or there is something to ask. Whoever does the work calls `wake` at its end."""
        gathered = 0
        while not work.done():
            waiting = len(self.open_questions()) if self.questions else 0
            if not waiting:
                self._news = asyncio.get_running_loop().create_future()
                await self._news
            elif waiting > gathered and self.host:
                await asyncio.wait([work], timeout=_GATHER_SECONDS)
            else:
                return
            gathered = waiting
