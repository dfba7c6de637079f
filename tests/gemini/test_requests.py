"""Requests to and from Gemini. What is written must pass Google's rules."""

import copy
import json
import random

import pytest

from deltawire import Upstream, convert_request
from deltawire._servers import signs
from deltawire.cli import main
from deltawire.requests import MalformedRequest, Unsupported
from tests.support import PROTOCOLS, needs_corpus
from tests.support import bodies as b
from tests.support.agent_clients import claude_code, codex
from tests.support.gemini import SIGNATURE, call, content, each_recorded, question
from tests.support.request_types import assert_fits_sdk
from tests.support.samples import changed, places
from tests.support.servers.google_rules import objections
from tests.support.servers.openai_rules import CHAT, RESPONSES
from tests.support.servers.recorded import recorded_requests

MODELS = ("gemini-2.5-pro", "gemini-3.5-flash")
OPENAI = {"chat": CHAT, "responses": RESPONSES}
USER = {"role": "user", "content": "hi"}
PNG = "iVBORw0KGgo+/w=="


def to_gemini(body, source="chat", model=MODELS[1], **options):
    conversion = convert_request(body, source, "gemini", model=model, **options)
    assert objections(conversion.body, model) == []
    return conversion


def codes(conversion):
    return {loss.code for loss in conversion.losses}


def result(name="f", **fields):
    return {"functionResponse": {"name": name, "response": {"output": "x"}, **fields}}


@pytest.mark.parametrize(
    "body",
    [
        question(content("model", "a")),
        question(content("model", call()), content("user", result())),
        question(content("model", call(signature=SIGNATURE)), content("user", "no result")),
        question(content("assistant", "a"), content("user", "b")),
        question(content("user", "")),
        question(stream=True),
        question(tools=[{"functionDeclarations": [{"name": "1st"}]}]),
        question(generationConfig={"thinkingConfig": {"thinkingBudget": 99999}}),
    ],
)
def test_the_mock_of_google_can_refuse(body):
    assert objections(body, MODELS[1]) and not objections(question(), MODELS[1])


@needs_corpus
@pytest.mark.parametrize("model", MODELS)
def test_google_takes_every_recorded_request_that_is_not_refused(model):
    sent = 0
    for name, source, body in recorded_requests():
        try:
            conversion = convert_request(body, source, "gemini", model=model)
        except Unsupported:
            continue
        assert objections(conversion.body, model) == [], name
        sent += 1
    assert sent > 0.7 * len(recorded_requests())


@each_recorded("exchanges/gemini/*.json")
def test_a_recorded_request_converts_or_is_refused_with_a_reason(path):
    for turn in json.loads(path.read_bytes())["turns"]:
        body = turn["request"]
        assert convert_request(body, None, "gemini", strict=True).body == body
        said = [p["text"] for c in body["contents"] for p in c["parts"] if p.keys() == {"text"}]
        for target in PROTOCOLS:
            try:
                conversion = convert_request(body, "gemini", target, model="m")
            except Unsupported as error:
                assert all(cause.path.split("[")[0].split(".")[0] in body for cause in error.causes)
                continue
            assert_fits_sdk(conversion.body, target)
            assert all(json.dumps(text)[1:-1] in json.dumps(conversion.body) for text in said)


@pytest.mark.parametrize("model", MODELS)
def test_the_agents_requests_convert_under_the_defaults(model):
    profile = Upstream("https://generativelanguage.googleapis.com", "gemini").profile
    for adaptive in (True, False):
        body = to_gemini(claude_code(adaptive), "messages", model, profile=profile).body
        assert "x-anthropic-billing-header" not in json.dumps(body)
    for kind in ("default", "older", "unknown"):
        assert to_gemini(codex(kind), "responses", model, profile=profile).body["tools"]


def test_a_history_that_google_would_reject_is_mended_and_reported():
    function = {"name": "1st", "arguments": "{}"}
    messages = [
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "a", "content": "x"},
        {"role": "system", "content": "later"},
        {"role": "user", "content": ""},
        {"role": "assistant", "content": "Once"},
    ]
    tools = [{"type": "function", "function": {"name": "1st"}}]
    conversion = to_gemini({"messages": messages, "tools": tools, "seed": 2**40})
    assert codes(conversion) == {
        *("default_added", "renamed", "instruction_role", "empty_content", "prefill", "sampling")
    }
    assert conversion.calls().client_tool("_1st")[0] == "1st"


@pytest.mark.parametrize(
    ("model", "effort", "written"),
    [
        ("gemini-3.5-flash", "medium", {"thinkingLevel": "MEDIUM"}),
        ("gemini-3.1-pro", "none", {"thinkingLevel": "LOW"}),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}),
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}),
        ("an-alias", "xhigh", {"thinkingBudget": 24576}),
        ("gemini-2.0-flash", "low", None),
    ],
)
def test_an_effort_takes_the_form_that_the_upstreams_model_has(model, effort, written):
    body = {"model": "gemini-3-pro", "messages": [USER], "reasoning_effort": effort}
    config = to_gemini(body, model=model).body.get("generationConfig", {})
    assert config.get("thinkingConfig") == written


@pytest.mark.parametrize("model", MODELS)
def test_an_image_in_a_result_moves_only_before_gemini_3(model):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    use = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": "a", "content": [image]}
    messages = [
        USER,
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [answer]},
    ]
    conversion = to_gemini({"messages": messages}, "messages", model)
    assert PNG.encode() in conversion.content
    assert ("media_moved" in codes(conversion)) == (model == MODELS[0])


LOOSE = {
    "system_instruction": {"parts": {"text": "Be brief"}},
    "contents": [
        {"parts": [{"inline_data": {"mime_type": "image/png", "data": "iVBORw0KGgo-_w"}}]},
        content("model", {"text": "Hm", "thought": True}, "Let"),
        content("model", " me", {"function_call": {"name": "f"}, "thought_signature": SIGNATURE}),
        content("model", call("g"), call("f", {"a": 2})),
        content("user", result("g"), result("f"), result("f", response={"error": "no"})),
    ],
    "tools": {
        "function_declarations": [
            {
                "name": "f",
                "parameters": {
                    "type": "OBJECT",
                    "property_ordering": ["b", "type"],
                    "properties": {
                        "type": {"type": "ARRAY", "min_items": "1", "nullable": True},
                        "b": {"any_of": [{"type": "INTEGER", "format": "enum", "enum": ["1"]}]},
                    },
                },
            }
        ]
    },
    "tool_config": {"function_calling_config": {"mode": "any", "allowed_function_names": ["f"]}},
    "generation_config": {"max_output_tokens": 99.0, "top_k": 2.0, "novel": 1},
    "safety_settings": [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}],
}


def test_a_loosely_written_request_is_read_and_its_losses_have_its_own_paths():
    conversion = convert_request(LOOSE, "gemini", "messages", model="m")
    body = conversion.body
    assert (body["system"], body["max_tokens"]) == ("Be brief", 99)
    assert body["tool_choice"] == {"type": "tool", "name": "f"}
    assert list(body["tools"][0]["input_schema"]["properties"].items()) == [
        ("b", {"anyOf": [{"type": "integer", "enum": [1]}]}),
        ("type", {"type": ["array", "null"], "minItems": 1}),
    ]
    user, model, results = (message["content"] for message in body["messages"])
    assert (user[0]["source"]["data"], model[0]["text"]) == (PNG, "Let me")
    assert [block["tool_use_id"] for block in results] == [block["id"] for block in model[1:]]
    assert [block.get("is_error") for block in results] == [None, None, True]
    assert {
        ("unknown_field", "generation_config.novel"),
        ("sampling", "generation_config.top_k"),
        ("reasoning_dropped", "contents[2].parts[1].thought_signature"),
    } <= set(b.losses(conversion))


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (question(tools=[{"googleSearch": {}}]), "hosted_tool"),
        (question(content("model", {"executableCode": {"code": "1"}})), "hosted_tool"),
        (question(cached_content="cachedContents/a"), "state_handle"),
        (question(generationConfig={"responseModalities": ["IMAGE"]}), "constraint"),
        (question(safetySettings=[{"threshold": "BLOCK_LOW_AND_ABOVE"}]), "constraint"),
        (question(generationConfig={"responseMimeType": "text/x.enum"}), "schema_not_enforced"),
        (question(content("user", {"fileData": {"fileUri": "gs://a/b"}})), "file_id"),
        (question(content("user", {"inlineData": {"mimeType": "video/mp4", "data": ""}})), "media"),
        (question(content("user", {"novelPart": {"a": 1}})), "native_item"),
        (question(content("user", result())), "unpaired_result"),
    ],
)
def test_what_only_gemini_can_do_is_refused(body, code):
    with pytest.raises(Unsupported) as refusal:
        convert_request(body, "gemini", "chat", model="m")
    assert list(refusal.value.codes) == [code]


def test_a_profile_edits_a_native_body_in_its_own_spelling():
    before = copy.deepcopy(LOOSE)
    profile = {"max_output_tokens": 50, "sampling": [], "images": False}
    body = LOOSE | {"generation_config": {"max_output_tokens": 99, "top_k": 2}}
    fitted = convert_request(body, "gemini", "gemini", profile=profile).body
    assert fitted["generation_config"] == {"max_output_tokens": 50}
    assert (fitted["contents"][0]["parts"], LOOSE) == ([{"text": "[image omitted]"}], before)


def test_a_wrong_type_anywhere_is_named_and_never_a_crash():
    draw = random.Random(0)
    config = {"responseSchema": {"type": "STRING"}, "thinkingConfig": {"thinkingLevel": "LOW"}}
    profile = {"max_output_tokens": 5, "sampling": [], "images": False, "schema_references": False}
    for body in (LOOSE, question(generationConfig=config)):
        for path, _ in places(body):
            for value in (None, True, 7, 1.5, "x", [], [7], [{}], [[]], {}, {"x": [1]}):
                for target in (draw.choice(PROTOCOLS), "gemini"):
                    try:
                        given = changed(body, path, value)
                        assert convert_request(given, "gemini", target, profile=profile).content
                    except (MalformedRequest, Unsupported) as error:
                        assert str(error)


VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global"


@pytest.mark.parametrize(
    ("base", "root"),
    [
        *(
            (f"https://generativelanguage.googleapis.com{path}", "/v1beta")
            for path in ("", "/v1beta/", "/v1beta/models", "/v1beta/models/x:generateContent")
        ),
        ("https://proxy.test/google", "/google/v1beta"),
        (VERTEX, "/v1/projects/p/locations/global/publishers/google"),
        (f"{VERTEX}/publishers/google", "/v1/projects/p/locations/global/publishers/google"),
    ],
)
def test_a_base_url_may_be_written_in_any_usual_way(base, root):
    url = Upstream(base, "gemini").reply_url("models/m", True)
    assert "/" + url.split("/", 3)[3] == f"{root}/models/m:streamGenerateContent?alt=sse"


def test_an_older_clients_numbered_enums_and_roles_are_read():
    body = question(
        {"parts": [call()]},
        content("model", result("another name")),
        tools=[{"functionDeclarations": [{"name": "f", "parameters": {"type": 6}}]}],
        toolConfig={"functionCallingConfig": {"mode": 2}},
        safetySettings=[{"category": 7, "threshold": 4}],
        generationConfig={"maxOutputTokens": "9", "responseModalities": [1]},
    )
    written = convert_request(body, "gemini", "messages", model="m").body
    assert [message["role"] for message in written["messages"]] == ["user", "assistant", "user"]
    assert (written["tool_choice"], written["max_tokens"]) == ({"type": "any"}, 9)
    assert written["tools"][0]["input_schema"]["type"] == "object"


def test_the_command_takes_what_a_url_would_say(tmp_path, capsys):
    (path := tmp_path / "body.json").write_text(json.dumps(question()))
    assert main(["convert", str(path), "--to", "messages", "--model", "m", "--stream"]) == 0
    written = json.loads(capsys.readouterr().out)
    assert (written["model"], written["stream"]) == ("m", True)


def test_a_number_may_come_as_a_text():
    config = {"temperature": "0.5", "thinkingConfig": {"thinkingBudget": "-1"}}
    body = question(generationConfig=config)
    assert convert_request(body, "gemini", "chat", model="m").body["temperature"] == 0.5
    assert "thinking" in convert_request(body, "gemini", "messages", model="m").body


@pytest.mark.parametrize("target", ["chat", "responses"])
def test_openai_is_not_asked_to_enforce_an_answer_that_is_a_list(target):
    schema = {"type": "ARRAY", "items": {"type": "STRING"}}
    body = question(generationConfig={"responseSchema": schema})
    with pytest.raises(Unsupported, match="answer is an object"):
        convert_request(body, "gemini", target, model="m")
    allowed = convert_request(body, "gemini", target, model="m", allow=["schema_not_enforced"])
    assert b'"strict"' not in allowed.content


def test_the_alias_of_pro_is_not_told_to_stop_thinking():
    body = {"messages": [USER], "reasoning_effort": "none"}
    conversion = to_gemini(body, model="gemini-pro-latest")
    assert conversion.body["generationConfig"]["thinkingConfig"] == {"thinkingBudget": 128}
    assert "reasoning_setting" in codes(conversion)


def test_googles_host_is_found_to_speak_gemini_and_its_list_to_tell_windows():
    found = [signs.best_protocol("gemini", path) for path in ("", "/v1beta", "/v1beta/openai")]
    assert found == ["gemini", "gemini", "chat"]
    listing = b'{"models": [{"name": "models/m", "inputTokenLimit": 1048576}]}'
    assert signs.listed_windows(listing) == {"m": 1048576}


@pytest.mark.parametrize(("model", "is_moved"), [*zip(MODELS, (True, False), strict=True)])
def test_a_format_beside_tools_moves_to_the_prompt_before_gemini_3(model, is_moved):
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
    tools = [{"type": "function", "function": {"name": "f"}}]
    conversion = to_gemini(
        {"messages": [USER], "tools": tools, "response_format": form}, model=model
    )
    assert ("generationConfig" not in conversion.body) == is_moved
    assert ("schema_not_enforced" in codes(conversion)) == is_moved
    assert ('{"type":"object"}' in str(conversion.body.get("systemInstruction"))) == is_moved


JSON_MODE = {"format": {"type": "json_object"}}


def test_a_format_beside_a_forced_call_is_left_out():
    body = {"input": "hi", "text": JSON_MODE, "tools": [{"type": "function", "name": "f"}]}
    forced = to_gemini(body | {"tool_choice": "required"}, "responses")
    assert forced.body.keys() == {"contents", "tools", "toolConfig"}
    assert ("hint_dropped", "text.format") in b.losses(forced)


@pytest.mark.parametrize(("model", "is_moved"), [*zip(MODELS, (True, False), strict=True)])
def test_a_format_beside_a_search_moves_to_the_prompt_before_gemini_3(model, is_moved):
    body = {"input": "hi", "text": JSON_MODE, "tools": [{"type": "web_search"}]}
    conversion = to_gemini(body, "responses", model)
    assert conversion.body["tools"] == [{"googleSearch": {}}]
    assert ("JSON" in str(conversion.body.get("systemInstruction"))) == is_moved


@pytest.mark.parametrize(
    ("model", "budget"),
    [("gemini-2.5-flash-lite", -1), ("gemini-flash-lite-latest", -1), ("gemini-2.5-flash", None)],
)
def test_a_model_that_does_not_think_unasked_is_asked(model, budget):
    body = {"messages": [USER], "thinking": {"type": "adaptive"}}
    config = to_gemini(body, "messages", model).body["generationConfig"]["thinkingConfig"]
    assert (config.get("thinkingBudget"), config["includeThoughts"]) == (budget, True)


@pytest.mark.parametrize(
    ("kind", "url", "media_type", "is_assumed"),
    [
        ("image", "https://a.test/b.WEBP?c=d.png#e", "image/webp", False),
        ("image", "https://a.test/photo-1?w=3", "image/jpeg", True),
        ("image", "https://a.test/view.html?id=1", "image/jpeg", True),
        ("file", "https://a.test/pdf/1706.03762", "application/pdf", True),
        ("file", "https://a.mov", "application/pdf", True),
        ("file", "https://a.test/b.csv", "text/csv", False),
        ("file", "https://www.youtube.com/watch?v=a", "video/mp4", False),
    ],
)
def test_a_link_always_has_a_type(kind, url, media_type, is_assumed):
    part = {"type": f"input_{kind}", f"{kind}_url": url}
    conversion = to_gemini({"input": [{"role": "user", "content": [part]}]}, "responses")
    (written,) = conversion.body["contents"][0]["parts"]
    assert written == {"fileData": {"fileUri": url, "mimeType": media_type}}
    assert codes(conversion) == ({"default_added"} if is_assumed else set())


def test_a_link_without_a_type_crosses_if_its_extension_tells():
    def linking(url):
        return {"contents": [content("user", {"fileData": {"fileUri": url}})]}

    written = convert_request(linking("https://a.test/b.png"), "gemini", "chat", model="m").body
    assert written["messages"][0]["content"][0]["image_url"] == {"url": "https://a.test/b.png"}
    for url in ("https://a.test/b", "https://a.test/b.mp4", "https://a.test/b.html"):
        with pytest.raises(Unsupported, match="media"):
            convert_request(linking(url), "gemini", "messages", model="m")


def test_a_json_file_goes_as_plain_text():
    part = {"type": "file", "file": {"file_data": "data:application/json;base64,e30="}}
    conversion = to_gemini({"messages": [{"role": "user", "content": [part]}]})
    (written,) = conversion.body["contents"][0]["parts"]
    assert written == {"inlineData": {"mimeType": "text/plain", "data": "e30="}}
    assert codes(conversion) == {"relabelled"}


@pytest.mark.parametrize("target", PROTOCOLS)
def test_the_hosted_work_of_a_finished_turn_becomes_text(target):
    code = {"executable_code": {"code": "6*7"}, "thoughtSignature": SIGNATURE, "toolCall": None}
    turn = content("model", "Wait.", code, {"codeExecutionResult": {"output": "42"}}, "Done.")
    conversion = convert_request(question(turn, content("user", "b")), "gemini", target, model="m")
    said = (
        "Wait.",
        '[Earlier executable_code: {"code":"6*7"}]',
        '[Earlier codeExecutionResult: {"output":"42"}]',
        "Done.",
    )
    found = [conversion.content.index(json.dumps(text)[1:-1].encode()) for text in said]
    assert found == sorted(found)
    assert ("content_as_text", "contents[1].parts[1].executable_code") in b.losses(conversion)


@pytest.mark.parametrize("target", ["chat", "responses"])
def test_json_mode_that_can_give_only_an_object_is_reported(target):
    body = question(generationConfig={"responseMimeType": "application/json"})
    conversion = convert_request(body, "gemini", target, model="m")
    assert ("schema_changed", "generationConfig.responseMimeType") in b.losses(conversion)


def answering(required=("a",), **schema):
    whole = {"type": "OBJECT", "properties": {"a": schema}, "required": list(required)}
    return question(generationConfig={"responseSchema": whole})


@pytest.mark.parametrize("target", PROTOCOLS)
def test_a_numbers_format_is_no_reason_to_refuse_an_answers_schema(target):
    body = answering(type="INTEGER", format="int32", nullable=True)
    conversion = convert_request(body, "gemini", target, model="m")
    assert b'"a":{"type":["integer","null"]}' in conversion.content
    at = "generationConfig.responseSchema.properties.a.format"
    assert ("schema_changed", at) in b.losses(conversion)


@pytest.mark.parametrize("target", PROTOCOLS)
def test_one_of_in_an_answers_schema_means_any_of(target):
    body = answering(oneOf=[{"type": "STRING"}, {"type": "INTEGER"}])
    conversion = convert_request(body, "gemini", target, model="m")
    assert b'"a":{"anyOf":[{"type":"string"},{"type":"integer"}]}' in conversion.content


@pytest.mark.parametrize("target", ["chat", "responses"])
@pytest.mark.parametrize(
    ("body", "obstacle"),
    [
        (answering(type="STRING"), None),
        (answering(required=(), type="STRING"), "required"),
        (answering(type="OBJECT"), "properties.a.additionalProperties"),
        (answering(type="OBJECT", additionalProperties={}), "properties.a.additionalProperties"),
    ],
)
def test_an_answers_schema_is_strict_where_openai_can_enforce_it(target, body, obstacle):
    conversion = convert_request(body, "gemini", target, model="m")
    assert not list(OPENAI[target].faults(conversion.body))
    assert (b'"strict":true' in conversion.content) == (obstacle is None)
    lax = [path for code, path in b.losses(conversion) if code == "schema_not_enforced"]
    assert lax == ([f"generationConfig.responseSchema.{obstacle}"] if obstacle else [])


def test_a_refusal_points_into_the_clients_own_schema():
    with pytest.raises(Unsupported) as refusal:
        convert_request(answering(type="INTEGER", minimum=1), "gemini", "messages", model="m")
    paths = [cause.path for cause in refusal.value.causes]
    assert paths == ["generationConfig.responseSchema.properties.a.minimum"]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *[(f"{p}m", "models/m") for p in ("", "models/", "google/", "publishers/google/models/")],
        ("tunedModels/t", "tunedModels/t"),
    ],
)
def test_a_model_is_found_under_each_name_that_googles_sdk_takes(model, name):
    request = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
    assert convert_request(request, "chat", "gemini").path == f"/{name}:generateContent"
