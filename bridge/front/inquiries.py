"""The requests that the bridge has sent to one legacy client."""

import asyncio
import secrets
from collections.abc import Callable

from bridge.protocol import names
from bridge.protocol.errors import INTERNAL_ERROR, PeerError, RpcError
from bridge.protocol.message import Malformed, Message, own_id, write_notification, write_request
from bridge.protocol.raw import Fields, fields

_ID_BITS = 31
"""Some clients keep an id in a 32-bit integer."""


class Inquiries:
    __slots__ = ("_last_id", "_open", "_refusal")

    def __init__(self) -> None:
        self._open: dict[int, asyncio.Future[Fields | RpcError]] = {}
        # Ids never repeat in a session, and those of two sessions are not alike.
        self._last_id = secrets.randbits(_ID_BITS - 1)
        self._refusal: str | None = None

    async def put(
        self, method: str, params: Fields, send: Callable[[bytes], None], recall: Callable[[bytes], bool]
    ) -> Fields:
        """`recall` takes back a message that has not left yet."""
        if self._refusal is not None:
            raise RpcError(INTERNAL_ERROR, self._refusal)
        id = self._last_id = self._last_id + 1
        answer = self._open[id] = asyncio.get_running_loop().create_future()
        send(question := write_request(id, method, params))
        try:
            outcome: Fields | RpcError = await answer
        except asyncio.CancelledError:
            if not recall(question) and self._refusal is None:
                send(write_notification(names.CANCELLED, fields(requestId=id)))
            raise
        finally:
            del self._open[id]
        if isinstance(outcome, RpcError):
            raise outcome
        return outcome

    def answer(self, response: Message | Malformed) -> None:
        """An answer that nobody waits for is late, and is dropped."""
        waiting = self._open.get(own_id(response.id))
        if waiting is None or waiting.done():
            return
        if isinstance(response, Malformed):
            waiting.set_result(RpcError(INTERNAL_ERROR, f"The client's answer is unusable. {response.message}"))
        elif response.error is not None:
            waiting.set_result(PeerError.read(response.error))
        else:
            waiting.set_result(response.result if isinstance(response.result, dict) else {})

    def refuse_all(self, why: str) -> None:
        self._refusal = why
        for waiting in self._open.values():
            if not waiting.done():
                waiting.set_result(RpcError(INTERNAL_ERROR, why))
