"""What may leave a transport for the SDK's own URL, and how a user checks that it is in the way."""

import inspect
import re
import socket
from contextlib import suppress
from functools import cache, cached_property

import anthropic
import anyio
import httpx
import httpx2
import openai
import pytest
from langchain_openai import ChatOpenAI
from openai import providers
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from deltawire import ConfigError, Redact, Transport, Upstream, translate_response
from tests.support.harness import question, says, up_to
from tests.support.sdk_clients import TURN, client_for, create, streamed_text

UPSTREAM = "upstream.invalid"
MASK = [Redact("WALRUS", "[name]")]
KEY = {"api_key": "k"}
CLIENTS = {
    "OpenAI": KEY | {"admin_api_key": "k"},
    "OpenAI on Bedrock": {"provider": providers.bedrock(region="us-east-1", api_key="k")},
    "OpenAI on Vertex": {
        "provider": providers.vertex(project="p", location="global", token_provider=lambda: "t")
    },
    "AzureOpenAI": KEY | {"api_version": "1", "azure_endpoint": "https://azure.invalid"},
    "BedrockOpenAI": KEY | {"aws_region": "us-east-1"},
    "Anthropic": KEY,
    "AnthropicAWS": KEY | {"aws_region": "us-east-1", "workspace_id": "w"},
    "AnthropicBedrock": KEY | {"aws_region": "us-east-1"},
    "AnthropicBedrockMantle": KEY | {"aws_region": "us-east-1"},
    "AnthropicFoundry": KEY | {"resource": "r"},
    "AnthropicGoogleCloud": {"project": "p", "workspace_id": "w", "token_provider": lambda: "t"},
    "AnthropicVertex": {"region": "us-east5", "project_id": "p", "access_token": "t"},
}
ARGUMENTS = {"messages": TURN, "max_tokens": 9, "files": [b"x"]}
ARGUMENTS |= dict.fromkeys(("file", "image", "data", "recording", "video", "archive"), b"x")
# These take one of several sets of arguments, all of which their signatures call optional.
ALTERNATIVES = {
    "admin.organization.external_keys.create": "key_name name tenant_id type vault_uri",
    "admin.organization.update": "title",
    "audio.voices.create": "name prompt type",
    "beta.agents.automations.create": "name run_at target type",
    "beta.agents.environments.files.create": "file_id path type",
}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """These clients have their vendors' real URLs, and only a mock may answer them."""

    def refuse(*arguments, **options):
        pytest.fail("a connection was attempted")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def mocked(*upstreams, body=b"{}", status=200, **options):
    """A transport, and the list of the requests that have left it."""
    left = []

    def answer(request):
        left.append(request)
        kind = "application/json" if body.startswith(b"{") else "text/event-stream"
        return httpx2.Response(status, content=body, headers={"content-type": kind})

    return Transport(*upstreams, transport=httpx2.MockTransport(answer), **options), left


def sdk_client(name, transport, is_async=False, **options):
    kind = getattr(openai if "OpenAI" in name else anthropic, "Async" * is_async + name.split()[0])
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport, **options)
    return kind(**CLIENTS[name], http_client=http, max_retries=0)


@cache
def sends_http(function):
    """Whether a method makes a request. Pollers and runners call these; WebSockets are no HTTP."""
    if function.__name__ in ("parse", "list"):  # They leave the request to a shared function.
        return True
    names = inspect.unwrap(function).__code__.co_names
    return bool({"_get", "_post", "_put", "_patch", "_delete", "_get_api_list"} & set(names))


def http_methods(resource, path=""):
    """Yield the name and the bound method of each request that a client's resources can make."""
    for name in dir(type(resource)):
        member = inspect.getattr_static(resource, name)
        if name.startswith(("_", "with_")):
            continue
        if inspect.isfunction(member):
            if sends_http(member):
                yield path + name, getattr(resource, name)
        elif isinstance(member, cached_property | property) or is_resource(member):
            with suppress(NotImplementedError, AttributeError):  # This cloud lacks it.
                if is_resource(child := getattr(resource, name)):
                    yield from http_methods(child, f"{path}{name}.")
    for name, child in list(vars(resource).items()):
        if is_resource(child) and not (name.startswith("_") or hasattr(type(resource), name)):
            yield from http_methods(child, f"{path}{name}.")


def is_resource(value):
    return any(kind.__name__.endswith("APIResource") for kind in type(value).__mro__)


def arguments_for(path, method):
    parameters = inspect.signature(method).parameters.values()
    return dict.fromkeys(ALTERNATIVES.get(path, "").split(), "x") | {
        p.name: ARGUMENTS.get(p.name, "x")
        for p in parameters
        if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }


def call_everything(name, transport, is_async):
    """Call each method. Return the requests that each made, and the errors of those with none."""
    made, unsent, asked = {}, {}, []

    async def note(request):
        asked.append(request)

    hooks = {"request": [note if is_async else asked.append]}
    client = sdk_client(name, transport, is_async, event_hooks=hooks)

    async def main():
        for path, method in http_methods(client):
            try:
                result = method(**arguments_for(path, method))
                if inspect.isawaitable(result):
                    await result
                elif hasattr(result, "__aenter__"):
                    await result.__aenter__()
                elif hasattr(result, "__enter__"):
                    result.__enter__()
            except Exception as error:
                if not asked:
                    unsent[path] = error
            made[path] = asked.copy()
            asked.clear()

    anyio.run(main)
    return made, unsent


def test_every_client_of_the_sdks_is_listed():
    names = {name for sdk in (openai, anthropic) for name in dir(sdk)}
    clients = {name for name in names if re.fullmatch(r"Async(Anthropic\w*|\w*OpenAI)", name)}
    assert clients == {f"Async{name.split()[0]}" for name in CLIENTS}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "is_async"),
    [*((name, False) for name in CLIENTS), ("OpenAI", True), ("Anthropic", True)],
)
def test_with_an_upstream_no_method_of_any_client_reaches_its_own_host(name, is_async):
    protocol = "responses" if "OpenAI" in name else "messages"
    transport, left = mocked(Upstream(f"http://{UPSTREAM}", protocol), status=418)
    made, unsent = call_everything(name, transport, is_async)
    assert {request.url.host for request in left} <= {UPSTREAM}
    assert made["responses.create" if "OpenAI" in name else "messages.create"]
    assert len(made) > (400 if name in ("OpenAI", "Anthropic") else 10)
    # Each method made its request, unless the SDK itself knows that this cloud lacks it.
    assert all(made[path] or "is not supported in the" in str(unsent[path]) for path in made)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "OpenAI",
            "chat.completions.create chat.completions.parse chat.completions.delete "
            "responses.create responses.parse responses.delete responses.input_tokens.count "
            "embeddings.create moderations.create models.list models.retrieve "
            "files.create files.delete files.list files.retrieve "
            "uploads.cancel uploads.complete uploads.create uploads.parts.create",
        ),
        (
            "Anthropic",
            "messages.create messages.parse messages.stream messages.count_tokens models.list "
            "models.retrieve files.delete files.list files.retrieve_metadata files.upload",
        ),
        ("AnthropicVertex", "messages.create messages.parse messages.stream messages.count_tokens"),
        ("AnthropicBedrock", "messages.count_tokens"),
    ],
    ids=lambda value: value.split()[0],
)
def test_with_filters_only_replies_and_requests_without_output_leave(name, expected):
    transport, left = mocked(filters=MASK, status=418)
    made, _ = call_everything(name, transport, False)
    passed = {path.removeprefix("beta.") for path in made if set(made[path]) & set(left)}
    assert passed == set(expected.split())


@pytest.mark.parametrize(
    ("asked", "passes"),
    [
        ("POST /openai/deployments/d/embeddings", True),
        ("POST /v1beta/openai/embeddings", True),
        ("GET /api/v1/models/org%2Fname", True),
        ("DELETE /v1/responses/r", True),
        ("GET /v1/responses/r", False),
        ("GET /v1/responses/models", False),
        ("GET /v1/chat/completions", False),
        ("GET /v1/files/f/content", False),
        ("GET /v1/files/f%2Fcontent", False),
        ("GET /v1/models/..%2Fresponses%2Fr", False),
        ("GET /v1/containers/c/files", False),
        ("POST /v1/completions", False),
        ("POST /v1/threads/t/messages", False),
        ("POST /v2/something/new", False),
    ],
)
def test_a_guard_with_filters_knows_a_path_or_refuses_it(asked, passes):
    method, path = asked.split()
    transport, left = mocked(filters=MASK)
    response = httpx2.Client(transport=transport).request(method, f"http://sdk.invalid{path}")
    assert (response.status_code, len(left)) == ((200, 1) if passes else (400, 0))


@pytest.mark.parametrize("upstreams", [[], [Upstream(f"http://{UPSTREAM}", "chat")]])
def test_the_error_gives_the_setting_that_lets_the_request_go(upstreams):
    summaries = []
    transport, left = mocked(*upstreams, filters=MASK, on_summary=summaries.append)
    with pytest.raises(openai.APIStatusError) as refused:
        client_for("chat", transport, default_query={"key": "hidden"}).files.content("f")
    named = re.search(r"pass_through=\['(.*)'\]", refused.value.body["message"])[1]
    assert (named, left) == ("GET /v1/files/f/content", [])
    assert [summary.state for summary in summaries] == ["failed"]
    transport, left = mocked(*upstreams, filters=MASK, pass_through=[named])
    client_for("chat", transport).files.content("f")
    assert [request.url.host for request in left] == ["sdk.invalid"]


@pytest.mark.parametrize(
    ("pattern", "asked", "host"),
    [
        ("/v1/files*", "POST /v1/files", "sdk.invalid"),
        ("/v1/files*", "GET /v1/files/f/content?a=1", "sdk.invalid"),
        ("*/embeddings", "POST /openai/deployments/d/embeddings", "sdk.invalid"),
        ("/v1/messages/count_tokens", "POST /v1/messages/count_tokens", "sdk.invalid"),
        ("GET /v1/files*", "POST /v1/files", None),
        ("/v1/files", "GET /v1/files/f", None),
        ("/v1/files/*", "POST /v1/files/%2E%2E/completions", None),
        ("*", "POST /v1/chat/completions", UPSTREAM),
    ],
)
def test_pass_through_covers_what_it_names_and_never_a_reply(pattern, asked, host):
    method, path = asked.split()
    transport, left = mocked(Upstream(f"http://{UPSTREAM}", "chat"), pass_through=[pattern])
    client = httpx2.Client(transport=transport, base_url="http://sdk.invalid")
    client.request(method, path, json=question("chat"))
    assert [request.url.host for request in left] == ([host] if host else [])


def test_a_wrong_pass_through_is_named():
    with pytest.raises(TypeError, match="a list of paths, not str"):
        Transport(pass_through="/v1/files")
    for wrong in ("embeddings", "https://api.openai.com/v1/files", "/v1/files?a=1", 7):
        with pytest.raises(ConfigError, match=r"pass_through\[1\]"):
            Transport(pass_through=["/v1/models", wrong])


def test_a_guard_watches_and_filters_replies_on_vertex():
    reply = says("messages", "Ask WAL", "RUS.")
    client = sdk_client("AnthropicVertex", mocked(body=reply, filters=MASK)[0])
    assert streamed_text(client, "messages") == "Ask [name]."
    whole = translate_response(reply, "messages", "messages").content
    client = sdk_client("AnthropicVertex", mocked(body=whole, filters=MASK)[0])
    assert create(client, "messages").content[0].text == "Ask [name]."
    cut = b"".join(up_to(reply, "Ask WAL")[0])
    with pytest.raises(anthropic.APIError):
        streamed_text(sdk_client("AnthropicVertex", mocked(body=cut)[0]), "messages")


class Wrapper(httpx2.BaseTransport):
    def __init__(self, inner):
        self.inner = inner


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("kind", ["Client", "AsyncClient"])
def test_check_accepts_a_client_only_if_it_has_no_other_way_out(library, kind):
    transport, make = Transport(), getattr(library, kind)
    transport.check(make(transport=transport))
    transport.check(make(transport=Wrapper(transport), mounts={"http://a.invalid": None}))
    for options in (
        {},
        {"transport": Transport()},
        {"transport": Wrapper(Transport())},
        {"transport": transport, "proxy": "http://proxy.invalid"},
        {"transport": transport, "mounts": {"https://": library.MockTransport(None)}},
    ):
        with pytest.raises(ConfigError, match="can send past the Transport"):
            transport.check(make(verify=False, **options))


@pytest.mark.parametrize("name", CLIENTS)
@pytest.mark.parametrize("is_async", [False, True])
def test_check_looks_into_each_sdk_client(name, is_async):
    transport = Transport()
    client = sdk_client(name, transport, is_async)
    transport.check(client)
    with pytest.raises(ConfigError, match="can send past"):
        Transport().check(client)


def test_check_finds_the_client_that_a_framework_made_for_itself():
    transport = Transport()
    given = {"model": "m", "api_key": "k", "http_client": httpx2.Client(transport=transport)}
    with pytest.raises(ConfigError, match=r"ChatOpenAI\.\w*async"):
        transport.check(ChatOpenAI(**given))
    async_client = httpx2.AsyncClient(transport=transport)
    transport.check(ChatOpenAI(**given, http_async_client=async_client))

    def agent(**options):
        return Agent(OpenAIChatModel("m", provider=OpenAIProvider(api_key="k", **options)))

    transport.check(agent(http_client=async_client))
    with pytest.raises(ConfigError, match="can send past"):
        transport.check(agent())
    with pytest.raises(ConfigError, match="holds no httpx client"):
        transport.check(object())
