"""How a link to a server comes about, whatever carries it."""

from abc import ABC, abstractmethod
from typing import Protocol

from bridge.config import ServerSettings
from bridge.protocol.handshake import Hello
from bridge.protocol.interfaces import Audience, Caller, Service
from bridge.protocol.raw import Fields
from bridge.protocol.revisions import NEWEST
from bridge.timers import Patience
from bridge.upstream.link import Links
from bridge.upstream.session import LegacySession


class Modern(Service, Protocol):
    """The way to a modern server."""

    @property
    def ended(self) -> str | None:
        """Why it can no longer be used."""


class Connector(ABC):
    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._links = settings, Links(settings)
        self.patience = Patience()
        self.revision = NEWEST
        """In which the bridge speaks to a modern server."""

    @abstractmethod
    async def modern(self, caller: Caller) -> Modern:
        """A link to a server that is known to be modern."""

    @abstractmethod
    async def legacy(self, hello: Hello, caller: Caller, audience: Audience) -> LegacySession:
        """A session with a server that is thought to be legacy."""

    @abstractmethod
    async def either(self, hello: Hello, meta: Fields, caller: Caller, audience: Audience) -> Modern | LegacySession:
        """Whichever of the two the server turns out to give. `meta` describes the client to a modern one."""

    @abstractmethod
    def accepted(self, caller: Caller) -> bool:
        """Whether the server took this credential in the last minute."""

    @property
    def has_challenged(self) -> bool:
        """Whether the server has ever answered 401 or 403."""
        return False

    async def seems_protected(self, meta: Fields, caller: Caller) -> bool:
        """Whether the server would want a credential that this caller lacks."""
        return False

    def count_sessions(self) -> int:
        return sum(not link.revision.modern for link in self._links.open)

    def count_children(self) -> int:
        return 0

    async def close(self) -> None:
        await self._links.close()
