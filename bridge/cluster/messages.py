"""The messages that two replicas exchange on a pipe: a forwarded request, and then the parts of its response."""

import json
from typing import Literal, Self

import msgspec

from bridge.protocol.interfaces import Caller

Headers = list[tuple[str, str]]


class _Envelope(msgspec.Struct):
    """A message that is written as one line of JSON, followed by a body.

    It uses the standard library's JSON, because msgspec refuses the invalid UTF-8 that a header can hold.
    """

    def encode_with(self, body: bytes = b"") -> bytes:
        plain = msgspec.to_builtins(self, enc_hook=str)  # a header's name is a subclass of str
        return b"%s\n%s" % (json.dumps(plain).encode(), body)

    @classmethod
    def read(cls, message: bytes) -> tuple[Self, bytes]:
        head, _, body = message.partition(b"\n")
        return msgspec.convert(json.loads(head), cls), body


class ForwardedRequest(_Envelope):
    """An HTTP request that the sending replica has checked and authenticated, with the caller that it found."""

    server: str
    path: str
    method: str
    headers: Headers
    query: dict[str, str]
    query_string: str
    caller: Caller
    response_headers: Headers
    whole: bool
    announced: int = 0
    """The size of a large body. Only its two ends come along, and the whole follows once the owner says `continue`."""


class ResponsePart(_Envelope):
    """A whole response, or the start, some events or the end of a streamed one."""

    kind: Literal["continue", "declined", "response", "stream", "events", "end"]
    """A request that is `declined` has not run."""
    status: int = 200
    headers: Headers = []
    wants_receipt: bool = False
    """True if the owner waits until the client has taken this part, as for all `events` and a part with a notice."""

    @property
    def is_last(self) -> bool:
        return self.kind not in ("continue", "stream", "events")


REPORT = b"report"
"""A replica sends this instead of a `ForwardedRequest` to ask for the other's snapshot of counts."""
