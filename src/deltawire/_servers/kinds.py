"""Judging an error: its kind, and whether the same request may succeed later.

The status is not to be trusted, since a bad key can be a 400 and an overflow a 500. So the kind is
taken first from words that leave no doubt, then from a status that has one meaning, and last from
the types and codes. The words are those of a `Complaint`, which has no quotations.

Servers reword their errors with each release, so no pattern here is a server's sentence. An
overflow is any sentence or code that speaks of the prompt, of its size and of an excess:

    prompt token count of 70001 exceeds the limit of 64000
    exceed_context_size_error

The names of fields are taken out first, so that `search_context_size` says nothing of a context.
"""

import re

from deltawire._base.errors import ErrorKind
from deltawire._servers.complaints import Complaint

# Patterns are compiled on first use, which keeps them out of the import time.
_NAME = r"""["'`][^\s"'`]+["'`]|(?<![\w.\[\]])\w+(?:(?:_|\.(?=[a-z0-9]))\w+|\[\d+\])[\w.\[\]]*"""
_PROMPT = r"\b(prompts?|inputs?(?! should)|messages|conversation|history)\b"
_WINDOW = r"\bcontext([ -](length|window|size|limit)|windowexceeded)|\b(model|sequence) len(gth)?\b"
_SIZE = r"\b(tokens?|length|len|too long)\b"
_EXCESS = (
    r"exceed|overflow|reached|\btoo (long|large|big|small)\b|\btoo many (\w+ )?tokens|tokens? limit"
    r"|(?<!be )\b(longer|larger|greater|more) than(?! [01]\b)|\b(less|fewer) than|\bat most\b|>|<="
    r"|\bmax(imum)?\b|\b(over|above|beyond) (the|this|its)\b|\b(reduce|range|full|fit|only \d+)\b"
)
# A bare "token limit reached" is also said of the output limit, so it needs a count or a request.
_TOO_MANY_TOKENS = (
    r"^(?=.*(\d|request|exceed)).*tokens? limit|(too many|total) tokens|tokens in (the )?request"
    r"|\bsize( is| of|:)? [\d,]+ tokens"
)
_WINDOW_SETTING = r"\b((n|num)_ctx\w*|max_(model|seq)_len(gth)?|context_(length|window))\b"
_OUTPUT = r"\b(output|completion|new|budget)\b|max tokens? (is|must|should|value)"
_OUTPUT_LIMIT = "(output limit)"
_OTHER_THING = r"\b(images?|files?|audio|video|names?|ids?|array|string|items?|bytes|[km]b|url)\b"
_OVERFLOW_IN_CHINESE = r"(上下文|输入|prompt).{0,16}(超长|过长|长度.{0,8}超)|超.{0,12}上下文"
# Every overflow that these patterns know has one of these. Most errors have none, which is far
# quicker to find out.
_OVERFLOW_STEMS = ("token", "len", "long", "context", "ctx", "超", "长")

_MISSING_MODEL = r"model not found|model .{0,200}does not exist|\bmodels/\S+ is not found"
_BAD_KEY = r"api[ -]key (is )?(not valid|invalid|expired)|(incorrect|invalid) (x-)?api[ -]key"
_EXHAUSTED = r"quota|billing|credit|insufficient balance"
# No minute's wait brings back a balance, a cap on spending or a day's allowance.
_USED_UP = (
    r"(credit|balance)s? (is |are )?(too low|exhausted|depleted)|out of credits"
    r"|insufficient (account )?(balance|credits|funds)|requires more credits|all available credits"
    r"|\b(spend(ing)?|billing( hard)?|monthly( usage)?|api usage) (limit|cap)"
    r"|^budget (has been )?exceeded"
)
# A limit that passes by itself, though servers also call it a quota and count it in tokens.
_PASSING = r"per[ -]?(min(ute)?|second|hour)\b|\b[rt]pm\b|(try again|retry) in \d|throttl"
# An account's allowance of tokens, whose excess is worded like that of a window.
_ALLOWANCE = r"rate.?limit|quota|daily|weekly|monthly|per day"
# One request is over a whole minute's allowance (OpenAI, Groq), or over the balance (OpenRouter).
_OVER_ALLOWANCE = r"request too large|can only afford"
# A server states a rule, which the same request would break again.
_RULE = (
    r"\bunsupported|\bnot (a )?(support|allow|permitt|enabled|implemented|multimodal)"
    r"|\brequire[sd]\b|\bmust\b|\bshould be\b|\bcannot (use|be used|specify|have)|\bjinja"
    r"|\btemplate\b|\b(unknown|unexpected|invalid|missing) (\w+ )?(role|field|param|content)"
    r"|\bsupported (\w+ )?(are|is)\b|\bonly .{0,60}support|validation error"
)
_TROUBLE = r"try again|retry|later|temporar|timed? ?out|connect|unavailable|memory|cuda"
_MODERATED = r"moderat|flagged|content.?(policy|filter|management)|responsible ?ai|inappropriate"

_KIND_BY_CODE = (
    (r"overload|unavailable|capacity|slow down|insufficient system", ErrorKind.OVERLOADED),
    (r"rate ?limit|too many requests|resource exhausted|" + _EXHAUSTED, ErrorKind.RATE_LIMIT),
    # Pydantic gives an unknown field the code `extra_forbidden`.
    (r"auth|permission|api key|(?<!extra )forbidden", ErrorKind.AUTH),
    (r"not found", ErrorKind.NOT_FOUND),
    (r"invalid|bad ?request|too large|policy|content filter", ErrorKind.INVALID_REQUEST),
    (r"\bimage\b|residency", ErrorKind.INVALID_REQUEST),
)
_KIND_BY_STATUS = {
    401: ErrorKind.AUTH,
    402: ErrorKind.RATE_LIMIT,
    403: ErrorKind.AUTH,
    404: ErrorKind.NOT_FOUND,
    408: ErrorKind.SERVER,
    409: ErrorKind.SERVER,
    429: ErrorKind.RATE_LIMIT,
    # A client that reads this has not hung up. Google says it of work that it cancelled itself.
    499: ErrorKind.SERVER,
    503: ErrorKind.OVERLOADED,
    529: ErrorKind.OVERLOADED,
}


class Diagnosis:
    """The questions that an error's status and complaint can answer."""

    def __init__(self, status: int | None, complaint: Complaint) -> None:
        self._status = status
        self._words = complaint.text.lower()
        # A code is read as words, however it joins them. So is a message that is only a code.
        codes = complaint.codes + [text for text in complaint.texts if re.fullmatch(r"\w+", text)]
        self._codes = [re.sub(r"[_.-]|(?<=[a-z])(?=[A-Z])", " ", code).lower() for code in codes]
        self._all = "\n".join([*self._codes, self._words])

    def kind(self) -> ErrorKind:
        """Return the error's kind."""
        by_status = _KIND_BY_STATUS.get(self._status or 0)
        # A limit on tokens per minute is worded much like an overflow, so these come first.
        is_decided = by_status in (ErrorKind.AUTH, ErrorKind.RATE_LIMIT)
        if not is_decided and (by_words := self._kind_by_words()):
            return by_words
        if self._status == 403 and re.search(_USED_UP, self._all):
            return ErrorKind.RATE_LIMIT
        if self._status == 429 and any("overload" in code for code in self._codes):
            return ErrorKind.OVERLOADED
        return by_status or self._kind_by_codes()

    def is_retryable(self, kind: ErrorKind) -> bool:
        """Whether the same request may succeed a little later, given the error's kind."""
        if kind is ErrorKind.SERVER:
            return not (self._status == 501 or (self._status in (500, None) and self.states_rule()))
        is_passing = kind in (ErrorKind.RATE_LIMIT, ErrorKind.OVERLOADED)
        return is_passing and not (self.is_unpaid() or self.is_over_allowance())

    def is_unpaid(self) -> bool:
        """Whether a balance, a quota or a cap on spending is used up."""
        codes = "\n".join(self._codes)
        if self._status == 402 or re.search(_USED_UP, self._all) or "per day" in codes:
            return True
        return bool(re.search(_EXHAUSTED, codes)) and not re.search(_PASSING, self._all)

    def is_over_allowance(self) -> bool:
        """Whether this one request is larger than all that a rate limit or balance allows."""
        return bool(re.search(_OVER_ALLOWANCE, self._words))

    def is_moderation(self) -> bool:
        """Whether the provider's content filter turned the request away."""
        return bool(re.search(_MODERATED, self._all))

    def misses_model(self, model: str) -> bool:
        """Whether a 404 is about this model, and not about a file or a feature of the request."""
        if re.search(_MISSING_MODEL, self._all):
            return True
        names = set(re.findall(r"[\w./:@-]*\w", self._all))
        return bool(names & {"model", "deployment", model.lower()}) and not self.states_rule()

    def states_rule(self) -> bool:
        """Whether the words name a rule that the request breaks, as a chat template's 500 does."""
        return bool(re.search(_RULE, self._words)) and not re.search(_TROUBLE, self._words)

    def _kind_by_words(self) -> ErrorKind | None:
        """Return the kind of an error whose words leave no doubt, or else None."""
        if self._is_overflow() and not re.search(rf"{_PASSING}|{_ALLOWANCE}", self._all):
            return ErrorKind.CONTEXT_OVERFLOW
        if re.search(_MISSING_MODEL, self._all):
            return ErrorKind.NOT_FOUND
        if re.search(_BAD_KEY, self._all):
            return ErrorKind.AUTH
        return ErrorKind.RATE_LIMIT if re.search(_USED_UP, self._all) else None

    def _is_overflow(self) -> bool:
        if not any(stem in self._all for stem in _OVERFLOW_STEMS):
            return False
        prose = re.sub(_NAME, _unless_field, self._words)
        sentences = [*self._codes, *re.split(r"\n|[.;] ", prose)]
        return any(map(_says_overflow, sentences)) or bool(re.search(_OVERFLOW_IN_CHINESE, prose))

    def _kind_by_codes(self) -> ErrorKind:
        """Return the kind of an error that has no status, or one as vague as 400 or 500."""
        status, codes = self._status, "\n".join(self._codes)
        by_code = next((kind for pattern, kind in _KIND_BY_CODE if re.search(pattern, codes)), None)
        if status and status < 500:
            return by_code or ErrorKind.INVALID_REQUEST
        if by_code and not (status and by_code is ErrorKind.INVALID_REQUEST):
            return by_code
        if re.search(r"rate[ -]limit|too many requests|(tokens|requests) per min", self._words):
            return ErrorKind.RATE_LIMIT
        return ErrorKind.OVERLOADED if "overloaded" in self._words else ErrorKind.SERVER


def _unless_field(name: re.Match[str]) -> str:
    """Return the words that a name stands for, which for most fields are none.

    A code such as `context_length_exceeded` is a clause, and `inputs` is the prompt. A server's
    setting for its window stands for that, unless it is quoted as a rejected field would be.
    """
    if re.search(r"\bmax_(completion_|output_|new_)?tokens\b", name[0]):
        return _OUTPUT_LIMIT
    if re.fullmatch(_WINDOW_SETTING, name[0].rstrip(".")):
        return "context window"
    is_kept = re.search(r"(exceeded(error)?|too_long)\W?$|^\W(inputs?|prompt)\W$", name[0])
    return name[0].replace("_", " ") if is_kept else ""


def _says_overflow(sentence: str) -> bool:
    """Whether one sentence says that the prompt has too many tokens."""
    if not re.search(_EXCESS, sentence) or re.search(rf"too many {_OTHER_THING}", sentence):
        return False
    if re.search(_WINDOW, sentence):
        # The output limit alone may be what passes the window.
        return _OUTPUT_LIMIT not in sentence or bool(re.search(rf"{_PROMPT}|total|plus", sentence))
    if re.search(_OTHER_THING, sentence) and "token" not in sentence:
        return False
    if re.search(_PROMPT, sentence):
        return bool(re.search(_SIZE, sentence))
    return bool(re.search(_TOO_MANY_TOKENS, sentence)) and not re.search(_OUTPUT, sentence)
