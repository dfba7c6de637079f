"""Where a Responses body keeps what a profile's rules edit.

Tools can be defined in three places, and the prompt can be in two:

    {"instructions": "Be brief.",
     "tools": [{"type": "function", ...}, {"type": "namespace", "tools": [...]}],
     "input": [{"role": "developer", "content": "Use metric units."},
               {"type": "additional_tools", "role": "developer", "tools": [...]}]}
"""

from collections.abc import Iterable
from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.history import CallIds, Occurrence
from deltawire._protocols.common import required_fields
from deltawire._protocols.common.openai_places import OpenAIPlaces
from deltawire._protocols.common.profile_rules import FIRST, LAST, RULES
from deltawire._protocols.responses.request.dialect import DIALECT, EARLY
from deltawire._protocols.responses.request.state import HANDLES, is_reference
from deltawire._protocols.responses.request.writer import ResponsesWriter


class ResponsesPlaces(OpenAIPlaces):
    """A Responses body. Its "messages" are all the items of `input`."""

    rules = (*FIRST, *EARLY, *RULES, *DIALECT, LAST)
    suppliers = required_fields.FOR_RESPONSES
    history_field = "input"
    effort_fields = ("reasoning.effort",)
    limit_fields = ("max_output_tokens",)
    output_fields = ("text.format",)
    output_schema_field = "text.format.schema"
    tool_schema_field = "parameters"
    text_type = "input_text"
    media_types = ("input_image", "input_file", "input_audio")

    def find_parts(self) -> list[Json]:
        return super().find_parts() + self.objects_in(self.messages(), "output")

    def result_parts(self, message: Json) -> list[Json] | None:
        return (
            self.objects(message, "output")
            if "call_id" in message and "output" in message
            else None
        )

    def contents(self) -> list[tuple[Json, str]]:
        """Every server reads a message's parts, and some nothing else. So only results count."""
        kinds = ("function_call_output", "custom_tool_call_output")  # No other can be a string.
        return [(item, "output") for item in self.messages() if item.get("type") in kinds]

    def continues_stored_history(self) -> bool:
        return any(map(self.body.get, HANDLES)) or any(map(is_reference, self.messages()))

    def tool_holders(self) -> list[Json]:
        # An `mcp_list_tools` item has `tools` too, but those are a record of another server's.
        kinds = ("additional_tools", "tool_search_output")
        holders = [self.body, *[item for item in self.messages() if item.get("type") in kinds]]
        tools = self.objects_in(holders, "tools")
        return holders + [tool for tool in tools if tool.get("type") == "namespace"]

    def _has_instructions(self) -> bool:
        return isinstance(text := self.body.get("instructions"), str) and text != ""

    def prompt(self) -> tuple[Json, str] | None:
        return (self.body, "instructions") if self._has_instructions() else super().prompt()

    def start_prompt(self, text: str) -> None:
        self.body["instructions"] = text

    def settle_prompt(self) -> None:
        """Move a converted prompt that is now one plain text into `instructions`."""
        writer, items = self.written_by, self.messages()
        if not isinstance(writer, ResponsesWriter) or self._has_instructions() or len(items) < 2:
            return
        first = items[0]
        if isinstance(text := first.get("content"), str) and writer.is_instructions(first["role"]):
            self.body["instructions"] = text
            self.remove(self.body, "input", [first])

    def join_prompt(self, opening: list[Json]) -> None:
        """The server makes a system message of `instructions`, so that counts as the first."""
        if not self._has_instructions():
            super().join_prompt(opening)
        elif self.is_native:
            # The server may store `input` for the client's next request, which brings its own
            # `instructions`. A prompt that had moved into `input` would then be there twice.
            self.move_prompt(opening)
        else:
            first = {"type": "message", "role": "system", "content": self.body.pop("instructions")}
            self.messages().insert(0, first)
            super().join_prompt([first, *opening])

    def move_prompt(self, opening: list[Json]) -> None:
        texts = [self.body["instructions"]] if self._has_instructions() else []
        for message in opening:
            self.as_system(message)
            texts.append(self.text_of(message))
            self.report.note(self.path(message), "reordered", "the opening instructions became one")
        self.put("instructions", "\n\n".join(filter(None, texts)) or None)
        self.remove(self.body, "input", opening)

    def call_ids(self) -> Iterable[tuple[Json, str]]:
        # With a handle, a result may answer a call that the server holds under the client's id.
        if self.body.get("previous_response_id") or self.body.get("conversation"):
            return ()
        return [(item, "call_id") for item in self.messages()]

    @staticmethod
    def listed_ids(history: Any) -> CallIds:
        results = [item["call_id"] for item in history if "call_id" in item and "output" in item]
        return [i["call_id"] for i in history if "call_id" in i and "output" not in i], results

    def steps(self) -> Iterable[Occurrence[int]]:
        for index, item in enumerate(self.messages()):
            if "call_id" in item:
                yield item["call_id"], index if str(item.get("type")).endswith("_output") else None

    def drop_reasoning_settings(self) -> None:
        super().drop_reasoning_settings()
        if isinstance(include := self.body.get("include"), list):
            kept = [name for name in include if name != "reasoning.encrypted_content"]
            self.put("include", kept or None)
