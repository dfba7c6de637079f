"""Where a Gemini body keeps what a profile's rules edit.

Most shared rules mend a server's departures from another vendor's API, and have nothing to edit
here. So this table has only the rules for schemas, the prompt, media and settings, and those that
make a history plainer.
"""

from collections.abc import Iterable
from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.fitter import ProfileRule, lower_limit
from deltawire._model.requests.history import CallIds
from deltawire._model.requests.media import stand_in
from deltawire._model.requests.neutral import Media, Path
from deltawire._model.requests.policy import LossReport
from deltawire._protocols.common import duplicates, schema_rules
from deltawire._protocols.common.places import Places
from deltawire._protocols.common.profile_rules import LAST, drop_attribution, order_results
from deltawire._protocols.gemini.request import plain_rules
from deltawire._protocols.gemini.request.plain_rules import pair_calls
from deltawire._protocols.gemini.request.reader import SAMPLING
from deltawire._protocols.gemini.request.state import HANDLES
from deltawire._protocols.gemini.spelling import both, field, key_of


def _setting(body: Json, name: str) -> str:
    """The dotted path of a field of `generationConfig`, as this body spells it."""
    outer = key_of(body, "generationConfig")
    return f"{outer}.{key_of(body[outer], name) if isinstance(body.get(outer), dict) else name}"


def drop_sampling(places: Places) -> None:
    """Remove the sampling fields that the profile does not list."""
    for name, own in SAMPLING.items():
        path = _setting(places.body, own)
        if name not in (places.profile.sampling or ()) and places.get(path) is not None:
            places.note(path, "sampling", "")
            places.put(path, None)


def drop_thinking(places: Places) -> None:
    """Remove the thinking settings, if the profile has none."""
    path = _setting(places.body, "thinkingConfig")
    if places.profile.thinking == "none" and places.get(path) is not None:
        places.note(path, "reasoning_setting", "the profile has no thinking")
        places.put(path, None)


def replace_media(places: Places) -> None:
    """Put a text in the place of each part whose media the server cannot take."""
    for part in places.parts():
        read: list[str | Media] = []
        if field(part, "inlineData") or field(part, "fileData"):
            places.reader(LossReport()).part(part, places.path(part), read)
        for media in read:
            if isinstance(media, Media) and (
                text := stand_in(media, places.profile, places.report)
            ):
                part.clear()
                part["text"] = text


class GeminiPlaces(Places):
    """A Gemini body, in either spelling. Its "tools" are the declarations of functions."""

    rules = (
        ProfileRule("loose_forms", plain_rules.state_roles, native_only=True),
        ProfileRule("loose_forms", plain_rules.wrap_results, native_only=True),
        ProfileRule("", order_results, native_only=True),
        ProfileRule("duplicates", duplicates.merge_tools),
        ProfileRule("unpaired_calls", pair_calls, native_only=True),
        ProfileRule("undefined_calls", plain_rules.tell_undefined_calls),
        ProfileRule("wrong_labels", plain_rules.relabel_images, native_only=True),
        ProfileRule(
            "images image_urls rejected_images files audio", replace_media, native_only=True
        ),
        ProfileRule("loose_schemas", schema_rules.repair_schemas),
        ProfileRule("schema_references", schema_rules.inline_references),
        ProfileRule("boolean_schemas", schema_rules.spell_out_booleans),
        ProfileRule("loose_schemas", schema_rules.spell_out_schemas),
        ProfileRule("rich_schemas", schema_rules.flatten_roots),
        ProfileRule("rejected_keywords", schema_rules.drop_keywords),
        ProfileRule("tool_keywords", schema_rules.describe_keywords),
        ProfileRule("rich_schemas", schema_rules.simplify_schemas),
        ProfileRule("drop_attribution", drop_attribution),
        ProfileRule("thinking", drop_thinking, native_only=True),
        ProfileRule("sampling", drop_sampling),
        ProfileRule("max_output_tokens", lower_limit),
        ProfileRule("system_role", plain_rules.demote_prompt),
        ProfileRule("kept_reasoning", plain_rules.drop_earlier_reasoning),
        ProfileRule("empty_values", plain_rules.drop_empty_values),
        ProfileRule("prefill", plain_rules.close_prefill, native_only=True),
        ProfileRule("opening_assistant", plain_rules.open_history),
        ProfileRule("repeated_roles", plain_rules.join_neighbours),
        ProfileRule("unsigned_call_fields", plain_rules.sign_calls, native_only=True),
        LAST,
    )
    history_field = "contents"
    limit_fields = tuple(
        f"{outer}.{inner}"
        for outer in both("generationConfig")
        for inner in both("maxOutputTokens")
    )

    def find_parts(self) -> list[Json]:
        return self.objects_in(self.messages(), "parts")

    @staticmethod
    def listed_ids(history: Any) -> CallIds:
        """Ids are optional, so names are listed too. Ids that one side lacks pair nothing."""
        calls, results = [], []
        for content in history:
            for part in content["parts"]:
                if "text" in part:
                    continue
                if call := field(part, "functionCall"):
                    calls.append((call["name"], call.get("id")))
                elif result := field(part, "functionResponse"):
                    results.append((result["name"], result.get("id")))
        if any(label[1] for label in calls) and any(label[1] for label in results):
            return [*calls], [*results]
        return [label[0] for label in calls], [label[0] for label in results]

    def order_results(self) -> None:
        plain_rules.put_results_in_order(self)

    def continues_stored_history(self) -> bool:
        return any(map(self.body.get, HANDLES))

    def tool_lists(self) -> list[tuple[Json, str]]:
        entries = self.objects(self.body, "tools")
        return [(each, key_of(each, "functionDeclarations")) for each in entries]

    def tools(self) -> list[Json]:
        return [tool for holder, key in self.tool_lists() for tool in self.objects(holder, key)]

    def schemas(self) -> Iterable[tuple[Json, str, Path]]:
        writer = self.written_by
        for tool in self.tools():
            if writer is None:
                for key in (key_of(tool, "parametersJsonSchema"), "parameters"):
                    yield tool, key, (self.path(tool), key)
            elif source := writer.names.tools.get(tool["name"]):
                yield tool, "parametersJsonSchema", (source.path, source.schema_key)
        for name in ("responseJsonSchema", "responseSchema"):
            path = _setting(self.body, name)
            yield self.body, path, writer.output_schema_path if writer else self.field_path(path)

    def prompt(self) -> tuple[Json, str] | None:
        """Only a converted request can begin with another client's line."""
        instruction = None if self.is_native else self.body.get("systemInstruction")
        return (instruction, "parts") if instruction else None

    def settle_prompt(self) -> None:
        if not self.body["systemInstruction"]["parts"]:
            del self.body["systemInstruction"]
