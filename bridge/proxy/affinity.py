"""Which modern requests depend on state that one process holds. Only replicas need to know."""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from bridge.protocol import names
from bridge.protocol.errors import RpcError
from bridge.protocol.interfaces import NULL_LISTENER, Call, Caller, Request
from bridge.protocol.modern import own_request
from bridge.proxy.tasks import messages
from bridge.proxy.to_legacy.keys import KeySource
from bridge.proxy.to_legacy.pool import SessionPool
from bridge.settings import ServerSettings
from bridge.settings.isolation import Sharing, isolation_rules
from bridge.upstream.server import UpstreamServer


class Holders(NamedTuple):
    """The names by which a request's replica is found."""

    client: str | None
    """The caller's id, an anonymous client's cookie, or an empty text for all who have neither."""
    conversation: str | None = None
    """An anonymous conversation. It begins on its client's replica, and stays there when the cookie changes."""


class Affinity:
    """The rules that say which of one server's modern requests must be served by the same replica."""

    def __init__(self, settings: ServerSettings, server: UpstreamServer, send: Call) -> None:
        self._server = server
        self._send = send
        self.is_single = isolation_rules(settings.isolation).sharing is Sharing.EVERYONE
        self._settings = settings
        self._translates_tasks = names.TASKS_EXTENSION in settings.extension
        self._tasks = self._translates_tasks
        """True once the bridge may hold tasks, or the record of whose they are."""

    @property
    def state_lifetime(self) -> float:
        """How long after a request its session, suspended call or task may still exist."""
        settings = self._settings
        return settings.idle_timeout + settings.answer_timeout + (settings.task_timeout if self._tasks else 0)

    @property
    def is_stateless(self) -> bool:
        """True if no request leaves state in the bridge, so that any replica can serve any request."""
        return self._server.is_modern and self._server.is_http and not self._tasks

    def holders(self, request: Request, caller: Caller, pool: SessionPool, *, may_be_told: bool) -> Holders | None:
        """Return names that are equal for requests that need the same session, child process or task.

        The result is None if any replica can serve the request. The server's era decides that, but never the names,
        because replicas that differ on the era would send the request to and fro. `may_be_told` says that the server
        has just become modern, so that the replica which had the request's session may owe it a notice.
        """
        server = self._server
        takes_tasks = self._takes_tasks(request, caller)
        self._tasks |= takes_tasks
        if server.is_http and pool.is_bypassed(caller) and not (may_be_told or takes_tasks):
            return None
        if self.is_single or caller.id:
            return Holders("" if self.is_single else caller.id)
        cookie = caller.connection
        conversation = _conversation(request, caller, pool)
        # An anonymous caller's tasks may be asked for with no cookie or conversation id, so they all stay together.
        if takes_tasks or ((cookie or conversation) and messages.declares_tasks(request)):
            return Holders("")
        if cookie:
            return Holders(cookie, conversation)
        # A command may be or become modern. A listen then hears only of the calls that its own child has run.
        may_share_child = conversation or request.method == names.LISTEN or server.is_modern or not server.is_legacy
        if may_share_child and not server.is_http:
            return Holders("", conversation)
        return Holders(None, conversation) if conversation else None

    @property
    def knows_era(self) -> bool:
        return self._server.is_legacy or self._server.is_modern

    def may_keep_state(self, caller: Caller, pool: SessionPool) -> bool:
        """True if a tool call of this caller runs in a session whose loss its client must be told of."""
        server = self._server
        has_sessions = server.is_legacy and server.has_sessions and not pool.is_bypassed(caller)
        return has_sessions and not isolation_rules(self._settings.isolation).exclusive_calls

    def _takes_tasks(self, request: Request, caller: Caller) -> bool:
        """True if the request's tasks are known only here. A server that can tell callers apart needs no record."""
        server_judges = self._server.is_http and not self._settings.has_own_key and caller.is_judged_by_server
        recorded = self._translates_tasks or (self._server.is_modern and not server_judges)
        return recorded and messages.declares_tasks(request)

    async def any_replica_may_serve(self, request: Request, caller: Caller) -> bool:
        """True if this replica may serve the request when the replica that holds its state cannot.

        That is so for a modern server, which promises to keep nothing between requests, except for tasks.
        """
        if not self.knows_era and names.CAPABILITIES_KEY in request.meta:
            with suppress(RpcError):  # the caller id is left out, so that no legacy session is kept for it
                await self._send(
                    own_request(names.DISCOVER, request), msgspec.structs.replace(caller, id=""), NULL_LISTENER
                )
        return self._server.is_modern and not self._takes_tasks(request, caller)


def _conversation(request: Request, caller: Caller, pool: SessionPool) -> str | None:
    if request.mirrored is None:  # a notification, which does not describe its client
        return None
    key = pool.key_of(request, caller)
    return key.value if key.source is KeySource.CONVERSATION else None
