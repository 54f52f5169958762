"""What one caller does, over as many connections as it takes."""

import asyncio
import copy
import itertools
import random
import re
import time
from typing import NamedTuple

import aiohttp

from tests.kit.words import NEW
from tools.soak.client import Client, Failed, Unanswered, answer_to
from tools.soak.state import Key, State, is_refusal, own_content
from tools.soak.tally import PATIENCE
from tools.soak.tools import filler, text
from tools.soak.wires import Stdio

_MIX = {"plain": 40, "streamed": 15, "eliciting": 15, "cancelled": 8, "listing": 10, "listening": 4, "resumed": 4}
_MIX["large"] = 0.1
_LARGE_MB = (1, 8)
_CROWD_MB = (8, 48)
"""The sizes of the messages that many callers send at once."""
_HOLDING_SECONDS = 5
"""How long they leave a question unanswered or a result unread. Meanwhile other requests find no room."""
_OPEN_TOOL = "bridge_open_session"
_LEAVING = 0.004
"""The chance that a connection ends after a call."""
_KEEPING = 0.25
"""The chance that a caller next looks at its state."""
_VISITING = 0.05
"""The chance that it then also opens a second connection, in the same name."""


class Kind(NamedTuple):
    """A kind of client."""

    revision: str
    wire: type
    key: Key


class Caller:
    def __init__(self, number, kind, deployment, tally, seed):
        self.name = f"caller{number}"
        self._revision, self._wire, self._key = kind
        self._deployment = deployment
        self._tally = tally
        self._random = random.Random(f"{seed}/{number}")
        self._marks = itertools.count()
        self._client = None
        self._states = []

    def __str__(self):
        upstream = self._deployment.upstream
        how = f"{self._revision} on {self._wire.__name__} by {self._key}"
        return f"{self.name} ({how}, to {upstream.name} at {upstream.revision})"

    async def work(self, calls):
        while self._tally.progress < calls or self._tally.is_paused:
            if self._tally.is_paused:
                await asyncio.sleep(0.5)  # so that a starting bridge or a crowd gets the CPU
            if not (await self._connected() and await self._step()):
                await asyncio.sleep(0.5)  # else a server that is down would use up the calls
            if self._client and self._random.random() < _LEAVING:
                await (self._vanish() if self._random.random() < 0.7 else self.leave())

    async def _step(self):
        """Make some calls at once. `keep` is alone in its session, so that its notice cannot come with another call."""
        if self._random.random() >= _KEEPING:
            kinds = self._random.choices(list(_MIX), list(_MIX.values()), k=self._random.choice((1, 1, 1, 3)))
            return all(await asyncio.gather(*map(self._attempt, kinds)))
        if self._key in (Key.SESSION, Key.COOKIE) and self._random.random() < _VISITING:
            await self._visit()
        return all(await asyncio.gather(*(self._attempt("keeping", state) for state in self._states)))

    async def _visit(self):
        """Keep state on a second connection, which differs from the first in nothing but its key."""
        twin = copy.copy(self)
        twin._client = None
        if await twin._connected():
            await twin._attempt("keeping")
        await twin.leave()

    async def join_crowd(self):
        """Connect, make one very large call, and go. One caller in four never reads its result."""
        await asyncio.sleep(self._random.random())  # or making all the messages would hold up the other callers
        reads = self._random.random() < 0.75
        if await self._connected():
            await self._attempt("very_large" if reads else "unread")
        await self.leave(politely=reads)

    async def recover(self):
        """Once the faults are over, each kind of call must work again, and news must arrive."""
        # The bridge cannot know whose stream an anonymous client opens, so no news of a handle's session reaches it.
        hearing = () if self._key is Key.HANDLE else ("hearing",)
        for kind in ("plain", "streamed", "eliciting", "listing", "keeping", *hearing):
            for _ in range(5):
                if await self._connected() and await self._attempt(kind):
                    break
                await asyncio.sleep(2)
            else:
                self._tally.add("unrecovered", f"{self}: {kind}")
                return

    async def leave(self, politely=True):
        if client := self._client:
            self._client = None
            try:
                await asyncio.wait_for(client.wire.close(politely), PATIENCE)
            except (TimeoutError, aiohttp.ClientError) as error:
                self._tally.add("hung", f"{self}: leaving: {error!r}")

    async def _vanish(self):
        self._client.answers = False
        await self._attempt("abandoned")
        self._tally.faults["bridge on stdio killed" if self._wire is Stdio else "client vanished"] += 1
        await self.leave(politely=False)

    async def _connected(self):
        if self._client and self._client.is_cut_off:
            await self.leave()
        if self._client is None:
            if self._key is not Key.CALLER or not self._states:  # only that key outlasts a connection
                count = 2 if self._key in (Key.CONVERSATION, Key.HANDLE) else 1
                self._states = [State(self._key, self._deployment, self._tally) for _ in range(count)]
            if not await self._attempt("connecting"):
                await self.leave()
        for state in self._states:
            if self._client and state.needs_key:
                await self._attempt("getting_a_key", state)
        return self._client is not None

    async def _attempt(self, kind, state=None):
        mark = f"{self.name}-{next(self._marks)}"
        if kind not in ("connecting", "getting_a_key"):
            self._tally.count_call()
        self._deployment.calls_open += 1
        state = state or self._random.choice(self._states)
        try:
            async with asyncio.timeout(PATIENCE):
                await getattr(self, f"_{kind}")(mark, state)
        except Failed as error:
            state.failures.append(f"{kind} {mark} at {time.strftime('%X')}: {error}")
            self._tally.outcomes["error: " + re.sub(r"\d+", "N", str(error))[:150]] += 1
        except (TimeoutError, Unanswered, aiohttp.ClientError) as error:
            self._tally.add("hung", f"{self}: {kind} {mark}: {error!r}")
        else:
            self._tally.outcomes[kind] += 1
            return True
        finally:
            self._deployment.calls_open -= 1
        return False

    def _start(self, tool, mark, state, extra=None, **arguments):
        params = {"name": tool, "arguments": {"mark": mark, **arguments, **state.arguments}, **(extra or {})}
        call = self._client.start("tools/call", params, mark, state.meta)
        call.on_result = state.hear
        return call

    async def _finish(self, call, tool, state, **arguments):
        result = await call.result()
        while result.get("resultType") == "input_required":
            await asyncio.sleep(self._client.answer_delay)
            answers = {key: answer_to(question) for key, question in result["inputRequests"].items()}
            extra = {"inputResponses": answers, "requestState": result["requestState"]}
            result = await self._start(tool, call.mark, state, extra, **arguments).result()
        if is_refusal(result):
            raise Failed("The handle has ended")
        content = own_content(result) or []
        rest = text(filler(arguments["wanted"]))["content"] if "wanted" in arguments else []
        if content[:1] != text(call.mark)["content"] or len(content) != 1 + len(rest):
            self._tally.add("misdelivered", f"{self}: {call.mark} ended with {result}")
        elif content[1:] != rest:
            self._tally.add("damaged", f"{self}: {call.mark} ended with {result}")
        return result

    async def _call(self, tool, mark, state, **arguments):
        return await self._finish(self._start(tool, mark, state, **arguments), tool, state, **arguments)

    async def _connecting(self, mark, state):
        self._client = Client(self.name, self._revision, self._wire, self._key, self._deployment, self._tally)
        await self._client.wire.open()
        await self._client.greet()

    async def _getting_a_key(self, mark, state):
        """A modern server gives none. The caller tries again when a notice says that its state was not kept."""
        state.needs_key = False
        state.arguments = {}
        if self._key is Key.COOKIE:
            await self._client.start("server/discover", {}).result()
        elif any(tool["name"] == _OPEN_TOOL for tool in await self._tools()):
            opened = await self._client.start("tools/call", {"name": _OPEN_TOOL, "arguments": {}}).result()
            state.arguments = opened.get("structuredContent", {})

    async def _keeping(self, mark, state):
        began = time.monotonic()
        state.judge(await self._call("keep", mark, state, keeper=state.name), began, self)

    async def _plain(self, mark, state):
        await self._call("plain", mark, state)

    async def _streamed(self, mark, state):
        await self._call("stream", mark, state)

    async def _eliciting(self, mark, state):
        await self._call("ask" if self._client.can_answer else "stream", mark, state)

    async def _large(self, mark, state, megabytes=_LARGE_MB):
        """Make a call whose request is large, or its result, or both."""
        size = self._size(megabytes)
        sent, wanted = self._random.choice(((size, 0), (0, size), (size, size)))
        tool = self._random.choice(("plain", "stream", *(("ask", "ask") if self._client.can_answer else ())))
        await self._call(tool, mark, state, filler=filler(sent), sent=sent, wanted=wanted)

    async def _very_large(self, mark, state):
        self._client.answer_delay = _HOLDING_SECONDS
        await self._large(mark, state, _CROWD_MB)

    async def _unread(self, mark, state):
        self._client.wire.reading.clear()
        tool = self._random.choice(("plain", "stream"))
        self._start(tool, mark, state, filler="", sent=0, wanted=self._size(_CROWD_MB))
        await asyncio.sleep(_HOLDING_SECONDS)

    def _size(self, megabytes):
        return int(self._random.uniform(*megabytes) * 1e6)

    async def _resumed(self, mark, state):
        call = self._start(tool := "ask" if self._client.can_answer else "stream", mark, state)
        await call.heard.wait()
        self._client.reconnect(call)
        await self._finish(call, tool, state)

    async def _cancelled(self, mark, state):
        call = self._start("hold", mark, state)
        await call.heard.wait()
        await self._client.cancel(call)

    async def _abandoned(self, mark, state):
        await self._start("ask" if self._client.can_answer else "hold", mark, state).heard.wait()

    async def _tools(self):
        return (await self._client.start("tools/list", {}).result())["tools"]

    async def _listing(self, mark, state):
        if not await self._tools():
            raise Failed("The list is empty")

    async def _listening(self, mark, state, until_heard=False):
        client = self._client
        uri = f"soak://{mark}"
        client.updated.clear()
        if self._revision == NEW:
            listen = client.start("subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}}, mark)
            await listen.heard.wait()
        else:
            await client.start("resources/subscribe", {"uri": uri}).result()
        try:
            await self._call("touch", mark, state, uri=uri)
            if until_heard:
                await asyncio.wait_for(client.updated.wait(), 5)
        except TimeoutError:
            raise Failed("No news of a watched resource") from None
        finally:
            if self._revision == NEW:
                await client.cancel(listen)
            else:
                await client.start("resources/unsubscribe", {"uri": uri}).result()

    async def _hearing(self, mark, state):
        await self._listening(mark, state, until_heard=True)
