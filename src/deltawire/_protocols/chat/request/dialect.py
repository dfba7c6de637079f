"""The profile rules for what only Chat Completions has.

Many servers speak Chat, and each spells some things its own way. The same PDF is one of these:

    {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:..."}}     OpenAI
    {"type": "document_url", "document_url": "data:..."}                         Mistral
    {"type": "image_url", "image_url": {"url": "data:..."}}                      Gemini

Each rule is one function and one row of `DIALECT`, at the end. `_model/requests/fitter.py` puts
them after the rules that all protocols share, so media that the server lacks is already text.
"""

from copy import deepcopy

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests.fitter import ProfileRule
from deltawire._model.requests.media import marker
from deltawire._model.requests.neutral import Media
from deltawire._protocols.chat.request.writer import as_file_part
from deltawire._protocols.common.places import Places
from deltawire._protocols.common.plain_rules import join_text_parts
from deltawire._protocols.common.result_rules import bridge_results, move_result_media
from deltawire._protocols.common.schema_rules import describe_json_mode

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")  # Of the two, the later one wins.
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_NO_FILE = {"type": "text", "text": marker(Media("file"))}


# Content.


def respell_files(places: Places) -> None:
    """Give each file the type of part that the server reads."""
    for part in places.parts():
        if part.get("type") in ("file", "document_url") and (new := _file_part(places, part)):
            part.clear()
            part.update(new)


def _file_part(places: Places, part: Json) -> Json | None:
    """What replaces a `file` or `document_url` part, or None if it can stay."""
    profile, path = places.profile, places.path(part)
    if part["type"] == profile.file_part:
        return None
    if part["type"] == "file":
        if not isinstance(file := part.get("file"), dict):
            return None
        if file.get("file_id") and not file.get("file_data"):
            places.report.note(path, "file_id", "the file is stored with another vendor")
            return _NO_FILE
        return as_file_part(file, profile)
    url = str(part.get("document_url"))
    if profile.file_part == "file" and not url.startswith("data:"):
        places.report.note(path, "media", "the target takes no file by URL")
        return _NO_FILE
    file = {"filename": part.get("document_name") or "document.pdf", "file_data": url}
    return as_file_part(file, profile) or {"type": "file", "file": file}


def drop_thinking_parts(places: Places) -> None:
    """Remove Mistral's `thinking` parts."""
    for message in _with_parts(places):
        thoughts = [p for p in places.objects(message, "content") if p.get("type") == "thinking"]
        for part in thoughts:
            why = "the server has no such part"
            places.report.note(places.path(part), "reasoning_dropped", why)
        places.remove(message, "content", thoughts)
        message["content"] = message["content"] or ""


def _with_parts(places: Places) -> list[Json]:
    """The messages whose content is a list."""
    return [message for message in places.messages() if type(message.get("content")) is list]


# The fields of messages.


def drop_message_fields(places: Places) -> None:
    """Remove from each message the fields that `rejected_fields` names as `messages.NAME`."""
    named = [field.partition(".") for field in places.profile.rejected_fields]
    if not (keys := [key for holder, _, key in named if holder == "messages" and key]):
        return
    for message in places.messages():
        # The SDKs replay every field that they know, and such a server rejects even a null.
        for key in [key for key in message if message[key] is None and key != "content"]:
            del message[key]
        for key in keys:
            if message.pop(key, None):
                why = "the server rejects it"
                places.report.note((places.path(message), key), "hint_dropped", why)


def replay_reasoning(places: Places) -> None:
    """Keep each assistant's reasoning text in the one field that the server reads, or in none."""
    for message in places.messages():
        if message.get("role") == "assistant":
            _keep_one_reasoning(places, message)


def _keep_one_reasoning(places: Places, message: Json) -> None:
    replay, field = places.profile.reasoning_replay, places.profile.reasoning_field
    texts = {key: message.pop(key) for key in _REASONING_FIELDS if key in message}
    kept = None if replay is False else texts.get(field) or next(filter(None, texts.values()), "")
    for key, text in texts.items():
        if text and text != kept:
            why = "the profile does not replay it"
            places.report.note((places.path(message), key), "reasoning_dropped", why)
    # Servers that want the text back reject a turn of calls without the field.
    if kept or (replay and message.get("tool_calls")):
        message[field] = kept


def sign_calls(places: Places) -> None:
    """Give a placeholder to each turn's first call, the only one that the server checks."""
    fields = places.profile.unsigned_call_fields
    for message in places.messages():
        calls = places.objects(message, "tool_calls") if "tool_calls" in message else None
        if calls and not all(map(calls[0].get, fields)):
            places.note("messages", "default_added", "an unsigned call was given a placeholder")
            calls[0].update(deepcopy(dict(fields)))


# The order of roles.


def join_prefills(places: Places) -> None:
    """Make one message of the assistant's messages that end the request."""
    messages = places.messages()
    start = len(messages)
    while start and messages[start - 1].get("role") == "assistant":
        start -= 1
    closing = messages[start:]
    fields = [item for message in closing for item in message.items() if item[1]]
    others = [(key, value) for key, value in fields if key not in ("role", "content")]
    # Where two have a value for one field, joining them would lose one.
    if len(closing) < 2 or len(dict(others)) < len(others):
        return
    places.note("messages", "prefill", "the closing assistant messages were joined")
    texts = [places.text_of(message) for message in closing if message.get("content")]
    messages[start:] = [dict(fields) | {"content": "\n\n".join(texts)}]


def mark_prefill(places: Places) -> None:
    """Ask the server to continue the assistant's message that ends the request."""
    messages, writer = places.messages(), places.written_by
    if not messages or messages[-1].get("role") != "assistant":
        return
    if places.profile.prefill_field == "prefix":
        # Such a server rejects a last assistant message without it, whatever was meant.
        if not messages[-1].get("prefix"):
            places.note("messages", "prefill", "the server continues the last message")
        messages[-1]["prefix"] = True
    elif writer and writer.request.vendor == "anthropic":  # Only its clients mean a prefill.
        places.body.update(continue_final_message=True, add_generation_prompt=False)


# Settings.


def rename_limit(places: Places) -> None:
    """Put the token limit in the one field that the server reads."""
    body, wanted = places.body, places.profile.max_tokens_field
    stated = [field for field in LIMIT_FIELDS if body.get(field) is not None]
    if wanted and stated and stated != [wanted]:
        limit = body[stated[-1]]
        if body[stated[0]] != limit:
            places.note(stated[0], "hint_dropped", "another field overrides it")
        for field in LIMIT_FIELDS:
            body.pop(field, None)
        body[wanted] = limit


def switch_thinking(places: Places) -> None:
    """Switch DeepSeek's thinking off for the effort `none`, and for a forced call.

    It is on until it is switched off, and the server rejects a forced call while it is on.
    """
    is_off = places.body.get("reasoning_effort") == "none"
    if places.profile.thinking_field != "thinking" or not (is_off or places.forces_call()):
        return
    if not is_off and places.get("thinking.type") != "disabled":
        places.note("tool_choice", "reasoning_setting", "a forced call rules out thinking")
    places.body.pop("reasoning_effort", None)
    places.body["thinking"] = {"type": "disabled"}


def describe_schema(places: Places) -> None:
    """Ask for JSON mode in place of a schema, and put the schema in the prompt."""
    if places.get("response_format.type") != "json_schema":
        return
    why = "JSON mode, with the schema in the prompt"
    places.note("response_format", "schema_not_enforced", why)
    schema = dumps(places.get(places.output_schema_field) or {}).decode()
    text = f"Answer in JSON that matches this schema: {schema}"
    places.body["response_format"] = {"type": "json_object"}
    messages = places.messages()
    if messages and messages[0].get("role") == "system":
        messages[0]["content"] = f"{places.text_of(messages[0])}\n\n{text}"
    else:
        messages.insert(0, {"role": "system", "content": text})


DIALECT = (
    ProfileRule("file_part", respell_files, native_only=True),
    ProfileRule("thinking_parts", drop_thinking_parts, native_only=True),
    ProfileRule("result_media", move_result_media, native_only=True),
    ProfileRule("text_parts", join_text_parts),
    ProfileRule("rejected_fields", drop_message_fields, native_only=True),
    ProfileRule("reasoning_replay reasoning_field", replay_reasoning, native_only=True),
    ProfileRule("max_tokens_field", rename_limit),
    ProfileRule("thinking_field", switch_thinking),
    ProfileRule("json_schema", describe_schema),
    ProfileRule("json_mode", describe_json_mode),
    ProfileRule("unsigned_call_fields", sign_calls),
    ProfileRule("user_after_tool", bridge_results),
    ProfileRule("several_prefills", join_prefills),
    ProfileRule("prefill_field", mark_prefill),
)
