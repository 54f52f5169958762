"""The pool of sessions with a legacy server, which leads each request of a modern client to the sessions of its key."""

from functools import partial

from msgspec.structs import replace

from bridge.protocol import names
from bridge.protocol.errors import INVALID_PARAMS, RpcError
from bridge.protocol.interfaces import NULL_LISTENER, Caller, Request
from bridge.protocol.modern import is_retry
from bridge.protocol.raw import Fields
from bridge.proxy import notices
from bridge.proxy.context import ProxyContext
from bridge.proxy.to_legacy.call import ResumableCall
from bridge.proxy.to_legacy.changed_clients import ChangedClients
from bridge.proxy.to_legacy.client import ModernClient, ModernClients
from bridge.proxy.to_legacy.group import ClientGroups, GroupIndex, SessionGroup
from bridge.proxy.to_legacy.keys import (
    IDENTIFYING,
    KeySource,
    SessionKey,
    connection_of,
    recipient_of,
    with_conversation,
)
from bridge.proxy.to_legacy.pooled_session import PooledSession, PoolState, PoolStore
from bridge.proxy.to_legacy.roots import Roots

_OF_ONE_CLIENT = IDENTIFYING | {KeySource.CONVERSATION}
"""The keys that lead to another session when their client's token, headers or capabilities change."""


class HandleEnded(RpcError):
    """The request did not run, because its handle's session has ended."""

    def __init__(self) -> None:
        super().__init__(INVALID_PARAMS, "The session of this handle has ended")


def has_opaque_token(caller: Caller) -> bool:
    """True if the caller is known only by a bearer token, and so becomes another caller when that is refreshed."""
    # The id is then the digest of the token. A caller that was restored from the store has no such digest beside it.
    return caller.credential in (caller.id, "") and any(
        name == "Authorization" and value.lower().startswith(("bearer ", "dpop ")) for name, value in caller.headers
    )


class SessionPool:
    """All the sessions that modern clients have with one server."""

    def __init__(self, context: ProxyContext, clients: ModernClients) -> None:
        self.context = context
        self.clients = clients
        self._state = PoolState(context)
        self._keys = self._state.keys
        self._index = GroupIndex()
        self._changed_clients = ChangedClients()
        self.sessions = self._state.sessions
        self.handles = self._state.handles
        self.pending_notices = self._state.pending_notices
        self._successor: SessionPool | None = None
        """The pool of the server that has replaced this one, which still drains."""
        self.server_uses_oauth = False
        """True once the server is known to publish OAuth resource metadata, so that its tokens expire."""

    def key_of(self, request: Request, caller: Caller) -> SessionKey:
        """Return the key of a valid modern request."""
        client = self.clients.of(request.meta)
        return self._keys.named(request.meta, caller, client) or self._keys.unnamed(caller, client)

    def key_in_use(self, request: Request, caller: Caller) -> SessionKey:
        """Return the key of the group that a valid modern request would join, which is not always its own key."""
        key = self.key_of(request, caller)
        group = self._last_used(key) if request.method != names.CALL_TOOL else None
        return group.key if group else key

    def _last_used(self, own: SessionKey) -> SessionGroup | None:
        client = self._index.client(own)
        return client.last_used() if client else None

    def tool_has_run(self, key: SessionKey) -> bool:
        group = self._index.groups.get(key)
        return group is not None and any(pooled.tool_has_run for pooled in group.sessions)

    def is_bypassed(self, caller: Caller) -> bool:
        """True if this caller's requests pass through to a modern server, and so use no session."""
        return self.context.server.is_modern and not self.context.server.translates_for(caller)

    def divides_by_connection(self, caller: Caller) -> bool:
        """True if `Caller.connection` can decide this caller's session, as it can while the server's era is unknown."""
        return self._keys.by_caller and not (self.is_bypassed(caller) or self._keys.server_keeps_nothing)

    def offers_handles(self, caller: Caller) -> bool:
        """True if this caller's list of tools has the handles. That never depends on its connection."""
        server = self.context.server
        mode = self.context.settings.handles
        # A caller's live legacy session keeps its handles. An anonymous caller cannot be tied to one.
        has_migrated = self.is_bypassed(caller) if caller.id else server.is_modern
        if mode == "off" or has_migrated or not server.has_sessions:
            return False
        nameless = not caller.id or self._token_expires(caller)
        return mode == "on" or (nameless and self._keys.by_caller)

    def _token_expires(self, caller: Caller) -> bool:
        return self.server_uses_oauth and has_opaque_token(caller)

    def join_group(self, call: ResumableCall) -> SessionGroup:
        """Return the group for a call, which must use the group's `leave` when it ends."""
        caller = call.caller
        own = self._keys.unnamed(caller, call.client)
        if named := self._keys.named(call.request.meta, caller, call.client):
            group = self._named_group(named, own, call)
        elif call.request.method != names.CALL_TOOL and (last_used := self._last_used(own)):
            group = last_used
        else:
            group = self._index.groups.get(own) or self._new_group(own, call.client, self._client_of(own))
            if len(group.client.groups) > 1:
                self._index.attach(group, group.client)
        group.requests += 1
        return group

    def _named_group(self, key: SessionKey, own: SessionKey, call: ResumableCall) -> SessionGroup:
        """Return the group of a handle or a conversation, and make it the one that its client used last."""
        if key.source is KeySource.CONVERSATION:
            call.caller = with_conversation(call.caller, key)
        elif key.value not in self.handles:
            raise HandleEnded
        identified = own.source in IDENTIFYING
        if (group := self._index.groups.get(key)) is None:
            group = self._new_group(
                key, call.client, self._client_of(own if identified else SessionKey(KeySource.NONE))
            )
            if identified and (unnamed := self._index.groups.get(own)):
                group.take_unused_session(unnamed)
        # A handle moves to a new token only once the server has accepted that token.
        elif identified and (
            key.source is not KeySource.HANDLE or self.handles[key.value].owner_id == call.caller.owner_id
        ):
            moves = group.client.key != own
            self._index.attach(group, self._client_of(own))
            if moves:
                group.client.start_subscribing(group.sessions, call.caller)
        return group

    def _client_of(self, key: SessionKey) -> ClientGroups:
        return self._index.client(key) or ClientGroups(key)

    def _new_group(self, key: SessionKey, description: ModernClient, client: ClientGroups) -> SessionGroup:
        group = SessionGroup(self._state, self._index, key, description, client)
        if key.source is not KeySource.NONE:
            self._index.groups[key] = group
        self._index.attach(group, client)
        return group

    def take_over_from_discover(self, request: Request, caller: Caller) -> None:
        """Give a cookie the unused session that answered its `server/discover`, so that a command starts only once.

        That request ran under the next key, since nobody could know whether its client would return the cookie.
        """
        client = self.clients.of(request.meta)
        if self._index.client(self._keys.unnamed(caller, client)):
            return
        former = self._index.groups.get(self._keys.unnamed(replace(caller, connection=caller.process), client))
        if former and not former.requests:
            own = Request(request.method, {}, {})  # It names no conversation, which takes the session over in its turn.
            group = self.join_group(ResumableCall(own, caller, client, NULL_LISTENER))
            group.take_unused_session(former)
            group.leave()

    def report_changes_to(self, store: PoolStore) -> None:
        self._state.store = store

    def restore_session(
        self, key: SessionKey, client_key: SessionKey, client: Fields, caller: Caller
    ) -> PooledSession | None:
        """Add a session that an earlier process had, unless its key has meanwhile been used in this one."""
        group = self._index.groups.get(key)
        if group is None:
            group = self._new_group(key, self.clients.of(client), self._client_of(client_key))
        elif group.requests or any(pooled.session.server_description for pooled in group.sessions):
            return None
        if key.source is KeySource.HANDLE:
            self.handles[key.value] = caller
        group.requests += 1
        try:
            return group.add_session(caller)
        finally:
            group.leave()

    def any_session(self, caller: Caller) -> PooledSession | None:
        """Return a session that this caller may use and that no call has to itself, if there is one."""
        clients = self._index.clients_like(self._keys.unnamed(caller, None))
        return next((pooled for client in clients for pooled in reversed(client.shared_sessions())), None)

    def close_handle(self, handle: str) -> None:
        self.handles.pop(handle, None)
        if group := self._index.groups.get(SessionKey(KeySource.HANDLE, value=handle)):
            group.close()

    def discovered(self, call: ResumableCall) -> None:
        """Note that a client has connected with the headers of this `server/discover`."""
        self._changed_clients.note_discover(self._keys.unnamed(call.caller, call.client))

    def tool_called(self, call: ResumableCall, pooled: PooledSession) -> int:
        """Note who must hear if this session's state is lost, and return that recipient."""
        key = pooled.group.key
        caller = call.caller
        is_shared = key.source is KeySource.SHARED
        recipient = recipient_for(key, caller, call.client) if is_shared else pooled.group.recipient
        is_first = pooled.remember(recipient)
        if self._successor:
            pooled.state_lost(self._successor.pending_notices)
        if not is_first or key.source not in _OF_ONE_CLIENT:
            return recipient
        own = self._keys.unnamed(caller, call.client)
        if not self._keys.server_keeps_nothing and self._changed_clients.must_tell(key, own, caller):
            self.pending_notices.add(recipient, pooled.roots.current, notices.CLIENT_CHANGED)
        elif self._token_expires(caller) and self.offers_handles(caller):
            self.pending_notices.add(recipient, pooled.roots.current, notices.NEW_TOKEN)
        return recipient

    def tell(self, recipient: int, call: ResumableCall, pooled: PooledSession, result: Fields) -> None:
        """End a tool's result with the notice that is due to its client, if one is."""
        if pooled.group.ends_with_request:
            if self.offers_handles(call.caller):
                notices.add_notice(result, notices.ENDS_WITH_CALL, notices.HOW_TO_KEEP)
        elif (
            self.pending_notices.waiting
            and "content" in result
            and (notice := self._take(recipient, pooled.roots.current, call.delivery))
        ):
            can_keep = pooled.group.key.source is not KeySource.HANDLE and self.offers_handles(call.caller)
            notices.add_notice(result, notice, *([notices.HOW_TO_KEEP] if can_keep else []))

    def tell_after_migration(self, request: Request, caller: Caller, result: Fields) -> None:
        """Tell a client, in a result of a server that is now modern, that its legacy session's state is lost."""
        if not (self.context.server.is_modern and (self.pending_notices.waiting or self._index.groups)):
            return
        key = self.key_of(request, caller)
        group = self._index.groups.get(key)
        if group and not self.is_bypassed(caller):
            return  # A key with no group has passed through, even if its caller has a session under another key.
        if group and not (group.requests or is_retry(request)):
            group.close()  # Nothing has tried its sessions since the server changed.
        recipient = recipient_for(key, caller, self.clients.of(request.meta))
        if self._take(recipient, None, notices.delivery.get()) == notices.STATE_LOST:
            notices.add_notice(result, notices.STATE_LOST)

    def _take(self, recipient: int, roots: Roots | None, delivery: notices.Delivery | None) -> str | None:
        if (notice := self.pending_notices.take(recipient, roots)) and delivery:
            delivery.if_failed(partial(self.pending_notices.add, recipient, roots, notice))
        return notice

    def hand_over(self, successor: "SessionPool") -> None:
        """Have the pool that serves the clients from now on tell them that their state here is lost."""
        self._successor = successor
        successor.pending_notices.add_all(self.pending_notices)
        for group in self._index.groups.values():
            for pooled in group.sessions:
                if pooled.session.holds_state:
                    pooled.state_lost(successor.pending_notices)

    def close(self) -> None:
        for group in list(self._index.groups.values()):
            group.close()


def recipient_for(key: SessionKey, caller: Caller, client: ModernClient) -> int:
    """Return a number that stands for one client. Of those who share a session, each is told for itself."""
    sharer = (caller.owner_id, connection_of(caller), client.name) if key.source is KeySource.SHARED else ()
    return recipient_of(key, *sharer)
