"""The parts behind a listener, put together and taken apart."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bridge.config import ServerSettings
from bridge.front.desk import Desk
from bridge.route.route import Route
from bridge.system.process import Processes


@asynccontextmanager
async def open_desk(settings: ServerSettings) -> AsyncIterator[Desk]:
    processes = Processes()
    route = Route(settings, processes)
    try:
        yield Desk(route)
    finally:
        await route.close()
        await processes.close()
