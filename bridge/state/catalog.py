"""The few facts about a server's tools that a call needs, taken from the lists that pass by."""

from typing import NamedTuple

from cachetools import LRUCache
from msgspec import Raw

from bridge.log import log
from bridge.protocol import names
from bridge.protocol.convert.schemas import needs_wrapping
from bridge.protocol.headers import Mirror, read_mirrors
from bridge.protocol.interfaces import DEAF, Call, Caller, Request
from bridge.protocol.modern import own_request
from bridge.protocol.raw import Fields, as_array, as_object, as_string, fields, raw

_CALLERS = 1024
_PAGES = 1000


class ToolFacts(NamedTuple):
    mirrors: tuple[Mirror, ...] = ()
    wrapped: bool = False
    """Its output schema is not an object at the root."""
    task_support: str | None = None


PLAIN = ToolFacts()


class Catalog:
    """Kept for each caller, since a list may depend on who asks. Whatever is forgotten is listed again."""

    def __init__(self) -> None:
        self._callers: LRUCache[str, dict[str, ToolFacts]] = LRUCache(_CALLERS)
        self.has_mirrors = False
        """Spares the calls to most servers a look-up."""

    def get(self, call: Request, caller: Caller) -> ToolFacts | None:
        return self._callers.get(caller.id, {}).get(as_string(call.params.get("name")) or "")

    def learn(self, listing: Request, caller: Caller, result: Fields, *, drop_invalid: bool = False) -> None:
        """With `drop_invalid`, tools whose header annotations no HTTP client may follow leave the result."""
        if "cursor" not in listing.params or caller.id not in self._callers:
            self._callers[caller.id] = {}
        tools = as_array(result.get("tools")) or []
        valid = [tool for tool in tools if self._learn_tool(tool, self._callers[caller.id], drop_invalid)]
        if len(valid) < len(tools):
            result["tools"] = raw(valid)

    def _learn_tool(self, source: Raw, known: dict[str, ToolFacts], drop_invalid: bool) -> bool:
        tool = as_object(source) or {}
        name = as_string(tool.get("name")) or ""
        try:
            mirrors = read_mirrors(tool.get("inputSchema"))
        except ValueError as error:
            if drop_invalid:
                log.warning("tool left out for its x-mcp-header", tool=name, reason=str(error))
                return False
            mirrors = ()
        wrapped = needs_wrapping(tool.get("outputSchema"))
        task_support = as_string((as_object(tool.get("execution")) or {}).get("taskSupport"))
        known[name] = ToolFacts(mirrors, wrapped, task_support) if mirrors or wrapped or task_support else PLAIN
        self.has_mirrors |= bool(mirrors)
        return True

    async def fetch(self, send: Call, call: Request, caller: Caller) -> ToolFacts:
        """List the tools through `send`, until the one that `call` names has passed by."""
        name, params = as_string(call.params.get("name")) or "", fields()
        for _ in range(_PAGES):
            listing = own_request(names.LIST_TOOLS, call, params)
            result = await send(listing, caller, DEAF)
            self.learn(listing, caller, result)
            cursor = as_string(result.get("nextCursor"))
            if name in self._callers[caller.id] or cursor is None or fields(cursor=cursor) == params:
                break
            params = fields(cursor=cursor)
        return self._callers[caller.id].get(name, PLAIN)
