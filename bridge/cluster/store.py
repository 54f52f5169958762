"""One replica's two connections to Redis or Valkey: one for its commands, and one subscribed to its channel.

They are redis-py's bare connections. Its client reconnects and retries by itself, and so could silently lose a message
or deliver one twice.
"""

import asyncio
import itertools
import secrets
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from redis.asyncio.connection import AbstractConnection, ConnectionPool, parse_url
from redis.exceptions import RedisError

from bridge.observability.bridge_stats import StoreStats
from bridge.observability.log import log
from bridge.protocol.errors import Unavailable
from bridge.version import NAME

REPLICA = f"{NAME}:replica:"
"""With a replica's id, this names its channel and the key that shows it to be alive."""

_TIMEOUT_SECONDS = 3
_STEPS = 30
"""The wait for a heartbeat is counted in steps, so that a stall of this process is not blamed on the store."""
_BEAT_SECONDS = 1
_SILENT_BEATS = 10
_PRESENCE_SECONDS = 10
"""A replica that hangs, or whose machine is gone, keeps its connections. It counts as dead after this long."""
_RECONNECT_SECONDS = 0.2
_READY_WAIT_SECONDS = 0.5
_SETTLING_SECONDS = 1.5
_BATCH = 256
_HAS_LEFT = "this replica has left"

_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": False,
    "health_check_interval": 0,
    "socket_timeout": None,  # it would time writes with `wait_for`, which on Python 3.11 can swallow a cancellation
    "socket_read_size": 2**18,
    "driver_info": None,
}
"""These override the options in the URL, which may have been copied from another program."""

_LEAVING = "leaving"
_MARK = b"mark"
_SEND = f"""
local state = redis.call('GET', KEYS[1])
if not state or (state == '{_LEAVING}' and ARGV[2] == '1') then return 0 end
return redis.call('PUBLISH', KEYS[1], ARGV[1])
"""

Argument = str | bytes | int


class StoreDown(Unavailable):
    """Raised when the store cannot be reached."""

    def __init__(self) -> None:
        why = "The bridge cannot reach the store that its replicas share (--store). The request did not run"
        super().__init__(why)


class RedisStore:
    """Runs commands in order, carries messages between replicas, and sends this replica's heartbeat."""

    def __init__(self, url: str) -> None:
        """Raise `ValueError` if `url` is not a Redis URL."""
        self.replica = secrets.token_hex(8)
        try:
            make: Callable[[], AbstractConnection] = ConnectionPool(**{**parse_url(url), **_OPTIONS}).make_connection
            self._commands = make()
            self._channel = make()
        except (TypeError, RedisError) as error:
            raise ValueError from error
        self._silent_beats = 0
        self._waiting: deque[tuple[tuple[Argument, ...], asyncio.Future[Any]]] = deque()
        """Commands that have no reply yet. This is bounded because each user waits for a reply before it sends more."""
        self._marks: deque[asyncio.Future[None]] = deque()
        """The futures of `caught_up`, one for each marker message on its way through this replica's own channel."""
        self._wanted = asyncio.Event()
        self._up = asyncio.Event()
        self.stats = StoreStats(self._up.is_set)
        self._settled_at = 0.0
        self._failure: str | None = None
        """The reason why the store is unreachable, if it is."""
        self.on_message: Callable[[bytes], None] = lambda _: None
        self.on_loss: Callable[[], None] = lambda: None
        self.on_return: list[Callable[[], None]] = []

    async def ready(self) -> None:
        """Return if the store is connected. Otherwise wait briefly for a reconnection, and then raise `StoreDown`."""
        while not self._up.is_set():
            if self._failure == _HAS_LEFT:  # no reconnection will come, and the wait would hold up the shutdown
                raise StoreDown
            try:
                async with asyncio.timeout(_READY_WAIT_SECONDS):
                    await self._up.wait()
            except TimeoutError:
                if self._failure is not None:  # otherwise the first attempt to connect is still under way
                    raise StoreDown from None

    async def settled(self) -> None:
        """Wait until the other replicas have had time to reconnect after an outage, so that none is taken for dead."""
        await self.ready()
        if (left := self._settled_at - asyncio.get_running_loop().time()) > 0:
            await asyncio.sleep(left)

    def run(self, *command: Argument) -> asyncio.Future[Any]:
        """Queue a command, which is sent once even if nobody awaits it. The future may fail with `StoreDown`."""
        reply = asyncio.get_running_loop().create_future()
        self.stats.track(reply)
        if self._up.is_set():
            self._waiting.append((command, reply))
            self._wanted.set()
        else:
            reply.set_exception(StoreDown())
        return reply

    def send(self, replica: str, message: bytes, *, new_work: bool = False) -> asyncio.Future[int]:
        """Publish a message to a replica. The future's result is 0 if that replica certainly did not get it."""
        return self.run("EVAL", _SEND, 1, REPLICA + replica, message, int(new_work))

    def caught_up(self) -> asyncio.Future[None]:
        """Return a future that is done once every message sent here so far has reached `on_message`, or is lost."""
        mark: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self.run("PUBLISH", REPLICA + self.replica, _MARK).done():  # it fails at once only if the store is down
            mark.set_result(None)
        else:
            self._marks.append(mark)
        return mark

    async def refuse_new_work(self) -> None:
        """Make new pipes to this replica fail as not delivered, and wait for those that were opened before."""
        self.run("SET", REPLICA + self.replica, _LEAVING, "XX", "EX", _PRESENCE_SECONDS)
        await self.caught_up()

    async def leave(self) -> None:
        """Let the others take over what this replica owns. Disconnect next, or a reconnection would undo this."""
        with suppress(StoreDown):
            await self.run("DEL", REPLICA + self.replica)

    async def stay_connected(self) -> None:
        try:
            while True:
                try:
                    await self._connect()
                    await self._run_until_failure()
                except Exception as error:  # redis-py does not wrap the errors of TLS or of its parser
                    self._lost(error)
                finally:
                    for connection in (self._commands, self._channel):
                        await connection.disconnect(nowait=True)  # a store that hangs would never confirm the close
                await asyncio.sleep(_RECONNECT_SECONDS)
        finally:
            self._failure = _HAS_LEFT
            self._fail_waiting()

    async def _connect(self) -> None:
        own = REPLICA + self.replica
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            for connection, command in (
                (self._channel, ("SUBSCRIBE", own)),
                (self._commands, ("SET", own, b"", "EX", _PRESENCE_SECONDS)),
                (self._commands, ("EVAL", _SEND, 1, own, b"")),  # so that a missing permission shows now
            ):
                await connection.send_command(*command)
                await connection.read_response()
        self._up.set()
        self._silent_beats = 0
        if self._failure is not None:
            log.info("the store is back")
            self._failure = None
            self._settled_at = asyncio.get_running_loop().time() + _SETTLING_SECONDS
            for callback in self.on_return:
                callback()

    async def _run_until_failure(self) -> None:
        """Write, listen and send heartbeats until one of them fails.

        A task group would drop a cancellation that comes together with a failure.
        """
        loops = [asyncio.create_task(loop) for loop in (self._write(), self._send_heartbeats(), self._listen())]
        try:
            failed, _ = await asyncio.wait(loops, return_when=asyncio.FIRST_COMPLETED)
            await failed.pop()
        finally:
            for loop in loops:
                loop.cancel()
            await asyncio.gather(*loops, return_exceptions=True)

    def _lost(self, error: Exception) -> None:
        self._fail_waiting()
        self.on_loss()
        if self._failure != (failure := str(error) or "it does not answer"):
            log.warning("cannot reach the store", reason=failure)
        self._failure = failure

    def _fail_waiting(self) -> None:
        self._up.clear()
        while self._waiting:
            _resolve(self._waiting.popleft()[1], StoreDown())
        while self._marks:
            _resolve(self._marks.popleft(), None)

    async def _write(self) -> None:
        while await self._wanted.wait():
            self._wanted.clear()
            while batch := [command for command, _ in itertools.islice(self._waiting, _BATCH)]:
                await self._commands.send_packed_command(self._commands.pack_commands(batch))
                for _ in batch:
                    reply = await self._commands.read_response()  # raises if the store is full, or has become read-only
                    _resolve(self._waiting.popleft()[1], reply)

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            renewal = self.run("EXPIRE", REPLICA + self.replica, _PRESENCE_SECONDS)
            for _ in range(_STEPS):
                await asyncio.wait([renewal], timeout=_TIMEOUT_SECONDS / _STEPS)
                if renewal.done():
                    break
            else:
                raise TimeoutError
            if not renewal.result():
                raise RedisError("it has lost its data, or took this replica for dead")
            self._silent_beats += 1
            if self._silent_beats > _SILENT_BEATS:
                raise RedisError("its channel has fallen silent")
            self.send(self.replica, b"")  # so that silence on the channel means that it is broken

    async def _listen(self) -> None:
        while True:
            _, _, message = await self._channel.read_response()
            self._silent_beats = 0
            if message not in (b"", _MARK):
                self.on_message(message)
            elif message and self._marks:
                _resolve(self._marks.popleft(), None)


def _resolve(future: asyncio.Future[Any], outcome: object) -> None:
    if future.done():
        return
    if isinstance(outcome, StoreDown):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
