"""Calls that wait for a modern client's answers, and the `requestState` that leads back to them.

A call runs once. Each of its rounds has one outcome, which a repeated retry gets again.
"""

import asyncio
import hashlib
import itertools
from collections.abc import Awaitable, Callable

from cachetools import TTLCache

from bridge.config import Limits
from bridge.jobs import cancel_reason
from bridge.log import log
from bridge.protocol import names
from bridge.protocol.convert.answers import read_answers
from bridge.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError, UpstreamFailure, WrongEra, size_of
from bridge.protocol.interfaces import Caller, Request, Sink
from bridge.protocol.modern import INPUT_REQUIRED, severity
from bridge.protocol.raw import NULL, Fields, as_string, canonical, fields
from bridge.state.quota import Quota
from bridge.state.sealing import Seal
from bridge.translate.reverse.call import HeldCall
from bridge.translate.reverse.client import ModernClient

Outcome = Fields | RpcError
Runner = Callable[[HeldCall], Awaitable[Fields]]

_FOREIGN = "it is not the bridge's, or is from before a restart or a change of the server. Call again without it"


class _Parked:
    __slots__ = ("binding", "call", "expiry", "retry", "ticket", "waiters", "work")
    expiry: asyncio.TimerHandle

    def __init__(self, call: HeldCall, work: asyncio.Task[Outcome]) -> None:
        self.call, self.work, self.binding = call, work, _binding(call.request, call.caller)
        self.ticket = ""
        self.retry: asyncio.Task[Outcome] | None = None
        self.waiters = 0


def _binding(request: Request, caller: Caller) -> bytes:
    params = {key: value for key, value in request.params.items() if key not in names.ROUND_FIELDS and value != NULL}
    return hashlib.sha256(canonical([caller.holder, request.method, params])).digest()


class Parking:
    def __init__(self, limits: Limits, seal: Seal) -> None:
        self._seconds, self._seal, self._tickets = limits.answer_timeout, seal, itertools.count(1)
        self._quota = Quota("calls that wait for answers", limits, "max_parked")
        self._parked: dict[str, _Parked] = {}
        self._outcomes: TTLCache[str, Outcome] = TTLCache(limits.max_replay_bytes, self._seconds, getsizeof=size_of)
        self._orphans: set[asyncio.Task[Outcome]] = set()

    def count(self) -> int:
        return self._quota.used

    def issued(self, request: Request) -> bool:
        return self._seal.looks_ours(as_string(request.params.get("requestState")) or "")

    async def begin(self, call: HeldCall, run: Runner) -> Fields:
        work = asyncio.create_task(_outcome(run, call))
        try:
            await call.until_news(work)
            if work.done():
                return _result(work.result())
            parked = _Parked(call, work)
            self._quota.take(call.caller.id)
        except BaseException:
            work.cancel(cancel_reason())
            raise
        return self._park(parked)

    def _park(self, parked: _Parked) -> Fields:
        parked.call.park()
        parked.ticket, parked.retry = str(next(self._tickets)), None
        self._parked[parked.ticket] = parked
        parked.expiry = asyncio.get_running_loop().call_later(self._seconds, self._expire, parked)
        requests = {}
        for key, question in parked.call.open_questions().items():
            question.shown = True
            requests[key] = {"method": question.method, "params": question.params}
        state = self._seal.close(parked.ticket, parked.binding)
        result = {"resultType": INPUT_REQUIRED, **fields(inputRequests=requests, requestState=state)}
        return result | fields(_meta={names.SERVER_KEY: server}) if (server := parked.call.server) else result

    def ticket(self, request: Request, caller: Caller) -> str:
        state = as_string(request.params["requestState"]) or ""
        if (ticket := self._seal.open(state, _binding(request, caller))) is None:
            why = "it was not issued to this caller for this request" if self.issued(request) else _FOREIGN
            raise RpcError(INVALID_PARAMS, f"Invalid requestState: {why}")
        return ticket

    async def resume(self, ticket: str, request: Request, client: ModernClient, sink: Sink) -> Fields:
        waiting = self._parked.get(ticket)
        if waiting and waiting.call.lane and names.LEVEL_KEY in request.meta:
            await waiting.call.lane.lower_level(severity(request.meta[names.LEVEL_KEY]), waiting.call.caller)
        if (known := self._outcomes.get(ticket)) is not None:
            return _result(known)
        if (parked := self._parked.get(ticket)) is None:
            raise RpcError(INVALID_PARAMS, "Invalid requestState: it has expired, or its call was cancelled")
        if parked.retry is None:
            _deliver(request, parked.call)
            parked.expiry.cancel()
            parked.call.resume(request, client, sink)
            parked.retry = asyncio.create_task(self._next_round(parked))
        retry = parked.retry
        parked.waiters += 1
        try:
            return _result(await asyncio.shield(retry))
        finally:
            parked.waiters -= 1
            if not retry.done() and not parked.waiters:
                retry.cancel()
                parked.work.cancel(cancel_reason())
                self._end(parked)

    async def _next_round(self, parked: _Parked) -> Outcome:
        await parked.call.until_news(parked.work)
        ticket = parked.ticket
        if parked.work.done():
            outcome = UpstreamFailure("The call was cancelled") if parked.work.cancelled() else parked.work.result()
            if isinstance(outcome, WrongEra):  # the rounds so far cannot be taken to another server
                outcome = UpstreamFailure("The server changed in the middle of the call, which did not run")
            self._end(parked)
        else:
            del self._parked[ticket]
            outcome = self._park(parked)
        if self._outcomes.getsizeof(outcome) <= self._outcomes.maxsize:
            self._outcomes[ticket] = outcome
        return outcome

    def _expire(self, parked: _Parked) -> None:
        work, questions = parked.work, parked.call.open_questions().values()
        if questions and all(question.guessed for question in questions) and not work.done():
            # The questions may have been another call's, and this one may be doing no wrong.
            self._orphans.add(work)
            deadline = asyncio.get_running_loop().call_later(self._seconds, work.cancel)
            work.add_done_callback(self._orphans.discard)
            work.add_done_callback(lambda _: deadline.cancel())
        else:
            work.cancel()
        for question in questions:
            question.refuse("The client did not answer in time")
        self._end(parked)

    def _end(self, parked: _Parked) -> None:
        if self._parked.pop(parked.ticket, None):
            self._quota.give_back(parked.call.caller.id)
            parked.expiry.cancel()
            parked.call.may_ask = False
            parked.call.park()
            for question in parked.call.open_questions().values():
                question.let_go()

    def close(self) -> None:
        for parked in list(self._parked.values()):
            parked.work.cancel()
            self._end(parked)
        for work in self._orphans:
            work.cancel()


async def _outcome(run: Runner, call: HeldCall) -> Outcome:
    try:
        return await run(call)
    except RpcError as error:
        return error
    except Exception:
        log.exception("call failed", method=call.request.method)
        return RpcError(INTERNAL_ERROR, "The bridge failed in the middle of the call. Its log has the cause")
    finally:
        call.wake()


def _result(outcome: Outcome) -> Fields:
    if isinstance(outcome, RpcError):
        raise outcome.with_traceback(None)
    return dict(outcome)


def _deliver(request: Request, call: HeldCall) -> None:
    """A question that is left out is asked again."""
    if (given := request.params.get("inputResponses", NULL)) != NULL:
        shown = {key: question for key, question in call.open_questions().items() if question.shown}
        for key, answer in read_answers(given, {key: question.method for key, question in shown.items()}).items():
            shown[key].settle(answer)
