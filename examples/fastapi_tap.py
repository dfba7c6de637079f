"""A route that relays Chat streams untouched and logs one record for each.

Run `uvicorn --app-dir examples fastapi_tap:app`, with OPENAI_BASE_URL set for another upstream.
Each caller's own key goes to the upstream.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

import deltawire

base_url = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
client = httpx.AsyncClient(base_url=base_url, timeout=300)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with client:
        yield


app = FastAPI(lifespan=lifespan)


def log(summary: deltawire.Summary) -> None:
    print(json.dumps(summary.as_dict()), flush=True)


async def relay(tap: deltawire.AsyncStream[bytes]) -> AsyncIterator[bytes]:
    try:
        async with tap:
            async for chunk in tap:
                yield chunk
    except deltawire.StreamFailed:
        # A bad status speaks for itself. After a 200, raising breaks the caller's connection,
        # so that it cannot take a cut stream for a whole one.
        if tap.status == 200:
            raise


@app.post("/v1/chat/completions")
async def chat(request: Request) -> StreamingResponse:
    sent = {k: v for k, v in request.headers.items() if k in ("authorization", "content-type")}
    body = await request.body()
    outgoing = client.build_request("POST", "chat/completions", content=body, headers=sent)
    response = await client.send(outgoing, stream=True)
    tap = deltawire.atap(response, "chat", on_summary=log)
    headers = {k: v for k, v in tap.headers.items() if k in ("content-type", "retry-after")}
    return StreamingResponse(relay(tap), response.status_code, headers)
