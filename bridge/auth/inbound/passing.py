"""Decides which of a client's headers and query go to an HTTP server, and records them in its `Caller`."""

import hmac
from collections.abc import Sequence
from functools import lru_cache

from aiohttp import hdrs
from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDictProxy

from bridge.auth.caller import digest
from bridge.auth.inbound.query import QueryRules
from bridge.auth.inbound.session_cookie import other_cookies
from bridge.net.header_kinds import Kind, kind_of, named_by_connection, without_proxy_cookies
from bridge.net.outbound import configured_headers
from bridge.net.passed_secrets import trace_no_secrets_of
from bridge.observability.log import log
from bridge.observability.trace import tracer
from bridge.protocol.errors import INVALID_REQUEST, RpcError
from bridge.protocol.interfaces import Caller, Pairs, ReturnedHeaders
from bridge.settings import ServerSettings
from bridge.settings.secrets import holds_a_key

_REMEMBERED_PLANS = 64
_REMEMBERED_VALUES = 8
_MOST_LOGGED = 100
_LONGEST_LOGGED = 100


def only_relays(settings: ServerSettings) -> bool:
    """True if the bridge adds no authority to a request, so that a client gains nothing by what it sends along."""
    return not (holds_a_key(settings) or settings.logs_in or settings.verifies_callers or settings.forward_header)


class _Plan(Struct, eq=False):
    """What to do with the headers of every request that has the same header names."""

    passed: dict[str, Kind]
    """The name and the kind of each header that passes."""
    configured: list[str]
    """The names that must have the configured value."""


@lru_cache(_REMEMBERED_VALUES)
def _divide(plan: _Plan, query: str, *values_of_each: Sequence[str]) -> tuple[Pairs, Pairs, str, str]:
    """Return a caller's `relayed`, `dividing`, `partition` and `sender`. A client mostly repeats its values."""
    relayed = []
    keyed = []
    dividing = []
    for (name, kind), values in zip(plan.passed.items(), values_of_each, strict=True):
        if name is hdrs.COOKIE:
            values = [others for header in values if (others := other_cookies(header))]
        for value in values:
            relayed.append((name, value if value.isascii() else _writable(value)))
            if kind is Kind.SENDER:
                keyed.append((name.lower(), value))
            elif name is hdrs.COOKIE:
                dividing += [("cookie", each) for each in without_proxy_cookies(value)]
            elif kind is Kind.CUSTOM:
                dividing.append((name.lower(), value))
    partition = digest(query, dividing) if query or dividing else ""
    return tuple(relayed), tuple(dividing), partition, digest(keyed) if keyed else ""


class Passing:
    """Applies one HTTP server's settings to the headers and the query of each request."""

    def __init__(self, settings: ServerSettings, root: str) -> None:
        self._root = root or "/"
        self._relays = only_relays(settings)
        self.query = QueryRules(settings, relays=self._relays)
        self._configured = configured_headers(settings)
        self._drops_cookies = not (self._relays or hdrs.COOKIE in self._configured)
        self._named = set(map(str.lower, settings.forward_header))
        self._caller_header = (settings.caller_header or "").lower()
        self._logged: set[str] = set()
        self._plan = lru_cache(_REMEMBERED_PLANS)(self._make_plan)

    def apply(self, caller: Caller, headers: CIMultiDictProxy[str], query: str) -> Caller:
        """Return the caller with these headers and a query that has been checked. Raise 400 for an override."""
        plan = self._plan(tuple(headers), *headers.getall(hdrs.CONNECTION, ()))
        for name in plan.configured:
            self._refuse_override(name, headers)
        if self._drops_cookies and any(map(other_cookies, headers.getall(hdrs.COOKIE, ()))):
            self._log_dropped("cookie")
        relayed, dividing, partition, sender = _divide(plan, query, *map(tuple, map(headers.getall, plan.passed)))
        returned = ReturnedHeaders(self._root) if self._relays else None
        caller = replace(
            caller,
            relayed=relayed,
            query=query,
            dividing=dividing,
            partition=partition,
            sender=sender,
            returned=returned,
        )
        if tracer.on:
            trace_no_secrets_of(caller)
        return caller

    def _make_plan(self, names: tuple[str, ...], *connection: str) -> _Plan:
        plan = _Plan({}, [])
        for_one_hop = named_by_connection(connection)
        # The order of different headers means nothing, so it must not change a digest.
        for lower, name in sorted({name.lower(): str(name) for name in names}.items()):
            kind = kind_of(lower)
            if kind is Kind.OWN or lower in for_one_hop or lower == self._caller_header:
                continue
            # Some servers read `X_Tenant` as `X-Tenant`.
            if name in self._configured or name.replace("_", "-") in self._configured:
                # A client's library sends the other kinds and cookies by itself, so they are no attempt to override.
                if kind is Kind.CUSTOM and lower != "cookie":
                    plan.configured.append(name)
            elif self._relays or (lower in self._named and kind is Kind.PER_REQUEST):
                plan.passed[hdrs.COOKIE if lower == "cookie" else name] = kind
            elif kind is Kind.CUSTOM and lower not in self._named and lower != "cookie":
                self._log_dropped(lower[:_LONGEST_LOGGED])
        return plan

    def _refuse_override(self, name: str, headers: CIMultiDictProxy[str]) -> None:
        given = ", ".join(headers.getall(name)).encode(errors="replace")
        if not hmac.compare_digest(given, self._configured.get(name, "").encode()):
            why = f"The bridge sets the header {name} itself (--header), and a client cannot change it"
            raise RpcError(INVALID_REQUEST, why, status=400)

    def _log_dropped(self, name: str) -> None:
        if name not in self._logged and len(self._logged) < _MOST_LOGGED:
            self._logged.add(name)
            log.warning("a client's header does not reach the server", header=name, see="--forward-header")


def _writable(value: str) -> str:
    """Read a value that is not UTF-8 as Latin-1. aiohttp writes only UTF-8, and would leave the other bytes out."""
    data = value.encode(errors="surrogateescape")
    return value if data.decode(errors="replace") == value else data.decode("latin-1")
