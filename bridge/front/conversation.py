"""One client's connection or session, on any transport: which of its messages goes where, and the way back."""

from functools import partial

from bridge.front.desk import Desk, pass_notification, unreadable
from bridge.front.exchange import Exchange
from bridge.front.inquiries import Inquiries
from bridge.front.outlets import Batch, Outlet
from bridge.protocol import names
from bridge.protocol.errors import INVALID_PARAMS, INVALID_REQUEST, Interrupted, OverLimit, RpcError
from bridge.protocol.handshake import Hello
from bridge.protocol.interfaces import Call, Caller, Request, Sink, Transport
from bridge.protocol.message import Id, Malformed, Message, Parsed, as_id, write_error, write_notification
from bridge.protocol.modern import claims_modern, validate
from bridge.protocol.raw import Fields, as_string, with_meta
from bridge.protocol.revisions import REVISIONS, Feature
from bridge.report.deprecations import LOGGING, ROOTS
from bridge.report.ledger import describe
from bridge.report.snapshot import Who
from bridge.route.legacy import LegacyView

_HELD_NOTIFICATIONS = 256
_BATCHING = " or ".join(name for name, revision in REVISIONS.items() if revision.has(Feature.BATCHES))


class Conversation:
    """`background` carries what belongs to no call. On stdio and HTTP+SSE it is every call's outlet too."""

    __slots__ = (
        "_calls",
        "_desk",
        "_gap",
        "_held",
        "_inquiries",
        "_ready",
        "_transport",
        "asking",
        "background",
        "founder",
        "listener",
        "session",
        "who",
    )

    def __init__(self, desk: Desk, background: Outlet | None, founder: Caller, transport: Transport) -> None:
        self._desk, self.background, self._transport = desk, background, transport
        self.founder = self.listener = founder.id
        """Who began it, and who reads `background`."""
        self.session: LegacyView | None = None
        self.who: Who | None = None
        """The client of that session."""
        self._calls: dict[Id, Exchange] = {}
        self._inquiries = Inquiries(desk.limits)
        self._ready = False
        """The handshake is over, so the client can be told and asked things."""
        self._held: dict[bytes, None] = {}
        """Notifications that wait for a way to the client: in order, and each only once."""
        self._gap = False
        """A change did not fit in there."""
        self.asking = 0

    @property
    def busy(self) -> bool:
        return bool(self._calls) or self.listening or (self.session is not None and self.session.has_tasks)

    def receive(self, parsed: Parsed | list[Parsed], caller: Caller, outlet: Outlet) -> None:
        """Ends with one `outlet.finish`, now or later."""
        if not isinstance(parsed, list):
            self._receive_one(parsed, caller, outlet)
        elif refusal := self._batch_fault(parsed):
            outlet.finish(write_error(None, refusal), unreadable(refusal))
        else:
            batch = Batch(outlet, len(parsed))
            for message in parsed:
                self._receive_one(message, caller, batch)

    def _batch_fault(self, batch: list[Parsed]) -> RpcError | None:
        if self.session is None or not self.session.revision.has(Feature.BATCHES):
            return RpcError(INVALID_REQUEST, f"Only a {_BATCHING} session may send a batch", status=400)
        if any(isinstance(message, Message) and message.method == names.INITIALIZE for message in batch):
            return RpcError(INVALID_REQUEST, "initialize cannot be part of a batch", status=400)
        if len(batch) > (most := self._desk.limits.max_batch):
            return OverLimit("The batch has too many messages", most, "max_batch", 413)
        return None

    def _receive_one(self, message: Parsed, caller: Caller, outlet: Outlet) -> None:
        if isinstance(message, Malformed):
            if message.is_response:  # its id is the bridge's, and an error under it would fail a call of the client's
                self._inquiries.answer(message)
            outlet.finish(write_error(None if message.is_response else message.id, message), message)
            return
        if message.method is None:
            self._inquiries.answer(message)
            outlet.finish(None)
            return
        id = message.id if isinstance(message.id, int | str) else None
        try:
            request = message.request()
            send, who = (self._notification(request), None) if id is None else self._request(id, request, caller)
            if send is None:
                outlet.finish(None)
                return
            exchange = Exchange(self._desk.exchanges, id, outlet, self)
            # Clients with no credential cannot be told apart, so each of their sessions has a share of its own.
            holder = caller.id if caller.id and not caller.local else self
            exchange.start(send, request, caller, holder, who)
        except RpcError as error:
            outlet.finish(None if id is None else write_error(id, error), error)
            return
        if id is not None:
            self._calls[id] = exchange
        if self._inquiries.unsent or not self._ready:
            if id is not None and request.method not in (names.INITIALIZE, names.PING):
                self._ready = True  # some clients never send `initialized`
            self.flush()

    def _request(self, id: Id, request: Request, caller: Caller) -> tuple[Call, Who | None]:
        if id in self._calls:
            raise RpcError(INVALID_REQUEST, "A request with this id is still in flight")
        self._desk.check_open(request)
        if request.meta and claims_modern(request):
            validate(request)
            return self._desk.route.call, self._desk.ledger.modern_client(request, self._transport)
        if request.method == names.INITIALIZE:
            # The session exists from now on, since a client may send more without waiting for the result.
            self.begin(with_meta(request.params, request.meta), caller, ready=False)
        if self.session:
            return self.session.call, self.who
        if request.method == names.PING:
            return _pong, None
        raise RpcError(
            INVALID_PARAMS, f"Begin with initialize, or give {names.VERSION_KEY} and {names.CAPABILITIES_KEY} in _meta"
        )

    def begin(self, initialize: Fields, caller: Caller, *, ready: bool) -> LegacyView:
        """`ready` says that the client has finished its handshake, as it has with a replica that is gone."""
        hello = Hello.from_initialize(initialize)
        if self.session:
            self.session.close()
        self.session, self._ready = self._desk.route.session(hello, caller, self), ready
        self.who = describe(initialize.get("clientInfo"), hello.revision.name, self._transport)
        return self.session

    def _notification(self, request: Request) -> Call | None:
        if request.method == names.INITIALIZED:
            self._ready = True
            self.flush()
        elif request.method == names.CANCELLED:
            id = as_id(request.params.get("requestId"))
            if id is not None and (call := self._calls.get(id)) and call.method != names.INITIALIZE:
                call.stop(reason=as_string(request.params.get("reason")))
        else:
            if request.method == names.ROOTS_CHANGED and self.who:
                self._desk.ledger.used(ROOTS, self.who)
            return partial(pass_notification, self.session or self._desk.route)
        return None

    def ended(self, exchange: Exchange) -> None:
        if exchange.id is not None:
            self._calls.pop(exchange.id, None)

    @property
    def listening(self) -> bool:
        return self.background is not None and self.background.live

    def _outlet(self, *, riding: bool, owner: str | None = None) -> Outlet | None:
        """The way for a message with no stream of its own. Some clients fail on any before the handshake's end.

        With `riding`, the stream of any open call will do. What has an `owner` is kept from a later credential,
        which may be somebody else's.
        """
        if not self._ready:
            return None
        if riding:
            for call in self._calls.values():
                if call.outlet.live and call.method != names.INITIALIZE and owner in (None, call.caller):
                    return call.outlet
        trusted = owner is None or self.listener in (owner, self.founder)
        return self.background if self.listening and trusted else None

    def notify(self, method: str, params: Fields) -> None:
        if method == names.LOG:
            self._desk.ledger.used(LOGGING, self.who)
        message = write_notification(method, params)
        if outlet := self._outlet(riding=method not in names.CHANGES):
            outlet.notify(message)
        elif (
            len(self._held) < _HELD_NOTIFICATIONS
            and len(message) < self._desk.limits.max_backlog_bytes // _HELD_NOTIFICATIONS
        ):
            self._held[message] = None
        else:
            self._gap |= method in names.CHANGES

    async def ask(self, method: str, params: Fields) -> Fields:
        """A question that names no call."""
        urgent = any(not call.outlet.open for call in self._calls.values())
        self._desk.ledger.asked(self.who, method, params)
        self.asking += 1
        try:
            return await self._inquiries.put(method, params, partial(self._outlet, riding=True), urgent=urgent)
        finally:
            self.asking -= 1

    async def put(self, method: str, params: Fields, asker: Exchange) -> Fields:
        """A call's own question."""

        def way() -> Outlet | None:
            own = asker.outlet.open and not asker.over
            return asker.outlet if own else self._outlet(riding=True, owner=asker.caller)

        self._desk.ledger.asked(self.who, method, params)
        return await self._inquiries.put(method, params, way, urgent=not asker.outlet.open)

    def flush(self, *, after_a_gap: bool = False) -> None:
        """Send what was held, now that there may be a way."""
        if after_a_gap:
            self._gap = True
            for call in list(self._calls.values()):
                call.announce()
        self._inquiries.flush()
        if self.session and (outlet := self._outlet(riding=False)):
            held, gap, self._held, self._gap = self._held, self._gap, {}, False
            for message in held:
                outlet.notify(message)
            self.session.attend(gap)

    def hang_up(self) -> None:
        """The client will say no more."""
        self._inquiries.refuse_all()

    def close(self) -> None:
        self.hang_up()
        for call in list(self._calls.values()):
            call.stop(Interrupted("The session ended during the call"))
        if self.session:
            self.session.close()


async def _pong(request: Request, caller: Caller, sink: Sink) -> Fields:
    return {}
