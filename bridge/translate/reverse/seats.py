"""Who shares which legacy session."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Hashable, Iterable
from contextlib import asynccontextmanager

from bridge.protocol import names
from bridge.protocol.convert.shapes import ROOT_LIST
from bridge.protocol.errors import RpcError, WrongEra
from bridge.protocol.interests import Watchlist
from bridge.protocol.interfaces import Caller
from bridge.state.quota import Quota
from bridge.translate.context import Context
from bridge.translate.reverse.call import HeldCall
from bridge.translate.reverse.client import ModernClient
from bridge.translate.reverse.lane import Lane
from bridge.translate.reverse.listeners import Listener
from bridge.translate.reverse.roots import Habit, key_of

_SUBSCRIBE_SECONDS = 1


class Seats:
    def __init__(self, context: Context) -> None:
        self.context, self.habit = context, Habit()
        self.quota = Quota("sessions with the server", context.settings, "max_sessions")
        self._isolation = context.settings.isolation or "caller"
        self._by_owner: dict[str, dict[Hashable, Seat]] = {}

    def _owner(self, caller: Caller) -> str | None:
        """Callers with one owner share sessions. None for a stranger, whose session ends with its request."""
        if self._isolation == "caller":
            return caller.id or None
        return caller.credential if self._isolation == "pool" and self.context.server.is_http else ""

    def take(self, client: ModernClient, caller: Caller) -> "Seat":
        """Every `take` is followed by the seat's `leave`."""
        owner = self._owner(caller)
        key = (client.name, client.abilities) if self._isolation == "caller" else client.abilities
        if owner is None:
            seat = Seat(self, client, None, key)
        elif (found := self._by_owner.get(owner, {}).get(key)) is None:
            seat = self._by_owner.setdefault(owner, {})[key] = Seat(self, client, owner, key)
        else:
            seat = found
        seat.guests += 1
        return seat

    def any_lane(self, caller: Caller) -> Lane | None:
        owner = self._owner(caller)
        seats = self._by_owner.get(owner, {}).values() if owner is not None else ()
        return next((lane for seat in seats for lane in reversed(seat.lanes) if not lane.held_alone), None)

    def forget(self, seat: "Seat") -> None:
        if seat.owner is not None and (seats := self._by_owner.get(seat.owner, {})).get(seat.key) is seat:
            del seats[seat.key]
            if not seats:
                del self._by_owner[seat.owner]

    def close(self) -> None:
        for seat in [seat for seats in self._by_owner.values() for seat in seats.values()]:
            seat.close()


class Seat:
    """The sessions of one caller's client. There are several only for several sets of roots, or in a pool."""

    def __init__(self, seats: Seats, client: ModernClient, owner: str | None, key: Hashable) -> None:
        self._seats, self._client, self.owner, self.key = seats, client, owner, key
        self._pooled = seats.context.settings.isolation == "pool"
        self.lanes: dict[Lane, str] = {}
        """With the caller that each counts against. The last one was used last."""
        self.listeners: Watchlist[Listener] = Watchlist()
        self.guests = 0
        """The requests under way, with a lane or not."""

    def leave(self) -> None:
        self.guests -= 1
        if not self.guests and (self.owner is None or not self.lanes):
            self.close()

    def lane_for(self, call: HeldCall) -> Awaitable[Lane]:
        """An open session for this call, to be given back."""
        alone = self._pooled and call.may_ask
        if call.may_ask and "roots" in call.client.capabilities:
            return self._lane_for_its_project(call, call.caller, alone)
        return self.borrow(call.caller, alone)

    async def _lane_for_its_project(self, call: HeldCall, caller: Caller, alone: bool) -> Lane:
        """A request does not name its project. Asking for the roots costs a round, so that is the last resort."""
        if self._seats.habit.keeps_roots is None:
            async with self.borrowed(caller) as lane:
                await lane.roots.observe(lane.session.call, caller)
        if not (self._pooled or self._must_ask_first(call)):
            for lane in list(self.lanes):
                await lane.roots.withdraw(lane.session, caller)
        if not self._must_ask_first(call):
            return await self.borrow(caller, alone)
        if not (self._seats.context.server.accepted(caller) and any(lane.session.is_open for lane in self.lanes)):
            # A parked call cannot be retried with a new credential, or on a server that has migrated.
            async with self.borrowed(caller) as lane:
                await lane.session.vouch(caller)
        call.server = next((lane.server for lane in self.lanes if lane.server), None)
        call.roots = answer = ROOT_LIST.tidy(await call.put(names.LIST_ROOTS, {}))
        lane = self._choose(caller, alone, key_of(answer))
        lane.roots.bind(answer)
        return await self._prepare(lane, caller, alone)

    def _must_ask_first(self, call: HeldCall) -> bool:
        if self._seats.habit.keeps_roots:
            return True
        if self._pooled:  # whoever chose a pool has said that the server keeps nothing
            return False
        return len(self.lanes) > 1 or any(lane.roots.may_be_kept_for(call) for lane in self.lanes)

    def borrow(self, caller: Caller, alone: bool = False) -> Awaitable[Lane]:
        return self._prepare(self._choose(caller, alone, None), caller, alone)

    @asynccontextmanager
    async def borrowed(self, caller: Caller) -> AsyncIterator[Lane]:
        lane = await self.borrow(caller)
        try:
            yield lane
        finally:
            self.give_back(lane)

    def _choose(self, caller: Caller, alone: bool, roots: bytes | None) -> Lane:
        """The free lane with these roots that was used last, else one with no roots yet, else a new one."""
        unbound = spoilt = None
        for lane in reversed(self.lanes):
            if lane.held_alone or (alone and (lane.users or lane.subscriptions.under_way)):
                continue
            if roots is None or lane.roots.key == roots:
                return lane
            # One that was refused its roots may never ask again, and is kept only for what calls have left in it.
            if lane.roots.key is None and (lane.roots.used or not lane.roots.refused):
                unbound = lane
            elif lane.roots.key is None and not lane.users:
                spoilt = lane
        if unbound:
            return unbound
        seats = self._seats
        if spoilt:
            self.retire(spoilt)
        seats.quota.take(caller.id)
        lane = Lane(seats.context, self._client, caller, seats.habit, self.listeners, self._on_idle, self.close)
        self.lanes[lane] = caller.id
        return lane

    async def _prepare(self, lane: Lane, caller: Caller, alone: bool) -> Lane:
        lane.users += 1
        lane.held_alone = alone
        if len(self.lanes) > 1:
            self.lanes[lane] = self.lanes.pop(lane)
        try:
            if not lane.session.is_open:
                await lane.session.ready(caller)
            if lane.roots.key is not None:
                if lane.roots.refused:
                    lane.roots.restart()
                    await lane.session.notify(names.ROOTS_CHANGED, {}, caller)
                await lane.roots.until_applied(lane.session.call, caller)
            if len(self.lanes) > 1 or self._pooled:
                await self.subscribe([lane], caller)
        except BaseException as error:
            self.give_back(lane)
            if isinstance(error, WrongEra):
                self.close()
            elif isinstance(error, RpcError) and lane.session.greeting is None and not lane.users:
                self.retire(lane)
            raise
        return lane

    async def subscribe(self, lanes: list[Lane], caller: Caller, awaited: Iterable[str] = ()) -> None:
        """Bring these sessions' subscriptions in line with the listeners. A server may take long, so wait briefly."""
        started = self.follow(lanes, caller)
        started += (task for uri in awaited for lane in lanes if (task := lane.subscriptions.under_way.get(uri)))
        if started:
            await asyncio.wait(started, timeout=_SUBSCRIBE_SECONDS)

    def follow(self, lanes: list[Lane], caller: Caller) -> list[asyncio.Task[None]]:
        """Begin to do so, and give the tasks."""
        uris = self.listeners.uris
        started: list[asyncio.Task[None]] = []
        for lane in lanes:
            if lane in self.lanes and lane.subscriptions.wanted != uris.keys():
                lane.subscriptions.follow(uris, caller)
                started += lane.subscriptions.under_way.values()
        return started

    def shared_lanes(self) -> list[Lane]:
        return [lane for lane in self.lanes if not lane.held_alone]

    def give_back(self, lane: Lane) -> None:
        lane.users -= 1
        lane.held_alone = False
        lane.idle.touch()

    def _on_idle(self, lane: Lane) -> None:
        if self.listeners.watchers and lane is next(reversed(self.lanes)):
            lane.idle.restart()
        else:
            self.retire(lane)

    def retire(self, lane: Lane) -> None:
        if (holder := self.lanes.pop(lane, None)) is not None:
            self._seats.quota.give_back(holder)
            lane.close()
        if not self.lanes:
            for listener in self.listeners.watchers:
                listener.ended.set()
            if not self.guests:
                self._seats.forget(self)

    def close(self) -> None:
        for lane in list(self.lanes):
            self.retire(lane)
        if not self.guests:
            self._seats.forget(self)
