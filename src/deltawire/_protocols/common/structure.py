"""Which fields of native data hold a model's words, as far as a filter must know."""

from deltawire._core import Part, ToolCall
from deltawire._model.replies.decoder import Json, as_object

# Clients dispatch on these or send them back, so rewriting one would break the reply.
_LABELS = frozenset(
    ("type", "id", "object", "role", "status", "phase", "format", "model", "name", "signature")
) | {"service_tier", "media_type", "server_label", "execution", "expires_at", "error_code"}
# Where the block or item of a part repeats its text, or vouches for it.
_COPIES = frozenset(
    ("content", "summary", "text", "thinking", "reasoning_details", "citations", "signature")
) | {"encrypted_content"}


def is_label(field: str) -> bool:
    """Whether a string in this field is a name, an id or opaque state, and never prose."""
    return field in _LABELS or field.endswith("_id") or field.startswith("encrypted_")


def without_text(native: object) -> Json | None:
    """The block or item of a part, less its text."""
    return {k: v for k, v in as_object(native).items() if k not in _COPIES} or None


def points_into_text(annotation: object) -> bool:
    """Whether a citation gives offsets in the answer, which any change of that makes wrong."""
    fields = as_object(annotation)
    return any(
        "index" in entry or "start_index" in entry
        for entry in (fields, *map(as_object, fields.values()))
    )


def spelled(logprobs: list[object]) -> bytes:
    """The text that logprobs spell out. Only `bytes` is exact for a token within a character."""
    pieces = []
    for entry in map(as_object, logprobs):
        try:
            pieces.append(bytes(list(entry["bytes"])))
        except (KeyError, TypeError, ValueError):
            pieces.append(str(entry.get("token", entry)).encode(errors="replace"))
    return b"".join(pieces)


def is_fragment(event: object) -> bool:
    """Whether a native event holds a piece of a text, which cannot be judged alone."""
    return isinstance(as_object(event).get("delta"), str)


def as_call(part: Part) -> ToolCall:
    """An item that the client would run, named by its type, with the item as its arguments."""
    item = as_object(part.native)
    call_id, name = str(item.get("call_id")), str(item.get("type"))
    return ToolCall(call_id, name, item, index=part.index, choice=part.choice, native=item)
