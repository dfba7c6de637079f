"""The places of a Gemini reply that hold ids and labels."""

from deltawire._core import as_object
from deltawire._model.replies.structure import Spelling, Structure, places
from deltawire._protocols.gemini.spelling import field, objects

_RATINGS = "safetyRatings.category safetyRatings.probability safetyRatings.severity"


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
        " ".join(f"promptFeedback.{path}" for path in ("blockReason", *_RATINGS.split())),
        "promptFeedback.blockReasonMessage",
    ),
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
    spelling=_SPELLING,
)
