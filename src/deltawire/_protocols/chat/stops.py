"""What the many words for the end of a Chat turn mean."""

from deltawire._model.enums import StopReason

STOP_REASONS = {
    **dict.fromkeys(
        ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "completed"),
        StopReason.STOP,
    ),
    **dict.fromkeys(
        ("tool_calls", "tool_call", "function_call", "tool_use"), StopReason.TOOL_CALLS
    ),
    **dict.fromkeys(
        ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"),
        StopReason.LENGTH,
    ),
    **dict.fromkeys(("content_filter", "refusal"), StopReason.CONTENT_FILTER),
    "pause_turn": StopReason.PAUSE,
}
# Relays pass on each vendor's own word, so any other word is judged by its stem. None is a failure.
_STEMS = (
    (None, ("error", "fail", "abort", "cancel", "interrupt", "exception", "disconnect")),
    (None, ("malformed", "invalid", "unexpected", "timeout", "timedout", "deadline")),
    (None, ("insufficient", "exhausted", "overload", "ratelimit", "throttl", "unavailable")),
    (StopReason.CONTENT_FILTER, ("filter", "safety", "sensitive", "recitation", "refus")),
    (StopReason.CONTENT_FILTER, ("block", "prohibited", "spii", "guardrail", "moderat")),
    (StopReason.LENGTH, ("length", "max", "limit", "contextwindow", "truncat", "incomplete")),
)

# Where relays state the vendor's word, which may tell of a cut that `finish_reason` hides.
REASON_FIELDS = ("finish_reason", "native_finish_reason", "finish_details", "done_reason")
# Where vLLM and SGLang put the stop string that matched. Relays of Messages put a reason there.
MATCH_FIELDS = ("stop_reason", "matched_stop")
STOP_FIELDS = frozenset({*REASON_FIELDS, *MATCH_FIELDS})


def stop_for(word: str) -> StopReason | None:
    """The meaning of a finish reason, or None if it names a failure."""
    if stop := STOP_REASONS.get(word.lower()):
        return stop
    letters = "".join(filter(str.isalpha, word[:128].lower()))
    for stop, stems in _STEMS:
        if any(stem in letters for stem in stems):
            return stop
    return StopReason.OTHER


def is_reason(word: str) -> bool:
    """Whether a match field holds a reason. A stop string is the caller's, and may be any text."""
    return word in STOP_REASONS or word in ("error", "abort", "schema_enforcement_failed")
