"""What each field of OpenAI's and Anthropic's requests weighs, for a correction that may remove it.

One set of tables serves all protocols, since a row applies only to a field that the body has.
A field that is in no table is an extension. Conversion drops such a field too, so a correction may,
unless its name suggests that it binds the model or guards the client.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.media import fingerprint
from deltawire._model.requests.neutral import SAMPLING_SETTINGS
from deltawire._model.requests.rules import Correctable, Field, Medium, Weight
from deltawire._protocols.common.tool_fields import hosted_types, only_searches, tool_words

MAX_FIELDS = 512
MAX_DEPTH = 8

_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
# For each of Chat's two names for the output limit, the other.
_OTHER_LIMIT_FIELD = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_LISTS = ("messages", "input", "system", "tools")
_GROUPS = ("reasoning", "thinking", "text", "output_config", "stream_options")


def _table(**names: str) -> dict[str, Weight]:
    return {name: Weight[weight] for weight in names for name in names[weight].split()}


# The settings, by their dotted paths.
_SETTINGS = _table(
    BOOKKEEPING="""prompt_cache_key prompt_cache_retention prompt_cache_options cache_control
        metadata client_metadata user safety_identifier prediction stream_options
        anthropic_version stream_options.include_obfuscation""",
    PREFERENCE=f"""{" ".join(SAMPLING_SETTINGS)} verbosity text.verbosity reasoning.summary include
        service_tier speed truncation context_management thinking.display""",
    EFFORT="reasoning_effort reasoning.effort output_config.effort",
    CAUTION="store provider inference_geo reasoning_format",
    DEMAND="""tools tool_choice parallel_tool_calls functions function_call max_tool_calls n stop
        stop_sequences response_format output_format text.format output_config.format logprobs
        top_logprobs modalities audio moderation previous_response_id conversation container thread
        prompt mcp_servers web_search_options background""",
    STRUCTURE=f"""model messages input system instructions stream reasoning thinking text
        output_config thinking.type thinking.budget_tokens stream_options.include_usage
        {" ".join(_LIMIT_FIELDS)}""",
)
# These values ask for what servers do anyway.
_USUAL = {"parallel_tool_calls": True, "n": 1, "tool_choice": "auto", "logprobs": False}
# The fields of messages, parts, calls and tools, by their last names.
_INNER = _table(
    BOOKKEEPING="""status annotations logprobs parsed index cache_control prompt_cache_breakpoint
        eager_input_streaming""",
    PREFERENCE="detail phase strict defer_loading input_examples search_context_size citations",
    CAUTION="extra_content prefix",  # The server that defines each also demands it.
    STRUCTURE="""role type content text name namespace description id call_id tool_call_id
        tool_use_id tool_calls function_call function custom arguments input output is_error tools
        parameters input_schema format source data url media_type image_url file file_id file_data
        file_url filename document_url input_audio audio refusal thinking signature summary
        encrypted_content action caller allowed_callers reasoning reasoning_content reasoning_text
        reasoning_details reasoning_opaque thinking_blocks""",
)
# Below these lies what a user or a model wrote, whose keys are no fields.
_ENTERED = ("content", "output", "tool_calls", "function", "tools", "image_url", "cache_control")
_BINDS = r"guided|grammar|schema|regex|format|structured|stop|tool_choice|safe|guard|policy|allow"
_OWN_TOOLS = (None, "function", "custom", "namespace")
# A Responses item that is sent whole does not need the id under which a server may have stored it.
_WHOLE_ITEMS = ("message", "function_call", "function_call_output", "custom_tool_call")
_MEDIA_KINDS = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("file", "document", "document_url", "input_file"), "file"),
    "input_audio": "audio",
}
# `required_fields.py` has their values. Thinking is switched off only if the error says so.
_SUPPLIABLE: dict[str, str | None] = {
    **dict.fromkeys(("description", "name", "max_tokens", "instructions")),
    **dict.fromkeys(("type", "status", "summary", "annotations")),
    **{"reasoning_effort": "none", "enable_thinking": "false"},
    **{"additionalProperties": "false", "required": "properties"},
}
_SOURCES = ("source", "image_url", "data", "url", "file_id")
_PREFERENCES = (
    *(*SAMPLING_SETTINGS, "reasoning_effort", "reasoning", "thinking", "enable_thinking"),
    *("verbosity", "service_tier", "store", *_USUAL),
)


def fields(body: Json) -> list[Field]:
    """Return the body's fields, each path once."""
    found: dict[tuple[str, ...], Field] = {}
    for field in _all_fields(body):
        if len(found) < MAX_FIELDS and field.path not in found and is_step(field.path[-1]):
            found[field.path] = field
    return [*found.values()]


def _all_fields(body: Json) -> Iterator[Field]:
    for key, value in body.items():
        yield Field((key,), value, _setting_weight(key, value, body))
    for key in _GROUPS:
        for name, value in body[key].items() if isinstance(body.get(key), dict) else ():
            yield Field((key, name), value, _setting_weight(f"{key}.{name}", value, body))
    for key in _LISTS:
        yield from _inner_fields(body.get(key), (key,))


def is_step(key: str) -> bool:
    """Whether a key can be a step of a dotted path."""
    return 0 < len(key) <= 64 and "." not in key and "*" not in key


def may_bind(name: str) -> bool:
    """Whether an unknown field's name suggests that it binds the model or guards the client."""
    return bool(re.search(_BINDS, name.lower()))


def _setting_weight(name: str, value: Any, body: Json) -> Weight:
    # Only Responses stores a reply unless it is told not to.
    is_usual = name in _USUAL and value == _USUAL[name]
    if is_usual or (name == "store" and (value is True or "input" not in body)):
        return Weight.PREFERENCE
    if value is False and name.startswith(("safe", "guard")):
        return Weight.CAUTION  # A guard that is switched off protects nobody.
    return _SETTINGS.get(name) or (Weight.DEMAND if may_bind(name) else Weight.EXTENSION)


def _inner_fields(value: Any, path: tuple[str, ...]) -> Iterator[Field]:
    if len(path) > MAX_DEPTH:
        return
    if isinstance(value, list):
        for entry in value:
            yield from _inner_fields(entry, (*path, "*"))
    elif isinstance(value, dict):
        for key in value:
            yield _inner_field(value, path, key)
            if key in _ENTERED:
                yield from _inner_fields(value[key], (*path, key))


def _inner_field(holder: Json, path: tuple[str, ...], key: str) -> Field:
    kind, weight = holder.get("type"), _INNER.get(key)
    if key == "id" and path == ("input", "*") and kind in _WHOLE_ITEMS:
        path, weight = ("input", f"*{kind}"), Weight.BOOKKEEPING
    elif key == "id" and path == ("messages", "*"):
        weight = Weight.BOOKKEEPING  # Chat interfaces leave their own ids on messages.
    elif key == "name" and "role" in holder:
        weight = Weight.PREFERENCE
    elif weight is None:
        # The settings of a hosted tool, such as the domains that it may search, are its bounds.
        is_hosted = path[-2:] == ("tools", "*") and kind not in _OWN_TOOLS
        weight = Weight.DEMAND if is_hosted else Weight.EXTENSION
    return Field((*path, key), holder[key], weight)


def media(body: Json) -> list[Medium]:
    """Return the media of a body's history, oldest first."""
    return [medium for key in ("messages", "input") for medium in _media(body.get(key), (key,))]


def _media(entries: Any, path: tuple[str, ...]) -> Iterator[Medium]:
    is_entered = isinstance(entries, list) and len(path) < MAX_DEPTH
    for index, entry in enumerate(entries if is_entered else ()):
        if not isinstance(entry, dict):
            continue
        if kind := _MEDIA_KINDS.get(str(entry.get("type"))):
            yield Medium((*path, str(index)), kind, fingerprint(_source(entry)))
        for key in entry.keys() & {"content", "output"}:
            yield from _media(entry[key], (*path, str(index), key))


def _source(part: Any) -> str:
    """Return the URL, the id or the base64 text that an image part holds."""
    for _ in range(2):
        if isinstance(part, dict):
            part = next(filter(None, map(part.get, _SOURCES)), "")
    return part if isinstance(part, str) else ""


def kinds_at(body: Json, steps: Sequence[str]) -> list[str]:
    """Return the type or role of the last entry of a list that a path leads to.

    A validator puts the names of its own types among the steps, so an unknown step is passed over.
    """
    value: Any = body
    entry = None
    for step in steps:
        if isinstance(value, list) and step.isdecimal() and int(step[:9]) < len(value):
            entry = value = value[int(step[:9])]
        elif isinstance(value, dict) and step in value:
            value = value[step]
    if not isinstance(entry, dict):
        return []
    return [entry[key] for key in ("type", "role") if isinstance(entry.get(key), str)]


def web_searches(body: Json) -> list[str]:
    """Return the types of the hosted web searches among a body's tools."""
    tools = body["tools"] if isinstance(body.get("tools"), list) else []
    kinds = [str(tool.get("type")) for tool in tools if isinstance(tool, dict)]
    return [kind for kind in kinds if kind.startswith("web_search")]


def preferences(body: Json) -> object:
    """Return the values of the body's preferences. OpenAI takes a temperature only with some."""
    config = body.get("output_config")
    return [*map(body.get, _PREFERENCES), isinstance(config, dict) and config.get("effort")]


CORRECTABLE = Correctable(
    _LIMIT_FIELDS,
    _OTHER_LIMIT_FIELD,
    needs_limit=False,
    fields=fields,
    media=media,
    kinds_at=kinds_at,
    web_searches=web_searches,
    hosted_tools=hosted_types,
    only_searches=only_searches,
    tool_words=tool_words,
    suppliable=_SUPPLIABLE,
    preferences=preferences,
    names_url=re.compile(rb'(?i)url":\s*"\s*http').search,
)
