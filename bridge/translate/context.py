"""What the adapters of one server share."""

from dataclasses import dataclass
from typing import Protocol

from bridge.config import ServerSettings
from bridge.protocol import names
from bridge.protocol.convert.capabilities import client_capabilities, server_capabilities
from bridge.protocol.handshake import Greeting, Hello
from bridge.protocol.interfaces import Audience, Caller, Service, Session
from bridge.protocol.raw import Json
from bridge.protocol.revisions import Revision
from bridge.state.catalog import Catalog
from bridge.translate.reports import Reports


class Upstream(Service, Protocol):
    """A server of either era. `call` needs a modern one and `open` a legacy one: the other raises `WrongEra`."""

    is_http: bool
    found: int

    async def open(self, hello: Hello, caller: Caller, audience: Audience) -> Session: ...

    def accepted(self, caller: Caller) -> bool: ...


@dataclass(frozen=True, slots=True)
class Context:
    settings: ServerSettings
    server: Upstream
    catalog: Catalog
    reports: Reports

    def declare(self, client: Hello, server: Revision) -> Json:
        """The client's capabilities, as a server of that revision is told them."""
        self._enabled(client.capabilities)
        return client_capabilities(client.capabilities, client.revision, server, self.settings.extension)

    def offer(self, server: Greeting, client: Hello) -> Json:
        """The server's capabilities, as this client is told them."""
        confirmed = self._enabled(server.capabilities) & self._enabled(client.capabilities)
        return server_capabilities(server.capabilities, server.revision, client.revision, confirmed)

    def _enabled(self, capabilities: Json) -> set[str]:
        listed = capabilities.get("extensions")
        named = set(listed if isinstance(listed, dict) else ())
        if "tasks" in capabilities:
            named.add(names.TASKS_EXTENSION)
        for extension in named.difference(self.settings.extension):
            self.reports.withheld(extension)
        return named.intersection(self.settings.extension)
