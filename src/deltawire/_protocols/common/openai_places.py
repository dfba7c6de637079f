"""The places that Chat Completions and Responses have alike: a flat history and the tool choice."""

from collections.abc import Iterable
from itertools import takewhile
from typing import ClassVar

from deltawire._base.enums import Json
from deltawire._core import as_object
from deltawire._model.requests.history import Occurrence, in_call_order
from deltawire._model.requests.neutral import ToolChoice
from deltawire._protocols.common.places import Places, tool_name

_INSTRUCTION_ROLES = ("system", "developer")


def split_opening(history: Iterable[Json]) -> tuple[list[Json], list[Json]]:
    """Return the instructions with which a history opens, and the entries that follow them."""
    entries = list(history)
    opening = list(takewhile(lambda e: as_object(e).get("role") in _INSTRUCTION_ROLES, entries))
    return opening, entries[len(opening) :]


class OpenAIPlaces(Places):
    """A body whose history holds instructions, calls and results as entries of one list."""

    # The fields of the body that hold an object of reasoning settings.
    reasoning_fields: ClassVar[tuple[str, ...]] = ("reasoning",)
    # Remembered, since two rules ask for them and finding them means reading the whole history.
    _instructions: tuple[list[Json], list[Json]] | None = None

    def instructions(self) -> tuple[list[Json], list[Json]]:
        if self._instructions is None:
            self._instructions = self._find_instructions()
        return self._instructions

    def _find_instructions(self) -> tuple[list[Json], list[Json]]:
        messages = self.messages()
        found = [m for m in messages if m.get("role") in _INSTRUCTION_ROLES]
        if not found:
            return [], []
        count = 0
        while count < len(found) and found[count] is messages[count]:
            count += 1
        # A Responses item that only defines tools has such a role too, but no content.
        opening = [message for message in found[:count] if "content" in message]
        return opening, [message for message in found[count:] if "content" in message]

    def prompt(self) -> tuple[Json, str] | None:
        for message in self.messages():
            if message.get("role") not in _INSTRUCTION_ROLES:
                break
            if "content" in message:
                return message, "content"
        return None

    def join_prompt(self, opening: list[Json]) -> None:
        """Each text stays a part of its own, so nothing is lost, not even a cache breakpoint."""
        if len(opening) < 2:
            return
        parts: list[Json] = []
        for message in opening:
            self.as_system(message)
            if isinstance(content := message["content"], list):
                self.objects(message, "content")  # This notes the path of each part.
                parts += message["content"]
            elif content:
                parts.append({"type": self.text_type, "text": content})
        opening[0]["content"] = parts or ""
        for message in opening[1:]:
            self.report.unread(message, ("type", "role", "content"), self.path(message))
        self.remove(self.body, self.history_field, opening)
        self.messages().insert(0, opening[0])  # ahead of any item that only defines tools

    def steps(self) -> Iterable[Occurrence[int]]:
        """The calls and results of the history. A result's place is its index."""
        raise NotImplementedError

    def order_results(self) -> None:
        messages = self.messages()
        moves = in_call_order(self.steps(), lambda at: self.path(messages[at]), self.report)
        messages[:] = [messages[at] for i in range(len(messages)) for at in moves.get(i, (i,))]

    def choice(self) -> ToolChoice | None:
        choice = self.body.get("tool_choice")
        if not isinstance(choice, dict):
            return ToolChoice(choice) if isinstance(choice, str) else None
        if choice.get("type") != "allowed_tools":
            return ToolChoice("required", [name]) if (name := tool_name(choice)) else None
        allowed = choice.get("allowed_tools", choice)
        if not isinstance(allowed, dict) or not isinstance(allowed.get("tools"), list):
            return None
        names = [*filter(None, map(tool_name, allowed["tools"]))]
        return ToolChoice(str(allowed.get("mode")), names)

    def names_one_tool(self) -> bool:
        return bool(self.get("tool_choice.type") != "allowed_tools")

    def is_forced(self, tool: Json) -> bool:
        forced = self.get("tool_choice.name") or self.get("tool_choice.type")
        return bool(forced) and forced in (tool.get("name"), tool.get("type"))

    def set_choice(self, mode: str | None) -> None:
        self.put("tool_choice", mode)
        if mode is None:
            self.put("tools", None)
            self.put("parallel_tool_calls", None)

    def drop_reasoning_settings(self) -> None:
        for field in self.reasoning_fields:
            if not (settings := self.body.pop(field, None)):
                continue
            keys = [f"{field}.{key}" for key in settings] if isinstance(settings, dict) else [field]
            for key in keys:
                self.note(key, "reasoning_setting", "the profile has no thinking")
