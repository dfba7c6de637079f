"""What the words of a rejection are about, whichever server chose them.

Servers reword their errors with each release, so no pattern here is a server's sentence. But all
have to name what they reject, and for that they have only the request's own terms:

    Unknown parameter: 'input[1].status'.                     a path
    the valid range of max_tokens is [1, 8192]                a field and a number
    Supported types are xhigh (default), medium, and low.     a list of values
    Conversation roles must alternate                         a topic

`Words` finds those in a text, and `_exchange/matching.py` holds them against the request. Only the
counts of a full context window are read by their phrases, since nothing else tells them apart.
"""

import re
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

# A window with less room than this, or than an eighth of itself, is as good as full.
MIN_ROOM = 1024
MAX_NAMES = 64


class Cause(StrEnum):
    """Why a request was sent again. The values are those of the log's `corrections`."""

    OUTPUT_CEILING = "output_ceiling"
    OUTPUT_LIMIT = "output_limit"
    WINDOW_REMAINDER = "window_remainder"
    LIMIT_FIELD = "limit_field"
    UNKNOWN_FIELD = "unknown_field"
    MISSING_FIELD = "missing_field"
    DUPLICATE = "duplicate"
    DESCRIPTION = "description"
    INSTRUCTIONS = "instructions"
    SAFETY_SETTING = "safety_setting"
    FIRST_TURN = "first_turn"
    UNDEFINED_CALL = "undefined_call"
    FEATURE = "feature"
    STREAM = "stream"
    STORE = "store"
    DEVELOPER_ROLE = "developer_role"
    SYSTEM_PLACE = "system_place"
    SYSTEM_ROLE = "system_role"
    LAST_TURN = "last_turn"
    PAIRING = "pairing"
    TOOL_NAME = "tool_name"
    ENCODING = "encoding"
    USER_AFTER_TOOL = "user_after_tool"
    ROLES = "roles"
    PREFILL = "prefill"
    CALL_IDS = "call_ids"
    ARGUMENTS = "arguments"
    CONTENT_FORM = "content_form"
    EMPTY_VALUE = "empty_value"
    CACHE = "cache"
    SCHEMA = "schema"
    OUTPUT_FORMAT = "output_format"
    JSON_MODE = "json_mode"
    TOOL_TYPE = "tool_type"
    TOOL_CHOICE = "tool_choice"
    FORCED_CALL = "forced_call"
    ADAPTIVE_THINKING = "adaptive_thinking"
    THINKING_BUDGET = "thinking_budget"
    THINKING_OFF = "thinking_off"
    THINKING = "thinking"
    EFFORT = "effort"
    REASONING_MISSING = "reasoning_missing"
    REASONING_FIELD = "reasoning_field"
    REASONING_REFUSED = "reasoning_refused"
    CALL_SIGNATURE = "call_signature"
    IMAGES = "images"
    FILES = "files"
    AUDIO = "audio"
    EXPERIMENT = "experiment"
    NARROWING = "narrowing"


_MISSING = r"missing|passed back|required|\bmust (be )?(pass|provid|includ|contain)"
_UNKNOWN = (
    r"unknown|unrecogni[sz]ed|unsupported|unexpected|extra|additional"
    r"|not (\w+ )?(support|permit|allow|recogni|accept)|no such|cannot find"
)
_THINKING = r"think|reasoning|effort"
_LIMIT = r"max(imum)?[ _]?(completion|output|new|gen)?[ _]?tokens|(completion|output) tokens"

# Each topic's patterns must all occur. These topics are tried ahead of any field that is named,
# since their errors name a field that is not the thing to remove.
FIRST_TOPICS: dict[Cause, tuple[str, ...]] = {
    Cause.STREAM: (r"\bstream(ing)?\b(?![ _]options)", r"must|only|requir|non.stream|enable"),
    Cause.STORE: (r"\bstore\b.{0,24}\bfalse",),
    Cause.DUPLICATE: (r"duplicate|unique|more than once|already (used|defined)",),
    Cause.FORCED_CALL: (r"tool.choice|forced? (tool|function)", r"think|reason"),
    Cause.CALL_SIGNATURE: (r"thought.?signature",),
    Cause.REASONING_MISSING: (r"reasoning.content|thinking mode|content\[\]\.thinking", _MISSING),
    Cause.REASONING_FIELD: (r"reasoning.content",),
    Cause.REASONING_REFUSED: (
        r"signature|encrypted|\brs_|redacted.thinking|(thinking|reasoning)\W+(block|item)"
        r"|type\W+(reasoning|thinking)\b|\d\W+(assistant\.)?(reasoning|thinking)"
        r"|reasoning_(details|text|opaque)|thinking_blocks",
    ),
    Cause.THINKING_OFF: (_THINKING, r"disabled|mandatory|turned off"),
    Cause.THINKING_BUDGET: (r"thinking.type.enabled|budget.tokens",),
    Cause.ADAPTIVE_THINKING: (r"adaptive",),
}
# These are tried after the fields.
LATER_TOPICS: dict[Cause, tuple[str, ...]] = {
    Cause.CALL_IDS: (r"(call|tool.use)\S{0,8}[ ._]ids?\b|\bids\b", r"length|long|pattern|match"),
    Cause.SAFETY_SETTING: (r"safety.?setting|harm.?(category|block)",),
    Cause.INSTRUCTIONS: (r"\binstructions\b", _UNKNOWN),
    Cause.FIRST_TURN: (r"\bfirst\b|(start|begin)s? with|\b(after|no)\b", r"\buser\b"),
    Cause.ENCODING: (r"surrogate|utf.?8|unicode|(not valid|invalid) json",),
    Cause.TOOL_NAME: (r"\bname\b", r"tool|function", r"length|long|pattern|match|character"),
    Cause.PAIRING: (
        r"tool.(call|use)|function.call|\bcall.id",
        r"result|respon|output|preced|follow|not found",
    ),
    Cause.ARGUMENTS: (r"(call|function|tool)\S{0,8}.arguments|\barguments\b.*\bjson|\.arguments",),
    Cause.UNDEFINED_CALL: (
        r"tool.?config|\btools\b|\bname\b",
        r"defined|empty|without|" + _MISSING,
    ),
    Cause.CACHE: (r"cache.control|cach(ing|e.?point)",),
    Cause.DEVELOPER_ROLE: (r"developer|(unexpected|invalid|unknown)( \w+)? role|role\W*$",),
    Cause.USER_AFTER_TOOL: (r"\buser\W+after\b.{0,12}\btool",),
    Cause.SYSTEM_PLACE: (r"\bsystem\b",),
    Cause.SYSTEM_ROLE: (r"\b(system|developer)\b", _UNKNOWN + "|not enabled"),
    Cause.PREFILL: (r"prefix|last (role|message)|at the end",),
    Cause.LAST_TURN: (
        r"prefill|\bends? (with|on) an? (\w+ )?(user|assistant)|last (role|message|turn)",
    ),
    Cause.ROLES: (r"\broles?\b|alternat|consecutive|successive|template|jinja",),
    Cause.TOOL_TYPE: (
        r"\btype\b|variant|\btag\b|namespace|custom|web.search|reference|hosted|function tools",
        r"\btools?\b|input\b|tool.reference|web.search|_call\b|server.tool",
    ),
    Cause.SCHEMA: (r"schema|\bparameters\b|\$ref|\$def|properties|declarations|grammar|tools\.\d",),
    Cause.JSON_MODE: (r"json.(object|mode|schema)|format\.type|response.format",),
    Cause.OUTPUT_FORMAT: (r"response.format|json.schema|output.config.format",),
    Cause.TOOL_CHOICE: (r"tool.choice",),
    Cause.EMPTY_VALUE: (
        r"empty|blank|\bnull\b|\bnil\b|nonetype|white.?space|too short|at least (1|one)|oneof",
    ),
    Cause.IMAGES: (r"image|multi.?modal|vision|\bvlm\b|text.only|only.{0,12}\btext\b|图片|图像",),
    Cause.FILES: (r"\bfile|pdf|document",),
    Cause.AUDIO: (r"audio",),
    Cause.CONTENT_FORM: (r"\bcontent\b",),
    Cause.THINKING: (_THINKING,),
}

# What follows these words is what the server would take, and not what it rejects.
_ALTERNATIVES = (
    r"(expected|must be|not) one of.*|(?<!un)(?<!not )\b(supported|allowed|valid|accepted|expected)"
    r" (values|parameters|fields|types|tags|roles)\b.*|, expected [`'\"].*|\buse [`'\"]\S+ instead"
)
_PATH = r"""(?<![\w$.-])(["'`]?)([a-z_$][\w$]*(?:\.[\w$]+)*)(["'`:=]?)"""
# A hosted tool's own failure can come as a 400, after it has acted.
_MIDWAY = r"\bmcp\b|container|sandbox|connect|execut|\b(tool|search) (result|output|failed|error)"
_SEARCH_WORK = r"\bsearch\W+(result|output|failed|error)"
# These have such words and tell of no work: what a server never does, and a tool's own name.
_NO_WORK = r"\b(is|are|does|do) (not|never) (be )?execut\w+"
_TOOL_NAME = r"\b(function|tool) [`'\"]([\w.-]+)[`'\"]"
_POSITION = r"(?<=[\w\]][.\[/])\d+|\b(position|index|message|item|line|column|char)\W{1,2}\d+"
_GENERATED = (
    r"to parse (input at|(the )?(model\S* )?output)|model\S* (output|produced|generated)"
    r"|failed.(to.)?generat|tool.use.failed|tool call validation"
)
# Python's null, as in LiteLLM's "Fallbacks=None", and plain prose do not name the value "none".
_NO_VALUE = r"(?<![`'\"])\bNone\b|\bnone of\b"
# A number that is part of a name, such as a model's, counts nothing.
_NUMBER = r"(?<![\w.-])\d{1,9}(?![\w-]|\.\d)"
_STATUS = r"(^\W*|\b(code|status|error|http)\W{1,3})[45]\d\d\b"


class Mention(NamedTuple):
    """A word or a dotted path that may stand for a place in the request."""

    steps: tuple[str, ...]
    is_exact: bool  # It is written as a name. A plain word may be mere prose.


class Words:
    """An error's texts, paths and codes, which must be free of quotations."""

    def __init__(self, text: str, paths: Iterable[str] = (), codes: Iterable[str] = ()) -> None:
        self._paths = [_dotted(path.lower()) for path in paths]
        self.text = _without_separators(text.lower())
        self._values = _without_separators(re.sub(_NO_VALUE, "", text).lower())
        self._blamed = _dotted(re.sub(_ALTERNATIVES, "", self.text))
        self._all = " ".join([self._blamed, *self._paths, *codes]).lower()

    def names(self) -> list[Mention]:
        """Return what may be places of the request, in the order of their mention."""
        found = [Mention(tuple(path.split(".")), True) for path in self._paths]
        for before, path, after in re.findall(_PATH, self._blamed):
            is_exact = bool(before or after or re.search(r"[._$]", path))
            found.append(Mention(tuple(path.split(".")), is_exact))
        return [*dict.fromkeys(sorted(found, key=lambda name: not name.is_exact))][:MAX_NAMES]

    def topics(self, table: dict[Cause, tuple[str, ...]], kinds: Iterable[str] = ()) -> list[Cause]:
        """Return a table's topics that occur. `kinds` are the types of the things pointed at."""
        text = " ".join([self._all, *(f"type {kind}" for kind in kinds)])
        return [cause for cause in table if all(re.search(p, text) for p in table[cause])]

    def numbers(self) -> list[int]:
        """Return the whole numbers of the text, other than statuses."""
        return [int(number) for number in re.findall(_NUMBER, re.sub(_STATUS, "", self.text))]

    def mentions(self, word: str) -> bool:
        """Whether the text has this word or header value, and not only as a part of another."""
        return bool(re.search(rf"(?<![\w-]){re.escape(word.lower())}(?![\w-])", self._values))

    def is_about_limit(self) -> bool:
        """Whether the error speaks of the output limit, by any of its names."""
        return bool(re.search(_LIMIT, self._all))

    def is_about_thinking(self) -> bool:
        """Whether the error speaks of reasoning or its effort."""
        return bool(re.search(_THINKING, self._all))

    def is_about_features(self) -> bool:
        """Whether the error speaks of a header that switches features on."""
        return bool(re.search(r"\bbeta\b", self._all))

    def sets_floor(self) -> bool:
        """Whether a number in the text is the least that the server takes."""
        return bool(re.search(r"minimum|at least|>=|greater than or equal", self.text))

    def says_unknown(self) -> bool:
        """Whether the server does not know what it names, as against disliking its value."""
        return bool(re.search(_UNKNOWN, self._all))

    def says_missing(self) -> bool:
        """Whether the server wants a value for what it names."""
        return bool(re.search(rf"{_MISSING}|\bset\b.{{0,32}}\bto\b|empty|at least 1\b", self._all))

    def is_about_long_description(self) -> bool:
        """Whether the error finds a description too long."""
        is_long = re.search(r"long|length|exceed|at most|characters", self._all)
        return bool(is_long) and "description" in self._all

    def lists_several(self) -> bool:
        """Whether each of the fields that are named is at fault, and not just their meeting."""
        return len(self._paths) > 1 or bool(
            re.search(r"(argument|param\w*|field)\(?s\b", self.text)
        )

    def blames_request(self) -> bool:
        """Whether the words are those of a 400, which a proxy may send under another status."""
        return bool(re.search(r"\b(bad|invalid|malformed) request\b", self.text))

    def follows_output(self) -> bool:
        """Whether the error is about what the model wrote, so that the request was accepted."""
        return bool(re.search(_GENERATED, self._all))

    def may_follow_work(self, offered: Collection[str]) -> bool:
        """Whether the error may be about what a hosted tool did, and not about the request.

        A tool that it names, and that is not among those `offered`, is one of an MCP server's.
        """
        if any(name not in offered for _, name in re.findall(_TOOL_NAME, self.text)):
            return True
        return bool(re.search(_MIDWAY, re.sub(_NO_WORK, "", re.sub(_TOOL_NAME, r"\1", self.text))))

    def may_follow_search(self) -> bool:
        """Whether the error may be about what a web search did."""
        return bool(re.search(_SEARCH_WORK, self.text))

    def gist(self) -> str:
        """Return the words without ids and times, so that a repeated error compares equal."""
        return re.sub(
            r"(?<![\w-])(?=[\w:-]{12})[a-z_:-]*\d[\w:-]*", "", f"{self._paths}{self.text}"
        )

    def gist_without_positions(self) -> str:
        """Return the gist without its indexes, which shift when messages are joined or added."""
        return re.sub(_POSITION, "", self.gist())


def _without_separators(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)


def _dotted(text: str) -> str:
    """Return a text in which each notation for a path has become the dotted one."""
    text = re.sub(r"""\[["']?([\w$]+)["']?\]""", r".\1", text)
    return re.sub(r"(?<=\w)(/| -> )(?=[\w$])", ".", text)


# A prompt and an output limit that together pass the window. Each count has a few phrases.
_COUNT = r"(\d{1,9})\b"
_SIZE = (
    rf"(?:context (?:length|window|size)|model.len(?:gth)?)(?: is| of|:)?(?: only)? \(?{_COUNT}"
    rf"|must be <= {_COUNT}|\d \+ \d+ > {_COUNT}"
)
_ASKED = (
    rf"\b{_COUNT} (?:tokens )?(?:in|for) the (?:completion|output)|\+ {_COUNT} >"
    rf"|too large: {_COUNT}|\b{_COUNT} (?:output tokens|completion tokens|max_new_tokens)"
)
_PROMPT = rf"\b{_COUNT} (?:inputs?|prompt) tokens|\b{_COUNT} \+ \d+ >"
_TOTAL = rf"(?:requested|total of)(?: about)? {_COUNT} tokens"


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


def read_window(text: str) -> Window | None:
    """Return the counts in an error's text, if it sets a prompt and a limit against a window."""
    text = _without_separators(re.sub(r"""[`'"\\]""", "", text.lower()))
    size, asked, prompt, total = (_count(p, text) for p in (_SIZE, _ASKED, _PROMPT, _TOTAL))
    if size is None or asked is None:
        return None
    prompt = prompt or max((total or 0) - asked, 0)
    # Some builds of vLLM stop counting at the first token too many, or count only characters.
    return Window(size, prompt, asked, is_exact=prompt > 0 and prompt + asked != size + 1)


def blames_limit(text: str) -> bool:
    """Whether an error calls the output limit too large, which can sound like an overflow."""
    if window := read_window(text):
        return window.blames_limit
    text = text.lower()
    is_about_prompt = re.search(r"prompt|input|messages|conversation", text)
    is_too_large = re.search(r"exceed|too large|greater|less|at most|range|maximum|>", text)
    return bool(re.search(_LIMIT, text) and is_too_large and not is_about_prompt)


def _count(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(found[found.lastindex or 0]) if found else None
