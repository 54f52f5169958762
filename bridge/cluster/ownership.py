"""Records in the store which replica owns each session and each group of callers.

An entry names its owner and may hold an encrypted record. It expires unless the owner keeps renewing it.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from bridge.background import TaskSet
from bridge.cluster.store import REPLICA, Argument, RedisStore, StoreDown
from bridge.protocol.errors import RpcError
from bridge.store.cipher import StoreCipher
from bridge.timers import wait_at_most
from bridge.version import NAME

_REFILLING = f"{NAME}:refilling"
"""While this key exists, owners are rewriting entries that the store lost, so a missing one may still appear."""
_REFILL_MS = 1000
_POLL_SECONDS = 0.1

# The store runs each script atomically, so two replicas never both win. ARGV[1] is the replica that runs it.
_FIND = f"""
local owner = redis.call('HGET', KEYS[1], 'owner')
if not owner and redis.call('EXISTS', '{_REFILLING}') == 1 then return 0 end
if not owner and ARGV[3] ~= 'create' then return false end
if owner and owner ~= ARGV[1] then
  local sign = '{REPLICA}' .. owner
  if redis.call('EXISTS', sign) == 1 and redis.call('PUBSUB', 'NUMSUB', sign)[2] > 0 then return {{owner, false}} end
end
if ARGV[3] == 'look' then return false end
if owner and owner ~= ARGV[1] then redis.call('HSET', KEYS[1], 'moved', 1) end
redis.call('HSET', KEYS[1], 'owner', ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return {{ARGV[1], redis.call('HGET', KEYS[1], 'record')}}
"""
_RENEW = f"""
local owner = redis.call('HGET', KEYS[1], 'owner')
if owner and owner ~= ARGV[1] then return 0 end
if not owner and ARGV[4] ~= '0' then redis.call('SET', '{_REFILLING}', '', 'PX', ARGV[4]) end
redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'record', ARGV[3])
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""
_RELEASE = "if redis.call('HGET', KEYS[1], 'owner') == ARGV[1] then redis.call('HSET', KEYS[1], 'owner', '') end"
# An entry that has moved is emptied, not deleted. Its former owner may only be disconnected, and would take a missing
# entry for lost data and write it again.
_END = """
if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return end
if redis.call('HEXISTS', KEYS[1], 'moved') == 0 then return redis.call('DEL', KEYS[1]) end
redis.call('HSET', KEYS[1], 'owner', '')
redis.call('HDEL', KEYS[1], 'record')
"""
_RENEWALS = 4
"""How often an entry is renewed within its lifetime."""
_RENEWAL_BATCH = 32
"""How many entries are renewed at a time. Records can be large, and all other commands wait behind them."""


class OwnedElsewhere(Exception):
    """Raised when another replica must serve the request, which has not run."""

    def __init__(self, owner: str, error_if_gone: RpcError | None = None) -> None:
        """The client gets `error_if_gone` if the owner has stopped. Without it, another replica can take over."""
        self.owner = owner
        self.error_if_gone = error_if_gone


class OwnedEntry(NamedTuple):
    """The callbacks of an entry that this replica owns."""

    record: Callable[[], bytes]
    lost: Callable[[], None]
    """This is called when another replica took the entry over while this one could not reach the store."""


class OwnershipRegistry:
    """Takes, renews and gives up this replica's entries for one server."""

    def __init__(self, store: RedisStore, cipher: StoreCipher, background: TaskSet, seconds: float) -> None:
        """An entry outlasts its owner by at least `seconds`."""
        self._store = store
        self._cipher = cipher
        self._period = seconds / _RENEWALS
        self._lifetime = int(1000 * (seconds + self._period + 1))
        self._held: dict[str, OwnedEntry] = {}
        self._ended: set[str] = set()
        """Keys whose removal the store has not confirmed.

        No entry is created while it is down, so this set is bounded.
        """
        self.is_leaving = False
        """True once this replica shuts down. What it forgets from then on, another can take at once."""
        self._due = asyncio.Event()
        store.on_return.append(self._due.set)  # the store may have lost its data
        background.start(self._renew_all())

    def _run(self, script: str, key: str, *arguments: Argument) -> asyncio.Future[Any]:
        return self._store.run("EVAL", script, 1, key, self._store.replica, *arguments)

    async def take(self, key: str, *, create: bool = False) -> bytes | None:
        """Become the owner and return the entry's record, if any. Raise `OwnedElsewhere` if a live replica owns it."""
        return await self._find(key, "create" if create else "take")

    async def check(self, key: str) -> None:
        """Raise `OwnedElsewhere` if another live replica owns the entry. This changes nothing."""
        await self._find(key, "look")

    async def _find(self, key: str, mode: Literal["create", "take", "look"]) -> bytes | None:
        await self._store.settled()
        while (found := await self._run(_FIND, key, self._lifetime, mode)) == 0:
            await asyncio.sleep(_POLL_SECONDS)
        if found is None:
            return None
        owner, sealed = found
        if owner.decode() != self._store.replica:
            raise OwnedElsewhere(owner.decode())
        return self._cipher.open(sealed, key) if sealed and key not in self._ended else None

    async def ready(self) -> None:
        await self._store.ready()

    def hold(self, key: str, entry: OwnedEntry) -> None:
        """Keep renewing this entry from now on."""
        self._held[key] = entry
        self._ended.discard(key)

    async def save(self, key: str, *, again: bool = False) -> None:
        """Write the entry and renew its lifetime. `again` says that it was written before, and so should exist."""
        if entry := self._held.get(key):
            renewed = await self._write(key, entry, _REFILL_MS if again else 0)
            if not renewed and self._held.get(key) is entry:
                self._held.pop(key).lost()

    def _write(self, key: str, entry: OwnedEntry, refill_ms: int = 0) -> asyncio.Future[Any]:
        return self._run(_RENEW, key, self._lifetime, self._cipher.seal(entry.record(), key), refill_ms)

    def end(self, key: str) -> None:
        """Remove the entry from the store."""
        if self._held.pop(key, None):
            self._ended.add(key)
            self._remove(key)

    def _remove(self, key: str) -> None:
        self._run(_END, key).add_done_callback(lambda done: None if done.exception() else self._ended.discard(key))

    def release(self, key: str) -> None:
        """Leave the entry to whichever replica needs it next."""
        self._run(_RELEASE, key)

    def forget(self, key: str, *, changed: bool = False) -> None:
        """Stop renewing the entry, but leave it in the store for the replicas that outlast this one."""
        if (entry := self._held.pop(key, None)) and changed:
            self._write(key, entry)
        if entry and self.is_leaving:
            self.release(key)

    async def _renew_all(self) -> None:
        while True:
            await wait_at_most(self._period, self._due.wait())
            self._due.clear()
            for key in list(self._ended):
                self._remove(key)
            keys = list(self._held)
            with suppress(StoreDown):
                for start in range(0, len(keys), _RENEWAL_BATCH):
                    await asyncio.gather(*(self.save(key, again=True) for key in keys[start : start + _RENEWAL_BATCH]))
