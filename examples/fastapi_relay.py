"""A Messages endpoint over a Chat server. It masks e-mail addresses, and refuses the tool `rm`.

Run `uvicorn --app-dir examples fastapi_relay:app`, with OPENAI_BASE_URL and OPENAI_API_KEY set.
"""

import os

import httpx
from fastapi import FastAPI, HTTPException, Request, Response

import deltawire

key = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
client = httpx.AsyncClient(base_url=os.environ["OPENAI_BASE_URL"], headers=key, timeout=None)
# The letters are the alphabets from Latin to Sinhala, and the full-width forms. With Chinese,
# Japanese, Korean or Thai letters, a match would also take the words around an address.
LETTER = r"a-zA-Z0-9_\u00c0-\u0dff\u1e00-\u1fff\uff10-\uff19\uff21-\uff3a\uff3f\uff41-\uff5a\uff0d-"
EMAIL = rf"[.%+&=#$/'\u2019\uff0e{LETTER}]+[@\uff20][{LETTER}]+(?:[.\uff0e][{LETTER}]+)+"
filters = [
    deltawire.Redact(EMAIL, "[email]"),
    deltawire.CheckCalls(lambda call: call.name != "rm"),
]
app = FastAPI()


@app.post("/v1/messages")
async def messages(request: Request) -> Response:
    try:
        conversion = deltawire.convert_request(await request.body(), "messages", "chat")
    except deltawire.DeltawireError as error:
        raise HTTPException(400, str(error)) from error
    upstream = client.stream("POST", "chat/completions", json=conversion.body)
    return deltawire.relay(upstream, conversion, filters=filters)
