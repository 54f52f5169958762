"""What `make run` serves and prints."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.kit.programs import PIPE, address_of, installed, running
from tests.kit.words import NEW, soon, text

EXAMPLES = Path(__file__).parent.parent / "examples"
OLD_SERVER = [sys.executable, str(EXAMPLES / "old_server.py")]


@pytest.mark.parametrize("upstream", ["", shlex.join(OLD_SERVER)], ids=["bundled", "named"])
async def test_the_printed_commands_work_as_an_old_and_as_a_new_client(upstream):
    installed("curl")
    environment = os.environ | {"PORT": "0", "UPSTREAM": upstream}
    async with running(sys.executable, EXAMPLES / "demo.py", env=environment, stdout=PIPE, stderr=PIPE) as demo:
        printed = (await soon(demo.stdout.readuntil(b"stops the bridge."))).decode()
        commands = printed.replace("http://127.0.0.1:0/mcp", await address_of(demo))
        async with running("sh", "-c", commands, stdout=PIPE) as shell:
            old, new = (json.loads(line)["result"] for line in (await soon(shell.stdout.read())).splitlines())
    assert ("resultType" in old, new["resultType"]) == (False, "complete")
    for result in (old, new):
        assert result["tools"][0]["name"] == "greet" if upstream else result["content"] == [text("Hello, world!")]


async def test_the_example_server_asks_a_new_client_for_a_name(stage):
    stage.bridge(None, command=OLD_SERVER)
    first = await (await stage.client(NEW)).sends("tools/call", name="greet")
    [key] = (await first.result())["inputRequests"]
    retry = await first.retry({key: {"action": "accept", "content": {"name": "reader"}}})
    assert (await retry.result())["content"] == [text("Hello, reader!")]
