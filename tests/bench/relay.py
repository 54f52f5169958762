"""The least that a proxy on aiohttp can do: it passes bodies on unread. Its arguments are a port and a URL."""

import sys

import uvloop
from aiohttp import ClientSession, DummyCookieJar, web
from yarl import URL

PASSED = {"content-type", "accept", "mcp-protocol-version", "mcp-method", "mcp-name"}


async def relay_to(server):
    client = ClientSession(cookie_jar=DummyCookieJar())

    async def post(request):
        headers = [pair for pair in request.headers.items() if pair[0].lower() in PASSED]
        reply = await client.post(server, data=await request.read(), headers=headers)
        return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)

    app = web.Application(client_max_size=0)
    app.add_routes([web.post("/mcp", post)])
    return app


if __name__ == "__main__":
    app, loop = relay_to(URL(sys.argv[2])), uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), loop=loop, access_log=None, print=None)
