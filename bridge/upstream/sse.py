"""HTTP+SSE: one event stream carries all that the server says, and names where to post."""

import asyncio

from yarl import URL

from bridge.protocol.errors import Interrupted, Rejected, SessionLost
from bridge.protocol.headers import EVENT_STREAM
from bridge.protocol.interfaces import Audience, Caller
from bridge.upstream.endpoint import Cookies, Endpoint
from bridge.upstream.http import POST_HEADERS, HttpLink, is_event_stream
from bridge.upstream.link import Links, Pending


class SseLink(HttpLink):
    def __init__(self, links: Links, endpoint: Endpoint, audience: Audience, caller: Caller) -> None:
        super().__init__(links, endpoint, audience)
        self._caller, self._cookies = caller, Cookies()
        self._address: URL | None = None
        self._named = asyncio.Event()

    async def start(self) -> None:
        response = await self._endpoint.request("GET", {"Accept": EVENT_STREAM}, None, self._caller, self._cookies)
        if response.status >= 400:
            raise (await self._failure(response)).unexplained()
        if not is_event_stream(response):
            response.release()
            raise Rejected(f"The server answered with {response.content_type}")

        async def read() -> None:
            try:
                await self._read_events(response, self._event_reader(), None)
                self._end("The server closed its event stream")
            except Interrupted as error:
                self._end(error.cause)

        reading = self._jobs.start(read())
        reading.add_done_callback(lambda _: response.close())
        reading.add_done_callback(lambda _: self._named.set())
        try:
            async with asyncio.timeout(self._settings.connect_timeout):
                await self._named.wait()
        except TimeoutError:
            pass
        if self._address is None:
            raise Rejected("The server's event stream names no endpoint")

    def _on_endpoint(self, address: bytes) -> None:
        base = self._endpoint.url
        try:
            # Only its path counts. Its host may be an inner name, and credentials go to no other origin.
            self._address = base.origin().join(base.join(URL(address.decode().strip())).relative())
            if self._address.origin() != base.origin():
                self._address = None
        except ValueError:
            self._address = None
        self._named.set()

    async def _send_request(self, data: bytes, pending: Pending) -> None:
        await self._send(data, pending.caller)

    async def _send(self, data: bytes, caller: Caller | None = None) -> None:
        sender = caller or self._caller
        response = await self._endpoint.request("POST", dict(POST_HEADERS), data, sender, self._cookies, self._address)
        if response.status < 400:
            self._caller = sender
            response.release()
            return
        failure = await self._failure(response)
        if failure.status in (404, 410) or (failure.status == 400 and "session" in failure.text.lower()):
            self._end("The server no longer knows the session")
            raise SessionLost(self.ended or "")
        raise failure.unexplained()

    async def _release(self) -> None:
        """Ending the reader has closed the stream, and the session with it."""
