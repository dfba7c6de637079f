"""The least that a gateway can do on uvicorn and aiohttp: copy bytes, and look at none of them.

Usage: python bare_relay.py UPSTREAM_URL PORT
"""

import sys
from functools import cache

import aiohttp
import uvicorn


@cache
def session():
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
    )


async def app(scope, receive, send):
    pieces, more = [], True
    while more:
        message = await receive()
        pieces.append(message["body"])
        more = message["more_body"]
    url, headers = sys.argv[1] + scope["path"], {"content-type": "application/json"}
    async with session().post(url, data=b"".join(pieces), headers=headers) as response:
        kind = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": response.status, "headers": kind})
        read = response.content.readany
        while chunk := await read():
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


if __name__ == "__main__":
    uvicorn.run(
        app,
        host="127.0.0.1",
        port=int(sys.argv[2]),
        ws="none",
        lifespan="off",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
    )
