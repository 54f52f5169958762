"""The two interfaces for calling a server, `Service` and `Session`, and the types that pass through them.

A call returns its result or raises `RpcError`. Cancelling its asyncio task cancels it. The receiver of a result may
change that dict, but no code may change a request.
"""

from collections.abc import Awaitable, Callable, Mapping
from enum import StrEnum
from typing import Protocol

import msgspec

from bridge.protocol.errors import METHOD_NOT_FOUND, RpcError
from bridge.protocol.handshake import ClientDescription, ServerDescription
from bridge.protocol.raw import Fields

Pairs = tuple[tuple[str, str], ...]


class Transport(StrEnum):
    """An MCP transport. The value is its name as users see it."""

    STDIO = "stdio"
    HTTP = "Streamable HTTP"
    SSE = "HTTP+SSE"


class Request(msgspec.Struct, gc=False):
    """A JSON-RPC request without its id, which each connection assigns for itself."""

    method: str
    params: Fields = {}
    """The params without `_meta`, which is in `meta`."""
    meta: Fields = {}
    mirrored: Mapping[str, str] | None = None
    """A modern HTTP client's `Mcp-*` headers that the bridge does not write itself, by lowercase name.

    The specification says that they mirror parts of the body. This is None for any other client.
    """


class ReturnedHeaders(msgspec.Struct, eq=False, gc=False):
    """Takes the server's own response headers back to the HTTP request of one client."""

    root: str
    """The path below which the bridge serves this server, to which its cookies are confined."""
    method: str | None = None
    """The method of the client's request. The responses to the bridge's own requests are not the client's."""
    modern: bool = False
    """True for a modern client. A legacy server's session is then the bridge's, and so are its cookies."""
    headers: Pairs = ()


class Caller(msgspec.Struct, frozen=True, gc=False):
    """Who a request comes from, and the credential that goes to the server with it."""

    id: str
    """This is equal for the requests of one caller. It is empty for an anonymous one, who matches no other."""
    headers: Pairs = ()
    """The credential and the other forwarded headers that go to an HTTP server."""
    credential: str = ""
    """A digest of those headers."""
    local: bool = False
    """True for the user of this machine."""
    verified: bool = False
    """True if the bridge or its ingress checked the identity. The id then outlasts a token, and cannot be forged."""
    variant: str = ""
    """A digest of the forwarded headers, without the credential. Callers of different variants share nothing."""
    variables: Pairs = ()
    """The environment variables for a child that serves only this variant."""
    partition: str = ""
    """A digest of the client's query and headers that reach the server, less those that change with every request.
    Modern requests that differ in it do not share a legacy session."""
    connection: str = ""
    """Names the client's connection where the transport can tell it from the caller's others. Otherwise it is empty."""
    name: str = "anonymous"
    """A name to show: a key's name, a token's subject or what the ingress sent. It is not secret and not proof."""
    relayed: Pairs = ()
    """The client's other headers that go to an HTTP server. They say nothing about who the caller is."""
    query: str = ""
    """The client's raw query, which is added to an HTTP server's URL."""
    sender: str = ""
    """A digest of the relayed headers that describe the client's software and the proxies on its way."""
    returned: ReturnedHeaders | None = None
    """This is None unless the client is to get the server's response headers."""
    untranslated: bool = False
    """True if the request came to the address at which the bridge translates nothing."""
    key: str = ""
    """The id of the bridge's API key that admitted the request, if one did. It holds no secret."""
    process: str = ""
    """The `connection` of the client's local process, which a cookie outranks. It is empty if there is none."""
    former_id: str = ""
    """The id without the token's tenant, which stored session records may hold. It is empty if there is no tenant."""
    dividing: Pairs = ()
    """The relayed headers that are part of `partition`, in lower case and with one entry for each cookie."""

    @property
    def is_judged_by_server(self) -> bool:
        """True if the id follows from what the server gets, so that the server can tell this caller from others."""
        return self.id == self.credential or (bool(self.id) and not self.verified)

    @property
    def cache_key(self) -> str:
        """Stands for all that reaches the server and may change its answer, but for the credential and the message."""
        return self.variant + self.partition + self.sender

    @property
    def owner_id(self) -> str:
        """Who owns this caller's suspended calls, handles and tasks: its `id`, or if it is anonymous its `variant`."""
        return self.id or self.variant

    def __repr__(self) -> str:
        return f"Caller({self.id[:12]!r})"


LOCAL_USER = Caller("local", credential="local", local=True, name="local")
"""Its credential differs from an anonymous caller's, because a stored login may go to the server in its name."""
STDIO_CLIENT = msgspec.structs.replace(LOCAL_USER, connection="stdio")
"""The local user, as the one client that launched the bridge."""
ANONYMOUS = Caller("")


class RequestListener(Protocol):
    """Receives the notifications and requests that a server sends while it handles one request."""

    def notify(self, method: str, params: Fields) -> None:
        """Pass a notification to the client, without blocking."""

    async def ask(self, method: str, params: Fields) -> Fields:
        """Pass a server's request to the client, and return the client's result or raise `RpcError`."""


class SessionListener(RequestListener, Protocol):
    """Receives the notifications and requests that a session sends outside any request's stream."""

    def lost(self) -> None:
        """Report that the session ended although the bridge did not close it."""


class Service(Protocol):
    """Takes modern requests. It keeps no state for a client, because each request describes its own."""

    async def call(self, request: Request, caller: Caller, listener: RequestListener) -> Fields: ...

    async def notify(self, method: str, params: Fields, caller: Caller) -> None: ...


class Session(Service, Protocol):
    """Takes legacy requests. It is opened with one client's handshake, which it remembers.

    The isolation setting decides whether other clients may use the same session with the server.
    """

    server_description: ServerDescription

    def close(self) -> None: ...


Call = Callable[[Request, Caller, RequestListener], Awaitable[Fields]]
SessionOpener = Callable[[ClientDescription, Caller, SessionListener], Awaitable[Session]]


class DelegatingListener:
    """A listener that passes everything on to another. A subclass filters or changes some messages."""

    __slots__ = ("listener",)

    def __init__(self, listener: RequestListener) -> None:
        self.listener = listener

    def notify(self, method: str, params: Fields) -> None:
        self.listener.notify(method, params)

    async def ask(self, method: str, params: Fields) -> Fields:
        return await self.listener.ask(method, params)


class NullListener:
    """The listener for the bridge's own requests. It drops notifications, and answers requests with an error."""

    def notify(self, method: str, params: Fields) -> None:
        pass

    async def ask(self, method: str, params: Fields) -> Fields:
        raise RpcError(METHOD_NOT_FOUND, f"No client is there to answer {method}")

    def lost(self) -> None:
        pass


NULL_LISTENER = NullListener()
