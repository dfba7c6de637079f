"""What each real server did with no gateway before it, so that `make test` can replay it.

    scripts/loopback.sh python -m tests.real_servers.recordings vllm sglang ollama llama.cpp

That writes two files for each server into `recorded/`:

    NAME.cuts.jsonl.xz   its replies to cuts of the turn in `cuts.py`, byte for byte
    NAME.parts.json      the requests of `parts.py` that it refused, or that lost a marker in it

Every cut is made. Of neighbouring cuts that look alike to a client, the first and last are kept.
The replies still differ in little, so they are compressed: `xzcat` shows them.
"""

import json
import lzma
import sys
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import httpx

from tests.real_servers import cuts, servers
from tests.real_servers.parts import parts_of
from tests.support import PATHS, PROTOCOLS

FOLDER = Path(__file__).with_name("recorded")


class Reply(NamedTuple):
    """A server's reply to `cuts.request`."""

    protocol: str
    is_streamed: bool
    cause: str | None  # "limit", the name of a failure, or None if the turn is whole
    tokens: int  # the limit, or how many tokens the model wrote
    status: int
    body: str
    is_broken: bool  # whether the connection closed before the body's end

    @property
    def limit(self):
        return self.tokens if self.cause == "limit" else cuts.AMPLE


@cache
def replies(name):
    lines = lzma.decompress((FOLDER / f"{name}.cuts.jsonl.xz").read_bytes()).splitlines()
    return [Reply(**json.loads(line)) for line in lines]


def lost_parts(name):
    """For each protocol, what became of each part that did not reach the model."""
    return json.loads((FOLDER / f"{name}.parts.json").read_text())


def _post(http, protocol, body):
    """A reply's status, its body as far as it came, and whether it broke off."""
    chunks, is_broken = [], False
    with http.stream("POST", PATHS[protocol], json=body) as response:
        try:
            for chunk in response.iter_text():
                chunks.append(chunk)
        except httpx.RemoteProtocolError:
            is_broken = True
    return response.status_code, "".join(chunks), is_broken


def _record_cuts(server, http, protocol, is_streamed):
    def reply(cause, tokens):
        server.say(cuts.TURN, failure=None if cause == "limit" else cause, after=tokens)
        body = cuts.request(protocol, tokens if cause == "limit" else cuts.AMPLE, is_streamed)
        if protocol == "chat" and is_streamed:
            body["stream_options"] = {"include_usage": True}  # as deltawire asks
        answer = _post(http, protocol, body)
        return Reply(protocol, is_streamed, cause, tokens or server.seen[0]["tokens"], *answer)

    yield (whole := reply(None, None))
    for cause in ("limit", *cuts.FAILURES[server.name]):
        yield from _distinct(reply(cause, tokens) for tokens in range(1, whole.tokens + 1))


def _distinct(series):
    def look(reply):
        return reply.status, cuts.view(reply.protocol, reply.status, reply.body.encode())

    for _, (first, *others) in groupby(series, look):
        yield from (first, *others[-1:])


def _record_parts(server, http, protocol):
    for name, part in parts_of(protocol).items():
        server.say("Done.")
        response = http.post(PATHS[protocol], json=part.body)
        if not response.is_success:
            yield name, f"status {response.status_code}"
        elif missing := part.missing(server.seen[0]["prompt"]):
            yield name, f"lost or moved {' '.join(missing)}"


def record(server):
    with httpx.Client(base_url=f"{server.url}/v1", timeout=120, trust_env=False) as http:
        lost = {protocol: dict(_record_parts(server, http, protocol)) for protocol in PROTOCOLS}
        (FOLDER / f"{server.name}.parts.json").write_text(json.dumps(lost, indent=2) + "\n")
        lines = [
            json.dumps(reply._asdict()) + "\n"
            for protocol in PROTOCOLS
            for is_streamed in (True, False)
            for reply in _record_cuts(server, http, protocol, is_streamed)
        ]
    (FOLDER / f"{server.name}.cuts.jsonl.xz").write_bytes(lzma.compress("".join(lines).encode()))


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        with servers.running(wanted) as started:
            record(started)
