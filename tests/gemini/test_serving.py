"""google-genai as the client, and a strict mock of Google as the upstream."""

import asyncio
import json
import re
from contextlib import suppress

import httpx
import pytest
from google import genai
from google.genai import errors

import deltawire
from deltawire import Redact, Transport, Upstream
from deltawire.requests import Media
from deltawire.tools import Toolbox, ToolLoop
from tests.support import PROTOCOLS, frames, harness, translate
from tests.support import gemini as g
from tests.support.gemini import ALL_PROTOCOLS, SIGNATURE, STREAM_PATH, call, chunk, stream
from tests.support.harness import gateway, http
from tests.support.loopback import Loopback, Reply, json_reply
from tests.support.samples import SAMPLES, wire
from tests.support.servers.google_rules import objections

MODEL = "gemini-3.5-flash"
SAYS = stream(chunk("It is "), chunk("noon", finish="STOP"))
CALLS = stream(chunk(call("now", signature=SIGNATURE)), chunk("", finish="STOP"))


def google(body):
    """A reply that checks the request, and gives this stream in the form that it asks for."""

    def reply(request):
        model, method = re.fullmatch(r"/v1\w*/models/(.+):(\w+).*", request.path).groups()
        if found := objections(request.json, model):
            error = {"code": 400, "message": found[0], "status": "INVALID_ARGUMENT"}
            return json_reply({"error": error}, 400)
        if method == "streamGenerateContent":
            return Reply(frames(body))
        return json_reply(deltawire.translate_response(body, "gemini", "gemini").body)

    return reply


def script(protocol):
    """An upstream that calls `now` with signed reasoning, and then answers."""
    if protocol == "gemini":
        return google(CALLS), google(SAYS)
    calling = harness.calls(protocol, "now", {}, signature=SIGNATURE)
    return [harness.model(protocol, s) for s in (calling, harness.says(protocol, "It is noon"))]


def now() -> str:
    """Tell the time."""
    return "noon"


@pytest.mark.parametrize("source", ALL_PROTOCOLS)
def test_the_sdk_reads_what_is_written_and_raises_on_every_cut(source):
    body = wire(SAMPLES[f"{source}/streamed"])
    bodies = [translate(source, "gemini", frames(body)[:n], issuer="a") for n in range(99)]
    shown = iter([each for each, _ in bodies])
    client = g.sdk(
        transport=httpx.MockTransport(lambda _: httpx.Response(200, content=next(shown)))
    )
    for _, translator in bodies[: len(frames(body)) + 1]:
        chunks = client.models.generate_content_stream(model="m", contents="hi")
        if translator.error:
            with pytest.raises(errors.ServerError):
                for each in chunks:
                    assert not each.function_calls
            continue
        parts = [part for each in chunks for part in each.parts]
        assert "".join(p.text or "" for p in parts if not p.thought) == translator.result.text
        assert [p.function_call.args for p in parts if p.function_call] == [
            {"input": c.arguments} if c.free_form else c.arguments
            for c in translator.result.tool_calls
        ]
    assert not translator.error


def test_a_heartbeat_does_not_make_the_sdks_chat_forget_the_turn():
    translator = deltawire.Translator("chat", "gemini")
    body = translator.heartbeat() + translator.feed(harness.says("chat", "Hi"))
    client = g.sdk_on(body)
    chat = client.chats.create(model="m")
    assert "".join(each.text for each in chat.send_message_stream("hi")) == "Hi"
    assert chat.get_history(curated=True)
    assert deltawire.collect(body, "gemini").id == "c1"


@pytest.mark.parametrize("upstream", ALL_PROTOCOLS)
@pytest.mark.parametrize("way", ["gateway", "transport"])
def test_the_sdk_runs_its_own_tool_loop_on_any_upstream(upstream, way):
    with (
        Loopback(*script(upstream), *script(upstream)) as server,
        gateway((server, upstream)) as url,
    ):
        transport = Transport(Upstream(server.url, upstream))
        client = g.sdk(url) if way == "gateway" else g.sdk(server.url, transport=transport)
        chats = [client.chats.create(model=MODEL, config={"tools": [now]}) for _ in range(2)]
        assert chats[0].send_message("Time?").text == "It is noon"
        streamed = [part for each in chats[1].send_message_stream("Time?") for part in each.parts]
    assert "".join(part.text or "" for part in streamed if not part.thought) == "It is noon"
    for request in server.requests[1::2]:
        assert SIGNATURE[:-2].encode() in request.body and b"noon" in request.body
        assert "x-goog-api-key" not in request.headers


@pytest.mark.parametrize("client", PROTOCOLS)
def test_google_serves_any_client(client):
    with Loopback(google(SAYS)) as server:
        upstream = Upstream(server.url, "gemini", model=MODEL, api_key="k")
        with gateway(upstream) as url:
            for is_streamed in (True, False):
                response = harness.ask(url, client, stream=is_streamed)
                assert harness.result_of(response, client).text == "It is noon"
    assert [(r.path.partition(":")[2], r.headers["x-goog-api-key"]) for r in server.requests] == [
        ("streamGenerateContent?alt=sse", "k"),
        ("generateContent", "k"),
    ]


HELD = [chunk("Hi"), chunk(call("rm")), chunk("and"), chunk(call("rm", {"a": 1}))]


@pytest.mark.parametrize(
    ("ending", "last"),
    [
        (b"", b'{"error"'),
        (stream(chunk(call("rm"), finish="UNEXPECTED_TOOL_CALL")), b'{"error"'),
        (stream(chunk(finish="STOP"), {"error": {"code": 503, "message": "busy"}}), b'{"error"'),
        (stream(chunk(finish="SAFETY")), b"SAFETY"),
        (stream(chunk(finish="STOP", usage={"candidatesTokenCount": 50})), b"MAX_TOKENS"),
    ],
    ids=["cut", "failed", "error", "filtered", "at the limit"],
)
def test_an_untouched_stream_shows_calls_only_if_the_turn_stands(ending, last):
    whole = stream(*HELD, chunk(finish="STOP"))
    request = g.question(generationConfig={"maxOutputTokens": 50})
    replies = [Reply(frames(body)) for body in (stream(*HELD) + ending, whole)]
    with Loopback(*replies) as server, gateway((server, "gemini")) as url:
        broken, sound = (http().post(url + STREAM_PATH, json=request).content for _ in replies)
    assert broken.startswith(stream(HELD[0])) and b"functionCall" not in broken
    assert last in frames(broken)[-1] and b'data: {"error' not in broken
    assert sound == whole


def test_a_call_stays_held_however_much_follows_it():
    image = chunk({"inlineData": {"mimeType": "image/png", "data": "A" * (3 << 20)}})
    cut = Reply(frames(stream(*HELD, image, image, image, chunk("more"))))
    with Loopback(cut) as server, gateway((server, "gemini")) as url:
        shown = http().post(url + STREAM_PATH, json=g.question()).content
    assert b"functionCall" not in shown and frames(shown)[-1].startswith(b'{"error"')


def test_an_array_in_place_of_events_reaches_the_client_as_events():
    body = g.array(*HELD, chunk(finish="STOP"))
    replies = [Reply([body[:-9], end]) for end in (body[-9:], b" ")]
    with Loopback(*replies) as server, gateway((server, "gemini")) as url:
        whole, cut = (http().post(url + STREAM_PATH, json=g.question()).content for _ in replies)
    assert whole.startswith(b"data: ") and len(deltawire.collect(whole, "gemini").tool_calls) == 2
    assert list(json.loads(cut)) == ["error"]


@pytest.mark.parametrize("way", ["gateway", "transport", "guard"])
@pytest.mark.parametrize("upstream", ["gemini", "chat"])
def test_a_stream_without_alt_sse_is_an_array_that_only_a_whole_reply_closes(way, upstream):
    whole = stream(*HELD, chunk(finish="STOP"))
    if way == "guard":
        bodies = [g.array(*HELD, chunk(finish="STOP"))], [g.array(*HELD)[:-1]]
    else:
        whole = whole if upstream == "gemini" else translate("gemini", "chat", [whole])[0]
        bodies = frames(whole), frames(whole)[:3]
    path = STREAM_PATH.replace("alt=sse", "$alt=json;enum-encoding=int")
    with Loopback(*map(Reply, bodies)) as server, gateway((server, upstream)) as url:
        transport = Transport() if way == "guard" else Transport(Upstream(server.url, upstream))
        client = http() if way == "gateway" else httpx.Client(transport=transport)
        base = url if way == "gateway" else server.url
        sound = client.post(base + path, json=g.question())
        cut = b""
        with suppress(httpx.ReadError), client.stream("POST", base + path, json=g.question()) as r:
            for piece in r.iter_bytes():
                cut += piece
    result = deltawire.collect(sound.content, "gemini")
    assert (result.text, len(result.tool_calls)) == ("Hiand", 2)
    assert sound.json()[-1]["candidates"][0]["finishReason"] == "STOP"
    assert way == "guard" or sound.headers["content-type"] == "application/json"
    assert "error" in json.loads(cut + b"]")[-1] and b"functionCall" not in cut


def test_the_gateway_sends_a_streams_error_in_a_write_of_its_own():
    failing = Reply(stream(chunk("Hi"), {"error": {"code": 503, "message": "busy"}}))
    with Loopback(failing) as server, gateway((server, "gemini")) as url:
        request = http().build_request("POST", url + STREAM_PATH, json=g.question())
        pieces = list(http().send(request, stream=True).iter_raw())
    assert pieces[0] == stream(chunk("Hi"))
    assert pieces[1].startswith(b'{"error"')


def test_a_guard_makes_the_sdk_raise_for_a_cut_and_filters_its_reply():
    with Loopback(Reply(stream(*HELD)), Reply(SAYS)) as server:
        client = g.sdk(server.url, transport=Transport())
        with pytest.raises((errors.APIError, httpx.ReadError)):
            for each in client.models.generate_content_stream(model="m", contents="hi"):
                assert not each.function_calls
        client = g.sdk(server.url, transport=Transport(filters=[Redact("is noon", "[x]")]))
        chunks = client.models.generate_content_stream(model="m", contents="hi")
        assert "".join(each.text for each in chunks) == "It [x]"
    assert server.requests[0].headers["x-goog-api-key"] == "key"


@pytest.mark.parametrize("model", ["tunedModels/t", "projects/p/locations/l/endpoints/7"])
def test_a_guard_watches_and_filters_a_tuned_model(model):
    url = f"http://sdk.test/v1beta/{model}:streamGenerateContent?alt=sse"

    def shown(body, *filters):
        server = httpx.MockTransport(lambda _: httpx.Response(200, content=body))
        client = httpx.Client(transport=Transport(filters=filters, transport=server))
        return client.post(url, json=g.question()).content

    with pytest.raises(httpx.ReadError):
        shown(stream(chunk("It is ")))
    assert deltawire.collect(shown(SAYS, Redact("is noon", "[x]"))).text == "It [x]"


def test_with_filters_the_sdk_cannot_download_the_results_of_a_batch():
    server = httpx.MockTransport(lambda _: pytest.fail("the request has left"))
    client = g.sdk(transport=Transport(filters=[Redact("noon", "[x]")], transport=server))
    with pytest.raises(errors.ClientError, match="no filter would see"):
        client.files.download(file="files/results")


def test_the_sdk_lists_models_counts_tokens_and_reads_errors():
    key = "a-client-key-of-some-length"
    limited = json_reply({"error": {"message": "slow down"}}, 429, {"retry-after": "48"})
    replies = (
        json_reply({"models": [{"name": "models/m"}]}),
        json_reply({"totalTokens": 3}),
        limited,
    )
    with Loopback(*replies) as server:
        with gateway((server, "gemini"), client_keys=[key]) as url:
            client, stranger = g.sdk(url, key), g.sdk(url, "wrong")
            assert [model.name for model in client.models.list()] == ["models/m"]
            assert client.models.count_tokens(model="m", contents="hi").total_tokens == 3
            with pytest.raises(errors.ClientError) as refusal:
                stranger.models.generate_content(model="m", contents="hi")
            unknown = http().post(f"{url}/v1beta/models/m:predict?key={key}", json=g.question())
        with gateway((server, "chat")) as url:
            error = http().post(url + STREAM_PATH, json=g.question()).json()["error"]
    assert (refusal.value.status, unknown.status_code) == ("UNAUTHENTICATED", 404)
    assert "alt=sse" in unknown.json()["error"]["message"]
    assert (error["status"], error["details"][-1]["retryDelay"]) == ("RESOURCE_EXHAUSTED", "48s")


@pytest.mark.parametrize("model", ["gemini-2.5-flash", MODEL])
def test_the_tool_loop_returns_signatures_and_media_and_lifts_a_forced_choice(model):
    box, image = Toolbox(), Media("image", data="iVBORw0KGgo=", media_type="image/png")
    box.add(lambda: ["noon", image], {"type": "object"}, name="now", read_only=True)
    request = g.question(
        model=model,
        tools={"function_declarations": [{"name": "now"}, {"name": "other"}]},
        tool_config={"function_calling_config": {"mode": "ANY"}},
    )
    failed = stream(chunk(call("now"), finish="MALFORMED_FUNCTION_CALL"))
    with Loopback(google(failed), google(CALLS), google(SAYS)) as server:
        loop = ToolLoop(box, "gemini", server.url, api_key="k", max_retry_wait=0.01)
        transcript = loop.run(request, scope="s")
    assert (transcript.text, len(transcript.outcomes)) == ("It is noon", 1)
    last = server.requests[-1].json
    assert last["contents"][1]["parts"][0]["thoughtSignature"] == SIGNATURE
    assert image.data in json.dumps(last["contents"][2:]) and "AUTO" in json.dumps(
        last["toolConfig"]
    )


def test_the_async_sdk_goes_through_a_transport():
    async def ask(client):
        chunks = await client.aio.models.generate_content_stream(model="m", contents="hi")
        return "".join([each.text async for each in chunks])

    with Loopback(harness.model("chat", harness.says("chat", "H", "i"))) as server:
        http = httpx.AsyncClient(transport=Transport(Upstream(server.url, "chat")))
        options = {"base_url": server.url, "httpx_async_client": http}
        assert asyncio.run(ask(genai.Client(api_key="k", http_options=options))) == "Hi"


@pytest.mark.parametrize(
    ("message", "left"),
    [
        ("Penalty is not enabled for this model", "maxOutputTokens"),
        ("Unknown name \"presencePenalty\" at 'generation_config': Cannot find field.", "seed"),
    ],
)
def test_a_setting_that_a_model_rejects_is_given_up(message, left):
    def picky(request):
        error = {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}
        return json_reply(error, 400) if b"Penalty" in request.body else Reply(SAYS)

    with Loopback(picky) as server, gateway((server, "gemini")) as url:
        response = harness.ask(url, "chat", presence_penalty=0.5, seed=1, max_tokens=99)
    assert harness.result_of(response, "chat").text == "It is noon"
    assert left in server.requests[-1].json["generationConfig"]
