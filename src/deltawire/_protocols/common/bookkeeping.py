"""The fields of a reply that say nothing about what the model wrote.

These alone may be left out of a translation with no loss reported. Any other field reaches the
client, is reported, or fails the stream: `tests/engine/translation/test_markers.py` checks that.
"""

# On any Responses event, and on the heartbeats of any protocol.
PADDING = ("sequence_number", "obfuscation")

# Padding, timestamps and per-frame labels, which differ in every frame.
CHAT_CHUNK = ("id", "created", "created_at", "obfuscation", "p", "sla_metrics", "nonce")
# A copy of the delta, as token ids.
CHAT_CHOICE = ("token_ids",)
# The labels of a reasoning detail and of a content entry.
CHAT_DETAIL = ("type", "index", "id", "format")
CHAT_PART = ("type", "closed")
CHAT_DELTA = ("role", "index", "token_id")
CHAT_CALL = ("index",)
# Which machines served the request. Every chunk repeats the model, and the first stands.
CHAT_MODEL = ("model",)
CHAT_SERVING = ("service_tier", "system_fingerprint")

# The labels by which an event points at its item and its place in that.
RESPONSES_ADDRESS = (
    *("item_id", "call_id", "response_id"),
    *("output_index", "content_index", "summary_index", "annotation_index"),
)
# An item's status counts only where it says that the item was cut.
RESPONSES_ITEM = ("id", "call_id", "role", "status")
# Copies that are written afresh each time an item is restated. One of them reaches the client.
RESPONSES_RESTATED = ("encrypted_content", "logprobs")
# A response's own labels and timestamps, and then the settings that it echoes from the request.
RESPONSES_RESPONSE = (
    *("id", "object", "model", "created_at", "completed_at", "status", "service_tier", "billing"),
    *("background", "conversation", "frequency_penalty", "include", "instructions"),
    *("max_output_tokens", "max_tool_calls", "metadata", "parallel_tool_calls"),
    *("presence_penalty", "previous_response_id", "prompt", "prompt_cache_key"),
    *("prompt_cache_options", "prompt_cache_retention", "reasoning", "safety_identifier", "store"),
    *("temperature", "text", "tool_choice", "tools", "top_logprobs", "top_p", "truncation", "user"),
)

MESSAGES_EVENT = ("index",)
# A running guess at a count that the usage gives exactly.
MESSAGES_DELTA = ("estimated_tokens",)
MESSAGES_MESSAGE = ("id", "role", "model", "service_tier")

# Every chunk repeats these, and the first stands.
GEMINI_CHUNK = ("responseId", "modelVersion", "createTime")
GEMINI_CONTENT = ("role",)
# Which machines served the request, and what follows from the other counts. A count by modality
# does so only if all is text, and is reported otherwise.
GEMINI_USAGE = (
    *("trafficType", "serviceTier", "totalTokenCount"),
    *(f"{n}TokensDetails.tokenCount" for n in ("prompt", "candidates", "cache", "toolUsePrompt")),
)

# In the usage: which machines served the request, and shares that follow from the other counts.
USAGE = ("service_tier", "inference_geo", "prompt_cache_miss_tokens", "text_tokens")
# Names for what an object is, at any depth. Each protocol has its own, so none can be carried.
TAGS = ("type", "object")


def omits_reasoning(total: int | None, given: int, made: int, reasoning: int | None) -> bool:
    """Whether the total exceeds the input (`given`) and output (`made`) by just the reasoning.

    OpenAI and `Usage` count reasoning tokens within the output. xAI counts them beside it:

        {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 35,
         "completion_tokens_details": {"reasoning_tokens": 20}}

    Only the total tells the two apart. Where it shows xAI's way, a decoder adds the reasoning to
    the output, which here becomes 25.
    """
    return bool(total and reasoning and total - given - made == reasoning)
