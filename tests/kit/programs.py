"""Real processes that a test starts and must end."""

import asyncio
import contextlib
import json

from tests.kit.words import soon

PIPE = asyncio.subprocess.PIPE


@contextlib.asynccontextmanager
async def running(*command, **options):
    process = await asyncio.create_subprocess_exec(*map(str, command), **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await soon(process.communicate())


async def address_of(bridge):
    """The endpoint that `serve` names in its log, which must be piped."""
    while line := await soon(bridge.stderr.readline()):
        if line.startswith(b"{") and (entry := json.loads(line))["event"] == "listening":
            return entry["mcp"]
    raise AssertionError("the bridge ended without listening")
