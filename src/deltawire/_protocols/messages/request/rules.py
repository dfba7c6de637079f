"""The half of the record of Messages that concerns requests."""

from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.rules import RequestRules
from deltawire._model.requests.settling import Settling
from deltawire._protocols.common import examples as e
from deltawire._protocols.common import settling as common
from deltawire._protocols.common.correctable import CORRECTABLE
from deltawire._protocols.common.examples import USER, said
from deltawire._protocols.common.recognition import conversation_marks
from deltawire._protocols.common.tool_fields import offers_hosted_tool, shows_hosted_call
from deltawire._protocols.messages import search
from deltawire._protocols.messages.encode.reply import NO_THREADS
from deltawire._protocols.messages.request import turns
from deltawire._protocols.messages.request.places import MessagesPlaces
from deltawire._protocols.messages.request.reader import MessagesReader
from deltawire._protocols.messages.request.state import (
    continues_thread,
    filter_state,
    is_state,
    replayable,
)
from deltawire._protocols.messages.request.writer import MessagesWriter

STATE = {"type": "thinking", "thinking": "", "signature": "AA=="}


def examples(own: str, foreign: str) -> dict[str, Json]:
    """Return, for each feature of the capability matrix, the fields that add it to a request.

    `own` is an envelope with the target's own reasoning state, and `foreign` one with another's.
    """

    def block(kind: str, **fields: object) -> Json:
        return {"messages": [said("user", [{"type": kind, **fields}])]}

    def result(**fields: object) -> Json:
        call = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
        answer = {"type": "tool_result", "tool_use_id": "c", **fields}
        return {"messages": [USER, said("assistant", [call]), said("user", [answer])]}

    def thinking(**fields: str) -> Json:
        blocks = [STATE | fields, {"type": "text", "text": "a"}]
        return {"messages": [USER, said("assistant", blocks), USER]}

    tool: Json = {"name": "f", "input_schema": e.SCHEMA}
    png = {"type": "base64", "media_type": "image/png", "data": e.PNG}
    pdf = {"type": "base64", "media_type": "application/pdf", "data": e.PDF}
    expired = said("system", "a", clear_at="next_user_message")
    serial = {"type": "auto", "disable_parallel_tool_use": True}
    forced = {"type": "tool", "name": "f"}
    return {
        "image": block("image", source=png),
        "inline_pdf": block("document", source=pdf, title="a.pdf"),
        "file_url": block("document", source={"type": "url", "url": e.LINK}),
        "file_id": block("document", source={"type": "file", "file_id": "f"}),
        "image_in_result": result(content=[{"type": "image", "source": png}]),
        "error_result": result(content="a", is_error=True),
        "system_prompt": {"system": "a"},
        "later_system_message": {"messages": [USER, said("system", "a")]},
        "expired_turn_instruction": {"messages": [USER, expired, said("assistant", "a"), USER]},
        "assistant_prefill": {"messages": [USER, said("assistant", "a")]},
        "function_tool": {"tools": [tool]},
        "strict_tool": {"tools": [tool | {"strict": True}]},
        "tool_choice": {"tools": [tool, tool | {"name": "g"}], "tool_choice": forced},
        "serial_calls": {"tools": [tool], "tool_choice": serial},
        "deferred_tool": {"tools": [tool | {"defer_loading": True}]},
        "hosted_tool": {"tools": [tool, {"type": "web_search_20250305", "name": "web_search"}]},
        "json_schema": {"output_config": {"format": {"type": "json_schema", "schema": e.SCHEMA}}},
        "token_limit": {"max_tokens": 4096},
        "temperature": {"temperature": 0.5},
        "stop_sequences": {"stop_sequences": ["a"]},
        "effort": {"output_config": {"effort": "low"}},
        "thinking_budget": {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        "reasoning_text": thinking(thinking="a", signature=""),
        "own_reasoning_state": thinking(signature=own),
        "foreign_reasoning_state": thinking(signature=foreign),
        "state_handle": {"container": "c"},
        "cache_breakpoint": block("text", text="a", cache_control={"type": "ephemeral"}),
        "user_id": {"metadata": {"user_id": "u"}},
    }


# Which messages of a Messages history are self-contained, for the reuse of conversions.

_LETTERS = {"assistant": "m", "user": "u", "system": "i"}
_THOUGHTS = ("thinking", "redacted_thinking")
_PARTS = frozenset(["text", "image", "document", "search_result", "tool_reference"])
_KINDS = _PARTS | {"tool_use", "tool_result", *_THOUGHTS}


def kinds(messages: list[Any]) -> str:
    """Return each message's letter, as `Settling` describes."""
    letters = ""
    for message in messages:
        letter, content = _LETTERS[message["role"]], message["content"]
        if not content:
            letter = "M" if letter == "m" else "X"
        elif type(content) is list:
            letter = _with_blocks(letter, content)
        # A system message's other fields can change the whole request's settings.
        if len(message) > 2 and (len(message) > 3 or "clear_at" not in message):
            letter = letter.upper()
        letters += letter
    return letters


def _with_blocks(letter: str, blocks: list[Any]) -> str:
    """Return the letter of a message with these blocks, given that of its role."""
    for block in blocks:
        kind = block["type"]
        if kind not in _KINDS or "cache_control" in block:
            return letter.upper()
        if "incomplete" in block or "prompt_cache_breakpoint" in block:
            return letter.upper()
        if kind == "tool_result":
            if type(inner := block.get("content")) is list and not common.are_plain(inner, _PARTS):
                return letter.upper()
            letter = "r"
    return "t" if letter == "m" and kind in _THOUGHTS else letter


SETTLING = Settling(
    "messages",
    common.FREE_FIELDS,
    kinds,
    MessagesPlaces.listed_ids,
    common.LOCAL_RULES,
    common.opens_media,
)


RULES = RequestRules(
    MessagesReader,
    MessagesWriter,
    turns,
    places=MessagesPlaces,
    examples=examples,
    example_state=STATE,
    filter_state=filter_state,
    replayable=replayable,
    is_state=lambda state: is_state(state) or search.is_search_state(state),
    resend_code=lambda body: NO_THREADS if continues_thread(body) else None,
    offers_hosted_tool=offers_hosted_tool,
    search=search.FORMS,
    shows_hosted_call=shows_hosted_call,
    conversation_marks=conversation_marks,
    settling=SETTLING,
    correctable=CORRECTABLE._replace(needs_limit=True),
)
