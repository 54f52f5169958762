"""The usual mistakes each get one line that names the cause and the fix."""

import asyncio
import os
import re
import socket
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web

from bridge import __version__
from bridge.cli.options import GROUPS, flag
from tests.config.support import logged
from tests.kit.client import Client
from tests.kit.programs import PIPE, address_of, running
from tests.kit.stage import BRIDGE
from tests.kit.words import NEW, OLD

URL = "http://127.0.0.1:1/mcp"


def run(*words, **variables):
    return subprocess.run(
        [*BRIDGE, *words], capture_output=True, text=True, env=os.environ | variables, stdin=subprocess.DEVNULL
    )


def test_version():
    assert run("--version").stdout == f"mcp-compat-bridge {__version__}\n"


def test_help_shows_examples_and_defaults():
    shown = " ".join(run("serve", "--help").stdout.split())
    assert "serve --port 8080 -- npx some-server" in shown
    assert "(default: 8080)" in shown


def test_help_is_short_and_leads_to_every_option():
    brief, whole = (run("serve", word).stdout for word in ("--help", "--help-all"))
    assert len(brief.splitlines()) < 50
    assert "--help-all" in brief
    assert {flag(name) for names in GROUPS.values() for name in names} <= set(re.findall(r"--[\w-]+", whole))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["serve"], "name one server"),
        (["stdio", URL, "--", "server"], "name one server"),
        (["stdio", "npx", "some-server"], "a command goes after --"),
        (["stdio", "ftp://127.0.0.1/mcp"], "starts with http:// or https://"),
        (["serve", "--port", "many", URL], "--port: Input should be a valid integer"),
        (["serve", "--isolation", "none", URL], "'caller', 'single' or 'pool'"),
        (["serve", URL, "--tokken=s3cret"], "unknown option --tokken"),
        (["serve", "-host", "127.0.0.1", URL], "unknown option -host. Did you mean --host?"),
        (["stdio", "-env=A=s3cret", "--", "server"], "unknown option -env. Did you mean --env?"),
        (["serve", "--transport", "sse", URL], "unknown option --transport. See --help-all"),
        (["stdio", URL, "--header", "Authorization:", "Bearer", "s3cret"], "needs quotes"),
        (["stdio", "--", URL + "?key=s3cret"], "a URL is no command"),
        (["serve", "--allow-origin", "app.example", URL], "--allow-origin: write a whole origin"),
        (["serve", "--allow-origin", "https://*.app.example", URL], "--allow-origin: write a whole origin"),
        (["serve", "--allow-host", "https://mcp.example", URL], "--allow-host: write a whole name"),
        (["serve", "--allow-host", "*.mcp.example", URL], "--allow-host: write a whole name"),
        (["serve", "--port=1", URL], "the server's URL is the bridge's own, on port 1"),
        (["serve", "--port=1", "--host=127.0.0.1", "http://localhost:1/sse"], "Give the bridge another --port"),
        (["serve", "--public-url", "https://mcp.example", "--", "server"], "--isolation"),
        (["serve", "--public-url", "https://mcp.example", "-H", "Authorization: s3cret", URL], "Give --api-key"),
        (["serve", "--public-url", "https://mcp.example", "-H", "X-Auth-Token: s3cret", URL], "Give --api-key"),
        (["serve", "--public-url", "https://mcp.example", URL + "?key=s3cret"], "Give --api-key"),
    ],
)
def test_a_mistake_gets_one_line(words, said):
    ended = run(*words)
    [line] = ended.stderr.splitlines()
    assert (ended.returncode, ended.stdout) == (2, "")
    assert said in line
    assert "s3cret" not in line


def test_a_bad_variable_is_named():
    assert "MCP_BRIDGE_MAX_ROUNDS" in run("stdio", URL, MCP_BRIDGE_MAX_ROUNDS="0").stderr


def test_a_flag_outranks_its_variable():
    assert run("stdio", "--max-rounds=3", URL, MCP_BRIDGE_MAX_ROUNDS="0").returncode == 0


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = run("serve", "--port", port := str(taken.getsockname()[1]), URL)
    assert ended.returncode == 2
    assert f"port {port}: Address already in use. Choose another --port" in ended.stderr


@pytest.fixture
def down():
    """The address of a port that is taken, where nothing listens."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{port.getsockname()[1]}/mcp"


@pytest.mark.parametrize(
    ("words", "fix"),
    [(["{down}"], "Check that the server is running"), (["--", "no-such-program"], "Give its full path")],
)
async def test_serve_warns_of_an_absent_server_before_any_client_comes(down, words, fix):
    words = [word.format(down=down) for word in words]
    async with running(*BRIDGE, "serve", "--port=0", *words, stderr=PIPE) as bridge:
        assert fix in (await logged(bridge, "the server is not there yet"))["reason"]


@pytest.fixture
async def site(aiohttp_raw_server):
    """Answers each request with a page, and the status that its path names. /rest and /drop do otherwise."""

    async def page(request):
        if request.path == "/drop":
            request.transport.close()
        if request.path in ("/rest", "/drop"):
            return web.json_response({"hello": "world"})
        return web.Response(status=int(request.path[1:]), text="<p>Hello</p>", content_type="text/html")

    return (await aiohttp_raw_server(page)).make_url("")


@pytest.mark.parametrize("mode", ["serve", "stdio"])
@pytest.mark.parametrize(
    ("words", "cause", "fix"),
    [
        (["{down}"], "Connection refused", "Check that the server is running"),
        (["{site}/404"], "HTTP 404", "ends in /mcp or /sse"),
        (["{site}/200"], "text/html", "ends in /mcp or /sse"),
        (["{site}/501"], "HTTP 501", "ends in /mcp or /sse"),
        (["{site}/rest"], "application/json", "ends in /mcp or /sse"),
        (["{site}/502"], "HTTP 502", "Look at its log"),
        (["{site}/drop"], "broke", "Check the port"),
        (["{site}/401", "-H", "Authorization: Bearer s3cret"], "refused the configured key", "may have expired"),
        (["--", "no-such-program"], "the command was not found", "Give its full path"),
        (["--", sys.executable, "-ISc", "raise SystemExit(3)"], "exited with code 3", "Run the command by itself"),
    ],
)
async def test_the_client_and_the_log_are_told_the_cause_and_the_fix(site, down, mode, words, cause, fix):
    words, environment = [word.format(site=site, down=down) for word in words], os.environ | {"MCP_BRIDGE_PORT": "0"}
    async with running(*BRIDGE, mode, *words, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment) as bridge:
        way = ("stdio", bridge) if mode == "stdio" else ("http", await address_of(bridge))
        client = await Client(NEW, *way).connect()
        told = (await (await client.sends("tools/list")).error())["message"]
        await client.close()
        entry = await logged(bridge, "no answer from the server")
    for line in (told, entry["reason"]):
        assert cause in line
        assert fix in line


@pytest.mark.parametrize(("status", "key"), [(401, "X-API-Key: s3cret"), (403, "Authorization: Bearer s3cret")])
async def test_a_refusal_with_no_challenge_is_put_down_to_the_configured_key(site, status, key):
    async with running(*BRIDGE, "serve", "--port=0", "-H", key, f"{site}/{status}", stderr=PIPE) as bridge:
        client = await Client(NEW, "http", await address_of(bridge)).connect()
        told = (await (await client.sends("tools/list")).error())["message"]
        await client.close()
        entry = await logged(bridge, "the server refused the configured key")
    assert told == entry["reason"]
    assert f"HTTP {status}" in told
    assert "may be wrong or expired" in told


async def test_a_proxy_that_shows_only_by_its_http_version_is_not_the_local_user(stage):
    stage.bridge(await stage.server(OLD))
    for version, status in ((aiohttp.HttpVersion11, 200), (aiohttp.HttpVersion10, 404)):
        async with aiohttp.ClientSession(version=version) as http, http.get(await stage.listen() / "status") as page:
            assert page.status == status


@pytest.mark.parametrize(("path", "fix"), [("/drop", "Check the port"), ("/wrong", "Check its path")])
async def test_login_at_a_wrong_address_names_the_fix(aiohttp_raw_server, tmp_path, path, fix):
    async def nothing(request):
        if request.path == "/drop":
            request.transport.close()
        return web.Response(status=404)

    url = (await aiohttp_raw_server(nothing)).make_url(path)
    ended = await asyncio.to_thread(run, "login", str(url), XDG_STATE_HOME=str(tmp_path))
    [line] = ended.stderr.splitlines()
    assert ended.returncode == 1
    assert fix in line
