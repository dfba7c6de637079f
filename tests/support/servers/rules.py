"""What a mock server is made of, and the checks that several servers share.

A check takes a request body and yields a dict for each place that breaks it. The dict fills in the
rule's message, which is the real server's wording. Where a rule cites no link, recording or source
file, that wording may be from memory, and errors of schema validation are shortened. Nothing here
comes from deltawire's profiles: the mocks are the independent check on them.
"""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

IGNORED = 200  # The status of a rule that the server breaks without saying so.


@dataclass(frozen=True)
class Rule:
    check: Callable
    message: str
    status: int = 400
    param: str | None = None
    code: str | None = None


@dataclass(frozen=True)
class Fault:
    message: str
    status: int
    param: str | None
    code: str | None


@dataclass(frozen=True)
class Server:
    """`rules` hold for the whole server, and `model_rules` only for the model that the mock runs.

    No profile can know a model's rules, so deltawire has to learn those from the refusals.
    """

    profile: str
    protocol: str
    error: Callable
    rules: tuple
    model_rules: tuple = ()
    base_path: str = "/v1"

    def with_model(self, *rules):
        return replace(self, rules=(*self.rules, *(rules or self.model_rules)), model_rules=())

    def unworded(self):
        """The same server, except that each of its errors says only "Bad request"."""

        def error(fault):
            return self.error(Fault("Bad request", fault.status, None, None))

        return replace(self, error=error)

    def faults(self, body):
        for rule in self.rules:
            for found in rule.check(body):
                param = rule.param and rule.param.format(**found)
                yield Fault(rule.message.format(**found), rule.status, param, rule.code)

    def refusal(self, body):
        return next((fault for fault in self.faults(body) if fault.status != IGNORED), None)

    def ignored(self, body):
        return [fault for fault in self.faults(body) if fault.status == IGNORED]


def when(condition):
    return lambda body: [{}] if condition(body) else []


def only_if(condition, check):
    return lambda body: check(body) if condition(body) else []


def objects(value):
    """Every object within a JSON value."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from objects(inner)


def parts(message, key="content"):
    return message[key] if isinstance(message.get(key), list) else []


def unknown_fields(names):
    known = {"model", "stream", *names.split()}
    return lambda body: ({"name": name} for name in body if name not in known)


def fields(names):
    return lambda body: ({"name": name} for name in names.split() if body.get(name) is not None)


def value_outside(name, values):
    def check(body):
        if body.get(name) not in (None, *values.split()):
            yield {"name": name, "value": body[name]}

    return check


def longer(name, most):
    def check(body):
        if isinstance(body.get(name), list) and len(body[name]) > most:
            yield {"name": name, "most": most, "length": len(body[name])}

    return check


def without_tools(names):
    return only_if(lambda body: not body.get("tools"), fields(names))


def functions(body):
    tools = [tool for tool in body.get("tools") or [] if tool.get("type") == "function"]
    return [tool.get("function", tool) for tool in tools]


def bad_function_names(body):
    for index, function in enumerate(functions(body)):
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", function["name"]):
            yield {"index": index, "name": function["name"]}


def subschemas(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    for key in ("properties", "$defs", "definitions"):
        for inner in (schema.get(key) or {}).values():
            yield from subschemas(inner)
    for key in ("anyOf", "oneOf", "allOf"):
        for inner in schema.get(key) or []:
            yield from subschemas(inner)
    yield from subschemas(schema.get("items"))


MAGIC = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFF": "image/webp",
    b"%PDF": "application/pdf",
}


def sniff(data):
    """The media type of base64 data, or None where a recording has left the bytes out."""
    try:
        head = base64.b64decode(data[:8])
    except ValueError:
        return None
    return next((kind for magic, kind in MAGIC.items() if head.startswith(magic)), None)


def output_limit(body, names="max_completion_tokens max_tokens max_output_tokens"):
    return next(((name, body[name]) for name in names.split() if body.get(name)), (None, 0))


def over_ceiling(most, *names):
    def check(body):
        name, asked = output_limit(body, *names)
        if asked > most:
            yield {"name": name, "asked": asked, "most": most}

    return check


def over_window(window):
    """The prompt and the output limit do not fit together. A token is taken as four bytes."""

    def check(body):
        prompt = len(json.dumps([body["messages"], body.get("tools")])) // 4
        asked = output_limit(body)[1]
        if prompt + asked > window:
            sizes = {"window": window, "prompt": prompt, "asked": asked, "total": prompt + asked}
            yield sizes | {"least": window - asked + 1, "over": window + 1}

    return check


# The rest are for Chat Completions.


def each_message(condition):
    def check(body):
        for index, message in enumerate(body["messages"]):
            if condition(message):
                yield {"index": index, "role": message["role"]}

    return check


def roles_outside(roles):
    return each_message(lambda message: message["role"] not in roles.split())


def unknown_message_fields(**known):
    def check(body):
        for index, message in enumerate(body["messages"]):
            names = {"role", "content", *known.get(message["role"], "").split()}
            for name in sorted(message.keys() - names):
                yield {"index": index, "role": message["role"], "name": name}

    return check


def each_part(condition):
    def check(body):
        for index, message in enumerate(body["messages"]):
            for position, part in enumerate(parts(message)):
                if condition(part, message["role"]):
                    found = {"index": index, "position": position, "type": part.get("type")}
                    yield found | {"role": message["role"]}

    return check


def parts_outside(user, others="text"):
    return each_part(lambda p, role: p["type"] not in (user if role == "user" else others).split())


def image_url(part):
    image = part.get("image_url") or ""
    return image["url"] if isinstance(image, dict) else image


images = each_part(lambda part, role: part["type"] == "image_url")
later_system = when(lambda b: any(m["role"] in ("system", "developer") for m in b["messages"][1:]))


def each_call(condition):
    def check(body):
        for index, message in enumerate(body["messages"]):
            for call in message.get("tool_calls") or []:
                if condition(call):
                    yield {"index": index, "id": call["id"], "length": len(call["id"])}

    return check


def has_broken_arguments(call):
    try:
        return not isinstance(json.loads(call["function"]["arguments"]), dict)
    except ValueError:
        return True


def other_tool_types(body):
    for index, tool in enumerate(body.get("tools") or []):
        if tool.get("type", "function") != "function":
            yield {"index": index, "type": tool.get("type")}


def unanswered_calls(body):
    waiting = []
    for message in [*body["messages"], {"role": "end"}]:
        if message["role"] == "tool":
            waiting = [id_ for id_ in waiting if id_ != message.get("tool_call_id")]
            continue
        if waiting:
            yield {"ids": ", ".join(waiting)}
        waiting = [call["id"] for call in message.get("tool_calls") or []]


def unasked_results(body):
    asked = []
    for message in body["messages"]:
        if message["role"] != "tool":
            asked = [call["id"] for call in message.get("tool_calls") or []]
        elif message.get("tool_call_id") not in asked:
            yield {"id": message.get("tool_call_id")}


def current_turn(body):
    """The messages after the user's last one."""
    roles = [message["role"] for message in body["messages"]]
    start = max((index + 1 for index, role in enumerate(roles) if role == "user"), default=0)
    return body["messages"][start:]


def reasoning_outside(*names):
    """Earlier reasoning that stands only in a field which the server does not read."""
    return each_message(
        lambda message: (
            any(message.get(name) for name in ("reasoning", "reasoning_content"))
            and not any(message.get(name) for name in names)
        )
    )


def format_of(body):
    return (body.get("response_format") or {}).get("type")


def choice_of(body):
    """`none`, `auto`, `required`, or the type of the object form."""
    choice = body.get("tool_choice") or "auto"
    return choice if isinstance(choice, str) else choice.get("type")


def choice_outside(kinds):
    return when(lambda body: choice_of(body) not in kinds.split())


def openai_error(fault):
    fields = {"type": "invalid_request_error", "param": fault.param, "code": fault.code}
    return {"error": {"message": fault.message, **fields}}
