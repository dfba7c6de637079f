"""What becomes of each feature in each direction, under the default profile and policy."""

from enum import StrEnum
from itertools import permutations

from deltawire._model.enums import ProtocolName
from deltawire._protocols import PROTOCOLS


class Support(StrEnum):
    """What conversion does to a feature."""

    KEPT = "kept"
    LOSSY = "lossy"  # converted, with a loss in the report
    UNSUPPORTED = "unsupported"  # refused unless allowed


FEATURES = (
    *("text", "image", "inline_pdf", "file_url", "file_id", "audio", "image_in_result"),
    *("error_result", "system_prompt", "later_system_message", "developer_message"),
    *("expired_turn_instruction", "assistant_prefill", "function_tool", "strict_tool"),
    *("tool_choice", "allowed_tools", "serial_calls", "freeform_tool", "tool_namespace"),
    *("additional_tools", "deferred_tool", "client_tool_search", "hosted_tool", "json_schema"),
    *("json_object", "token_limit", "temperature", "seed", "stop_sequences", "multiple_choices"),
    *("effort", "thinking_budget", "reasoning_text", "own_reasoning_state"),
    *("foreign_reasoning_state", "state_handle", "cache_breakpoint", "user_id", "metadata"),
)
# These fare alike between any two protocols.
_NEVER_CROSS = ("hosted_tool", "state_handle")
_ALWAYS_LOSSY = ("reasoning_text", "foreign_reasoning_state", "cache_breakpoint")


def capability(feature: str, source: ProtocolName, target: ProtocolName) -> Support | None:
    """What converting does to one of `FEATURES`; None if `source` has no such feature."""
    if feature not in FEATURES:
        raise ValueError(f"unknown feature {feature!r}: the features are {', '.join(FEATURES)}")
    given, taken = (PROTOCOLS[name].requests().capabilities for name in (source, target))
    if feature in given.absent.split():
        return None
    if source == target:
        return Support.LOSSY if feature == "foreign_reasoning_state" else Support.KEPT
    if feature in (*_NEVER_CROSS, *given.unsupported_from.split(), *taken.unsupported_to.split()):
        return Support.UNSUPPORTED
    if feature in (*_ALWAYS_LOSSY, *given.lossy_from.split(), *taken.lossy_to.split()):
        return Support.LOSSY
    return Support.KEPT


def matrix_table() -> str:
    """The whole matrix in Markdown."""
    directions = list(permutations([protocol.name for protocol in PROTOCOLS.values()], 2))
    rows = [["Feature", *(f"{source} → {target}" for source, target in directions)]]
    rows.append(["---"] * len(rows[0]))
    for feature in FEATURES:
        cells = [capability(feature, *direction) or "" for direction in directions]
        rows.append([f"`{feature}`", *cells])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
