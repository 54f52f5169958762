"""What the listeners of one server share."""

from bridge.front.exchange import Exchanges
from bridge.protocol.errors import INTERNAL_ERROR, OverLimit, RpcError
from bridge.protocol.interfaces import Caller, Request, Service, Sink
from bridge.protocol.message import with_meta
from bridge.protocol.raw import Fields
from bridge.route.route import Route
from bridge.state.quota import Quota


class Desk:
    def __init__(self, route: Route) -> None:
        self.route, self.limits = route, route.settings
        self.exchanges = Exchanges(self.limits)
        self.sessions = Quota("client sessions", self.limits, "max_sessions")
        self.closing = False

    def check_open(self, request: Request) -> None:
        """During a shutdown only what completes a call in flight is let in."""
        if self.closing and "requestState" not in request.params:
            why = "The bridge is shutting down. The request did not run"
            raise RpcError(INTERNAL_ERROR, why, status=503, headers=[("Retry-After", "1")])

    def too_long(self) -> OverLimit:
        return OverLimit("The message has too many bytes", self.limits.max_message_bytes, "max_message_bytes", 413)

    async def drain(self, seconds: float | None = None) -> None:
        self.closing = True
        await self.exchanges.drain(self.limits.drain_timeout if seconds is None else seconds)


async def pass_notification(to: Service, request: Request, caller: Caller, sink: Sink) -> Fields:
    """A notification as a call, so that it counts toward the same limits."""
    await to.notify(request.method, with_meta(request.params, request.meta), caller)
    return {}
