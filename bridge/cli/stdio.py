"""The `stdio` command."""

import asyncio
from dataclasses import replace

from bridge.cli.wiring import open_desks
from bridge.config import ServerSettings
from bridge.front.stdio import StdioFront


async def stdio(server: ServerSettings, stop: asyncio.Event) -> int:
    async with open_desks(replace(server, login=server.login or "browser")) as [desk]:
        await StdioFront(desk).serve(stop)
    return 0
