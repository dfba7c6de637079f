"""Failed replies that their server reports as finished, and the signs that give them away.

When its runner gives up, Ollama still writes a whole reply, and SGLang's Messages API ends a turn:

    {"finish_reason": "tool_calls", ... "usage": {"completion_tokens": 0}}     zero_count
    {"content": [{"type": "tool_use", ...}], "stop_reason": "end_turn"}        plain_stop_after_call

Other servers send just the same for sound replies, so a sign counts only if the profile names it.
"""

from collections.abc import Callable

from deltawire._base.enums import StopReason
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._core import Assembler, ToolCall
from deltawire._protocols.common.stops import Stop


def _has_zero_count(stream: Assembler, stop: Stop) -> bool:
    return stream.usage.output_tokens == 0


def _has_plain_stop_after_call(stream: Assembler, stop: Stop) -> bool:
    return stop.reason is StopReason.STOP and any(isinstance(p, ToolCall) for p in stream.parts)


# Each name of `FAILURE_SIGNS`, with its test and the words for it.
_SIGNS: dict[str, tuple[Callable[[Assembler, Stop], bool], str]] = {
    "zero_count": (_has_zero_count, "counts no output tokens"),
    "plain_stop_after_call": (_has_plain_stop_after_call, "has calls but does not stop for them"),
}


def hidden_failure(stream: Assembler, stop: Stop) -> ErrorInfo | None:
    """Return the error of a reply that claims to be whole and shows a sign of failure, or None."""
    if stop.verdict:
        return None
    for name in stream.failure_signs:
        shows, words = _SIGNS[name]
        if shows(stream, stop):
            message = f"the reply {words}, which on this server means that it was given up"
            return ErrorInfo(ErrorKind.SERVER, message, retryable=True, code="failure_unstated")
    return None
