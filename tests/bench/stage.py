"""A server, a proxy in front of it and clients, all on loopback, and what the proxy has used so far."""

import asyncio
import os
import re
import signal
import socket
import sys
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import aiohttp
import psutil
from yarl import URL

from tests.bench.client import HttpClient, SseClient, StdioClient
from tests.bench.install import ROOT
from tests.bench.proxies import Route
from tests.bench.serve import LONGEST

MB = 2**20
SERVER = "tests.bench.serve"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Stage(AsyncExitStack):
    """With no `proxy`, the clients are of the server's own era and reach it directly."""

    def __init__(self, proxy, route, *, flags=(), server=(), capabilities=None, headers=None):
        super().__init__()
        route = Route.named(route)
        self._route = route if proxy else Route(*route[2:], *route[2:])
        self._proxy, self._flags, self._server_flags = proxy, flags, server
        self._capabilities, self._headers = capabilities or {}, headers or {}
        self._background = []
        self._process = None
        self.watchers = []

    async def __aenter__(self):
        try:
            await self._set_up()
            self.client = await self.connect()
        except BaseException:
            await self.__aexit__(*sys.exc_info())
            raise
        return self

    async def _set_up(self):
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.push(self._show_log)
        self._command = [sys.executable, "-m", SERVER, self._route.server_revision, *self._server_flags]
        target = self._command
        if self._route.server_transport != "stdio":
            port = free_port()
            await self.listening([*self._command, "--port", port], port)
            target = [self._url]
        if self._proxy:
            port = 0 if self._route.client_transport == "stdio" else free_port()
            self._command = self._proxy(self._route, port, target, *self._flags)
            if port:
                self._process = await self.listening(self._command, port)
        self._http = await self.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
                timeout=aiohttp.ClientTimeout(),
                read_bufsize=LONGEST,
            )
        )
        self.callback(lambda: [task.cancel() for task in self._background])

    def _show_log(self, kind, error, traceback):
        if isinstance(error, Exception):
            error.add_note(f"The log of {self._command[:3]}:\n{(self._folder / 'log').read_text()[-1500:]}")

    async def launch(self, command):
        homes = dict.fromkeys(("XDG_STATE_HOME", "MCP_REMOTE_CONFIG_DIR", "FASTMCP_HOME"), str(self._folder))
        with (self._folder / "log").open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *map(str, command),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                limit=LONGEST,
                cwd=ROOT,
                env=os.environ | homes | {"FASTMCP_CHECK_FOR_UPDATES": "off"},
                start_new_session=True,
            )
        self.push_async_callback(_end, process)
        return process

    async def listening(self, command, port):
        process = await self.launch(command)
        while True:
            assert process.returncode is None, f"{command} exited"
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                self._url = URL(f"http://127.0.0.1:{port}/mcp")
                return process
            await asyncio.sleep(0.02)

    async def connect(self):
        """One more client. On stdio it launches a proxy of its own."""
        kind = {"stdio": StdioClient, "HTTP": HttpClient, "SSE": SseClient}[self._route.client_transport]
        client = kind(self._route.client_revision, self._spawn, self._capabilities)
        if kind is not StdioClient:
            return await client.attach(self._http, self._url, self._headers).open()
        self._process = await self.launch(self._command)
        return await client.attach(self._process).open()

    def _spawn(self, work):
        self._background.append(asyncio.create_task(work))

    def _pids(self):
        """The proxy and its helpers, without the server."""
        if self._proxy is None:
            return []
        children = psutil.Process(self._process.pid).children()
        return [self._process.pid, *(child.pid for child in children if SERVER not in child.cmdline())]

    def cpu_seconds(self):
        # This is Linux's number for a process's CPU clock. The times in /proc move in steps of 10 ms.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self._pids())

    def resident_mb(self):
        return self._memory("VmRSS")

    def peak_mb(self):
        return self._memory("VmHWM")

    def _memory(self, key):
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self._pids())
        return sum(int(re.search(rf"{key}:\s*(\d+)", status)[1]) for status in statuses) * 1024 / MB


async def _end(process):
    process.stdin.close()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
