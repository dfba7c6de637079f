"""The profile rule that states what a client left for the server to work out.

A lenient server reads each of these as its client meant it, and a validator rejects it:

    "content": ["Hi"]                                     a part that is a bare string
    "content": [{"text": "Hi"}]                           a part without its type
    "content": [{"type": "output_text", "text": "Hi"}]    in Chat, the type of another protocol
    "tools": [{"function": {"name": "read"}}]             a tool or a call without its type

The same key, `loose_forms`, calls for a rule in the dialects of Responses and of Messages.
"""

from deltawire._base.enums import Json
from deltawire._protocols.common.places import Places, is_text

_TEXT_TYPES = (None, "text", "input_text", "output_text")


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
