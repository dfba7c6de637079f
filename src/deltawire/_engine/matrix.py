"""What becomes of each feature in each direction, found by converting an example."""

from enum import StrEnum
from itertools import permutations

from deltawire._base.enums import ProtocolName
from deltawire._base.errors import Unsupported
from deltawire._base.losses import UNSUPPORTED_CODES
from deltawire._engine.conversion import convert_request, write_request
from deltawire._model.envelopes import seal
from deltawire._model.requests.neutral import Message, Request
from deltawire._model.requests.profile import ProfileLike
from deltawire._protocols import PROTOCOLS


class Support(StrEnum):
    """What conversion does to a feature."""

    KEPT = "kept"  # converted with no loss
    LOSSY = "lossy"  # converted, with a loss in the report
    UNSUPPORTED = "unsupported"  # raises `Unsupported` unless its code is allowed


# The features of a request that `capability` can be asked about.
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


def capability(
    feature: str, source: ProtocolName, target: ProtocolName, *, profile: ProfileLike | None = None
) -> Support | None:
    """Return what converting does to one of `FEATURES`, or None if `source` lacks it."""
    if feature not in FEATURES:
        raise ValueError(f"unknown feature {feature!r}: the features are {', '.join(FEATURES)}")
    state = dict(PROTOCOLS[target].requests().example_state)
    own, foreign = (seal(issuer, target, state) for issuer in (target, "another"))
    plain = write_request(Request("m", [Message("user", "a")]), source).body
    examples = {"text": plain, **PROTOCOLS[source].requests().examples(own, foreign)}
    if feature not in examples:
        return None
    # What any request loses, such as a missing token limit, is not the feature's doing.
    usual = convert_request(plain, source, target, profile=profile, allow=UNSUPPORTED_CODES).losses
    try:
        lost = convert_request(plain | examples[feature], source, target, profile=profile).losses
    except Unsupported:
        return Support.UNSUPPORTED
    return Support.LOSSY if set(lost) - set(usual) else Support.KEPT


def matrix_table(profile: ProfileLike | None = None) -> str:
    """Return `capability` for every feature and direction, as a Markdown table."""
    directions = list(permutations([protocol.name for protocol in PROTOCOLS.values()], 2))
    rows = [["Feature", *(f"{source} → {target}" for source, target in directions)]]
    rows.append(["---"] * len(rows[0]))
    for feature in FEATURES:
        cells = [capability(feature, *direction, profile=profile) or "" for direction in directions]
        rows.append([f"`{feature}`", *cells])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
