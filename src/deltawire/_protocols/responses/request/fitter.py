"""Apply a profile to a Responses body."""

from collections.abc import Iterable, Iterator
from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.history import CallIds, Step
from deltawire._model.requests.neutral import Path
from deltawire._protocols.common.openai_fitter import OpenAIFitter


class ResponsesFitter(OpenAIFitter):
    text_type = "input_text"
    media_types = ("input_image", "input_file")
    effort_field = "reasoning.effort"
    schema_fields = ("text.format.schema",)
    tool_schema_field = "parameters"

    def fit_history(self) -> None:
        items = self.each(self.body.get("input"), "input", self._item)
        if isinstance(items, list):
            order: Iterable[int] = range(len(items))
            if self.may_be_unordered(_ids, items):
                order = self.call_order(items, "input", _steps(items))
            if self.profile.reasoning_replay is False:
                order = [at for at in order if self._keeps(items[at], ("input", at))]
            self.body["input"] = self.with_instructions_fitted([items[at] for at in order], "input")

    def _keeps(self, item: object, path: Path) -> bool:
        if (
            isinstance(item, dict)
            and item.get("type") == "reasoning"
            and not item.get("encrypted_content")
        ):
            self.report.note(path, "reasoning_dropped", "the profile replays no reasoning text")
            return False
        return True

    def _item(self, item: Json, path: Path) -> Json:
        # With a handle, a result may answer a call that the server holds under the client's id.
        if not (self.body.get("previous_response_id") or self.body.get("conversation")):
            item = self.with_id(item, "call_id", path)
        for key in ("content", "output"):
            if isinstance(item.get(key), list):
                item = item | {key: self.each(item[key], (path, key), self.part)}
        return item

    def fit_reasoning(self) -> None:
        if self.profile.thinking != "none":
            super().fit_reasoning()
            return
        if self.body.pop("reasoning", None):
            self.note("reasoning", "reasoning_setting", "the profile has no thinking")
        if isinstance(include := self.body.get("include"), list):
            self.body["include"] = [
                name for name in include if name != "reasoning.encrypted_content"
            ]


def _ids(items: Any) -> CallIds:
    results = [item["call_id"] for item in items if "call_id" in item and "output" in item]
    return [i["call_id"] for i in items if "call_id" in i and "output" not in i], results


def _steps(items: list[Any]) -> Iterator[Step[int]]:
    """The calls and results of a history, for every kind of tool."""
    for index, item in enumerate(items):
        if isinstance(item, dict) and "call_id" in item:
            yield item["call_id"], index if str(item.get("type")).endswith("_output") else None
