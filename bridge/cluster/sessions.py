"""Legacy clients' sessions in the store: written by their owner, and opened again by the replica that takes over."""

import time
from contextlib import suppress
from functools import partial

from bridge.cluster.directory import Directory, Holding
from bridge.cluster.records import SessionRecord
from bridge.cluster.store import StoreDown
from bridge.cluster.vault import Vault
from bridge.config import MIB
from bridge.front.desk import Desk
from bridge.front.http.sessions import HttpSession, Sessions, UnknownSession
from bridge.log import log
from bridge.protocol.errors import RpcError
from bridge.protocol.interfaces import Caller

_MOST_BYTES = 4 * MIB
"""A session with a larger record ends with its owner. Writing that would hold up every request in the store."""


class SharedSessions:
    def __init__(self, desk: Desk, vault: Vault, directory: Directory) -> None:
        self._desk, self._vault, self._directory = desk, vault, directory

    def _key(self, sessions: Sessions, id: str) -> str:
        return self._vault.name("session" if sessions.movable else "stream", self._desk.name, id)

    async def opened(self, sessions: Sessions, session: HttpSession) -> None:
        await self._directory.ready()
        if session.id in sessions:
            await self._directory.save(self._hold(sessions, session))

    def _hold(self, sessions: Sessions, session: HttpSession) -> str:
        key = self._key(sessions, session.id)
        self._directory.hold(key, Holding(partial(_record, session, sessions.movable), partial(sessions.end, session)))
        if sessions.movable and (view := session.conversation.session):
            view.durable.on_change = partial(self._save, key)
        return key

    async def _save(self, key: str) -> None:
        with suppress(StoreDown):  # the change has been made, and is written when the store is back
            await self._directory.save(key)

    def ended(self, sessions: Sessions, session: HttpSession, *, for_good: bool) -> None:
        directory = self._directory
        (directory.end if for_good or not sessions.movable else directory.forget)(self._key(sessions, session.id))

    async def take_over(self, missing: UnknownSession) -> None:
        """Afterwards the session is here. Raises `Elsewhere` if its owner lives, and `missing` if it has ended."""
        sessions, key = missing.sessions, self._key(missing.sessions, missing.id)
        stored = await self._directory.take(key)
        if missing.id in sessions:
            return
        if not stored:
            raise missing
        try:
            self._desk.check_open()
            session = _revive(sessions, missing.id, SessionRecord.read(stored))
        except RpcError:
            self._directory.pass_on(key)
            raise
        self._hold(sessions, session)
        log.info("took over a session from a replica that has gone")


def _record(session: HttpSession, movable: bool) -> bytes:
    if not movable or (view := session.conversation.session) is None:
        return b""
    durable = view.durable
    written = SessionRecord(
        durable.hello.to_initialize(),
        session.conversation.founder,
        session.caller,
        session.credential,
        session.terms,
        session.former,
        durable.level,
        tuple(durable.uris),
    ).write()
    return written if len(written) <= _MOST_BYTES else b""


def _revive(sessions: Sessions, id: str, record: SessionRecord) -> HttpSession:
    """The server is not asked until a request comes, since only that has a credential."""
    founder = Caller(record.founder)
    session = sessions.open(founder, id)
    session.caller, session.former = record.caller, record.former
    session.credential, session.terms = record.credential, record.terms
    session.numbered = time.time_ns() // 1000  # the client may still name a stream of the last owner's
    view = session.conversation.begin(record.initialize, founder, ready=True)
    view.durable.inherit(record.level, record.subscriptions)
    return session
