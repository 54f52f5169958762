"""Who is behind an HTTP request."""

import hashlib
from collections.abc import Mapping

from multidict import istr

from bridge.config import CREDENTIAL_HEADERS
from bridge.protocol.interfaces import LOCAL_USER, STRANGER, Caller, Pairs

_CREDENTIALS = tuple(map(istr, CREDENTIAL_HEADERS))
_FORWARDING = (
    *map(istr, ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto")),
    *map(istr, ("X-Real-IP", "CF-Connecting-IP", "True-Client-IP")),
)


def credentials(headers: Mapping[str, str]) -> Pairs:
    return tuple((name, value) for name in _CREDENTIALS if (value := headers.get(name)))


def is_credential(header: str) -> bool:
    return header.lower() in map(str.lower, CREDENTIAL_HEADERS)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def identify(headers: Mapping[str, str], *, local: bool) -> Caller:
    """A credential is never read, only compared: it is for the server to say what it is worth.

    `local` says that the listener and the name that the request used for it are both this machine's alone.
    """
    if given := credentials(headers):
        return Caller(id := digest(given), given, id)
    return LOCAL_USER if local and not is_forwarded(headers) else STRANGER


def is_forwarded(headers: Mapping[str, str]) -> bool:
    return any(map(headers.__contains__, _FORWARDING))
