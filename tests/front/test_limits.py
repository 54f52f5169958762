"""Past a limit comes a refusal that names it, for that caller alone."""

import asyncio
import json

import pytest

from bridge.config import Limits
from bridge.front.exchange import Exchange, Exchanges
from bridge.front.http.replays import Replays
from bridge.front.http.stream import Stream
from bridge.protocol.interfaces import LOCAL_USER, Request
from bridge.report.ledger import Ledger
from tests.front.support import (
    FRONTS,
    HTTP_FRONTS,
    SSE,
    TRACKED,
    head,
    posted,
    socket_to,
    started,
    still_serves,
    streaming,
    wire,
)
from tests.kit.words import NEW, OLD, R2, form, message, soon, text

KILOBYTES = "x" * 64_000


@pytest.mark.parametrize("client", FRONTS)
async def test_a_message_that_is_too_long_or_too_deep_fails_alone(connect, client):
    client, server = await connect(client, max_message_bytes=10_000, max_depth=20)
    other, run = await started(client, server, "other")
    for argument, flag in (("x" * 20_000, "--max-message-bytes"), (json.loads("[" * 30 + "]" * 30), "--max-depth")):
        call = await client.sends("tools/call", name="work", arguments={"value": argument})
        assert flag in (await call.error())["message"]
    run.answer(content=[])
    assert (await other.result())["content"] == []


@pytest.mark.parametrize("client", [NEW, OLD])
async def test_a_body_that_will_be_too_long_is_refused_before_it_is_sent(connect, client):
    client, _ = await connect(client)
    async with socket_to(client) as (reader, writer):
        writer.write(head(client, headers={"Content-Length": 2**40, "Expect": "100-continue"}))
        assert (await soon(reader.readline())).startswith(b"HTTP/1.1 413")


async def test_a_batch_that_is_too_long_runs_nothing(connect):
    client, server = await connect(R2, max_batch=2)
    status, body = await posted(client, [client.request("tools/call", name="work") for _ in range(3)])
    assert status == 413 and "--max-batch" in body["error"]["message"]
    assert server.got("tools/call") == []


@pytest.mark.parametrize("client", FRONTS)
async def test_a_caller_at_its_share_of_calls_can_still_cancel_and_go_on(stage, connect, client):
    greedy, server = await connect(client, token="greedy", max_calls_per_caller=2, drain_timeout=0.01)
    (first, run), _ = [await started(greedy, server, name) for name in ("one", "two")]
    assert "--max-calls-per-caller" in (await (await greedy.sends("tools/call", name="three")).error())["message"]
    if greedy.transport != "stdio":
        await still_serves(await stage.client(client, token="modest"), server)
    await first.cancel()
    await run.cancelled()
    await still_serves(greedy, server)


async def test_a_full_bridge_says_when_to_come_back(stage, connect):
    old, server = await connect(OLD, max_calls=1)
    await started(old, server)
    call = await (await stage.client(NEW)).sends("tools/list")
    assert "--max-calls" in (await call.error())["message"]
    assert (call.status, call.headers["Retry-After"]) == (503, "1")
    assert (await posted(old, message("notifications/vendor")))[0] == 503


async def test_sessions_are_bounded_for_each_caller_and_in_all(stage, connect):
    first, _ = await connect(OLD, token="a", max_sessions=2, max_sessions_per_caller=1)

    async def status(token):
        hello = await (await stage.client(OLD, handshake=False, token=token)).initializes()
        await hello.response()
        return hello.status

    assert [await status(token) for token in "abc"] == [429, 200, 503]
    async with first.http.get(first.url.with_path("/sse")) as response:
        assert response.status == 503
    await first.http.delete(first.url, headers=first.headers)
    assert await status("c") == 200


@pytest.mark.parametrize("client", FRONTS)
async def test_a_silent_call_times_out_and_is_cancelled(connect, client):
    client, server = await connect(client, call_timeout=1)
    call, run = await started(client, server)
    assert "--call-timeout" in (await call.error())["message"]
    await run.cancelled()


class Pondering:
    """A client that never answers."""

    asking = 0

    async def put(self, method, params, asker):
        await asyncio.Future()

    def ended(self, exchange):
        pass


@pytest.mark.parametrize(("waits_for", "ticks"), [("nothing", 21), ("progress", 31), ("own", 80), ("stray", 80)])
async def test_progress_and_open_questions_put_off_the_call_timeout(waits_for, ticks):
    """A tick is a twentieth of the call timeout, so the answer timeout is 60 of them."""
    limits, client = Limits(call_timeout=2000, answer_timeout=6000), Pondering()
    exchange = Exchange(Exchanges(limits, Ledger("")), 1, Stream(limits), client)
    client.asking = int(waits_for == "stray")

    async def work(request, caller, sink):
        await (sink.ask("elicitation/create", {}) if waits_for == "own" else asyncio.Future())

    exchange.start(work, Request("tools/call"), LOCAL_USER, "holder", None)
    await asyncio.sleep(0)
    for tick in range(ticks):
        assert not exchange.over
        if (waits_for, tick) == ("progress", 10):
            exchange.notify("notifications/progress", {})
        exchange.tick()
    assert exchange.over


async def test_questions_that_wait_for_a_stream_are_bounded(connect):
    client, server = await connect(OLD, f"{OLD}/stdio", max_questions=2)
    asked = [server.sessions[-1].ask("elicitation/create", **form(str(n))) for n in range(3)]
    assert "error" in await asked[2]
    await client.listens()
    for n in range(2):
        await (await client.gets("elicitation/create", message=str(n))).answer(action="decline")
        assert (await asked[n])["result"] == {"action": "decline"}


@pytest.mark.parametrize("client", [NEW, OLD])
async def test_a_client_that_stops_reading_loses_only_its_own_notifications(stage, connect, client):
    # HTTP/1.0 is taken for a proxy, so the session must have begun behind one.
    slow, server = await connect(client, f"{NEW}/stdio", max_backlog_bytes=100_000, headers={"Via": "1.0 proxy"})
    async with socket_to(slow) as (reader, writer):
        writer.write(wire(slow, slow.request("tools/call", name="flood", **TRACKED), version="1.0"))
        run = await server.gets("tools/call")
        for step in range(300):
            run.progress(step, message=KILOBYTES)
        run.answer(content=[text("done")])
        await still_serves(await stage.client(client), server)
        whole = await soon(reader.read())
    assert b'"done"' in whole[-500:]
    assert 0 < whole.count(b"notifications/progress") < 300


async def test_a_listener_that_stops_reading_is_cut_off_so_that_it_knows(stage, connect):
    slow, server = await connect(NEW, f"{NEW}/stdio", {"resources": {"subscribe": True}}, max_backlog_bytes=100_000)
    request = slow.request("subscriptions/listen", notifications={"resourceSubscriptions": ["file:///"]})
    async with socket_to(slow) as (_, writer):
        writer.write(wire(slow, request))
        listening = await server.gets("subscriptions/listen")
        for _ in range(300):
            listening.notify("notifications/resources/updated", uri=f"file:///{KILOBYTES}")
        await listening.cancelled()
    await still_serves(await stage.client(NEW), server)


async def test_an_sse_client_that_stops_reading_loses_its_session_alone(stage, connect):
    other, server = await connect(SSE, f"{NEW}/stdio", max_backlog_bytes=100_000)
    slow = await stage.client(OLD, handshake=False)
    async with slow.http.get(other.target) as stream:
        endpoint = (await stream.content.readuntil(b"\n\n")).split()[-1].decode()
        slow.url = slow.url.join(type(slow.url)(endpoint))
        await posted(slow, slow.request("initialize", protocolVersion=OLD, capabilities={}, clientInfo=slow.info))
        await posted(slow, slow.request("tools/call", name="flood", **TRACKED))
        run = await server.gets("tools/call")
        for step in range(300):
            run.progress(step, message=KILOBYTES)
        await run.cancelled()
    await still_serves(other, server)


@pytest.mark.parametrize("client", HTTP_FRONTS)
async def test_a_client_that_comes_and_goes_leaves_no_call_counted(stage, client):
    server = await stage.server(NEW)
    stage.bridge(server, max_calls=2)
    for _ in range(5):
        visitor = await stage.client(client)
        _, run = await streaming(visitor, server)
        await visitor.close()
        if client == OLD:
            run.answer(content=[])
        else:
            await run.cancelled()


def test_a_stream_holds_a_bounded_part_of_what_passes_through():
    stream = Stream(Limits(max_backlog_bytes=2**20), name=b"1")
    for _ in range(1000):
        stream.notify(KILOBYTES.encode())
    assert stream.size < 2**20 + 64_001
    for _ in range(1000):
        stream.notify(KILOBYTES.encode())
        stream.take()
    assert stream.size < 6 * 2**20


def test_a_stream_replays_all_that_a_slow_reader_was_behind():
    stream = Stream(Limits(), name=b"1")
    for _ in range(200):
        stream.notify(KILOBYTES.encode())
    stream.take()
    stream.rewind(1)
    assert (stream.gap, stream.backlog) == (False, 199 * 64_000)


@pytest.mark.parametrize(("token", "refused"), [("greedy", True), (None, False)])
async def test_the_sessions_of_one_credential_have_one_share_of_calls(stage, connect, token, refused):
    first, server = await connect(OLD, token=token, max_calls_per_caller=1)
    second = await stage.client(OLD, token=token)
    await started(first, server)
    if refused:
        assert "--max-calls-per-caller" in (await (await second.sends("tools/list")).error())["message"]
        second = await stage.client(OLD, token="modest")
    await still_serves(second, server)


async def test_a_call_that_reports_progress_for_ever_still_ends():
    limits = Limits(call_timeout=2000, call_lifetime=10_000)
    exchange = Exchange(Exchanges(limits, Ledger("")), 1, stream := Stream(limits), None)
    exchange.start(lambda *_: asyncio.Future(), Request("tools/call"), LOCAL_USER, "", None)
    await asyncio.sleep(0)
    for _ in range(101):
        assert not stream.done
        exchange.notify("notifications/progress", {})
        exchange.tick()
    assert "--call-lifetime" in stream.error.message


async def test_a_stream_that_nobody_resumes_is_let_go_without_further_traffic():
    limits, freed = Limits(replay_timeout=0.01), asyncio.Event()

    class Watched(Stream):
        def __del__(self):
            freed.set()

    replays = Replays(limits)
    replays.keep(("session", "caller", b"1"), Watched(limits), written=False)
    await soon(freed.wait())
