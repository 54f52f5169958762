"""Legacy Streamable HTTP: a session id, a stream for what no call carries, and streams that can be resumed."""

import asyncio
import re
from contextlib import suppress

from aiohttp import ClientResponse

from bridge.jobs import Backoff
from bridge.protocol import headers, names
from bridge.protocol.errors import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    MODERN_CODES,
    Interrupted,
    PeerError,
    Refused,
    Rejected,
    RpcError,
    SessionLost,
    UpstreamFailure,
)
from bridge.protocol.framing import EventReader
from bridge.protocol.interfaces import DEAF, Audience, Caller, Request
from bridge.protocol.revisions import MODERN, Feature
from bridge.upstream.endpoint import Cookies, Endpoint
from bridge.upstream.http import POST_HEADERS, Failure, HttpLink, is_event_stream
from bridge.upstream.link import Links, Pending

_ABOUT_THE_SESSION = re.compile(r"session|not initiali[sz]ed|protocol.?version|_meta", re.IGNORECASE)
_TRANSPORT_CODES = (-32000, -32001, INVALID_REQUEST, INVALID_PARAMS)
_RESUME_ATTEMPTS = 3
_RESUME_MS = 100
_LISTEN_SECONDS = 0.5
"""Some servers send a stream's headers only with its first event."""
_LISTEN_REFUSALS = 3


class StreamableLink(HttpLink):
    def __init__(self, links: Links, endpoint: Endpoint, audience: Audience, caller: Caller) -> None:
        super().__init__(links, endpoint, audience)
        self._caller = caller
        """The last one that the server accepted. What belongs to no request goes with its credential."""
        self._session: str | None = None
        self._cookies = Cookies()
        self._lost = False
        self._without_stream: set[Pending] = set()

    async def _request(
        self, method: str, sent: dict[str, str], body: bytes | None, caller: Caller | None = None
    ) -> ClientResponse:
        if self._session is not None:
            sent[headers.SESSION] = self._session
        if self.revision is not MODERN and self.revision.has(Feature.VERSION_HEADER):
            sent[headers.VERSION] = self.revision.name
        response = await self._endpoint.request(method, sent, body, caller or self._caller, self._cookies)
        if caller and response.status < 300:
            self._caller = caller
        return response

    async def _send_request(self, data: bytes, pending: Pending) -> None:
        response = await self._request("POST", dict(POST_HEADERS), data, pending.caller)
        opening = pending.request.method == names.INITIALIZE
        if response.status >= 400:
            failure = await self._failure(response, pending)
            if not opening:
                await self._check_session(failure, pending.caller)
            spoken = failure.is_reply or (failure.error and failure.error.code in MODERN_CODES)
            raise failure.error if failure.error and spoken else failure.unexplained()
        if opening:
            self._session = response.headers.get(headers.SESSION)
        if is_event_stream(response):
            await self._follow(response, pending)
        elif response.status == 202 and not opening and self._jobs:  # the response comes on the GET stream
            response.release()
            self._without_stream.add(pending)
            pending.reply.add_done_callback(lambda _: self._without_stream.discard(pending))
        else:
            await self._read_json(response, pending)

    async def _check_session(self, failure: Failure, caller: Caller | None) -> None:
        """Raise if the server turned a message away for its session or its era, and so never ran it."""
        code = failure.error.code if failure.error else None
        named = _ABOUT_THE_SESSION.search(failure.text) is not None
        if failure.is_reply:  # a tool's own failure may speak of a session too
            gone = code in MODERN_CODES or (named and code in _TRANSPORT_CODES)
        else:
            gone = code in MODERN_CODES or named or failure.status in (404, 410)
        if not gone or failure.status >= 500:
            return
        if caller and caller.credential != self._caller.credential and await self._knows_its_owner():
            raise Refused("The server says that the session is another caller's", status=403)
        self._lose()
        raise SessionLost(self.ended or "")

    async def _knows_its_owner(self) -> bool:
        try:
            await self.call(Request(names.PING), self._caller, DEAF)
        except RpcError as error:
            return isinstance(error, PeerError)
        return True

    def _lose(self) -> None:
        self._lost = True
        self._end("The server no longer knows the session")

    def _fail_calls(self, cause: str) -> None:
        # A call with a connection of its own learns there whether it ran.
        for pending in list(self._without_stream if self._lost else self._calls.values()):
            self._settle(pending, Interrupted(cause), None)

    async def _follow(self, response: ClientResponse, pending: Pending) -> None:
        """Read a call's stream, and take it up again for as long as it gets anywhere."""
        reader, failures = self._event_reader(), 0
        stream: ClientResponse | None = response
        while True:
            position, broke = reader.last_id, Interrupted("The server's stream ended with no response")
            try:
                if stream is None:
                    stream = await self._open_stream(reader)
                    # A server that names a pause closes streams on purpose, with or without news.
                    failures = 0 if reader.retry_ms else failures
                await self._read_events(stream, reader, pending)
            except Interrupted as error:
                broke = error
            except UpstreamFailure as error:
                if stream is not None:
                    raise
                broke = Interrupted(f"The server's stream broke, and could not be resumed ({error.message})")
                failures += _RESUME_ATTEMPTS * isinstance(error, SessionLost | Rejected)
            if pending.reply.done():
                return
            failures = failures + 1 if reader.last_id == position else 0
            if not reader.last_id or failures >= _RESUME_ATTEMPTS:
                self._abandon(pending)
                raise broke
            stream, reader = None, reader.resumed()
            await asyncio.sleep((reader.retry_ms or _RESUME_MS) / 1000)

    async def _open_stream(self, reader: EventReader) -> ClientResponse:
        sent = {"Accept": headers.EVENT_STREAM}
        if reader.last_id:
            sent[headers.LAST_EVENT] = reader.last_id.decode(errors="replace")
        response = await self._request("GET", sent, None)
        if response.status < 300 and is_event_stream(response):
            return response
        failure = await self._failure(response)
        if failure.status == 405 or failure.status < 300:
            raise Rejected("The server offers no stream", status=405)
        # Without a route for GET a server answers 404 too, so it takes a POST to tell.
        if failure.status in (400, 404, 410) and self._session is not None:
            raise SessionLost("The server may have forgotten the session")
        raise failure.unexplained()

    async def listen(self) -> None:
        tried = asyncio.Event()
        self._jobs.start(self._listen(tried))
        with suppress(TimeoutError):
            async with asyncio.timeout(_LISTEN_SECONDS):
                await tried.wait()

    async def _listen(self, tried: asyncio.Event) -> None:
        reader, backoff, worked, refusals = self._event_reader(), Backoff(), False, 0
        while refusals < _LISTEN_REFUSALS:
            try:
                stream = await self._open_stream(reader)
                tried.set()
                worked = True
                await self._read_events(stream, reader, None)
            except (SessionLost, Rejected) as error:
                if worked and reader.last_id:
                    reader = self._event_reader()  # it may be only the position that is unknown
                    continue
                if worked and (isinstance(error, SessionLost) or error.status == 405):
                    return self._lose()
                refusals += _LISTEN_REFUSALS if error.status == 405 else not worked
            except UpstreamFailure as error:
                refusals += isinstance(error, Refused | Interrupted) and not worked
            tried.set()
            reader = reader.resumed()
            await (asyncio.sleep(reader.retry_ms / 1000) if reader.retry_ms and worked else backoff.pause())
        return None

    async def _send(self, data: bytes, caller: Caller | None = None) -> None:
        response = await self._request("POST", dict(POST_HEADERS), data, caller)
        if response.status >= 400:
            await self._check_session(failure := await self._failure(response), caller)
            raise failure.unexplained()
        response.release()

    async def _release(self) -> None:
        if self._session is not None:
            self._part(self._delete())

    async def _delete(self) -> None:
        with suppress(RpcError):
            (await self._request("DELETE", {}, None)).release()
