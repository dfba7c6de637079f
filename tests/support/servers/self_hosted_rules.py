"""vLLM, SGLang, llama.cpp and Ollama, from their source."""

from tests.support.servers import rules as r
from tests.support.servers.openai_rules import EFFORTS
from tests.support.servers.rules import IGNORED, Rule, Server

WINDOW = 131072
ONLY_FUNCTIONS = "1 validation error: tools.{index}.type: Input should be 'function'"


def vllm_error(fault):
    fields = {"type": "BadRequestError", "param": fault.param, "code": fault.status}
    return {"error": {"message": fault.message, **fields}}


# vllm/entrypoints/openai/chat_completion/protocol.py at 002032ee, unless a rule says otherwise.
VLLM = Server(
    "vllm",
    "chat",
    vllm_error,
    (
        Rule(r.other_tool_types, ONLY_FUNCTIONS),
        Rule(
            r.when(lambda body: body.get("tools") == []),
            "`tools` must not be an empty array. Either provide at least one tool or omit the "
            "field entirely.",
        ),
        Rule(
            r.only_if(lambda body: r.choice_of(body) != "none", r.without_tools("tool_choice")),
            "When using `tool_choice`, `tools` must be set.",
        ),
        Rule(
            r.choice_outside("none auto required function"),
            'Invalid value for `tool_choice`! Only named tools, "none", "auto" or "required" are '
            "supported.",
        ),
        Rule(r.value_outside("reasoning_effort", EFFORTS), "1 validation error: {name}"),
        Rule(
            r.only_if(lambda body: not body.get("stream"), r.fields("stream_options")),
            "Stream options can only be defined when `stream=True`.",
        ),
        Rule(
            r.when(
                lambda body: (
                    body.get("continue_final_message") and body.get("add_generation_prompt", True)
                )
            ),
            "Cannot set both `continue_final_message` and `add_generation_prompt` to True.",
        ),
        # Reported, with this status, for PDF files.
        Rule(
            r.parts_outside("text image_url input_audio audio_url video_url", "text image_url"),
            "Unknown part type: {type}",
            501,
        ),
    ),
    # github.com/vllm-project/vllm/issues/20409, in the newer wording. Its count of the prompt is
    # only a lower bound, one token too many for the window.
    (
        Rule(
            r.over_window(WINDOW),
            "This model's maximum context length is {window} tokens. However, you requested "
            "{asked} output tokens and your prompt contains at least {least} input tokens, for a "
            "total of at least {over} tokens. Please reduce the length of the input prompt or the "
            "number of requested output tokens.",
            param="input_tokens",
        ),
    ),
)
# Reported, for a model without a vision tower.
VLLM_TEXT_ONLY = Rule(r.images, "my-model is not a multimodal model")


def sglang_error(fault):
    return {"object": "error", **vllm_error(fault)["error"]}


# python/sglang/srt/entrypoints/openai/protocol.py, in a build that has no `developer` role.
SGLANG = Server(
    "sglang",
    "chat",
    sglang_error,
    (
        Rule(
            r.roles_outside("system user assistant tool function"),
            "1 validation error: messages.{index}.role: 'role' must be one of 'system', "
            "'assistant', 'tool', or 'function' (case-insensitive).",
        ),
        Rule(r.other_tool_types, ONLY_FUNCTIONS),
        Rule(r.choice_outside("none auto required function"), "1 validation error: tool_choice"),
        Rule(r.value_outside("reasoning_effort", EFFORTS), "1 validation error: {name}"),
        Rule(
            r.parts_outside("text image_url audio_url video_url input_audio", "text image_url"),
            "1 validation error: messages.{index}.content.{position}.type: Input should be 'text'",
        ),
        Rule(r.reasoning_outside("reasoning_content"), "earlier reasoning", IGNORED),
    ),
    (
        # The chat handler's check of a request.
        Rule(
            r.over_ceiling(65536),
            "max_completion_tokens is too large: {asked}.This model supports at most {most} "
            "completion tokens.",
        ),
        # The tokenizer manager's check.
        Rule(
            r.over_window(65536),
            "Requested token count exceeds the model's maximum context length of {window} tokens. "
            "You requested a total of {total} tokens: {prompt} tokens from the input messages and "
            "{asked} tokens for the completion. Please reduce the number of tokens in the input "
            "messages or the completion to fit within the limit.",
        ),
    ),
)


def llama_error(fault):
    kind = "server_error" if fault.status == 500 else "invalid_request_error"
    return {"error": {"code": fault.status, "message": fault.message, "type": kind}}


def only_new_limit(body):
    return "max_completion_tokens" in body and "max_tokens" not in body


# tools/server/server-common.cpp. The wordings are those in the binary of build 9222.
LLAMA_CPP = Server(
    "llama.cpp",
    "chat",
    llama_error,
    (
        # Qwen 3.5's template: github.com/ggml-org/llama.cpp/issues/20733. The server reads
        # `developer` as `system`. Some builds, 9222 among them, answer 400 instead.
        Rule(
            r.later_system,
            "\n------------\nWhile executing CallExpression at line 85, column 32 in source:\n"
            "...first %}}↵ {{{{- raise_exception('System message must be at the beginnin...\n"
            "Error: Jinja Exception: System message must be at the beginning.",
            500,
        ),
        Rule(r.other_tool_types, "Failed to parse tools: Unsupported tool type: {type}", 500),
        Rule(
            r.parts_outside("text image_url input_audio", "text image_url"),
            "unsupported content[].type",
        ),
        Rule(
            r.each_message(lambda m: "content" not in m and "tool_calls" not in m),
            "Assistant message must contain either 'content' or 'tool_calls'!",
        ),
        Rule(
            r.when(lambda b: [m["role"] for m in b["messages"][-2:]] == ["assistant"] * 2),
            "Cannot have 2 or more assistant messages at the end of the list.",
        ),
        Rule(
            r.each_call(r.has_broken_arguments), "Failed to parse tool call arguments as JSON", 500
        ),
        Rule(r.when(lambda body: body.get("tool_choice") == "any"), "Invalid tool_choice: any"),
        # github.com/ggml-org/llama.cpp/issues/26535
        Rule(r.choice_outside("none auto required"), "the object form", IGNORED, "tool_choice"),
        # Builds before github.com/ggml-org/llama.cpp/pull/19831
        Rule(r.when(only_new_limit), "max_completion_tokens", IGNORED),
        Rule(r.reasoning_outside("reasoning_content"), "earlier reasoning", IGNORED),
    ),
)
LLAMA_TEXT_ONLY = Rule(
    r.images,
    "image input is not supported - hint: if this is unexpected, you may need to provide the "
    "mmproj",
    500,
)

# openai/openai.go at fb307609, unless a rule says otherwise.
OLLAMA = Server(
    "ollama",
    "chat",
    r.openai_error,
    (
        Rule(r.when(lambda body: not body["messages"]), "[] is too short - 'messages'"),
        Rule(
            r.parts_outside("text image_url input_audio", "text image_url"),
            "invalid message format",
        ),
        Rule(
            r.each_part(lambda part, role: r.image_url(part).startswith("http")),
            "image URLs are not currently supported, please use base64 encoded data instead",
        ),
        Rule(
            r.each_message(lambda m: m.get("content") is None and not m.get("tool_calls")),
            "invalid message content type: <nil>",
        ),
        Rule(r.each_call(r.has_broken_arguments), "invalid tool call arguments"),
        Rule(
            r.value_outside("reasoning_effort", "none low medium high max"),
            "invalid reasoning value: '{value}' "
            '(must be "high", "medium", "low", "max", or "none")',
        ),
        Rule(r.when(only_new_limit), "max_completion_tokens", IGNORED),
        Rule(r.choice_outside("auto"), "tool_choice", IGNORED, "tool_choice"),
        Rule(
            r.when(lambda body: body.get("parallel_tool_calls") is False),
            "parallel_tool_calls",
            IGNORED,
            "parallel_tool_calls",
        ),
        Rule(r.fields("logit_bias"), "logit_bias", IGNORED, "logit_bias"),
        Rule(r.reasoning_outside("reasoning"), "earlier reasoning", IGNORED),
        Rule(
            r.each_message(lambda message: message["role"] == "tool" and r.parts(message)),
            "the call id of a result that is an array",
            IGNORED,
        ),
        # template/template.go
        Rule(r.roles_outside("system user assistant tool"), "the role {role}", IGNORED),
    ),
    # server/routes.go
    (Rule(r.value_outside("reasoning_effort", "none"), '"my-model" does not support thinking'),),
)
