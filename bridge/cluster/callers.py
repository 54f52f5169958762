"""Finds the replica that must serve a modern request.

A modern request names no session, so its owner follows from its `requestState`, its handle or its caller. An anonymous
caller is known by its conversation id or its cookie.
"""

import asyncio
from contextlib import nullcontext, suppress
from functools import partial

from bridge.cluster.caller_group import CLIENT_BYTES, CallerGroup
from bridge.cluster.handles import HandleOwners
from bridge.cluster.listens import listen_until_moved
from bridge.cluster.ownership import OwnedElsewhere, OwnedEntry, OwnershipRegistry
from bridge.cluster.signs import OAuthSign, StateSign
from bridge.cluster.store import RedisStore, StoreDown
from bridge.protocol import names
from bridge.protocol.errors import OutcomeUnknown
from bridge.protocol.interfaces import Call, Caller, Request, RequestListener
from bridge.protocol.raw import Fields, as_string
from bridge.proxy.affinity import Holders
from bridge.proxy.middleware.handles import handle_in
from bridge.proxy.notices import ENDS_WITH_CALL, STATE_LOST, add_notice
from bridge.proxy.proxy import Proxy
from bridge.proxy.signer import Signer
from bridge.proxy.to_legacy.keys import KeySource, handle_of
from bridge.proxy.to_legacy.pool import has_opaque_token, recipient_for
from bridge.store.cipher import StoreCipher

_GROUP_DIGITS = 4
"""Callers are owned in 65,536 groups, so that made-up credentials cannot fill a table."""


def replica_signer(cipher: StoreCipher, server: str, replica: str) -> Signer:
    """Make the signer of one replica's `requestState` values.

    Each value begins with the replica's id and a proof. A state made by the server, or by another bridge, does not.
    """
    proof = cipher.digest("mark", server, replica)[:6].hex()
    return Signer(cipher.digest("state", server, replica), f"{replica}-{proof}.")


class ModernRouter:
    """Decides, for one server, whether a modern request is served by this replica or by another."""

    def __init__(self, proxy: Proxy, store: RedisStore, cipher: StoreCipher, ownership: OwnershipRegistry) -> None:
        self._affinity = proxy.affinity()
        self._replica = store.replica
        self._cipher = cipher
        self._ownership = ownership
        settings = proxy.settings
        self._server = settings.name
        # Two deployments may share a store and a secret, and must never run each other's calls.
        self._scope = cipher.name("callers", settings.name, settings.url or "", *settings.command)
        self._groups: dict[str, CallerGroup] = {}
        self._pool = proxy.pool
        self._handles = HandleOwners(proxy.pool, self._scope, cipher, ownership)
        self._state_sign = StateSign(store, f"{self._scope}:state", self._affinity.state_lifetime)
        self.oauth_sign = OAuthSign(store, f"{self._scope}:oauth", proxy.pool)

    async def route_modern(self, send: Call, request: Request, caller: Caller) -> Call:
        """Return the function that serves the request in this replica, or raise `OwnedElsewhere`."""
        if (issuer := self._issuer(request)) and issuer != self._replica:
            lost = OutcomeUnknown(
                "The replica that held this call between its rounds has stopped, or cannot be reached"
            )
            raise OwnedElsewhere(issuer, error_if_gone=lost)
        if request.method == names.CALL_TOOL:
            if (handle := handle_in(request)) and not issuer and await self._handles.is_here(handle):
                return self._with_client(handle, send, request, caller)
            send = partial(self._holding_handle, send)
        elif request.method == names.LISTEN:
            send = partial(listen_until_moved, self._until_moved, send)
        is_stateless = self._affinity.is_stateless
        if not (is_modern := self._pool.context.server.is_modern):
            self._state_sign.forget()
        has_migrated = is_modern and await self._state_sign.exists()
        may_be_told = has_migrated and request.method == names.CALL_TOOL
        holders = None if issuer else self._affinity.holders(request, caller, self._pool, may_be_told=may_be_told)
        if holders is None:
            # The server needs no owner. Giving up the groups lets the other replicas reach it, and learn its era too.
            while self._groups and is_stateless and not has_migrated:
                self._end(next(iter(self._groups)))
            unowned = is_stateless and not issuer and request.method == names.CALL_TOOL
            return partial(self._noticing_rollback, send) if unowned else send
        try:
            key = await self._place(holders, caller)
        except StoreDown:
            if await self._affinity.any_replica_may_serve(request, caller):
                return send
            raise
        if request.method == names.CALL_TOOL:
            send = partial(self._recording_state, key, send)
        send = partial(self._groups[key].call, send)
        if request.method == names.LIST_TOOLS and has_opaque_token(caller):
            await self.oauth_sign.read()
        return send

    def _with_client(self, handle: str, send: Call, request: Request, caller: Caller) -> Call:
        """Wrap a call with a handle, so that its client's prompts and resources keep coming to this replica."""
        holders = self._affinity.holders(request, caller, self._pool, may_be_told=False)
        if holders is None or (client := holders.client) is None:
            return send
        if group := self._groups.get(self._key(client)):
            return partial(group.call, send)
        former = self._pool.handles[handle]

        async def send_as_owner(request: Request, caller: Caller, listener: RequestListener) -> Fields:
            if self._pool.handles.get(handle, former) is not former:  # the server has accepted a new token
                with suppress(OwnedElsewhere, StoreDown):
                    await self._own(client)
            return await send(request, caller, listener)

        return send_as_owner

    async def route_legacy(self) -> None:
        """Raise `OwnedElsewhere` if all clients share one session with the server, and another replica has it."""
        if self._affinity.is_single and not self._affinity.is_stateless:
            await self._own("")

    def _key(self, holder: str) -> str:
        return f"{self._scope}:{self._cipher.digest('caller', holder).hex()[:_GROUP_DIGITS]}"

    async def _place(self, holders: Holders, caller: Caller) -> str:
        """Become the owner of a request and return the key of its group, or raise `OwnedElsewhere`."""
        client, conversation = holders
        if client is None or conversation is None:
            return await self._own(conversation or client or "")
        key = self._key(conversation)
        if group := self._groups.get(key):
            if client_group := self._groups.get(self._key(client)):
                client_group.idle.touch()
            elif self._pool.is_bypassed(caller) and not group.has_state:
                self._end(key)  # nothing keeps it here, and its client's listen is elsewhere
        if key not in self._groups:
            await self._ownership.check(key)
            await self._own(client)
        return await self._own(conversation)

    async def _until_moved(self, request: Request, caller: Caller, heard: asyncio.Event) -> None:
        """Own a listen's group whenever it needs one, and return once another replica has it."""
        group = None
        while True:
            with group.kept() if group else nullcontext():
                await heard.wait()
            heard.clear()
            holders = self._affinity.holders(request, caller, self._pool, may_be_told=False)
            try:
                group = self._groups[await self._place(holders, caller)] if holders else None
            except OwnedElsewhere:
                return
            except StoreDown:
                group = None

    async def _own(self, holder: str) -> str:
        """Become the owner of this holder's group and return the group's key, or raise `OwnedElsewhere`."""
        key = self._key(holder)
        if key not in self._groups:
            record = await self._ownership.take(key, create=True)
            await self.oauth_sign.read()
            if key not in self._groups:
                end = partial(self._end, key)
                group = CallerGroup(record or b"", self._affinity.state_lifetime, self._has_single_session, end)
                self._groups[key] = group
                self._ownership.hold(key, OwnedEntry(group.record, end))
        self._groups[key].idle.touch()
        return key

    def _has_single_session(self) -> bool:
        return self._affinity.is_single and any(self._pool.sessions)

    async def _noticing_rollback(
        self, send: Call, request: Request, caller: Caller, listener: RequestListener
    ) -> Fields:
        """Send a tool call that needed no owner. If it finds the server legacy, it has opened a session here.

        The next call goes to the caller's owner. Where that is another replica, this call's state is out of its reach.
        """
        result = await send(request, caller, listener)
        if not self._affinity.is_stateless:
            try:
                if holders := self._affinity.holders(request, caller, self._pool, may_be_told=False):
                    await self._place(holders, caller)
            except (OwnedElsewhere, StoreDown):
                add_notice(result, ENDS_WITH_CALL)
        return result

    async def _holding_handle(self, send: Call, request: Request, caller: Caller, listener: RequestListener) -> Fields:
        """Send a request. If it has opened a handle's session, record the owner before the client learns the handle."""
        result = await send(request, caller, listener)
        if handle := handle_of(caller):
            await self._handles.hold(handle)
        return result

    async def _recording_state(
        self, key: str, send: Call, request: Request, caller: Caller, listener: RequestListener
    ) -> Fields:
        """Send a request. Around a tool call, tell of state that a former owner had, and record that there is some."""
        # A handle that is lost is refused, which says as much.
        if request.method != names.CALL_TOOL or handle_of(caller) or (group := self._groups.get(key)) is None:
            return await send(request, caller, listener)
        session_key = self._pool.key_of(request, caller)
        described = self._pool.clients.of(request.meta)
        sharer = (caller.owner_id, described.name) if session_key.source is KeySource.SHARED else ()
        client = self._cipher.digest("client", session_key.source, repr(session_key[1:]), *sharer)[:CLIENT_BYTES]
        if group.take_loss(client):
            self._pool.pending_notices.add(recipient_for(session_key, caller, described), None, STATE_LOST)
        if self._pool.context.server.accepted(caller):
            await self._record_state(key, group, client, caller)
        group.running[request_key := object()] = (client, caller)
        try:
            result = await send(request, caller, listener)
        finally:
            del group.running[request_key]
            if self._pool.tool_has_run(session_key):  # a first call finds out about the server and the credential
                await self._record_state(key, group, client, caller)
        if self._pool.is_bypassed(caller) and "content" in result:  # it has carried any notice of the migration
            group.drop_state(client)
        return result

    async def _record_state(self, key: str, group: CallerGroup, client: bytes, caller: Caller) -> None:
        if self._add_state(group, client, caller):
            with suppress(StoreDown):  # the record is written when the store is back
                await self._ownership.save(key)

    def _add_state(self, group: CallerGroup, client: bytes, caller: Caller) -> bool:
        """Note that a tool call of this client may leave state, and return whether the group's record has changed."""
        if not self._affinity.may_keep_state(caller, self._pool):
            return False
        self._state_sign.renew()
        return group.add_state(client)

    def _issuer(self, request: Request) -> str | None:
        """Return the id of the replica that issued the request's `requestState`, if any did."""
        if not (state := as_string(request.params.get("requestState"))):
            return None
        replica = state[: len(self._replica)]
        return replica if replica_signer(self._cipher, self._server, replica).has_prefix(state) else None

    def hand_over(self) -> None:
        """Let other replicas serve the new requests of this one's callers. A later call takes what is left."""
        if not self._affinity.is_single:  # where a second session with the server must wait for the first to end
            self._handles.hand_over()
            for key, group in list(self._groups.items()):
                # The next owner must learn of the state that a first call leaves, which depends on the era.
                if self._affinity.knows_era or not group.running:
                    changes = [self._add_state(group, client, caller) for client, caller in group.running.values()]
                    self._groups.pop(key).idle.cancel()
                    self._ownership.forget(key, changed=any(changes))

    def close(self) -> None:
        """Leave the groups' entries to the server's successor, which an idle group would later remove them from."""
        for group in self._groups.values():
            group.idle.cancel()

    def _end(self, key: str) -> None:
        self._groups.pop(key).idle.cancel()
        self._ownership.end(key)
