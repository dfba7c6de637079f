"""Write the neutral request as a Gemini request.

Google rejects much that the other protocols take, and most of this file keeps to its rules:

- A turn with calls follows the user's, and the last turn is the user's too.
- The next content holds one result for each call, under its name, and nothing after them.
- The first call of a turn bears a signature. Another model's call gets a placeholder.
- There is one system instruction, and no text may be empty.
"""

import re
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from deltawire._base.enums import Json
from deltawire._model.requests.history import HistoryEntry, Turn
from deltawire._model.requests.media import PDF, plain_text, sniffed_type, stand_in, type_in_url
from deltawire._model.requests.neutral import (
    Call,
    CallResult,
    Content,
    Instruction,
    Media,
    Message,
    OutputFormat,
    Path,
    Tool,
    as_parts,
)
from deltawire._model.requests.writer import RequestWriter, nearest_effort
from deltawire._protocols.common.schema_rules import CALLS_ALLOWED, format_instruction
from deltawire._protocols.gemini.request import schemas
from deltawire._protocols.gemini.request.reader import JSON_TYPE, SAMPLING
from deltawire._protocols.gemini.signatures import (
    PLACEHOLDER,
    SIGNATURE,
    signature_in,
    with_texts_signed,
)
from deltawire._protocols.gemini.spelling import field

MAX_STOP_SEQUENCES = 5
LIMIT_FIELD = "generationConfig.maxOutputTokens"
OPENING_MARKER, CLOSING_MARKER = "[start of conversation]", "[continue]"
_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}
_USUAL_TYPES = {"image": "image/jpeg", "audio": "audio/mpeg", "file": PDF}
_is_youtube = re.compile(r"https?://([\w-]+\.)?(youtube\.com|youtu\.be)/").match
_INT32 = range(-(1 << 31), 1 << 31)


# What differs between the generations of Gemini, which only a model's name tells.
#
#     gemini-2.0-flash          no thinking
#     gemini-2.5-pro            a budget of 128 to 32768, and so no way to switch thinking off
#     gemini-2.5-flash-lite     no thinking unless it is given a budget
#     gemini-3-flash            a level, media inside a result, and a JSON format beside tools
#
# A level gets 400 before Gemini 3, while later models still take a budget. So a name that shows no
# generation gets a budget. The numbers are from ai.google.dev/gemini-api/docs/thinking and /openai.

# The budget for each effort, as Google's own Chat endpoint has it.
BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192, "high": 24576}


class Generation(NamedTuple):
    """What one model takes. The defaults are for a name that says nothing."""

    thinks: bool = True
    levels: tuple[str, ...] = ()  # none if it is to get a budget
    least_budget: int = 1
    most_budget: int = 24576
    can_stop_thinking: bool = True
    takes_result_media: bool = True
    takes_json_with_tools: bool = True
    thinks_unasked: bool = True


# An alias gets what every model that it can stand for takes.
_ALIASES = {
    "gemini-pro-latest": Generation(least_budget=128, most_budget=32768, can_stop_thinking=False),
    "gemini-flash-lite-latest": Generation(least_budget=512, thinks_unasked=False),
}


def generation_of(model: str | None) -> Generation:
    """Return what a model takes, as far as its name tells."""
    found = re.search(r"gemini-(\d{1,2})(?:\.(\d))?\b(.*)", model or "")
    if not found:
        return _ALIASES.get((model or "").rpartition("/")[2], Generation())
    version, is_pro = (int(found[1]), int(found[2] or 0)), "pro" in found[3]
    is_lite = "lite" in found[3]
    if version < (2, 5):
        return Generation(thinks=False, takes_result_media=False, takes_json_with_tools=False)
    least, most = (128, 32768) if is_pro else (512 if is_lite else 1, 24576)
    if version < (3, 0):
        return Generation(True, (), least, most, not is_pro, False, False, not is_lite)
    levels = ("low", "high") if version == (3, 0) else ("low", "medium", "high")
    return Generation(
        True, levels if is_pro else ("minimal", "low", "medium", "high"), least, most, False
    )


class GeminiWriter(RequestWriter):
    vendor = "google"
    unenforced = staticmethod(schemas.unenforced)
    id_max_length = 1 << 16  # none is known
    names_begin_with_letter = True
    sampling_fields = tuple(SAMPLING)
    freeform_tools = None
    settings: ClassVar[Mapping[str, str]] = {
        "contents": "items",
        "systemInstruction": "items",
        "cachedContent": "handle",
        "toolConfig": "tool_choice",
        LIMIT_FIELD: "max_tokens",
        "generationConfig.stopSequences": "stop",
        "generationConfig.candidateCount": "choices",
        "generationConfig.responseMimeType": "output",
        "generationConfig.responseJsonSchema": "output",
        "generationConfig.thinkingConfig": "effort",
        **{f"generationConfig.{own}": name for name, own in SAMPLING.items()},
    }

    def write(self) -> Json:
        self._generation = generation_of(self.request.model)
        body = self._conversation()
        self._tools(body)
        self.hints(())
        config = self._config()
        if "responseMimeType" in config and ("tools" in body or self.gets_search):
            self._fit_format(body, config)
        if config:
            body["generationConfig"] = config
        return body

    def later_instruction(self, instruction: Instruction) -> Message:
        return self.as_user(instruction, "the target has one system instruction")

    def schema(self, schema: Json | None, path: Path) -> Json | None:
        return schema and schemas.for_gemini(schema, path, self.report)

    # The settings.

    def _config(self) -> Json:
        request, config = self.request, {}
        for name, value in self.sampling().items():
            if name not in SAMPLING or (name == "seed" and value not in _INT32):
                self.note(name, "sampling", "the target takes no such value")
            else:
                config[SAMPLING[name]] = value
        if request.max_tokens is not None:
            config["maxOutputTokens"] = request.max_tokens
        if stop := self.stop(MAX_STOP_SEQUENCES):
            config["stopSequences"] = stop
        if request.output:
            config |= self._output(request.output)
        if thinking := self._thinking(self._generation):
            config["thinkingConfig"] = thinking
        return config

    def _output(self, output: OutputFormat) -> Json:
        path = self.request.path_of("output")
        for key, value in (("name", output.name), ("description", output.description)):
            if value:
                self.report.note((path, key), "hint_dropped")
        if (schema := self.schema(output.schema, self.output_schema_path)) is None:
            return {"responseMimeType": JSON_TYPE}
        if output.strict:
            self.can_enforce(schema, self.output_schema_path)
        return {"responseMimeType": JSON_TYPE, "responseJsonSchema": schema}

    def _fit_format(self, body: Json, config: Json) -> None:
        """Take the answer's format out of the settings, if it would get 400 beside the tools.

        Before Gemini 3 it does beside any tool (github.com/symfony/ai#803), and so ends the prompt.
        Later it does beside a forced call, which leaves no answer for it to shape.
        """
        with_tools = self._generation.takes_json_with_tools and self.profile.format_with_tools
        if with_tools and field(body, "toolConfig", "functionCallingConfig", "mode") != "ANY":
            return
        del config["responseMimeType"]
        schema = config.pop("responseJsonSchema", None)
        if with_tools:
            self.note("output", "hint_dropped", "a forced call has no answer to format")
            return
        why = "it is in the prompt, since the model takes no format beside tools"
        self.report.mend(self.request.path_of("output"), "schema_not_enforced", why)
        prompt = body.setdefault("systemInstruction", {"parts": []})
        prompt["parts"].append({"text": format_instruction(schema, CALLS_ALLOWED)})

    def _thinking(self, model: Generation) -> Json:
        request = self.request
        settings = ("effort", "thinking", "thinking_budget", "reasoning_summary")
        if not model.thinks or self.profile.thinking == "none":
            for name in settings:
                if getattr(request, name) not in (None, False, "none"):
                    self.note(name, "reasoning_setting", "the model does not think")
            return {}
        config: Json = {}
        if request.thinking_budget is not None and request.effort != "none":
            config["thinkingBudget"] = self._budget(
                request.thinking_budget, "thinking_budget", model
            )
            if request.effort:
                self.note("effort", "reasoning_setting", "the budget takes its place")
        elif request.effort:
            config = self._effort(request.effort, model)
        if (request.thinking or request.reasoning_summary) and request.effort != "none":
            if not (config or model.thinks_unasked):
                config["thinkingBudget"] = -1  # The model decides. Vertex rejects thoughts without.
            config["includeThoughts"] = True
        return config

    def _effort(self, asked: str, model: Generation) -> Json:
        """The level or budget that comes nearest to an effort."""
        mode, budgets = self.profile.thinking, {**BUDGETS, **self.profile.thinking_budgets}
        has_levels = mode == "adaptive" or (bool(model.levels) and mode != "budget")
        levels = (model.levels or ("low", "high")) if has_levels else tuple(budgets)
        effort, why = nearest_effort(asked, levels, self.profile)
        if effort != asked:
            self.note("effort", "reasoning_setting", why)
        if effort is None or has_levels:
            return {"thinkingLevel": effort.upper()} if effort else {}
        return {
            "thinkingBudget": self._budget(budgets.get(effort, BUDGETS["high"]), "effort", model)
        }

    def _budget(self, asked: int, setting: str, model: Generation) -> int:
        budget = min(max(asked, model.least_budget), model.most_budget)
        if asked == 0 and model.can_stop_thinking:
            return 0
        if budget != asked:
            self.note(setting, "reasoning_setting", f"the budget is {budget}, the model's nearest")
        return budget

    # The tools.

    def _tools(self, body: Json) -> None:
        tools, choice = self.tools(), self.tool_choice()
        if not tools:
            return
        body["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in tools]}]
        mode, names = (_MODES[choice.mode], choice.names) if choice else ("AUTO", ())
        # This mode holds calls to their schemas, and is the only free one that takes names.
        if mode == "AUTO" and (names or any(tool.strict for tool in tools)):
            mode = "VALIDATED"
        if choice or mode != "AUTO":
            allowed = {"allowedFunctionNames": list(names)} if names and mode != "NONE" else {}
            body["toolConfig"] = {"functionCallingConfig": {"mode": mode, **allowed}}
        if self.request.parallel_calls is False and mode != "NONE":
            # As for any server that ignores it, the reply may hold more but answers the same.
            path = self.request.path_of("parallel_calls")
            self.report.mend(path, "constraint", "the target has no switch for serial calls")

    # The conversation.

    def _conversation(self) -> Json:
        prompt, entries = self.history()
        if prompt and not entries:
            last = prompt.pop()
            self.report.note(last.path, "role_changed", "the target needs a user's message")
            entries = [Message("user", last.content, last.path)]
        body: Json = {"contents": self._contents(entries)}
        for item in prompt:
            if item.role != "system":
                self.report.note(item.path, "role_changed", "developer became system")
        if parts := [part for item in prompt for part in self._parts(item.content, item.path)]:
            body["systemInstruction"] = self.traced({"parts": parts}, prompt[0])
        return body

    def _contents(self, entries: list[HistoryEntry]) -> list[Json]:
        contents: list[Json] = []
        for entry in entries:
            if type(entry) is not Turn:
                _add(contents, "user", self._parts(entry.content, entry.path))
                continue
            _add(contents, "model", self._model_parts(entry))
            if entry.results:
                contents += self._results(entry)
        if contents and contents[0]["role"] == "model":
            self.note("items", "default_added", "a marker stands for the user's first message")
            contents.insert(0, {"role": "user", "parts": [{"text": OPENING_MARKER}]})
        if not contents or contents[-1]["role"] == "model":
            self.note("items", "default_added", "a marker stands for the user's last message")
            contents.append({"role": "user", "parts": [{"text": CLOSING_MARKER}]})
        return contents

    def _model_parts(self, turn: Turn) -> list[Json]:
        parts: list[Json] = []
        calls: list[tuple[Call, Json]] = []
        signatures: dict[str, str | None] = {}  # by the client's id of the call
        for item in self.replayed(turn):
            if type(item) is Call:
                call = {"id": item.id, "name": item.name, "args": self.arguments_object(item)}
                parts.append({"functionCall": call})
                calls.append((item, parts[-1]))
            elif type(item) is Message:
                parts += self._parts(item.content, item.path)
            elif isinstance(item, str):
                parts.append({"text": item, "thought": True})
            elif isinstance(item, dict) and "call_id" in item:
                signatures[item["call_id"]] = signature_in(item)
            elif isinstance(item, dict):
                parts.append(item.copy())
        self._sign(calls, signatures)
        return with_texts_signed(parts) if turn.reasons else parts

    def _sign(self, calls: list[tuple[Call, Json]], signatures: dict[str, str | None]) -> None:
        """Put each call's signature back on its part."""
        for position, (call, part) in enumerate(calls):
            if signature := signatures.pop(self.names.client_ids.get(call.id, call.id), None):
                part[SIGNATURE] = signature
            elif not position:
                part[SIGNATURE] = PLACEHOLDER
                self.report.note(call.path, "default_added", "a placeholder is its signature")
        if signatures:
            self.note("items", "reasoning_dropped", "a signature's call is gone")

    def _results(self, turn: Turn) -> list[Json]:
        names = {item.id: item.name for item in turn.items if type(item) is Call}
        responses = []
        for result in turn.results:
            outcome = self._outcome(result)
            responses.append({"id": result.call_id, "name": names[result.call_id], **outcome})
            if not _can_stay(outcome.get("parts", []), self._generation):
                self.report.note(result.path, "media_moved")
        return result_contents(responses, self._generation)

    def _outcome(self, result: CallResult) -> Json:
        """The `response` of a result, and its media as `parts`."""
        key = "error" if result.is_error else "output"
        if isinstance(result.content, str):
            return {"response": {key: result.content}}
        parts = self._parts(result.content, None)
        text = "\n\n".join([part["text"] for part in parts if "text" in part])
        media = [part for part in parts if "text" not in part]
        return {"response": {key: text}} | ({"parts": media} if media else {})

    def _parts(self, content: Content, path: "Path | None") -> list[Json]:
        """The parts for some content. If there are none, that is reported at `path`."""
        written = [
            part if isinstance(part, str) else self._media(part) for part in as_parts(content)
        ]
        parts = [{"text": str(part)} if isinstance(part, str) else part for part in written if part]
        if not parts and path is not None:
            self.report.note(path, "empty_content")
        return parts

    def _media(self, media: Media) -> Json | str:
        """The part for some media, or the text that stands for it."""
        if text := stand_in(media, self.profile, self.report):
            return text
        if media.detail not in (None, "auto"):
            self.report.note(media.path, "hint_dropped", "the level of detail")
        if media.filename:
            # Only Vertex has `displayName`, and Google's API rejects it.
            self.report.note(media.path, "hint_dropped", "the file's name")
        if inline := media.inline():
            return self._inline(media, *inline)
        uri = media.url or self.file_id(media)
        if not uri or uri.startswith("data:"):
            return self.omitted(media, "the target takes base64 data or a URL")
        return {"fileData": {"fileUri": uri, "mimeType": self._linked_type(media, uri)}}

    def _linked_type(self, media: Media, uri: str) -> str:
        """The type of linked media. Vertex demands one (github.com/braintrustdata/lingua#206)."""
        found = "video/mp4" if _is_youtube(uri) else type_in_url(uri)
        # An image may be served from a page's address, such as `view.html?id=1`.
        is_page = media.kind == "image" and found and found.startswith("text/")
        if known := media.media_type or (None if is_page else found):
            return known
        usual = _USUAL_TYPES[media.kind]
        self.report.note(media.path, "default_added", f"the link's type is taken to be {usual}")
        return usual

    def _inline(self, media: Media, media_type: str, data: str) -> Json | str:
        media_type = "image/jpeg" if media_type == "image/jpg" else media_type
        if plain_text(media) is None:
            found = sniffed_type(data)
        else:
            # Vertex rejects `application/json` and its like (github.com/agno-agi/agno#3964).
            found = None if media_type.startswith("text/") else "text/plain"
        if found and found != media_type:
            self.report.note(media.path, "relabelled", f"its bytes are {found}")
            media_type = found
        if media_type in ("", "application/octet-stream"):
            return self.omitted(media, "the target must be told the media's type")
        return {"inlineData": {"mimeType": media_type, "data": data}}


def result_contents(responses: list[Json], model: Generation) -> list[Json]:
    """The content with a turn's results, and one for the media that cannot stand in them."""
    parts, moved = [], []
    for response in responses:
        if not _can_stay(media := response.get("parts", []), model):
            response = {key: response[key] for key in response if key != "parts"}
            moved += [{"text": f"[From the result of {response['name']}]"}, *media]
        parts.append({"functionResponse": response})
    return [{"role": "user", "parts": each} for each in (parts, moved) if each]


def _can_stay(media: list[Json], model: Generation) -> bool:
    """Only Gemini 3 takes media in a result, and on Google's API only if it is inline."""
    return all(model.takes_result_media and "inlineData" in part for part in media)


def _declaration(tool: Tool) -> Json:
    described = {} if tool.description is None else {"description": tool.description}
    return {"name": tool.name, **described, "parametersJsonSchema": tool.schema}


def _add(contents: list[Json], role: str, parts: list[Json]) -> None:
    """Append parts. The model's join its last content, since calls must follow the user's."""
    if role == "model" and contents and contents[-1]["role"] == role:
        contents[-1]["parts"] += parts
    elif parts:
        contents.append({"role": role, "parts": parts})
