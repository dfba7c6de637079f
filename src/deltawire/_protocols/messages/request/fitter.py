"""Apply a profile to a Messages body."""

from collections.abc import Iterator
from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.fitter import RequestFitter, tool_name
from deltawire._model.requests.history import CallIds, Step, in_call_order
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.profile import MIN_THINKING_BUDGET
from deltawire._protocols.messages.request.reader import MODES
from deltawire._protocols.messages.request.writer import fitted_budget

_DEFAULT_EFFORT = "high"
_TOOL_CHANGES = ("tool_addition", "tool_removal")


class MessagesFitter(RequestFitter):
    media_types = ("image", "document")
    effort_field = "output_config.effort"
    schema_fields = ("output_config.format.schema",)
    tool_schema_field = "input_schema"

    def choice(self) -> tuple[str, list[str]] | None:
        mode, name = MODES.get(str(self.get("tool_choice.type"))), self.get("tool_choice.name")
        return (mode, [name] if isinstance(name, str) else []) if mode else None

    def set_choice(self, mode: str) -> None:
        self.put("tool_choice.name", None)
        self.put("tool_choice.type", "any" if mode == "required" else mode)

    def fit_history(self) -> None:
        body = self.body
        if self.profile.drop_attribution and body.get("system"):
            self.put("system", self.without_attribution(body["system"], "system") or None)
        for key, fit in (("system", self.part), ("tools", self.unmarked)):
            if key in body:
                body[key] = self.each(body[key], key, fit)
        if isinstance(body.get("messages"), list):
            messages = self.each(body["messages"], "messages", self._block)
            if self.may_be_unordered(_ids, messages):
                messages = self._with_results_ordered(messages)
            body["messages"] = messages
            if not self.profile.mid_conversation_system:
                body["messages"] = self._without_system(body["messages"])

    def _with_results_ordered(self, messages: list[Any]) -> list[Any]:
        """A turn's results may be spread over several messages, so a move can empty one."""
        moves = in_call_order(
            _steps(messages), lambda at: ("messages", at[0], "content", at[1]), self.report
        )
        changed, ordered = {at for at, _ in moves}, []
        for at, message in enumerate(messages):
            if at not in changed:
                ordered.append(message)
                continue
            places = [(at, index) for index in range(len(message["content"]))]
            if places := [moved for place in places for moved in moves.get(place, (place,))]:
                ordered.append(
                    message | {"content": [messages[m]["content"][b] for m, b in places]}
                )
        return ordered

    def _block(self, block: Json, path: Path) -> Json:
        """A message, or a block at any depth."""
        kind = block.get("type")
        if kind in ("tool_use", "tool_result"):
            block = self.with_id(block, "id" if kind == "tool_use" else "tool_use_id", path)
        if kind in (None, "tool_result") and isinstance(block.get("content"), list):
            block = block | {"content": self.each(block["content"], (path, "content"), self._block)}
            if self.profile.reasoning_replay is False:
                block["content"] = self._signed_only(block["content"], (path, "content"))
        return self.part(block, path)

    def _signed_only(self, blocks: list[Any], path: Path) -> list[Any]:
        kept = []
        for index, block in enumerate(blocks):
            if (
                isinstance(block, dict)
                and block.get("type") == "thinking"
                and not block.get("signature")
            ):
                self.report.note((path, index), "reasoning_dropped", "it has no signature")
            else:
                kept.append(block)
        return kept

    def _without_system(self, messages: list[Any]) -> list[Any]:
        roles = [m.get("role") if isinstance(m, dict) else None for m in messages]
        last_user = max([index for index, role in enumerate(roles) if role == "user"], default=-1)
        kept = []
        for index, message in enumerate(messages):
            path = ("messages", index)
            if roles[index] != "system":
                kept.append(message)
            elif message.get("clear_at") == "next_user_message" and index < last_user:
                self.report.note(path, "instruction_expired")
            elif content := self._hoisted(message, path):
                kept.append(self.as_user({"content": content}, path))
        return kept

    def _hoisted(self, message: Json, path: Path) -> Any:
        """Move a system message's effort and tool changes to the request, and give the rest."""
        config = message.get("output_config")
        effort = config.get("effort") if isinstance(config, dict) else None
        if effort not in (None, self.get(self.effort_field)):
            self.report.note(
                (path, "output_config"), "reasoning_setting", "now the whole request's"
            )
            self.put(self.effort_field, effort)
        self.report.unread(message, ("role", "content", "clear_at", "output_config"), path)
        content = message.get("content")
        if not isinstance(content, list):
            return content
        rest = []
        for index, block in enumerate(content):
            if isinstance(block, dict) and block.get("type") in _TOOL_CHANGES:
                self._change_tools(block, (path, "content", index))
            else:
                rest.append(block)
        return rest

    def _change_tools(self, block: Json, path: Path) -> None:
        given, tools = block.get("tool"), self.body.get("tools") or []
        definition = given.get("definition") if isinstance(given, dict) else None
        if (name := tool_name(definition or given)) is None or not isinstance(tools, list):
            self.report.note(path, "native_item", "a change of tools that names none")
            return
        self.report.note(path, "tool_list_changed", "it holds from the start")
        known = next((tool for tool in tools if tool_name(tool) == name), None)
        self.body["tools"] = [tool for tool in tools if tool is not known]
        if (tool := definition or known) and block["type"] == "tool_addition":
            self.body["tools"].append({key: tool[key] for key in tool if key != "defer_loading"})

    def fit_reasoning(self) -> None:
        super().fit_reasoning()
        profile, kind = self.profile, self.get("thinking.type")
        lacks_off = profile.efforts is not None and "none" not in profile.efforts
        if kind and (profile.thinking == "none" or (kind == "disabled" and lacks_off)):
            self._drop_thinking("the profile has no such thinking")
        elif profile.thinking == "adaptive" and kind == "enabled":
            self.note("thinking", "reasoning_setting", "thinking is adaptive")
            self.put("thinking.budget_tokens", None)
            self.put("thinking.type", "adaptive")
        elif profile.thinking == "budget":
            effort = self.get(self.effort_field)
            if effort is not None:
                self.note(self.effort_field, "reasoning_setting", "thinking has a budget")
                self.put(self.effort_field, None)
            if kind == "adaptive":
                self._give_budget(profile.thinking_budgets.get(str(effort or _DEFAULT_EFFORT)))

    def _give_budget(self, budget: int | None) -> None:
        if budget is None:
            self._drop_thinking("the profile gives no budget for it")
        elif (self.choice() or ("auto",))[0] == "required":
            self._drop_thinking("a forced call rules out a thinking budget")
        else:
            self.note("thinking", "reasoning_setting", f"the budget is {budget}")
            self.body["thinking"] = self.body["thinking"] | {"type": "enabled"}
            self.put("thinking.budget_tokens", budget)
            self._fit_budget()

    def fit_limit(self) -> None:
        limit = self.body.get("max_tokens")
        super().fit_limit()
        if self.body.get("max_tokens") != limit:
            self._fit_budget()

    def _fit_budget(self) -> None:
        budget, limit = self.get("thinking.budget_tokens"), self.body.get("max_tokens")
        if type(budget) is not int or type(limit) is not int or budget < limit:
            return
        if (fitted := fitted_budget(limit)) is None:
            self._drop_thinking(f"no budget of {MIN_THINKING_BUDGET} fits the token limit")
        else:
            self.note("thinking", "reasoning_setting", f"the budget is lowered to {fitted}")
            self.put("thinking.budget_tokens", fitted)

    def _drop_thinking(self, why: str) -> None:
        self.note("thinking", "reasoning_setting", why)
        del self.body["thinking"]
        # An edit that clears thinking is refused without it.
        if isinstance(edits := self.get("context_management.edits"), list):
            kept = [
                e for e in edits if not (isinstance(e, dict) and "thinking" in str(e.get("type")))
            ]
            self.put("context_management.edits", kept or None)


def _ids(messages: Any) -> CallIds:
    blocks = [block for m in messages if type(m["content"]) is list for block in m["content"]]
    calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
    return calls, [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]


def _steps(messages: list[Any]) -> Iterator[Step[tuple[int, int]]]:
    """The calls and results of a history. A place is a message's index and a block's."""
    for at, message in enumerate(messages):
        blocks = message.get("content") if isinstance(message, dict) else None
        for index, block in enumerate(blocks if isinstance(blocks, list) else ()):
            kind = block.get("type") if isinstance(block, dict) else None
            if kind == "tool_use":
                yield block.get("id"), None
            elif kind == "tool_result":
                yield block.get("tool_use_id"), (at, index)
