"""Gemini's replies and requests for tests, and the SDK as their reader."""

import json

import httpx
import pytest

from tests.support import CORPUS, PROTOCOLS, needs_corpus

ALL_PROTOCOLS = (*PROTOCOLS, "gemini")
SIGNATURE = "c2lnbmVkL2J5K0dvb2dsZT8+"
STREAM_PATH = "/v1beta/models/m:streamGenerateContent?alt=sse"
USAGE = {"promptTokenCount": 5, "candidatesTokenCount": 7, "totalTokenCount": 12}
GOOGLE = CORPUS / "google"


def each_recorded(pattern):
    """Run a test on each of the corpus's Gemini files that match."""
    paths = [pytest.param(path, id=path.name) for path in sorted(GOOGLE.glob(pattern))]
    return pytest.mark.parametrize("path", paths or [pytest.param(None, marks=needs_corpus)])


def chunk(*parts, finish=None, usage=USAGE, **fields):
    """A chunk, or a whole response. A string is a text part, and `fields` are the candidate's."""
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    candidate = {"content": {"parts": parts, "role": "model"}, **fields}
    candidate |= {"finishReason": finish} if finish else {}
    return {
        "candidates": [candidate],
        "usageMetadata": usage,
        "modelVersion": "m",
        "responseId": "r1",
    }


def call(name="f", args=None, signature=None, **fields):
    """The part of a call."""
    part = {"functionCall": {"name": name, "args": args or {}, **fields}}
    return part | {"thoughtSignature": signature} if signature else part


def stream(*chunks):
    return b"".join(b"data: %b\r\n\r\n" % json.dumps(each).encode() for each in chunks)


def array(*chunks):
    """The same chunks as Google sends them without `alt=sse`."""
    return b"[%b\n]" % b"\n,\r\n".join(json.dumps(each, indent=2).encode() for each in chunks)


def content(role, *parts):
    return {"role": role, "parts": [{"text": p} if isinstance(p, str) else p for p in parts]}


def question(*later, **fields):
    return {"contents": [content("user", "hi"), *later], **fields}


def sdk(url="http://127.0.0.1:1", key="key", **client):
    """A google-genai client. `client` has the options of its httpx client."""
    from google import genai

    http = httpx.Client(trust_env=False, **client)
    return genai.Client(api_key=key, http_options={"base_url": url, "httpx_client": http})


def sdk_on(body):
    """A google-genai client that gets this body for every request."""
    return sdk(transport=httpx.MockTransport(lambda request: httpx.Response(200, content=body)))
