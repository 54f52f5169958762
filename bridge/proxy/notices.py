"""The text blocks that tell a model that a server's state is lost, or is about to be."""

from collections.abc import Callable
from contextvars import ContextVar

from bridge.protocol.raw import NULL, Fields, as_array, raw

OPEN_TOOL = "bridge_open_session"
CLOSE_TOOL = "bridge_close_session"
HANDLE_ARGUMENT = "bridge_session"

STATE_LOST = "This call ran in a new session with the server. Any state from earlier calls is lost."
ENDS_WITH_CALL = "This call had a session to itself, so any state that it left on the server is lost."
NEW_TOKEN = "This call began a new session, which ends with its access token. Any state under an earlier token is lost."
CLIENT_CHANGED = (
    "This call ran in a new session with the server, because the client's headers, cookies, query or capabilities "
    "differ from those of earlier calls. It does not see their state."
)
HOW_TO_KEEP = f"To keep state, call {OPEN_TOOL} and pass its handle as {HANDLE_ARGUMENT} in each call."

_LABEL = "[MCP bridge]"
_BLOCK_START = b'{"type":"text","text":"' + _LABEL.encode()
_LOSS_BLOCK = b'%s %s"}' % (_BLOCK_START, STATE_LOST.encode())
_LONGEST_BLOCK = 512


def add_notice(result: Fields, *sentences: str) -> bool:
    """End a tool's result with one more text block. Return False for a result with no content, such as a new task."""
    if (content := as_array(result.get("content"))) is None:
        return False
    result["content"] = raw([*content, {"type": "text", "text": " ".join((_LABEL, *sentences))}])
    return True


def without_notice(result: Fields) -> Fields:
    """Return a tool's result as it was before `add_notice`."""
    if _BLOCK_START not in bytes(memoryview(result.get("content", NULL))[-_LONGEST_BLOCK:]):
        return result
    *content, last = as_array(result["content"]) or [NULL]
    return result | {"content": raw(content)} if bytes(last).startswith(_BLOCK_START) else result


def tells_of_loss(response: bytes | None) -> bool:
    """True if an encoded response has the notice of lost state."""
    return response is not None and _LOSS_BLOCK in response


class Delivery:
    """The response to one request. A notice that it carries is due again if the response is known to be lost."""

    def __init__(self) -> None:
        self._has_failed = False
        self._restore: Callable[[], None] | None = None

    @property
    def has_notice(self) -> bool:
        return self._restore is not None

    def if_failed(self, restore: Callable[[], None]) -> None:
        self._restore = restore
        if self._has_failed:  # a legacy client's call goes on without its connection
            restore()

    def fail(self) -> None:
        self._has_failed = True
        if self._restore:
            self._restore()


delivery: ContextVar[Delivery | None] = ContextVar("delivery", default=None)
"""A transport sets this if it can tell that a response was lost."""
