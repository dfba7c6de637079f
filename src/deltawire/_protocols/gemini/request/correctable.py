"""What each setting of a Gemini request weighs, for a correction that may remove it.

Google's models differ in which settings they take, and reject the others:

    400 {"error": {"message": "Penalty is not enabled for this model", ...}}

Only the settings that are listed here are ever given up.
"""

import re

from deltawire._base.enums import Json
from deltawire._core import as_object, list_of
from deltawire._model.requests.correctable import Correctable, Field, Medium, Weight
from deltawire._model.requests.media import fingerprint
from deltawire._protocols.gemini.request.places import GeminiPlaces
from deltawire._protocols.gemini.request.reader import SAMPLING
from deltawire._protocols.gemini.spelling import both, field, key_of

_BOOKKEEPING = both("labels")
_PREFERENCES = both(*SAMPLING.values(), "thinkingConfig", "mediaResolution")


def fields(body: Json) -> list[Field]:
    """Return the body's fields that a correction may remove."""
    outer = key_of(body, "generationConfig")
    config = as_object(body.get(outer))
    found = [Field((key,), body[key], Weight.BOOKKEEPING) for key in body if key in _BOOKKEEPING]
    return found + [
        Field((outer, key), config[key], Weight.PREFERENCE) for key in config if key in _PREFERENCES
    ]


def media(body: Json) -> list[Medium]:
    """Return the media of a body's history, oldest first."""
    return [
        medium
        for at, content in enumerate(list_of(body.get("contents")))
        for index, part in enumerate(list_of(as_object(content).get("parts")))
        if (medium := _medium(as_object(part), ("contents", str(at), "parts", str(index))))
    ]


def _medium(part: Json, path: tuple[str, ...]) -> Medium | None:
    if not (held := as_object(field(part, "inlineData") or field(part, "fileData"))):
        return None
    kind = str(field(held, "mimeType")).partition("/")[0]
    source = str(held.get("data") or field(held, "fileUri"))
    return Medium(path, kind if kind in ("image", "audio") else "file", fingerprint(source))


CORRECTABLE = Correctable(
    GeminiPlaces.limit_fields,
    needs_limit=False,
    fields=fields,
    media=media,
    preferences=lambda body: [(each.path, each.value) for each in fields(body)],
    names_url=re.compile(rb'(?i)file_?uri"|url_?context"').search,
)
