"""Losses: what a translation could not carry, and the one table of their codes.

Nothing is dropped, moved or invented silently. Each such change becomes a `Loss`, which prints as:

    hosted_tool at tools[0]: the type "web_search_20250305"

`LOSS_RULES` says of each code where it arises, what it means, and whether it makes a request
unsupported. The check of `allow=`, the decision to raise `Unsupported`, that error's advice and the
reference's tables are all derived from it.

To add a code, give it a row, name it in `LossCode` (a type checker cannot read the keys of a dict),
and run `make reference`. A test fails until all three agree.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

# The code of a `Loss`, which says what kind of thing was lost. docs/reference/losses.md has each.
LossCode = Literal[
    "unknown_field", "hint_dropped", "cache_breakpoint", "sampling", "default_added",
    "reasoning_dropped", "reasoning_setting", "role_changed", "instruction_expired",
    "attribution_dropped", "prefill", "reordered", "media_moved", "error_flag", "content_as_text",
    "empty_content", "renamed", "tool_list_changed", "freeform_wrapped", "grammar",
    "schema_changed", "number_rounded", "hosted_tool", "native_item", "state_handle", "file_id",
    "media", "multiple_choices", "stop_sequences", "schema_not_enforced", "instruction_role",
    "unpaired_call", "unpaired_result", "ambiguous_call_id", "invalid_arguments", "thinking_budget",
    "legacy_functions", "constraint", "limit_changed", "relabelled", "superseded",
    "corrected",
    "native_part", "citations", "logprobs", "audio", "phase", "caller", "further_choice",
    "commentary", "pause_turn", "stop_reason", "stop_reason_missing", "dropped_call", "namespace",
    "extra_arguments", "refusal_as_text", "native_event", "native_field", "usage_detail",
    "usage_unknown", "conflicting_text", "conflicting_field", "unread_line", "opaque_state",
    "text_filtered", "call_refused", "unsearched", "prompt_trimmed",
]  # fmt: skip


class LossRule(NamedTuple):
    """All that is known of one loss code."""

    stages: tuple[str, ...]  # where it arises: "request", "resend" or "reply"
    meaning: str  # in whole sentences, as the manual shows it
    # What happens to the request if the caller allows the code. Only a code that has this makes a
    # request unsupported, so no such error can lack its advice.
    if_allowed: str | None = None


_REQUEST, _REPLY, _BOTH = ("request",), ("reply",), ("request", "reply")

LOSS_RULES: dict[LossCode, LossRule] = {
    # A request with one of these is not converted, unless the caller allows the code.
    "hosted_tool": LossRule(
        _REQUEST,
        "A tool that the provider defines or runs, or its call in an unfinished turn.",
        "the model never sees that tool or call",
    ),
    "native_item": LossRule(
        _REQUEST,
        "An item or block that only the source protocol has.",
        "the model never sees that item",
    ),
    "state_handle": LossRule(
        _REQUEST,
        "A reference to state that another server holds.",
        "the model never sees the history or state that it stands for",
    ),
    "file_id": LossRule(
        _REQUEST,
        "A file stored with another vendor.",
        "the model never sees the file, only a marker",
    ),
    "media": LossRule(
        _REQUEST,
        "Media that the target cannot take in that form.",
        "the model never sees the media, only a marker",
    ),
    "multiple_choices": LossRule(_REQUEST, "`n` above 1.", "only one answer is asked for"),
    "stop_sequences": LossRule(
        _REQUEST,
        "Stop sequences that the target does not take.",
        "the model never sees those stop sequences, and writes past them",
    ),
    "schema_not_enforced": LossRule(
        _REQUEST,
        "A schema that the target cannot enforce.",
        "the model may never see that part of the schema, and is not held to it",
    ),
    "unpaired_call": LossRule(
        _REQUEST, "A call without a result.", "the model sees an error as the call's result"
    ),
    "unpaired_result": LossRule(
        _REQUEST, "A result without a call.", "the model never sees that result"
    ),
    "ambiguous_call_id": LossRule(
        _REQUEST, "Two unanswered calls with one id.", "results are paired with calls in order"
    ),
    "invalid_arguments": LossRule(
        _REQUEST,
        "Arguments that are no JSON object, going to a server that needs one.",
        "the model sees them as the string field invalid_arguments",
    ),
    "thinking_budget": LossRule(
        _REQUEST, "A budget that does not fit the token limit.", "thinking is left off"
    ),
    "legacy_functions": LossRule(
        _REQUEST, "Chat's `functions`.", "they are sent as tools, and the reply has tool_calls"
    ),
    "constraint": LossRule(
        _REQUEST,
        "Any other demand that would not be met, such as moderation or audio output.",
        "the model never sees that demand, and is not held to it",
    ),
    # These leave a request's meaning intact, so it is sent and the loss is only reported.
    "unknown_field": LossRule(_REQUEST, "A field that no protocol defines was dropped."),
    "hint_dropped": LossRule(
        _REQUEST, "Metadata, or a preference that the target has no field for, was dropped."
    ),
    "cache_breakpoint": LossRule(
        _REQUEST, "A cache breakpoint was dropped, or has another lifetime."
    ),
    "sampling": LossRule(
        _REQUEST, "A sampling field that the profile does not accept was dropped."
    ),
    "default_added": LossRule(
        _REQUEST, "The target needs a value that the request lacks, such as `max_tokens`."
    ),
    "reasoning_dropped": LossRule(
        _REQUEST, "Reasoning text, or another issuer's state, was not replayed."
    ),
    "reasoning_setting": LossRule(
        _REQUEST, "An effort, budget or summary setting was changed or dropped."
    ),
    "role_changed": LossRule(
        _REQUEST,
        "A developer message became a system message, a lone prompt the user's, or an unknown role "
        "a known one.",
    ),
    "instruction_role": LossRule(
        _REQUEST, "A later system message is sent in its place as marked user text."
    ),
    "limit_changed": LossRule(
        _REQUEST, "The token limit was moved into the range that the server takes."
    ),
    "relabelled": LossRule(_REQUEST, "Media goes under the type that its bytes have."),
    "instruction_expired": LossRule(_REQUEST, "An instruction for one earlier turn was left out."),
    "superseded": LossRule(
        _REQUEST, "A block that a `fallback` block voided, or an incomplete one, was left out."
    ),
    "attribution_dropped": LossRule(
        _REQUEST, "The client's attribution line was left out, as the profile asks."
    ),
    "prefill": LossRule(
        _REQUEST, "The request ends on the assistant's turn, which only Messages continues."
    ),
    "reordered": LossRule(
        _REQUEST,
        "A result moved up to its call or into call order, text moved ahead of calls or into the "
        "prompt, or two messages became one.",
    ),
    "media_moved": LossRule(
        _REQUEST, "Media moved from a tool result to a user message after the results."
    ),
    "error_flag": LossRule(_REQUEST, "A result's error flag became a marker in its text."),
    "content_as_text": LossRule(
        _REQUEST,
        "A text document, search result, tool reference, hosted call or refusal became text.",
    ),
    "empty_content": LossRule(
        _REQUEST, "A message or block with nothing but white space was left out."
    ),
    "renamed": LossRule(
        _REQUEST, "A call id or tool name was mapped to one that the target takes."
    ),
    "tool_list_changed": LossRule(
        _REQUEST, "A deferred or later tool is offered from the start, or one is withheld."
    ),
    "freeform_wrapped": LossRule(
        _BOTH,
        "A free-form tool, or a call of one, became a function with one string field, `input`.",
    ),
    "grammar": LossRule(
        _REQUEST, "A free-form tool's grammar is described to the model, but not enforced."
    ),
    "schema_changed": LossRule(
        _REQUEST, "A schema was closed, inlined or made lax, or a keyword was dropped or described."
    ),
    "number_rounded": LossRule(
        _REQUEST,
        "A decimal in JSON text has more digits than a float holds. `conversion.content` keeps "
        "a long one, and other JSON writers round it.",
    ),
    # This is noted after a conversion, so `allow` has no say in it.
    "corrected": LossRule(
        ("resend",), "The upstream rejected the request, so it was changed and sent again."
    ),
    # A reply has been paid for by the time that these are known, so they are only reported.
    "native_part": LossRule(
        _REPLY, "A part of another protocol, such as a hosted tool's call or result, was not shown."
    ),
    "unsearched": LossRule(
        _REPLY,
        "An answer was not shown, since it did not rest on the web search that was demanded.",
    ),
    "citations": LossRule(
        _REPLY, "A part's citations were dropped. Only a web search's can cross protocols."
    ),
    "logprobs": LossRule(
        _REPLY, "A part's logprobs were dropped. They are kept within their own protocol."
    ),
    "audio": LossRule(
        _REPLY, "Audio and its transcript were dropped. They are kept within their own protocol."
    ),
    "phase": LossRule(
        _REPLY, "A message's `phase` was dropped. It is kept within its own protocol."
    ),
    "caller": LossRule(
        _REPLY, "A call's `caller` was dropped. It is kept within its own protocol."
    ),
    "further_choice": LossRule(
        _REPLY, "A choice after the first was not shown as a choice of its own."
    ),
    "commentary": LossRule(
        _REPLY,
        "Commentary was left out, since it would spoil the structured answer that `request` "
        "asks for.",
    ),
    "pause_turn": LossRule(_REPLY, "A paused turn is shown as stopped by the token limit."),
    "stop_reason": LossRule(
        _REPLY, "The real stop reason became a token limit, or the nearest known reason."
    ),
    "stop_reason_missing": LossRule(_REPLY, "No stop reason came, and a normal one is shown."),
    "dropped_call": LossRule(
        _REPLY, "A call did not complete or was revoked, or a native item was cut."
    ),
    "namespace": LossRule(_REPLY, "A call's namespace was dropped."),
    "extra_arguments": LossRule(
        _REPLY, "A call of a free-form tool had arguments beside its text, which were dropped."
    ),
    "refusal_as_text": LossRule(
        _REPLY, "A model's refusal went to Messages as text, with the stop reason `refusal`."
    ),
    "native_event": LossRule(_REPLY, "An unknown event was not shown."),
    "native_field": LossRule(
        _REPLY, "A field of a part or response, such as `timings`, was not shown."
    ),
    "prompt_trimmed": LossRule(
        _REPLY,
        "By its count of tokens, the server left out some of the prompt, or may have.",
    ),
    "usage_detail": LossRule(_REPLY, "A count such as audio tokens was not shown."),
    "usage_unknown": LossRule(_REPLY, "A required count never came, and is shown as 0."),
    "conflicting_text": LossRule(
        _REPLY, "A final text that contradicted the deltas was not shown."
    ),
    "conflicting_field": LossRule(
        _REPLY, "A field came with two values, of which one was not shown."
    ),
    "unread_line": LossRule(_REPLY, "A line that was no part of any event was not read."),
    "opaque_state": LossRule(
        _REPLY,
        "A signature was dropped, since its call is not in the reply or its text was changed.",
    ),
    "text_filtered": LossRule(_REPLY, "A filter changed or withheld text."),
    "call_refused": LossRule(_REPLY, "A filter did not allow a call."),
}

# What comes of allowing each code that makes a request unsupported.
IF_ALLOWED = {code: rule.if_allowed for code, rule in LOSS_RULES.items() if rule.if_allowed}
UNSUPPORTED_CODES = tuple(IF_ALLOWED)
# The codes that `allow=` takes. Those that are only reported matter to it under `strict=True`.
REQUEST_CODES = frozenset(code for code, rule in LOSS_RULES.items() if "request" in rule.stages)
ALLOW_HELP = f"accept this loss; repeatable. These need it: {', '.join(UNSUPPORTED_CODES)}"


@dataclass(frozen=True, slots=True)
class Loss:
    """One thing that a translation dropped, changed or had to supply.

    `path` points into the source, `code` is stable, and `detail` never quotes content.
    """

    path: str
    code: LossCode
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.code} at {self.path}" + (f": {self.detail}" if self.detail else "")


# An upstream's replies lose the same few things, and a frozen record is slow to make.
shared_loss = lru_cache(maxsize=512)(Loss)


class ReplyLosses:
    """The losses of one reply, by path and code, in the order in which they were met."""

    __slots__ = ("losses",)

    def __init__(self) -> None:
        self.losses: dict[tuple[str, str], Loss] = {}

    def lose(self, where: int | str, code: LossCode, detail: str) -> None:
        """Report a loss once. A number stands for the part with that index."""
        path = f"parts[{where}]" if isinstance(where, int) else where
        if (path, code) not in self.losses:
            self.losses[path, code] = shared_loss(path, code, detail)
