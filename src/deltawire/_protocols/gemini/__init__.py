"""The record of Google's `generateContent`, on the Gemini API and on Vertex.

Its parts load when they are first asked for, so that `import deltawire` stays quick.
"""

from functools import cache
from typing import TYPE_CHECKING

from deltawire._model.protocol import WireProtocol
from deltawire._protocols.gemini.endpoint import CLOUDS, ENDPOINT

if TYPE_CHECKING:
    from deltawire._model.replies.structure import Structure
    from deltawire._model.requests.rules import RequestRules
    from deltawire._protocols.gemini.decode.decoder import GeminiDecoder
    from deltawire._protocols.gemini.encode.encoder import GeminiEncoder


@cache
def _decoder() -> "type[GeminiDecoder]":
    from deltawire._protocols.gemini.decode.decoder import GeminiDecoder

    return GeminiDecoder


@cache
def _encoder() -> "type[GeminiEncoder]":
    from deltawire._protocols.gemini.encode.encoder import GeminiEncoder

    return GeminiEncoder


@cache
def _requests() -> "RequestRules":
    from deltawire._protocols.gemini.request.rules import RULES

    return RULES


@cache
def _structure() -> "Structure":
    from deltawire._protocols.gemini.structure import STRUCTURE

    return STRUCTURE


# It has no `ending`, so an untouched reply is held to `Limits`. A reply that was only skimmed
# would show no calls, and those could then not be held until their turn stands.
PROTOCOL = WireProtocol(
    "gemini",
    ENDPOINT,
    _decoder,
    _encoder,
    _requests,
    structure=_structure,
    clouds=CLOUDS,
    is_request=lambda body: "contents" in body,
)
