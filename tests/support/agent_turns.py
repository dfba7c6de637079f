"""A coding agent's conversation as it grows: each request repeats the last, and adds to it.

A Messages client is shaped like Claude Code. Its history comes before its prompt, the prompt opens
with a line that changes each time, and a cache breakpoint moves to the last block. A Responses
client is shaped like Codex.
"""

import json
import random
from contextlib import contextmanager
from unittest.mock import patch

from deltawire._core import loads, surveyed_loads
from tests.support.agent_requests import SHAPES, WORDS, agent_request, encoded

MARK = {"cache_control": {"type": "ephemeral"}}
# In a public trace of Claude Code and Codex, 96% of a mean request of 600 KB is the turn before.
GROWTH = 24_000


def agent_turns(protocol, size, seed=0, growth=GROWTH, **fields):
    """Yield without end the bodies of one conversation, the first of about `size` bytes."""
    rng, cycle = random.Random(seed), SHAPES[protocol][1]
    text = "\n".join(" ".join(rng.choices(WORDS, k=12)) for _ in range(400))
    body = json.loads(agent_request(protocol, 0))
    field = "input" if protocol == "responses" else "messages"
    *prompt, task = body[field]
    task["content"] = f"Task {rng.getrandbits(64):x}. {text[:400]}"
    entries = [encoded(entry) for entry in (*prompt, task)]
    used = len(encoded(body))

    def prose(length):
        return text[(at := rng.randrange(len(text) - length)) : at + length]

    while True:
        goal, size = max(size, used + 1), size + growth
        while used < goal:
            arguments = {"path": f"src/module_{rng.randrange(100)}.py", "pattern": prose(60)}
            call_id, tool = f"call_{rng.getrandbits(96):024x}", f"tool_{rng.randrange(24)}"
            items = cycle(prose(160), call_id, tool, arguments, prose(1800))
            entries += map(encoded, items)
            used += len(encoded(items))
        last = entries[-1]
        if protocol == "messages":
            items[-1]["content"][-1] |= MARK
            last = encoded(items[-1])
        shaped = SHAPED[protocol](body, rng) | {"stream": True} | fields
        history = b"[%b]" % b",".join([*entries[:-1], last])
        yield encoded(shaped | {field: "HISTORY"}).replace(b'"HISTORY"', history, 1)


def like_claude_code(body, rng):
    attribution = f"x-anthropic-billing-header: cc_entrypoint=cli; cch={rng.getrandbits(20):05x};"
    system = [
        {"type": "text", "text": attribution},
        {"type": "text", "text": body["system"]} | MARK,
    ]
    opening = {"model": body["model"], "messages": None, "system": system, "tools": body["tools"]}
    return opening | {"metadata": {"user_id": "user_1"}, "max_tokens": 8192}


def like_codex(body, rng):
    opening = {name: body[name] for name in ("model", "instructions", "input", "tools")}
    settings = {"tool_choice": "auto", "parallel_tool_calls": True, "store": False}
    return (
        opening | settings | {"include": ["reasoning.encrypted_content"], "prompt_cache_key": "k"}
    )


SHAPED = {"chat": lambda body, rng: body, "messages": like_claude_code, "responses": like_codex}


@contextmanager
def parsed_sizes():
    """Give a list of the length of each request, or part of one, that is parsed meanwhile."""
    sizes = []

    def counting(data, *levels):
        sizes.append(len(data))
        return surveyed_loads(data, *levels) if levels else loads(data)

    with (
        patch("deltawire._engine.conversion.loads", counting),
        patch("deltawire._model.requests.plain_json.surveyed_loads", counting),
        patch("deltawire.stores._histories.loads", counting),
        patch("deltawire._engine.reuse.spliced.loads", counting),
    ):
        yield sizes
