"""`Tokenizer` against other SSE readers, each from bytes to frames."""

import codecs
import json
import shutil
import statistics
import subprocess
from functools import partial

import pytest
from httpx_sse._decoders import SSEDecoder, SSELineDecoder

from benchmarks.conftest import seconds
from deltawire import Tokenizer
from tests.support import PROTOCOLS, ROOT
from tests.support.streams import turn

NODE_PACKAGES = ROOT / "build" / "node"
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def tokenize(chunks):
    tokenizer, count = Tokenizer(), 0
    for chunk in chunks:
        for _ in tokenizer.feed(chunk):
            count += 1
    return count


def httpx_sse(chunks):
    text, lines, decoder = codecs.getincrementaldecoder("utf-8")(), SSELineDecoder(), SSEDecoder()
    count = 0
    for chunk in chunks:
        for line in lines.decode(text.decode(chunk)):
            if decoder.decode(line) is not None:
                count += 1
    return count


@each_protocol
def test_against_httpx_sse(compare, protocol):
    frames = turn(protocol)
    assert tokenize(frames) == httpx_sse(frames) == len(frames)
    contenders = {"deltawire": partial(tokenize, frames), "httpx-sse": partial(httpx_sse, frames)}
    compare(f"{protocol}, a frame per feed", contenders, len(frames), targets={"httpx-sse": 10})


@each_protocol
def test_against_eventsource_parser(record, protocol, tmp_path):
    frames, theirs = turn(protocol), None
    if shutil.which("node") and (NODE_PACKAGES / "node_modules" / "eventsource-parser").is_dir():
        file = tmp_path / "frames.json"
        file.write_text(json.dumps([frame.decode() for frame in frames]))
        script = ROOT / "benchmarks" / "eventsource_parser.mjs"
        theirs = float(subprocess.check_output(["node", script, NODE_PACKAGES, file]))
    ours = statistics.median(seconds(partial(tokenize, frames), 1) for _ in range(200))
    costs = {"deltawire": ours / len(frames), "eventsource-parser on Node": theirs}
    record(f"{protocol}, a frame per feed", costs, "frame", {"eventsource-parser on Node": 2})
