"""A small unmigrated server: MCP 2025-06-18 on stdio, with nothing but the standard library."""

import itertools
import json
import sys

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "old-example", "version": "1.0"},
}
NAME_FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
TOOLS = [{"name": "greet", "description": "Greets somebody. With no name, it asks for one.", "inputSchema": NAME_FORM}]

question_ids = itertools.count()
waiting = {}  # the id of each open question, and that of the call behind it


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def greet(call_id, name):
    send(id=call_id, result={"content": [{"type": "text", "text": f"Hello, {name}!"}]})


def handle(message):
    match message:
        case {"id": id, "method": "initialize"}:
            send(id=id, result=HELLO)
        case {"id": id, "method": "ping"}:
            send(id=id, result={})
        case {"id": id, "method": "tools/list"}:
            send(id=id, result={"tools": TOOLS})
        case {"id": id, "method": "tools/call", "params": {"name": "greet", "arguments": {"name": name}}}:
            greet(id, name)
        case {"id": id, "method": "tools/call", "params": {"name": "greet"}}:
            waiting[question := next(question_ids)] = id
            form = {"message": "Who is there?", "requestedSchema": NAME_FORM}
            send(id=question, method="elicitation/create", params=form)
        case {"id": id, "method": "tools/call"}:
            send(id=id, error={"code": -32602, "message": "Unknown tool"})
        case {"id": id, "method": _}:
            send(id=id, error={"code": -32601, "message": "Method not found"})
        case {"id": id} if id in waiting:
            greet(waiting.pop(id), message.get("result", {}).get("content", {}).get("name", "stranger"))


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        handle(json.loads(line))
