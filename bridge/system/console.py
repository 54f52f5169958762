"""The bridge's own stdin and stdout."""

import asyncio
import os
import queue
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from bridge.config import MIB
from bridge.system.descriptors import CHUNK, read_some, reader_has_gone, widen, write_all
from bridge.timers import wait_at_most

PAUSE_ABOVE, RESUME_BELOW = 32 * MIB, 16 * MIB
_MOST_PIECES = 1024  # that one system call takes
_CHECK_EVERY = 0.25  # seconds between looks at an idle stdout
_PATIENCE, _ROUNDS = 2.0, 5  # at the end, the reader gets this many spells of seconds, while each brings progress


class Console:
    """Takes both streams for itself: afterwards a stray `print`, or a browser that we start, reaches only stderr."""

    def __init__(
        self, on_input: Callable[[bytes], None], on_end: Callable[[], None], on_broken: Callable[[], None]
    ) -> None:
        """`on_end`: stdin ended. `on_broken`: nobody reads stdout any more. Each runs at most once, from the loop."""
        self._on_broken = on_broken
        self._paused = self._closed = self._broken = False
        self._flushed = asyncio.Event()
        self.on_flushed: Callable[[], None] | None = None
        """Runs once, when the reader next has all that was written."""
        source, sink = _take_streams()
        self._were_blocking = [fd for fd in (source, sink) if _pollable(fd) and _change_blocking(fd, False)]
        self._reader = (_LoopReader if _pollable(source) else _ThreadReader)(source, on_input, on_end)
        self._writer = (_LoopWriter if _pollable(sink) else _ThreadWriter)(sink, self._progressed, self._failed)
        self._reader.resume()

    def write(self, *pieces: bytes) -> None:
        if self._closed or self._broken:
            return
        for piece in pieces:
            self._writer.write(piece)
        if self._writer.backlog > PAUSE_ABOVE and not self._paused:
            self._paused = True
            self._reader.pause()

    @property
    def backlog(self) -> int:
        """Bytes that were written, and that the system has not yet taken."""
        return 0 if self._broken else self._writer.backlog

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._reader.pause()
        try:
            for _ in range(_ROUNDS):
                if before := self.backlog:
                    self._flushed.clear()
                    await wait_at_most(_PATIENCE, self._flushed.wait())
                if self.backlog == before:
                    break
        finally:
            for fd in self._were_blocking:  # the next program in a shell pipeline shares the flag
                _change_blocking(fd, True)
            self._writer.close()

    def _progressed(self) -> None:
        if not self.backlog:
            self._flushed.set()
            if self.on_flushed and not self._broken:
                asyncio.get_running_loop().call_soon(self.on_flushed)
                self.on_flushed = None
        if self._paused and not self._closed and self.backlog < RESUME_BELOW:
            self._paused = False
            self._reader.resume()

    def _failed(self) -> None:
        if not self._broken:
            self._broken = True
            self._progressed()
            if not self._closed:
                asyncio.get_running_loop().call_soon(self._on_broken)


def _take_streams() -> tuple[int, int]:
    source, sink, nothing = os.dup(0), os.dup(1), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    os.close(nothing)
    if sys.platform == "win32":
        import msvcrt

        msvcrt.setmode(source, os.O_BINARY)
        msvcrt.setmode(sink, os.O_BINARY)
    return source, sink


def _pollable(fd: int) -> bool:
    return sys.platform != "win32" and stat.S_IFMT(os.fstat(fd).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)


def _change_blocking(fd: int, blocking: bool) -> bool:
    """Whether that was a change."""
    if sys.platform != "win32" and os.get_blocking(fd) != blocking:
        os.set_blocking(fd, blocking)
        return True
    return False


# Not asyncio's pipe transports: the writing one takes any input on its socket for a hang-up.


class _LoopReader:
    def __init__(self, fd: int, on_input: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self._fd, self._on_input, self._on_end = fd, on_input, on_end
        self._loop, self._ended = asyncio.get_running_loop(), False
        widen(fd)

    def pause(self) -> None:
        self._loop.remove_reader(self._fd)

    def resume(self) -> None:
        if not self._ended:
            self._loop.add_reader(self._fd, self._read)

    def _read(self) -> None:
        try:
            data = os.read(self._fd, CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._on_input(data)
        else:
            self._ended = True
            self.pause()
            self._on_end()


class _LoopWriter:
    """What is written in one turn of the loop leaves in one system call, and uncopied."""

    def __init__(self, fd: int, on_progress: Callable[[], None], on_failure: Callable[[], None]) -> None:
        self._fd, self._on_progress, self._on_failure = fd, on_progress, on_failure
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[bytes | memoryview] = deque()
        self._watching = False
        self._timer = self._loop.call_later(_CHECK_EVERY, self._check)
        self.backlog = 0
        widen(fd)

    def write(self, data: bytes) -> None:
        if not self._waiting:
            self._loop.call_soon(self._flush)
        self._waiting.append(data)
        self.backlog += len(data)

    def close(self) -> None:
        self._halt()
        os.close(self._fd)

    def _flush(self) -> None:
        if not (waiting := self._waiting):
            return
        try:
            taken = os.writev(self._fd, list(islice(waiting, _MOST_PIECES)))
        except BlockingIOError:
            taken = 0
        except OSError:
            self._halt()
            self._on_failure()
            return
        self.backlog -= taken
        while waiting and taken >= len(waiting[0]):
            taken -= len(waiting.popleft())
        if waiting:
            waiting[0] = memoryview(waiting[0])[taken:]
        if waiting and not self._watching:
            self._loop.add_writer(self._fd, self._flush)
        elif self._watching and not waiting:
            self._loop.remove_writer(self._fd)
        self._watching = bool(waiting)
        self._on_progress()

    def _check(self) -> None:
        if reader_has_gone(self._fd):
            self._halt()
            self._on_failure()
        else:
            self._timer = self._loop.call_later(_CHECK_EVERY, self._check)

    def _halt(self) -> None:
        self._timer.cancel()
        self._loop.remove_writer(self._fd)
        self._waiting.clear()


class _ThreadReader:
    """Reads one chunk, and the next only when the loop has taken that."""

    def __init__(self, fd: int, on_input: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self._fd, self._on_input, self._on_end = fd, on_input, on_end
        self._loop, self._paused = asyncio.get_running_loop(), True
        self._held: bytes | None = None
        self._taken = threading.Semaphore(0)
        threading.Thread(target=self._read, name="stdin", daemon=True).start()

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._loop.call_soon(self._deliver)

    def _read(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while data := read_some(self._fd):
                self._loop.call_soon_threadsafe(self._arrived, data)
                self._taken.acquire()
            self._loop.call_soon_threadsafe(self._arrived, b"")

    def _arrived(self, data: bytes) -> None:
        self._held = data
        self._deliver()

    def _deliver(self) -> None:
        if self._paused or self._held is None:
            return
        data, self._held = self._held, None
        self._taken.release()
        if data:
            self._on_input(data)
        else:
            self._on_end()


class _ThreadWriter:
    def __init__(self, fd: int, on_progress: Callable[[], None], on_failure: Callable[[], None]) -> None:
        self._fd, self._on_progress, self._on_failure = fd, on_progress, on_failure
        self._loop = asyncio.get_running_loop()
        self._waiting: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.backlog = 0
        threading.Thread(target=self._run, name="stdout", daemon=True).start()

    def write(self, data: bytes) -> None:
        self.backlog += len(data)
        self._waiting.put(data)

    def close(self) -> None:
        self._waiting.put(None)

    def _run(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            try:
                while (data := self._next()) is not None:
                    for start in range(0, len(data), CHUNK):
                        piece = memoryview(data)[start : start + CHUNK]
                        write_all(self._fd, piece)
                        self._loop.call_soon_threadsafe(self._wrote, len(piece))
                os.close(self._fd)
            except OSError:
                self._loop.call_soon_threadsafe(self._on_failure)

    def _next(self) -> bytes | None:
        while True:
            try:
                return self._waiting.get(timeout=_CHECK_EVERY)
            except queue.Empty:
                if reader_has_gone(self._fd):
                    raise BrokenPipeError from None

    def _wrote(self, count: int) -> None:
        self.backlog -= count
        self._on_progress()
