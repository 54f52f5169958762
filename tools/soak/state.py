"""The state that a caller keeps on a server, and the judgement of what it finds there later."""

import itertools
import time
import uuid
from enum import StrEnum

from tools.soak.deployment import SETTINGS
from tools.soak.tools import STATE

_NOTICE = "[MCP bridge]"
_LOST = "Any state from earlier calls is lost"
_ENDS_WITH_CALL = "had a session to itself"
_HANDLE_ENDED = "is unknown or has ended"
_numbers = itertools.count()


class Key(StrEnum):
    """What leads a caller's requests to its session. Callers with a cookie or a handle are anonymous."""

    SESSION = "legacy session"
    COOKIE = "cookie"
    CONVERSATION = "conversation id"
    HANDLE = "handle"
    CALLER = "caller"
    STDIO = "stdio"


ANONYMOUS = (Key.COOKIE, Key.HANDLE)


def could_expire(since):
    return time.monotonic() - since > SETTINGS["idle-timeout"]


def _last_text(result):
    return result["content"][-1]["text"] if result.get("content") else ""


def _notice(result):
    return words if (words := _last_text(result)).startswith(_NOTICE) else ""


def own_content(result):
    return result["content"][:-1] if _notice(result) else result.get("content")


def is_refusal(result):
    return bool(result.get("isError")) and _HANDLE_ENDED in _last_text(result)


class State:
    """What one connection, conversation or handle has left in its session, and whether it has heard of a loss."""

    def __init__(self, key, deployment, tally):
        self.name = f"{key} {next(_numbers)}"
        self._key = key
        self._deployment = deployment
        self._tally = tally
        self.meta = {"threadId": uuid.uuid4().hex} if key is Key.CONVERSATION else {}
        self.arguments = {}
        """The handle, if it has one."""
        self.needs_key = key in ANONYMOUS
        self._kept = None
        """What the server said that it holds, when it was last asked."""
        self._kept_at = None
        self._told = False
        self.failures = []
        """The calls that have failed since it was last asked. One of them may have had the notice."""

    def hear(self, result):
        """Note what the bridge says of the state in a tool's result."""
        self._told |= is_refusal(result) or _LOST in _notice(result)
        self.needs_key |= self._key in ANONYMOUS and (is_refusal(result) or _ENDS_WITH_CALL in _notice(result))

    def judge(self, result, began, who):
        """Judge a result of the tool `keep`, which `hear` has had. No other call of this state may be in flight."""
        found = result.get("_meta", {}).get(STATE)  # A modern server keeps nothing.
        if found and found["keepers"] != [self.name]:
            self._tally.add("crossed", f"{who}: {self.name} found the state of {found['keepers']}")
        if self._kept:
            self._compare(found, f"{who}: {self.name} had {self._kept}, and got {result} after {self.failures}")
        self._kept = None if _ENDS_WITH_CALL in _notice(result) else found
        self._kept_at = began
        self._told = False
        self.failures = []

    def _compare(self, found, details):
        deployment = self._deployment
        if found and found["since"] == self._kept["since"]:
            across = self._key is not Key.STDIO and deployment.disturbed_since(self._kept_at)
            self._tally.states[f"{self._key}: kept{' through a fault of the bridge' if across else ''}"] += 1
            return
        self._tally.states[f"{self._key}: lost"] += 1
        if not self._told:
            self._tally.add("untold", details)
        server_lived = found and found["server"] == self._kept["server"]
        has_cause = self._kept_at < max(deployment.sessions_end_until, deployment.state_ends_until)
        if server_lived and not (has_cause or could_expire(self._kept_at)):
            self._tally.add("dropped", details)
