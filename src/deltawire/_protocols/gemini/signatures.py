"""Thought signatures: their neutral form, and their way back.

Gemini signs a part of its reply, and wants the signature back on that part. Other protocols keep
state only on a call or in reasoning. So a call holds its own, and any other signature becomes the
state of a reasoning part, which is empty unless a thought bore it:

    the part that bore it        the state
    a call                       {"call_id": ID, "fields": {"thoughtSignature": S}}
    a thought                    {"text": "Hmm", "thought": true, "thoughtSignature": S}
    an empty text                {"text": "", "thoughtSignature": S}
    a text of the answer         {"thoughtSignature": S}, just before or after that text

A Gemini client in turn can hold state only as a signature, and google-genai raises unless that is
base64. So it gets envelopes in the form of `_model/wrapped_envelopes.py`.
"""

from base64 import b64encode
from collections import deque

from deltawire._base.enums import Json
from deltawire._core import as_object

SIGNATURE = "thoughtSignature"
# Gemini 3 rejects a turn whose first call is unsigned, and takes this for another model's call.
PLACEHOLDER = "skip_thought_signature_validator"
_PLACEHOLDERS = tuple(
    form
    for words in (PLACEHOLDER, "context_engineering_is_the_way_to_go")
    for form in (words, words.replace("_", "/"), b64encode(words.encode()).decode())
)


def is_placeholder(signature: object) -> bool:
    """Whether a signature only says that no Gemini model wrote its part."""
    return signature in _PLACEHOLDERS


def signature_in(state: Json) -> str | None:
    """The signature in some state, or None if the state has none of the forms above."""
    if isinstance(state.get("call_id"), str):
        state = as_object(state.get("fields"))
    elif not (
        state.keys() <= {"text", "thought", SIGNATURE} and type(state.get("text", "")) is str
    ):
        return None
    signature = state.get(SIGNATURE)
    return signature if isinstance(signature, str) else None


def is_state(state: Json) -> bool:
    """Whether some JSON is a signature in one of the forms above."""
    return signature_in(state) is not None


def with_texts_signed(parts: list[Json]) -> list[Json]:
    """A turn's parts, with each lone signature back on its text. The texts are edited in place.

    A Chat message has all its reasoning ahead of its content. Google ends a turn with the signed
    empty text, so that goes back to the end.
    """
    signed: list[Json] = []
    waiting: deque[Json] = deque()
    closing: list[Json] = []
    has_output = False
    for part in parts:
        if part.keys() != {SIGNATURE}:
            is_early = not has_output and part.get("text") == "" and "thought" not in part
            if waiting and _is_unsigned_text(part):
                part |= waiting.popleft()
            (closing if is_early else signed).append(part)
            has_output = has_output or not (is_early or "thought" in part)
        elif signed and _is_unsigned_text(signed[-1]):
            signed[-1] |= part
        else:
            waiting.append(part)
    return [*signed, *({"text": ""} | part for part in waiting), *closing]


def _is_unsigned_text(part: Json) -> bool:
    return len(part) == 1 and bool(part.get("text"))
