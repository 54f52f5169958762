"""The seam: each request for one server is either served here or handed, whole, to the replica that owns its state.

The transports always try first. They stop, before anything has run, at a session that is not here or at a modern
request that belongs elsewhere.
"""

import time
from contextlib import closing, suppress
from functools import partial

from aiohttp import hdrs, web

from bridge.cluster.callers import Callers
from bridge.cluster.directory import Directory, Elsewhere
from bridge.cluster.errands import Errand
from bridge.cluster.guest import Guest
from bridge.cluster.pipes import Pipe, Pipes
from bridge.cluster.relay import relay
from bridge.cluster.sessions import SharedSessions
from bridge.cluster.store import Store, StoreDown
from bridge.cluster.vault import Vault
from bridge.front.desk import Desk
from bridge.front.http.responses import refusal
from bridge.front.http.sessions import UnknownSession
from bridge.front.http.stream import Stream
from bridge.front.http.visit import Handler, Visit, request_id
from bridge.jobs import Backoff, Jobs
from bridge.protocol import names
from bridge.protocol.errors import RpcError, Unreachable
from bridge.protocol.interfaces import Request
from bridge.protocol.message import Message
from bridge.timers import Ticker

_HANDOVER_SECONDS = 10
"""How long a request waits for an owner to go, beyond the time that this has to finish its calls."""


class Keeper:
    def __init__(self, desk: Desk, store: Store, vault: Vault, pipes: Pipes, jobs: Jobs) -> None:
        self._desk, self._store, self._pipes = desk, store, pipes
        directory = Directory(store, vault, jobs, desk.limits.idle_timeout)
        self._sessions = SharedSessions(desk, vault, directory)
        self.opened, self.ended = self._sessions.opened, self._sessions.ended
        self.place = Callers(desk.route, store.replica, vault, directory).place
        self.relaying: set[Visit] = set()
        """The calls that a shutdown waits for."""

    def around(self, handlers: dict[str, Handler], keepalive: Ticker[Stream]) -> dict[str, Handler]:
        self._handlers, self._keepalive = handlers, keepalive
        return {path: partial(self._handle, path) for path in handlers}

    async def _here(self, path: str, visit: Visit) -> web.StreamResponse:
        """Raises `Elsewhere`."""
        while True:
            try:
                response = await self._handlers[path](visit)
            except UnknownSession as missing:
                try:
                    await self._sessions.take_over(missing)
                except StoreDown as error:
                    if visit.id is None:
                        raise
                    return refusal(error, visit.id, visit.headers, error.legacy_status())
            else:
                if visit.request.method == hdrs.METH_DELETE:
                    with suppress(StoreDown):  # once this is answered, the record is gone
                        await self._store.run("PING")
                return response

    async def _handle(self, path: str, visit: Visit) -> web.StreamResponse:
        backoff, deadline = None, time.monotonic() + self._desk.limits.drain_timeout + _HANDOVER_SECONDS
        while time.monotonic() < deadline:
            try:
                return await self._here(path, visit)
            except Elsewhere as elsewhere:
                owner, otherwise = elsewhere.owner, elsewhere.otherwise
            if (response := await self._relay(owner, path, visit)) is not None:
                return response
            if otherwise:
                return refusal(otherwise, visit.id, visit.headers, otherwise.modern_status())
            if backoff:  # a dead owner is replaced at once, and one that shuts down takes a while
                await backoff.pause()
            backoff = backoff or Backoff(longest=0.25)
        raise Unreachable("No replica has taken the request, which did not run", status=503)

    async def _relay(self, owner: str, path: str, visit: Visit) -> web.StreamResponse | None:
        call = await self._call_in(visit)
        await self._store.settled()
        if call and path == "/mcp":
            self._desk.check_open(call)
            if call.method != names.LISTEN:
                self.relaying.add(visit)
        try:
            with closing(self._pipes.open(owner)) as pipe:
                return await relay(pipe, visit, self._desk, path)
        finally:
            self.relaying.discard(visit)

    async def _call_in(self, visit: Visit) -> Request | None:
        """The first request in the body. None if an answer comes with it, which a call in flight may be waiting for."""
        parsed = await visit.read(self._desk) if visit.request.method == hdrs.METH_POST else []
        messages = [each for each in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(each, Message)]
        if any(each.method is None for each in messages):
            return None
        calls = (each for each in messages if request_id(each) is not None)
        return next((Request(call.method or "", call.params or {}) for call in calls), None)

    async def serve(self, pipe: Pipe, errand: Errand, body: bytes) -> None:
        """A request that another replica has relayed."""
        guest, response = Guest(pipe, errand, body, self._keepalive), None
        try:
            if not await self._can_wait(errand.path, guest):
                response = await self._here(errand.path, guest)
        except Elsewhere:
            pass
        except RpcError as error:
            response = refusal(error, guest.id, guest.headers)
        await guest.finish(response)

    async def _can_wait(self, path: str, guest: Guest) -> bool:
        """What this replica would refuse because it shuts down is better served by the next owner."""
        if not (self._desk.closing and path == "/mcp"):
            return False
        if call := await self._call_in(guest):
            return "requestState" not in call.params
        return self._desk.closed
