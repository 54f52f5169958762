"""The event loop, the signals that stop it, and settings that hold for the whole process."""

import asyncio
import gc
import importlib
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from bridge.config import MIB

T = TypeVar("T")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CERTIFICATES = "SSL_CERT_FILE"


def run(main: Callable[[asyncio.Event], Coroutine[Any, Any, int]]) -> int:
    """Run `main`, whose event is set when the bridge is asked to stop. A second Ctrl-C ends the process at once."""

    async def supervised() -> int:
        stop = asyncio.Event()
        _watch_signals(stop)
        return await main(stop)

    _fill_standard_streams()
    _allow_more_files()
    _tune_memory()
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        return runner.run(supervised())


async def until_stopped(work: Awaitable[T], stop: asyncio.Event) -> T:
    """Raises `CancelledError` if `stop` is set first."""
    working, stopping = asyncio.ensure_future(work), asyncio.create_task(stop.wait())
    stopping.add_done_callback(lambda _: working.cancel())
    try:
        return await working
    finally:
        stopping.cancel()


def load_aiohttp() -> None:
    """Call this before anything else imports it, and before any thread reads the environment.

    On import it reads the system's certificates twice, which is a sixth of a start. The bridge brings its own TLS
    context to the connections that need one, so aiohttp is shown an empty file.
    """
    given = os.environ.get(_CERTIFICATES)
    os.environ[_CERTIFICATES] = os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        if given is None:
            del os.environ[_CERTIFICATES]
        else:
            os.environ[_CERTIFICATES] = given


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform != "win32":
        with suppress(ImportError):
            import uvloop

            return uvloop.new_event_loop()
    return asyncio.new_event_loop()


def _watch_signals(stop: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    def received(number: int) -> None:
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # works even if the loop is stuck
        stop.set()

    if sys.platform == "win32":

        def pass_on(number: int, frame: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(received, number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK):
            signal.signal(number, pass_on)
    else:
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, received, number)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(signal.SIGHUP, stop.set)


def _fill_standard_streams() -> None:
    """If one is closed, a socket would get its number, and with it the log."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def _allow_more_files() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # Not without end: children inherit it, and some close every possible file. macOS may refuse all but the last.
        for wanted in (131_072, 24_576, 10_240):
            if 0 <= soft < wanted:
                with suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
                    return


def most_files() -> int:
    """How many files and sockets this process may have open."""
    if sys.platform != "win32":
        import resource

        if (soft := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) >= 0:
            return soft
    return sys.maxsize


def _tune_memory() -> None:
    # What is imported stays, and nearly all else is freed by its reference count.
    gc.freeze()
    gc.enable()
    gc.set_threshold(20_000, 1, 1)  # an ended session is a cycle, and so old that only a full pass finds it
    if sys.platform == "linux":
        with suppress(ImportError, AttributeError, OSError):  # not every C library has it
            import ctypes

            # glibc would map a large buffer afresh each time, and fault in every page of it.
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, 8 * MIB)
            mallopt(_M_TRIM_THRESHOLD, 32 * MIB)
