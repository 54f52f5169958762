"""A scripted server that keeps a cart in each session, and the steps that its tests share."""

from aiohttp import web

from tests.kit.words import text, until

OPEN = "bridge_open_session"
CLOSE = "bridge_close_session"
ARGUMENT = "bridge_session"
ADD = {"name": "add", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}


def keeps_carts(server):
    """The tool `add` puts one letter into the session's cart, and returns the cart. The test answers other tools."""

    def call(run):
        if run.params["name"] == "add":
            run.session.cart = getattr(run.session, "cart", "") + run.params["arguments"]["item"]
            run.answer(content=[text(run.session.cart)])

    server.on["tools/call"] = call
    server.on["tools/list"] = lambda run: run.answer(tools=[ADD])
    server.on["resources/read"] = lambda run: run.answer(
        contents=[{"uri": "cart://", "text": getattr(run.session, "cart", "")}]
    )
    return server


def takes_tokens(server, *tokens):
    """The server accepts only these tokens, and challenges as one that uses OAuth."""

    async def check(request, body):
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in tokens:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Bearer resource_metadata="http://s/meta"'})
        return None

    server.intercept = check


async def add(client, item, handle=None, meta=None):
    """Return the texts of the result: the cart, and then any notice."""
    arguments = {"item": item} | ({ARGUMENT: handle} if handle else {})
    result = await client.calls("tools/call", name="add", arguments=arguments, _meta=meta or {})
    return [block["text"] for block in result["content"]]


async def until_told(client, notice):
    """Call until a result has the notice. A call may overtake the bridge's finding that an earlier result is lost."""

    async def is_told():
        return notice in await add(client, "")

    await until(is_told)


async def read_cart(client, meta=None):
    return (await client.calls("resources/read", uri="cart://", _meta=meta or {}))["contents"][0]["text"]


async def opened(client):
    result = await client.calls("tools/call", name=OPEN)
    assert result["content"] == [text(result["structuredContent"][ARGUMENT])]
    return result["structuredContent"][ARGUMENT]


async def is_refused(client, handle):
    result = await client.calls("tools/call", name="add", arguments={"item": "!", ARGUMENT: handle})
    return result.get("isError", False) and "did not run" in result["content"][0]["text"]


async def tool_names(client):
    return [tool["name"] for tool in (await client.calls("tools/list"))["tools"]]
