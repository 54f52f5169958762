"""A legacy server's session: a link that has been through the handshake."""

from collections.abc import Awaitable, Collection
from contextlib import suppress

from bridge.protocol import names
from bridge.protocol.convert.capabilities import client_capabilities
from bridge.protocol.errors import PeerError, Rejected
from bridge.protocol.handshake import Greeting, Hello
from bridge.protocol.interfaces import DEAF, Caller, Request, Sink
from bridge.protocol.raw import Fields, load
from bridge.protocol.revisions import LEGACY, NEWEST_LEGACY
from bridge.upstream.link import Link


class LegacySession:
    __slots__ = ("greeting", "link")

    def __init__(self, link: Link, greeting: Greeting) -> None:
        self.link, self.greeting = link, greeting

    async def begin(self, caller: Caller) -> None:
        # A server may speak the moment that it hears `initialized`, so the stream for that opens first.
        await self.link.listen()
        with suppress(Rejected):  # some servers know no notifications, and work all the same
            await self.link.notify(names.INITIALIZED, {}, caller)

    def call(self, request: Request, caller: Caller, sink: Sink) -> Awaitable[Fields]:
        return self.link.call(request, caller, sink)

    async def notify(self, method: str, params: Fields, caller: Caller) -> None:
        await self.link.notify(method, params, caller)

    def close(self) -> None:
        self.link.close()


async def initialize(link: Link, hello: Hello, caller: Caller, extensions: Collection[str]) -> LegacySession:
    """Ask for the client's own revision, so that a server which knows it does the converting itself."""
    first = LEGACY.get(hello.revision.name, NEWEST_LEGACY)
    untried = [*(revision for revision in LEGACY.values() if revision is not first), first]
    while True:
        revision = untried.pop()
        capabilities = client_capabilities(hello.capabilities, hello.revision, revision, extensions)
        params = Hello(revision, capabilities, hello.info, hello.rest).to_initialize()
        try:
            greeting = Greeting.from_initialize(await link.call(Request(names.INITIALIZE, params), caller, DEAF))
        except PeerError as refusal:
            # Some servers refuse a revision where they should offer another.
            if (listed := supported_versions(refusal)) is not None:
                untried = [other for other in untried if other.name in listed]
            if not untried or (listed is None and "version" not in refusal.message.lower()):
                raise
        else:
            link.revision = greeting.revision
            return LegacySession(link, greeting)


def supported_versions(refusal: PeerError) -> list[object] | None:
    data = load(refusal.data)
    listed = data.get("supported") if isinstance(data, dict) else None
    return listed if isinstance(listed, list) else None
