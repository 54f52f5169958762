"""Which session makes room at a limit, and how a client hears that its state is lost."""

import pytest

from bridge.protocol.raw import encode, fields
from bridge.proxy.notices import HOW_TO_KEEP, STATE_LOST, add_notice, tells_of_loss
from bridge.proxy.to_legacy import pending_notices
from tests.kit.words import NEW, OLD, R3, text, until
from tests.proxy.to_legacy.carts import add, is_refused, keeps_carts, opened, takes_tokens, until_told
from tests.proxy.to_legacy.support import PROXIED, ROOTS, YES, ended, finish, questions, start, suspend

CHILD = f"{OLD}/stdio"
LOST = f"[MCP bridge] {STATE_LOST}"


@pytest.fixture
def shop(connect):
    async def shop(client=NEW, server=OLD, **options):
        client, server = await connect(client, server, **options)
        return client, keeps_carts(server)

    return shop


def thread(id):
    return {"threadId": id}


@pytest.mark.parametrize("kind", [NEW, OLD, "2024-11-05/sse", f"{NEW}/stdio"])
async def test_the_first_result_after_a_crash_says_so(shop, kind):
    client, server = await shop(kind, CHILD)
    await add(client, "a")
    call, run = await start(client, server, "crash")
    run.session.kill()
    await call.error()
    await client.calls("tools/list")
    assert [await add(client, item) for item in "bc"] == [["b", LOST], ["bc"]]


@pytest.mark.parametrize("kind", [NEW, OLD])
@pytest.mark.parametrize(("before", "then"), [("a", ["b", LOST]), ("", ["b"])])
async def test_a_forgotten_session_is_told_of_if_a_tool_had_run_in_it(shop, kind, before, then):
    client, server = await shop(kind)
    await (add(client, before) if before else client.calls("tools/list"))
    server.by_id.clear()
    assert await add(client, "b") == then


@pytest.mark.parametrize("kind", [NEW, OLD])
async def test_a_migration_is_told_of_once(shop, kind):
    client, server = await shop(kind)
    await add(client, "a")
    await server.restart(NEW)
    await client.calls("tools/list")
    assert [await add(client, item) for item in "bc"] == [["b", LOST], ["c"]]


async def test_a_modern_child_has_no_state_to_lose(shop):
    client, server = await shop(OLD, f"{NEW}/stdio")
    await add(client, "a")
    await server.restart()
    await client.calls("tools/list")
    assert await add(client, "b") == ["b"]


async def test_an_expiry_is_told_to_its_conversation_alone(shop):
    client, server = await shop(idle_timeout=0.2)
    await add(client, "a", meta=thread("1"))
    await ended(server.sessions[0])
    assert await add(client, "b", meta=thread("2")) == ["b"]
    assert await add(client, "c", meta=thread("1")) == ["c", LOST]


async def test_a_loss_is_told_to_its_project_alone(shop, logged):
    async def add_in(folder, item):
        call = await client.sends("tools/call", name="add", arguments={"item": item})
        [key] = await questions(call)
        retry = await call.retry({key: {"roots": [{"uri": f"file:///{folder}"}]}})
        return [block["text"] for block in (await retry.result())["content"]]

    client, server = await shop(server=CHILD, capabilities={"roots": {}})
    server.on["notifications/initialized"] = lambda note: note.ask(ROOTS)
    await add_in("one", "a")
    await add_in("two", "b")
    server.sessions[0].kill()
    await until(lambda: any(entry["event"] == "the server process ended" for entry in logged))
    assert (await add_in("two", "c"), await add_in("one", "d")) == (["bc"], ["d", LOST])


@pytest.mark.parametrize(("isolation", "notices"), [("single", [LOST]), ("pool", [])])
async def test_each_client_of_a_shared_session_is_told_unless_it_keeps_nothing(shop, stage, isolation, notices):
    first, server = await shop(isolation=isolation)
    second = await stage.client(NEW, name="another")
    for client in (first, second):
        await add(client, "a")
    server.by_id.clear()
    assert [(await add(client, "b"))[1:] for client in (first, second)] == [notices] * 2


async def test_where_handles_are_offered_the_notice_says_how_to_keep_state(shop):
    client, server = await shop(handles="on")
    await add(client, "a")
    await add(client, "a", handle := await opened(client))
    server.by_id.clear()
    assert (await add(client, "b"), await add(client, "c", handle)) == (["b", f"{LOST} {HOW_TO_KEEP}"], ["c", LOST])


async def test_a_call_whose_session_ends_with_it_is_not_told_without_handles(shop):
    client, _ = await shop(headers=PROXIED, handles="off")
    assert await add(client, "a") == ["a"]


def test_the_notices_that_wait_are_bounded(monkeypatch):
    monkeypatch.setattr(pending_notices, "_MAX_CLIENTS", 2)
    notices = pending_notices.PendingNotices()
    for recipient in range(3):
        notices.add(recipient, None, "lost")
    assert [notices.take(recipient, None) for recipient in (0, 1, 2, 2)] == [None, "lost", "lost", None]
    assert not notices.waiting


async def test_unused_sessions_make_room_first_and_then_the_oldest_of_the_caller_who_holds_most(shop, stage):
    ann, server = await shop(token="ann", max_sessions=4)
    bob, cat, dan, eve = [await stage.client(NEW, token=token) for token in ("bob", "cat", "dan", "eve")]
    await add(ann, "a")
    await add(bob, "b", meta=thread("1"))
    await add(bob, "c", meta=thread("2"))
    await add(bob, "d", meta=thread("1"))
    await cat.calls("tools/list")
    anns, bobs_first, bobs_second, cats = server.sessions
    await add(dan, "e")
    await ended(cats)
    await add(eve, "f")
    await ended(bobs_second)
    assert not (anns.ended.is_set() or bobs_first.ended.is_set())
    assert await add(bob, "g", meta=thread("2")) == ["g", LOST]


async def test_at_its_own_limit_a_caller_gives_up_its_own_session(shop, stage):
    ann, _ = await shop(token="ann", max_sessions_per_caller=1, handles="on")
    await add(ann, "a")
    bob = await stage.client(NEW, token="bob")
    await add(bob, "b", handle := await opened(bob))
    await opened(bob)
    assert await is_refused(bob, handle)
    assert await add(ann, "c") == ["ac"]


async def test_nothing_is_evicted_for_a_credential_that_the_server_refuses(shop, stage):
    ann, server = await shop(token="ann", max_sessions=1)
    takes_tokens(server, "ann")
    await add(ann, "a")
    await (call := await (await stage.client(NEW, token="forged")).sends("tools/list")).error()
    assert call.status == 401
    assert await add(ann, "b") == ["ab"]


async def test_a_session_with_an_open_or_suspended_call_is_not_evicted(shop, stage):
    async def is_turned_away():
        call = await bob.sends("tools/list")
        return "--max-sessions" in (await call.error())["message"] and call.status == 503

    ann, server = await shop(token="ann", max_sessions=1)
    bob = await stage.client(NEW, token="bob")
    call, run, asked, key = await suspend(ann, server)
    assert await is_turned_away()
    retry = await call.retry({key: YES})
    await asked
    assert await is_turned_away()
    await finish(retry, run)
    assert await add(bob, "b") == ["b"]


async def test_a_notice_is_given_again_if_a_legacy_client_had_hung_up_on_its_result(shop):
    client, server = await shop(R3)
    await add(client, "a")
    server.by_id.clear()
    call, run = await start(client, server, "slow")
    await call.drop()
    await client.calls("ping")  # so the bridge has seen the connection close
    run.answer(content=[])
    await client.calls("ping")
    await until_told(client, LOST)
    assert await add(client, "b") == ["b"]


async def broken_stream_with_a_notice(client, server):
    await add(client, "a")
    server.by_id.clear()
    call = await client.sends("tools/call", name="slow", _meta={"progressToken": 1})
    run = await server.gets("tools/call", name="slow")
    run.progress(1)
    await client.gets("notifications/progress")
    await call.drop()
    await client.calls("ping")
    run.answer(content=[])
    await client.calls("ping")
    return call


@pytest.mark.parametrize("resumes", [False, True])
async def test_a_notice_on_a_broken_stream_is_given_again_unless_the_client_resumes_that(shop, resumes):
    client, server = await shop(OLD)
    call = await broken_stream_with_a_notice(client, server)
    if resumes:
        await client.listens(call.last_event_id, call)
        assert (await call.result())["content"] == [text(LOST)]
    assert [await add(client, item) for item in "bc"] == [["b"] if resumes else ["b", LOST], ["bc"]]


def test_a_result_that_only_quotes_the_notice_is_not_taken_for_one():
    result = fields(content=[text(f"log: {LOST}")])
    assert not tells_of_loss(encode(result))
    add_notice(result, STATE_LOST)
    assert tells_of_loss(encode(result))


async def test_resuming_an_old_stream_leaves_the_notice_of_a_later_loss_due(shop):
    client, server = await shop(OLD)
    call = await broken_stream_with_a_notice(client, server)
    assert [await add(client, item) for item in "bc"] == [["b", LOST], ["bc"]]
    server.by_id.clear()
    await client.calls("tools/list")
    await client.listens(call.last_event_id, call)
    await call.result()
    assert await add(client, "d") == ["d", LOST]
