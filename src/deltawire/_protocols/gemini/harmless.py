"""What google-genai defines for a reply and the decoder need not judge, each group with its reason.

Nothing here can bear on whether a turn is whole or a call may run. Only `tests/vendors` imports
this file, so a name that is listed is still kept, or reported as a loss, like any unknown one.
"""

HARMLESS = {
    "response field": (
        # The SDK adds these itself, and they are never on the wire.
        *("sdkHttpResponse", "automaticFunctionCallingHistory", "parsed"),
        # When the model will be retired.
        "modelStatus",
    ),
    # These explain a `blockReason`, which decides.
    "feedback field": ("blockReasonMessage", "safetyRatings"),
    # The same counts again, by modality.
    "usage field": (
        *("cacheTokensDetails", "candidatesTokensDetails"),
        *("promptTokensDetails", "toolUsePromptTokensDetails"),
    ),
    "candidate field": (
        # These explain a `finishReason`, or go with one, and that decides.
        *("finishMessage", "safetyRatings", "continuationToken"),
        # Scores and a count.
        *("avgLogprobs", "logprobsResult", "tokenCount"),
    ),
    "part field": (
        # Media, and the work of tools that the server runs. Each is a native part.
        *("inlineData", "fileData", "codeExecutionResult", "toolCall", "toolResponse"),
        "audioTranscription",
        # Only a client writes this.
        "functionResponse",
        # These describe a part's media.
        *("mediaResolution", "mediaProcessing", "partMetadata", "videoMetadata", "speechMetadata"),
        *("documentMetadata", "spreadsheetMetadata", "audioMetadata", "imageMetadata"),
    ),
}

# Stops that name no limit, filter or fault. Like any unknown word, they revoke the turn's calls.
UNNAMED_STOPS = (
    *("FINISH_REASON_UNSPECIFIED", "OTHER", "IMAGE_OTHER", "NO_IMAGE"),
    "PUP_LIMITED_DISABLED",
)
