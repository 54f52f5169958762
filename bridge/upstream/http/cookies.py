"""The cookies that the bridge keeps for a server, and how they join those that a client sends itself."""

from aiohttp import ClientResponse, CookieJar, hdrs
from cachetools import LRUCache
from yarl import URL

from bridge.protocol import names
from bridge.protocol.interfaces import Caller
from bridge.upstream.resumption import SavedCookies

_FIRST_METHODS = (names.DISCOVER, names.INITIALIZE)


class Cookies:
    """The cookies that a server set for one session or caller. The jar is made on first use, as most set none."""

    __slots__ = ("_outdated", "jar")

    def __init__(self) -> None:
        self.jar: CookieJar | None = None
        self._outdated: dict[str, str] = {}
        """The client's own cookies that the server has since set anew, by name."""

    def saved(self) -> SavedCookies:
        return SavedCookies([(each["domain"], each.OutputString()) for each in self.jar or ()], self._outdated)

    @classmethod
    def restored(cls, saved: SavedCookies) -> "Cookies":
        cookies = cls()
        cookies._outdated = saved.outdated
        for domain, header in saved.jar:
            cookies._add([header], URL.build(scheme="https", host=domain))
        return cookies

    def _add(self, set_cookie: list[str], url: URL) -> None:
        if self.jar is None:
            self.jar = CookieJar(unsafe=True, quote_cookie=False)
        self.jar.update_cookies_from_headers(set_cookie, url)

    def keep(self, response: ClientResponse, caller: Caller) -> None:
        self._add(response.headers.getall(hdrs.SET_COOKIE), response.url)
        self._outdated = {
            name: pair
            for name, pair in _sent_by(caller)
            if name in response.cookies or self._outdated.get(name) == pair
        }

    def header(self, url: URL, caller: Caller) -> str:
        """Join the jar's cookies with the client's. Of two with one name, the newer is sent."""
        kept = self.jar.filter_cookies(url) if self.jar else {}
        own = [(name, pair) for name, pair in _sent_by(caller) if name not in kept or self._outdated.get(name) != pair]
        names = dict(own)
        added = [f"{name}={morsel.coded_value}" for name, morsel in kept.items() if name not in names]
        return "; ".join([*(pair for _, pair in own), *added])


class NoCookies(Cookies):
    """A jar that stays empty."""

    __slots__ = ()

    def keep(self, response: ClientResponse, caller: Caller) -> None:
        pass


class CallersCookies:
    """The cookies that a modern server has set for each caller, which serve the clients that keep none themselves.

    A client that keeps its own must not be given another's, or the server would take the two for one.
    """

    def __init__(self, most_callers: int) -> None:
        self._jars: LRUCache[str, Cookies] = LRUCache(most_callers)
        self._keep_their_own: LRUCache[str, bool] = LRUCache(most_callers)
        """The ids of the callers of whom a client has sent a cookie."""

    def of(self, method: str, caller: Caller) -> Cookies:
        """Return the jar for a request. The bridge's own requests, such as a listen, always get the kept one."""
        if not self._jars:
            return Cookies()
        if returned := caller.returned:
            if _sent_by(caller):
                self._keep_their_own[caller.id] = True
            is_first = method == names.DISCOVER and returned.method in _FIRST_METHODS and not returned.headers
            if is_first or (method == returned.method and self._keep_their_own.get(caller.id)):
                return Cookies()
        return self._jars.get(caller.id + caller.partition) or Cookies()

    def keep(self, caller: Caller, cookies: Cookies) -> None:
        """Keep a jar in which the server has set a cookie, unless the caller has one for this partition."""
        if caller.id and caller.id not in self._keep_their_own:
            self._jars.setdefault(caller.id + caller.partition, cookies)

    def clear(self) -> None:
        self._jars.clear()


def _sent_by(caller: Caller) -> list[tuple[str, str]]:
    """Return the name and the whole text of each cookie of the client's."""
    pairs = (pair.strip() for name, value in caller.relayed if name == hdrs.COOKIE for pair in value.split(";"))
    return [(pair.partition("=")[0], pair) for pair in pairs if pair]
