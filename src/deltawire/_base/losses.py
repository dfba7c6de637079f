"""The record of something that a translation could not carry."""

from dataclasses import dataclass
from typing import Literal

LossCode = Literal[
    # Of a request. `requests/policy.py` says what each means, and which are refused.
    "unknown_field", "hint_dropped", "cache_breakpoint", "sampling", "default_added",
    "reasoning_dropped", "reasoning_setting", "role_changed", "instruction_expired",
    "attribution_dropped", "prefill", "reordered", "media_moved", "error_flag", "content_as_text",
    "empty_content", "renamed", "tool_list_changed", "freeform_wrapped", "grammar",
    "schema_changed", "number_rounded", "hosted_tool", "native_item", "state_handle", "file_id",
    "media", "multiple_choices", "stop_sequences", "schema_not_enforced", "instruction_role",
    "unpaired_call", "unpaired_result", "ambiguous_call_id", "invalid_arguments", "thinking_budget",
    "legacy_functions", "constraint", "limit_changed", "relabelled", "superseded",
    # Of a request that its upstream refused, and that was changed and sent again.
    "corrected",
    # Of a reply.
    "native_part", "citations", "logprobs", "audio", "phase", "caller", "further_choice",
    "commentary", "pause_turn", "stop_reason", "stop_reason_missing", "dropped_call", "namespace",
    "extra_arguments", "refusal_as_text", "native_event", "native_field", "usage_detail",
    "usage_unknown", "conflicting_text", "conflicting_field", "unread_line", "opaque_state",
    "text_filtered", "call_refused",
]  # fmt: skip

# What comes of allowing each code that is refused. A refusal says this beside its advice.
IF_ALLOWED: dict[LossCode, str] = {
    "hosted_tool": "the model never sees that tool, or its earlier calls and results",
    "native_item": "the model never sees that item",
    "state_handle": "the model never sees the history or state that it stands for",
    "file_id": "the model never sees the file, only a marker",
    "media": "the model never sees the media, only a marker",
    "multiple_choices": "only one answer is asked for",
    "stop_sequences": "the model never sees those stop sequences, and writes past them",
    "schema_not_enforced": "the model may never see that part of the schema, and is not held to it",
    "unpaired_call": "the model sees an error as the call's result",
    "unpaired_result": "the model never sees that result",
    "ambiguous_call_id": "results are paired with calls in order",
    "invalid_arguments": "the model sees them as the string field invalid_arguments",
    "thinking_budget": "thinking is left off",
    "legacy_functions": "they are sent as tools, and the reply has tool_calls",
    "constraint": "the model never sees that demand, and is not held to it",
}


@dataclass(frozen=True, slots=True)
class Loss:
    """`path` points into the source, `code` is stable, and `detail` never quotes content."""

    path: str
    code: LossCode
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.code} at {self.path}" + (f": {self.detail}" if self.detail else "")
