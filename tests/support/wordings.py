"""Servers' own rejections, by their causes (model-labelled)."""

IS = "This model's maximum context length is"
RUST = "Failed to deserialize the JSON body into the target type: messages[1]"

MESSAGES = {
    "window_remainder": [
        "input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000",
        f"'max_tokens' is too large: 128000. {IS} 131072 tokens and your request has 12712 input "
        "tokens (128000 > 131072 - 12712).",
        f"{IS} 131072 tokens. However, you requested 128000 output tokens and your prompt contains "
        "at least 3073 input tokens, for a total of at least 131073 tokens.",
        f"{IS} 65536 tokens. However, you requested 65536 output tokens and your prompt contains "
        "77409 characters (more than 0 characters, which is the upper bound for 0 input tokens).",
        "You passed 4 input tokens and requested 2045 output tokens. However, the model's context "
        "length is only 2048 tokens, resulting in a maximum input length of 3 tokens.",
        f"{IS} 102400 tokens. However, you requested 102772 tokens (70772 in the messages, 32000 "
        "in the completion).",
        "Requested token count exceeds the model's maximum context length of 65536 tokens. You "
        "requested a total of 70000 tokens: 6000 tokens from the input messages and 64000 tokens "
        "for the completion.",
        "This endpoint's maximum context length is 131072 tokens. However, you requested about "
        "140000 tokens (9000 of text input, 3000 of tool input, 128000 in the output).",
        "`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 90 `inputs` tokens and 9000 "
        "`max_new_tokens`",
    ],
    "output_ceiling": [
        "max_tokens: 128001 > 64000, which is the maximum allowed number of output tokens for m",
        "max_tokens is too large: 20000. This model supports at most 16,384 completion tokens",
        "`max_completion_tokens` must be less than or equal to `32768`, the maximum value for",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "max_tokens=384000 cannot be greater than max_model_len=max_total_tokens=262144.",
        "max_tokens (384000) exceeds model's maximum output tokens (65536) for model m",
        "The parameter `max_tokens` specified in the request are not valid: integer above maximum "
        "value, expected a value <= 32768, but got 65536 instead.",
        "model does not support max tokens > 524288",
        "The maximum tokens you requested exceeds the model limit of 8192.",
    ],
    "limit_field": [
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use "
        "'max_completion_tokens' instead."
    ],
    "developer_role": [
        f"{RUST}.role: unknown variant `developer`, expected one of `system`, `user`",
        "Input tag 'developer' found using 'role' does not match any of the expected tags",
        "developer is not one of ['system', 'assistant', 'user', 'tool', 'function']",
        "Unsupported value: 'messages[0].role' does not support 'developer' with this model.",
        "Invalid request: unsupported role: developer",
        "'role' must be one of 'system', 'assistant', 'tool', or 'function' (case-insensitive).",
        "chat template rejected the request: Unexpected message role.",
    ],
    "system_place": [
        "Error: Jinja Exception: System message must be at the beginning.",
        "role 'system' is not supported on this model",
        f"{RUST}.role: unknown variant `system`, expected `user` or `assistant`",
        "messages.2: role 'system' must follow a 'user' message",
        "Unexpected role 'system' after role 'assistant'",
    ],
    "roles": ["Conversation roles must alternate user/assistant/user/assistant/..."],
    "user_after_tool": ["Unexpected role 'user' after role 'tool'"],
    "call_ids": [
        "Tool call id was t1 but must be a-z, A-Z, 0-9, with a length of 9.",
        "Tool call IDs should be alphanumeric strings with length 9!",
    ],
    "adaptive_thinking": ["adaptive thinking is not supported on this model"],
    "thinking_budget": ['"thinking.type.enabled" is not supported for this model.'],
    "thinking_off": ['"thinking.type.disabled" is not supported for this model.'],
    "effort": [
        "This model does not support effort level 'xhigh'. Supported levels: high, low, medium.",
        "Unsupported value: 'minimal' is not supported with the 'gpt-5.1' model. Supported values "
        "are: 'none', 'low', 'medium', and 'high'.",
        "`reasoning_effort` must be one of `low`, `medium`, or `high`",
        "Invalid reasoning_effort: max. Valid values are: high, low, medium, minimal, none",
        """invalid reasoning value: 'xhigh' (must be "high", "medium", "low", or "none")""",
        "body.reasoning_effort: Input should be 'low', 'medium' or 'high'",
    ],
    "thinking": [
        '"llama3" does not support thinking',
        "Function tools with reasoning_effort are not supported for gpt-5.4",
        "Thinking may not be enabled when tool_choice forces tool use.",
    ],
    "reasoning_missing": [
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
        "Missing `reasoning_content` field in the assistant message at message index 2.",
        "thinking is enabled but reasoning_content is missing in assistant tool call message",
    ],
    "reasoning_field": ["[('messages.1' : property 'reasoning_content' is unsupported)]"],
    "reasoning_refused": ["body.messages.1.assistant.reasoning: Extra inputs are not permitted"],
    "images": [
        "my-model is not a multimodal model",
        "image input is not supported - hint: you may need to provide the mmproj",
        "Model Qwen3.8-Flash-Next does not support image input.",
        "this model is missing data required for image input",
        f"{RUST}: unknown variant `image_url`, expected `text`",
        "Invalid content type. image_url is only supported by certain models.",
        "No endpoints found that support image input",
    ],
    "unknown_field": [
        "Unknown parameter: 'prompt_cache_key'.",
        "Unsupported value: 'temperature' does not support 0.2 with this model.",
        "Unrecognized request argument supplied: prompt_cache_key",
        "property 'prompt_cache_key' is unsupported",
        "`reasoning_effort` is not supported with this model",
        'Invalid JSON payload received. Unknown name "store": Cannot find field.',
        "body.user: Extra inputs are not permitted",
        "[{'loc': ('body', 'prompt_cache_key'), 'msg': 'Extra inputs are not permitted'}]",
        "Extra inputs are not permitted, field: 'verbosity'",
        "Model grok-4 does not support parameter reasoningEffort.",
        "This model does not support the effort parameter.",
        "`temperature` is deprecated for this model.",
    ],
}
