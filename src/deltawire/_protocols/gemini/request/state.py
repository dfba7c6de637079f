"""Signatures and handles in a Gemini request that stays in its protocol.

`filter_state` opens the recipient's own envelopes, each on the part that bore its signature, and
removes the state of other issuers. Gemini 3 rejects a turn whose first call has no signature, so a
call that loses its own gets the placeholder.
"""

from typing import Any

from deltawire._base.enums import Json
from deltawire._model.envelopes import is_sealed
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.state import StateFilter
from deltawire._model.wrapped_envelopes import unwrap
from deltawire._protocols.gemini.signatures import (
    PLACEHOLDER,
    SIGNATURE,
    is_placeholder,
    signature_in,
)
from deltawire._protocols.gemini.spelling import both, field, key_of

HANDLES = tuple(both("cachedContent", "continuationToken"))


def filter_state(body: Json, state_filter: StateFilter, path: Path = ()) -> Json:
    """A shallow copy with the recipient's envelopes opened and others' state removed."""
    filtered = state_filter.without_foreign_handles(body, HANDLES)
    # A count of tokens may hold a whole request.
    key = key_of(body, "generateContentRequest")
    if isinstance(body.get(key), dict) and not path:
        return filtered | {key: filter_state(body[key], state_filter, key)}
    if isinstance(body.get("contents"), dict):
        return filtered  # A lone content is the user's.
    filtered["contents"] = contents = []
    for index, content in state_filter.entries(body, "contents"):
        parts = content.get("parts")
        if not (parts and isinstance(parts, list) and str(content.get("role")).lower() == "model"):
            contents.append(content)
            continue
        at = (path, "contents", index, "parts")
        kept = [_part(part, (at, position), state_filter) for position, part in enumerate(parts)]
        if kept := [part for part in kept if part is not None]:
            contents.append(content | {"parts": kept})
    return filtered


def _part(part: Any, path: Path, state_filter: StateFilter) -> Any:
    """A part of the model's turn as the recipient may see it, or None if nothing of it is left."""
    if not isinstance(part, dict):
        return part
    key, call = key_of(part, SIGNATURE), field(part, "functionCall")
    state_filter.saw_call(field(call, "id"))
    given = part.get(key)
    if not (given and isinstance(given, str)) or is_placeholder(given):
        is_thought = part.get("thought") and part.get("text")
        return None if is_thought and not state_filter.keeps_unsigned(path) else part
    if signature := _own_signature(given, (path, key), state_filter):
        return part if signature is given else part | {key: signature}
    if call is not None:
        return part | {key: PLACEHOLDER}
    rest = {name: value for name, value in part.items() if name != key}
    return rest if not part.get("thought") and any(rest.values()) else None


def _own_signature(given: str, path: Path, state_filter: StateFilter) -> str | None:
    """The recipient's own signature in a part's field. The loss of any other is reported."""
    if (envelopes := unwrap(given)) is None:
        return given if state_filter.keeps_untagged(path) else None
    states = [state_filter.open(text if is_sealed(text) else "", path) for text in envelopes]
    return next((signature_in(state) for state in states if state), None)
