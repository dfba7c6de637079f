"""What a Messages stop reason means for the turn and its calls."""

from enum import IntEnum

from deltawire._model.enums import StopReason
from deltawire._model.replies.decoder import WHOLE_STOPS, names_failure

STOP_REASONS = {
    None: StopReason.STOP,
    "end_turn": StopReason.STOP,
    "stop_sequence": StopReason.STOP,
    "tool_use": StopReason.TOOL_CALLS,
    "max_tokens": StopReason.LENGTH,
    "model_context_window_exceeded": StopReason.LENGTH,
    "refusal": StopReason.CONTENT_FILTER,
    "content_filter": StopReason.CONTENT_FILTER,
    "pause_turn": StopReason.PAUSE,
    "compaction": StopReason.PAUSE,
    "schema_enforcement_failed": StopReason.OTHER,
}
_WHOLE = frozenset(reason for reason, stop in STOP_REASONS.items() if stop in WHOLE_STOPS)
# After these the response is to be discarded, and none of its calls may run.
_REVOKING = ("refusal", "content_filter", "schema_enforcement_failed")


class Damage(IntEnum):
    """How much of the turn a stop reason puts in doubt, from least to most."""

    NONE = 0
    CUT = 1  # what came last may be unfinished
    REVOKED = 2
    FAILED = 3


_UNDAMAGED = Damage.NONE


def damage_of(reason: str | None) -> Damage:
    """An unknown reason counts as a limit, unless it names a failure."""
    if reason is None or reason in _WHOLE:
        return _UNDAMAGED
    if reason in _REVOKING:
        return Damage.REVOKED
    return Damage.FAILED if reason not in STOP_REASONS and names_failure(reason) else Damage.CUT
