"""The places of a Gemini reply that hold ids and labels."""

import re
from typing import Any

from deltawire._base.enums import Json
from deltawire._core import as_object
from deltawire._model.replies.structure import Spelling, Structure, places
from deltawire._protocols.gemini.spelling import both, field, objects

_RATINGS = "safetyRatings.category safetyRatings.probability safetyRatings.severity"
_SOURCES = ("groundingMetadata", "citationMetadata")
# A support is only a span of the answer, while a citation names its source even without one.
_OFFSETS = both("groundingSupports", "startIndex", "endIndex")


def _field_name(path: str) -> str:
    """The name of a field. The decoder keeps a candidate's own as `candidates[0].name`."""
    return re.sub(r"^candidates\[[0-9]+\]\.", "", path)


def _without_offsets(native: Json) -> Json:
    return native | {name: _stripped(native[name]) for name in _SOURCES if name in native}


def _stripped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _stripped(inner) for key, inner in value.items() if key not in _OFFSETS}
    return [*map(_stripped, value)] if isinstance(value, list) else value


def _tokens(logprobs: list[object]) -> str:
    """The text that logprobs spell out. Each entry is the `logprobsResult` of one chunk."""
    chosen = [each for entry in logprobs for each in objects(field(entry, "chosenCandidates"))]
    return "".join([str(each.get("token", "")) for each in chosen])


_SPELLING = Spelling(
    error=places(
        "error.code error.status error.details.@type error.details.reason error.details.retryDelay",
        "error.message",
    ),
    without_text=lambda native: as_object(native) or None,  # A text has no native data.
    points_into_text=lambda annotation: True,
    logprob_text=lambda logprobs: _tokens(logprobs).encode(errors="replace"),
    logprob_tokens=_tokens,
)

STRUCTURE = Structure(
    response=places(
        " ".join(f"promptFeedback.{path}" for path in ("blockReason", *_RATINGS.split()))
        + f" {_RATINGS}",
        "promptFeedback.blockReasonMessage",
    ),
    field_name=_field_name,
    # It stays a field if its chunk ends in a call or a signature, and not in a text.
    token_fields=frozenset(["logprobsResult"]),
    usage=places(
        """trafficType serviceTier promptTokensDetails.modality candidatesTokensDetails.modality
        cacheTokensDetails.modality toolUsePromptTokensDetails.modality"""
    ),
    # No part names its type, so one tree serves them all.
    other_part=places(
        """thoughtSignature thought executableCode.id executableCode.language
        codeExecutionResult.id codeExecutionResult.outcome toolCall.id toolCall.toolType
        toolResponse.id toolResponse.toolType inlineData.mimeType fileData.mimeType
        groundingMetadata.groundingSupports.groundingChunkIndices
        groundingMetadata.groundingSupports.segment.startIndex
        groundingMetadata.groundingSupports.segment.endIndex
        urlContextMetadata.urlMetadata.urlRetrievalStatus""",
        """executableCode.code codeExecutionResult.output toolCall.args toolResponse.response
        fileData.fileUri groundingMetadata.groundingChunks groundingMetadata.webSearchQueries
        groundingMetadata.groundingSupports.segment.text citationMetadata
        urlContextMetadata.urlMetadata.retrievedUrl""",
        "inlineData.data",
    ),
    # Sources can come between two deltas of one text, which must still be read as one.
    has_native_output=False,
    without_offsets=_without_offsets,
    spelling=_SPELLING,
)
