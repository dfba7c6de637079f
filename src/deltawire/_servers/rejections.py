"""The words in which servers reject a request that a small change would get through.

Few servers give a code for these causes, and most only a sentence:

    max_tokens: 64000 > 8192, which is the maximum allowed number of output tokens

`diagnose` looks a message up in `WORDINGS`. A pattern's named groups hold what the remedy in
`_exchange/corrections.py` needs, such as the ceiling or the name of a field.

tests/support/wordings.py has a whole message for each row. Most are known from public bug reports
and from other clients' source, and not from calls of our own.
"""

import re
from enum import StrEnum
from functools import cache
from typing import NamedTuple

# A window with less room than this, or than an eighth of itself, is as good as full.
MIN_ROOM = 1024


class Cause(StrEnum):
    """Why a request was rejected. The values are those of the log's `corrections`."""

    OUTPUT_CEILING = "output_ceiling"
    WINDOW_REMAINDER = "window_remainder"
    LIMIT_FIELD = "limit_field"
    UNKNOWN_FIELD = "unknown_field"
    DEVELOPER_ROLE = "developer_role"
    SYSTEM_PLACE = "system_place"
    USER_AFTER_TOOL = "user_after_tool"
    CALL_IDS = "call_ids"
    ADAPTIVE_THINKING = "adaptive_thinking"
    THINKING_BUDGET = "thinking_budget"
    THINKING_OFF = "thinking_off"
    THINKING = "thinking"
    EFFORT = "effort"
    REASONING_MISSING = "reasoning_missing"
    REASONING_FIELD = "reasoning_field"
    REASONING_REFUSED = "reasoning_refused"
    IMAGES = "images"


class Wording(NamedTuple):
    """A pattern for a message in lower case and without quotation marks."""

    servers: str
    pattern: str
    is_general: bool = True  # false if the server may take the same thing in another request


def _number(name: str) -> str:
    return rf"(?P<{name}>\d{{1,9}})\b"


_MOST, _WINDOW, _PROMPT, _ASKED = map(_number, ("most", "window", "prompt", "asked"))
_LIMIT = r"max_(?:completion_|output_|new_)?tokens"
_FIELD = r"(?P<field>\w+(?:\.\w+)?)"
_LEVELS = r"(?P<levels>[a-z, ]+)"
_EFFORT = r"reasoning[_. ]effort"
_IS = rf"maximum context length (?:is|of) {_WINDOW} tokens"

# The first row that matches counts, so a general wording comes after those that it would hide.
WORDINGS: dict[Cause, tuple[Wording, ...]] = {
    Cause.WINDOW_REMAINDER: (
        Wording("Anthropic", rf"exceed context limit\D{{1,8}}{_PROMPT} \+ {_ASKED} > {_WINDOW}"),
        Wording("vLLM", rf"too large: {_ASKED}.{{1,20}}{_IS} and your request has {_PROMPT}"),
        # These builds stop counting at the first token too many, or count only characters.
        Wording(
            "vLLM",
            rf"{_IS}.{{1,30}} {_ASKED} output tokens and your prompt contains "
            rf"(?P<bound>at least )?(?:{_PROMPT} input tokens|\d+ characters)",
        ),
        Wording(
            "vLLM",
            rf"you passed {_PROMPT} input tokens and requested {_ASKED} output tokens"
            rf"(?P<bound>.{{1,40}})length is only {_WINDOW}",
        ),
        Wording(
            "OpenAI, DeepSeek, vLLM, SGLang, OpenRouter",
            rf"{_IS}.{{1,40}}? {_number('total')} tokens.{{1,120}}? {_ASKED} "
            r"(?:tokens )?(?:in|for) the (?:completion|output)",
        ),
        Wording("TGI", rf"must be <= {_WINDOW}. given: {_PROMPT} inputs tokens and {_ASKED}"),
    ),
    Cause.OUTPUT_CEILING: (
        Wording("Anthropic", rf"{_LIMIT}: \d+ > {_MOST}, which is the maximum"),
        Wording("OpenAI, Azure, SGLang", rf"supports at most {_MOST} completion tokens"),
        Wording("Groq", rf"{_LIMIT}:? (?:must|should) be less than or equal to {_MOST}"),
        Wording("DeepSeek, DashScope", rf"range of {_LIMIT} (?:is|should be) \[1, ?{_MOST}"),
        Wording("vLLM", rf"{_LIMIT}=\d+ cannot be greater than max_model_len[a-z_=]+{_MOST}"),
        Wording("Ollama", rf"{_LIMIT} \(\d+\) exceeds models maximum output tokens \({_MOST}"),
        Wording(
            "Volcengine", rf"{_LIMIT}.{{1,80}} above maximum value. expected a value <= {_MOST}"
        ),
        Wording("MiniMax", rf"does not support max tokens > {_MOST}"),
        Wording("Bedrock", rf"maximum tokens you requested exceeds the model limit of {_MOST}"),
    ),
    Cause.LIMIT_FIELD: (
        Wording("OpenAI", r"(?P<field>max_tokens) is not supported with this model. use max_comp"),
    ),
    Cause.DEVELOPER_ROLE: (
        Wording("DeepSeek", r"unknown variant developer"),
        Wording("Mistral", r"input tag developer found using role"),
        Wording("DashScope", r"developer is not one of \["),
        Wording("OpenAI", r"role does not support developer|invalid value: developer"),
        Wording("Kimi, others", r"(?:invalid|unknown|unsupported|unexpected) role:? developer"),
        Wording("SGLang", r"role must be one of (?![a-z, ]*developer)system"),
        Wording("Qwen's template", r"unexpected message role"),
    ),
    Cause.SYSTEM_PLACE: (
        Wording("Qwen's template", r"system message must be at the beginning"),
        Wording("Anthropic", r"role system is not supported|unexpected role system\. the messages"),
        Wording("DeepSeek", r"unknown variant system, expected user"),
        Wording("Anthropic", r"role system must (?:follow|precede)", False),
        Wording("Mistral", r"unexpected role system after role", False),
        Wording("Gemma's and Mistral's templates", r"conversation roles must alternate", False),
    ),
    Cause.USER_AFTER_TOOL: (Wording("Mistral", r"unexpected role user after role tool"),),
    Cause.CALL_IDS: (
        Wording("Mistral", r"must be a-z, a-z, 0-9, with a length of 9"),
        Wording("Mistral's template", r"ids should be alphanumeric strings with length 9"),
    ),
    Cause.ADAPTIVE_THINKING: (
        Wording("Anthropic", r"adaptive thinking is not supported|input tag adaptive found"),
    ),
    Cause.THINKING_BUDGET: (Wording("Anthropic", r"thinking.type.enabled is not supported"),),
    Cause.THINKING_OFF: (Wording("Anthropic", r"thinking.type.disabled is not supported"),),
    Cause.EFFORT: (
        Wording("Anthropic", rf"does not support effort level \w+. supported levels: {_LEVELS}"),
        Wording(
            "OpenAI",
            rf"(?:{_EFFORT} does not support \w+|(?:none|minimal|xhigh|max) is not supported) "
            rf"with .{{1,80}} supported values are: {_LEVELS}",
        ),
        Wording("Groq", rf"{_EFFORT} must be one of {_LEVELS}"),
        Wording("Gemini", rf"invalid {_EFFORT}: \w+. valid values are: {_LEVELS}"),
        Wording("Ollama", rf"invalid (?:reasoning|think) value: \w+ \(must be {_LEVELS}"),
        Wording("vLLM", rf"{_EFFORT}\W{{1,4}}(?:msg: )?input should be {_LEVELS}"),
    ),
    Cause.THINKING: (
        Wording("Ollama", r"does not support thinking"),
        Wording("OpenAI", rf"function tools with {_EFFORT} are not supported", False),
        Wording("Anthropic", r"thinking may not be enabled when tool_choice forces", False),
    ),
    Cause.REASONING_MISSING: (
        Wording("DeepSeek", r"reasoning_content in the thinking mode must be passed back"),
        Wording("DeepSeek", r"missing reasoning_content field"),
        Wording("Kimi", r"reasoning_content is missing in assistant"),
    ),
    Cause.REASONING_FIELD: (
        Wording("Groq, Cerebras", r"property [\w.]{0,40}reasoning_content is unsupported"),
    ),
    Cause.REASONING_REFUSED: (
        Wording("Mistral", r"assistant\.reasoning(?:_content)?: extra inputs are not permitted"),
    ),
    Cause.IMAGES: (
        Wording("vLLM", r"is not a multimodal model|at most 0 image"),
        Wording("llama.cpp, Mistral", r"image input is not (?:supported|enabled)"),
        Wording("Ollama, others", r"does not support (?:image input|images|vision|multimodal)"),
        Wording("Ollama", r"missing data required for image input"),
        Wording("DeepSeek", r"unknown variant image_url, expected text"),
        Wording("OpenAI", r"image_url is only supported by certain models"),
        Wording("OpenRouter", r"no endpoints found that support image input"),
    ),
    Cause.UNKNOWN_FIELD: (
        Wording("OpenAI", rf"(?:unknown|unsupported) parameter(?:\(s\))?: {_FIELD}"),
        Wording("OpenAI", rf"unsupported value: {_FIELD} does not support", False),
        Wording("Azure", r"unrecognized request arguments? supplied: (?P<field>\w+(?:, \w+)*)"),
        Wording("Groq, Cerebras", rf"property {_FIELD} is unsupported"),
        Wording("Groq", rf"(?<![\w.]){_FIELD} is not supported with this model"),
        Wording("Gemini", rf"unknown name {_FIELD}: cannot find field"),
        Wording("NVIDIA, vLLM", rf"loc: \(body, {_FIELD}\), msg: extra inputs are not"),
        Wording("Mistral, Anthropic", rf"(?<![\w.])(?:body\.)?{_FIELD}: extra inputs are not"),
        Wording("Fireworks", rf"extra inputs are not permitted, field: {_FIELD}"),
        Wording("xAI", rf"(?:does not support parameter|argument not supported:) {_FIELD}"),
        Wording("Anthropic", r"does not support the (?P<field>effort) parameter"),
        Wording("Anthropic", rf"(?<![\w.]){_FIELD} is deprecated for this model"),
    ),
}


class Window(NamedTuple):
    """The counts of a request whose prompt and output limit together pass the context window."""

    size: int
    prompt: int
    asked: int
    is_exact: bool  # otherwise the prompt has at least that many tokens

    @property
    def has_room(self) -> bool:
        """Whether a lower output limit may leave enough for an answer."""
        return min(MIN_ROOM, self.size // 8) <= self.size - self.prompt and self.asked > 0

    @property
    def blames_limit(self) -> bool:
        """Whether the output limit is what to change, and not the prompt."""
        return self.has_room and (self.is_exact or self.prompt <= self.asked + 1)


class Diagnosis(NamedTuple):
    """The cause that an error's message names, with each place where its wording matches."""

    cause: Cause
    wording: Wording
    matches: list[re.Match[str]]

    @property
    def window(self) -> Window | None:
        """The counts in the message, if its cause is a prompt and a limit that pass the window."""
        if self.cause is not Cause.WINDOW_REMAINDER:
            return None
        found = self.matches[0].groupdict()
        asked = int(found["asked"])
        prompt = int(found["total"]) - asked if "total" in found else int(found["prompt"] or 0)
        size = int(found["window"])
        is_bound = not prompt or (found.get("bound") and prompt + asked == size + 1)
        return Window(size, prompt, asked, not is_bound)

    @property
    def blames_limit(self) -> bool:
        """Whether the output limit is too large, which many servers word as an overflow."""
        window = self.window
        return window.blames_limit if window else self.cause is Cause.OUTPUT_CEILING


@cache
def _rows() -> list[tuple[Cause, Wording, re.Pattern[str]]]:
    return [(cause, row, re.compile(row.pattern)) for cause in WORDINGS for row in WORDINGS[cause]]


def diagnose(message: str) -> Diagnosis | None:
    """Return the cause that an error's message names, if it is one of the table's."""
    text = re.sub(r"""[`'"\\]|(?<=\d),(?=\d{3}\b)""", "", message.lower())
    for cause, wording, pattern in _rows():
        if pattern.search(text):
            return Diagnosis(cause, wording, list(pattern.finditer(text)))
    return None
