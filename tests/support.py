"""Where the recorded streams are, and the small helpers that many tests share."""

import json
import re
from pathlib import Path

import pytest

import deltawire

ROOT = Path(__file__).resolve().parent.parent
CORPUS = ROOT.parent / "shared" / "corpus"
PROTOCOLS = ("chat", "responses", "messages")

QUIRKS = sorted((ROOT / "tests" / "quirks").glob("*/*.sse"))
RECORDED = sorted((CORPUS / "streams").glob("*/*.sse"))

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="../shared/corpus is absent")


def label(path):
    return f"{path.parent.name}/{path.stem}"


def each_stream(test):
    """Run a test on every quirk and, where the corpus is present, on every recording."""
    absent = [] if RECORDED else [pytest.param(None, marks=needs_corpus, id="corpus")]
    paths = [pytest.param(path, id=label(path)) for path in QUIRKS + RECORDED]
    return pytest.mark.parametrize("path", paths + absent)(test)


def expected(path):
    return json.loads(path.with_suffix(".expected.json").read_bytes())


def frames(body):
    return [frame for frame in re.split(rb"(?<=\n\n)|(?<=\r\n\r\n)", body) if frame]


def pieces(body, size):
    return [body[start : start + size] for start in range(0, len(body), size)]


def sse(*payloads):
    """Frames for JSON payloads, named after their `type`. Bytes are sent as data unchanged."""
    body = b""
    for payload in payloads:
        if isinstance(payload, dict) and "type" in payload:
            body += f"event: {payload['type']}\n".encode()
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        body += b"data: " + data + b"\n\n"
    return body


def decode(protocol, chunks, **options):
    """Return the events and the result of a stream, given whole or as chunks."""
    decoder = deltawire.Decoder(protocol, **options)
    events = []
    for chunk in [chunks] if isinstance(chunks, bytes) else chunks:
        events += decoder.feed(chunk)
    return events + decoder.close(), decoder.result
