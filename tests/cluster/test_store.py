"""What passes through the store, and what happens without it."""

import asyncio
import itertools
import os
import signal
import sys
import tracemalloc

import pytest
import trustme
from redis.asyncio import Redis

from bridge.cluster.ownership import OwnershipRegistry
from bridge.cluster.store import RedisStore, StoreDown
from tests.cluster.fleet import SECRET
from tests.downstream.support import response_on, socket_to, wire
from tests.kit.programs import PIPE, running
from tests.kit.words import NEW, OLD, PATIENCE, R1, soon, text, until

DOWN = "cannot reach the store"


async def fails_for_the_store(request):
    return DOWN in (await (await request).error())["message"]


async def test_nothing_in_the_store_can_be_read(fleet, store):
    async with Redis(host="127.0.0.1", port=store.port) as redis, redis.monitor() as monitor:
        server = await fleet.spread(OLD, {"tools": {}, "resources": {"subscribe": True}})
        server.echoes()
        server.on["resources/subscribe"] = lambda request: request.answer()
        traits = {"token": "hidden-token", "name": "hidden-name"}
        clients = [await fleet.client(kind, **traits) for kind in (OLD, f"{R1}/sse", NEW)]
        await clients[0].calls("resources/subscribe", uri="file:///hidden-uri")
        for client in clients * 2:
            await client.calls("tools/call", name="echo", arguments={"a": "hidden-argument"})
        await fleet.replicas[0].stop()
        await store.run("ECHO", "the-end")
        seen = b""
        while b"the-end" not in seen:
            seen += await soon(monitor.connection.read_response(disable_decoding=True))
    assert b"PUBLISH" in seen
    for word in ("hidden", SECRET, clients[0].headers["Mcp-Session-Id"], clients[1].url.query["session_id"]):
        assert word.encode() not in seen


async def test_a_message_that_is_published_again_does_not_run_again(fleet, store):
    server = await fleet.spread(OLD)
    server.echoes()
    client = await fleet.client(OLD, at=fleet.replicas[0])
    client.at = fleet.replicas[1]
    async with Redis(host="127.0.0.1", port=store.port) as redis, redis.pubsub() as overheard:
        await overheard.psubscribe("*")
        await overheard.get_message(timeout=None)
        await client.calls("tools/call", name="once")
        await overheard.punsubscribe()
        async for message in overheard.listen():
            if message["type"] == "pmessage":
                await redis.publish(message["channel"], message["data"])
    await client.calls("tools/call", name="next")
    assert [call.params["name"] for call in server.got("tools/call")] == ["once", "next"]


async def test_messages_far_over_the_stores_buffer_limit_pass(fleet, store):
    await store.run("CONFIG", "SET", "client-output-buffer-limit", "pubsub 4mb 0 0")
    server = await fleet.spread(OLD)
    server.on["tools/call"] = lambda call: call.answer(content=[text(call.params["arguments"]["data"])])
    client = await fleet.client(OLD, at=fleet.replicas[0])
    client.at = fleet.replicas[1]
    sent = ["é" * 1_000_000, *(str(digit) * 600_000 for digit in range(10))]
    results = await asyncio.gather(
        *(client.calls("tools/call", name="echo", arguments={"data": each}) for each in sent)
    )
    assert [result["content"][0]["text"] == each for result, each in zip(results, sent, strict=True)] == [True] * 11


async def test_a_client_that_does_not_read_loses_only_its_own_notifications(fleet, logged):
    server = await fleet.spread(OLD, max_backlog_bytes=100_000)
    client = await fleet.client(OLD, at=fleet.replicas[0])
    client.at = fleet.replicas[1]
    unread = client.spawn(client.post(client.request("tools/call", name="loud", _meta={"progressToken": 1})))
    run = await server.gets("tools/call")

    async def overflows():
        for _ in range(8):
            run.progress(1, message="x" * 90_000)
            assert await client.calls("ping") == {}
        return any("does not read" in entry["event"] for entry in logged)

    await until(overflows)
    (await unread).close()


async def test_without_the_store_only_what_needs_it_fails_and_all_comes_back(fleet, store):
    server = await fleet.spread(OLD)
    owner, other, _ = fleet.replicas
    old = await fleet.client(OLD, at=owner)
    new = await fleet.client(NEW, at=owner, token="t")
    await new.calls("server/discover")
    old.at = other
    relayed = await old.sends("tools/call", name="slow")
    await server.gets("tools/call")

    await store.stop()
    assert "The outcome is unknown" in (await relayed.error())["message"]
    new.at = other
    late = await fleet.client(OLD, handshake=False)
    needs = (old.sends("ping"), new.sends("server/discover"), late.initializes())
    assert await asyncio.gather(*map(fails_for_the_store, needs)) == [True] * 3
    old.at = owner
    new.at = owner
    await old.calls("ping")
    await new.calls("server/discover")

    await store.start()
    old.at = other
    new.at = other

    async def works():
        return "result" in await (await old.sends("ping")).response()

    await until(works)
    await new.calls("server/discover")
    assert [each.session for each in server.got("ping")][-1] is server.sessions[0]
    await owner.stop()
    assert await old.calls("ping") == {}


async def test_a_session_is_not_unknown_while_its_owner_still_fills_an_emptied_store(fleet, store, monkeypatch):
    await fleet.spread(OLD)
    _, last = [await fleet.client(OLD, at=fleet.replicas[0]) for _ in range(2)]
    save = OwnershipRegistry.save
    saves = itertools.count()
    halfway = asyncio.Event()
    looked = asyncio.Event()

    async def slowly(*arguments, **options):
        if next(saves):
            halfway.set()
            await looked.wait()
        await save(*arguments, **options)

    monkeypatch.setattr(OwnershipRegistry, "save", slowly)
    for name, value in {
        "ownership._RENEWAL_BATCH": 1,
        "ownership._REFILL_MS": 60_000,
        "store._SETTLING_SECONDS": 0,
    }.items():
        monkeypatch.setattr(f"bridge.cluster.{name}", value)
    await store.stop()
    await store.start()
    await soon(halfway.wait())

    async def are_back():
        return len(await store.keys("replica")) == 3

    await until(are_back)
    async with Redis(host="127.0.0.1", port=store.port) as redis, redis.monitor() as monitor:
        last.at = fleet.replicas[1]
        ping = await last.sends("ping")
        while b":session:" not in await soon(monitor.connection.read_response(disable_decoding=True)):
            pass
    looked.set()
    assert await ping.result() == {}


async def test_a_store_that_hangs_fails_requests_too(fleet, store):
    await fleet.spread(OLD)
    client = await fleet.client(OLD, at=fleet.replicas[0])
    client.at = fleet.replicas[1]
    store.process.send_signal(signal.SIGSTOP)
    assert await fails_for_the_store(client.sends("ping"))
    store.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("kind", [NEW, f"{NEW}/stdio"])
async def test_modern_peers_need_no_store(fleet, store, kind):
    await store.stop()
    server = await fleet.serves(kind)
    server.echoes()
    await fleet.add()
    client = await fleet.client(NEW, token="t")
    assert (await client.calls("tools/call", name="echo"))["content"] == [text("{}")]


async def test_modern_peers_get_no_owner_once_the_replicas_know_the_server(fleet, store):
    server = await fleet.spread(NEW)
    server.echoes()
    client = await fleet.client(NEW, token="t")
    for _ in range(12):
        await client.calls("tools/call", name="echo")
    await store.until_without("callers")


async def test_a_replica_with_another_secret_shares_nothing(fleet):
    await fleet.serves(OLD)
    client = await fleet.client(OLD, at=await fleet.add())
    client.at = await fleet.add(secret="some other deployment's secret")
    assert await client.is_unknown()


async def relays_a_call(fleet, data="some"):
    server = await fleet.spread(OLD)
    server.on["tools/call"] = lambda call: call.answer(content=[text(call.params["arguments"]["data"])])
    client = await fleet.client(OLD, at=fleet.replicas[0])
    client.at = fleet.replicas[1]
    return await client.calls("tools/call", name="echo", arguments={"data": data}) == {"content": [text(data)]}


@pytest.fixture
async def authority(store, tmp_path):
    """The store now speaks only TLS, and asks for a password. This is the file of the CA behind its certificate."""
    ca = trustme.CA()
    own = tmp_path / "store.pem"
    path = tmp_path / "ca.pem"
    ca.cert_pem.write_to_path(path)
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    await store.stop()
    tls = ("--port", "0", "--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no")
    await store.start(*tls, "--requirepass", "p@ss", port_flag="--tls-port")
    store.url = f"rediss://:p%40ss@127.0.0.1:{store.port}/3"
    return path


async def test_replicas_share_a_store_over_tls(fleet, store, authority):
    store.url += f"?ssl_ca_certs={authority}"
    assert await relays_a_call(fleet, "x" * 600_000)


async def test_a_store_whose_certificate_is_not_trusted_is_not_used(fleet, authority, logged):
    await fleet.serves(OLD)
    await fleet.add()
    assert await fails_for_the_store((await fleet.client(OLD, handshake=False)).initializes())
    assert any("CERTIFICATE_VERIFY_FAILED" in entry["reason"] for entry in logged if entry["event"] == DOWN)


async def test_a_user_with_only_the_bridges_keys_and_channels_will_do_on_a_unix_socket(fleet, store, tmp_path):
    await store.stop()
    await store.start("--unixsocket", "socket")
    own = "mcp-compat-bridge:*"
    await store.run("ACL", "SETUSER", "bridge", "on", ">word", f"~{own}", f"&{own}", "+@all", "-@dangerous")
    store.url = f"unix://bridge:word@{tmp_path / 'socket'}"
    assert await relays_a_call(fleet)


async def test_options_in_the_url_that_were_meant_for_another_program_do_no_harm(fleet, store):
    store.url += "?decode_responses=True&protocol=3&health_check_interval=1&max_connections=1&socket_timeout=0.001"
    assert await relays_a_call(fleet)


async def test_a_channel_that_falls_silent_is_opened_again(store, logged, monkeypatch):
    monkeypatch.setattr("bridge.cluster.store._BEAT_SECONDS", 0.01)
    monkeypatch.setattr("bridge.cluster.store._SILENT_BEATS", 2)
    own = RedisStore(store.url)
    returned = asyncio.Event()
    own.send = lambda *message: None  # as if what it tells itself were lost on the way
    own.on_return.append(returned.set)
    connection = asyncio.create_task(own.stay_connected())
    await soon(returned.wait())
    connection.cancel()
    await asyncio.wait([connection])
    assert "its channel has fallen silent" in [entry.get("reason") for entry in logged]


@pytest.mark.parametrize("is_connected", [False, True])
async def test_the_connection_ends_at_whatever_moment_it_is_cancelled(store, is_connected):
    for steps in range(25):
        own = RedisStore(store.url)
        connection = asyncio.create_task(own.stay_connected())
        if is_connected:
            await own.ready()
            own.run("PING")
        for _ in range(steps):
            await asyncio.sleep(0)
        connection.cancel()
        await asyncio.wait([connection], timeout=PATIENCE / 4)
        assert connection.cancelled(), steps


async def refusal(*words, secret=SECRET, before=""):
    program = f"import sys; {before}from bridge.cli.main import main; sys.exit(main())"
    environment = os.environ | {"MCP_BRIDGE_SECRET": secret}
    command = (sys.executable, "-c", program, "serve", "--port=0", *words, "--", "server")
    async with running(*command, stderr=PIPE, env=environment) as bridge:
        said = (await soon(bridge.stderr.read())).decode()
        assert (await bridge.wait(), said.count("\n")) == (2, 1), said
    return said


async def test_a_store_that_cannot_work_is_refused_in_one_line():
    store = "--store=redis://:hunter2@127.0.0.1:1"
    no_secret, no_extra, no_store, no_option = await asyncio.gather(
        refusal(store, secret=""),
        refusal(store, before="sys.modules['redis'] = None; "),
        refusal("--store=postgres://:hunter2@127.0.0.1:1"),
        refusal("--store=rediss://:hunter2@127.0.0.1:1?ssl_cert_reqs=always"),
    )
    assert "MCP_BRIDGE_SECRET" in no_secret
    assert "mcp-compat-bridge[redis]" in no_extra
    assert "redis://" in no_store
    assert "wrong port or option" in no_option
    assert "hunter2" not in no_secret + no_extra + no_store + no_option


async def test_an_idle_connection_does_not_keep_a_large_result_that_was_relayed(fleet):
    server = await fleet.spread(OLD)
    size = 2**21
    server.on["tools/call"] = lambda call: call.answer(content=[text("x" * size)])
    client = await fleet.client(OLD, at=fleet.replicas[0])
    client.url = client.url.with_port(fleet.replicas[1].port)

    async def released():
        held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/bridge/cluster/*")])
        return all(trace.size < size for trace in held.traces)

    async with socket_to(client) as (reader, writer):
        tracemalloc.start()
        try:
            writer.write(wire(client, client.request("tools/call", name="large")))
            assert (await response_on(reader))[1]["result"]["content"] == [text("x" * size)]
            await until(released)
        finally:
            tracemalloc.stop()


async def test_a_replica_that_has_left_waits_for_no_reconnection(store, monkeypatch):
    monkeypatch.setattr("bridge.cluster.store._READY_WAIT_SECONDS", 3600)
    replica = RedisStore(store.url)
    connection = asyncio.create_task(replica.stay_connected())
    await soon(replica.ready())
    connection.cancel()
    await asyncio.wait([connection])
    with pytest.raises(StoreDown):
        await soon(replica.ready())
