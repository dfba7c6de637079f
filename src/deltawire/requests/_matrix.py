"""What becomes of each feature in each direction, under the default profile and policy."""

from enum import StrEnum
from itertools import permutations

from deltawire._vocabulary import PROTOCOLS, check_protocol


class Support(StrEnum):
    KEPT = "kept"
    LOSSY = "lossy"  # converted, with a loss in the report
    UNSUPPORTED = "unsupported"  # refused unless allowed


DIRECTIONS = tuple(permutations(PROTOCOLS, 2))
_LETTERS = {"K": Support.KEPT, "L": Support.LOSSY, "U": Support.UNSUPPORTED, "-": None}

# One letter for each of DIRECTIONS, grouped by source; "-" where the source lacks the feature.
_ROWS = {
    "text": "KK KK KK",
    "image": "KK KK KK",
    "inline_pdf": "KK KK KK",
    "file_url": "-- UK UK",
    "file_id": "KU KU UU",
    "audio": "UU -- --",
    "image_in_result": "-- LK LK",
    "error_result": "-- -- LL",
    "system_prompt": "KK KK KK",
    "later_system_message": "KK KK KK",
    "developer_message": "KL KL --",
    "expired_turn_instruction": "-- -- LL",
    "assistant_prefill": "-- -- LL",
    "function_tool": "KK KK KK",
    "strict_tool": "KK KK KK",
    "tool_choice": "KK KK KK",
    "allowed_tools": "KL KL --",
    "serial_calls": "KK KK KK",
    "freeform_tool": "KL LL --",
    "tool_namespace": "-- LL --",
    "additional_tools": "-- KK --",
    "deferred_tool": "-- LL LL",
    "client_tool_search": "-- KK --",
    "hosted_tool": "UU UU UU",
    "json_schema": "KL KL LL",
    "json_object": "KU KU --",
    "token_limit": "KK KK KK",
    "temperature": "KL KL KK",
    "seed": "LL -- --",
    "stop_sequences": "UK -- KU",
    "multiple_choices": "UU -- --",
    "effort": "KK KK KK",
    "thinking_budget": "-- -- LL",
    "reasoning_text": "LL LL LL",
    "own_reasoning_state": "KK KK KK",
    "foreign_reasoning_state": "LL LL LL",
    "state_handle": "UU UU UU",
    "cache_breakpoint": "LL LL LL",
    "user_id": "KK KK KK",
    "metadata": "KL KL --",
}
FEATURES = tuple(_ROWS)


def capability(feature: str, source: str, target: str) -> Support | None:
    """What converting does to one of `FEATURES`; None if `source` has no such feature."""
    if feature not in _ROWS:
        raise ValueError(f"unknown feature {feature!r}: the features are {', '.join(FEATURES)}")
    letters = _ROWS[feature].split()[PROTOCOLS.index(check_protocol(source))]
    if check_protocol(target) != source:
        return _LETTERS[letters[[other for other in PROTOCOLS if other != source].index(target)]]
    if letters == "--":
        return None
    return Support.LOSSY if feature == "foreign_reasoning_state" else Support.KEPT


def matrix_table() -> str:
    """The whole matrix in Markdown."""
    rows = [["Feature", *(f"{source} → {target}" for source, target in DIRECTIONS)]]
    rows.append(["---"] * len(rows[0]))
    for feature in FEATURES:
        cells = [capability(feature, *direction) or "" for direction in DIRECTIONS]
        rows.append([f"`{feature}`", *cells])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
