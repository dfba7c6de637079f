"""The built-in profiles: what is known of each server, and where each fact comes from.

Nothing here depends on a model's name. What differs between one server's models, such as an output
ceiling, is learnt from its rejections or set in a profile that extends one of these.
"""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from deltawire._servers.clouds import VERTEX_PATH


class Fact(NamedTuple):
    """Profile keys and their source. They hold in every protocol, unless one is named."""

    source: str
    keys: Mapping[str, Any]
    protocol: str | None = None


class Server(NamedTuple):
    """A built-in profile, with the hosts for which it is chosen.

    In a host, `*` stands for any text, and a leading dot for any subdomain.
    """

    facts: Sequence[Fact]
    hosts: tuple[str, ...] = ()
    roots: Mapping[str, str] = {}  # each protocol's root on those hosts, where it is not /v1

    def table(self) -> dict[str, Any]:
        """The facts as the keys of a profile. A later fact overrides an earlier one."""
        table: dict[str, Any] = {"protocols": {}}
        for fact in (_WEB_SEARCH, *self.facts):
            keys = table["protocols"].setdefault(fact.protocol, {}) if fact.protocol else table
            keys.update(fact.keys)
        return table


def _all(source: str, **keys: Any) -> Fact:
    return Fact(source, keys)


def _chat(source: str, **keys: Any) -> Fact:
    return Fact(source, keys, "chat")


def _responses(source: str, **keys: Any) -> Fact:
    return Fact(source, keys, "responses")


def _messages(source: str, **keys: Any) -> Fact:
    return Fact(source, keys, "messages")


def _openai_root(path: str) -> dict[str, str]:
    return {"chat": path, "responses": path}


_HINTS = ("prompt_cache_retention", "safety_identifier", "service_tier")
_CHAT_HINTS = (*_HINTS, "metadata", "store", "verbosity")
# Other servers' extensions, as their recorded requests show them. A closed list of a vendor's own
# fields would instead drop each new one that it adds.
_EXTENSIONS = (
    *("chat_template_args", "chat_template_kwargs", "enable_thinking", "cache_prompt"),
    *("provider", "usage", "reasoning", "thinking"),
)
_NOT_IN_SDK = (
    *(*_EXTENSIONS, "web_search_options"),
    *(
        "messages.annotations",
        "messages.audio",
        "messages.parsed",
        "messages.refusal",
        "messages.reasoning_details",
    ),
)
_THREE_EFFORTS = ("low", "medium", "high")
_SAMPLING = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")

_WEB_SEARCH = _all(
    "Codex 0.177 offers hosted web search beside its own tools in every request, and works "
    "without it (run against a mock)",
    drop_web_search=True,
)
_NOT_A_VENDOR = (
    _all(
        "Claude Code 2.1 opens its prompt with a line that changes in each request, which defeats "
        "a prefix cache (run against a mock)",
        drop_attribution=True,
    ),
    _all(
        "Only OpenAI's own API is known to have `allowed_tools`, `custom` tools and "
        "`prompt_cache_breakpoint` (the openai SDK's types, against each server's below)",
        tool_choice="named",
        freeform_tools=False,
        cache_field="none",
    ),
    _chat(
        "Mistral's `thinking` and `document_url` parts and Xiaomi's `web_search` tool are in no "
        "other server's request types, and few take media in a tool message",
        thinking_parts=False,
        file_part="file",
        result_media=False,
        rejected_tools=("web_search",),
    ),
    _messages(
        "Not every Messages server takes a top-level `cache_control`, and only some Claude models "
        "a later system message: platform.claude.com/docs/en/build-with-claude/prompt-caching, "
        "/mid-conversation-system-messages",
        cache_field="cache_control",
        auto_cache="block",
        mid_conversation_system=False,
    ),
    _messages(
        "Only Anthropic is known to keep a `thread`, and its SDK's tool runner can do without: the "
        "anthropic SDK, lib/threads/_thread_state.py",
        stored_responses=False,
    ),
)
_TEMPLATES = (
    *_NOT_A_VENDOR,
    _all(
        "Chat templates such as Qwen 3.5's know no developer role, and raise an error for any "
        "system message but the first: github.com/ggml-org/llama.cpp/issues/27107, /issues/20733, "
        "github.com/ollama/ollama/issues/18241",
        developer_role=False,
        mid_conversation_system=False,
    ),
)
_OPENAI = (
    _chat(
        "`max_tokens` is deprecated, and reasoning models refuse it: the openai SDK, "
        "types/chat/completion_create_params.py",
        max_tokens_field="max_completion_tokens",
    ),
    _chat(
        "The same file's fields, parts and roles. An unknown parameter gets 400",
        thinking_parts=False,
        file_part="file",
        result_media=False,
        rejected_fields=_EXTENSIONS,
    ),
)
_ANTHROPIC = (
    _messages(
        "A thinking block needs its signature, and the version is a header: the anthropic SDK, "
        "types/thinking_block_param.py, types/message_create_params.py",
        reasoning_replay=False,
        rejected_fields=("anthropic_version",),
    ),
)
_PAIRS_BY_ID = _all(
    "The vendors pair a result with its call by id: the SDKs' types/responses/"
    "response_input_param.py and types/tool_result_block_param.py. Qwen 3.5's template shows the "
    "model no ids (run with vLLM 0.33), so every other server gets results in call order",
    ordered_results=False,
)
_VLLM = "github.com/vllm-project/vllm, vllm/entrypoints/openai/chat_completion/protocol.py"
_SGLANG = "github.com/sgl-project/sglang, python/sglang/srt/entrypoints/openai/protocol.py"
_LLAMA = "github.com/ggml-org/llama.cpp"
_OLLAMA = "github.com/ollama/ollama"
_MISTRAL = "github.com/mistralai/client-python, models/chatcompletionrequest.py"
_GROQ = "github.com/groq/groq-python, types/chat/completion_create_params.py"
_SERIAL_CALLS = "tool_choice.disable_parallel_tool_use"
_ENGINE_SAMPLING = (*_SAMPLING, "top_k", "logit_bias")
# The four open engines turn a Responses or Messages request into Chat, in these files.
_ADAPTERS = (
    "vllm/entrypoints/openai/responses/ and anthropic/; sglang/srt/entrypoints/openai/"
    "serving_responses.py and anthropic/; llama.cpp's tools/server/server-chat.cpp; Ollama's "
    "openai/responses.go and anthropic/anthropic.go"
)
_SEARCHES = "The vendor's SDK has the tool, and other projects' recordings show it searching"
_OPEN_ENGINE = (
    *_TEMPLATES,
    _all(f"None has a web search of its own: {_ADAPTERS}", web_search=False),
    _all(
        "With tools and a format together, every token is held to the format (run with vLLM 0.33, "
        "SGLang 0.5.23 and Ollama 0.24)",
        format_with_tools=False,
    ),
    _all(_ADAPTERS, reasoning_replay=True, files=False),
    _chat("No limit on tools is known", max_tokens_field="max_tokens", max_tools=1 << 16),
    _responses(
        f"None keeps responses by default, and each skips or rejects some items: {_ADAPTERS}",
        stored_responses=False,
        extended_items=False,
        result_media=False,
    ),
    _messages(
        _ADAPTERS,
        extended_items=False,
        error_flags=False,
        sampling=("temperature", "top_p", "top_k"),
    ),
)
_NEARLY_ALL = (
    _chat(
        "What nearly all of the servers below honour",
        max_tokens_field="max_tokens",
        text_parts=False,
        tool_choice="required",
        max_tools=1 << 16,  # few have a limit, and those say so
        rejected_fields=(*_CHAT_HINTS, "prompt_cache_key", "user"),
    ),
    _responses(
        "The same, for their Responses endpoints",
        tool_choice="required",
        rejected_fields=(*_HINTS, "text.verbosity"),
    ),
)
_CLOUD = (
    *_NOT_A_VENDOR,
    *_NEARLY_ALL,
    *_ANTHROPIC,
    _chat(
        "A cloud also serves open models in Chat, whose templates take one system message",
        developer_role=False,
        mid_conversation_system=False,
    ),
    _messages(
        "On both clouds, media must come as base64: platform.claude.com/docs/en/build-with-claude/"
        "vision",
        image_urls=False,
    ),
)

SERVERS = {
    "openai": Server(
        (*_OPENAI, _PAIRS_BY_ID, _responses(_SEARCHES, web_search=True)),
        ("api.openai.com", ".api.openai.com"),
    ),
    "anthropic": Server(
        (*_ANTHROPIC, _PAIRS_BY_ID, _messages(_SEARCHES, web_search=True)), ("api.anthropic.com",)
    ),
    # The roots: learn.microsoft.com/en-us/azure/foundry/openai/api-version-lifecycle
    "azure": Server(
        (*_OPENAI, *_ANTHROPIC, _responses(_SEARCHES, web_search=True)),
        (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"),
        _openai_root("/openai/v1") | {"messages": "/anthropic/v1"},
    ),
    "vllm": Server(
        (
            *_OPEN_ENGINE,
            _chat(
                _VLLM,
                sampling=_ENGINE_SAMPLING,
                reasoning_field="reasoning",
                prefill_field="continue_final_message",
            ),
            _all(
                "Responses calls an abort `completed`, and closes a cut call (run with 0.33)",
                avoided_protocols=("responses",),
            ),
        )
    ),
    "sglang": Server(
        (
            *_OPEN_ENGINE,
            _chat(_SGLANG, sampling=_ENGINE_SAMPLING, prefill_field="continue_final_message"),
            _all(
                "Unless a call is forced, the model may still make several (run with 0.5.23)",
                ignored_fields=("parallel_tool_calls",),
            ),
            _messages(_ADAPTERS, ignored_fields=("thinking.budget_tokens", _SERIAL_CALLS)),
            _messages(
                "It calls an abort `end_turn`, and a whole turn with calls `tool_use` (run with "
                "0.5.23)",
                failure_signs=("plain_stop_after_call",),
            ),
            _all("So an abort before any call leaves no sign", avoided_protocols=("messages",)),
            _responses(
                "It keeps two tokens of the limit back, and refuses less (run with 0.5.23)",
                min_output_tokens=2,
            ),
        )
    ),
    "llama.cpp": Server(
        (
            *_OPEN_ENGINE,
            _chat(
                f"{_LLAMA}, tools/server/server-common.cpp",
                sampling=_ENGINE_SAMPLING,
                several_prefills=False,
            ),
            _all(f"An object is read as auto: {_LLAMA}/issues/26535", tool_choice="required"),
            _all(
                f"Older builds make one call unless told: {_LLAMA}, docs/function-calling.md",
                stated_defaults=("parallel_tool_calls",),
            ),
            _all("Its grammar has no form for `true` (run with b9222)", boolean_schemas=False),
            _chat("JSON mode gets no grammar (run with b9222)", json_mode=False),
            _responses(_ADAPTERS, json_schema=False, json_mode=False),
            _messages(
                f"It puts a message's text ahead of its results, and cannot switch thinking off: "
                f"{_LLAMA}, tools/server/server-chat.cpp",
                json_schema=False,
                result_media=False,
                text_after_results=False,
                tool_choice_none=False,
                efforts=(*_THREE_EFFORTS, "xhigh", "max"),
                ignored_fields=(_SERIAL_CALLS, "output_config.effort"),
            ),
        )
    ),
    "ollama": Server(
        (
            *_OPEN_ENGINE,
            _chat(
                f"{_OLLAMA}, openai/openai.go",
                sampling=_SAMPLING,
                text_parts=False,
                reasoning_field="reasoning",
                efforts=("none", *_THREE_EFFORTS, "max"),
                ignored_fields=("parallel_tool_calls", "n"),
            ),
            _responses(
                f"It reads reasoning only in `encrypted_content`: {_OLLAMA}, openai/responses.go",
                reasoning_replay=False,
                json_mode=False,
                efforts=("none", *_THREE_EFFORTS, "max"),
                ignored_fields=("parallel_tool_calls", "background"),
            ),
            _messages(
                f"{_OLLAMA}, anthropic/anthropic.go",
                json_schema=False,
                result_media=False,
                hosted_tools=("web_search",),
                ignored_fields=(_SERIAL_CALLS, "thinking.budget_tokens"),
            ),
            _all(
                f"{_OLLAMA}, docs/api/openai-compatibility.mdx",
                tool_choice="auto",
                image_urls=False,
            ),
            _all(
                f"A tool is read into fixed structures: {_OLLAMA}, api/types.go (run with 0.24)",
                schema_references=False,
                boolean_schemas=False,
                tool_keywords=(
                    *("type", "description", "enum", "items", "anyOf", "properties", "required"),
                ),
                strict_tools=False,
            ),
            _all(
                "It says `tool_calls` although the limit cut a later call, and a whole reply that "
                "its runner gave up differs only in its counts (run with 0.24)",
                states_limit=False,
                failure_signs=("zero_count",),
            ),
            _all(f"{_OLLAMA}, server/prompt.go (run with 0.24)", trims_prompt=True),
        ),
        ("ollama.com",),
    ),
    "deepseek": Server(
        (
            *_NOT_A_VENDOR,
            _all("github.com/earendil-works/pi/issues/1048", developer_role=False),
            _all("github.com/earendil-works/pi/issues/3635", reasoning_replay=True),
            _chat(
                "The request's fields, as mirrored at docs.rs/deepseek-sdk",
                max_tokens_field="max_tokens",
                text_parts=False,
                files=False,
                audio=False,
                ignored_fields=("parallel_tool_calls",),
            ),
            _chat("api-docs.deepseek.com/guides/json_mode", json_schema=False),
            _chat(
                "api-docs.deepseek.com/guides/thinking_mode; a forced call needs thinking off: "
                "github.com/deepseek-ai/DeepSeek-V3/issues/1376",
                thinking_field="thinking",
                efforts=("none", "low", "high", "max"),
            ),
        ),
        ("api.deepseek.com",),
        {"messages": "/anthropic/v1"},
    ),
    "mistral": Server(
        (
            *_NOT_A_VENDOR,
            _chat(
                f"{_MISTRAL}; any other field gets 422: "
                "github.com/editor-code-assistant/eca/issues/315",
                max_tokens_field="max_tokens",
                developer_role=False,
                file_part="document_url",
                thinking_parts=True,
                result_media=True,
                sampling=_SAMPLING,
                prefill_field="prefix",
                renamed_fields={"seed": "random_seed"},
                rejected_fields=(*_HINTS, *_NOT_IN_SDK, "store", "user", "verbosity"),
            ),
            _chat("github.com/charmbracelet/crush/issues/1590", reasoning_replay=False),
            _chat(
                "github.com/mistralai/mistral-common, protocol/instruct/validator.py",
                mid_conversation_system=False,
                id_characters="alphanumeric",
                id_min_length=9,
                id_max_length=9,
            ),
        ),
        ("api.mistral.ai", "codestral.mistral.ai"),
    ),
    "groq": Server(
        (
            *_NOT_A_VENDOR,
            _chat(
                _GROQ,
                text_parts=False,
                files=False,
                sampling=("temperature", "top_p", "seed"),
                efforts=("none", *_THREE_EFFORTS),
                reasoning_field="reasoning",
                audio=False,
                rejected_fields=(*_CHAT_HINTS, *_NOT_IN_SDK, "prompt_cache_key", "messages.prefix"),
            ),
        ),
        ("api.groq.com",),
        _openai_root("/openai/v1"),
    ),
    "gemini": Server(
        (
            *_NOT_A_VENDOR,
            Fact(_SEARCHES, {"web_search": True}, "gemini"),
            _chat(
                "An unknown field gets 400: github.com/liliMozi/openhanako/issues/2494, "
                "/issues/394, github.com/MinLL/SkyrimNet-GamePlugin/issues/77",
                sampling=("temperature", "top_p"),
                rejected_fields=(
                    *_CHAT_HINTS,
                    *_EXTENSIONS,
                    "prompt_cache_key",
                    "web_search_options",
                ),
            ),
            _chat(
                "A precaution, since Gemini's own API has one system instruction. Other efforts "
                "are reported to get 400",
                developer_role=False,
                mid_conversation_system=False,
                efforts=("none", "minimal", *_THREE_EFFORTS),
            ),
            _chat(
                "Reported: it refuses a `file` part, and reads a PDF as an image",
                file_part="image_url",
            ),
            _chat(
                "A replayed call needs a signature: github.com/openai/openai-agents-python/issues/"
                "2137. The placeholder is in the release notes of @ai-sdk/google 3.0.80",
                unsigned_call_fields={
                    "extra_content": {
                        "google": {"thought_signature": "skip_thought_signature_validator"}
                    }
                },
            ),
        ),
        ("generativelanguage.googleapis.com",),
        {"chat": "/v1beta/openai"},
    ),
    "openrouter": Server(
        (
            *_NOT_A_VENDOR,
            _chat(
                "openrouter.ai/docs/use-cases/reasoning-tokens",
                reasoning_field="reasoning",
                thinking_field="reasoning",
                result_media=True,
            ),
            _chat(
                "openrouter.ai/docs/client-sdks/typescript/models/anthropiccachecontroldirective",
                cache_field="cache_control",
                auto_cache="request",
            ),
        ),
        ("openrouter.ai",),
        _openai_root("/api/v1") | {"messages": "/api/v1"},
    ),
    "xai": Server(
        (
            *_NOT_A_VENDOR,
            _chat(
                "No current model takes penalties: github.com/miaoxworld/NativeTavern/issues/83",
                sampling=("temperature", "top_p", "seed"),
            ),
            _responses(
                "github.com/can1357/oh-my-pi/pull/7454", rejected_fields=("reasoning.summary",)
            ),
            _chat(
                "The forms of recorded requests that it accepted",
                max_tokens_field="max_tokens",
                developer_role=False,
                reasoning_replay=True,
            ),
        ),
        ("api.x.ai", ".api.x.ai"),
    ),
    # The roots of both clouds are in `clouds.py`.
    "bedrock": Server(
        (
            *_CLOUD,
            _chat(
                "docs.aws.amazon.com/bedrock/latest/userguide/inference-chat-completions.html. "
                "OpenAI's reasoning models refuse `max_tokens`",
                max_tokens_field="max_completion_tokens",
            ),
            _messages(
                "Some models refuse `strict` and `output_config.format`, on both hosts: github.com/"
                "maximhq/bifrost/issues/5592, github.com/anomalyco/models.dev/pull/1765",
                strict_tools=False,
                json_schema=False,
            ),
            _messages(
                "docs.aws.amazon.com/bedrock/latest/userguide/endpoints.html", web_search=False
            ),
        ),
        (
            *("*bedrock-runtime*.amazonaws.com", "*bedrock-runtime*.api.aws"),
            *("*bedrock-mantle.*.api.aws", "*bedrock-mantle.*.amazonaws.com"),
            *("bedrock-runtime*.amazonaws.com.cn", "bedrock-runtime*.amazonaws.eu"),
        ),
    ),
    "vertex": Server(
        (*_CLOUD, Fact(_SEARCHES, {"web_search": True}, "gemini")),
        ("*aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"),
    ),
    "compatible": Server((*_TEMPLATES, *_NEARLY_ALL)),
}


def server_at(host: str, path: str = "") -> str:
    """The name of the built-in profile for a base URL's host and path."""
    host = host.removesuffix(".")
    for name, server in SERVERS.items():
        if any(_is_host(host, known) for known in server.hosts):
            return name
    return "vertex" if VERTEX_PATH.fullmatch(path) else "compatible"


def _is_host(host: str, known: str) -> bool:
    if "*" in known:
        return fnmatchcase(host, known)
    return host.endswith(known) if known[0] == "." else host == known
