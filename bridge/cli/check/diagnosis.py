"""A failure as one line: its cause, and the fix where the error does not name one itself."""

import re
from collections import deque
from contextvars import ContextVar

import structlog
from structlog.typing import EventDict, Processor

from bridge import NAME
from bridge.cli.check.paste import without_secrets
from bridge.config import ServerSettings
from bridge.protocol.errors import PeerError, Refused, RpcError
from bridge.report.masking import Mask

_FIXES = {
    "broke: [^.]*$": "Check the port, and whether the URL should begin with http:// or https://",
    "--call-timeout": "Look at the server's log, or give it longer",
    r"server answered HTTP 5\d\d": "The server, or a gateway in front of it, is failing. Look at its log",
}
_LOOKS_LIKE_THE_CAUSE = re.compile(r"error|exception|fatal|denied|not found|missing|required", re.IGNORECASE)
_LONGEST_QUOTE = 200

last_words: ContextVar[deque[str]] = ContextVar("last_words")
"""The end of what the child of this task wrote to stderr."""


def log_listener(*, shown: bool) -> Processor:
    def keep(logger: object, method: str, entry: EventDict) -> EventDict:
        if entry["event"] == "server stderr":
            last_words.get(deque()).append(entry["line"])
        if not (shown or "exc_info" in entry):
            raise structlog.DropEvent
        return entry

    return keep


def diagnose(error: RpcError, settings: ServerSettings, *, offers_login: bool) -> str:
    cause = error.message.partition(". The outcome is unknown")[0]
    if isinstance(error, PeerError):
        return f"The server answered with error {error.code}: {_quoted(cause, settings)}. Look at the server's log"
    fix = next((fix for pattern, fix in _FIXES.items() if re.search(pattern, cause)), None)
    if isinstance(error, Refused) and error.status:
        fix = "Try again later" if error.status == 429 else _about_credentials(settings, offers_login)
    if settings.command and (lines := last_words.get()):
        line = next((line for line in reversed(lines) if _LOOKS_LIKE_THE_CAUSE.search(line)), lines[-1])
        what, stop, advice = cause.partition(". ")
        cause = f'{what}, saying "{_quoted(line, settings)}"{stop}{advice}'
    return f"{cause}. {fix}" if fix else cause


def _quoted(words: str, settings: ServerSettings) -> str:
    return Mask([settings]).apply(words.strip().encode(errors="replace"))[:_LONGEST_QUOTE]


def _about_credentials(settings: ServerSettings, offers_login: bool) -> str:
    if offers_login:
        return f"It wants a login. Run: {NAME} login {' '.join(without_secrets([settings.url or '']))}"
    if settings.header:
        return "The key in --header may be wrong or expired, or lack a permission: get a new one"
    return 'If it takes a key, give --header "Authorization: Bearer ${TOKEN}"'
