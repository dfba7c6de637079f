"""Read a Gemini request into the neutral one: here its tools and settings.

`contents.py` reads the conversation. An entry of `tools` holds either functions or hosted tools:

    "tools": [{"functionDeclarations": [{"name": "f"}]}, {"googleSearch": {}}]
"""

from deltawire._base.enums import Json
from deltawire._core import list_of
from deltawire._model.requests.neutral import OutputFormat, Path, Request, Tool, ToolChoice
from deltawire._model.requests.policy import quoted
from deltawire._protocols.gemini.request.contents import ContentsReader
from deltawire._protocols.gemini.request.schemas import as_json_schema
from deltawire._protocols.gemini.spelling import both, enum_name, field, key_of

# Gemini's name for each sampling field of the neutral request.
SAMPLING = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
}
JSON_TYPE = "application/json"
MODES = {"AUTO": "auto", "ANY": "required", "NONE": "none", "VALIDATED": "auto"}
DECLARATIONS = both("functionDeclarations")

BODY_FIELDS = (
    *("contents", "systemInstruction", "tools", "toolConfig", "generationConfig"),
    *("safetySettings", "cachedContent", "modelArmorConfig", "continuationToken", "model"),
)
CONFIG_FIELDS = (
    *SAMPLING.values(),
    *("maxOutputTokens", "stopSequences", "candidateCount", "thinkingConfig", "responseModalities"),
    *("responseMimeType", "responseJsonSchema", "responseSchema", "responseFormat"),
)
_CONFIG_HINTS = (
    *("responseLogprobs", "logprobs", "mediaResolution", "audioTimestamp", "speechConfig"),
    *("imageConfig", "routingConfig", "modelSelectionConfig", "enableAffectiveDialog"),
    *("enableEnhancedCivicAnswers", "translationConfig", "audioTranscriptionConfig"),
)
WEB_SEARCHES = both("googleSearch", "googleSearchRetrieval", "enterpriseWebSearch")
# The thresholds that block nothing, by name and by number.
UNFILTERED = (None, "OFF", "BLOCK_NONE", "HARM_BLOCK_THRESHOLD_UNSPECIFIED", 0, 4, 5)


class GeminiReader(ContentsReader):
    def read(self, body: Json) -> Request:
        # A count of tokens may hold a whole request, and Google then ignores all beside it.
        body = self.child(body, "generateContentRequest", ())[0] or body
        self.rest(body, (), *BODY_FIELDS, hints=("labels", "serviceTier", "store"))
        self.setting("model", body, "model", str)
        self._demands(body)
        self._generation(*self.child(body, "generationConfig", ()))
        for source, path in self.children(body, "tools", ()):
            self._tool(source, path)
        self._choice(*self.child(body, "toolConfig", ()))
        self.system_instruction(body)
        self.contents(body)
        return self.request

    def _demands(self, body: Json) -> None:
        """Report what only Google can look up or check."""
        for name in ("cachedContent", "continuationToken"):
            if field(body, name):
                self.report.note(key_of(body, name), "state_handle")
        if field(body, "modelArmorConfig"):
            self.report.note(key_of(body, "modelArmorConfig"), "constraint", "a content filter")
        for setting, path in self.children(body, "safetySettings", ()):
            if setting.get("threshold") in UNFILTERED:
                self.report.note(path, "hint_dropped")
            else:
                self.report.note(path, "constraint", "only Gemini has this content filter")

    def _generation(self, config: Json, path: Path) -> None:
        for name, own in SAMPLING.items():
            if (value := self.number(config, own, path, name in ("top_k", "seed"))) is not None:
                self.request.sampling[name] = value
                self.request.paths[name] = (path, key_of(config, own))
        if (limit := self.number(config, "maxOutputTokens", path, True)) is not None:
            self.set("max_tokens", limit, (path, key_of(config, "maxOutputTokens")))
        stop = self.strings(config, "stopSequences", path)
        self.set("stop", stop, (path, key_of(config, "stopSequences")))
        if (self.number(config, "candidateCount", path, True) or 1) > 1:
            self.report.note((path, key_of(config, "candidateCount")), "multiple_choices")
        modalities = list_of(field(config, "responseModalities"))
        if any(str(enum_name(each, ("", "TEXT"))).upper() != "TEXT" for each in modalities):
            at = (path, key_of(config, "responseModalities"))
            self.report.note(at, "constraint", "the answer would be text alone")
        self._output(config, path)
        self._thinking(*self.child(config, "thinkingConfig", path))
        self.rest(config, path, *CONFIG_FIELDS, hints=_CONFIG_HINTS)

    def _output(self, config: Json, path: Path) -> None:
        self._format(config, path, "responseMimeType", "responseJsonSchema", "responseSchema")
        for form, at in self.children(config, "responseFormat", path):
            text, text_path = self.child(form, "text", at)
            self._format(text, text_path, "mimeType", "schema")
            self.rest(text, text_path, "mimeType", "schema")
            if any(value is not None for key, value in form.items() if key != "text"):
                self.report.note(at, "constraint", "the answer would be text alone")

    def _format(self, source: Json, path: Path, type_name: str, *schema_names: str) -> None:
        """Read the answer's media type, and its schema under the first name that has one."""
        media_type = (self.optional(source, type_name, str, path) or "").lower().replace("_", "/")
        schema, at = self._schema(source, path, schema_names, closed=True)
        if media_type == JSON_TYPE or (schema and not media_type):
            at = at if schema else (path, key_of(source, type_name))
            # Gemini has no switch for strictness, so its clients have not demanded it.
            output = OutputFormat(schema, strict=None, schema_path=at)
            self.overrule("output", output, at, "schema_not_enforced")
        elif schema or media_type not in ("", "text/plain"):
            at = (path, key_of(source, type_name))
            self.report.note(at, "schema_not_enforced", "only Gemini has this form of answer")

    def _schema(
        self, source: Json, path: Path, names: tuple[str, ...], closed: bool = False
    ) -> tuple[Json | None, Path]:
        """The schema in the first of these fields that has one, and its path."""
        found = [self.child(source, name, path) for name in names if field(source, name)]
        for _, at in found[1:]:
            self.report.note(at, "schema_not_enforced", "another field overrides it")
        return (
            (as_json_schema(*found[0], self.report, closed), found[0][1]) if found else (None, path)
        )

    def _thinking(self, config: Json, path: Path) -> None:
        level = (self.optional(config, "thinkingLevel", str, path) or "").lower()
        if level not in ("", "thinking_level_unspecified"):
            self.set("effort", level, (path, key_of(config, "thinkingLevel")))
        budget = self.number(config, "thinkingBudget", path, True)
        at = (path, key_of(config, "thinkingBudget"))
        if budget == 0:
            self.overrule("effort", "none", at, "reasoning_setting")
        elif budget is not None:
            self.set("thinking", True, at)
            if budget > 0:  # With -1 the model decides.
                self.set("thinking_budget", budget, at)
        if self.optional(config, "includeThoughts", bool, path) and budget != 0:
            self.set("reasoning_summary", "auto", (path, key_of(config, "includeThoughts")))
        self.rest(config, path, "thinkingLevel", "thinkingBudget", "includeThoughts")

    def _tool(self, source: Json, path: Path) -> None:
        for declaration, at in self.children(source, "functionDeclarations", path):
            self._function(declaration, at)
        for key, value in source.items():
            if value is not None and key not in DECLARATIONS:
                self.report.note((path, key), "hosted_tool", f"the tool {quoted(key)}")
                if key in WEB_SEARCHES:
                    self.report.web_searches.append(self.report.losses[-1])

    def _function(self, source: Json, path: Path) -> None:
        names = ("parametersJsonSchema", "parameters")
        schema = self._schema(source, path, names)[0]
        key = key_of(source, names[0] if field(source, names[0]) else names[1])
        name = self.need(source, "name", str, path)
        description = self.maybe(source, "description", str, path)
        self.request.tools.append(Tool(name, description, schema, False, path, key))
        hints = ("response", "responseJsonSchema", "behavior")
        self.rest(source, path, "name", "description", *names, hints=hints)

    def _choice(self, config: Json, path: Path) -> None:
        hints = ("retrievalConfig", "includeServerSideToolInvocations")
        self.rest(config, path, "functionCallingConfig", hints=hints)
        calling, at = self.child(config, "functionCallingConfig", path)
        mode = str(enum_name(calling.get("mode") or 0, ("MODE_UNSPECIFIED", *MODES))).upper()
        names = self.strings(calling, "allowedFunctionNames", at)
        if mode != "MODE_UNSPECIFIED":
            self.one_of({"mode": mode}, "mode", tuple(MODES), at)
            self.set("tool_choice", ToolChoice(MODES[mode], () if mode == "NONE" else names), at)
        elif names:
            self.set("tool_choice", ToolChoice("auto", names), at)
        if mode == "VALIDATED":
            for tool in self.request.tools:
                tool.strict = None
        self.rest(
            calling, at, "mode", "allowedFunctionNames", hints=("streamFunctionCallArguments",)
        )
