"""A cloud's base URL and a key are enough, and what leaves is what the vendors' clients send."""

import base64
import json

import httpx2
import openai
import pytest
from openai import providers

from deltawire import ConfigError, Upstream, convert_request
from deltawire._servers.clouds import best_protocol
from tests.support.clouds import MANTLE, RUNTIME, VERTEX, Cloud, cloud_client
from tests.support.harness import question
from tests.support.sdk_clients import TURN, client_for, create, streamed_text, whole_text

CLAUDE = f"{VERTEX}/publishers/anthropic/models/{{model}}:rawPredict"
GEMINI = "/publishers/google/models/{model}:generateContent"
GLOBAL = "https://aiplatform.googleapis.com"
TOOLS = [{"name": "now", "input_schema": {"type": "object"}}]
THINKING = {"type": "enabled", "budget_tokens": 2048}
CALLS = {
    "whole": lambda client, **asked: client.messages.create(max_tokens=9, **asked),
    "stream": lambda client, **asked: list(
        client.messages.create(max_tokens=9, stream=True, **asked)
    ),
    "beta": lambda client, **asked: client.beta.messages.create(
        max_tokens=9, betas=["a-1", "b-2"], **asked
    ),
    "count": lambda client, **asked: client.messages.count_tokens(thinking=THINKING, **asked),
    "beta count": lambda client, **asked: client.beta.messages.count_tokens(betas=["a-1"], **asked),
}


def essence(request):
    """All of a request that a server reads. `beta=true` only picks the SDK's own types."""
    names = ("authorization", "x-api-key", "anthropic-beta", "anthropic-version", "content-type")
    body = json.loads(request.content)
    if "input" in body and isinstance(body["input"], dict):
        body = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
    url = str(request.url).removesuffix("?beta=true")
    return url, {name: request.headers.get(name) for name in names}, body


@pytest.mark.parametrize(
    ("url", "protocol", "endpoint"),
    [
        (VERTEX, "messages", CLAUDE),
        (f"{VERTEX}/publishers/anthropic/", "messages", CLAUDE),
        (f"{VERTEX}/publishers/anthropic/models/m:streamRawPredict", "messages", CLAUDE),
        (VERTEX, "responses", f"{VERTEX}/publishers/openai/v1/responses"),
        (f"{VERTEX}/publishers/openai/v1", "responses", f"{VERTEX}/publishers/openai/v1/responses"),
        (VERTEX, "chat", f"{VERTEX}/endpoints/openapi/chat/completions"),
        (f"{VERTEX}/endpoints/12", "chat", f"{VERTEX}/endpoints/12/chat/completions"),
        (VERTEX, "gemini", VERTEX + GEMINI),
        (GLOBAL, "gemini", f"{GLOBAL}/v1{GEMINI}"),
        (RUNTIME, "messages", f"{RUNTIME}/anthropic/v1/messages"),
        (f"{RUNTIME}/anthropic", "messages", f"{RUNTIME}/anthropic/v1/messages"),
        (RUNTIME, "responses", f"{RUNTIME}/openai/v1/responses"),
        (f"{RUNTIME}/v1", "chat", f"{RUNTIME}/openai/v1/chat/completions"),
        (MANTLE, "messages", f"{MANTLE}/anthropic/v1/messages"),
        (MANTLE, "responses", f"{MANTLE}/openai/v1/responses"),
        (f"{MANTLE}/v1", "responses", f"{MANTLE}/v1/responses"),
    ],
)
def test_each_protocol_has_its_root(url, protocol, endpoint):
    assert Upstream(url, protocol).endpoint == endpoint


@pytest.mark.parametrize(
    ("host", "server"),
    [
        ("aiplatform.googleapis.com", "vertex"),
        ("aiplatform.eu.rep.googleapis.com", "vertex"),
        ("bedrock-runtime-fips.us-gov-west-1.amazonaws.com", "bedrock"),
        ("vpce-1.bedrock-runtime.us-east-1.vpce.amazonaws.com", "bedrock"),
        ("bedrock-mantle.eu-west-1.api.aws", "bedrock"),
        ("bedrock-runtime.us-east-1.amazonaws.com.example", "compatible"),
        ("aws-external-anthropic.us-east-1.api.aws", "compatible"),
    ],
)
def test_a_cloud_is_known_by_its_host(host, server):
    url = f"https://{host}/v1/projects/p/locations/l/endpoints/openapi"
    assert Upstream(url, "chat").profile == Upstream(url, "chat", profile=server).profile


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("name", "url", "model"),
    [
        ("AnthropicVertex", VERTEX, "claude-sonnet-4-5@20250929"),
        ("AnthropicBedrockMantle", MANTLE, "anthropic.claude-sonnet-5"),
    ],
)
def test_claude_is_sent_what_the_clouds_own_client_sends(name, url, model, call):
    cloud, asked = Cloud(), {"model": model, "messages": TURN, "tools": TOOLS, "system": "é"}
    transport = cloud.behind(Upstream(url, "messages", key_hook=lambda: "token"))
    theirs = CALLS[call](cloud_client(name, cloud), **asked)
    assert CALLS[call](client_for("messages", transport), **asked) == theirs
    assert essence(cloud.requests[1]) == essence(cloud.requests[0])


@pytest.mark.parametrize("call", ["count", "beta count"])
@pytest.mark.parametrize("key", [{"api_key": "token"}, {"key_hook": lambda: "token"}])
def test_bedrocks_runtime_counts_as_its_own_client_does(call, key):
    cloud, model = Cloud(), "anthropic.claude-haiku-4-5-20251001-v1:0"
    client = client_for("messages", cloud.behind(Upstream(RUNTIME, "messages", **key)))
    CALLS[call](cloud_client("AnthropicBedrock", cloud), model=model, messages=TURN)
    assert CALLS[call](client, model=f"us.{model}", messages=TURN).input_tokens == 7
    assert essence(cloud.requests[1]) == essence(cloud.requests[0])
    create(client, "messages")
    assert cloud.requests[2].headers["x-api-key"] == "token"
    assert "authorization" not in cloud.requests[2].headers


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        (VERTEX, providers.vertex(project="p", location="us-east5", token_provider=lambda: "k")),
        (MANTLE, providers.bedrock(region="us-east-1", api_key="k")),
        (RUNTIME, providers.bedrock(region="us-east-1", api_key="k", endpoint="runtime")),
    ],
)
def test_openais_models_are_sent_what_its_own_client_sends(url, provider):
    cloud = Cloud("responses")
    theirs = openai.OpenAI(provider=provider, http_client=httpx2.Client(transport=cloud))
    ours = client_for("responses", cloud.behind(Upstream(url, "responses", api_key="k")))
    for client in (theirs, ours):
        assert streamed_text(client, "responses", model="openai.gpt-5.5") == "Hello."
        assert client.responses.input_tokens.count(model="openai.gpt-5.5").input_tokens == 7
    assert [*map(essence, cloud.requests[2:])] == [*map(essence, cloud.requests[:2])]


@pytest.mark.parametrize("client", ["chat", "responses", "messages"])
@pytest.mark.parametrize(
    ("url", "protocol"),
    [(VERTEX, "gemini")]
    + [(url, p) for url in (VERTEX, RUNTIME, MANTLE) for p in ("messages", "responses", "chat")],
)
def test_any_client_reaches_any_protocol_of_a_cloud(url, protocol, client):
    cloud = Cloud(protocol)
    sdk = client_for(client, cloud.behind(Upstream(url, protocol, key_hook=lambda: "token")))
    assert streamed_text(sdk, client) == whole_text(client, create(sdk, client)) == "Hello."
    is_plain = (url, protocol) == (RUNTIME, "messages")
    keyed = {k: v for k, v in cloud.requests[0].headers.items() if "token" in v}
    assert keyed == ({"x-api-key": "token"} if is_plain else {"authorization": "Bearer token"})


def test_a_converted_request_has_vertexs_first_version_and_is_counted():
    cloud = Cloud()
    client = client_for("responses", cloud.behind(Upstream(VERTEX, "messages", model="claude")))
    create(client, "responses")
    assert (cloud.body["anthropic_version"], "model" in cloud.body) == ("vertex-2023-10-16", False)
    assert client.responses.input_tokens.count(model="m", input="hi").input_tokens == 7
    assert cloud.requests[1].url.path.endswith("/models/count-tokens:rawPredict")
    assert cloud.body.keys() == {"model", "messages", "anthropic_version"}


def test_rewriting_for_vertex_keeps_long_numbers():
    numbers = b"[123456789012345678901234567890,0.1234567890123456789012]"
    content = b'{"model":"m","numbers":%b}' % numbers
    assert numbers in Upstream(VERTEX, "messages").post(content, False, model="m").content


@pytest.mark.parametrize("model", ["../../x", "", None])
def test_a_name_that_cannot_stand_in_vertexs_url_is_refused(model):
    cloud = Cloud()
    client = httpx2.Client(transport=cloud.behind(Upstream(VERTEX, "messages")))
    reply = client.post("http://sdk.invalid/v1/messages", json=question("messages", model=model))
    assert (reply.status_code, cloud.requests) == (400, [])


@pytest.mark.parametrize(
    ("model", "root"),
    [("openai.gpt-5.5", "/openai/v1"), ("openai.gpt-oss-120b", "/v1"), ("qwen.qwen3-32b", "/v1")],
)
def test_mantles_root_follows_the_model(model, root):
    assert Upstream(MANTLE, "chat").reply_url(model, True) == f"{MANTLE}{root}/chat/completions"
    assert Upstream(MANTLE, "chat", model=model).url_for("/x") == f"{MANTLE}{root}/x"
    assert Upstream(MANTLE, "chat").list_models().url == f"{MANTLE}/v1/models"


@pytest.mark.parametrize(
    ("url", "options", "header"),
    [
        (VERTEX, {"api_key": "ya29.token"}, "authorization"),
        (VERTEX, {"api_key": "AIzaKey"}, "x-goog-api-key"),
        (GLOBAL, {"api_key": "any"}, "x-goog-api-key"),
        (VERTEX, {"api_key": "any", "key_header": "x-goog-api-key"}, "x-goog-api-key"),
    ],
)
def test_gemini_on_vertex_takes_a_token_or_an_api_key(url, options, header):
    headers = Upstream(url, "gemini", **options).post(b"{}", False, model="m").headers
    assert headers.keys() == {"content-type", header}


def test_bedrock_is_sent_neither_strict_nor_a_format():
    schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    tool = {"type": "function", "name": "now", "parameters": schema, "strict": True}
    form = {"type": "json_schema", "name": "n", "schema": schema}
    body = question("responses", tools=[tool]) | {"text": {"format": form}}
    conversion = convert_request(body, "responses", "messages", profile="bedrock")
    assert b'"strict"' not in conversion.content
    assert "output_config" not in conversion.body
    assert "JSON that matches this schema" in str(conversion.body["system"])
    assert [loss.code for loss in conversion.losses].count("schema_not_enforced") == 2
    native = question("messages", tools=[TOOLS[0] | {"strict": False}])
    assert convert_request(native, "messages", "messages", profile="bedrock").body["tools"] == TOOLS
    assert native["tools"][0]["strict"] is False


@pytest.mark.parametrize(
    ("url", "protocol", "options", "words"),
    [
        (f"{RUNTIME}/model/m/converse-stream", "chat", {}, "InvokeModel or Converse"),
        (f"{RUNTIME}/model/m/invoke", "messages", {}, "binary event stream"),
        (RUNTIME, "gemini", {}, "not gemini"),
        (RUNTIME, "messages", {"api_key": "AKIA" + "A" * 16}, "SigV4"),
        (MANTLE, "chat", {"key_scheme": "AWS4-HMAC-SHA256"}, "SigV4"),
        (MANTLE, "chat", {"headers": {"Authorization": "AWS4-HMAC-SHA256 Credential=x"}}, "SigV4"),
        (f"{GLOBAL}/v1", "messages", {}, "projects/P/locations/L"),
    ],
)
def test_what_is_not_spoken_is_refused_at_once(url, protocol, options, words):
    with pytest.raises(ConfigError, match=words):
        Upstream(url, protocol, **options)


@pytest.mark.parametrize(
    ("path", "model", "protocol"),
    [
        ("", "us.anthropic.claude-sonnet-5", "messages"),
        ("/anthropic", "", "messages"),
        ("", "openai.gpt-5.5", "responses"),
        ("", "openai.gpt-oss-20b", "chat"),
        ("/v1/projects/p/locations/l", "gemini-3-pro", "gemini"),
        ("/v1/projects/p/locations/l/endpoints/openapi", "google/gemini-3-pro", "chat"),
        ("/v1/projects/p/locations/l", "", None),
    ],
)
def test_the_url_or_the_model_tells_the_protocol(path, model, protocol):
    assert best_protocol(path, model) == protocol
