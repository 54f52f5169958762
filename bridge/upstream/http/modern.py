"""Modern Streamable HTTP: each request is a POST of its own, and closing its stream cancels it."""

from bridge.protocol import headers, names
from bridge.protocol.errors import HEADER_MISMATCH, INVALID_REQUEST, OutcomeUnknown, PeerError, RpcError
from bridge.protocol.interfaces import ANONYMOUS, Caller, Request, RequestListener, ReturnedHeaders
from bridge.protocol.message import write_notification
from bridge.protocol.raw import Fields, as_string
from bridge.protocol.trace_context import with_context
from bridge.upstream.connection import UpstreamConnections
from bridge.upstream.http.connection import POST_HEADERS, HttpConnection
from bridge.upstream.http.cookies import CallersCookies
from bridge.upstream.http.endpoint import Endpoint
from bridge.upstream.http.responses import is_event_stream, release_when_read
from bridge.upstream.pending import PendingRequest
from bridge.upstream.tool_index import ToolIndex


class ModernHttpConnection(HttpConnection):
    """Sends the requests of all callers to a modern server, with the `Mcp-*` headers that repeat the body."""

    def __init__(self, connections: UpstreamConnections, endpoint: Endpoint, tool_index: ToolIndex) -> None:
        super().__init__(connections, endpoint)
        self._tool_index = tool_index
        self._cookies = CallersCookies(connections.settings.max_sessions)

    async def call(self, request: Request, caller: Caller, listener: RequestListener) -> Fields:
        """Send a request, adding a tool's `Mcp-Param-*` headers if the client did not send them itself.

        If the server reports a header mismatch, the tool's schema is fetched again and the call is repeated once.
        """
        if request.method != names.CALL_TOOL or request.mirrored is not None:
            return await super().call(request, caller, listener)
        known = self._tool_index.get(request, caller) if self._tool_index.has_mirrors else None
        try:
            return await super().call(headers.mirror(request, known.mirrors) if known else request, caller, listener)
        except PeerError as error:
            if error.code != HEADER_MISMATCH or error.status != 400:  # only then is it certain that nothing ran
                raise
        fresh = await self._tool_index.fetch(self.call, request, caller)
        return await super().call(headers.mirror(request, fresh.mirrors), caller, listener)

    async def _send_request(self, data: bytes, pending: PendingRequest) -> None:
        request = pending.request
        caller = pending.caller
        sent = with_context(POST_HEADERS, request.meta)
        sent[headers.VERSION] = as_string(request.meta.get(names.VERSION_KEY)) or self.revision.name
        sent[headers.METHOD] = _method_header(request.method)
        field = headers.NAME_FIELD.get(request.method)
        if field and (name := as_string(request.params.get(field))) is not None:
            sent[headers.NAME] = headers.encode_value(name)
        if request.mirrored:
            sent.update(request.mirrored)
        cookies = self._cookies.of(request.method, caller)
        response = await self._endpoint.request("POST", sent, data, caller, cookies)
        if cookies.jar is not None:
            self._cookies.keep(caller, cookies)
        if response.status >= 400:
            self._endpoint.address.refused(response.status)
            raise await self._error_from(response, caller, pending)
        if not is_event_stream(response):
            await self._read_json(response, pending)
            return
        await self._read_events(response, self._event_reader(), pending)
        if not pending.reply.done():
            raise OutcomeUnknown("The server's stream ended with no response")

    async def notify(self, method: str, params: Fields, caller: Caller) -> None:
        await self._post(write_notification(method, params), caller, method)

    async def _send(self, data: bytes, caller: Caller | None = None) -> None:
        await self._post(data, caller or ANONYMOUS, "")

    async def _post(self, data: bytes, caller: Caller, method: str) -> None:
        """Post a notification, or a response, which has no method."""
        sent = {**POST_HEADERS, headers.VERSION: self.revision.name}
        if method:
            sent[headers.METHOD] = _method_header(method)
        cookies = self._cookies.of(method, caller)
        release_when_read(await self._endpoint.request("POST", sent, data, caller, cookies))

    def _has_cookies_of(self, returned: ReturnedHeaders) -> bool:
        return True

    def _cancel_upstream(self, pending: PendingRequest) -> None:
        """Send nothing, because closing the HTTP response has already cancelled the request."""

    async def _release(self) -> None:
        self._cookies.clear()


def _method_header(method: str) -> str:
    if method not in names.CORE and not headers.is_plain(method):
        raise RpcError(INVALID_REQUEST, "The method's name cannot be written in an HTTP header")
    return method
