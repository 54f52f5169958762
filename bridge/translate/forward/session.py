"""What a legacy client takes for a session, where the server has none. Results keep their modern form."""

from bridge.protocol import names
from bridge.protocol.errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    PeerError,
    RpcError,
    SessionLost,
    Unreachable,
    legacy_form,
)
from bridge.protocol.handshake import Greeting, Hello, self_description
from bridge.protocol.interests import Interests, changing_lists
from bridge.protocol.interfaces import DEAF, Audience, Caller, Request, Session, Sink
from bridge.protocol.modern import result_type
from bridge.protocol.raw import Fields, as_string, raw
from bridge.protocol.revisions import MODERN
from bridge.state.cache import ResultCache
from bridge.translate.context import Context
from bridge.translate.forward.feed import Feed
from bridge.translate.forward.rounds import RisingProgress, finish

_OWN_METHODS = names.SESSION_ONLY | {names.DISCOVER, names.LISTEN}
_MEANINGLESS = frozenset({names.ROOTS_CHANGED, names.PROGRESS})
"""A modern server asks for the roots when it needs them, and has no request open that could make progress."""


class Forward:
    """Opens the sessions of one modern server, which share its cache and its feeds."""

    def __init__(self, context: Context) -> None:
        self.context, self._server = context, context.server
        self.cache = ResultCache(self._server.call, self._server.accepted, context.settings.max_cache_bytes)
        self._feeds: dict[str, Feed] = {}
        self._found = 0

    async def open(self, hello: Hello, caller: Caller, audience: Audience) -> Session:
        if self._found != self._server.found:
            self._found = self._server.found
            self.cache.clear()
        session = _ForwardSession(self, hello, caller, audience)
        try:
            await session.begin()
        except BaseException:
            session.close()
            raise
        return session

    def _key(self, caller: Caller) -> str:
        return caller.credential if self._server.is_http else ""

    def feed(self, caller: Caller) -> Feed:
        if (key := self._key(caller)) not in self._feeds:
            self._feeds[key] = Feed(self._server.call, caller, self.cache.changed)
        return self._feeds[key]

    def leave(self, caller: Caller, member: Audience, uris: set[str]) -> None:
        (feed := self.feed(caller)).leave(member, uris)
        if not feed.members:
            del self._feeds[self._key(caller)]


class _ForwardSession:
    __slots__ = (
        "_audience",
        "_caller",
        "_capabilities",
        "_closed",
        "_forward",
        "_meta",
        "_server",
        "_uris",
        "greeting",
    )
    greeting: Greeting

    def __init__(self, forward: Forward, hello: Hello, caller: Caller, audience: Audience) -> None:
        self._forward, self._server, self._caller, self._audience = forward, forward.context.server, caller, audience
        self._capabilities = forward.context.declare(hello, MODERN)
        self._meta = self_description(self._capabilities, hello.info)
        self._uris: set[str] = set()
        self._closed = False

    async def begin(self) -> None:
        try:
            found = await self._forward.cache.call(Request(names.DISCOVER, {}, self._meta), self._caller, DEAF)
        except PeerError as error:
            raise error.recoded(INVALID_PARAMS) if error.status == 400 else error from None
        self.greeting = Greeting.from_discover(found)
        await self._join_feed()

    async def _join_feed(self) -> None:
        feed = self._forward.feed(self._caller)
        feed.join(self._audience, Interests(changing_lists(self.greeting), frozenset(self._uris)))
        await feed.settled(self._uris)

    async def call(self, request: Request, caller: Caller, sink: Sink) -> Fields:
        method, params = request.method, request.params
        try:
            if method in _OWN_METHODS:
                return await self._serve(request, caller)
            if "task" in params and method == names.CALL_TOOL:  # a receiver that declares no tasks ignores it
                params = {key: value for key, value in params.items() if key != "task"}
            if "progressToken" in request.meta:
                sink = RisingProgress(sink)
            request = Request(method, params, request.meta | self._meta if request.meta else self._meta)
            result = await (self._forward.cache if method in names.CACHEABLE else self._server).call(
                request, caller, sink
            )
            if result_type(result) != "complete":
                limits = self._forward.context.settings
                result = await finish(result, self._server.call, request, caller, sink, self._capabilities, limits)
        except PeerError as error:
            raise legacy_form(error, about_a_resource=method == names.READ_RESOURCE and "uri" in params) from None
        if caller.credential != self._caller.credential:
            await self._follow(caller)
        return result

    async def _follow(self, caller: Caller) -> None:
        """The client has a new token, and the stream of the old one will not last."""
        if caller.credential != self._caller.credential and self._server.accepted(caller) and not self._closed:
            self._forward.leave(self._caller, self._audience, self._uris)
            self._caller = caller
            await self._join_feed()

    async def _serve(self, request: Request, caller: Caller) -> Fields:
        if not self._server.accepted(caller):
            try:
                await self._server.call(Request(names.DISCOVER, {}, self._meta), caller, DEAF)
            except Unreachable:
                if request.method != names.PING:  # the session itself is alive
                    raise
        await self._follow(caller)
        match request.method:
            case names.PING:
                pass
            case names.SET_LEVEL:
                if (level := as_string(request.params.get("level"))) not in names.SEVERITY:
                    raise RpcError(INVALID_PARAMS, f"level must be one of {', '.join(names.SEVERITY)}")
                self._meta = {**self._meta, names.LEVEL_KEY: raw(level)}
            case names.SUBSCRIBE | names.UNSUBSCRIBE if self.greeting.offers("resources", "subscribe"):
                await self._subscribe(request)
            case method:
                raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method}")
        return {}

    async def _subscribe(self, request: Request) -> None:
        if (uri := as_string(request.params.get("uri"))) is None:
            raise RpcError(INVALID_PARAMS, "uri must be a string")
        if self._closed:
            raise SessionLost("The server changed")
        feed = self._forward.feed(self._caller)
        if request.method == names.UNSUBSCRIBE:
            self._uris.discard(uri)
            feed.unwatch(self._audience, [uri])
        elif uri not in self._uris:
            self._uris.add(uri)
            try:
                await feed.watch(self._audience, uri)
            except BaseException:
                self._uris.discard(uri)
                raise

    async def notify(self, method: str, params: Fields, caller: Caller) -> None:
        if method not in _MEANINGLESS:
            await self._server.notify(method, params, caller)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._forward.leave(self._caller, self._audience, self._uris)
