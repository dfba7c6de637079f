"""Replies with a secret in them, and all that a client could read from one."""

import json

import deltawire
from deltawire import StreamError
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.steps import Save
from tests.support import block, chunk, frames, item, sse, translate
from tests.support.driver import reply, sent, upstreams

STEM, SECRET = "zqxwvk", "zqxwvk@vault.test"


class Open(str):
    """An id, a label or opaque state."""


def typed(kind, **fields):
    return {"type": Open(kind), **fields}


def chat_reply(parts, fields, is_cut, split):
    finish = "length" if is_cut else "stop"
    message = {name: value for part in parts for name, value in part.items()}
    whole = fields | {"choices": [{"index": 0, "message": message, "finish_reason": finish}]}
    deltas = []
    for name, value in message.items():
        if name == "audio":
            deltas += [{name: value | {"transcript": p}} for p in split(value["transcript"])]
        else:
            deltas += [{name: p} for p in (split(value) if isinstance(value, str) else [value])]
    return whole, sse(*map(chunk, deltas), chunk(finish=finish) | fields, b"[DONE]")


def block_events(index, whole, split):
    kind = whole["type"]
    if kind in ("text", "thinking"):
        deltas = [typed(f"{kind}_delta", **{kind: piece}) for piece in split(whole[kind])]
        return block(index, whole | {kind: ""}, *deltas)
    if "input" in whole:
        pieces = split(json.dumps(whole["input"]))
        deltas = [typed("input_json_delta", partial_json=piece) for piece in pieces]
        return block(index, whole | {"input": {}}, *deltas)
    if kind == "compaction":
        return block(index, typed(kind), whole | typed("compaction_delta"))
    return block(index, whole)


def messages_reply(parts, fields, is_cut, split):
    stop = {"stop_reason": "max_tokens" if is_cut else "end_turn"}
    events = [event for at, part in enumerate(parts) for event in block_events(at, part, split)]
    start = typed("message_start", message=fields | {"content": []})
    stream = sse(start, *events, typed("message_delta", delta=stop), typed("message_stop"))
    return typed("message", content=parts, **fields, **stop), stream


def item_events(index, whole, split):
    kind = whole["type"]
    if kind in ("message", "reasoning"):
        field = "content" if kind == "message" else "summary"
        section = whole[field][0]
        name = section["type"].replace("summary_text", "reasoning_summary_text")
        text = section.get("text") or section["refusal"]
        deltas = [(f"{name}.delta", {"delta": piece}) for piece in split(text)]
        return item(index, whole, *deltas, **{field: []})
    for field in {"code", "arguments"} & whole.keys():
        deltas = [(f"{kind}_{field}.delta", {"delta": piece}) for piece in split(whole[field])]
        return item(index, whole, *deltas, (f"{kind}_{field}.done", {field: whole[field]}))
    return item(index, whole)


def responses_reply(parts, fields, is_cut, split):
    parts = [part | {"id": f"item_{at}"} for at, part in enumerate(parts)]
    status = "incomplete" if is_cut else "completed"
    whole = fields | {"object": "response", "status": status, "output": parts}
    if is_cut:
        whole["incomplete_details"] = {"reason": "max_output_tokens"}
    events = [event for at, part in enumerate(parts) for event in item_events(at, part, split)]
    start = typed("response.created", response=fields | {"output": []})
    return whole, sse(start, *events, typed(f"response.{status}", response=whole))


WRITERS = {"chat": chat_reply, "responses": responses_reply, "messages": messages_reply}


def read_events(source, body, filters):
    reader, events = deltawire.stream(frames(body), source, filters=filters, fields=True), []
    try:
        events += reader
    except StreamError as error:
        events.append(error.result)
    deltas = "".join(getattr(event, "text", "") for event in events)
    return [deltas, repr([record.as_dict() for record in (*events, reader.result)])]


def read_stored(source, body, filters):
    """What a gateway's client gets, and what is stored for its later requests."""
    routing = Routing([Route("*", upstreams(source))], filters=filters)
    routing.has_store = True
    exchange = Exchange(routing, "responses", 0)
    request = {"model": "m", "input": "hi", "stream": not body.startswith(b"{")}
    exchange.receive_request(json.dumps(request).encode(), False, 0)
    reply(exchange, body)
    stored = [repr(step.items()) for step in exchange.output if type(step) is Save]
    return [*stored, sent(exchange)[1].decode()]


def readable(source, target, body, filters):
    """All that a client, an event or a later request can read. Deltas are also read joined."""
    texts = read_events(source, body, filters) + read_stored(source, body, filters)
    for protocol in {source, target}:
        output, translator = translate(source, protocol, frames(body), filters=filters)
        whole = deltawire.translate_response(body, source, protocol, filters=filters)
        texts += [output.decode(), whole.content.decode(), *read_events(protocol, output, None)]
        texts += [repr([owner.result.as_dict(), owner.losses]) for owner in (translator, whole)]
    return "\n".join(texts)
