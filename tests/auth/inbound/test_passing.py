"""A client's query and headers reach an HTTP server, and the server's own headers come back."""

import itertools
import json

import pytest
from aiohttp import ClientSession, web
from multidict import CIMultiDict
from yarl import URL

from bridge.observability.masking import Mask
from bridge.observability.trace import tracer
from bridge.settings import ListenerSettings, ServerSettings
from tests.auth.inbound.support import ALICE, KEYS, served
from tests.kit.client import Client
from tests.kit.stage import listening
from tests.kit.transports import Reply
from tests.kit.words import NEW, OLD, R1, form, message, until
from tests.upstream.support import on_http, plain

SSE = f"{R1}/sse"
QUERY = "folder=x%2Fy&tags=1,2&bare&session_id=mine&tags=%7e"
OWN_KEY = ["Authorization: Bearer the-bridges-own"]
KINDS = [NEW, OLD, SSE]


@pytest.fixture
async def visit(stage):
    """Connect a client whose address has a query."""
    clients = []

    async def visit(kind, query="", path=None, handshake=True, **traits):
        revision, _, transport = kind.partition("/")
        path = path or ("/sse" if transport else "/mcp")
        target = URL(f"{(await stage.listen()).origin()}{path}?{query}", encoded=True)
        clients.append(client := Client(revision, transport or "http", target, **traits))
        return await client.connect(handshake)

    yield visit
    for client in clients:
        await client.close()


async def behind(stage, kind, offers=None, query="", **settings):
    server = await stage.server(kind, offers)
    stage.bridge(None, url=server.target["url"] + query, **settings)
    return server


def targets(server):
    return {request.raw_path for request in server.requests if request.path == server.path}


async def posted(client, headers=None, method="tools/call"):
    async with client.post(client.request(method, name="work"), headers) as response:
        return response, await response.text()


def answers_with(server, *headers, method="tools/call"):
    async def answer(request, body):
        if body.get("method") == method:
            result = {"jsonrpc": "2.0", "id": body["id"], "result": {"content": []}}
            return web.json_response(result, headers=CIMultiDict(headers))
        return None

    server.intercept = answer


@pytest.mark.parametrize("server", KINDS)
@pytest.mark.parametrize("client", KINDS)
async def test_every_request_for_a_client_has_its_query_and_headers(stage, visit, client, server):
    server = await behind(stage, server, {"tools": {"listChanged": True}})
    await served(await visit(client, QUERY, headers={"X-Workspace": "red", "User-Agent": "editor/3"}), server)
    await stage.shut_down_bridge()
    assert targets(server) == {f"{server.path}?{QUERY}"}
    assert {(each.headers.get("X-Workspace"), each.headers["User-Agent"]) for each in server.requests} == {
        ("red", "editor/3")
    }
    assert all(list(each.query) == ["id"] for each in server.requests if each.path == "/messages")


async def test_a_sessions_stream_and_its_end_have_its_query(stage, visit):
    server = await behind(stage, OLD)
    client = await visit(OLD, "a=1")
    await served(client, server)
    (await client.http.delete(client.url, headers=client.headers)).release()
    await until(lambda: {each.method for each in server.requests} == {"POST", "GET", "DELETE"})
    assert targets(server) == {"/mcp?a=1"}


async def test_the_key_that_chooses_http_sse_is_not_the_clients(stage, visit):
    server = await behind(stage, NEW)
    await served(await visit(SSE, "a=1&transport=sse", path="/mcp"), server)
    await served(await visit(OLD, "transport=sse&a=1"), server)
    assert targets(server) == {"/mcp?a=1"}


async def test_only_end_to_end_headers_pass(stage, visit):
    server = await behind(stage, NEW)
    server.echoes()
    client = await visit(NEW)
    body = client.request("tools/call", name="work")
    passing = [("X-Role", "a"), ("x-role", "b"), ("Cookie", "k=v"), ("X-Forwarded-For", "192.0.2.1"), ("X-Empty", "")]
    ending = {"Connection": "keep-alive, X-Hop", "X-Hop": "1", "Proxy-Authorization": "Basic eA==", "TE": "trailers"}
    ending |= {"Origin": "http://localhost:3000", "Sec-Fetch-Site": "cross-site", "Content-Encoding": "identity"}
    sent = CIMultiDict([*client.headers_for(body).items(), *ending.items(), ("Accept-Encoding", "odd")])
    sent.extend((name.title(), value) for name, value in passing)
    async with client.http.post(client.url, data=json.dumps(body), headers=sent) as response:
        assert response.status == 200
    seen = (await server.gets("tools/call")).headers
    assert seen.getall("X-Role") == ["a", "b"]
    assert (seen["Cookie"], seen["X-Forwarded-For"], seen["X-Empty"]) == ("k=v", "192.0.2.1", "")
    assert not [name for name in ending if name in seen]
    assert (seen["Host"], "odd" in seen["Accept-Encoding"]) == (f"127.0.0.1:{server.port}", False)


@pytest.mark.parametrize("server", KINDS)
async def test_a_configured_url_keeps_its_escapes(stage, visit, server):
    server = await behind(stage, server, query=(query := "?list=a,b&sig=p%2Fq%3d+%41"))
    await served(await visit(OLD, "more=%2F"), server)
    assert targets(server) == {f"{server.path}{query}&more=%2F"}


async def test_a_redirect_keeps_its_escapes_and_is_remembered_for_one_tenant(stage, visit):
    server = await behind(stage, NEW, query="?sig=a%2Fb")

    async def redirect(request, body):
        if request.path == "/mcp":
            home = f"/%7e{request.headers['X-Tenant']}?{request.rel_url.raw_query_string}"
            return web.Response(status=308, headers={"Location": home})
        return None

    server.intercept = redirect
    for tenant in "aba":
        before = len(server.requests)
        await served(await visit(NEW, headers={"X-Tenant": tenant}), server)
        assert server.requests[-1].raw_path == f"/%7e{tenant}?sig=a%2Fb"
    assert len(server.requests) == before + 1


@pytest.mark.parametrize(
    ("name", "divides"),
    [
        *((name, True) for name in ("X-Tenant-Id", "X-Forwarded-User", "X-Project-Id", "X-Timezone", "Cookie")),
        *((name, False) for name in ("X-Request-Id", "X-Amzn-Trace-Id", "X-Timestamp", "User-Agent", "CF-Ray", "b3")),
    ],
)
async def test_what_divides_a_modern_clients_sessions(stage, visit, name, divides):
    server = await behind(stage, OLD)
    client = await visit(NEW)
    sessions = []
    for value in "aba":
        client.headers[name] = f"v={value}"
        sessions.append((await served(client, server)).session)
    assert (sessions[0] is sessions[2], sessions[0] is not sessions[1]) == (True, divides)


async def test_the_query_divides_sessions_and_a_load_balancers_cookie_does_not(stage, visit):
    server = await behind(stage, OLD)
    first = await served(await visit(NEW, "t=a"), server)
    assert (await served(await visit(NEW, "t=a", headers={"Cookie": "AWSALB=1"}), server)).session is first.session
    assert (await served(await visit(NEW, "t=b"), server)).session is not first.session


@pytest.mark.parametrize("settings", [{}, {"forward_header": ["X-Request-Id"]}])
@pytest.mark.parametrize("server", [NEW, OLD])
async def test_a_changing_header_ends_no_legacy_session(stage, visit, server, settings):
    server = await behind(stage, server, **settings)
    client = await visit(OLD)
    for turn in "123":
        client.headers |= {"X-Request-Id": turn, "X-Turn": turn}
        assert (await served(client, server)).headers["X-Request-Id"] == turn
    assert len(server.sessions) <= 1


async def test_a_changing_header_does_not_break_a_retry(stage, visit):
    server = await behind(stage, OLD)
    client = await visit(NEW, headers={"X-Turn": "1"})
    call = await client.sends("tools/call", name="work")
    asking = (run := await server.gets("tools/call")).ask("elicitation/create", **form("Sure?"))
    (key,) = (await call.result())["inputRequests"]
    client.headers["X-Turn"] = "2"
    retry = await call.retry({key: {"action": "decline"}})
    await asking
    run.answer(content=[])
    assert (await retry.result())["content"] == []


async def test_a_public_result_is_cached_for_one_tenant(stage, visit):
    server = await behind(stage, NEW)
    server.on["tools/list"] = lambda listing: listing.answer(
        tools=[{"name": listing.headers.get("X-Tenant", "none"), "inputSchema": {"type": "object"}}],
        ttlMs=60_000,
        cacheScope="public",
    )
    ids = itertools.count()
    for tenant, query in [("a", ""), ("b", ""), ("a", "x=1"), ("a", "")]:
        client = await visit(OLD, query, headers={"X-Tenant": tenant, "X-Request-Id": str(next(ids))})
        assert (await client.calls("tools/list"))["tools"][0]["name"] == tenant
    assert len(server.got("tools/list")) == 3


async def test_a_session_id_does_not_stand_in_for_a_custom_credential(stage, visit):
    server = await behind(stage, NEW)

    async def check(request, body):
        return None if request.headers.get("X-Pass") == "good" else web.Response(status=401)

    server.intercept = check
    client = await visit(OLD, headers={"X-Pass": "good"})
    assert (await posted(client, {"X-Pass": None}, "ping"))[0].status == 401


@pytest.mark.parametrize(
    ("query", "headers"),
    [
        *((query, {}) for query in ("mode=write", "%6dode=write", "MODE[]=write", "a=1;mode=write", "mode")),
        *(("", {name: "other"}) for name in ("X-Org", "x_org")),
    ],
)
async def test_what_is_configured_cannot_be_overridden(stage, visit, query, headers):
    server = await behind(stage, NEW, query="?mode=read", header=["X-Org: ours"])
    assert (await posted(await visit(NEW, query), headers))[0].status == 400
    assert not server.requests


async def test_repeating_what_is_configured_is_no_override(stage, visit):
    server = await behind(stage, NEW, query="?mode=read", header=["X-Org: ours", "User-Agent: fleet"])
    seen = (await served(await visit(NEW, "mode=read", headers={"X-Org": "ours"}), server)).headers
    assert (targets(server), seen.getall("X-Org"), seen.getall("User-Agent")) == (
        {"/mcp?mode=read"},
        ["ours"],
        ["fleet"],
    )


@pytest.mark.parametrize("settings", [{"header": OWN_KEY}, {"api_key": KEYS}, {"forward_header": ["X-Named"]}])
async def test_only_what_is_named_passes_where_the_bridge_does_more_than_relay(stage, visit, logged, settings):
    server = await behind(stage, NEW, forward_query=["team"], **settings)
    response, text = await posted(await visit(NEW, "team=a&read_only=hush", token=ALICE))
    assert (response.status, "--forward-query" in text, "hush" in text, server.requests) == (400, True, False, [])
    client = await visit(NEW, "team=a%2Fb", token=ALICE, headers={"X-Admin": "hush", "X-Request-Id": "1"})
    answers_with(server, ("X-Quota", "9"))
    for _ in range(2):
        assert "X-Quota" not in (await posted(client))[0].headers
    assert (targets(server), "X-Admin" in server.requests[-1].headers) == ({"/mcp?team=a%2Fb"}, False)
    assert [entry["header"] for entry in logged if entry.get("see") == "--forward-header"] == ["x-admin"]
    assert "hush" not in str(logged)


@pytest.mark.parametrize("server", [NEW, OLD])
@pytest.mark.parametrize("client", [NEW, OLD])
async def test_the_servers_own_headers_come_back(stage, visit, client, server):
    owns_cookies = (client, server) != (NEW, OLD)
    server = await behind(stage, server)
    own = [("X-Quota", "9"), ("X-Quota", "8"), ("Set-Cookie", "k=v; Domain=inner.example; Path=/v1; HttpOnly")]
    ending = [("Connection", "X-Hop"), ("X-Hop", "1"), ("Access-Control-Allow-Origin", "*"), ("ETag", '"1"')]
    answers_with(server, *own, *ending)
    response, _ = await posted(await visit(client))
    assert response.headers.getall("X-Quota") == ["9", "8"]
    assert response.headers.getall("Set-Cookie", []) == ["k=v; Path=/; HttpOnly"] * owns_cookies
    assert not [name for name, _ in ending if name in response.headers]


async def test_a_refusal_brings_its_headers_once(stage, visit):
    server = await behind(stage, NEW)

    async def refuse(request, body):
        return web.Response(status=401, headers={"WWW-Authenticate": "DPoP", "DPoP-Nonce": "n"})

    server.intercept = refuse
    response, _ = await posted(await visit(NEW))
    assert (response.headers.getall("WWW-Authenticate"), response.headers.getall("DPoP-Nonce")) == (["DPoP"], ["n"])


@pytest.mark.parametrize("server", [NEW, OLD])
@pytest.mark.parametrize("client", [NEW, OLD])
@pytest.mark.parametrize("status", [401, 402, 403, 429])
async def test_a_refusal_brings_its_status_and_its_reason(stage, visit, logged, client, server, status):
    server = await behind(stage, server)
    client = await visit(client, token="a-token-to-hide")
    on_http(server, "tools/call", plain(status, "No credit for a-token-to-hide", headers={"X-Price": "3"}))
    call = await client.sends("tools/call", name="paid")
    reason = (await call.error())["data"]
    assert reason.startswith("No credit for ") and "to-hide" not in reason
    assert (call.status, call.headers["X-Price"]) == (200 if (status, client.revision) == (429, OLD) else status, "3")
    assert "No credit" not in str(logged)


@pytest.mark.parametrize("kind", [NEW, OLD])
async def test_a_cookie_goes_back_once_and_for_its_caller_alone(stage, visit, kind):
    server = await behind(stage, kind)
    answers_with(server, ("Set-Cookie", "seat=1"))
    client = await visit(kind, token="alice")

    async def sent(client, cookie=None):
        await posted(client, {"Cookie": cookie})
        calls = [each for each in server.requests if b"tools/call" in await each.read()]
        return calls[-1].headers.getall("Cookie", [])

    assert [await sent(client), await sent(client)] == [[], ["seat=1"]]
    assert await sent(client, "seat=1; theme=dark") == ["seat=1; theme=dark"]
    assert await sent(client, "seat=2") == ["seat=2"]
    assert await sent(await visit(kind, token="bob")) == []


async def test_a_cookie_is_confined_to_its_server(stage):
    answers_with(server := await stage.server(NEW), ("Set-Cookie", "k=v; path=/"))
    async with (
        listening(ListenerSettings(port=0), ServerSettings(name="notes", **server.target)) as address,
        ClientSession() as http,
    ):
        client = Client(NEW, "http", address.origin() / "servers/notes/mcp")
        client.http = http
        assert (await posted(client))[0].headers["Set-Cookie"] == "k=v; path=/servers/notes"


@pytest.mark.parametrize("settings", [{}, {"header": OWN_KEY}])
async def test_the_mcp_headers_of_an_unknown_method_pass(stage, visit, settings):
    server = await behind(stage, NEW, **settings)
    server.on["weather/follow"] = lambda request: request.answer()
    await posted(await visit(NEW), {"Mcp-Name": "work", "Mcp-Topic": "rain"}, "weather/follow")
    seen = (await server.gets("weather/follow")).headers
    assert [seen.getall(name) for name in ("Mcp-Name", "Mcp-Topic", "Mcp-Method")] == [
        ["work"],
        ["rain"],
        ["weather/follow"],
    ]


async def test_passed_secrets_stay_out_of_the_trace(stage, visit, logged, monkeypatch):
    monkeypatch.setattr(tracer, "on", True)
    monkeypatch.setattr(tracer, "_mask", Mask(), raising=False)
    server = await behind(stage, NEW)
    server.echoes()
    client = await visit(NEW, "k=in-the-query", headers={"X-Pass": "in-a-header"})
    await client.calls("tools/call", name="work", arguments={"quote": "shown in-the-query in-a-header"})
    assert "shown" in str(logged)
    assert "in-the-query" not in str(logged)
    assert "in-a-header" not in str(logged)


async def test_a_damaged_post_address_is_refused(stage, visit):
    await behind(stage, NEW)
    client = await visit(SSE, "a=1")
    client.url = client.url.update_query(client_query="_____")
    async with client.post(message("ping", id=1)) as response:
        assert response.status == 400


async def test_the_address_in_an_endpoint_event_keeps_its_escapes(stage, visit, monkeypatch):
    send = Reply.send

    def signed(reply, payload, status=200):
        is_endpoint = isinstance(payload, bytes) and b"/messages?" in payload
        send(reply, payload.replace(b"?", b"?sig=a%2Fb%7e&") if is_endpoint else payload, status)

    monkeypatch.setattr(Reply, "send", signed)
    server = await behind(stage, SSE)
    await served(await visit(OLD), server)
    assert server.requests[-1].raw_path.startswith("/messages?sig=a%2Fb%7e&id=")


async def test_each_tenant_has_its_own_listen_stream(stage, visit):
    server = await behind(stage, NEW, {"tools": {"listChanged": True}})
    for tenant in "aab":
        await visit(OLD, headers={"X-Tenant": tenant})
    await until(lambda: len(server.got("subscriptions/listen")) >= 2)
    assert [each.headers["X-Tenant"] for each in server.got("subscriptions/listen")] == ["a", "b"]
