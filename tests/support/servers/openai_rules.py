"""OpenAI's Chat Completions and Responses, and Azure's copies of both.

"SDK" is the request type of `openai` 3.77.0. "Reported" is a refusal quoted in public bug reports.
"""

import json
import re
from dataclasses import replace

from tests.support.servers import rules as r
from tests.support.servers.rules import Rule, Server

SHARED_FIELDS = """tools tool_choice parallel_tool_calls temperature top_p top_logprobs metadata
    moderation store stream_options service_tier user safety_identifier prompt_cache_key
    prompt_cache_options prompt_cache_retention """
CHAT_FIELDS = """messages max_tokens max_completion_tokens n stop seed frequency_penalty
    presence_penalty logit_bias logprobs response_format reasoning_effort verbosity modalities audio
    prediction web_search_options functions function_call"""
RESPONSES_FIELDS = """input instructions max_output_tokens max_tool_calls reasoning text include
    previous_response_id conversation prompt truncation context_management background
    background_options image access_programs storage_routing client_metadata"""
EFFORTS = "none minimal low medium high xhigh max"
FORMATS = "date-time time date duration email hostname ipv4 ipv6 uuid"
TOO_LONG = (
    "Invalid '{name}': array too long. Expected an array with maximum length {most}, but got an "
    "array with length {length} instead."
)


def schemas(body):
    for function in r.functions(body):
        yield f"function '{function['name']}'", function.get("parameters"), function.get("strict")
    form = (body.get("response_format") or {}).get("json_schema")
    form = form or (body.get("text") or {}).get("format") or {}
    if "schema" in form:
        yield f"response_format '{form.get('name')}'", form["schema"], form.get("strict")


def strict_faults(schema):
    if "properties" in schema or schema.get("type") == "object":
        if schema.get("additionalProperties") is not False:
            yield "'additionalProperties' is required to be supplied and to be false"
        if missing := schema.get("properties", {}).keys() - set(schema.get("required", [])):
            yield (
                "'required' is required to be supplied and to be an array including every key in "
                f"properties. Missing '{min(missing)}'"
            )
    if schema.get("format") not in (None, *FORMATS.split()):
        yield f"'{schema['format']}' is not a valid format"
    yield from (f"'{key}' is not permitted" for key in ("oneOf", "allOf", "not") if key in schema)


def bad_schemas(body):
    for owner, root, strict in schemas(body):
        for schema in r.subschemas(root):
            if re.search(r"\\[pP]\{", schema.get("pattern", "")):
                yield {"owner": owner, "why": f"{schema['pattern']!r} is not a 'regex'"}
            for why in strict_faults(schema) if strict else []:
                yield {"owner": owner, "why": f"In context=(), {why}"}


def json_unmentioned(key):
    def condition(body):
        form = body.get("response_format") or (body.get("text") or {}).get("format") or {}
        return form.get("type") == "json_object" and "json" not in json.dumps(body[key]).lower()

    return r.when(condition)


def pdf_images(body):
    for part in r.objects(body.get("messages") or body.get("input")):
        if part.get("type") in ("image_url", "input_image"):
            label, _, data = r.image_url(part).partition(";base64,")
            if data and (not label.startswith("data:image/") or r.sniff(data) == "application/pdf"):
                yield {}


def long_strings(body):
    for name, most in (("safety_identifier", 128), ("prompt_cache_key", 64)):
        if len(body.get(name) or "") > most:
            yield {"name": name, "most": most, "length": len(body[name])}


LONG_STRING = (
    "Invalid '{name}': string too long. Expected a string with maximum length {most}, but got a "
    "string with length {length} instead."
)
SHARED = (
    # Recorded from the API; the format and pattern rules are reported.
    Rule(bad_schemas, "Invalid schema for {owner}: {why}.", code="invalid_function_parameters"),
    # SDK, for both.
    Rule(
        r.bad_function_names,
        "Invalid 'tools[{index}].name': string does not match pattern. Expected a string that "
        "matches the pattern '^[a-zA-Z0-9_-]+$'.",
    ),
    Rule(long_strings, LONG_STRING, param="{name}", code="string_above_max_length"),
    # Reported.
    Rule(pdf_images, "Invalid MIME type. Only image types are supported."),
)

PAIRING = (
    # Reported, from OpenAI and word for word from DeepSeek.
    Rule(
        r.unanswered_calls,
        "An assistant message with 'tool_calls' must be followed by tool messages responding to "
        "each 'tool_call_id'. The following tool_call_ids did not have response messages: {ids}",
    ),
    Rule(
        r.unasked_results,
        "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'",
    ),
)

CHAT = Server(
    "openai",
    "chat",
    r.openai_error,
    (
        # SDK, for these seven.
        Rule(
            r.unknown_fields(SHARED_FIELDS + CHAT_FIELDS),
            "Unknown parameter: '{name}'.",
            param="{name}",
            code="unknown_parameter",
        ),
        Rule(r.roles_outside("system developer user assistant tool function"), "Invalid value."),
        Rule(
            r.parts_outside("text image_url input_audio file", "text refusal"),
            "Invalid value: '{type}'. Supported values are: 'text', 'image_url', 'input_audio', "
            "'refusal', 'audio', and 'file'.",
            param="messages[{index}].content[{position}].type",
        ),
        Rule(r.value_outside("reasoning_effort", EFFORTS), "Invalid value: '{value}'."),
        Rule(
            r.choice_outside("none auto required function custom allowed_tools"),
            "Invalid value. Supported values are: 'none', 'auto', and 'required'.",
            param="tool_choice",
        ),
        Rule(r.longer("stop", 4), TOO_LONG, param="stop"),
        Rule(r.when(lambda body: not body["messages"]), "Invalid 'messages': empty array."),
        # Reported, for the rest.
        Rule(r.longer("tools", 128), TOO_LONG, param="tools", code="array_above_max_length"),
        Rule(
            r.each_call(lambda call: len(call["id"]) > 64),
            "Invalid 'messages[{index}].tool_calls[0].id': string too long. Expected a string "
            "with maximum length 64, but got a string with length {length} instead.",
        ),
        Rule(
            r.each_message(lambda m: m.get("content") is None and not m.get("tool_calls")),
            "Invalid value for 'content': expected a string, got null.",
        ),
        Rule(
            r.without_tools("tool_choice parallel_tool_calls"),
            "Invalid value for '{name}': '{name}' is only allowed when 'tools' are specified.",
            param="{name}",
        ),
        Rule(
            r.only_if(lambda body: not body.get("stream"), r.fields("stream_options")),
            "The 'stream_options' parameter is only allowed when 'stream' is enabled.",
        ),
        Rule(
            r.only_if(lambda body: not body.get("store"), r.fields("metadata")),
            "The 'metadata' parameter is only allowed when 'store' is enabled.",
            param="metadata",
        ),
        Rule(
            json_unmentioned("messages"),
            "'messages' must contain the word 'json' in some form, to use 'response_format' of "
            "type 'json_object'.",
        ),
        *PAIRING,
        *SHARED,
    ),
    # Reported, for reasoning models.
    (
        Rule(
            r.fields("max_tokens"),
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use "
            "'max_completion_tokens' instead.",
            param="max_tokens",
            code="unsupported_parameter",
        ),
        Rule(
            r.over_ceiling(100000),
            "max_tokens is too large: {asked}. This model supports at most {most} completion "
            "tokens, whereas you provided {asked}.",
            param="max_tokens",
            code="invalid_value",
        ),
    ),
)


def items(body):
    return body["input"] if isinstance(body.get("input"), list) else []


def each_item(condition):
    def check(body):
        listed = items(body)
        for index, (item, after) in enumerate(zip(listed, [*listed[1:], {}], strict=False)):
            if condition(item, after):
                yield {"index": index, "id": item.get("id"), "call_id": item.get("call_id")}

    return check


def unpaired(kinds, partners):
    def check(body):
        if body.get("previous_response_id") or body.get("conversation"):
            return
        found = {item.get("call_id") for item in items(body) if item.get("type") in partners}
        for item in items(body):
            if item.get("type") in kinds and item.get("call_id") not in found:
                yield {"call_id": item.get("call_id")}

    return check


def has_wrong_part(item, after):
    said = item.get("role") == "assistant"
    kinds = ("output_text", "refusal") if said else ("input_text", "input_image", "input_file")
    return "role" in item and any(part["type"] not in kinds for part in r.parts(item))


def is_lone_reasoning(item, after):
    is_output = after.get("role") == "assistant" or after.get("type", "").endswith("_call")
    return item.get("type") == "reasoning" and not is_output and after.get("type") != "reasoning"


CALLS = ("function_call", "custom_tool_call")
OUTPUTS = ("function_call_output", "custom_tool_call_output")

RESPONSES = Server(
    "openai",
    "responses",
    r.openai_error,
    (
        # SDK, for these three. Codex sends `client_metadata`, which the SDK lacks.
        Rule(
            r.unknown_fields(SHARED_FIELDS + RESPONSES_FIELDS),
            "Unknown parameter: '{name}'.",
            param="{name}",
            code="unknown_parameter",
        ),
        Rule(each_item(has_wrong_part), "Invalid value.", param="input[{index}].content[0]"),
        Rule(
            each_item(lambda item, _: item.get("type") == "reasoning" and "summary" not in item),
            "Missing required parameter: 'input[{index}].summary'.",
        ),
        # github.com/BerriAI/litellm/pull/31536
        Rule(
            r.when(lambda body: (body.get("max_output_tokens") or 16) < 16),
            "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16.",
            param="max_output_tokens",
            code="integer_below_min_value",
        ),
        # github.com/decolua/9router/issues/393
        Rule(
            each_item(lambda item, _: len(item.get("call_id") or "") > 64),
            "Invalid 'input[{index}].call_id': string too long. Expected a string with maximum "
            "length 64.",
        ),
        # Reported, for the rest.
        Rule(
            r.when(
                lambda b: not any(map(b.get, ("input", "previous_response_id", "conversation")))
            ),
            "One of \"input\" or \"previous_response_id\" or 'prompt' or 'conversation_id' must "
            "be provided.",
        ),
        Rule(
            json_unmentioned("input"),
            "Response input messages must contain the word 'json' in some form to use "
            "'text.format' of type 'json_object'.",
        ),
        Rule(unpaired(CALLS, OUTPUTS), "No tool output found for function call {call_id}."),
        Rule(
            unpaired(OUTPUTS, (*CALLS, "tool_search_call", "item_reference")),
            "No tool call found for function call output with call_id {call_id}.",
        ),
        Rule(
            each_item(is_lone_reasoning),
            "Item '{id}' of type 'reasoning' was provided without its required following item.",
        ),
        Rule(
            each_item(
                lambda item, _: (item.get("encrypted_content") or "").startswith("deltawire")
            ),
            "The encrypted content for item {id} could not be verified.",
            code="invalid_encrypted_content",
        ),
        *SHARED,
    ),
)

# learn.microsoft.com/en-us/azure/foundry/openai/api-version-lifecycle: the v1 API is OpenAI's own.
AZURE_CHAT = replace(CHAT, profile="azure", base_path="/openai/v1")
AZURE_RESPONSES = replace(RESPONSES, profile="azure", base_path="/openai/v1")
