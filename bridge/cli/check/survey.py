"""One visit to a server, through the connectors that `serve` and `stdio` use. No tool is called."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from bridge.config import ServerSettings
from bridge.protocol import names
from bridge.protocol.errors import PeerError, WrongEra
from bridge.protocol.handshake import Greeting, Hello, implementation, self_description
from bridge.protocol.interfaces import DEAF, LOCAL_USER, Call, Request, Transport
from bridge.protocol.raw import Fields, Json, as_array, as_string, fields, raw
from bridge.protocol.revisions import NEWEST_LEGACY
from bridge.state.catalog import Catalog
from bridge.system.children.process import Processes
from bridge.upstream.server import Server
from bridge.upstream.session import LegacySession

_ABLE: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}}
"""Some servers list a tool only for a client that can answer its questions."""
_MOST_PAGES = 100


class Survey(NamedTuple):
    greeting: Greeting
    transport: Transport
    tools: Fields
    """As one `tools/list` result."""


async def survey(settings: ServerSettings, processes: Processes) -> Survey:
    server = Server(settings, Catalog(), processes)
    hello, transport = (
        Hello(NEWEST_LEGACY, _ABLE, implementation(None)),
        Transport.HTTP if settings.url else Transport.STDIO,
    )
    call: Call
    try:
        try:
            session = await server.open(hello, LOCAL_USER, DEAF)
        except WrongEra:
            call, meta = server.call, self_description(hello.capabilities, hello.info, server.revision)
            greeting = Greeting.from_discover(await call(Request(names.DISCOVER, {}, meta), LOCAL_USER, DEAF))
        else:
            call, meta, greeting = session.call, {}, session.greeting
            if isinstance(session, LegacySession):
                transport = session.link.transport
        if not greeting.offers("tools"):
            return Survey(greeting, transport, {})
        tools = await _tools(lambda params: call(Request(names.LIST_TOOLS, params, meta), LOCAL_USER, DEAF))
        return Survey(greeting, transport, tools)
    finally:
        await server.close()


async def _tools(page: Callable[[Fields], Awaitable[Fields]]) -> Fields:
    tools, params = [], fields()
    for _ in range(_MOST_PAGES):
        try:
            result = await page(params)
        except PeerError as error:
            error.message = f"{names.LIST_TOOLS} failed: {error.message}"
            raise
        tools += as_array(result.get("tools")) or []
        if not (cursor := as_string(result.get("nextCursor"))) or fields(cursor=cursor) == params:
            break
        params = fields(cursor=cursor)
    return {"tools": raw(tools)}
