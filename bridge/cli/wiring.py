"""The parts behind a listener, put together and taken apart."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bridge.config import ServerSettings
from bridge.front.desk import Desk
from bridge.route.route import Route
from bridge.system.process import Processes


@asynccontextmanager
async def open_desks(*servers: ServerSettings) -> AsyncIterator[list[Desk]]:
    processes = Processes()
    routes = [Route(server, processes) for server in servers]
    try:
        yield [Desk(route) for route in routes]
    finally:
        await asyncio.gather(*(route.close() for route in routes))
        await processes.close()
