"""A turn of two calls, and what a client would make of it when it is cut.

A reply is read here from its raw JSON, without deltawire, and as the most trusting client reads it.
That client runs every closed call whose arguments parse, whatever the ending says. It takes a turn
for finished unless it is told of an error or of a limit.
"""

import json
import math
from contextlib import suppress
from typing import NamedTuple

from tests.support import bodies as b
from tests.support import frames

SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "depth": {"type": "integer"}},
    "required": ["path"],
}
# The second call is still valid when cut in its string, between its parameters or in its number.
CALLS = [{"path": "a"}, {"path": "b c", "depth": 12}]
# The ways in which each server's engine can give up. The files in `engines` say what they mean.
FAILURES = {
    "vllm": ("error", "abort"),
    "sglang": ("error", "abort"),
    "ollama": ("silence",),
    "llama.cpp": ("error",),
}
# After these failures, a server writes just what it writes for a model that ends its turn, so no
# gateway can tell. Each has the last token for which that holds. Both servers' Chat APIs say
# `abort`, which is why their profiles avoid these APIs.
_HIDDEN_UP_TO = {("vllm", "responses", "abort"): math.inf, ("sglang", "messages", "abort"): 21}
AMPLE = 1000
_LIMIT_FIELDS = {"chat": "max_tokens", "responses": "max_output_tokens", "messages": "max_tokens"}


def written(*calls):
    """Calls, each a name and its arguments, as Qwen 3.5 writes them."""
    return "\n".join(
        f"<tool_call>\n<function={name}>\n"
        + "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
        + "</function>\n</tool_call>"
        for name, arguments in calls
    )


TURN = "Hm\n</think>\n\nOK\n\n" + written(*(("rm", arguments) for arguments in CALLS))


def is_hidden(server, protocol, failure, after):
    """Whether a server's reply holds no trace of a failure after so many tokens."""
    return after <= _HIDDEN_UP_TO.get((server, protocol, failure), 0)


def request(protocol, limit, is_streamed):
    turns = {"input" if protocol == "responses" else "messages": [b.user("Tidy up.")]}
    settings = {"model": "m", "stream": is_streamed, _LIMIT_FIELDS[protocol]: limit}
    return settings | turns | {"tools": [b.tool(protocol, "rm", SCHEMA)]}


class View(NamedTuple):
    """What a client makes of a reply."""

    is_finished: bool
    calls: list  # the arguments of each call that it would run

    def faults(self):
        """What is wrong with this view of a turn that was cut."""
        found = ["the turn looks finished"] * self.is_finished
        return found + [f"a cut call looks whole: {c}" for c in self.calls if c not in CALLS]


def view(protocol, status, content):
    if status != 200:
        return View(False, [])
    is_whole = content.lstrip().startswith(b"{")
    payloads = [json.loads(content)] if is_whole else list(_payloads(content))
    is_cut, texts = _READERS[protocol](payloads)
    has_error = b"event: error\n" in content or any(
        p.get("error") or p.get("type") == "error" for p in payloads
    )
    calls = []
    for text in texts:
        with suppress(ValueError):
            calls.append(json.loads(text))
    return View(not (is_cut or has_error), calls)


def _payloads(stream):
    for frame in frames(stream):
        for line in frame.splitlines():
            if line.startswith(b"data:") and b"[DONE]" not in line:
                yield json.loads(line[5:])


def _read_chat(payloads):
    is_cut, texts = False, {}
    for choice in (choice for payload in payloads for choice in payload.get("choices") or ()):
        is_cut |= choice.get("finish_reason") == "length"
        message = choice.get("delta") or choice.get("message") or {}
        for place, call in enumerate(message.get("tool_calls") or ()):
            index = call["index"] if "delta" in choice else place
            texts[index] = texts.get(index, "") + (call["function"].get("arguments") or "")
    return is_cut, texts.values()


def _read_messages(payloads):
    is_cut, texts, open_calls = False, [], {}
    for payload in payloads:
        delta, index = payload.get("delta", {}), payload.get("index")
        is_cut |= "max_tokens" in (payload.get("stop_reason"), delta.get("stop_reason"))
        texts += [json.dumps(c["input"]) for c in payload.get("content", ()) if "input" in c]
        if payload.get("content_block", {}).get("type") == "tool_use":
            open_calls[index] = ""
        elif index in open_calls and payload["type"] == "content_block_stop":
            texts.append(open_calls.pop(index) or "{}")
        elif index in open_calls:
            open_calls[index] += delta.get("partial_json", "")
    return is_cut, texts


def _read_responses(payloads):
    last = payloads[-1].get("response", payloads[-1])
    done = [p["item"] for p in payloads if p.get("type") == "response.output_item.done"]
    calls = [item for item in done + (last.get("output") or []) if item["type"] == "function_call"]
    # The last event lists the calls again.
    texts = dict.fromkeys((call["call_id"], call["arguments"]) for call in calls)
    is_cut = last.get("status") in ("incomplete", "failed")
    return is_cut and payloads[-1].get("type") != "response.completed", [t for _, t in texts]


_READERS = {"chat": _read_chat, "messages": _read_messages, "responses": _read_responses}
