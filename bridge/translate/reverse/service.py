"""What a modern client takes for a stateless server, where the server has sessions."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from bridge.protocol import names
from bridge.protocol.convert.results import convert_result
from bridge.protocol.errors import (
    Interrupted,
    OverLimit,
    PeerError,
    SessionLost,
    WrongEra,
    modern_form,
)
from bridge.protocol.interests import Interests, changing_lists
from bridge.protocol.interfaces import DEAF, Caller, Request, Sink
from bridge.protocol.modern import SUPPORTED, dress, legacy_request, own_request
from bridge.protocol.raw import TRUE, Fields, fields, given, without
from bridge.state.sealing import Seal
from bridge.translate.context import Context
from bridge.translate.reverse.call import HeldCall
from bridge.translate.reverse.client import ModernClient, ModernClients
from bridge.translate.reverse.consent import after_consent
from bridge.translate.reverse.lane import Lane
from bridge.translate.reverse.listeners import Listener
from bridge.translate.reverse.parking import Parking, Runner
from bridge.translate.reverse.seats import Seat, Seats

_UNMEANT = (*names.ROUND_FIELDS, "task")
"""`task` means nothing in a modern request, but a legacy server would act on it."""


class Reverse:
    """Raises `WrongEra` when the server turns out to be modern."""

    def __init__(self, context: Context, seal: Seal) -> None:
        self._context, self._settings = context, context.settings
        self._clients, self._seats = ModernClients(context), Seats(context)
        self._parking = Parking(context.settings, seal)
        context.ledger.meters["parked_calls"] = self._parking.count

    def is_retry(self, request: Request) -> bool:
        """Whether it answers a question of this bridge, and so must come here whatever the server has become."""
        return "requestState" in request.params and self._parking.issued(request)

    def call(self, request: Request, caller: Caller, sink: Sink) -> Awaitable[Fields]:
        client = self._clients.of(request.meta)
        if given(request.params, "requestState") and request.method in names.MAY_ASK:
            return self._resume(request, caller, client, sink)
        call = HeldCall(request, caller, client, sink)
        return self._parking.begin(call, self._run) if call.may_ask else self._run(call)

    async def in_rounds(self, run: Runner, request: Request, caller: Caller) -> Fields:
        """For other work than a legacy server's call. The questions that it puts become round trips all the same."""
        return await self._parking.begin(HeldCall(request, caller, self._clients.of(request.meta), DEAF), run)

    async def _resume(self, request: Request, caller: Caller, client: ModernClient, sink: Sink) -> Fields:
        discover = own_request(names.DISCOVER, request)
        if not self._parking.issued(request):
            await self.call(discover, caller, DEAF)  # the state may be that of a modern server, not yet found
        ticket = self._parking.ticket(request, caller)
        if not self._context.server.accepted(caller):
            with suppress(WrongEra):
                await self.call(discover, caller, DEAF)
        return await self._parking.resume(ticket, request, client, sink)

    async def _run(self, call: HeldCall) -> Fields:
        seat, method = self._seats.take(call.client, call.caller), call.request.method
        try:
            if method == names.LISTEN:
                return await self._listen(call, seat)
            lane = await seat.lane_for(call)
            try:
                result = await (self._discover(call, lane) if method == names.DISCOVER else self._relay(call, lane))
            except (asyncio.CancelledError, Interrupted):
                if lane.held_alone:
                    seat.retire(lane)  # the tool may still be running, and its questions would reach the next caller
                raise
            finally:
                if lane.held_alone:
                    seat.follow([lane], call.caller)  # listeners that came or went meanwhile have passed it over
                seat.give_back(lane)
        except PeerError as error:
            raise call.explain(error.on_the_wire()) or modern_form(error) from None
        except WrongEra:
            seat.close()
            raise
        finally:
            seat.leave()
        if result.get("isError") == TRUE and (cause := call.explain(result)):
            raise cause
        assert lane.session.greeting
        return dress(method, result, lane.session.greeting.info, self._settings.ttl_ms)

    async def _discover(self, call: HeldCall, lane: Lane) -> Fields:
        await lane.session.vouch(call.caller)
        greeting = await lane.session.ready(call.caller)
        offered = self._context.offer(greeting, call.client.hello)
        return greeting.rest | fields(supportedVersions=SUPPORTED, capabilities=offered)

    async def _relay(self, call: HeldCall, lane: Lane) -> Fields:
        request = legacy_request(call.request)
        if request.method in names.MAY_ASK:
            request.params = without(request.params, *_UNMEANT)
        if call.severity is not None:
            await lane.lower_level(call.severity, call.caller)
        lane.enter(call)
        try:
            try:
                result = await lane.session.call(request, call.caller, call)
            except PeerError as refusal:
                result = await after_consent(refusal, lane.session.call, request, call, self._context)
        except BaseException as error:
            lane.leave(call, cancelled=not isinstance(error, PeerError))
            raise
        lane.leave(call)
        if request.method == names.LIST_TOOLS:
            self._context.catalog.learn(request, call.caller, result)
        result.pop("resultType", None)  # from a legacy server it means nothing
        return convert_result(request.method, result, call.client.hello.revision, self._context.ledger.lost)

    async def _listen(self, call: HeldCall, seat: Seat) -> Fields:
        wanted, caller, most = Interests.read(call.request.params), call.caller, self._settings.max_subscriptions
        if len(wanted.uris.union(seat.listeners.uris)) > most:
            raise OverLimit("Too many subscriptions", most, "max_subscriptions")
        async with seat.borrowed(caller) as lane:
            await lane.session.vouch(caller)
            greeting = await lane.session.ready(caller)
        uris = wanted.uris if greeting.offers("resources", "subscribe") else frozenset()
        granted = Interests(wanted.lists & changing_lists(greeting), uris)
        seat.listeners.join(listener := Listener(call.sink or DEAF), granted)
        try:
            await seat.subscribe(seat.shared_lanes(), caller, uris)
            if refused := uris & lane.subscriptions.refused:
                seat.listeners.unwatch(listener, refused)
                seat.follow(seat.shared_lanes(), caller)  # so that the next listener has the server asked afresh
            listener.acknowledge(Interests(granted.lists, uris - refused))
            await listener.ended.wait()
            raise SessionLost("The session with the server has ended")
        finally:
            seat.listeners.leave(listener, uris)
            if seat.owner is not None:
                seat.follow(seat.shared_lanes(), caller)

    async def notify(self, method: str, params: Fields, caller: Caller) -> None:
        """A notification does not say which client sent it, so it goes to a session that its caller has."""
        if lane := self._seats.any_lane(caller):
            await lane.session.notify(method, params, caller)

    def close(self) -> None:
        self._parking.close()
        self._seats.close()
