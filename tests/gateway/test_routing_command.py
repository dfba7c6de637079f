"""Reaching and choosing upstreams, against the real `deltawire serve`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from deltawire.gateway import ConfigError, Upstream, load_config
from tests.support import ROOT
from tests.support.harness import (
    Command,
    ask,
    gateway,
    http,
    model,
    result_of,
    says,
    up_to,
    wait_for,
)
from tests.support.loopback import Loopback, Reply, json_reply

PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
HOOKS = """
import asyncio, itertools, pathlib, time

numbers, here = itertools.count(1), pathlib.Path(__file__).parent

async def rotating():
    await asyncio.sleep(0)
    return f"rotating-token-{next(numbers)}", time.time() + 3600

def slow():
    (here / "entered").touch()
    while not (here / "released").exists():
        time.sleep(0.005)
    return "slow-token"

def broken():
    raise OSError("hook-secret")
"""
ROUTES = """
first_output_timeout = 20

[[routes]]
model = "azure"
upstreams = [{ url = "URL/azure", protocol = "chat", key_env = "KEY", key_header = "api-key", \
headers = { x-team = "a" }, headers_env = { x-org = "ORG" } }]

[[routes]]
model = "hook*"
upstreams = [{ url = "URL/hook", protocol = "messages", key_hook = "hooks:rotating", \
key_scheme = "Bearer" }]

[[routes]]
model = "slow"
upstreams = [{ url = "URL/slow", protocol = "chat", key_hook = "hooks:slow" }]

[[routes]]
model = "broken"
upstreams = [
  { url = "URL/never", protocol = "chat", key_hook = "hooks:broken", name = "broken" },
  { url = "URL/spare", protocol = "chat", name = "spare" },
]

[[routes]]
model = "busy"
upstreams = [
  { url = "URL/busy", protocol = "chat", name = "busy" },
  { url = "URL/spare", protocol = "chat", name = "spare" },
]

[[routes]]
model = "silent"
upstreams = [
  { url = "URL/silent", protocol = "responses", first_output_timeout = 0.1 },
  { url = "URL/spare", protocol = "chat", name = "spare" },
]

[[routes]]
model = "equal"
upstreams = [
  { url = "URL/a", protocol = "chat", name = "a", weight = 1 },
  { url = "URL/b", protocol = "chat", name = "b", weight = 1 },
  { url = "URL/spare", protocol = "chat", name = "spare" },
]
"""


def answer(request):
    place = request.path.split("/")[1]
    if request.method == "GET":
        return json_reply({"data": [{"id": "hook-1"}]})
    if place == "busy":
        headers = {"retry-after": "60", "x-request-id": "req_42"}
        return json_reply({"error": {"message": "no", "code": "rate_limit_exceeded"}}, 429, headers)
    if place == "silent":
        return Reply(up_to(says("responses", "word"), "word")[0][:-1], end="stall")
    if request.json["model"] == "hook-refused":
        return json_reply({"error": {"message": f"bad {request.headers['authorization']}"}}, 401)
    protocol = "messages" if place == "hook" else "chat"
    return model(protocol, says(protocol, "hi"))(request)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routing")
    with Loopback(answer) as server:
        (folder / "hooks.py").write_text(HOOKS)
        (folder / "routes.toml").write_text(ROUTES.replace("URL", server.url))
        with Command(folder, "--config", folder / "routes.toml", KEY="k", ORG="org") as command:
            command.folder = folder
            command.seen = lambda place: [
                request.headers for request in server.requests if f"/{place}/" in request.path
            ]
            yield command


def passed_over(served, route):
    found = wait_for(lambda: [record for record in served.records if record.get("route") == route])
    return found[0]["passed_over"][0]


def test_the_key_the_headers_and_the_trace_arrive(served):
    ask(served.url, "messages", {"traceparent": PARENT, "tracestate": "a=1"}, model="azure")
    (headers,) = served.seen("azure")
    names = ("api-key", "authorization", "x-team", "x-org", "traceparent", "tracestate")
    assert [headers[name] for name in names] == ["k", None, "a", "org", PARENT, "a=1"]


def test_a_token_is_kept_until_it_is_refused(served):
    for _ in range(2):
        assert ask(served.url, "chat", model="hook").is_success
    assert "hook-1" in http().get(f"{served.url}/v1/models").text
    refused = ask(served.url, "chat", model="hook-refused")
    assert (refused.status_code, refused.json()["error"]["message"]) == (401, "bad Bearer [key]")
    sent = [(headers["authorization"], headers["x-api-key"]) for headers in served.seen("hook")]
    assert sent == [(f"Bearer rotating-token-{number}", None) for number in "11112"]


def test_a_slow_hook_holds_up_no_other_request(served):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ask, served.url, "chat", model="slow")
        wait_for((served.folder / "entered").exists)
        assert ask(served.url, "chat", model="equal").is_success
        (served.folder / "released").touch()
        assert waiting.result().is_success


def test_a_hook_that_raises_falls_back(served):
    assert ask(served.url, "chat", model="broken").headers["x-deltawire-upstream"] == "spare"
    assert passed_over(served, "broken")["error_code"] == "token_unavailable"
    assert "it raised OSError" in served.errors
    assert "hook-secret" not in f"{served.errors}{served.records}"
    assert served.seen("never") == []


def test_a_busy_upstream_is_asked_once_and_the_log_says_why(served):
    responses = [ask(served.url, "chat", model="busy") for _ in range(10)]
    assert {response.headers["x-deltawire-upstream"] for response in responses} == {"spare"}
    assert len(served.seen("busy")) == 1
    entry = passed_over(served, "busy")
    assert (entry["error_code"], entry["request_id"]) == ("rate_limit_exceeded", "req_42")


def test_a_silent_upstream_is_left(served):
    response = ask(served.url, "responses", model="silent")
    assert result_of(response, "responses").text == "hi"
    assert response.text.count("event: response.created") == 1
    assert passed_over(served, "silent")["error_code"] == "first_output_timeout"


def test_conversations_spread_and_each_stays_put(served):
    def upstream(*texts):
        roles = ("user", "assistant", "user")
        messages = [{"role": role, "content": t} for role, t in zip(roles, texts, strict=False)]
        response = ask(served.url, "chat", model="equal", messages=messages)
        return response.headers["x-deltawire-upstream"]

    chosen = [upstream(f"task {number}") for number in range(24)]
    assert set(chosen) == {"a", "b"}
    assert [upstream(f"task {number}", "hi", "go on") for number in range(24)] == chosen


@pytest.mark.parametrize("size", [1, 300_000])
def test_a_stuck_hook_and_a_silent_upstream_both_give_way(both_ways, size):
    with Loopback(answer) as server:
        stuck = Upstream(f"{server.url}/never", "chat", key_hook=lambda: asyncio.sleep(60))
        silent = Upstream(f"{server.url}/silent", "responses", key_hook=lambda: "t")
        spare = Upstream(f"{server.url}/spare", "chat", key_hook=lambda: "t", name="spare")
        with gateway(stuck, silent, spare, connect_timeout=0.2, first_output_timeout=0.2) as url:
            response = ask(url, "messages", text="x" * size)
    assert result_of(response, "messages").text == "hi"
    assert [request.path.split("/")[1] for request in server.requests] == ["silent", "spare"]


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ('key_hook = "sk-pasted"', "key_hook: expected module:function"),
        ('key_hook = "absent:f"', r"key_hook: cannot import absent:f \(ModuleNotFoundError"),
        ('key_hook = "os:sep"', "key_hook: expected a function"),
        ('headers = { Host = "a" }', "headers.host: the gateway sets"),
        ("weight = 0", "weight: expected a positive number"),
    ],
)
def test_a_mistake_in_the_file_names_its_key(tmp_path, monkeypatch, setting, problem):
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is put back
    upstream = f'{{ url = "http://host.test", protocol = "chat", {setting} }}'
    (tmp_path / "a.toml").write_text(f'routes = [{{ model = "*", upstreams = [{upstream}] }}]')
    with pytest.raises(ConfigError, match=r"routes\[0\].upstreams\[0\]." + problem):
        load_config(tmp_path / "a.toml")


def test_the_manuals_file_loads(tmp_path, monkeypatch):
    text = (ROOT / "docs" / "gateway.md").read_text().split("```toml")[1].split("```")[0]
    for variable in ("AZURE_OPENAI_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(variable, "k")
    (tmp_path / "a.toml").write_text(text)
    azure = load_config(tmp_path / "a.toml").routes[0].upstreams[0].post(b"", True)
    assert azure.url == "https://team.openai.azure.com/openai/v1/responses"
    assert azure.headers["api-key"] == "k"
