"""The `stdio` command."""

import asyncio

from bridge.cli.wiring import open_desks
from bridge.config import ServerSettings
from bridge.front.stdio import StdioFront


async def stdio(server: ServerSettings, stop: asyncio.Event) -> int:
    async with open_desks(server.model_copy(update={"login": server.login or "browser"})) as [desk]:
        await StdioFront(desk).serve(stop)
    return 0
