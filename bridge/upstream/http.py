"""What the three HTTP transports share: reading a server's bodies and event streams."""

import asyncio

from aiohttp import ClientResponse

from bridge.protocol.errors import Interrupted, PeerError, Rejected, RpcError
from bridge.protocol.framing import EventReader
from bridge.protocol.headers import EVENT_STREAM, JSON
from bridge.protocol.interfaces import DEAF, Audience
from bridge.protocol.message import Message, from_server
from bridge.protocol.raw import fields
from bridge.upstream.endpoint import TRANSPORT_ERRORS, Endpoint, relayed_headers, status_of
from bridge.upstream.link import Link, Links, Pending

POST_HEADERS = {"Content-Type": JSON, "Accept": f"{JSON}, {EVENT_STREAM}"}
_ERROR_BYTES = 2**20
_LINGER_SECONDS = 1


class Failure:
    """A response with an error status."""

    def __init__(self, response: ClientResponse, body: bytes, pending: Pending | None) -> None:
        self.response, self.status = response, response.status
        self.error: PeerError | None = None
        self.is_reply = False
        """It is a JSON-RPC error with the request's id, so it comes from the server's MCP layer."""
        if isinstance(message := from_server(body), Message) and message.error is not None:
            self.error = PeerError.read(message.error, self.status)
            self.is_reply = pending is not None and message.id == pending.id
        self.text = self.error.message if self.error else body[:200].decode(errors="replace")

    def unexplained(self) -> RpcError:
        why = f"The server answered {status_of(self.response)}"
        if self.status < 500 and self.status != 408:
            failure: RpcError = Rejected(why)
        else:
            status = 503 if self.status == 503 else None
            failure = Interrupted(why, status=status, headers=relayed_headers(self.response))
        # As data, the server's own words reach the caller and stay out of the log.
        if self.text:
            failure.rest = fields(data=self.error.on_the_wire() if self.error else self.text)
        return failure


class HttpLink(Link):
    def __init__(self, links: Links, endpoint: Endpoint, audience: Audience = DEAF) -> None:
        super().__init__(links, audience)
        self._endpoint = endpoint

    async def _body(self, response: ClientResponse, limit: int) -> bytes | None:
        """None if it is longer than the limit."""
        parts, size, content = [], 0, response.content
        try:
            while chunk := await content.readany():
                parts.append(chunk)
                if (size := size + len(chunk)) > limit:
                    return None
                if content.at_eof():
                    break
        except TRANSPORT_ERRORS as error:
            raise self._endpoint.broke(error) from None
        finally:
            response.release()
        return b"".join(parts)

    async def _failure(self, response: ClientResponse, pending: Pending | None = None) -> Failure:
        return Failure(response, await self._body(response, _ERROR_BYTES) or b"", pending)

    async def _read_json(self, response: ClientResponse, pending: Pending) -> None:
        if (body := await self._body(response, self._settings.max_message_bytes)) is None:
            raise self._too_long()
        self._receive(body, pending)
        if not pending.reply.done():
            kind = response.content_type if body else "an empty body"
            raise Interrupted(f"The server answered {status_of(response)} with {kind}, and no JSON-RPC response")

    async def _read_events(self, response: ClientResponse, reader: EventReader, pending: Pending | None) -> None:
        """Until the stream ends, or its call has its response."""
        content = response.content
        if pending:
            pending.interrupt = response.close
        try:
            while chunk := await content.readany():
                for name, data in reader.feed(chunk):
                    if name == b"endpoint" and isinstance(data, bytes):
                        self._on_endpoint(data)
                    else:
                        self._receive(data, pending)
                if pending and pending.reply.done():
                    if not content.is_eof():
                        # The end of the stream is usually just behind, and then the connection can be used again.
                        closer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, response.close)
                        content.on_eof(closer.cancel)
                    return
        except BaseException as error:
            response.close()
            if not isinstance(error, TRANSPORT_ERRORS):
                raise
            if not (pending and pending.reply.done()):
                raise self._endpoint.broke(error) from None
        finally:
            if pending:
                pending.interrupt = None

    def _on_endpoint(self, address: bytes) -> None:
        raise Rejected("The server speaks HTTP+SSE")

    def _event_reader(self) -> EventReader:
        return EventReader(self._settings.max_message_bytes)


def is_event_stream(response: ClientResponse) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith(EVENT_STREAM)
