"""The sessions of legacy HTTP clients, by id."""

import asyncio
import secrets
from collections.abc import Container, Iterator
from typing import Protocol

from bridge.auth.caller import credential_fingerprints
from bridge.downstream.connection import ClientConnection
from bridge.downstream.http.session_quota import ListedSession, SessionQuota
from bridge.downstream.http.stream import Stream
from bridge.downstream.runtime import ServerRuntime
from bridge.protocol.errors import AUTH_STATUSES, INVALID_REQUEST, OverLimit, RpcError, Unreachable, UpstreamFailure
from bridge.protocol.interfaces import ANONYMOUS, Caller, Transport
from bridge.settings.secrets import holds_a_key
from bridge.timers import IdleTimer

CHALLENGE_SECONDS = 2
"""How long a request waits to see whether the server wants a login."""
_FORMER_CALLERS = 4
_UNKNOWN = "Unknown session: it has ended or expired. Send initialize again"


class HttpSession:
    """A legacy client's session on HTTP: its `ClientConnection`, its streams, and the caller that may use it."""

    __slots__ = (
        "_sessions",
        "caller",
        "connection",
        "credential",
        "former_callers",
        "id",
        "idle",
        "lineage_digest",
        "listed",
        "named",
        "running",
        "standalone_stream",
        "streams_named",
    )
    idle: IdleTimer
    listed: ListedSession

    def __init__(self, sessions: "HttpSessions", connection: ClientConnection, caller: Caller, id: str) -> None:
        self._sessions = sessions
        self.id = id
        self.connection = connection
        self.caller = caller.id
        self.credential = caller.credential
        self.lineage_digest = None if caller.verified else credential_fingerprints(caller)[-1]
        """A digest of what a new credential must share with the first to use this session, such as its subject.

        It is None for a caller that the bridge has verified, whose session no other caller may use.
        """
        self.named = False
        """True once a request has come with this session's id."""
        self.former_callers: tuple[str, ...] = ()
        self.standalone_stream: Stream | None = None
        self.running: dict[tuple[str, bytes], Stream] = {}
        """The streams of calls in flight, by caller and name."""
        self.streams_named = 0

    def is_busy(self) -> bool:
        return self.connection.busy

    def end(self) -> None:
        self._sessions.end(self)

    def has_credential_of(self, caller: Caller) -> bool:
        """True if this caller and its credential are the ones that used the session last."""
        return caller.id == self.caller and caller.credential == self.credential

    def is_ready_for(self, caller: Caller) -> bool:
        """True if this caller's request can be served without `HttpSessions.admit`."""
        return self.has_credential_of(caller) and not self.listed.is_evicted

    def new_stream_name(self, prefix: bytes = b"") -> bytes:
        """Return a stream name that is unique in the session, which makes event ids unique too."""
        self.streams_named += 1
        return b"%s%d" % (prefix, self.streams_named)

    def close_standalone_stream(self) -> None:
        if self.standalone_stream:
            self.standalone_stream.disconnect()
            self.standalone_stream.stop_counting()
        self.standalone_stream = None
        self.connection.background = None


class UnknownSession(RpcError):
    """Raised for a session id that this process does not know. Another replica may know it."""

    def __init__(self, sessions: "HttpSessions", id: str) -> None:
        super().__init__(INVALID_REQUEST, _UNKNOWN, status=404)
        self.sessions = sessions
        self.id = id


class SessionStore(Protocol):
    """Shares sessions with other replicas."""

    async def opened(self, sessions: "HttpSessions", session: HttpSession) -> None:
        """Record a new session. Once this returns, every replica can find it."""

    def ended(self, sessions: "HttpSessions", session: HttpSession, *, permanently: bool) -> None:
        """Note that a session has ended here. Unless it ended `permanently`, another replica may take it over."""


class HttpSessions:
    """The open sessions of one server on one HTTP transport."""

    def __init__(self, runtime: ServerRuntime, replicas: SessionStore | None, transport: Transport) -> None:
        self._runtime = runtime
        self._replicas = replicas
        self._transport = transport
        self._open: dict[str, HttpSession] = {}
        self._quota = SessionQuota(runtime)
        self.prepare_to_open = self._quota.check_credential
        self.transferable = transport is Transport.HTTP
        """True if another replica can take these sessions over. A session on HTTP+SSE ends with its stream."""

    def __contains__(self, id: str) -> bool:
        return id in self._open

    def __iter__(self) -> Iterator[HttpSession]:
        return iter(self._open.values())

    def open(self, caller: Caller, id: str | None = None) -> HttpSession:
        """Open a session. At the limit that needs an accepted credential, so await `prepare_to_open` first.

        A session that is restored under its `id` has no credential yet, so at the limit it counts as evicted.
        """
        connection = ClientConnection(self._runtime, None, caller, self._transport)
        session = HttpSession(self, connection, caller, id or secrets.token_urlsafe(24))
        session.idle = IdleTimer(self._runtime.limits.idle_timeout, session.is_busy, session.end)
        session.listed = ListedSession(self._quota, connection, caller, session.idle)
        if not self.transferable:  # it is about to get the stream with which it ends
            session.listed.holds += 1
        try:
            if id and self._runtime.sessions.is_full_for(caller.id):
                self._quota.keep_evicted(session.listed)
            else:
                self._quota.take(session.listed, caller)
        except OverLimit:
            self._quota.release(session.listed)
            session.idle.cancel()
            raise
        self._open[session.id] = session
        return session

    async def share(self, session: HttpSession) -> None:
        """Make the session known to other replicas before its client learns the id. If that fails, end it."""
        if replicas := self._replicas:
            try:
                await replicas.opened(self, session)
            except BaseException:
                self.end(session)
                raise

    def get(self, id: str | None) -> HttpSession | None:
        return self._open.get(id or "")

    def find(self, id: str) -> HttpSession:
        if (session := self._open.get(id)) is None:
            raise UnknownSession(self, id)
        session.idle.touch()
        return session

    async def admit(self, session: HttpSession, caller: Caller) -> None:
        """Make the session ready for this caller's request, or raise an error."""
        listed = session.listed
        try:
            if not session.has_credential_of(caller):
                await self.admit_credential(session, caller)
            if listed.is_evicted:
                await self._quota.check_credential(caller)
            self.find(session.id)
            if listed.is_evicted:
                self._quota.take(listed, caller)
        finally:
            if listed.is_evicted:  # the check of the credential may have opened one
                listed.close_upstream()
        if caller.id == listed.caller.id:  # a record does not hold the caller's name
            listed.caller = caller

    async def admit_credential(self, session: HttpSession, caller: Caller) -> None:
        """Let a caller with a new credential use the session, or raise an error.

        A session id does not authenticate. The new credential may be a refreshed token, so the server decides.
        """
        connection = session.connection
        if not (caller.verified and session.caller in (caller.id, caller.former_id or caller.id)):
            await self._check_new_credential(session, caller)
        # This also moves the server's streams to the new token.
        await self.verify_credential(session, caller, afresh=True)
        session.credential = caller.credential
        if caller.id in session.former_callers and connection.stream_owner not in (caller.id, connection.creator):
            session.close_standalone_stream()  # the newer credential was another caller, not a refresh
        if caller.id != session.caller:
            session.former_callers = (session.caller, *session.former_callers[: _FORMER_CALLERS - 1])
            session.caller = caller.id
        if connection.session:
            await connection.session.reconnecting.save_record()

    async def _check_new_credential(self, session: HttpSession, caller: Caller) -> None:
        """Raise unless the credential may be a refresh of the session's own, and the server is able to validate it."""
        client_session = session.connection.session
        if (
            client_session
            and client_session.takes_new_credentials
            and not caller.verified
            and session.lineage_digest is not None
        ):
            if session.lineage_digest not in credential_fingerprints(caller):
                # This may be the session's own caller, who has lost its token.
                if challenge := await self.challenge_to(caller):
                    raise challenge
            elif not await self._checks_only_bridge_key():
                return
        raise RpcError(INVALID_REQUEST, _UNKNOWN, status=404)

    async def _checks_only_bridge_key(self) -> bool:
        settings = self._runtime.settings
        if settings.upstream_era == "modern" and holds_a_key(settings):
            await self.challenge_to(ANONYMOUS)  # no search asks a server whose era is given
        return await self._runtime.proxy.checks_only_bridge_key()

    async def challenge_to(self, caller: Caller) -> RpcError | None:
        """Try a handshake as this caller, and return the server's 401 or 403 if any. Other failures are ignored."""
        try:
            async with asyncio.timeout(CHALLENGE_SECONDS):
                await self._runtime.proxy.try_handshake(caller)
        except (RpcError, TimeoutError) as error:
            if isinstance(error, RpcError) and error.status in AUTH_STATUSES:
                return error
        return None

    async def verify_credential(self, session: HttpSession, caller: Caller, *, afresh: bool = False) -> None:
        """Raise unless the server accepts this caller, and the session still exists afterwards."""
        session.listed.holds += 1
        try:
            if client_session := session.connection.session:
                await client_session.verify_credential(caller, afresh=afresh)
        except UpstreamFailure as error:
            if error.status in AUTH_STATUSES:
                raise
            raise Unreachable(error.message, status=503, headers=error.headers) from None
        finally:
            session.listed.holds -= 1
        self.find(session.id)

    def end(self, session: HttpSession, *, permanently: bool = True) -> None:
        if self._open.pop(session.id, None):
            if self._replicas:
                self._replicas.ended(self, session, permanently=permanently)
            self._quota.release(session.listed)
            session.idle.cancel()
            session.connection.close()
            if session.standalone_stream:
                session.standalone_stream.finish(None)

    def close_idle(self, but: Container[str] = ()) -> None:
        """End here the sessions that have no call in flight, so that another bridge can have their clients."""
        for session in list(self._open.values()):
            if not session.connection.has_calls and session.id not in but:
                self.end(session, permanently=False)

    def close(self) -> None:
        for session in list(self._open.values()):
            self.end(session, permanently=False)
