"""The profile rules that make a request plainer, for a server that rejects what the vendors take.

The vendors' APIs are lenient where a chat template or a strict validator is not. They take these:

    {"role": "user", "content": "a"}, {"role": "user", "content": "b"}      one role twice
    {"role": "assistant", "content": "", "tool_calls": []}                  nothing at all
    {"name": "read", "arguments": "{"}                                      arguments that were cut

Such a thing stays in the history, so one rejection would end a whole session. Corrections switch
these rules on, and so can a profile. The rows are in `profile_rules.py`. Each rule goes by the
shape of what it finds, so one function serves all protocols.
"""

import re
from contextlib import suppress
from copy import copy
from itertools import takewhile
from typing import Any

from deltawire._base.enums import Json
from deltawire._base.escapes import SURROGATE_PAIR, replace_escapes
from deltawire._core import dumps, loads
from deltawire._model.requests.media import sniffed_type
from deltawire._protocols.common.places import Places, cache_marks, is_text, list_lone_part

EMPTY_RESULT = "[empty result]"
EMPTY_MESSAGE = "[empty message]"
OPENING = "[The conversation begins.]"
GO_ON = "[Go on from exactly where your last message ends, without repeating any of it.]"
_REASONING_FIELDS = (
    *("reasoning_content", "reasoning", "reasoning_text"),
    *("reasoning_details", "reasoning_opaque", "thinking_blocks"),
)
_REASONING_PARTS = ("thinking", "redacted_thinking")
# In JSON text: an escaped backslash, a whole pair, or (as the group) a lone surrogate.
_SURROGATE = rb"\\\\|%b|(\\u[dD][89a-fA-F]..)" % SURROGATE_PAIR
_JOINED = ("content", "tool_calls")
_LABELS = ("type", "role", "id", "status", "phase")
# Servers that think by default each have their own field to stop that.
_THINKING_OFF: dict[str, tuple[str, Any]] = {
    "thinking": ("thinking", {"type": "disabled"}),
    "enable_thinking": ("enable_thinking", False),
}


# Neighbours.


def join_neighbours(places: Places) -> None:
    """Make one message of each run of the user's messages, and of the assistant's."""
    runs: list[list[Json]] = []
    for message in places.messages():
        if runs and _can_join(runs[-1][0], message):
            places.report.note(places.path(message), "reordered", "joined to the message before")
            first = runs[-1][0]
            first |= {k: v for k, v in message.items() if k not in _JOINED and not first.get(k)}
            runs[-1].append(message)
        else:
            runs.append([message])
    places.messages()[:] = [_joined(places, run) if run[1:] else run[0] for run in runs]


def _can_join(first: Json, second: Json) -> bool:
    """Whether two messages have one role, and one message can hold all that both say."""
    if first.get("role") != second.get("role") or first.get("role") not in ("user", "assistant"):
        return False
    if not all(isinstance(m.get("content"), str | list | None) for m in (first, second)):
        return False
    shared = (first.keys() & second.keys()) - {*_JOINED, "id", "status"}
    calls = [message.get("tool_calls") or [] for message in (first, second)]
    is_alike = all(first[key] == second[key] or not (first[key] and second[key]) for key in shared)
    return is_alike and first.get("name") == second.get("name") and {*map(type, calls)} == {list}


def _joined(places: Places, run: list[Json]) -> Json:
    """Return a run's first message with the contents and calls of all, each copied only once."""
    first = run[0]
    if contents := [message["content"] for message in run if "content" in message]:
        first["content"] = _joined_content(contents, places.text_type_for(first["role"]))
    if any("tool_calls" in message for message in run[1:]):
        first["tool_calls"] = [call for message in run for call in message.get("tool_calls") or ()]
    return first


def _joined_content(contents: list[Any], text_type: str) -> Any:
    """Return one text for those that open the contents, and a list if parts follow them."""
    said = [*filter(None, contents)]
    if texts := [*takewhile(lambda content: isinstance(content, str), said)]:
        said[: len(texts)] = ["\n\n".join(texts)]
    if len(said) < 2:
        return said[0] if said else contents[-1]
    lists = [[{"type": text_type, "text": c}] if isinstance(c, str) else c for c in said]
    return [part for parts in lists for part in parts]


def close_prefill(places: Places) -> None:
    """End on a user's request to go on, if the history ends on the assistant's words."""
    messages = places.messages()
    if messages and messages[-1].get("role") == "assistant" and not messages[-1].get("tool_calls"):
        places.report.note(places.path(messages[-1]), "prefill", "the model is asked to go on")
        messages.append({"role": "user", "content": GO_ON})


def open_history(places: Places) -> None:
    """Put a user's message before the model's first turn, if there is none.

    A client that trims its history or opens with a greeting leaves none, as does a lone prompt.
    """
    messages = places.messages()
    roles = [message.get("role") for message in messages]
    at = next(
        (i for i, role in enumerate(roles) if role not in ("system", "developer")), len(roles)
    )
    # A stored history has the user's words.
    if messages and roles[at : at + 1] != ["user"] and not places.continues_stored_history():
        places.note(places.history_field, "default_added", "a user's marker opens the turns")
        messages.insert(at, {"role": "user", "content": OPENING})


def demote_prompt(places: Places) -> None:
    """Leave no system message among the messages."""
    opening, later = places.instructions()
    # An earlier rule may have joined or demoted some of them.
    kept = {id(message) for message in places.messages() if message.get("role") != "user"}
    places.demote([message for message in later if id(message) in kept])
    places.move_prompt([message for message in opening if id(message) in kept])


# Content.


def join_text_parts(places: Places) -> None:
    """Make one string of each content that holds only text."""
    for message in places.messages() if places.is_native else ():
        list_lone_part(message)
    for holder, key in places.contents():
        parts = holder.get(key)
        if type(parts) is not list or not all(map(_is_plain_text, parts)):
            continue
        # A writer sets a breakpoint only if the profile has them, and only a part can bear one.
        if places.is_native or not any(map(cache_marks, parts)):
            holder[key] = places.text_of(holder, key)


def _is_plain_text(part: Any) -> bool:
    return is_text(part) and part.get("type") in ("text", "input_text", "output_text")


def relabel_images(places: Places) -> None:
    """Give each inline image the media type that its bytes have, in the form of its protocol."""
    for part in places.find_parts():
        kind, given = part.get("type"), part.copy()
        if kind == "image" and (found := image_type(places.get("source.data", part))):
            places.put("source.media_type", found, part)
        elif kind == "input_image":
            places.put("image_url", _labelled(part.get("image_url")), part)
        elif kind == "image_url":
            bare = part[kind] if isinstance(part.get(kind), str) else None
            places.put("image_url.url", _labelled(bare or places.get("image_url.url", part)), part)
        if part != given:
            places.report.note(places.path(part), "relabelled", "it is labelled by its bytes")


def image_type(data: Any) -> str | None:
    """Return the media type of base64 data, if that shows it to be an image."""
    found = sniffed_type(data) if isinstance(data, str) else None
    return found if found and found.startswith("image/") else None


def _labelled(url: Any) -> Any:
    """Return a data URL, or bare base64, as a data URL of the right type."""
    data = url.partition(",")[2] if isinstance(url, str) and url.startswith("data:") else url
    return f"data:{found};base64,{data}" if (found := image_type(data)) else url


# Empty values.


def drop_empty_values(places: Places) -> None:
    """Leave out nulls, empty lists, blank texts and messages that say nothing."""
    body = places.body
    for key in [key for key in body if body[key] in (None, []) and key != places.history_field]:
        del body[key]
    if not places.tools() and not places.forces_call():
        for key in body.keys() & {"tool_choice", "parallel_tool_calls"}:
            places.note(key, "hint_dropped", "the request has no tools")
            del body[key]
    messages = places.messages()
    _trim_prefill(places)
    empty = [message for message in messages if not _tidy(places, message)]
    if len(empty) < len(messages):
        for message in empty:
            places.report.note(places.path(message), "empty_content")
        places.remove(body, places.history_field, empty)
    elif empty and empty[-1].get("role") == "user":
        places.report.note(places.path(empty[-1]), "default_added", "the message was empty")
        empty[-1]["content"] = EMPTY_MESSAGE


def _trim_prefill(places: Places) -> None:
    """Take the white space off the end of a prefill, which Anthropic rejects."""
    if not (places.messages() and (message := places.messages()[-1]).get("role") == "assistant"):
        return
    parts = places.objects(message, "content")
    holder, key = (parts[-1], "text") if parts else (message, "content")
    if isinstance(text := holder.get(key), str) and text.strip() and text != text.rstrip():
        places.report.note(places.path(message), "empty_content", "white space after a prefill")
        holder[key] = text.rstrip()


def _tidy(places: Places, message: Json) -> bool:
    """Take the empty values out of a message, and return whether it still says anything."""
    _drop_nulls(message)
    parts = places.objects(message, "content")
    blank = [part for part in parts if _is_blank_text(part)]
    for part in blank:
        places.report.note(places.path(part, message), "empty_content")
    places.remove(message, "content", blank)
    for holder in (message, *parts):
        _fill_result(places, holder, message)
    if "role" not in message:
        return True
    if message.get("content") == [] and "tool_calls" in message:
        message["content"] = None
    return _says_anything(message)


def _is_blank_text(part: Json) -> bool:
    if is_text(part):
        return not part["text"].strip()
    return part.get("type") == "text" and part.get("text") is None


def _says_anything(message: Json) -> bool:
    content = message.get("content")
    others = (value for key, value in message.items() if key not in (*_LABELS, "content"))
    return bool(content.strip() if isinstance(content, str) else content) or any(others)


def _drop_nulls(message: Json) -> None:
    for key in [key for key in message if message[key] is None]:
        if key != "content" or "role" not in message:
            del message[key]
    if message.get("tool_calls") == []:
        del message["tool_calls"]
    # A client that gathers a stream into a blank template replays the objects that stayed blank.
    for key in [key for key in message if "role" in message and _is_blank(message[key])]:
        del message[key]
    if message.get("prefix") is False:  # Mistral's SDK writes this on every turn.
        del message["prefix"]


def _is_blank(value: Any) -> bool:
    """Whether a value is an object with nothing in any of its fields."""
    return isinstance(value, dict) and all(each in (None, "") for each in value.values())


def _fill_result(places: Places, holder: Json, message: Json) -> None:
    """Give an empty result a text, since its call needs a result."""
    key = "output" if "output" in holder else "content"
    is_result = key == "output" or "tool_call_id" in holder or holder.get("type") == "tool_result"
    if is_result and holder.get(key) in (None, "", []):
        places.report.note(places.path(holder, message), "default_added", "the result was empty")
        holder[key] = EMPTY_RESULT


def spell_silence(places: Places) -> None:
    """Give a Chat turn that has no words the one form of no content that the server takes."""
    for message in places.messages():
        if message.get("role") != "assistant" or message.get("content"):
            continue
        if places.profile.silent_content == "empty":
            message["content"] = ""
        elif message.get("tool_calls"):  # Without calls, no server takes a null.
            message["content"] = None


# Earlier turns.


def wrap_broken_arguments(places: Places) -> None:
    """Put the arguments of an earlier call in an object, if they are none themselves."""
    for message in places.messages():
        if message.get("type") == "function_call":
            _wrap(places, message, "arguments", message)
        elif message.get("type") == "tool_search_call" and type(message.get("arguments")) is str:
            _wrap_input(places, message, "arguments")
        for call in places.objects(message, "tool_calls"):
            _wrap(places, call, "function.arguments", message)
        for block in places.objects(message, "content"):
            if block.get("type") == "tool_use" and not isinstance(block.get("input"), dict):
                _wrap_input(places, block, "input")


def _wrap_input(places: Places, call: Json, key: str) -> None:
    """Some calls have their arguments as an object, where a client may have left their text."""
    given = call.get(key)
    text = given if isinstance(given, str | None) else dumps(given).decode()
    places.report.mend(places.path(call), "invalid_arguments", "they became a JSON object")
    call[key] = loads(_as_object_text(text or ""))


def _as_object_text(text: str) -> str:
    """Return the text itself if it is a JSON object, and else an object that holds it."""
    with suppress(ValueError):
        if isinstance(loads(text), dict):
            return text
    return dumps({"invalid_arguments": text} if text.strip() else {}).decode()


def _wrap(places: Places, call: Json, field: str, message: Json) -> None:
    if not isinstance(text := places.get(field, call), str):
        return
    if (wrapped := _as_object_text(text)) is not text:
        why = "the server takes only a JSON object"
        places.report.mend(places.path(call, message), "invalid_arguments", why)
        places.put(field, wrapped, call)


def drop_earlier_reasoning(places: Places) -> None:
    """Leave out the reasoning of finished turns, or of all turns, with its signatures."""
    messages = places.messages()
    if places.profile.kept_reasoning == "live":
        messages = messages[: max((i for i, m in enumerate(messages) if _opens(m)), default=0)]
    stripped = [message for message in messages if _strip_reasoning(places, message)]
    for message in stripped:
        places.report.note(places.path(message), "reasoning_dropped", "the server rejects it")
    gone = [m for m in stripped if m.get("type") == "reasoning" or not _says_anything(m)]
    if any(message.get("type") == "reasoning" for message in gone):
        _drop_item_ids(messages)
    places.remove(places.body, places.history_field, gone)


def _drop_item_ids(items: list[Json]) -> None:
    """Responses knows an item by its id, and would demand the reasoning that came before it."""
    for item in items:
        if item.get("type") in ("message", "function_call", "custom_tool_call"):
            item.pop("id", None)


def _opens(message: Json) -> bool:
    """Whether a message begins a turn. Messages gives results the user's role too."""
    content = message.get("content")
    parts = content if isinstance(content, list) else ()
    has_result = any(isinstance(p, dict) and p.get("type") == "tool_result" for p in parts)
    return message.get("role") == "user" and not has_result


def _strip_reasoning(places: Places, message: Json) -> bool:
    """Take the reasoning out of an assistant's message, and return whether it is or had any."""
    if message.get("role") != "assistant":
        return message.get("type") == "reasoning"
    parts = [p for p in places.objects(message, "content") if p.get("type") in _REASONING_PARTS]
    places.remove(message, "content", parts)
    values = [message.pop(key, None) for key in _REASONING_FIELDS]
    return bool(parts) or any(values)


def replace_surrogates(places: Places) -> None:
    """Put U+FFFD for each half of a character, which a client leaves when it cuts a long text."""
    for key, value in places.body.items():
        written = dumps(value)
        if not re.search(rb"\\u[dD]", written):
            continue  # Looking at each escape takes far longer.
        if (whole := replace_escapes(_SURROGATE, _replaced_if_lone, written)) != written:
            places.note(key, "content_as_text", "half of a surrogate pair became U+FFFD")
            places.body[key] = loads(whole)


def _replaced_if_lone(escape: re.Match[bytes]) -> bytes:
    return rb"\ufffd" if escape[1] else escape[0]


# Settings.


def spell_json_mode(places: Places) -> None:
    """Ask for any JSON object by a schema, for a server that has no other way to ask for that."""
    if not places.profile.json_mode:
        return  # The server has neither way, and the rule for that key uses the prompt.
    schema = {"name": "answer", "schema": {"type": "object"}}
    for field in places.output_fields:
        if places.get(f"{field}.type") == "json_object":
            places.note(field, "schema_changed", "JSON mode became the schema of any object")
            for key, value in schema.items():
                places.put(places.output_schema_field.removesuffix("schema") + key, value)
            places.put(f"{field}.type", "json_schema")


def stop_thinking(places: Places) -> None:
    """Switch thinking off for a forced call, by each of the profile's switches."""
    if not places.forces_call():
        return
    places.note("tool_choice", "reasoning_setting", "a forced call rules out thinking")
    places.drop_reasoning_settings()
    for field in places.effort_fields:
        places.put(field, None)
    for switch in places.profile.forced_call_switches:
        field, value = _THINKING_OFF.get(switch, (places.effort_fields[0], "none"))
        places.put(field, copy(value))  # The caller may edit the body.
