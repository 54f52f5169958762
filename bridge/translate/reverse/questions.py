"""Which call carries each question of a legacy session. All the calls here have one caller."""

import asyncio

from bridge.protocol import names
from bridge.protocol.convert.questions import convert_answer, convert_question, required_capability
from bridge.protocol.errors import METHOD_NOT_FOUND, RpcError
from bridge.protocol.raw import Fields, Json
from bridge.protocol.revisions import MODERN, Revision
from bridge.translate.context import Context
from bridge.translate.reverse.call import Call, Question

_QUESTIONS = (names.ELICIT, names.SAMPLE, names.LIST_ROOTS)


class Switchboard:
    def __init__(self, context: Context, capabilities: Json) -> None:
        self._context, self._capabilities = context, capabilities
        self.calls: dict[Call, None] = {}
        """Oldest first."""
        self._strays: dict[Question, None] = {}

    @property
    def has_carrier(self) -> bool:
        return any(call.may_ask for call in self.calls)

    def enter(self, call: Call) -> None:
        self.calls[call] = None
        if self._strays:
            self.hand_out()

    def leave(self, call: Call) -> None:
        del self.calls[call]
        if not call.questions:
            return
        for question in call.open_questions().values():
            if not question.guessed:
                question.refuse("The call has ended")
            elif not question.shown or not call.parked:  # else the client is busy answering it
                question.holder, question.shown = None, False
        self.hand_out()

    def hand_out(self) -> None:
        waiting = [question for question in self._strays if question.holder is None]
        if waiting and (carrier := next((call for call in self.calls if call.may_ask and not call.parked), None)):
            for question in waiting:
                carrier.carry(question)

    def check(self, origin: Call | None, method: str, params: Fields) -> None:
        """Refuse at once what the client cannot answer."""
        if method not in _QUESTIONS:
            raise RpcError(METHOD_NOT_FOUND, f"A {MODERN.name} client cannot be asked {method}")
        if required := required_capability(
            method, params, origin.client.capabilities if origin else self._capabilities
        ):
            # Among several calls, a failure must not be blamed on a question that may be another's.
            if culprit := origin or (next(iter(self.calls)) if len(self.calls) == 1 else None):
                culprit.missing = (culprit.missing or {}) | required
            raise RpcError(METHOD_NOT_FOUND, f"The client did not declare the capability for this {method}")

    async def ask(self, origin: Call | None, method: str, params: Fields, server: Revision) -> Fields:
        lost = self._context.reports.lost
        params, restore = convert_question(method, params, MODERN, lost, self._capabilities)
        if origin and origin.may_ask:
            answer = await origin.put(method, params)
        else:
            answer = await self._ask_anyhow(Question(method, params, guessed=True))
        return convert_answer(method, restore(answer), server, lost)

    async def _ask_anyhow(self, question: Question) -> Fields:
        settings = self._context.settings
        if settings.isolation == "pool" and not self.has_carrier:  # the next call may be somebody else's
            question.refuse("No call is open that could carry the question")
        self._strays[question] = None
        try:
            self.hand_out()
            while not question.answer.done():
                await asyncio.wait([question.answer], timeout=settings.question_timeout)
                if question.holder is None and not self.has_carrier:
                    question.refuse("The client made no call that could carry the question")
            return await question.answered()
        finally:
            del self._strays[question]
            question.answer.cancel()

    def pass_on(self, method: str, params: Fields) -> None:
        """Give a notification with no stream of its own to the oldest call that takes it."""
        takers = [call for call in self.calls if method != names.LOG or call.wants_log(params)]
        callers = {call.caller.id or call for call in self.calls}
        if takers and (len(callers) == 1 or self._context.settings.isolation != "pool"):
            next((call for call in takers if not call.parked), takers[0]).notify(method, params)
