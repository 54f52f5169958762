"""The usual mistakes each get one line that names the cause and the fix."""

import os
import socket
import subprocess

import pytest

from bridge import __version__
from tests.kit.stage import BRIDGE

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
        (["serve", "--public-url", "https://mcp.example", "--", "server"], "--isolation"),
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
