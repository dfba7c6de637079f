"""Where a Chat Completions body keeps what a profile's rules edit, and how it pairs calls."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.fitter import ProfileRule
from deltawire._model.requests.history import NO_RESULT, CallIds, Occurrence
from deltawire._protocols.chat.request.dialect import DIALECT, LIMIT_FIELDS
from deltawire._protocols.common import required_fields
from deltawire._protocols.common.openai_places import OpenAIPlaces
from deltawire._protocols.common.pairing import Element, Kind, Pairing, headed
from deltawire._protocols.common.places import Places
from deltawire._protocols.common.profile_rules import FIRST, LAST, RULES

# How a Chat history spells its calls and results, for the rule that pairs them.


class _ChatPairing(Pairing):
    joins_messages = False

    def pieces(self) -> Iterable[Element]:
        for message in self.places.messages():
            if message.get("role") == "tool":
                yield Element(Kind.RESULT, message, message, str(message.get("tool_call_id")))
                continue
            kind = Kind.MODEL if message.get("role") == "assistant" else Kind.USER
            yield Element(kind, message, message)
            for call in self.places.objects(message, "tool_calls"):
                yield Element(Kind.CALL, message, call, str(call.get("id")))

    def missing_result(self, call: Json) -> Json:
        return {"role": "tool", "tool_call_id": call.get("id"), "content": NO_RESULT}

    def make_text(self, result: Element) -> None:
        content = headed(result.value.get("content"), "text")
        result.value.clear()
        result.value.update(role="user", content=content)

    def tell_all(self, told: list[tuple[Element, str]]) -> None:
        # Each message is edited once, since it may have thousands of calls.
        for _, run in groupby(told, lambda each: id(each[0].message)):
            calls, texts = zip(*run, strict=True)
            message, text = calls[0].message, "\n\n".join(texts)
            self.places.remove(message, "tool_calls", [call.value for call in calls])
            if not message["tool_calls"]:
                del message["tool_calls"]
            if isinstance(content := message.get("content"), list):
                message["content"] = [*content, {"type": "text", "text": text}]
            else:
                message["content"] = f"{content}\n\n{text}" if content else text


def tell_undefined_calls(places: Places) -> None:
    """Make text of the calls whose tools the request lacks."""
    _ChatPairing(places).tell_undefined_calls()


def pair_calls(places: Places) -> None:
    """Give each call a result that follows its turn, and make text of a result without a call."""
    _ChatPairing(places).mend()


class ChatPlaces(OpenAIPlaces):
    """A Chat body, with OpenRouter's `reasoning` and DeepSeek's `thinking` too."""

    rules = (
        *FIRST,
        ProfileRule("unpaired_calls", pair_calls, native_only=True),
        ProfileRule("undefined_calls", tell_undefined_calls),
        *RULES,
        *DIALECT,
        LAST,
    )
    suppliers = required_fields.FOR_CHAT
    history_field = "messages"
    effort_fields = ("reasoning_effort", "reasoning.effort")
    reasoning_fields = ("reasoning", "thinking")
    limit_fields = LIMIT_FIELDS
    output_fields = ("response_format",)
    output_schema_field = "response_format.json_schema.schema"
    tool_schema_field = "function.parameters"
    media_types = ("image_url", "file", "document_url", "input_audio")

    def result_parts(self, message: Json) -> list[Json] | None:
        return self.objects(message, "content") if message.get("role") == "tool" else None

    def call_ids(self) -> Iterable[tuple[Json, str]]:
        for message in self.messages():
            if "tool_call_id" in message:
                yield message, "tool_call_id"
            if "tool_calls" in message:
                yield from [(call, "id") for call in self.objects(message, "tool_calls")]

    @staticmethod
    def listed_ids(history: Any) -> CallIds:
        calls, results = [], []
        for message in history:
            if "tool_calls" in message:
                for call in message["tool_calls"] or ():
                    calls.append(call["id"])
            if "tool_call_id" in message:
                results.append(message["tool_call_id"])
        return calls, results

    def steps(self) -> Iterable[Occurrence[int]]:
        for index, message in enumerate(self.messages()):
            if message.get("role") == "tool":
                yield message.get("tool_call_id"), index
            else:
                yield from [(call.get("id"), None) for call in self.objects(message, "tool_calls")]
