"""Every public value can be copied and pickled, and no public repr is long or shows a secret.

The classes are those that the public packages export. Their samples are all the objects that can be
reached from those made below. A new class fails until it has a sample or is listed in `WORKING`.
"""

import copy
import dataclasses
import inspect
import json
import pickle
import re
import threading
from contextlib import closing
from enum import Enum

import httpx
import pytest

import deltawire as dw
from deltawire import gateway, probe, requests, stores, testing, tools
from scripts.reference.api import public_modules
from tests.support import decode
from tests.support.agent_turns import agent_turns
from tests.support.gemini import ALL_PROTOCOLS

KEY = "hunter2-hunter2"
PROMPT = "confidential " * 300
OUTPUT = "word " * 1000
MAX_REPR_LENGTH = 800
URL = f"https://user:{KEY}@model.test/{KEY}/v1?key={KEY}"

EXPORTS = [getattr(module, name) for module in public_modules() for name in module.__all__]
CLASSES = {each for each in EXPORTS if inspect.isclass(each) and not issubclass(each, Enum)}
# These hold a stream in progress, a connection or a lock, or are only there to be subclassed.
WORKING = {
    *(dw.Decoder, dw.Translator, dw.Tokenizer, dw.PartialJSON, dw.ToolArgumentAssembler),
    *(dw.ChatEncoder, dw.ResponsesEncoder, dw.MessagesEncoder, dw.GeminiEncoder),
    *(dw.Stream, dw.AsyncStream, dw.Transport, dw.Filter, dw.Rewriter),
    *(tools.Toolbox, tools.ToolLoop, tools.Ledger, testing.ScriptedModel, gateway.Gateway),
    *(stores.Store, stores.SQLiteStore, stores.RedisStore, requests.ConversionCache),
    tools.Conversation,
}
VALUES = sorted(CLASSES - WORKING, key=lambda kind: kind.__name__)
DUPLICATORS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "replace": lambda v: dataclasses.replace(v) if dataclasses.is_dataclass(v) else copy.copy(v),
}
each_way = pytest.mark.parametrize("duplicate", DUPLICATORS.values(), ids=DUPLICATORS)
QUESTION = {"model": "m", "messages": [{"role": "user", "content": PROMPT}]}


def token():
    return KEY


def is_harmless(call):
    return call.name != "wipe"


def read_file(path: str) -> str:
    """Read a file."""
    return PROMPT


def config():
    upstreams = [dw.Upstream(f"http://model.test/?key={KEY}", "chat", api_key=KEY)]
    return gateway.Config(
        [gateway.Route(f"model-{number}*", upstreams) for number in range(50)],
        client_keys={"ci": KEY},
        allowances={"ci": gateway.Allowance(models=["model-1*"], requests_per_minute=5)},
        store=f"redis://:{KEY}@redis.test",
        proxy=f"http://user:{KEY}@proxy.test",
        limits=dw.Limits(max_parts=9),
        filters=[dw.Redact(KEY, "[key]"), dw.CheckCalls(is_harmless)],
    )


def settings():
    yield config()
    yield dw.Profile(images=False, extra_fields={"api_key": KEY})
    yield probe.Target(URL, "chat", "m", KEY, extra={"user": PROMPT}, headers={"x-key": KEY})
    for protocol in ALL_PROTOCOLS:
        yield dw.Upstream(URL, protocol, key_hook=token, headers={"x-key": KEY}, profile="vllm")
    yield testing.Turn(OUTPUT, calls=[("f", {})], fault=testing.Cut(5))
    yield from (testing.Disconnect(), testing.HttpError(429, retry_after=1))


def replies():
    turn = testing.Turn(OUTPUT, reasoning=OUTPUT, calls=[("f", {"text": OUTPUT})])
    quoting = dataclasses.replace(turn, fault=testing.HttpError(400, PROMPT))
    for protocol in ALL_PROTOCOLS:
        for body in (testing.encode_turn(each, protocol) for each in (turn, quoting)):
            events, result = decode(protocol, body, fields=True)
            yield list({type(event): event for event in events}.values())
            yield dw.summarize(result, endpoint=URL.replace(f"/{KEY}/", "/"))
            yield dw.write_response(result, protocol, request=QUESTION)
    yield dw.Tokenizer().feed(f"data: {OUTPUT}\n\n".encode())
    yield [kind(0, OUTPUT) for kind in (dw.RefusalDelta, dw.TranscriptDelta, dw.NativeDelta)]
    yield dw.AudioDelta(0, OUTPUT.encode()), dw.AnnotationAdded(0, {"title": OUTPUT})
    yield dw.LogprobsAdded(0, [{"token": "a"}] * 999), dw.NativeEvent(None, "x", {"data": OUTPUT})


def conversions():
    # The history calls a tool that the request does not define.
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    answered = [{"role": "assistant", "tool_calls": [call]}]
    answered.append({"role": "tool", "tool_call_id": "c", "content": PROMPT})
    body = QUESTION | {"messages": QUESTION["messages"] + answered, "seed": 1}
    yield [dw.convert_request(body, "chat", target) for target in ALL_PROTOCOLS]
    yield requests.held_state(body, "chat"), cached_conversion()
    media = requests.Media("image", f"https://files.test/?key={KEY}", PROMPT, filename=PROMPT)
    items = [
        *(requests.Instruction(PROMPT), requests.Message("user", [PROMPT, media])),
        *(requests.Reasoning(PROMPT), requests.Call("c", "f", {"text": PROMPT})),
        requests.CallResult("c", PROMPT),
    ]
    schema = {"description": PROMPT}
    offered, choice = [requests.Tool("f", PROMPT, schema)], requests.ToolChoice("auto")
    output = requests.OutputFormat(schema, "answer", PROMPT)
    yield requests.Request("m", items, offered, choice, output=output, hints={"user": PROMPT})


def cached_conversion():
    cache, turns = requests.ConversionCache(), agent_turns("messages", 100_000)
    last = [dw.convert_request(next(turns), "messages", "chat", cache=cache) for _ in range(4)][-1]
    assert type(last) is not dw.Conversion
    return last


def runs():
    calling = testing.Turn(calls=[("read_file", {"path": "a"})])
    model = testing.ScriptedModel(testing.HttpError(500, PROMPT, retry_after=0), calling, OUTPUT)
    box, client = tools.Toolbox(), httpx.Client(transport=model)
    box.add(read_file, read_only=True)
    loop = tools.ToolLoop(box, "chat", URL, api_key=KEY, client=client, max_retry_wait=0.001)
    with loop.stream(QUESTION, scope="s") as stream:
        *events, transcript = stream
    yield [event for event in events if not isinstance(event, dw.Event)], model.requests
    yield tools.LoopStopped(tools.Halt.MAX_TURNS, "it took too many turns", transcript)
    yield tools.Entry("k", "s", "chat", "c", "f", "d", 0.0, None, message=PROMPT, result=PROMPT)
    summaries = (dw.summarize(transcript.result),) * 50
    finding = probe.Finding(probe.Verdict.PASS, "It answered.", requests=summaries)
    yield probe.Report("http://model.test", "chat", "m", {"text": finding}, summaries)
    failed = transcript.results[0]
    yield dw.StreamFailed(failed), dw.StreamDisconnected(failed), tools.TurnIncomplete(failed)
    yield dw.InvalidAnswer("not_json", "is not JSON", transcript.result)


def errors():
    yield dw.ConfigError("url", "missing"), dw.LimitExceeded("max_parts", 1)
    yield dw.MalformedRequest("model", "a string", "null"), probe.EndpointError("key", "refused")
    yield dw.Unsupported("chat", [dw.Loss("tools[0]", "hosted_tool")], False)
    # The rest take only a message.
    plain = (kind for kind in VALUES if issubclass(kind, BaseException))
    yield [kind("a message") for kind in plain if not inspect.isfunction(kind.__init__)]


def state_of(value):
    """Return the attributes of a record or an exception."""
    if isinstance(value, BaseException):
        return {"args": value.args, **vars(value)}
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: getattr(value, field.name) for field in fields}


def reachable(value):
    if isinstance(value, list | tuple | dict):
        members = value.values() if isinstance(value, dict) else value
    else:
        members = state_of(value).values()
    yield value
    for member in members:
        yield from reachable(member)


@pytest.fixture(scope="module")
def samples():
    roots = [*settings(), *replies(), *conversions(), *runs(), *errors()]
    return {id(each): each for each in reachable(roots) if isinstance(each, (*VALUES,))}.values()


def samples_of(kind, samples):
    found = [sample for sample in samples if isinstance(sample, kind)]
    assert found, f"make a sample of {kind.__name__}, or list it in WORKING"
    return found


@pytest.mark.parametrize("kind", VALUES)
def test_each_copy_equals_its_original(kind, samples):
    for sample in samples_of(kind, samples):
        for way, duplicate in DUPLICATORS.items():
            twin = duplicate(sample)
            assert twin.__class__ is sample.__class__, way
            if isinstance(sample, BaseException):
                assert (state_of(twin), str(twin)) == (state_of(sample), str(sample)), way
            else:
                assert twin == sample, way


@pytest.mark.parametrize("kind", VALUES)
def test_each_repr_is_short_and_discreet(kind, samples):
    for text in map(repr, samples_of(kind, samples)):
        assert len(text) <= MAX_REPR_LENGTH, text
        assert not re.search("hunter2|confidential", text), text


def test_a_working_object_shows_nothing_that_it_holds(tmp_path):
    own = {kind for kind in WORKING if kind.__repr__ is not object.__repr__}
    assert own == {testing.ScriptedModel, tools.Conversation}
    with closing(stores.SQLiteStore(tmp_path / "chats.db")) as store:
        assert repr(tools.Conversation(store, "a")) == "Conversation(key='a', ttl=None)"
    assert repr(testing.ScriptedModel(PROMPT)) == "<ScriptedModel: 0 requests, 1 steps remaining>"


def test_a_repr_says_what_was_set():
    upstream = dw.Upstream(URL, "chat", model="m", api_key=KEY, profile="vllm")
    shown = "Upstream(host='model.test', protocol='chat', model='m', profile='vllm')"
    assert repr(upstream) == shown
    assert repr(dw.Profile(images=False)) == "Profile(images=False)"
    assert repr(requests.Message("user", "Hi")) == "Message(role='user', content=<2 characters>)"
    assert repr(dw.TextDelta(0, "Hi")) == "TextDelta(index=0, text='Hi', choice=0)"


@each_way
@pytest.mark.parametrize("profile", [None, "ollama", {"protocols": {"chat": {"images": False}}}])
@pytest.mark.parametrize("protocol", ALL_PROTOCOLS)
def test_a_copied_upstream_sends_the_same_requests(duplicate, protocol, profile):
    def behaviour(upstream):
        sent = upstream.post(b"{}", True, model="m"), upstream.secrets.redact(KEY)
        profiles = upstream.has_profile, upstream.speaking("chat").profile, upstream.stand_in
        return sent, profiles, upstream.issuer, upstream.identity

    upstream = dw.Upstream("http://model.test", protocol, api_key=KEY, profile=profile)
    assert behaviour(duplicate(duplicate(upstream))) == behaviour(upstream)


def test_a_replaced_upstream_gets_the_profile_of_its_new_place():
    first = dw.Upstream("https://api.deepseek.com", "chat")
    moved = dataclasses.replace(first, url="https://api.groq.com")
    assert moved == dw.Upstream("https://api.groq.com", "chat") and moved.profile != first.profile
    assert not moved.has_profile and dataclasses.replace(first, profile="groq").has_profile


def test_a_pickle_holds_no_key_from_the_environment_or_a_hook(monkeypatch):
    monkeypatch.setenv("MODEL_KEY", KEY)
    hooked = dw.Upstream("http://model.test", "chat", key_hook=token)
    hooked.tokens.take((KEY, 2e9), 0)
    data = pickle.dumps([dw.Upstream("http://model.test", "chat", key_env="MODEL_KEY"), hooked])
    assert KEY.encode() not in data
    assert KEY in pickle.loads(data)[0].post(b"{}", False).headers["authorization"]


def test_a_deep_copy_shares_the_key_hook():
    class Credential:
        def __init__(self):
            self.lock = threading.Lock()

        def token(self):
            return KEY

    hook = Credential().token
    for value in (
        dw.Upstream(URL, "chat", key_hook=hook),
        probe.Target(URL, "chat", "m", key_hook=hook),
    ):
        assert copy.deepcopy(value).key_hook is hook


@each_way
def test_a_copied_config_routes_and_filters(duplicate):
    twin = duplicate(config())
    assert twin.route_for("model-7").model == "model-7*" and twin.key_names == {KEY: "ci"}
    assert twin.allowances["ci"].allows("model-12") and not twin.allowances["ci"].allows("model-2")
    leak, wipe = testing.Turn(f"It is {KEY}."), testing.Turn(calls=[("wipe", {})])
    shown = dw.collect(testing.encode_turn(leak, "chat"), filters=twin.filters)
    assert shown.text == "It is [key]."
    assert dw.collect(testing.encode_turn(wipe, "chat"), filters=twin.filters).tool_calls == []


@each_way
def test_a_copied_conversion_and_reply_go_on_working(duplicate):
    conversion = cached_conversion()
    twin = duplicate(conversion)
    assert json.loads(twin.content) == json.loads(conversion.content)
    reply = twin.response(testing.encode_turn(testing.Turn("Hi"), "chat"))
    assert (duplicate(reply).content, duplicate(reply).losses) == (reply.content, reply.losses)
    assert reply.result.text == "Hi" and reply.losses


def test_filters_with_other_settings_or_a_state_of_their_own_differ():
    class Counting(dw.Redact):
        pass

    assert dw.Redact("a", "b") != dw.Redact("a", "c") and Counting("a", "b") != Counting("a", "b")
    assert len({dw.Redact("a", "b"), dw.Redact("a", "b"), dw.CheckCalls(is_harmless)}) == 2
