"""Each key of a session leads to the replica that owns it, and the loss of that replica is told."""

import asyncio
import signal
import sys

import pytest

from bridge.proxy.notices import ENDS_WITH_CALL, NEW_TOKEN, STATE_LOST
from tests.kit.words import NEW, OLD, R1, R3, form, soon, text, until
from tests.proxy.to_legacy.carts import (
    ARGUMENT,
    CLOSE,
    OPEN,
    add,
    is_refused,
    keeps_carts,
    opened,
    read_cart,
    takes_tokens,
    tool_names,
    until_told,
)
from tests.proxy.to_legacy.support import PROXIED
from tests.upstream.support import plain

CHILD = f"{OLD}/stdio"
LOST = f"[MCP bridge] {STATE_LOST}"
ALONE = f"[MCP bridge] {ENDS_WITH_CALL}"
KEYS = {
    "caller": lambda letter: ({"token": letter}, None),
    "cookie": lambda letter: ({"headers": PROXIED | {"Cookie": f"mcp_bridge_session={letter * 32}"}}, None),
    "conversation": lambda letter: ({"headers": PROXIED}, {"threadId": letter * 22}),
}


@pytest.mark.parametrize("kind", [OLD, CHILD])
@pytest.mark.parametrize("key", ["cookie", "conversation"])
async def test_an_anonymous_callers_key_reaches_its_session_through_every_replica(fleet, kind, key):
    keeps_carts(await fleet.spread(kind))
    for letter in "ab":
        traits, meta = KEYS[key](letter)
        client = await fleet.client(NEW, **traits)
        assert [await add(client, letter, meta=meta) for _ in range(4)] == [[letter * n] for n in range(1, 5)]
        assert await read_cart(client, meta) == letter * 4


async def test_an_anonymous_handle_works_on_every_replica_until_it_is_closed(fleet, store):
    keeps_carts(await fleet.spread(OLD))
    client = await fleet.client(NEW, headers=PROXIED)
    handles = [await opened(client) for _ in range(2)]
    for count in range(1, 4):
        assert [await add(client, "a", handle) for handle in handles] == [["a" * count]] * 2
    await client.calls("tools/call", name=CLOSE, arguments={ARGUMENT: handles[0]})
    assert [await is_refused(client, handles[0]) for _ in range(3)] == [True] * 3
    client.at = fleet.replicas[0]
    for _ in range(20):
        await client.calls("tools/call", name=CLOSE, arguments={ARGUMENT: await opened(client)})
    assert len(await store.keys("handle")) <= 6


async def test_a_handle_outlasts_a_change_of_token_on_another_replica(fleet):
    server = keeps_carts(await fleet.spread(OLD, handles="on"))
    takes_tokens(server, "first", "second")
    first, *others = fleet.replicas
    client = await fleet.client(NEW, at=first, token="first")
    await add(client, "a", handle := await opened(client))
    client = await fleet.client(NEW, at=others[0], token="second")
    await client.calls("tools/list")
    assert await add(client, "b", handle) == ["ab"]
    client.at = others[1]
    assert await add(client, "c", handle) == ["abc"]


@pytest.mark.parametrize("key", KEYS)
async def test_the_loss_of_an_owner_is_told_once_and_only_to_a_client_that_had_state(fleet, key):
    keeps_carts(await fleet.spread(OLD, handles="off"))
    owner = fleet.replicas[0]
    traits, meta = KEYS[key]("a")
    client = await fleet.client(NEW, at=owner, **traits)
    lister = await fleet.client(NEW, at=owner, name="lister", **traits)
    await add(client, "a", meta=meta)
    await lister.calls("tools/list", _meta=meta or {})
    await owner.stop()
    client.at = lister.at = None
    assert await add(lister, "x", meta=meta) == ["x"]
    await fleet.replicas[0].stop()  # the next owner goes too, before the client is back
    assert [await add(client, letter, meta=meta) for letter in "bc"] == [["b", LOST], ["bc"]]


async def test_a_killed_owners_handle_is_refused_and_its_callers_are_told(fleet):
    keeps_carts(await fleet.serves(OLD, handles="on"))
    owner = await fleet.launch()
    other = await fleet.add()
    client = await fleet.client(NEW, at=owner, token="t")
    await add(client, "a", handle := await opened(client))
    await add(client, "a")
    await owner.kill()
    client.at = other
    assert await is_refused(client, handle)
    cart, notice = await add(client, "b")
    assert (cart, notice.startswith(LOST)) == ("b", True)


async def test_an_expired_session_is_told_through_another_replica(fleet):
    server = keeps_carts(await fleet.spread(OLD, idle_timeout=0.2, answer_timeout=0.01))
    client = await fleet.client(NEW, token="t")
    await add(client, "a")
    await soon(server.sessions[-1].ended.wait())
    await asyncio.sleep(0.3)  # an owner with nothing to tell would have let go by now
    assert await add(client, "b") == ["b", LOST]


async def test_under_single_all_replicas_use_one_child_also_after_its_owner_has_gone(fleet):
    server = keeps_carts(await fleet.spread(CHILD, isolation="single"))
    first, second, third = fleet.replicas
    clients = [await fleet.client(kind, at=at) for kind, at in ((OLD, first), (OLD, second), (NEW, third))]
    sse = await fleet.client(f"{R1}/sse", at=third)
    assert [await add(client, "a") for client in (*clients, sse)] == [["a" * n] for n in range(1, 5)]
    assert len(server.children) == 1
    await first.stop()
    clients[0].at = third
    assert [await add(client, "b") for client in clients] == [["b" * n, LOST] for n in range(1, 4)]
    assert len(server.children) == 2


@pytest.mark.parametrize("key", KEYS)
async def test_a_migration_is_told_through_a_replica_that_knows_the_server_as_modern(fleet, key):
    server = keeps_carts(await fleet.spread(OLD, handles="off"))
    traits, meta = KEYS[key]("a")
    client = await fleet.client(NEW, at=fleet.replicas[0], **traits)
    await add(client, "a", meta=meta)
    await server.restart(NEW)
    client.at = await fleet.add()
    for replica in fleet.replicas:
        await (await fleet.client(NEW, at=replica, headers=PROXIED)).calls("tools/list")
    assert [await add(client, letter, meta=meta) for letter in "bc"] == [["b", LOST], ["c"]]


@pytest.mark.parametrize("key", KEYS)
async def test_a_call_that_finds_a_rollback_on_another_replica_than_its_owner_is_told(fleet, key):
    server = keeps_carts(await fleet.spread(NEW, handles="off"))
    for replica in fleet.replicas:
        await add(await fleet.client(NEW, at=replica, headers=PROXIED), "z")
    await server.restart(OLD)
    owner, other = fleet.replicas[:2]
    traits, meta = KEYS[key]("a")
    client = await fleet.client(NEW, at=owner, **traits)
    for _ in range(2):  # the first finds the rollback, and the second makes this replica the owner
        await client.calls("tools/list", **({"_meta": meta} if meta else {}))
    client.at = other
    assert [await add(client, letter, meta=meta) for letter in "abc"] == [["a", ALONE], ["b"], ["bc"]]


@pytest.mark.parametrize("key", KEYS)
async def test_a_commands_migration_is_told_by_the_replica_that_had_the_session(fleet, key):
    server = keeps_carts(await fleet.spread(CHILD, handles="off"))
    traits, meta = KEYS[key]("a")
    owner, other = fleet.replicas[:2]
    client = await fleet.client(NEW, at=owner, **traits)
    await add(client, "a", meta=meta)
    await server.restart(NEW)
    await (await fleet.client(NEW, at=other, headers=PROXIED)).calls("tools/list")
    client.at = other
    assert (await add(client, "b", meta=meta))[-1] == LOST


async def test_what_one_replica_learns_of_oauth_decides_the_handles_and_notices_on_all(fleet):
    server = keeps_carts(await fleet.spread(OLD))
    takes_tokens(server, "first", "second")
    challenged, owner, next_owner = fleet.replicas
    client = await fleet.client(NEW, at=owner, token="first")
    await client.calls("server/discover")
    await (await (await fleet.client(NEW, at=challenged, headers=PROXIED)).sends("server/discover")).post
    assert OPEN in await tool_names(client)
    await add(client, "a")
    cart, notice = await add(await fleet.client(NEW, at=next_owner, token="second"), "b")
    assert (cart, NEW_TOKEN in notice) == ("b", True)


async def test_resources_follow_a_handle_through_a_change_of_token(fleet):
    takes_tokens(keeps_carts(await fleet.spread(OLD, handles="on")), "first", "second")
    first, second, third = fleet.replicas
    client = await fleet.client(NEW, at=first, token="first")
    await add(client, "a", handle := await opened(client))
    client = await fleet.client(NEW, at=second, token="second")
    await add(client, "b", handle)
    client.at = third
    assert await read_cart(client) == "ab"


async def test_a_caller_that_uses_only_its_handle_stays_with_that_replica(fleet):
    server = keeps_carts(await fleet.spread(OLD, handles="on", idle_timeout=0.2, answer_timeout=0.01))
    client = await fleet.client(NEW, at=fleet.replicas[0], token="t")
    await add(client, "a", handle := await opened(client))
    call = await client.sends("tools/call", name="slow", arguments={ARGUMENT: handle})
    run = await server.gets("tools/call", name="slow")
    await asyncio.sleep(0.5)  # longer than a caller that seems idle has an owner
    client.at = fleet.replicas[1]
    assert await read_cart(client) == "a"
    run.answer(content=[])
    await call.result()


async def after_a_loss(fleet, revision):
    """Return a server, two replicas and a client whose next result is to tell of lost state."""
    server = keeps_carts(await fleet.serves(OLD))
    owner = await fleet.add()
    relay = await fleet.launch()
    client = await fleet.client(revision, at=owner, token="t")
    await add(client, "a")
    await server.restart()
    return server, owner, relay, client


async def until_more_calls(owner, calls):
    async def has_answered():
        return (await owner.calls_by_client())["app"] > calls

    await until(has_answered)


@pytest.mark.parametrize("revision", [NEW, R3])
async def test_a_notice_is_given_again_if_its_result_went_to_a_replica_that_was_killed(fleet, revision):
    server, owner, relay, client = await after_a_loss(fleet, revision)
    client.at = relay
    call = await client.sends("tools/call", name="slow")
    run = await server.gets("tools/call", name="slow")
    await relay.kill()
    await asyncio.gather(call.post, return_exceptions=True)
    run.answer(content=[])
    client.at = owner
    await until_told(client, LOST)
    assert await add(client, "b") == ["b"]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGSTOP")
@pytest.mark.parametrize("revision", [NEW, R3])
@pytest.mark.parametrize("streams", [False, True])
async def test_a_notice_is_given_again_if_the_replica_that_had_its_result_was_killed(fleet, store, revision, streams):
    server, owner, relay, client = await after_a_loss(fleet, revision)
    calls = (await owner.calls_by_client())["app"]
    client.at = relay
    call = await client.sends("tools/call", name="slow", _meta={"progressToken": 1})
    run = await server.gets("tools/call", name="slow")
    relay.process.send_signal(signal.SIGSTOP)
    if streams:
        run.progress(1)
    run.answer(content=[])
    await until_more_calls(owner, calls)
    await store.run("PING")
    await relay.kill()
    await asyncio.gather(call.post, return_exceptions=True)
    client.at = owner
    await until_told(client, LOST)
    assert await add(client, "b") == ["b"]


@pytest.mark.parametrize("revision", [NEW, R3, OLD])
@pytest.mark.parametrize("streams", [False, True])
async def test_a_notice_that_another_replica_has_passed_on_is_given_once(fleet, revision, streams):
    server = keeps_carts(await fleet.spread(OLD))
    client = await fleet.client(revision, at=fleet.replicas[0], token="t")
    await add(client, "a")
    await server.restart()
    client.at = fleet.replicas[1]
    call = await client.sends("tools/call", name="slow", _meta={"progressToken": 1})
    run = await server.gets("tools/call", name="slow")
    if streams:
        run.progress(1)
    run.answer(content=[])
    assert (await call.result())["content"] == [text(LOST)]
    assert [await add(client, letter) for letter in "bc"] == [["b"], ["bc"]]


@pytest.mark.parametrize("key", KEYS)
async def test_the_state_of_a_first_call_that_outlasts_the_handover_is_told_of(fleet, store, key):
    server = keeps_carts(await fleet.serves(OLD, handles="off", drain_timeout=20))
    owner, other = await fleet.add(), await fleet.add()
    traits, meta = KEYS[key]("a")
    client = await fleet.client(NEW, at=owner, **traits)
    call = await client.sends("tools/call", name="slow", _meta=meta or {})
    run = await server.gets("tools/call", name="slow")
    stopping = await handed_over(owner, store)
    run.answer(content=[])
    assert (await call.result())["content"] == []
    await stopping
    client.at = other
    assert await add(client, "b", meta=meta) == ["b", LOST]


@pytest.mark.parametrize("kind", [OLD, f"{NEW}/stdio"])
async def test_a_first_call_that_ran_in_no_session_leaves_nothing_to_tell(fleet, kind):
    server = keeps_carts(await fleet.spread(kind, handles="off"))
    owner, other, _ = fleet.replicas
    client = await fleet.client(NEW, at=owner, token="t")
    if kind == OLD:
        takes_tokens(server)
        await (await client.sends("tools/call", name="add")).error()
        takes_tokens(server, "t")
    else:
        await add(client, "a")
    await owner.stop()
    client.at = other
    assert await add(client, "b") == ["b"]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGSTOP")
async def test_a_notice_is_given_again_if_the_last_round_of_its_call_was_lost(fleet):
    server, owner, relay, client = await after_a_loss(fleet, NEW)
    call = await client.sends("tools/call", name="slow")
    run = await server.gets("tools/call", name="slow")
    asked = run.ask("elicitation/create", **form("Sure?"))
    [key] = (await call.result())["inputRequests"]
    client.at = relay
    retry = await call.retry({key: {"action": "decline"}})
    await soon(asked)
    relay.process.send_signal(signal.SIGSTOP)
    calls = (await owner.calls_by_client())["app"]
    run.answer(content=[])
    await until_more_calls(owner, calls)
    await relay.kill()
    await asyncio.gather(retry.post, return_exceptions=True)
    client.at = owner
    await until_told(client, LOST)


@pytest.mark.parametrize("kind", [f"{NEW}/stdio", OLD])
async def test_a_first_call_that_outlasts_the_handover_and_has_no_session_is_not_told_of(fleet, store, kind):
    server = keeps_carts(await fleet.serves(kind, handles="off", drain_timeout=20))
    server.issues_ids = False
    owner, other = await fleet.add(), await fleet.add()
    client = await fleet.client(NEW, at=owner, token="t")
    call = await client.sends("tools/call", name="slow")
    run = await server.gets("tools/call", name="slow")
    stopping = await handed_over(owner, store)
    run.answer(content=[])
    await call.result()
    await stopping
    client.at = other
    assert await add(client, "b") == ["b"]


async def test_a_first_call_that_outlasts_the_servers_acceptance_is_told_of(fleet, monkeypatch):
    server = keeps_carts(await fleet.spread(OLD, handles="off"))
    monkeypatch.setattr("bridge.upstream.http.endpoint.Endpoint.accepted", lambda *_: False)
    owner, other, _ = fleet.replicas
    client = await fleet.client(NEW, at=owner, token="t")
    await add(client, "a")
    await owner.stop()
    client.at = other
    assert await add(client, "b") == ["b", LOST]
    assert len(server.sessions) == 2


async def handed_over(replica, store):
    """Begin to stop a replica, and return that task once its callers are free for another."""
    stopping = asyncio.create_task(replica.stop())

    async def has_no_callers():
        groups = [key for key in await store.keys("callers") if key[-5:-4] == b":"]
        return not any([await store.run("HGET", key, "owner") for key in groups])

    await until(has_no_callers)
    return stopping


@pytest.mark.parametrize("status", [400, 404, 503])
async def test_a_first_call_whose_handshake_failed_leaves_nothing_to_tell(fleet, status):
    server = keeps_carts(await fleet.spread(OLD, handles="off"))
    owner, other, _ = fleet.replicas
    await add(await fleet.client(NEW, at=owner, token="another"), "z")
    client = await fleet.client(NEW, at=owner, token="t")
    usual = server.intercept
    server.intercept = plain(status)
    await (await client.sends("tools/call", name="add")).error()
    server.intercept = usual
    await owner.stop()
    client.at = other
    assert await add(client, "b") == ["b"]


async def test_a_client_that_closes_its_stream_on_reading_a_large_result_is_told_once(fleet):
    server = keeps_carts(await fleet.serves(OLD))
    client = await fleet.client(OLD, at=await fleet.launch(), token="t")
    client.at = await fleet.launch()
    await add(client, "a")

    async def read_only_the_result():
        async with client.post(client.request("tools/call", name="large", _meta={"progressToken": 1})) as response:
            tail = b""
            while not tail.endswith(b"\n\n") or STATE_LOST.encode() not in tail:
                tail = tail[-512:] + await response.content.readany()
            response.close()

    for _ in range(4):
        server.by_id.clear()
        reading = asyncio.create_task(read_only_the_result())
        run = await server.gets("tools/call", name="large")
        run.progress(1)
        run.answer(content=[text("x" * 1_100_000)])
        await soon(reading)
        await client.calls("ping")
        assert await add(client, "b") == ["b"]
