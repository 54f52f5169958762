"""Who is behind an HTTP request."""

import hashlib
from collections.abc import Mapping

from multidict import istr

from bridge.protocol.interfaces import LOCAL_USER, STRANGER, Caller

_CREDENTIALS = tuple(map(istr, ("Authorization", "X-API-Key", "Api-Key")))
_FORWARDING = tuple(
    map(
        istr,
        (
            "Forwarded",
            "Via",
            "X-Forwarded-For",
            "X-Forwarded-Host",
            "X-Forwarded-Proto",
            "X-Real-IP",
            "CF-Connecting-IP",
            "True-Client-IP",
        ),
    )
)


def identify(headers: Mapping[str, str], *, local: bool) -> Caller:
    """A credential is never read, only compared: it is for the server to say what it is worth.

    `local` says that the listener and the name that the request used for it are both this machine's alone.
    """
    if given := tuple((name, value) for name in _CREDENTIALS if (value := headers.get(name))):
        digest = hashlib.sha256(repr(given).encode()).hexdigest()
        return Caller(digest, given, digest)
    if local and not any(map(headers.__contains__, _FORWARDING)):
        return LOCAL_USER
    return STRANGER
