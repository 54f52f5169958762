"""A legacy client's session, which speaks that client's revision whatever the server speaks."""

from collections.abc import Awaitable
from contextlib import suppress
from typing import Protocol

from bridge.protocol import names
from bridge.protocol.convert.questions import required_capability
from bridge.protocol.errors import INTERNAL_ERROR, URL_REQUIRED, PeerError, RpcError, undeclared
from bridge.protocol.handshake import ClientDescription, ServerDescription
from bridge.protocol.interfaces import (
    NULL_LISTENER,
    Caller,
    DelegatingListener,
    Request,
    RequestListener,
    Session,
    SessionListener,
    SessionOpener,
)
from bridge.protocol.modern import legacy_request, remove_modern_fields
from bridge.protocol.raw import Fields, fields
from bridge.protocol.revisions import NEWEST, Feature, Revision
from bridge.proxy.context import ProxyContext
from bridge.proxy.notices import STATE_LOST, add_notice, delivery
from bridge.proxy.open_tasks import OpenTasks
from bridge.proxy.reconnect import ReconnectingSession


class LegacyClient(RequestListener, Protocol):
    """The connection to a legacy client, which takes the server's messages that belong to no request."""

    @property
    def listening(self) -> bool:
        """True if the client has a stream open for such messages."""


class _ConvertingListener(DelegatingListener):
    """A listener that converts the server's notifications and requests to the client's revision."""

    __slots__ = ("_session",)

    def __init__(self, session: "ClientSession", listener: RequestListener) -> None:
        self._session = session
        self.listener = listener

    def notify(self, method: str, params: Fields) -> None:
        if method != names.ELICITATION_COMPLETE or self._session.revision.has(Feature.ELICITATION_IDS):
            self.listener.notify(method, params)

    async def ask(self, method: str, params: Fields) -> Fields:
        return await self._session.ask_client(self.listener, method, params)


class _SessionOwner(_ConvertingListener):
    """The converting listener for the messages that belong to no request."""

    __slots__ = ()
    listener: LegacyClient

    @property
    def listening(self) -> bool:
        return self.listener.listening

    def lost(self) -> None:
        """Do nothing, because a legacy client's session can be reopened on a server of either era."""

    def state_lost(self) -> None:
        self._session.state_lost()


class ClientSession:
    """One legacy client's session, which answers `initialize` and converts results to the client's revision.

    It sends every other request through a `ReconnectingSession`.
    """

    __slots__ = (
        "_context",
        "_open_tasks",
        "_opener",
        "_repeats_notice",
        "_upstream_listener",
        "loss_notice_is_due",
        "reconnecting",
        "revision",
    )

    def __init__(
        self,
        context: ProxyContext,
        opener: SessionOpener,
        client_description: ClientDescription,
        caller: Caller,
        client: LegacyClient,
    ) -> None:
        self._context = context
        self._open_tasks: OpenTasks | None = None
        self.revision = client_description.revision
        self.loss_notice_is_due = False
        """True from the loss of the server's state until a tool's result has said so."""
        self._repeats_notice = False
        """True if that notice is due only because a result that had it was not delivered."""
        self.reconnecting = ReconnectingSession(
            self._open, client_description, caller, _SessionOwner(self, client), context
        )
        self._opener = opener
        self._upstream_listener: SessionListener = NULL_LISTENER

    def _open(self, client: ClientDescription, caller: Caller, listener: SessionListener) -> Awaitable[Session]:
        self._upstream_listener = listener
        return self._opener(client, caller, listener)

    @property
    def may_lose_state(self) -> bool:
        """True if the client must be told of lost state when another process takes the session over."""
        server = self.reconnecting.server_description
        has_session = server is not None and not server.revision.modern and self._context.server.has_sessions
        return self.loss_notice_is_due or (has_session and self._context.settings.isolation != "pool")

    def state_lost(self) -> None:
        # `--isolation pool` declares that the server keeps nothing in a session.
        self.loss_notice_is_due = self._context.settings.isolation != "pool"
        self._repeats_notice = False

    def notice_undelivered(self) -> None:
        if not self.loss_notice_is_due:
            self.loss_notice_is_due = True
            self._repeats_notice = True

    def notice_resumed(self) -> None:
        """Note that the client has fetched an undelivered notice after all. That of a later loss stays due."""
        if self._repeats_notice:
            self.loss_notice_is_due = False

    def close_upstream(self) -> None:
        """Close the upstream session as if it were lost, so that the next request opens another from the record."""
        self._upstream_listener.lost()

    async def server_description(self, caller: Caller) -> ServerDescription:
        return await self.reconnecting.ready(caller)

    async def _initialize(self, caller: Caller) -> Fields:
        server_description = await self.server_description(caller)
        if self.may_lose_state:  # the record was written before the server's era was known
            await self.reconnecting.save_record()
        offered = self._context.server_capabilities(server_description, self.reconnecting.client_description)
        return (
            fields(protocolVersion=self.revision.name, capabilities=offered, serverInfo=server_description.info)
            | server_description.rest
        )

    async def call(self, request: Request, caller: Caller, listener: RequestListener) -> Fields:
        method = request.method
        if method == names.INITIALIZE:
            return await self._initialize(caller)
        if request.meta:
            request = legacy_request(request)
        try:
            result = await self.reconnecting.call(request, caller, _ConvertingListener(self, listener))
        except PeerError as error:
            if error.code == URL_REQUIRED and not self.revision.has(Feature.ELICITATION_IDS):
                raise error.recoded(INTERNAL_ERROR) from None
            raise
        if self._open_tasks is not None or "task" in request.params:
            self._note_task(request, result)
        modern = self._server_revision.modern
        if method == names.LIST_TOOLS and not modern:
            await self._context.tool_index.learn(request, caller, result)
        structured = "structuredContent" in result and method == names.CALL_TOOL
        wrapped = structured and await self._is_wrapped(request, caller)
        result = await self._context.convert(method, result, self.revision, caller, wrapped=wrapped)
        if self.loss_notice_is_due and method in (names.CALL_TOOL, names.TASK_RESULT):
            self.loss_notice_is_due = not add_notice(result, STATE_LOST)
            if response := delivery.get():
                response.if_failed(self.notice_undelivered)
        return remove_modern_fields(method, result) if modern else result

    @property
    def _server_revision(self) -> Revision:
        return self.reconnecting.server_description.revision if self.reconnecting.server_description else NEWEST

    async def _is_wrapped(self, request: Request, caller: Caller) -> bool:
        """True if `tools/list` wraps this tool's output schema in an object, so its results must be wrapped too."""
        tool_index = self._context.tool_index
        if (known := tool_index.get(request, caller)) is None and self._server_revision.has(Feature.ANY_OUTPUT):
            with suppress(RpcError):  # the tool has run, so its result is returned even if the list fails
                known = await tool_index.fetch(self.reconnecting.call, request, caller)
        return known is not None and known.wrapped

    async def ask_client(self, listener: RequestListener, method: str, params: Fields) -> Fields:
        """Send a server's request to the client, or refuse it if the client lacks the capability."""
        declared = self._context.client_capabilities(self.reconnecting.client_description, self.revision)
        if required_capability(method, params, declared):
            raise undeclared(method)
        return await self._context.ask(listener.ask, method, params, self.revision, declared, self._server_revision)

    async def notify(self, method: str, params: Fields, caller: Caller) -> None:
        await self.reconnecting.notify(method, params, caller)

    @property
    def has_tasks(self) -> bool:
        """True if a task still needs the session, which must then not be closed as idle."""
        return bool(self._open_tasks)

    def _note_task(self, request: Request, result: Fields) -> None:
        if self._open_tasks is None:
            self._open_tasks = OpenTasks(self._context.settings.task_timeout)
        self._open_tasks.note(request, result)

    @property
    def takes_new_credentials(self) -> bool:
        """True if the server gets the credential, and so can tell a refreshed token from another user's."""
        return self._context.server_knows_callers

    async def verify_credential(self, caller: Caller, *, afresh: bool = False) -> None:
        await self.reconnecting.verify_credential(caller, afresh=afresh)

    def stream_opened(self, after_a_gap: bool) -> None:
        """Note that the client has opened its notification stream. After a gap, tell it that all may have changed."""
        self.reconnecting.reconnect_in_background()
        if after_a_gap:
            self.reconnecting.announce_changes()

    def close(self) -> None:
        self.reconnecting.close()
