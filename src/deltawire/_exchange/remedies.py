"""What to change in a request, for each cause of a refusal."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deltawire._exchange.lessons import NO_CHANGES, Changes
from deltawire._model.enums import ProtocolName
from deltawire._model.refusals import Cause, Refusal, Window
from deltawire._model.requests.neutral import Json
from deltawire._model.requests.profile import EFFORTS
from deltawire._protocols.common import correctable

# No model's ceiling is lower, so a message that says so is not believed for other requests.
MIN_CEILING = 256
# Each fits under the output limit that a request without one is given.
_BUDGETS = dict(zip(EFFORTS[1:], (1024, 2048, 4096, 8192, 12288, 15360), strict=True))
_NO_THINKING: Changes = {"thinking": "none"}


class Remedy(NamedTuple):
    """`general` holds for the model, and `own` only for this request."""

    cause: Cause
    general: Changes = NO_CHANGES
    own: Changes = NO_CHANGES
    omitted: tuple[str, ...] = ()  # fields to take out of this request's body


_FIXED = {
    remedy.cause: remedy
    for remedy in (
        Remedy(Cause.DEVELOPER_ROLE, {"developer_role": False}),
        Remedy(Cause.SYSTEM_PLACE, {"mid_conversation_system": False}),
        Remedy(Cause.USER_AFTER_TOOL, {"user_after_tool": False}),
        Remedy(
            Cause.CALL_IDS,
            {"id_characters": "alphanumeric", "id_min_length": 9, "id_max_length": 9},
        ),
        Remedy(Cause.ADAPTIVE_THINKING, {"thinking": "budget", "thinking_budgets": _BUDGETS}),
        Remedy(Cause.THINKING_BUDGET, {"thinking": "adaptive"}),
        Remedy(Cause.THINKING_OFF, {"efforts": EFFORTS[1:]}),
        Remedy(Cause.THINKING, _NO_THINKING),
        Remedy(
            Cause.REASONING_MISSING,
            {"reasoning_replay": True, "reasoning_field": "reasoning_content"},
        ),
        Remedy(Cause.REASONING_FIELD, {"reasoning_field": "reasoning"}),
        # These take content out, which one client's request never decides for the others.
        Remedy(Cause.REASONING_REFUSED, own={"reasoning_replay": False}),
        Remedy(Cause.IMAGES, own={"images": False}),
    )
}


def remedies(refusal: Refusal, body: Json, protocol: ProtocolName, last: bool) -> Iterator[Remedy]:
    """What to try for the body that was refused, the mildest first. `last` says no try follows."""
    if remedy := _remedy(refusal, body, protocol, last):
        yield remedy
        if remedy.cause is Cause.REASONING_FIELD:
            yield _FIXED[Cause.REASONING_REFUSED]


def _remedy(refusal: Refusal, body: Json, protocol: ProtocolName, last: bool) -> Remedy | None:
    cause, found = refusal.cause, refusal.matches[0]
    if window := refusal.window:
        return _fit_window(window, protocol) if window.has_room else None
    if cause is Cause.OUTPUT_CEILING:
        ceiling = {"max_output_tokens": (most := int(found["most"]))}
        if not 0 < most < (correctable.output_limit(body) or 0):
            return None
        return Remedy(cause, ceiling) if most >= MIN_CEILING else Remedy(cause, own=ceiling)
    if cause is Cause.EFFORT:
        levels = tuple(word for word in EFFORTS if word in re.split("[, ]+", found["levels"]))
        return Remedy(cause, {"efforts": levels}) if levels else Remedy(cause, own=_NO_THINKING)
    return _FIXED.get(cause) or _mend_fields(refusal, body, last)


def _fit_window(window: Window, protocol: ProtocolName) -> Remedy:
    # Some servers want the sum to stay below the window.
    limit = window.size - window.prompt - 1
    if not window.is_exact:
        if not correctable.needs_limit(protocol):
            # The server then takes the remainder itself, which is less than was asked for.
            return Remedy(Cause.WINDOW_REMAINDER, omitted=correctable.LIMIT_FIELDS)
        limit = min(limit, window.asked) // 4
    return Remedy(Cause.WINDOW_REMAINDER, own={"max_output_tokens": max(limit, 1)})


def _mend_fields(refusal: Refusal, body: Json, last: bool) -> Remedy | None:
    words = [word for found in refusal.matches for word in found["field"].split(", ")]
    limits = [
        other
        for name, other in correctable.OTHER_LIMIT_FIELD.items()
        if name in words and name in body
    ]
    renamed = {"max_tokens_field": limits[0]} if limits else {}
    hints = [name for word in words for name in correctable.hints_called(word, body)]
    if not hints:
        return Remedy(Cause.LIMIT_FIELD, renamed) if renamed else None
    general = [name for name in hints if correctable.holds_for_all(name, body)]
    if last:
        # Most servers name one field at a time, and there is no try left to hear of the next.
        hints += correctable.bookkeeping_in(body)
    return Remedy(
        Cause.UNKNOWN_FIELD,
        {**renamed, "rejected_fields": general} if general else renamed,
        {"rejected_fields": hints},
    )
