"""The `Spelling` that the protocols share, which filters get through a protocol's record."""

from deltawire._base.enums import Json
from deltawire._model.replies.decoder import as_object
from deltawire._model.replies.structure import Spelling, places

# The places of an error's body, which servers write in any protocol's form.
_ERROR = places("type code request_id error.type error.code", "message error.message error.param")
# Where the block or item of a part repeats its text, or vouches for it.
_COPIES = frozenset(
    ("content", "summary", "text", "thinking", "reasoning_details", "citations", "signature")
) | {"encrypted_content"}


def _without_text(native: object) -> Json | None:
    """The block or item of a part, less its text."""
    return {k: v for k, v in as_object(native).items() if k not in _COPIES} or None


def _points_into_text(annotation: object) -> bool:
    """Whether a citation gives offsets in the answer, which any change of that makes wrong."""
    fields = as_object(annotation)
    return any(
        "index" in entry or "start_index" in entry
        for entry in (fields, *map(as_object, fields.values()))
    )


def _logprob_text(logprobs: list[object]) -> bytes:
    """The text that logprobs spell out. Only `bytes` is exact for a token within a character."""
    pieces = []
    for entry in map(as_object, logprobs):
        try:
            pieces.append(bytes(list(entry["bytes"])))
        except (KeyError, TypeError, ValueError):
            pieces.append(str(entry.get("token", entry)).encode(errors="replace"))
    return b"".join(pieces)


def _logprob_tokens(logprobs: list[object]) -> str:
    return "".join([str(as_object(entry).get("token")) for entry in logprobs])


SPELLING = Spelling(_ERROR, _without_text, _points_into_text, _logprob_text, _logprob_tokens)
