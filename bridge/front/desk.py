"""What the listeners of one server share."""

from bridge.front.exchange import Exchanges
from bridge.protocol import names
from bridge.protocol.errors import INVALID_REQUEST, OverLimit, RpcError, Unavailable
from bridge.protocol.interfaces import Caller, Request, Service, Sink
from bridge.protocol.message import Malformed, salvage
from bridge.protocol.raw import Fields, with_meta
from bridge.route.route import Route
from bridge.state.quota import Quota


class Desk:
    def __init__(self, route: Route) -> None:
        self.route, self.limits, self.name = route, route.settings, route.settings.name
        self.ledger = route.ledger
        self.exchanges = Exchanges(self.limits, self.ledger)
        self.sessions = Quota("client sessions", self.limits, "max_sessions")
        self.ledger.meters["client_sessions"] = lambda: self.sessions.used
        self.closing = self.closed = False

    def check_open(self, request: Request | None = None) -> None:
        """During a shutdown only what completes a call in flight is let in."""
        if self.closing and not (request and "requestState" in request.params):
            raise Unavailable("The bridge is shutting down. The request did not run")

    def too_long(self, head: bytes, tail: bytes = b"") -> Malformed:
        """Stands for the message, so that the one call or question that it belongs to can fail."""
        over = OverLimit("The message has too many bytes", self.limits.max_message_bytes, "max_message_bytes", 413)
        refusal = unreadable(over)
        refusal.id, refusal.is_response = salvage(head, tail)
        return refusal

    async def drain(self) -> None:
        self.closing = True
        await self.exchanges.drain()
        self.closed = True


def unreadable(error: RpcError) -> Malformed:
    """Stands for input that was refused before it became a message."""
    refusal = Malformed(error.code, error.message)
    refusal.status = error.status
    return refusal


async def pass_notification(to: Service, request: Request, caller: Caller, sink: Sink) -> Fields:
    """A notification as a call, so that it counts toward the same limits."""
    if request.method == names.CALL_TOOL:  # a lax server would run it, unseen by the tool lists
        raise RpcError(INVALID_REQUEST, f"{names.CALL_TOOL} needs an id", status=400)
    await to.notify(request.method, with_meta(request.params, request.meta), caller)
    return {}
