"""What a server set for one session or caller, which goes back to it for that one alone."""

from aiohttp import ClientResponse, CookieJar, hdrs


class Cookies:
    """The jar is made on first need, as most servers set nothing."""

    __slots__ = ("jar",)

    def __init__(self) -> None:
        self.jar: CookieJar | None = None

    def keep(self, response: ClientResponse) -> None:
        if self.jar is None:
            self.jar = CookieJar(unsafe=True, quote_cookie=False)
        self.jar.update_cookies_from_headers(response.headers.getall(hdrs.SET_COOKIE), response.url)
