"""One connection of a caller. It checks all that it receives, and forgets a call once that is over."""

import asyncio
import itertools
import re

import aiohttp
import msgspec

from tests.kit.words import NEW, NS, R3, message
from tools.soak.http_server import SHED_SECONDS
from tools.soak.state import Key
from tools.soak.wires import Http, Sse

_CALLER = re.compile(r"caller\d+")
_MARK = re.compile(r"caller\d+-\d+")
_NOT_RUN = "did not run"
_SHED = re.compile(r"The server answered HTTP (429|503)")


class Failed(Exception):
    """The bridge answered with an error, which a fault may well cause."""


class Unanswered(Exception):
    pass


class Call:
    def __init__(self, id, mark):
        self.id = id
        self.mark = mark
        self.starts_tool = False
        """True for a tool call, unless it brings answers to a tool that has begun to run."""
        self.is_large = False
        self.response = None
        self.post = None
        self.on_result = lambda result: None
        self.last_event = None
        self.heard = asyncio.Event()
        self.over = asyncio.Event()

    def end(self):
        self.heard.set()
        self.over.set()

    def fail(self, why):
        self.response = {"error": {"message": why}}
        self.end()

    async def result(self):
        await self.over.wait()
        if self.response is None:
            raise Unanswered("its stream ended without a response")
        if "error" in self.response:
            raise Failed(self.response["error"]["message"])
        return self.response["result"]


def answer_to(question):
    return {"action": "accept", "content": {"echo": question["params"]["message"]}}


class Client:
    def __init__(self, name, revision, wire, key, deployment, tally):
        self.name = name
        self.key = key
        self.takes_cookies = key is Key.COOKIE
        self.revision = revision
        self.deployment = deployment
        self.wire = wire(self)
        self._tally = tally
        self.can_answer = revision >= R3
        self.answers = True
        self.answer_delay = 0
        self.has_streams = issubclass(wire, Http) and not issubclass(wire, Sse)
        """Each call has one of its own."""
        self.updated = asyncio.Event()
        self.is_cut_off = False
        self._capabilities = {"elicitation": {}} if self.can_answer else {}
        self._info = {"name": name, "version": "1"}
        self._ids = itertools.count()
        self._waiting = {}

    async def greet(self):
        if self.revision != NEW:
            hello = {"protocolVersion": self.revision, "capabilities": self._capabilities, "clientInfo": self._info}
            await self.start("initialize", hello).result()
            await self.wire.send(message("notifications/initialized"))
            await self.wire.listen()
            await self.start("logging/setLevel", {"level": "info"}).result()

    def start(self, method, params, mark=None, meta=None):
        """Every caller uses the same ids and progress tokens, as real clients do."""
        call = Call(next(self._ids), mark)
        meta = (meta or {}) | ({"progressToken": call.id} if mark else {})
        if self.revision == NEW:
            meta |= {
                NS + "protocolVersion": NEW,
                NS + "clientCapabilities": self._capabilities,
                NS + "clientInfo": self._info,
                NS + "logLevel": "info",
            }
        if self.is_cut_off:
            raise Failed("The session had ended")
        call.starts_tool = method == "tools/call" and "requestState" not in params
        call.is_large = bool(params.get("arguments", {}).get("wanted"))
        self._waiting[call.id] = call
        self.deployment.requests_sent += 1
        self._carry(call, self.wire.send(message(method, params | {"_meta": meta}, id=call.id), call))
        return call

    def _carry(self, call, work):
        def ended(post):
            if not post.cancelled() and (post.exception() or self.has_streams):
                call.end()

        call.post = self.wire.spawn(work)
        call.post.add_done_callback(ended)

    def cut_off(self, why, has_cause):
        """Give up a legacy session that the bridge has ended."""
        if not (has_cause or self.is_cut_off):
            self._tally.add("dropped", f"{self.name}: {why}")
        self.is_cut_off = True
        for call in self._waiting.values():
            call.fail(why)

    def reconnect(self, call):
        if call.last_event and not call.over.is_set():
            call.post.cancel()
            self._carry(call, self.wire.resume(call))

    async def cancel(self, call):
        if self.revision == NEW and self.has_streams:
            call.post.cancel()
            self._waiting.pop(call.id, None)
        else:
            await self.wire.send(message("notifications/cancelled", {"requestId": call.id}))

    def receive(self, text, stream=None):
        body = msgspec.json.decode(text)
        if set(_CALLER.findall(text)) - {self.name}:
            self._tally.add("misdelivered", f"{self.name} got {text}")
        if "method" not in body:
            self._response(stream.id if stream and body.get("id") is None else body.get("id"), body, text)
        elif body["method"] == "notifications/resources/updated":
            self.updated.set()
        else:
            params = body.get("params", {})
            id = params.get("progressToken", params.get("_meta", {}).get(NS + "subscriptionId"))
            if call := self._waiting.get(id):
                self._check_mark(call, text)
                call.heard.set()
            if "id" in body:
                self._question(body)

    def _question(self, body):
        for call in self._waiting.values():
            if call.mark == body["params"]["message"]:
                call.heard.set()
        if self.answers:
            self.wire.spawn(self._answer(body))

    async def _answer(self, question):
        await asyncio.sleep(self.answer_delay)
        try:
            await self.wire.send({"jsonrpc": "2.0", "id": question["id"], "result": answer_to(question)})
        except aiohttp.ClientError as error:
            self._tally.add("failures", f"{self.name} could not answer: {error!r}")

    def _response(self, id, body, text):
        if call := self._waiting.pop(id, None):
            # A question on stdio names no call, so it may ride any call of its caller.
            if "inputRequests" not in body.get("result", {}):
                self._check_mark(call, text)
            if "error" in body:
                self._check_error(call, body["error"])
            call.on_result(body.get("result", {}))
            call.response = body
            call.end()
        else:
            self._tally.add("repeated", f"{self.name} got {text}")

    def _check_error(self, call, error):
        if _NOT_RUN in error["message"] and call.starts_tool:
            self._tally.refused[call.mark] = error["message"]
        if _SHED.search(error["message"]):
            data = error.get("data")
            if not (isinstance(data, dict) and 0 < data.get("retryAfter", 0) <= SHED_SECONDS):
                self._tally.add("hidden", f"{self.name} got {error}")

    def _check_mark(self, call, text):
        if set(_MARK.findall(text)) - {call.mark}:
            self._tally.add("misdelivered", f"the call {call.mark} got {text}")
