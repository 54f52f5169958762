"""The login's own HTTP requests: to checked addresses, with bounded answers."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import aiohttp
from aiohttp import hdrs
from multidict import CIMultiDict
from pydantic import ValidationError
from yarl import URL

from bridge.auth.login.addresses import checked
from bridge.auth.login.errors import LoginFailed
from bridge.auth.login.records import Model
from bridge.config import MIB, ServerSettings
from bridge.protocol.headers import EVENT_STREAM
from bridge.system.network import TRANSPORT_ERRORS, USER_AGENT, Network, cause_of, configured_headers, read_at_most

_Shape = TypeVar("_Shape", bound=Model)
_REDIRECTS = 5
_SECONDS = 30


class Reply(NamedTuple):
    origin: URL
    status: int
    body: dict[str, Any]
    """Empty unless it is a JSON object."""
    challenges: list[str]

    @property
    def is_outage(self) -> bool:
        return self.status >= 500 or self.status in (407, 408, 429)

    def read(self, shape: type[_Shape], what: str) -> _Shape:
        try:
            return shape.model_validate({name: value for name, value in self.body.items() if value is not None})
        except ValidationError as error:
            raise LoginFailed(f"The {what} from {self.origin} has no valid {error.errors()[0]['loc'][0]}") from None


class Web:
    def __init__(self, settings: ServerSettings, network: Network | None = None) -> None:
        self._settings, self._network = settings, network or Network(settings.ca_file)
        self.server = URL(settings.url or "").with_user(None).with_fragment(None)

    def check(self, address: str) -> URL:
        return checked(address, self.server, allow_http=self._settings.allow_http)

    async def request(self, address: str, body: str | None = None, headers: Mapping[str, str] = {}) -> Reply:
        """A POST if there is a body, which follows a redirect only within its origin."""
        url = self.check(address)
        timeout = aiohttp.ClientTimeout(total=_SECONDS, sock_connect=self._settings.connect_timeout)
        try:
            async with aiohttp.ClientSession(timeout=timeout) as client:
                for _ in range(_REDIRECTS):
                    way = self._network.way_to(url)
                    async with client.request(
                        "GET" if body is None else "POST",
                        url,
                        data=body,
                        headers=self._headers(url, headers),
                        proxy=way.proxy,
                        ssl=way.tls,
                        allow_redirects=False,
                    ) as response:
                        if not (moved := self._moved(response, url, keeps_body=body is not None)):
                            challenges = response.headers.getall(hdrs.WWW_AUTHENTICATE, [])
                            return Reply(url.origin(), response.status, await _json_of(response), challenges)
                        url = moved
        except TRANSPORT_ERRORS as error:
            raise LoginFailed(f"The login cannot reach {url.origin()}: {cause_of(error)}") from None
        raise LoginFailed(f"{url.origin()} redirects the login in a loop")

    def gets_secrets(self, url: URL) -> bool:
        """A gateway in front of the server may want the configured headers on every path."""
        return bool(self._settings.header) and url.origin() == self.server.origin()

    def _headers(self, url: URL, own: Mapping[str, str]) -> CIMultiDict[str]:
        headers = CIMultiDict({"User-Agent": USER_AGENT})
        if self.gets_secrets(url):
            headers.update(configured_headers(self._settings))
        headers.update({"Accept": "application/json", **own})
        return headers

    def _moved(self, response: aiohttp.ClientResponse, url: URL, *, keeps_body: bool) -> URL | None:
        if response.status in ((307, 308) if keeps_body else (301, 302, 303, 307, 308)):
            with suppress(KeyError, ValueError):
                moved = self.check(str(url.join(URL(response.headers[hdrs.LOCATION]))))
                return moved if not keeps_body or moved.origin() == url.origin() else None
        return None


async def _json_of(response: aiohttp.ClientResponse) -> dict[str, Any]:
    if response.content_type == EVENT_STREAM or not (data := await read_at_most(response.content, MIB)):
        return {}
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(data), dict):
            return parsed
    return {}
