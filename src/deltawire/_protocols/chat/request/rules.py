"""The half of the record of Chat Completions that concerns requests."""

from typing import Any

from deltawire._base.enums import Json
from deltawire._base.losses import Loss
from deltawire._model.replies.decoder import as_object
from deltawire._model.requests.rules import RequestRules
from deltawire._model.requests.settling import Settling
from deltawire._protocols.chat import search
from deltawire._protocols.chat.request import turns
from deltawire._protocols.chat.request.places import ChatPlaces
from deltawire._protocols.chat.request.reader import ChatReader
from deltawire._protocols.chat.request.state import filter_state, is_state, replayable
from deltawire._protocols.chat.request.writer import ChatWriter
from deltawire._protocols.common import examples as e
from deltawire._protocols.common import settling as common
from deltawire._protocols.common.correctable import CORRECTABLE
from deltawire._protocols.common.examples import USER, said
from deltawire._protocols.common.recognition import conversation_marks
from deltawire._protocols.common.tool_fields import offers_hosted_tool, shows_hosted_call

STATE = {"reasoning_details": [{"type": "reasoning.encrypted", "data": "AA=="}]}


def examples(own: str, foreign: str) -> dict[str, Json]:
    """Return, for each feature of the capability matrix, the fields that add it to a request.

    `own` is an envelope with the target's own reasoning state, and `foreign` one with another's.
    """

    def part(kind: str, value: Json | str, **fields: Json) -> Json:
        return {"messages": [said("user", [{"type": kind, kind: value, **fields}])]}

    def reply(**fields: object) -> Json:
        return {"messages": [USER, said("assistant", "a", **fields), USER]}

    def function(name: str, **fields: object) -> Json:
        return {"type": "function", "function": {"name": name, **fields}}

    tools = [function(name, parameters=e.SCHEMA) for name in "fg"]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [function("f")]}}
    return e.openai_examples("messages", tools[0]) | {
        "image": part("image_url", {"url": e.PNG_URL}),
        "inline_pdf": part("file", {"filename": "a.pdf", "file_data": e.PDF_URL}),
        "file_id": part("file", {"file_id": "f"}),
        "audio": part("input_audio", {"data": "AA==", "format": "mp3"}),
        "strict_tool": {"tools": [function("f", parameters=e.SCHEMA, strict=True)]},
        "tool_choice": {"tools": tools, "tool_choice": function("f")},
        "allowed_tools": {"tools": tools, "tool_choice": allowed},
        "freeform_tool": {"tools": [{"type": "custom", "custom": {"name": "f"}}]},
        "hosted_tool": {"tools": tools, "web_search_options": {}},
        "json_schema": {"response_format": {"type": "json_schema", "json_schema": e.FORMAT}},
        "json_object": part("text", "JSON") | {"response_format": {"type": "json_object"}},
        "token_limit": {"max_completion_tokens": 4096},
        "seed": {"seed": 1},
        "stop_sequences": {"stop": ["a"]},
        "multiple_choices": {"n": 2},
        "effort": {"reasoning_effort": "low"},
        "reasoning_text": reply(reasoning_content="a"),
        "own_reasoning_state": reply(reasoning_details=[{"data": own}]),
        "foreign_reasoning_state": reply(reasoning_details=[{"data": foreign}]),
        "state_handle": reply(audio={"id": "a"}),
        "cache_breakpoint": part("text", "a", **e.BREAKPOINT),
    }


def _relay_obstacle(body: Json, is_translated: bool) -> Loss | None:
    if is_translated and body.get("functions"):
        return Loss("functions", "legacy_functions", "the reply would hold tool_calls")
    return None


# Which messages of a Chat Completions history are self-contained, for the reuse of conversions.

_LETTERS = {"assistant": "m", "user": "u", "tool": "r", "system": "i", "developer": "i"}
_FIELDS = frozenset(
    [
        *("role", "content", "name", "tool_calls", "tool_call_id", "refusal", "annotations"),
        *("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks"),
        *("reasoning_opaque", "reasoning_text", "provider_specific_fields", "extra_content"),
    ]
)
_PARTS = frozenset(["text", "image_url", "file", "input_audio", "refusal", "document_url"])


def kinds(messages: list[Any]) -> str:
    """Return each message's letter, as `Settling` describes."""
    letters = ""
    for message in messages:
        letter, content = _LETTERS.get(message["role"], "X"), message.get("content")
        if not content and letter != "r" and not message.get("tool_calls"):
            letter = "M" if letter == "m" else "X"
        elif (type(content) is list and not common.are_plain(content, _PARTS)) or (
            # The SDKs replay every field that they know, most of them as null.
            not _FIELDS.issuperset(message) and any(map(message.get, message.keys() - _FIELDS))
        ):
            letter = letter.upper()
        letters += letter
    return letters


SETTLING = Settling(
    "messages",
    common.FREE_FIELDS,
    kinds,
    ChatPlaces.listed_ids,
    common.LOCAL_RULES,
    common.opens_media,
)


RULES = RequestRules(
    ChatReader,
    ChatWriter,
    turns,
    places=ChatPlaces,
    examples=examples,
    example_state=STATE,
    wants_usage=lambda body: bool(as_object(body.get("stream_options")).get("include_usage")),
    relay_obstacle=_relay_obstacle,
    filter_state=filter_state,
    replayable=replayable,
    is_state=is_state,
    offers_hosted_tool=offers_hosted_tool,
    search=search.FORMS,
    shows_hosted_call=shows_hosted_call,
    conversation_marks=conversation_marks,
    settling=SETTLING,
    correctable=CORRECTABLE,
)
