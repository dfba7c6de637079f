"""What each setting of a Gemini request weighs, for a correction that may remove it.

Google's models differ in which settings they take, and reject the others:

    400 {"error": {"message": "Penalty is not enabled for this model", ...}}

Only the settings that are listed here are ever given up.
"""

import re

from deltawire._base.enums import Json
from deltawire._core import as_object
from deltawire._model.requests.correctable import Correctable, Field, Weight
from deltawire._protocols.gemini.request.places import GeminiPlaces
from deltawire._protocols.gemini.request.reader import SAMPLING
from deltawire._protocols.gemini.spelling import both, key_of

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


CORRECTABLE = Correctable(
    GeminiPlaces.limit_fields,
    needs_limit=False,
    fields=fields,
    preferences=lambda body: [(each.path, each.value) for each in fields(body)],
    names_url=re.compile(rb'(?i)file_?uri"|url_?context"').search,
)
