"""Who is behind an HTTP request."""

import hashlib
from collections.abc import Mapping

from multidict import istr

from bridge.protocol.interfaces import LOCAL_USER, STRANGER, Caller

_CREDENTIALS = tuple(map(istr, ("Authorization", "X-API-Key", "Api-Key")))
_FORWARDING = tuple(
    map(istr, ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP", "Via"))
)


def identify(headers: Mapping[str, str], *, private_listener: bool) -> Caller:
    """A credential is never read, only compared: it is for the server to say what it is worth."""
    if given := tuple((name, value) for name in _CREDENTIALS if (value := headers.get(name))):
        digest = hashlib.sha256(repr(given).encode()).hexdigest()
        return Caller(digest, given, digest)
    if private_listener and headers.keys().isdisjoint(_FORWARDING):
        return LOCAL_USER
    return STRANGER
