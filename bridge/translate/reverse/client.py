"""A modern client, as its requests describe it."""

from typing import NamedTuple

from cachetools import LRUCache

from bridge.protocol import names
from bridge.protocol.handshake import Hello
from bridge.protocol.raw import Fields, Json, canonical
from bridge.protocol.revisions import NEWEST_LEGACY
from bridge.translate.context import Context

_REMEMBERED_BYTES = 4096


class Client(NamedTuple):
    hello: Hello
    capabilities: Json
    """As the server is told them."""
    name: str
    abilities: bytes
    """Equal for equal capabilities and revisions."""
    can_answer: bool


class Clients:
    """A client repeats the same bytes in each request, so they are read once."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._known: LRUCache[tuple[bytes, bytes, bytes], Client] = LRUCache(1024)

    def of(self, meta: Fields) -> Client:
        key = (
            bytes(meta[names.CAPABILITIES_KEY]),
            bytes(meta.get(names.CLIENT_KEY, b"")),
            bytes(meta[names.VERSION_KEY]),
        )
        if (client := self._known.get(key)) is None:
            hello = Hello.from_meta(meta)
            told = self._context.declare(hello, NEWEST_LEGACY)
            can_answer = any(name in told for name in ("elicitation", "sampling", "roots"))
            client = Client(hello, told, hello.info["name"], canonical([hello.revision.name, told]), can_answer)
            if sum(map(len, key)) <= _REMEMBERED_BYTES:
                self._known[key] = client
        return client
