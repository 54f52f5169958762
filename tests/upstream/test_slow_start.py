"""A command that is slow to start, and crashes on a request that it does not expect or answers out of order."""

import asyncio
import importlib
import os
import sys
import tempfile

import pytest

from bridge.upstream.stdio.children.process import Processes
from tests.kit.words import OLD, soon, text, until
from tests.upstream.support import both_eras

# Like old Python servers, it can outlive its crash until it reads another line.
FRAGILE = """
import json, os, select, sys, time
starts, start, crash = sys.argv[1:]
with open(starts, "a") as file:
    file.write("x")
stdin = os.fdopen(0, "rb", buffering=0)
if start == "reads late":
    time.sleep(1.5)
initialized = False
count = 0
for line in stdin:
    request = json.loads(line)
    result = {}
    if request["method"] == "notifications/initialized":
        initialized = True
        continue
    if request["method"] == "initialize":
        patience = None if os.path.getsize(starts) == 1 else 0.6  # the first child waits for the probe
        interrupted = start == "reads at once" and select.select([stdin], [], [], patience)[0]
        if interrupted and crash == "before its answer":
            sys.exit(1)
        info = {"name": "fragile", "version": "1"}
        result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": info}
    elif not initialized:
        while crash == "hangs" and b"initialize\\"" not in (stdin.readline() or sys.exit(1)):
            pass
        sys.exit(1)
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "count", "inputSchema": {"type": "object"}}]}
    elif request["method"] == "tools/call":
        count += 1
        result = {"content": [{"type": "text", "text": str(count)}]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a child has read its input")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the server selects on a pipe")


@pytest.fixture
def fragile(stage, tmp_path, monkeypatch):
    """Puts the server behind the bridge, and gives a function that counts its starts."""
    monkeypatch.setattr("bridge.upstream.search.PROBE_PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr("bridge.upstream.stdio.connector.StdioConnector.handshake_patience", 0.3)
    monkeypatch.setattr("bridge.upstream.stdio.connector._SURVIVAL_SECONDS", 0.1)

    def fragile(start, crash):
        starts = tmp_path / "starts"
        stage.bridge(None, command=[sys.executable, "-IS", "-c", FRAGILE, str(starts), start, crash])
        return lambda: len(starts.read_text())

    return fragile


async def keeps_its_state(client):
    for count in "12":
        assert (await client.calls("tools/call", name="count"))["content"] == [text(count)]


@linux_only
async def test_a_child_that_has_not_read_the_handshake_gets_no_probe(stage, fragile, monkeypatch):
    monkeypatch.setattr("bridge.upstream.stdio.connector.StdioConnector.handshake_patience", 1.4)
    starts = fragile("reads late", "hangs")
    await keeps_its_state(await stage.client(OLD))
    assert starts() == 1


@both_eras
@pytest.mark.parametrize("crash", ["exits", "hangs", "before its answer"])
async def test_a_child_that_the_probe_has_crashed_is_started_once_more(stage, fragile, client, crash):
    starts = fragile("reads at once", crash)
    await keeps_its_state(await stage.client(client))
    assert starts() == 2


async def test_after_a_crash_the_next_child_gets_the_handshake_alone(stage, fragile):
    starts = fragile("reads at once", "exits")
    for name in ("first", "second"):
        await keeps_its_state(await stage.client(OLD, name=name))
    assert starts() == 3


@linux_only
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_unread_input_is_seen_on_either_event_loop(loop):
    async def check():
        processes = Processes()
        read = asyncio.Event()
        code = "import sys; open(sys.argv[1]); print(input(), flush=True); input()"
        with tempfile.TemporaryDirectory() as folder:
            os.mkfifo(gate := f"{folder}/gate")
            child = await processes.start(
                [sys.executable, "-IS", "-c", code, gate], on_output=lambda _: read.set(), on_exit=lambda _: None
            )
            try:
                child.write(b"hello\n")
                await until(lambda: child.has_unread_input)
                os.close(await asyncio.to_thread(os.open, gate, os.O_WRONLY))
                await soon(read.wait())
                assert not child.has_unread_input
            finally:
                await processes.close()

    importlib.import_module(loop).run(check())


# Like a .NET server that still compiles its handlers, it answers the second message well before the first.
REORDERING = """
import json, sys, time
def answer(request):
    info = {"name": "reordering", "version": "1"}
    result = {"resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    elif request["method"] == "tools/call":
        era = "modern" if "io.modelcontextprotocol/protocolVersion" in request["params"].get("_meta", {}) else "legacy"
        result = {"resultType": "complete", "content": [{"type": "text", "text": era}]}
    elif request["method"] == "tools/list":
        result = {"resultType": "complete", "tools": [], "ttlMs": 0, "cacheScope": "private"}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
first, second = json.loads(input()), json.loads(input())
answer(second)
time.sleep(0.5)
answer(first)
for line in sys.stdin:
    answer(json.loads(line))
"""


@both_eras
async def test_a_slow_server_of_both_eras_serves_a_client_in_its_own_whichever_it_answers_first(
    stage, client, monkeypatch
):
    monkeypatch.setattr("bridge.upstream.stdio.connector.StdioConnector.handshake_patience", 0.3)
    stage.bridge(None, command=[sys.executable, "-IS", "-c", REORDERING])
    result = await (await stage.client(client)).calls("tools/call", name="era")
    assert result["content"] == [text("legacy" if client == OLD else "modern")]
