"""The profile rules that state what a client left for the server to work out.

A lenient server reads each of these as its client meant it, and a validator rejects it:

    "content": ["Hi"]                                     a part that is a bare string
    "content": [{"text": "Hi"}]                           a part without its type
    "content": [{"type": "output_text", "text": "Hi"}]    in Chat, the type of another protocol
    "tools": [{"function": {"name": "read"}}]             a tool or a call without its type
    "arguments": {"path": "a"}                            an object for its JSON text
    {"role": "human", "content": "Hi"}                    a framework's own word for a role

The same key, `loose_forms`, calls for a rule in the dialects of Responses and of Messages.
"""

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._protocols.common.places import Places, is_text, list_lone_part

_TEXT_TYPES = (None, "text", "input_text", "output_text")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_SYNONYMS = {"human": "user", **dict.fromkeys(("ai", "bot", "model"), "assistant")}


def state_types(places: Places) -> None:
    """Give each text part, function and call the type that it has in this protocol."""
    messages = places.messages()
    for message in messages:
        _wrap_bare_texts(places, message)
    turns = [message for message in messages if message.get("role") == "assistant"]
    said = {id(part) for part in places.objects_in(turns, "content")}
    for part in places.find_parts():
        if is_text(part) and part.get("type") in _TEXT_TYPES:
            _state(places, part, places.text_type_for("assistant" if id(part) in said else "user"))
    for holder in (*places.tools(), *places.objects_in(messages, "tool_calls")):
        if isinstance(holder.get("function"), dict) and not holder.get("type"):
            _state(places, holder, "function")


def _wrap_bare_texts(places: Places, message: Json) -> None:
    if not (isinstance(message.get("content"), list) and "role" in message):
        return
    places.objects(message, "content")  # This copies the client's list.
    for index, part in enumerate(parts := message["content"]):
        if isinstance(part, str):
            parts[index] = {"text": part}
            places.trace(parts[index], (places.path(message), "content", index))


def _state(places: Places, holder: Json, kind: str) -> None:
    if holder.get("type") != kind:
        places.report.note(places.path(holder), "default_added", f"its type is {kind}")
        holder["type"] = kind


def known_role(role: str) -> str | None:
    """Return the role that a word stands for, or None if it is a client's own invention."""
    return role.lower() if role.lower() in _ROLES else _SYNONYMS.get(role.lower())


def role_marker(role: str) -> str:
    """Return what tells the model whose words a user's message holds."""
    return f"[A message with the role {role}]"


def state_roles(places: Places) -> None:
    """Give each message a role that the protocols have. An unknown one gets no authority."""
    for message in places.messages():
        if not isinstance(role := message.get("role"), str) or role in _ROLES:
            continue
        message["role"] = known_role(role) or "user"
        places.report.note(places.path(message), "role_changed", f"it is now {message['role']}")
        if known_role(role):
            continue
        list_lone_part(message)
        if isinstance(content := message.get("content"), list):
            places.objects(message, "content")  # This copies the client's list.
            message["content"].insert(0, {"type": places.text_type, "text": role_marker(role)})
        elif isinstance(content, str):
            message["content"] = f"{role_marker(role)}\n{content}"


def state_values(places: Places) -> None:
    """Give arguments, results, stop sequences and limits the JSON types that they should have."""
    for message in places.messages():
        for call in places.objects(message, "tool_calls"):
            _write_as_text(places, call, "function.arguments")
        if message.get("type") == "function_call":
            _write_as_text(places, message, "arguments")
        elif message.get("type") == "function_call_output" or message.get("role") == "tool":
            _write_as_text(places, message, "output" if "output" in message else "content")
    for part in places.find_parts():
        if part.get("type") == "tool_result":
            _write_as_text(places, part, "content")
    for field in ("stop", "stop_sequences"):
        if isinstance(stop := places.get(field), str):
            places.note(field, "default_added", "it is a list of one")
            places.put(field, [stop])
    for field in places.limit_fields:
        if isinstance(limit := places.get(field), float) and limit.is_integer():
            places.note(field, "limit_changed", "it is written as an integer")
            places.put(field, int(limit))


def _write_as_text(places: Places, holder: Json, field: str) -> None:
    """Write data as JSON text, unless it is a text already, a part or a list of parts."""
    value = places.get(field, holder)
    entries = value if isinstance(value, list) else [value]
    is_parts = all(isinstance(each, dict) and _is_part(each) for each in entries)
    if isinstance(value, str | None) or (is_parts and not field.endswith("arguments")):
        return
    places.report.note(places.path(holder), "content_as_text", "its data became JSON text")
    places.put(field, dumps(value).decode(), holder)


def _is_part(value: Json) -> bool:
    return isinstance(value.get("type"), str)
