"""Where a Messages body keeps what a profile's rules edit, and how it pairs calls.

The prompt is the `system` field, so every system message counts as a later instruction. Such a
message can do more than instruct:

    {"role": "system", "clear_at": "next_user_message", "output_config": {"effort": "low"},
     "content": [{"type": "text", ...}, {"type": "tool_addition", "tool": {...}}]}

User text can do none of that. For a server without system messages, the effort and the change of
tools therefore move to the request, and an instruction that has expired is left out.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.fitter import ProfileRule
from deltawire._model.requests.history import NO_RESULT, CallIds, Occurrence, in_call_order
from deltawire._model.requests.neutral import Path, ToolChoice
from deltawire._protocols.common import required_fields
from deltawire._protocols.common.openai_requests import ERROR_MARKER
from deltawire._protocols.common.pairing import Element, Kind, Pairing, headed
from deltawire._protocols.common.places import Places, cache_marks, tool_name
from deltawire._protocols.common.profile_rules import FIRST, LAST, RULES
from deltawire._protocols.messages.request.dialect import DIALECT, EFFORT_FIELD
from deltawire._protocols.messages.request.reader import MODES
from deltawire._protocols.messages.request.state import continues_thread, hosted_results

_TOOL_CHANGES = ("tool_addition", "tool_removal")
_ID_KEYS = {"tool_use": "id", "tool_result": "tool_use_id"}


# How a Messages history spells its calls and results, for the rule that pairs them.


class _MessagesPairing(Pairing):
    parts_field = "content"

    def __init__(self, places: Places) -> None:
        super().__init__(places)
        self._texts: dict[int, list[Json]] = {}  # the blocks for each lone result, by its `id`

    def pieces(self) -> Iterable[Element]:
        self.places.parts()  # This copies the blocks, which are then known by their `id`.
        hosted = hosted_results(self.places.messages())
        for message in self.places.messages():
            other = Kind.MODEL if message.get("role") == "assistant" else Kind.USER
            for block in self.places.objects(message, "content") or [message]:
                if (
                    block is message
                    or id(block) in hosted
                    or str(block.get("type")) not in _ID_KEYS
                ):
                    yield Element(other, message, block)
                elif block["type"] == "tool_use":
                    yield Element(Kind.CALL, message, block, str(block.get("id")))
                else:
                    yield Element(Kind.RESULT, message, block, str(block.get("tool_use_id")))

    def missing_result(self, call: Json) -> Json:
        return {
            "type": "tool_result",
            "tool_use_id": call.get("id"),
            "content": NO_RESULT,
            "is_error": True,
        }

    def make_text(self, result: Element) -> None:
        blocks = self._texts[id(result.value)] = headed(result.value.get("content"), "text")
        if result.value.get("is_error"):
            self.places.report.note(self._path(result), "error_flag")
            blocks[0]["text"] = f"{ERROR_MARKER} {blocks[0]['text']}"

    def tell(self, call: Element, text: str) -> None:
        marks = cache_marks(call.value)
        call.value.clear()
        call.value.update(type="text", text=text, **marks)

    def mend(self) -> None:
        super().mend()
        # One result may become several blocks, so each message is rewritten once, at the end.
        for message in self.places.messages() if self._texts else ():
            if isinstance(blocks := message.get("content"), list):
                # A new list, so that `Places` will copy the client's own blocks that it holds.
                message["content"] = [
                    new for old in blocks for new in self._texts.get(id(old), [old])
                ]
        if self._texts:
            self.places.forget_history()


def tell_undefined_calls(places: Places) -> None:
    """Make text of the calls whose tools the request lacks."""
    _MessagesPairing(places).tell_undefined_calls()


def pair_calls(places: Places) -> None:
    """Give each call a result that follows its turn, and make text of a result without a call."""
    _MessagesPairing(places).mend()


class MessagesPlaces(Places):
    """A Messages body. Its "parts" are the blocks of the prompt, of messages and of results."""

    rules = (
        *FIRST,
        ProfileRule("unpaired_calls", pair_calls, native_only=True),
        ProfileRule("undefined_calls", tell_undefined_calls),
        *RULES,
        *DIALECT,
        LAST,
    )
    suppliers = required_fields.FOR_MESSAGES
    history_field = "messages"
    limit_fields = ("max_tokens",)
    effort_fields = (EFFORT_FIELD,)
    output_fields = ("output_config.format", "output_format")
    output_schema_field = "output_config.format.schema"
    tool_schema_field = "input_schema"
    media_types = ("image", "document")

    def find_parts(self) -> list[Json]:
        blocks = super().find_parts()
        results = [block for block in blocks if block.get("type") == "tool_result"]
        return self.objects(self.body, "system") + blocks + self.objects_in(results, "content")

    def result_parts(self, message: Json) -> list[Json] | None:
        results = [b for b in self.objects(message, "content") if b.get("type") == "tool_result"]
        return self.objects_in(results, "content") if results else None

    def contents(self) -> list[tuple[Json, str]]:
        results = [block for block in self.find_parts() if block.get("type") == "tool_result"]
        inner = [(result, "content") for result in results]
        return [*inner, *super().contents(), (self.body, "system")]

    def continues_stored_history(self) -> bool:
        return continues_thread(self.body)

    def schemas(self) -> Iterable[tuple[Json, str, Path]]:
        yield from super().schemas()
        if self.is_native:
            yield self.body, "output_format.schema", ("output_format", "schema")  # the beta's field
            field = "tool.definition.input_schema"
            for block in self.objects_in(self.instructions()[1], "content"):
                yield block, field, (self.path(block), *field.split("."))

    def instructions(self) -> tuple[list[Json], list[Json]]:
        return [], [message for message in self.messages() if message.get("role") == "system"]

    def prompt(self) -> tuple[Json, str] | None:
        return (self.body, "system") if "system" in self.body else None

    def call_ids(self) -> Iterable[tuple[Json, str]]:
        blocks = [block for block in self.parts() if str(block.get("type")) in _ID_KEYS]
        hosted = hosted_results(self.messages())  # Their calls keep their ids.
        return [(block, _ID_KEYS[block["type"]]) for block in blocks if id(block) not in hosted]

    @staticmethod
    def listed_ids(history: Any) -> CallIds:
        calls, results = [], []
        for message in history:
            if type(blocks := message["content"]) is list:
                for block in blocks:
                    if (kind := block["type"]) == "tool_use":
                        calls.append(block["id"])
                    elif kind == "tool_result":
                        results.append(block["tool_use_id"])
        return calls, results

    def choice(self) -> ToolChoice | None:
        if "tool_choice" not in self.body:
            return None
        mode, name = MODES.get(str(self.get("tool_choice.type"))), self.get("tool_choice.name")
        return ToolChoice(mode, [name] if isinstance(name, str) else []) if mode else None

    def names_one_tool(self) -> bool:
        return "name" in self.body["tool_choice"]

    def is_forced(self, tool: Json) -> bool:
        return "name" in tool and tool["name"] == self.get("tool_choice.name")

    def start_prompt(self, text: str) -> None:
        self.body["system"] = text

    def set_choice(self, mode: str | None) -> None:
        if mode is None:
            del self.body["tools"], self.body["tool_choice"]
        else:
            self.put("tool_choice.name", None)
            self.put("tool_choice.type", "any" if mode == "required" else mode)

    def order_results(self) -> None:
        """A turn's results may be spread over several messages, so a move can empty one."""
        self.parts()  # This notes each block's path before any has moved.
        messages = self.messages()
        moves = in_call_order(
            _steps(messages), lambda at: self.path(messages[at[0]]["content"][at[1]]), self.report
        )
        before = {at: messages[at]["content"].copy() for at in {at for at, _ in moves}}
        for at, blocks in before.items():
            places = [(at, index) for index in range(len(blocks))]
            sources = [moved for place in places for moved in moves.get(place, (place,))]
            messages[at]["content"][:] = [before[message][block] for message, block in sources]
        emptied = [messages[at] for at in before if not messages[at]["content"]]
        self.remove(self.body, "messages", emptied)

    def demote(self, instructions: list[Json]) -> None:
        messages = self.messages()
        last_user = max([at for at, m in enumerate(messages) if m.get("role") == "user"], default=0)
        earlier = set(map(id, messages[:last_user]))
        unwanted = []
        for message in instructions:
            if message.get("clear_at") == "next_user_message" and id(message) in earlier:
                self.report.note(self.path(message), "instruction_expired")
                unwanted.append(message)
                continue
            self._hoist(message)
            if message["content"]:
                self.as_user(message)
            else:
                unwanted.append(message)
        self.remove(self.body, "messages", unwanted)

    def _hoist(self, message: Json) -> None:
        """Move a system message's effort and tool changes to the request, and leave its content."""
        path = self.path(message)
        if (effort := self.get(EFFORT_FIELD, message)) not in (None, self.get(EFFORT_FIELD)):
            why = "now the whole request's"
            self.report.note((path, "output_config"), "reasoning_setting", why)
            self.put(EFFORT_FIELD, effort)
        self.report.unread(message, ("role", "content", "clear_at", "output_config"), path)
        changes = [b for b in self.objects(message, "content") if b.get("type") in _TOOL_CHANGES]
        for block in changes:
            self._change_tools(block)
        self.remove(message, "content", changes)
        content = message.get("content")
        message.clear()
        message.update(role="system", content=content)

    def _change_tools(self, block: Json) -> None:
        """Apply a `tool_addition` or `tool_removal` block to the request's own list of tools."""
        path, definition = self.path(block), self.get("tool.definition", block)
        name, tools = tool_name(definition or block.get("tool")), self.body.get("tools") or []
        if name is None or not isinstance(tools, list):
            self.report.note(path, "native_item", "a change of tools that names none")
            return
        self.report.note(path, "tool_list_changed", "it holds from the start")
        known = next((tool for tool in tools if tool_name(tool) == name), None)
        self.body["tools"] = [tool for tool in tools if tool is not known]
        if (tool := definition or known) and block["type"] == "tool_addition":
            self.body["tools"].append({key: tool[key] for key in tool if key != "defer_loading"})


def _steps(messages: list[Json]) -> Iterator[Occurrence[tuple[int, int]]]:
    """The calls and results of a history. A place is a message's index and a block's."""
    for at, message in enumerate(messages):
        blocks = message.get("content")
        for index, block in enumerate(blocks if isinstance(blocks, list) else ()):
            kind = block.get("type") if isinstance(block, dict) else None
            if kind == "tool_use":
                yield block.get("id"), None
            elif kind == "tool_result":
                yield block.get("tool_use_id"), (at, index)
