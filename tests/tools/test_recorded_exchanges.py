"""The next request that we build, beside the one that each recording's own client sent."""

import json

from deltawire.tools import Outcome, next_request
from tests.support import CORPUS, decode, label, needs_corpus

# Where the recording's client did something else, and what that was.
DIFFERENT = {
    "chat/gemini-tool-loop-001#0": "minted its own id for a call with none; dropped the signature",
    "messages/anthropic-hosted-tool-006#0": "added a call and a result of its own",
    "responses/azure-tool-loop-001#0": "left out a reasoning item with no encrypted content",
    "responses/azure-tool-loop-002#0": "left out a reasoning item with no encrypted content",
    "responses/azure-tool-loop-003#0": "left out a reasoning item with no encrypted content",
    "responses/bedrock-tool-loop-001#0": "left out a reasoning item with no encrypted content",
    "responses/bedrock-reasoning-replay-001#0": "put the response's id before the call's",
    "responses/bedrock-reasoning-replay-001#1": "put the response's id before the call's",
    "responses/bedrock-reasoning-replay-002#0": "put the response's id before the call's",
    "responses/bedrock-reasoning-replay-002#1": "put the response's id before the call's",
    "responses/openai-hosted-tool-007#0": "left out the output of a hosted tool search",
    "responses/openai-hosted-tool-008#1": "added an additional_tools item",
    "responses/xai-reasoning-replay-001#0": "removed the reasoning item's id",
    "responses/xai-reasoning-replay-002#0": "removed the reasoning item's id",
}

OPAQUE_FIELDS = {"signature", "data", "encrypted_content", "thought_signature", "encrypted_index"}


def opaque(value):
    """Every opaque string within a value, in order."""
    if isinstance(value, list):
        return [found for inner in value for found in opaque(inner)]
    if not isinstance(value, dict):
        return []
    own = [value[name] for name in sorted(OPAQUE_FIELDS) if isinstance(value.get(name), str)]
    return [*filter(None, own), *opaque([value[name] for name in sorted(value)])]


def chat_outline(request):
    for message in request["messages"]:
        if message["role"] == "tool":
            yield "result", message.get("tool_call_id")
        elif message["role"] == "assistant":
            yield from (("opaque", state) for state in dict.fromkeys(opaque(message)))
            yield from (("call", call.get("id")) for call in message.get("tool_calls") or ())


def responses_outline(request):
    yield "previous_response_id", request.get("previous_response_id")
    for item in request["input"] if isinstance(request["input"], list) else ():
        kind = item.get("type", "message")
        if kind != "message":
            yield kind, item.get("call_id") or item.get("id"), item.get("encrypted_content")


def messages_outline(request):
    for message in request["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_result":
                yield "tool_result", block["tool_use_id"]
            elif message["role"] == "assistant" and block["type"] != "text":
                yield block["type"], block.get("id") or block.get("tool_use_id"), opaque(block)


OUTLINES = {"chat": chat_outline, "responses": responses_outline, "messages": messages_outline}


def tool_turns():
    """Each recorded turn that made calls and has a request after it."""
    for path in sorted((CORPUS / "exchanges").glob("*/*.json")):
        protocol, turns = path.parent.name, json.loads(path.read_bytes())["turns"]
        for number, turn in enumerate(turns[:-1]):
            body = turn.get("sse") or json.dumps(turn["response"])
            _, result = decode(protocol, body.encode())
            if result.tool_calls or result.stop_reason == "pause":
                yield (
                    f"{label(path)}#{number}",
                    turn["request"],
                    result,
                    turns[number + 1]["request"],
                )


def outlines(request, result, recorded):
    outcomes = [Outcome(call, "done") for call in reversed(result.tool_calls)]
    chain = recorded.get("previous_response_id") not in (None, request.get("previous_response_id"))
    built = next_request(request, result, outcomes, chain=chain)
    outline = OUTLINES[result.protocol]
    return list(outline(built)), list(outline(recorded))


@needs_corpus
def test_ids_order_and_opaque_state_agree_with_the_recordings():
    pairs = {name: outlines(*exchange) for name, *exchange in tool_turns()}
    assert len(pairs) > 100
    assert {name for name, (ours, theirs) in pairs.items() if ours != theirs} == DIFFERENT.keys()
