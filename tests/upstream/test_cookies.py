"""The cookies that the bridge keeps for a caller never join two clients that keep their own."""

import itertools

import pytest
from aiohttp import ClientSession, CookieJar, web

from tests.kit.words import NEW, OLD, until

RESULTS = {
    "server/discover": {"supportedVersions": [NEW], "capabilities": {"tools": {"listChanged": True}}},
    "tools/call": {"content": []},
}


def sets_cookies(server, set_at):
    """Each request of this method that brings no cookie gets a new one."""
    numbers = itertools.count()

    async def set_cookie(request, body):
        if body["method"] != set_at or "Cookie" in request.headers:
            return None
        result = RESULTS[set_at] | {"resultType": "complete"}
        cookie = {"Set-Cookie": f"cart={next(numbers)}; Path=/"}
        return web.json_response({"jsonrpc": "2.0", "id": body["id"], "result": result}, headers=cookie)

    server.intercept = set_cookie
    server.echoes()


async def with_a_jar(stage, kind):
    client = await stage.client(kind, handshake=False)
    await client.http.close()
    client.http = ClientSession(cookie_jar=CookieJar(unsafe=True))
    if kind == NEW:
        await client.calls("server/discover")
    else:
        await (await client.initializes()).result()
    return client


@pytest.mark.parametrize("kind", [NEW, OLD])
@pytest.mark.parametrize(("set_at", "order"), [("server/discover", "abbab"), ("tools/call", "aabab")])
async def test_two_clients_that_keep_a_modern_servers_cookies_stay_two(stage, kind, set_at, order):
    stage.bridge(server := await stage.server(NEW))
    sets_cookies(server, set_at)
    clients = {name: await with_a_jar(stage, kind) for name in "ab"}
    seen = {"a": set(), "b": set()}
    for name in order:
        await clients[name].calls("tools/call", name="echo")
        seen[name].update(server.requests[-1].headers.getall("Cookie", ()))
    assert len(seen["a"]) == len(seen["b"]) == 1
    assert seen["a"] != seen["b"]


@pytest.mark.parametrize("keeps_cookies", [False, True])
async def test_the_listen_for_a_legacy_client_has_the_cookie_of_its_calls(stage, keeps_cookies):
    stage.bridge(server := await stage.server(NEW, {"tools": {"listChanged": True}}))
    sets_cookies(server, "server/discover")
    client = await (with_a_jar(stage, OLD) if keeps_cookies else stage.client(OLD))
    await client.calls("tools/call", name="echo")
    await until(lambda: server.got("subscriptions/listen"))
    [listen], [call] = server.got("subscriptions/listen"), server.got("tools/call")
    assert listen.headers["Cookie"] == call.headers["Cookie"] == "cart=0"
