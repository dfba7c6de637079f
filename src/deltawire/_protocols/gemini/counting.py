"""Gemini's count of tokens, whose request Google's API and Vertex spell differently.

    Google's API   {"contents": [...]}
                   {"generateContentRequest": {"model": "models/M", "contents": [...], ...}}
    Vertex         {"contents": [...], "systemInstruction": {...}, "tools": [...]}

A client may send any of these. Each is read as a request for a reply, and written afresh.
"""

from deltawire._base.enums import Json
from deltawire._model.protocol import Counter, model_in_path
from deltawire._protocols.gemini.spelling import both, field

_PREFIX = "models/"
_WHOLE = "generateContentRequest"
# Vertex rejects these, and they add nothing to a prompt.
_NOT_ON_VERTEX = both("toolConfig", "safetySettings", "labels", "serviceTier", "store")


def _unpack(body: Json) -> Json:
    """Beside a whole request, Google ignores all else. The URL has the last word on the model."""
    whole = field(body, _WHOLE)
    asked = whole if whole and isinstance(whole, dict) else body
    return {key: asked[key] for key in asked if key != "model"}


def _pack(body: Json, headers: dict[str, str], model: str | None) -> Json:
    if body.keys() <= {"contents"}:
        return body
    return {_WHOLE: {"model": _PREFIX + (model or "").removeprefix(_PREFIX), **body}}


def _pack_for_vertex(body: Json, headers: dict[str, str], model: str | None) -> Json:
    return {key: body[key] for key in body if key not in _NOT_ON_VERTEX}


COUNTER = Counter(
    "/models/{model}:countTokens",
    ("contents", "systemInstruction", "tools", "toolConfig"),
    "totalTokens",
    escape=lambda model: model_in_path(model).removeprefix(_PREFIX),
    pack=_pack,
    unpack=_unpack,
)
COUNTER_ON_VERTEX = COUNTER._replace(pack=_pack_for_vertex)
