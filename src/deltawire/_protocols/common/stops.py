"""The one table that judges how a turn ended, for every protocol.

Relays pass on each vendor's own word, so any word can come in any protocol:

    {"finish_reason": "tool_calls"}                  whole: every call stands
    {"stop_reason": "max_tokens"}                    cut: the last call is dropped
    {"reason": "guardrail_intervened"}               revoked: no call stands
    {"finish_reason": "MALFORMED_FUNCTION_CALL"}     failed: the stream is an error

The table lists the words that are known to be safe. Any other word revokes the turn's calls, and
its stem only chooses the name under which it is shown, or makes it a failure. A good word
can also be false, which `hidden_failure` finds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from deltawire._base.enums import StopReason
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._core import Assembler, Part, ToolCall
from deltawire._model.replies.decoder import LIMIT_UNSTATED


class Damage(IntEnum):
    """How much of the turn a stop puts in doubt, from least to most."""

    WHOLE = 0
    CUT = 1  # a token limit: what came last may be unfinished
    REVOKED = 2
    FAILED = 3


@dataclass(frozen=True, slots=True)
class Stop:
    """What a stop word means. `word` is the upstream's own, or None if it has given none."""

    reason: StopReason
    damage: Damage
    word: str | None = None


WHOLE, CUT, REVOKED, FAILED = Damage
UNSTATED = Stop(StopReason.STOP, WHOLE)

_MEANINGS = {
    (StopReason.STOP, WHOLE): (
        *("stop", "end_turn", "stop_sequence", "completed", "complete"),
        *("eos", "eos_token", "end", "finished", "normal"),
    ),
    (StopReason.TOOL_CALLS, WHOLE): ("tool_calls", "tool_call", "function_call", "tool_use"),
    (StopReason.LENGTH, CUT): (
        *("length", "max_tokens", "max_output_tokens"),
        *("model_length", "model_context_window_exceeded", "continuation"),
    ),
    (StopReason.CONTENT_FILTER, REVOKED): (
        *("content_filter", "refusal"),
        *("language", "model_armor", "escalation"),
    ),
    (StopReason.OTHER, FAILED): ("too_many_tool_calls", "missing_thought_signature"),
    (StopReason.PAUSE, REVOKED): ("pause_turn", "compaction"),
    # The vendors define these as stops, although some sound like failures.
    (StopReason.OTHER, REVOKED): (
        *("schema_enforcement_failed", "server_timeout"),
        *("max_messages", "steered", "reasoning_deadline_exceeded", "pup_limited_disabled"),
    ),
}
KNOWN_STOPS = {word: Stop(*meaning, word) for meaning, words in _MEANINGS.items() for word in words}

_STEMS = {
    (StopReason.OTHER, FAILED): (
        *("error", "fail", "abort", "cancel", "interrupt", "exception", "disconnect"),
        *("malformed", "invalid", "unexpected", "timeout", "timedout", "deadline"),
        *("insufficient", "exhausted", "overload", "ratelimit", "throttl", "unavailable"),
    ),
    (StopReason.CONTENT_FILTER, REVOKED): (
        *("filter", "safety", "sensitive", "recitation", "refus"),
        *("block", "prohibited", "spii", "guardrail", "moderat"),
    ),
    (StopReason.LENGTH, REVOKED): (
        *("length", "max", "limit"),
        *("contextwindow", "truncat", "incomplete"),
    ),
}


def judge(word: str) -> Stop:
    """The meaning of a stop word, in any letter case."""
    if known := KNOWN_STOPS.get(word):
        return known
    if known := KNOWN_STOPS.get(word.lower()):
        return Stop(known.reason, known.damage, word)
    return Stop(*_meaning_by_stem(word[:128]), word)


@lru_cache(maxsize=64)
def _meaning_by_stem(word: str) -> tuple[StopReason, Damage]:
    """The meaning of a word that the table lacks. Each cut Responses reply has one: its status."""
    letters = "".join(filter(str.isalpha, word.lower()))
    for meaning, stems in _STEMS.items():
        if any(stem in letters for stem in stems):
            return meaning
    return StopReason.OTHER, REVOKED


def prevailing(earlier: Stop, later: Stop) -> Stop:
    """The one of two stated stops that stands. A later, milder word hides nothing."""
    if not earlier.damage or later.damage > earlier.damage:
        return later
    is_content_filter = later.reason is StopReason.CONTENT_FILTER
    return later if is_content_filter and later.damage == earlier.damage else earlier


def at_limit(stream: Assembler, stop: Stop, *limits: object) -> Stop:
    """The stop, made a token limit if the output count is one of `limits`.

    Ollama and others say that a reply has finished when they have run out of tokens.
    """
    count = stream.usage.output_tokens
    if stop.damage or not count or count not in limits:
        return stop
    stream.quirk(LIMIT_UNSTATED)
    return Stop(StopReason.LENGTH, CUT, stop.word)


def withdrawn(stream: Assembler, stop: Stop, choice: int = 0) -> list[Part]:
    """The parts of a choice that nobody may act on, after a stop that is not whole."""
    last = stream.last_parts(choice) if stop.damage is CUT else None
    return [p for p in stream.parts if p.choice == choice and (last is None or p.index in last)]


def shown_reason(stream: Assembler, stop: Stop) -> StopReason:
    """The result's reason for a stop that is not whole. Reports one that is only a guess."""
    if stop.damage is CUT or not stop.word or stop.word.lower() in KNOWN_STOPS:
        return stop.reason
    if stop.reason is StopReason.LENGTH and any(isinstance(p, ToolCall) for p in stream.parts[:-1]):
        # A token limit would tell the reader that these earlier calls stand.
        return StopReason.OTHER
    # A Responses status of `incomplete` names no cause, which its decoder reports as such.
    if stop.reason is not StopReason.OTHER and stop.word != "incomplete":
        stream.lose("stop_reason", "stop_reason", f"an unknown reason is shown as {stop.reason}")
    return stop.reason


def failure_of(stop: Stop) -> dict[str, str | None]:
    """The error body for a stop word that names a failure."""
    return {"message": f"the stop reason is {stop.word}", "code": stop.word}


def unproven_ending() -> ErrorInfo:
    """The error of a reply that reached its last frame and never said why it stopped."""
    message = (
        "the reply ended with no stop reason, so it may have been cut. If this server never "
        "states one, pass states_stop_reason=False, or set that key in the upstream's profile"
    )
    return ErrorInfo(ErrorKind.SERVER, message, retryable=True, code="stop_reason_missing")


def report_unstated(stream: Assembler, quirk: str) -> None:
    """Report that a reply is taken as whole although it gave no reason."""
    stream.quirk(quirk)
    stream.lose("stop_reason", "stop_reason_missing", "none came, so a normal stop is shown")


# Failed replies that their server reports as finished, and the signs that give them away.
#
# When its runner gives up, Ollama still writes a whole reply, and SGLang's Messages API ends a
# turn:
#
#     {"finish_reason": "tool_calls", ... "usage": {"completion_tokens": 0}}   zero_count
#     {"content": [{"type": "tool_use", ...}], "stop_reason": "end_turn"}      plain_stop_after_call
#
# Other servers send just the same for sound replies, so a sign counts only if the profile names it,
# or the reply itself shows its server. Ollama's whole replies do in Chat and in Responses.
OLLAMA_SIGNS = ("zero_count",)


def _has_zero_count(stream: Assembler, stop: Stop) -> bool:
    return stream.usage.output_tokens == 0


def _has_plain_stop_after_call(stream: Assembler, stop: Stop) -> bool:
    return stop.reason is StopReason.STOP and any(isinstance(p, ToolCall) for p in stream.parts)


# Each name of `FAILURE_SIGNS`, with its test and the words for it.
_SIGNS: dict[str, tuple[Callable[[Assembler, Stop], bool], str]] = {
    "zero_count": (_has_zero_count, "counts no output tokens"),
    "plain_stop_after_call": (_has_plain_stop_after_call, "has calls but does not stop for them"),
}


def hidden_failure(stream: Assembler, stop: Stop, shown: tuple[str, ...] = ()) -> ErrorInfo | None:
    """Return the error of a reply that claims to be whole and shows a sign of failure, or None.

    `shown` are the signs of the server that the reply has shown itself to come from.
    """
    if stop.damage:
        return None
    for name in (*stream.failure_signs, *shown):
        shows, words = _SIGNS[name]
        if shows(stream, stop):
            message = f"the reply {words}, which on this server means that it was given up"
            return ErrorInfo(ErrorKind.SERVER, message, retryable=True, code="failure_unstated")
    return None
