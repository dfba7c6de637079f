"""DeepSeek, Mistral, Groq, Gemini, OpenRouter and xAI, over Chat Completions.

"Reported" is a refusal quoted in public bug reports.
"""

import itertools
import re

from tests.support.servers import rules as r
from tests.support.servers.openai_rules import EFFORTS, PAIRING
from tests.support.servers.rules import IGNORED, Rule, Server
from tests.support.servers.self_hosted_rules import only_new_limit

UNREADABLE = "Failed to deserialize the JSON body into the target type: "
UNKNOWN_PART = UNREADABLE + "messages[{index}]: unknown variant `{type}`, expected `text`"


def deepseek_thinks(body):
    """api-docs.deepseek.com/guides/thinking_mode: on by default, except in `deepseek-chat`."""
    default = "disabled" if body.get("model") == "deepseek-chat" else "enabled"
    return (body.get("thinking") or {}).get("type", default) == "enabled"


def lacks_reasoning(body):
    calls = [message for message in r.current_turn(body) if message.get("tool_calls")]
    return any(message.get("reasoning_content") is None for message in calls)


DEEPSEEK = Server(
    "deepseek",
    "chat",
    r.openai_error,
    (
        # github.com/earendil-works/pi/issues/1048
        Rule(
            r.roles_outside("system user assistant tool"),
            UNREADABLE + "messages[{index}].role: unknown variant `{role}`, expected one of "
            "`system`, `user`, `assistant`, `tool`",
        ),
        # github.com/earendil-works/pi/issues/3635. An empty string is enough.
        Rule(
            r.only_if(deepseek_thinks, r.when(lacks_reasoning)),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        ),
        # api-docs.deepseek.com/guides/json_mode
        Rule(
            r.when(lambda body: r.format_of(body) == "json_schema"),
            "This response_format type is unavailable now",
        ),
        # Reported, for the rest.
        Rule(r.parts_outside("text image_url"), UNKNOWN_PART),
        Rule(
            r.other_tool_types,
            UNREADABLE + "tools[{index}].type: unknown variant `{type}`, expected `function`",
        ),
        Rule(r.choice_outside("none auto required function"), UNREADABLE + "tool_choice"),
        Rule(
            r.only_if(deepseek_thinks, r.choice_outside("none auto")),
            "Thinking mode does not support this tool_choice",
        ),
        *PAIRING,
        Rule(r.when(only_new_limit), "max_completion_tokens", IGNORED),
        Rule(
            r.when(lambda b: b.get("reasoning_effort") == "none" and deepseek_thinks(b)),
            "the effort none",
            IGNORED,
        ),
    ),
    # Reported. Some of its models take images, and this one does not.
    (Rule(r.images, UNKNOWN_PART),),
    "",
)


def mistral_error(fault):
    if fault.status == 422 and fault.param:
        path = [int(step) if step.isdigit() else step for step in fault.param.split(".")]
        detail = [{"type": fault.code, "loc": ["body", *path], "msg": fault.message}]
        fields = {"message": {"detail": detail}, "type": "invalid_request_error", "code": None}
    else:
        fields = {"message": fault.message, "type": "invalid_request_message_order", "code": "3230"}
    return {"object": "error", "param": None, **fields}


def mistral_order(body):
    for before, role in itertools.pairwise(message["role"] for message in body["messages"]):
        if (role, before) in (("system", "assistant"), ("system", "tool"), ("tool", "user")):
            yield {"role": role, "before": before}


def ends_on_assistant(body):
    return body["messages"][-1]["role"] == "assistant" and not body["messages"][-1].get("prefix")


EXTRA = "Extra inputs are not permitted"
MISTRAL = Server(
    "mistral",
    "chat",
    mistral_error,
    (
        # The request models of `mistralai` 3.14.0, for these seven. `stream_options` is not among
        # them, but recordings show it accepted.
        Rule(
            r.unknown_fields(
                """messages temperature top_p max_tokens stop random_seed metadata response_format
                tools tool_choice presence_penalty frequency_penalty min_tokens repetition_penalty
                top_k logprobs top_logprobs n prediction parallel_tool_calls reasoning_effort
                prompt_mode guardrails prompt_cache_key service_tier safe_prompt stream_options"""
            ),
            *(EXTRA, 422, "{name}", "extra_forbidden"),
        ),
        Rule(
            r.roles_outside("system user assistant tool"),
            "Input tag '{role}' found using 'role' does not match any of the expected tags: "
            "'assistant', 'system', 'tool', 'user'",
            *(422, "messages.{index}", "union_tag_invalid"),
        ),
        Rule(
            r.unknown_message_fields(assistant="tool_calls prefix", tool="tool_call_id name"),
            *(EXTRA, 422, "messages.{index}.{role}.{name}", "extra_forbidden"),
        ),
        Rule(
            r.each_part(lambda part, role: part["type"] == "file" and "file_id" not in part),
            *("Field required", 422, "messages.{index}.content.{position}.file_id", "missing"),
        ),
        Rule(r.other_tool_types, "Input should be 'function'", 422, "tools.{index}.type", "enum"),
        Rule(
            r.choice_outside("none auto any required function"),
            *("Input should be 'function'", 422, "tool_choice.type", "enum"),
        ),
        Rule(r.value_outside("reasoning_effort", EFFORTS), "Invalid input", 422, "{name}", "enum"),
        # protocol/instruct/validator.py of `mistral-common` 1.13.1, for the rest.
        Rule(mistral_order, "Unexpected role '{role}' after role '{before}'"),
        Rule(
            r.when(ends_on_assistant),
            "Expected last role User or Tool (or Assistant with prefix True) for serving but got "
            "assistant",
        ),
        Rule(
            r.each_call(lambda call: not re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"])),
            "Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9.",
        ),
        Rule(
            r.bad_function_names,
            "Function name was {name} but must be a-z, A-Z, 0-9, or contain underscores and "
            "dashes, with a maximum length of 64.",
        ),
        Rule(
            r.each_message(
                lambda m: m["role"] == "assistant" and not (m.get("content") or m.get("tool_calls"))
            ),
            "Assistant message must have either content or tool_calls, but not none.",
        ),
        Rule(r.unanswered_calls, "Not the same number of function calls and responses"),
        Rule(r.unasked_results, "Unexpected tool call id {id} in tool results"),
    ),
)

# types/chat/completion_create_params.py of `groq` 1.7.0, in reported wordings.
GROQ = Server(
    "groq",
    "chat",
    r.openai_error,
    (
        Rule(
            r.unknown_fields(
                """messages citation_options compound_custom disable_tool_validation documents
                frequency_penalty function_call functions include_reasoning logit_bias logprobs
                max_completion_tokens max_tokens metadata n parallel_tool_calls presence_penalty
                reasoning_effort reasoning_format response_format search_settings seed service_tier
                stop store stream_options temperature tool_choice tools top_logprobs top_p user"""
            ),
            "property '{name}' is unsupported",
        ),
        # github.com/ServiceStack/llms/issues/17
        Rule(
            r.unknown_message_fields(
                **dict.fromkeys(("system", "developer", "user"), "name"),
                assistant="name reasoning tool_calls function_call",
                tool="name tool_call_id",
            ),
            "'messages.{index}' : for 'role:{role}' the following must be satisfied"
            "[('messages.{index}' : property '{name}' is unsupported)]",
        ),
        Rule(
            r.parts_outside("text image_url document", "text image_url"),
            "'messages.{index}.content.{position}.type' : value is not one of the allowed values",
        ),
        Rule(r.other_tool_types, "'tools.{index}.type' : value is not one of the allowed values"),
        Rule(r.choice_outside("none auto required function"), "'tool_choice' : invalid value"),
        Rule(r.longer("tools", 128), "'tools' : maximum number of items is 128"),
        Rule(r.longer("stop", 4), "'stop' : maximum number of items is 4"),
        Rule(
            r.value_outside("service_tier", "auto on_demand flex performance"),
            "'service_tier' : value is not one of the allowed values",
        ),
        Rule(
            r.value_outside("reasoning_effort", "none default low medium high"),
            "`reasoning_effort` must be one of `low`, `medium`, or `high`",
        ),
        Rule(r.fields("logit_bias top_logprobs"), "`{name}` is not supported with this model"),
        Rule(r.fields("frequency_penalty presence_penalty"), "{name}", IGNORED, "{name}"),
    ),
    # github.com/Alishahryar1/free-claude-code/issues/955
    (
        Rule(
            r.over_ceiling(40960),
            "`{name}` must be less than or equal to `{most}`, the maximum value for `{name}` is "
            "less than the `context_window` for this model",
            param="{name}",
        ),
    ),
    "/openai/v1",
)


def gemini_error(fault):
    return [{"error": {"code": 400, "message": fault.message, "status": "INVALID_ARGUMENT"}}]


def lacks_signature(body):
    """From Gemini 3 on, the first call of each step in the current turn needs one."""
    firsts = [m["tool_calls"][0] for m in r.current_turn(body) if m.get("tool_calls")]
    signed = all(
        c.get("extra_content", {}).get("google", {}).get("thought_signature") for c in firsts
    )
    return not signed and not body.get("model", "").startswith("gemini-2")


GEMINI = Server(
    "gemini",
    "chat",
    gemini_error,
    (
        # github.com/liliMozi/openhanako/issues/2494 and /394, and
        # github.com/MinLL/SkyrimNet-GamePlugin/issues/77. There is no public schema, so fields
        # that neither a report nor ai.google.dev/gemini-api/docs/openai shows to work are refused.
        Rule(
            r.unknown_fields(
                """messages max_tokens max_completion_tokens temperature top_p n stop user
                presence_penalty stream_options response_format reasoning_effort tools tool_choice
                parallel_tool_calls service_tier modalities audio extra_body"""
            ),
            'Invalid JSON payload received. Unknown name "{name}": Cannot find field.',
        ),
        # github.com/openai/openai-agents-python/issues/2137
        Rule(
            r.when(lacks_signature),
            "Function call is missing a thought_signature in functionCall parts. This is required "
            "for tools to work correctly.",
        ),
        # The documentation has only functions here. The wording is not known.
        Rule(r.other_tool_types, "Request contains an invalid argument."),
        # Reported, for the rest.
        Rule(
            r.value_outside("reasoning_effort", "none minimal low medium high"),
            "Invalid reasoning_effort: {value}. Valid values are: high, low, medium, minimal, none",
        ),
        Rule(r.parts_outside("text image_url input_audio"), "Invalid content part type: {type}"),
        Rule(
            r.unanswered_calls,
            "Please ensure that the number of function response parts is equal to the number of "
            "function call parts of the function call turn.",
        ),
    ),
    base_path="/v1beta/openai",
)


def openrouter_error(fault):
    return {"error": {"message": fault.message, "code": fault.status}}


# openrouter.ai/docs/use-cases/reasoning-tokens. No field is known that it refuses. It hands the
# conversation to another vendor, whose refusals come back.
OPENROUTER = Server(
    "openrouter",
    "chat",
    openrouter_error,
    (Rule(r.value_outside("reasoning_effort", EFFORTS), "{name}: Invalid option"), *PAIRING),
    # Reported.
    (
        Rule(
            r.over_window(131072),
            "This endpoint's maximum context length is {window} tokens. However, you requested "
            "about {total} tokens ({prompt} of text input, {asked} in the output). Please reduce "
            'the length of either one, or use the "middle-out" transform to compress your prompt '
            "automatically.",
        ),
    ),
    "/api/v1",
)


def xai_error(fault):
    return {"code": "Client specified an invalid argument", "error": fault.message}


def xai_parameters(names):
    def check(body):
        for found in r.fields(names)(body):
            yield {"name": re.sub(r"_(.)", lambda match: match[1].upper(), found["name"])}

    return check


NO_PARAMETER = "Model my-model does not support parameter {name}."
XAI = Server(
    "xai",
    "chat",
    xai_error,
    (
        # github.com/miaoxworld/NativeTavern/issues/83, for every current model.
        Rule(xai_parameters("presence_penalty frequency_penalty"), NO_PARAMETER),
        # Reported, for both.
        Rule(
            r.without_tools("tool_choice"),
            "Invalid request content: A tool_choice was set on the request but no tools were "
            "specified.",
        ),
        Rule(r.other_tool_types, UNREADABLE + "tools[{index}].type: unknown variant `{type}`", 422),
    ),
    # github.com/BerriAI/litellm/pull/16265, for Grok 4.
    (Rule(xai_parameters("reasoning_effort stop"), NO_PARAMETER),),
)
