"""Applying a profile to what Chat Completions and Responses spell alike."""

from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.fitter import RequestFitter, tool_name


class OpenAIFitter(RequestFitter):
    def choice(self) -> tuple[str, list[str]] | None:
        choice = self.body.get("tool_choice")
        if not isinstance(choice, dict):
            return (choice, []) if isinstance(choice, str) else None
        if choice.get("type") != "allowed_tools":
            return ("required", [name]) if (name := tool_name(choice)) else None
        allowed = choice.get("allowed_tools", choice)
        if not isinstance(allowed, dict) or not isinstance(allowed.get("tools"), list):
            return None
        return str(allowed.get("mode")), [*filter(None, map(tool_name, allowed["tools"]))]

    def set_choice(self, mode: str) -> None:
        self.body["tool_choice"] = mode

    def with_instructions_fitted(self, messages: list[Any], key: str) -> list[Any]:
        """The messages under roles, and in places, that the server takes."""
        profile = self.profile
        fitted: list[Any] = []
        opening: dict[int, Json] = {}  # by their places, which are the same in both lists
        has_begun = False
        for index, message in enumerate(messages):
            path = (key, index)
            role = message.get("role") if isinstance(message, dict) else None
            if role not in ("system", "developer"):
                has_begun = True
            elif "content" not in message:  # a Responses item that only defines tools
                pass
            elif has_begun and not profile.mid_conversation_system:
                message = self.as_user(message, path)
            else:
                if role == "developer" and not profile.developer_role:
                    self.report.note(path, "role_changed", "developer became system")
                    message = message | {"role": "system"}
                if profile.drop_attribution and not index:
                    content = self.without_attribution(message["content"], path)
                    message = message | {"content": content}
                if not has_begun:
                    opening[index] = message
            fitted.append(message)
        if profile.mid_conversation_system or not opening:
            return fitted
        return self._with_one_prompt(fitted, opening, key)

    def _with_one_prompt(
        self, messages: list[Any], opening: dict[int, Json], key: str
    ) -> list[Any]:
        """To such a server, the second instruction is already in mid-conversation."""
        prompt = self.body.get("instructions") if key == "input" else None
        texts = [prompt] if prompt and isinstance(prompt, str) else []
        if len(texts) + len(opening) == 1:
            return messages
        for index, message in opening.items():
            texts.append(self.text_of(message["content"], (key, index, "content")))
            self.report.note((key, index), "reordered", "the opening instructions became one")
        text = "\n\n".join(filter(None, texts))
        rest = [message for index, message in enumerate(messages) if index not in opening]
        if len(texts) > len(opening):
            self.body["instructions"] = text
            return rest
        return [opening[min(opening)] | {"role": "system", "content": text}, *rest]
