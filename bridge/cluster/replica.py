"""This process as one of several: it joins the others, answers them, and leaves."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, closing, suppress

from structlog.contextvars import bind_contextvars

from bridge.cluster.callers import seal_of
from bridge.cluster.errands import REPORT, Errand
from bridge.cluster.keeper import Keeper
from bridge.cluster.pipes import Broken, Pipe, Pipes, Undelivered
from bridge.cluster.reports import Reports
from bridge.cluster.store import Store, StoreDown
from bridge.cluster.vault import Vault
from bridge.front.desk import Desk
from bridge.jobs import Jobs
from bridge.log import log
from bridge.report.ledger import snapshot_of
from bridge.state.sealing import Seal
from bridge.timers import wait_at_most

_FLUSH_SECONDS = 1
_POLL_SECONDS = 0.02


class Replica:
    def __init__(self, url: str, secret: str) -> None:
        """Raises `ValueError` for a URL that is no store's."""
        self._store, self._vault = Store(url), Vault(secret)
        self._jobs, self._guests = Jobs(), Jobs()
        self._pipes = Pipes(self._store, self._vault, self._accept)
        self._desks: list[Desk] = []
        self.keepers: dict[str, Keeper] = {}
        self.reports = Reports(
            self._store, self._vault, self._pipes, lambda: snapshot_of([desk.ledger for desk in self._desks])
        )

    def seal(self, server: str) -> Seal:
        return seal_of(self._vault, server, self._store.replica)

    @asynccontextmanager
    async def joined(self, desks: list[Desk]) -> AsyncIterator[None]:
        """A store that is down does not stop the start, since it may only be starting too."""
        self._desks = desks
        for desk in desks:
            self.keepers[desk.name] = Keeper(desk, self._store, self._vault, self._pipes, self._jobs)
        self._connection = self._jobs.start(self._store.stay_connected())
        self._jobs.start(self._pipes.watch())
        try:
            with suppress(StoreDown):
                await self._store.ready()
                log.info("joined the store", replica=self._store.replica)
                await self.reports.save()
            self._jobs.start(self.reports.keep_saving())
            yield
        finally:
            for jobs in (self._guests, self._jobs):
                jobs.cancel()
                await jobs.finish()

    def _accept(self, pipe: Pipe) -> None:
        pipe.on_end = self._guests.start(self._answer(pipe)).cancel  # as when a client closes its connection

    async def _answer(self, pipe: Pipe) -> None:
        with closing(pipe), suppress(Broken, Undelivered):
            if (message := await pipe.receive()) == REPORT:
                await pipe.send(self.reports.own())
                return
            errand, body = Errand.read(message)
            del message  # it may be large, and the call long
            if errand.server:
                bind_contextvars(server=errand.server)
            await self.keepers[errand.server].serve(pipe, errand, body)

    async def leave(self, drained: Awaitable[None]) -> None:
        """Calls that pass through this replica get the same time to finish as its own."""
        await asyncio.gather(drained, *map(self._relayed, self._desks))
        await self.reports.save()
        await self._store.refuse_new_work()  # so that none comes too late to be declined
        await wait_at_most(_FLUSH_SECONDS, self._guests.finish())
        await self._store.leave()
        self._connection.cancel()
        self._pipes.break_all()

    async def _relayed(self, desk: Desk) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(desk.limits.drain_timeout):
                while self.keepers[desk.name].relaying:
                    await asyncio.sleep(_POLL_SECONDS)
