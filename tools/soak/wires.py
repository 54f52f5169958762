"""A client's transports. Each hands what arrives to `receive`, with the call whose own stream carried it."""

import asyncio
import contextlib
import gzip
import io
import time

import aiohttp
import msgspec
from yarl import URL

from tests.kit.words import NEW, events
from tools.soak.state import ANONYMOUS, could_expire

_CUT = "The connection ended with the bridge"
_LARGE = 2**19
"""Every other body above this size is compressed."""
_PAUSE = 0.2
"""Seconds before a client tries again to reach a bridge."""


class Wire:
    def __init__(self, client):
        self.client = client
        self._jobs = set()
        self.reading = asyncio.Event()
        """While this is clear, the client takes nothing more from the bridge."""
        self.reading.set()

    def spawn(self, work):
        self._jobs.add(job := asyncio.create_task(work))
        job.add_done_callback(self._jobs.discard)
        return job

    async def listen(self):
        """Open the stream for what belongs to no call, if that takes a step of its own."""

    async def close(self, politely):
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)


class Stdio(Wire):
    _process = None

    async def open(self):
        self._process = await self.client.deployment.for_stdio_client()
        self._reading = asyncio.create_task(self._read())

    async def _read(self):
        pending = bytearray()
        while await self.reading.wait() and (chunk := await self._process.stdout.read(2**20)):
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    self.client.receive(line.decode())

    async def send(self, body, call=None):
        self._process.stdin.write(msgspec.json.encode(body) + b"\n")

    async def close(self, politely):
        await super().close(politely)
        if self._process is None:
            return
        self._process.stdin.close()
        if not politely:
            self._process.kill()
        self.reading.set()
        await self._process.wait()
        await self._reading


class Http(Wire):
    """Streamable HTTP. A connection may break only while its bridge is stopped, or its server's entry is changed."""

    async def open(self):
        self._deployment = self.client.deployment
        self._url = self._deployment.url / "mcp"
        client = self.client
        who = (
            {"X-Forwarded-For": "127.0.0.2"} if client.key in ANONYMOUS else {"Authorization": f"Bearer {client.name}"}
        )
        self._headers = who | {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": client.revision}
        self._http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), cookie_jar=aiohttp.DummyCookieJar())
        self._opened_at = time.monotonic()
        self._used_at = self._opened_at
        self._listening = asyncio.Event()

    async def send(self, body, call=None):
        headers = {}
        if self.client.revision == NEW:
            name = {"Mcp-Name": body["params"]["name"]} if body["method"] == "tools/call" else {}
            headers = {"Mcp-Method": body["method"]} | name
        if call:
            data = msgspec.json.encode(body)
            headers["Content-Type"] = "application/json"
            if len(data) > _LARGE and len(data) % 2:
                data = await asyncio.to_thread(gzip.compress, data, 1)
                headers["Content-Encoding"] = "gzip"
            await self._carry(call, "POST", headers, data=io.BytesIO(data) if len(data) > _LARGE else data)
            return
        # An answer or a notification does no harm twice, and a call may be waiting for it.
        while await self._exchange("POST", headers, json=body):
            await asyncio.sleep(_PAUSE)

    async def resume(self, call):
        await self._carry(call, "GET", {"Last-Event-ID": call.last_event})

    async def _carry(self, call, method, headers, **body):
        while await self._exchange(method, headers, call, **body) and not call.over.is_set():
            if not call.last_event:
                call.fail(_CUT)
                return
            await asyncio.sleep(_PAUSE)
            method = "GET"
            headers = {"Last-Event-ID": call.last_event}
            body = {}

    async def listen(self):
        self.spawn(self._listen())
        await self._listening.wait()

    async def _listen(self):
        while not self.client.is_cut_off and await self._exchange("GET", {}):
            await asyncio.sleep(_PAUSE)
        self._listening.set()
        self.client.cut_off("The stream for notifications has ended", has_cause=False)

    async def _exchange(self, method, headers, call=None, **body):
        """Send one request and read its response. Return True if a fault of the bridge may have cut it short."""
        disturbed_since = self._deployment.disturbed_since
        began = time.monotonic()
        response = None
        try:
            while response is None:
                try:
                    response = await self._http.request(method, self._url, headers=self._headers | headers, **body)
                except aiohttp.ClientConnectorError:  # Nothing was sent.
                    if not disturbed_since(began):
                        raise
                    await asyncio.sleep(_PAUSE)
                    began = time.monotonic()
            with contextlib.closing(response):
                if response.status == 502 and response.content_type == "text/html":
                    raise aiohttp.ClientError("nginx lost its connection to a replica")
                await self._read(response, call, began)
        except aiohttp.ClientError:
            # A large response is relayed in pieces, so the death of its owner breaks the connection too.
            if disturbed_since(began, None if call and call.is_large else response):
                return True
            raise
        if call:
            return response.content_type == "text/event-stream" and disturbed_since(began, response)
        if method == "GET" and response.status == 503:  # a session that has moved needs its server, which may be down
            return True
        return (response.status in (502, 503) or method == "GET") and disturbed_since(began)

    async def _read(self, response, call, began):
        if "Mcp-Session-Id" in response.headers:
            self._headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        if response.cookies and self.client.takes_cookies:
            self._headers["Cookie"] = "; ".join(f"{name}={each.value}" for name, each in response.cookies.items())
        if response.status == 404 and self.client.revision != NEW:
            # nginx repeats a DELETE whose replica was killed, perhaps after that had ended the session.
            if not (response.method == "DELETE" and "," in response.headers.get("X-Replica", "")):
                self._session_ended()
            return
        if response.ok:
            self._used_at = max(began, self._used_at)
        if response.content_type == "text/event-stream":
            self._stream_opened(call)
            async for fields in events(response):
                self._event(fields, call)
                await self.reading.wait()
        elif response.content_type == "application/json" and (call or response.status not in (502, 503)):
            await self.reading.wait()
            self.client.receive(await response.text(), call)

    def _session_ended(self):
        has_cause = self._opened_at < self._deployment.sessions_end_until or could_expire(self._used_at)
        self.client.cut_off(f"The session has ended, {time.monotonic() - self._opened_at:.1f} s old", has_cause)

    def _stream_opened(self, call):
        if call is None:
            self._listening.set()

    def _event(self, fields, call):
        if call and "id" in fields:
            call.last_event = fields["id"]
        if fields.get("data"):
            self.client.receive(fields["data"], call)

    async def close(self, politely):
        await super().close(politely)
        async with self._http:
            if politely and "Mcp-Session-Id" in self._headers and not self.client.is_cut_off:
                await self._exchange("DELETE", {})


class Sse(Http):
    """HTTP+SSE, whose session ends with the bridge that holds its stream."""

    async def open(self):
        await super().open()
        self._url = self._deployment.url / "sse"
        await super().listen()

    async def listen(self):
        pass

    async def _listen(self):
        try:
            await self._exchange("GET", {})
        finally:
            self._listening.set()
        self._session_ended()

    def _session_ended(self):
        has_cause = self._deployment.disturbed_since(self._opened_at) or could_expire(self._used_at)
        self.client.cut_off("The session's stream has ended", has_cause)

    async def _read(self, response, call, began):
        if call and response.status == 502:  # This fails the POST and is no response, which the stream may yet bring.
            if not call.over.is_set():
                call.fail((await response.json())["error"]["message"])
        else:
            await super()._read(response, call, began)

    def _stream_opened(self, call):
        """The client must wait for the address."""

    def _event(self, fields, call):
        if fields.get("event") == "endpoint":
            self._url = self._url.join(URL(fields["data"]))
            self._listening.set()
        else:
            super()._event(fields, call)
