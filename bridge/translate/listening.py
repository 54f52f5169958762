"""A modern client's `subscriptions/listen`, kept up while the server restarts or changes its era."""

from bridge.jobs import Backoff
from bridge.protocol import names
from bridge.protocol.errors import AUTH_STATUSES, RpcError, UpstreamFailure
from bridge.protocol.interests import Interests
from bridge.protocol.interfaces import Call, Caller, Forwarding, Request, Sink
from bridge.protocol.raw import Fields


class _OneAcknowledgement(Forwarding):
    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self.granted: Interests | None = None

    def notify(self, method: str, params: Fields) -> None:
        if method != names.ACKNOWLEDGED:
            self.sink.notify(method, params)
        elif self.granted is None:
            self.granted = granted_by(params)
            self.sink.notify(method, params)
        else:
            for change in self.granted.all_changes():
                self.sink.notify(*change)


def granted_by(acknowledgement: Fields) -> Interests:
    try:
        return Interests.read(acknowledgement)
    except RpcError:
        return Interests()


async def keep_listening(send: Call, request: Request, caller: Caller, sink: Sink) -> Fields:
    listener, backoff = _OneAcknowledgement(sink), Backoff()
    while True:
        try:
            return await send(request, caller, listener)
        except UpstreamFailure as error:
            if listener.granted is None or error.status in AUTH_STATUSES:
                raise
        await backoff.pause()
