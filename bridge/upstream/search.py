"""The search: the messages that find out in which era a server will serve one client.

The first message of the legacy era is `initialize`, and that of the modern era is the probe, a `server/discover`. A
search sends one of them, and the other after a refusal or a silence. Only when both are refused does it try the other
forms of them that some servers need.
"""

import asyncio
import time
from contextlib import suppress
from functools import partial

from bridge.protocol.errors import (
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    MODERN_CODES,
    OutcomeUnknown,
    RpcError,
    UnexpectedStatus,
    UpstreamDenied,
)
from bridge.protocol.interfaces import Caller
from bridge.protocol.raw import Fields
from bridge.protocol.revisions import NEWEST, Revision
from bridge.upstream.connector import Connector, Contact
from bridge.upstream.eras import Era
from bridge.upstream.handshake import Handshake
from bridge.upstream.probe import probe, probe_in_other_forms, result_or_error
from bridge.upstream.refusals import NoAnswer, Redirected, is_final, offered_modern, says_nothing, too_new
from bridge.upstream.session import LegacySession

Acceptance = LegacySession | Revision
"""A positive answer: an open legacy session, or the modern revision to use."""

PINNED_FIX = "The server may be of the other era: leave out --upstream-era, or change it"
PROBE_PATIENCE_SECONDS = 2.0
"""How long the probe may stay unanswered before the handshake is sent too.

Either era's first message also gets this long once the other era's has been accepted.
"""
_START_POLL_SECONDS = 0.05


class EraSearch:
    """One search, for one client. `meta` describes that client to a modern server."""

    def __init__(
        self, connector: Connector, contact: Contact, handshake: Handshake, meta: Fields, caller: Caller
    ) -> None:
        self._connector = connector
        self._extra = connector.extra_requests
        self._contact = contact
        self._handshake = handshake
        self._meta = meta
        self._caller = caller
        self.refused: Era | None = None
        """The era that was tried first, if the server has shown that it lacks it."""
        self.refusal: RpcError | None = None
        """How the server answered in that era. It is a `NoAnswer` if it was silent."""
        self._sent_both_at_once = False

    async def _send(self, era: Era, *, all_forms: bool = False) -> Acceptance:
        """Send one era's first message, and return the positive answer or raise the refusal."""
        if era is Era.LEGACY:
            return await self._contact.handshake(self._handshake, all_forms=all_forms)
        connection = await self._contact.connection()
        if all_forms:
            return await probe_in_other_forms(connection, self._caller, PROBE_PATIENCE_SECONDS)
        return await probe(connection, self._meta, self._caller)

    async def _answer(self, era: Era) -> Acceptance | RpcError:
        return await result_or_error(lambda: self._send(era))

    async def ask(self, era: Era, *, all_forms: bool = False) -> Acceptance:
        """Return the positive answer to one era's first message, or raise the refusal."""
        return await self._kept(await self._send(era, all_forms=all_forms))

    async def run_pinned(self, era: Era) -> Acceptance:
        """Connect in the era that the operator has named, and in no other."""
        if era is Era.MODERN:
            return NEWEST
        try:
            return await self.ask(era, all_forms=True)
        except RpcError as refusal:
            if _modern_server_might_send(refusal):
                refusal.message += f". {PINNED_FIX}"
            raise

    async def run(self, first: Era) -> Acceptance:
        """Return a positive answer in the era `first` if the server gives one, and else in the other."""
        own, other = await self._ask_in_turn(first)
        if not isinstance(own, RpcError):
            return await self._kept(own)
        self.refusal = own
        # A refusal of the handshake that offers a modern revision is a positive answer in that era.
        handshake = own if first is Era.LEGACY else other
        if isinstance(handshake, RpcError) and (offered := offered_modern(handshake)):
            self.refused = first if first is Era.LEGACY else None
            return offered
        if other is None:
            raise own
        if isinstance(other, RpcError) and other.is_overload and self._shows_lack(first, own):
            self.refused = first  # so that the next search sends the one message that may work
        if isinstance(other, RpcError) and not is_final(other) and await self._contact.start_over():
            if first is Era.LEGACY and self._sent_both_at_once and isinstance(own, OutcomeUnknown):
                with suppress(RpcError):  # a slow legacy server may have died of the probe before it could answer
                    return await self.ask(first)
            other = await self._answer(first.other)
        if isinstance(other, RpcError):
            errors = {first: own, first.other: other}
            return await self._after_two_refusals(first, errors[Era.LEGACY], errors[Era.MODERN])
        if self._shows_lack(first, own):
            self.refused = first
        elif first is Era.LEGACY:  # the server is up now, and a client that is translated would lose its session state
            with suppress(RpcError):
                return await self.ask(first)
        return await self._kept(other)

    def _shows_lack(self, era: Era, refusal: RpcError) -> bool:
        """True if a refusal is no passing failure, and may hold for all clients."""
        if says_nothing(refusal) or refusal.code == MISSING_CAPABILITY:
            return False
        if era is Era.MODERN or not self._connector.is_http:
            return True
        # Another handshake costs one request, whereas a wrong "no" costs every later client its session state.
        return isinstance(refusal, NoAnswer) or _modern_server_might_send(refusal) or 400 <= (refusal.status or 0) < 500

    async def _ask_in_turn(self, first: Era) -> tuple[Acceptance | RpcError, Acceptance | RpcError | None]:
        """Return the answers to both eras' first messages. The second is None if it was not needed."""
        patience = self._connector.handshake_patience if first is Era.LEGACY else PROBE_PATIENCE_SECONDS
        own = asyncio.create_task(self._answer(first))
        other: asyncio.Task[Acceptance | RpcError] | None = None
        try:
            await self._wait_for_answer(own, patience)
            if own.done() and isinstance(refusal := own.result(), RpcError) and refusal.is_overload:
                return refusal, await self._after_overload(first, refusal)
            if own.done() and _settles(own.result(), first):
                return own.result(), None
            self._sent_both_at_once = not own.done()
            other = asyncio.create_task(self._answer(first.other))
            await asyncio.wait([own, other], return_when=asyncio.FIRST_COMPLETED)
            if not own.done():
                # The silence so far may have been the server's start, after which it answers the two in either order.
                await asyncio.wait([own], timeout=PROBE_PATIENCE_SECONDS if _is_positive(other.result()) else patience)
            elif _settles(own.result(), first):
                return own.result(), None
            return own.result() if own.done() else NoAnswer("The server did not answer"), await other
        finally:
            own.cancel()
            if other:
                other.cancel()

    async def _wait_for_answer(self, answer: asyncio.Task[Acceptance | RpcError], patience: float) -> None:
        """Wait for `patience` seconds at most, of which half must come after the server has read the message."""
        began = time.monotonic()
        await asyncio.wait([answer], timeout=_START_POLL_SECONDS)
        while self._contact.is_starting and not answer.done():
            await asyncio.wait([answer], timeout=_START_POLL_SECONDS)
        if answer.done():
            return
        with suppress(TimeoutError):
            async with self._connector.timeouts.timeout(max(patience - (time.monotonic() - began), patience / 2)):
                await asyncio.wait([answer])

    async def _after_overload(self, first: Era, refusal: RpcError) -> Acceptance | RpcError | None:
        """Try the other era now and then, as a gateway may refuse one method alone. Return None if that is no help."""
        is_personal = refusal.server_status == 429
        if first is Era.LEGACY and (is_personal or refusal.retry_after is not None):
            return None

        async def try_other() -> Acceptance | RpcError:
            other = await self._answer(first.other)
            if isinstance(other, RpcError) and not offered_modern(other):
                is_callers_own = isinstance(other, UpstreamDenied) and not (is_personal and other.is_overload)
                if not is_callers_own:
                    raise refusal
            return other

        try:
            return await self._extra.send((first, self._caller.credential if is_personal else None), try_other)
        except RpcError:
            return None

    async def _kept(self, acceptance: Acceptance) -> Acceptance:
        if isinstance(acceptance, LegacySession) and not await self._contact.keep(acceptance):
            return await self.ask(Era.LEGACY)
        return acceptance

    async def _after_two_refusals(self, first: Era, handshake: RpcError, probed: RpcError) -> Acceptance:
        if error := too_new(probed) or too_new(handshake):
            raise error
        if not (is_final(handshake) or probed.is_overload):
            in_other_forms = partial(self._in_other_forms, first, handshake, probed)
            with suppress(RpcError):
                if handshake.is_server_error and probed.is_server_error:
                    return await self._extra.send(self._caller.credential, in_other_forms)
                return await in_other_forms()
        # A modern server always refuses the handshake, so the probe's error is then the one to report.
        routine = _modern_server_might_send(handshake)
        is_telling = probed.is_overload or isinstance(probed, UpstreamDenied | OutcomeUnknown)
        raise probed if routine and is_telling else handshake

    async def _in_other_forms(self, first: Era, handshake: RpcError, probed: RpcError) -> Acceptance:
        for era in (first, first.other):
            await self._contact.start_over()
            with suppress(RpcError):
                acceptance = await self.ask(era, all_forms=True)
                if era is not first and self._shows_lack(first, handshake if first is Era.LEGACY else probed):
                    self.refused = first
                return acceptance
        raise handshake


def _modern_server_might_send(refusal: RpcError) -> bool:
    return isinstance(refusal, UnexpectedStatus) or refusal.code in (*MODERN_CODES, METHOD_NOT_FOUND)


def _is_positive(answer: Acceptance | RpcError) -> bool:
    return not isinstance(answer, RpcError) or offered_modern(answer) is not None


def _settles(answer: Acceptance | RpcError, era: Era) -> bool:
    """True if this answer leaves no reason to try the other era. A gateway may deny the probe and nothing else."""
    if not isinstance(answer, RpcError) or offered_modern(answer):
        return True
    about_one_method = isinstance(answer, Redirected) or (era is Era.MODERN and isinstance(answer, UpstreamDenied))
    return is_final(answer) and not about_one_method
