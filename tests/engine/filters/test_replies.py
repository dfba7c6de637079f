"""What each client gets of a filtered reply."""

import asyncio
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

import deltawire
from deltawire import CheckCalls, Filter, Redact, Rewriter, StopReason, Translator
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.steps import Phase, Save
from tests.engine.filters.patterns import PATTERNS, cut
from tests.engine.filters.shown import outputs
from tests.support import (
    PROTOCOLS,
    block,
    chat,
    chunk,
    decode,
    fragment,
    frames,
    item,
    messages,
    responses,
    sdks,
    spelled_out,
    sse,
    text_block,
    thinking_block,
    tool_block,
    translate,
)
from tests.support.driver import begin, reply, sent, upstreams

EMAIL = Redact(r"[\w.]+@[\w.]+\w", "[email]")
NO_RM = CheckCalls(lambda call: call.name != "wipe")
PIECES = ["Write", " to", " ada", "@exa", "mple.", "com", " now"]
each_pair = pytest.mark.parametrize(("source", "target"), list(product(PROTOCOLS, repeat=2)))
each_target = pytest.mark.parametrize("target", PROTOCOLS)


def saying(source, pieces=PIECES, names=()):
    """A stream with this text, and then a call of each name."""
    calls = [
        fragment(f'{{"for":"{name}"}}', index, f"call_{name}", name)
        for index, name in enumerate(names)
    ]
    body = chat(*(chunk({"content": piece}) for piece in pieces), *calls)
    return translate("chat", source, frames(body))[0]


def codes(owner):
    return {loss.code for loss in owner.losses}


def assert_nowhere(secret, source, body, filters=(EMAIL,)):
    for output in outputs(source, body, filters):
        assert secret not in output


@each_pair
def test_sdks_read_the_redacted_text(source, target):
    output, translator = translate(source, target, frames(saying(source)), filters=[EMAIL])
    sdks.validate_events(target, output)
    assert sdks.read(target, output).text == translator.result.text == "Write to [email] now"
    assert b"exa" not in output
    assert "text_filtered" in codes(translator)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_adjacent_parts_are_one_text(pattern):
    rng = random.Random(pattern)
    filters = [Redact(pattern, r"<\g<0>>"), Redact("b>+c", "=")]
    for _ in range(12):
        text = "".join(rng.choices("aabbc @.\n", k=rng.randint(1, 16)))
        blocks = [text_block(n, *cut(part, rng)) for n, part in enumerate(cut(text, rng))]
        body = messages(*(event for events in blocks for event in events))
        wanted = re.sub("b>+c", "=", re.sub(pattern, r"<\g<0>>", text))
        target = rng.choice(PROTOCOLS)
        output = translate("messages", target, frames(body), filters=filters)[0]
        whole = deltawire.translate_response(body, "messages", target, filters=filters)
        assert decode(target, output)[1].text == decode(target, whole.content)[1].text == wanted


def test_held_text_stays_in_its_own_part():
    body = messages(*thinking_block(0, "one", "sig1"), *thinking_block(1, " ada@b.org", "sig2"))
    result = deltawire.collect(body, filters=[EMAIL])
    assert [(p.text, bool(p.opaque)) for p in result.parts] == [("one", True), (" [email]", False)]
    assert "opaque_state" in codes(result)
    assert_nowhere("sig2", "messages", body)


@each_target
def test_reasoning_amid_an_answer_does_not_split_it(target):
    deltas = [{"content": "ada@"}, {"reasoning_content": "hm"}, {"content": "b.org ok"}]
    output = translate("chat", target, frames(chat(*map(chunk, deltas))), filters=[EMAIL])[0]
    assert sdks.read(target, output).text == "[email] ok"


def test_choices_are_separate_texts():
    deltas = [
        chunk({"content": text}, choice=n % 2) for n, text in enumerate(["a@", "b", "cd", "e"])
    ]
    result = deltawire.collect(chat(*deltas, chunk(finish="stop", choice=1)), filters=[EMAIL])
    assert (result.text, result.choice(1).text) == ("[email]", "be")


@each_pair
def test_a_cut_shows_nothing_that_was_held(source, target):
    parts = frames(saying(source))
    for count in range(len(parts) - 2):
        output = translate(source, target, parts[:count], filters=[EMAIL])[0]
        assert not re.search(rb"\bada", output)
        assert decode(target, output)[1].state == "failed"
        with pytest.raises(deltawire.StreamDisconnected) as caught:
            deltawire.collect(parts[:count], source, filters=[EMAIL])
        assert not re.search(r"\bada", spelled_out(caught.value.result))


def token(text):
    return {"token": text, "logprob": -1.0, "bytes": list(text.encode()), "top_logprobs": []}


def with_logprobs(delta, *tokens):
    payload = chunk(delta)
    payload["choices"][0]["logprobs"] = {"content": [*map(token, tokens)]}
    return payload


SECRET = "zed@b.org"
DETAIL = {"type": "reasoning.text", "text": SECRET, "signature": "s", "index": 0}
LINK = {"type": "url_citation", "url_citation": {"title": SECRET, "url": "u"}}
SUMMARY = [{"type": "summary_text", "text": text} for text in ("Fine. ", SECRET + " ", "More.")]
THOUGHT = {"id": "rs_1", "type": "reasoning", "summary": SUMMARY, "encrypted_content": "e"}
SEARCH = {"id": "ws_1", "type": "web_search_call", "action": {"query": SECRET}}
CALL = {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}}
COPIES = {
    "logprobs": ("chat", chat(*(with_logprobs({"content": t}, t) for t in ("zed", "@b.org")))),
    "logprobs of a call": (
        "chat",
        chat(with_logprobs({"content": SECRET, "tool_calls": [CALL]}, "zed", "@b.org")),
    ),
    "refusal": ("chat", chat(chunk({"refusal": "zed@"}), chunk({"refusal": "b.org"}))),
    "details": ("chat", chat(chunk({"reasoning": SECRET, "reasoning_details": [DETAIL]}))),
    "annotation": ("chat", chat(chunk({"content": "See.", "annotations": [LINK]}))),
    "audio": ("chat", chat(chunk({"audio": {"id": "a", "transcript": SECRET, "data": "zedA"}}))),
    "fields": ("chat", chat(chunk({"content": SECRET, "raw": "zed"}, copy=SECRET))),
    "error": ("chat", sse({"error": {"message": SECRET, "failed_generation": SECRET}})),
    "unknown event": ("messages", messages({"type": "news", "text": "zed"})),
    "hosted input": (
        "messages",
        messages(*tool_block(0, "s", "find", '{"q":"zed', '@b.org"}', type="server_tool_use")),
    ),
    "opening block": ("messages", messages(*block(0, {"type": "thinking", "thinking": SECRET}))),
    "summary": ("responses", responses(*item(0, THOUGHT), output=[THOUGHT])),
    "hosted item": ("responses", responses(*item(0, SEARCH), output=[SEARCH])),
}


@pytest.mark.parametrize("name", COPIES)
def test_no_copy_is_left(name):
    source, body = COPIES[name]
    assert "zed" in "".join(outputs(source, body, ()))
    assert_nowhere("zed", source, body)
    assert not any("deltawire.v1." in output for output in outputs(source, body, [EMAIL]))


def test_a_quotation_without_the_patterns_context_goes_too():
    citation = {"type": "citations_delta", "citation": {"cited_text": "it is 93127"}}
    text = {"type": "text_delta", "text": "pin 93127."}
    body = messages(*block(0, {"type": "text", "text": ""}, citation, text))
    assert_nowhere("93127", "messages", body, [Redact(r"(?<=pin )\d+", "#")])


def test_logprobs_of_unchanged_text_stay():
    body = chat(*(with_logprobs({"content": text}, text) for text in ("Hi", " you")))
    for filters in ([EMAIL], [NO_RM]):
        output = translate("chat", "chat", frames(body), filters=filters)[0]
        assert decode("chat", output)[1].parts[0].logprobs == [token("Hi"), token(" you")]


@each_pair
def test_allowed_calls_keep_their_order(source, target):
    body = saying(source, ["Hi"], ["ls", "cat"])
    output = translate(source, target, frames(body), filters=[NO_RM])[0]
    sdks.validate_events(target, output)
    seen = sdks.read(target, output)
    assert seen.ending == "tool_calls"
    assert seen.calls == [(f"call_{name}", name, {"for": name}) for name in ("ls", "cat")]


@each_pair
@pytest.mark.parametrize("names", [["wipe", "backup"], ["backup", "wipe"]])
def test_a_refused_call_revokes_its_turn(source, target, names):
    body = saying(source, ["Hi"], names)
    for chunks in (frames(body), [body]):
        output, translator = translate(source, target, chunks, filters=[NO_RM])
        sdks.validate_events(target, output)
        assert b"backup" not in output
        assert decode(target, output)[1].stop_reason is StopReason.CONTENT_FILTER
        assert {"call_refused", "dropped_call"} <= codes(translator)
    for name in names:
        assert_nowhere(name, source, body, [NO_RM])


def test_parts_after_an_allowed_call_keep_their_place():
    blocks = [*tool_block(0, "a", "ls", "{}"), *text_block(1, "so ", "then")]
    body = messages(*blocks, *tool_block(2, "b", "cat", "{}"), stop="tool_use")
    for filters in ([NO_RM], [EMAIL, NO_RM]):
        output = translate("messages", "messages", frames(body), filters=filters)[0]
        assert [part.text for part in decode("messages", output)[1].parts] == [
            "{}",
            "so then",
            "{}",
        ]


def test_a_refusal_leaves_the_calls_of_another_choice():
    calls = [fragment("{}", 0, name, name) for name in ("ls", "wipe")]
    calls[1]["choices"][0]["index"] = 1
    result = deltawire.collect(chat(*calls, chunk(finish="stop", choice=1)), filters=[NO_RM])
    assert [call.name for call in result.tool_calls] == ["ls"]
    assert result.choice(1).stop_reason is StopReason.CONTENT_FILTER


def approval(name, arguments='{"all": true}'):
    fields = {"id": f"mcpr_{name}", "name": name, "server_label": "crm", "arguments": arguments}
    return {"type": "mcp_approval_request", **fields}


def asking(*items):
    return responses(*(e for at, done in enumerate(items) for e in item(at, done)), output=items)


def test_a_request_for_approval_is_judged_as_the_call_that_it_names():
    seen = []
    deltawire.collect(asking(approval("look")), filters=[CheckCalls(seen.append)])
    assert [(c.name, c.namespace, c.arguments) for c in seen] == [("look", "crm", {"all": True})]
    assert deltawire.collect(asking(approval("look")), filters=[NO_RM]).parts[0].native
    for other in (approval("wipe"), approval("broken", "{")):
        assert_nowhere("mcpr_", "responses", asking(approval("look"), other), [NO_RM])


@each_pair
@pytest.mark.parametrize("stop", ["length", "content_filter"])
def test_a_limit_discards_waiting_text_and_reports_it(source, target, stop):
    body = chat(chunk({"content": "Write to ada"}), finish=stop)
    body = translate("chat", source, frames(body))[0]
    output, translator = translate(source, target, frames(body), filters=[EMAIL])
    whole = deltawire.translate_response(body, source, target, filters=[EMAIL])
    for owner, written in ((translator, output), (whole, whole.content)):
        result = decode(target, written)[1]
        assert (result.text, result.stop_reason) == ("Write to ", stop)
        assert "text_filtered" in codes(owner)


@pytest.mark.parametrize(("later", "shown"), [([], "to "), (["So "], "to ada")])
def test_only_a_later_part_with_content_proves_a_text_whole(later, shown):
    blocks = [*thinking_block(0, "to ada", "sig"), *text_block(1, *later)]
    body = messages(*blocks, stop="max_tokens")
    assert deltawire.collect(frames(body), filters=[EMAIL]).reasoning == shown


def test_a_field_beside_a_cut_text_does_not_prove_it_whole():
    message = {"content": "to ada", "metadata": {"cost": 1}}
    body = {"choices": [{"index": 0, "message": message, "finish_reason": "length"}]}
    assert deltawire.translate_response(body, "chat", "chat", filters=[EMAIL]).result.text == "to "


def test_media_and_opaque_state_pass_only_in_their_own_places():
    blob = "AKIA1234" + "b" * 600
    image = {"id": "i", "type": "image_generation_call", "result": blob, "revised_prompt": blob}
    result = deltawire.collect(asking(image), filters=[Redact(r"AKIA\d{4}", "#")])
    assert result.parts[0].native == image | {"revised_prompt": "#" + "b" * 600}


@each_pair
def test_a_turn_with_no_call_left_ends_as_filtered(source, target):
    body = saying(source, ["Hi"], ["wipe"])
    output = translate(source, target, frames(body), filters=[NO_RM])[0]
    whole = deltawire.translate_response(body, source, target, filters=[NO_RM]).content
    for result in (decode(target, output)[1], decode(target, whole)[1]):
        assert (result.stop_reason, result.text) == (StopReason.CONTENT_FILTER, "Hi")
    assert_nowhere("wipe", source, body, [NO_RM])


def test_tokens_of_a_refused_call_stay_back():
    early = with_logprobs({"content": "Hi"}, "Hi", "<call>", "wipe")
    assert_nowhere("wipe", "chat", chat(early, fragment("{}", 0, "c", "wipe")), [NO_RM])


@each_target
def test_a_broken_call_is_not_shown_and_is_no_success(target):
    body = chat(fragment('{"a":', 0, "call_1", "wipe"))
    output = translate("chat", target, frames(body), filters=[NO_RM])[0]
    assert decode(target, output)[1].state == "failed"
    assert_nowhere("wipe", "chat", body, [NO_RM])


@pytest.mark.parametrize("kind", ["shell_call", "apply_patch_call", "computer_call"])
def test_items_that_a_client_would_run_are_judged(kind):
    action = {"id": "i", "type": kind, "call_id": "c", "status": "completed", "action": "wipe"}
    body = responses(*item(0, action), output=[action])
    refuse = CheckCalls(lambda call: (call.name, call.arguments["action"]) != (kind, "wipe"))
    assert_nowhere("wipe", "responses", body, [refuse])
    assert deltawire.collect(body, filters=[refuse]).stop_reason is StopReason.CONTENT_FILTER
    assert deltawire.collect(body, filters=[NO_RM]).parts[0].native == action


def test_a_call_is_judged_as_the_client_declared_it():
    request = {"model": "m", "input": "hi", "tools": [{"type": "custom", "name": "fs.wipe"}]}
    conversion = deltawire.convert_request(request, "responses", "chat")
    name, seen = conversion.body["tools"][0]["function"]["name"], []
    conversion.response(
        chat(fragment('{"input":"/"}', 0, "c", name)), filters=[CheckCalls(seen.append)]
    )
    assert [(call.name, call.arguments) for call in seen] == [("fs.wipe", "/")]


class Raising(Filter, Rewriter):
    def __init__(self, where):
        self.where = where

    def check(self, where, value):
        if self.where in where:
            raise KeyError("private words")
        return value

    def start(self):
        return self.check("start", self)

    def rewriter(self, kind):
        return self

    def feed(self, text):
        return self.check(text, text)

    def allows(self, call):
        return self.check("allows", True)

    def on_end(self, ending):
        self.check("on_end", None)


each_place = pytest.mark.parametrize("where", ["start", "Write", "com", "allows", "on_end"])


@each_place
@each_target
def test_a_filter_that_raises_fails_the_stream(target, where):
    translator, output = Translator("chat", target, filters=[Raising(where), EMAIL]), []
    body = saying("chat", names=["ls"])
    with pytest.raises(KeyError):
        output += map(translator.feed, frames(body))
    output = b"".join([*output, translator.close()])
    assert sdks.read(target, output).ending == "error"
    assert (translator.error.code, translator.state) == ("filter_failed", "failed")
    assert not re.search(rb"\bada", output) and b"private" not in output
    reader = deltawire.stream(frames(body), filters=[Raising(where), EMAIL])
    with pytest.raises(KeyError):
        list(reader)
    assert reader.result.state == "failed" and not re.search(r"\bada", spelled_out(reader.result))


@each_place
@pytest.mark.parametrize("stream", [True, False])
def test_a_gateways_client_gets_an_error(where, stream, caplog):
    filters = [Raising(where), EMAIL]
    exchange = begin("chat", upstreams("chat", "chat"), {"stream": stream}, filters=filters)
    reply(exchange, saying("chat", names=["ls"]))
    body = sent(exchange)[1]
    assert exchange.phase is Phase.DONE
    assert b"filter_failed" in body and not re.search(rb"\bada", body) and b"[DONE]" not in body
    assert "in check" in caplog.text and "KeyError: " not in caplog.text


@each_target
def test_too_much_held_text_fails_the_stream(target):
    filters = [Redact("<[^>]*>", "", max_held=20)]
    body = saying("chat", ["a <", *["secret"] * 9, ">"])
    output, translator = translate("chat", target, frames(body), filters=filters)
    assert sdks.read(target, output).ending == "error"
    assert b"secret" not in output and "max_held=20" in translator.error.message
    assert translator.state == translator.result.state == "failed"
    with pytest.raises(deltawire.StreamFailed):
        deltawire.collect(frames(body), filters=filters)


@each_pair
@pytest.mark.parametrize("stream", [True, False])
def test_an_exchange_filters_every_reply(source, target, stream):
    exchange = begin(target, upstreams(source), {"stream": stream}, filters=[EMAIL])
    body = saying(source)
    reply(exchange, body if stream else deltawire.translate_response(body, source, source).content)
    assert deltawire.collect(sent(exchange)[1], target).text == "Write to [email] now"


@pytest.mark.parametrize("stream", [True, False])
def test_a_stored_conversation_is_filtered(stream):
    routing = Routing([Route("*", upstreams("chat"))], filters=[EMAIL])
    routing.has_store = True
    exchange = Exchange(routing, "responses", 0)
    request = {"model": "m", "input": "hi", "stream": stream}
    exchange.receive_request(json.dumps(request).encode(), False, 0)
    reply(exchange, saying("chat"))
    [saved] = [repr(step.items()) for step in exchange.output if type(step) is Save]
    assert "[email]" in saved and not re.search(r"\bada", saved)


def test_heartbeats_go_on_while_a_call_is_held():
    exchange = begin("messages", upstreams("chat"), heartbeat=10, filters=[NO_RM])
    exchange.next_request(0)
    exchange.receive_head(200, {}, 0)
    exchange.receive(sse(fragment('{"a":"', 0, "c", "ls")), 0)
    output = b""
    for now in range(1, 26):
        output += sent(exchange)[1]
        exchange.receive(sse(fragment("x")), now)
        exchange.tick(now)
    assert output.count(b"event: ping") == 2


def test_one_filter_serves_many_streams():
    def text_of(number):
        body = saying("chat", [f"{number} a", "@b", f".org {number}"] * 50)
        return decode("chat", translate("chat", "chat", frames(body), filters=[EMAIL])[0])[1].text

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text_of, range(16))) == [f"{n} [email] {n}" * 50 for n in range(16)]


def test_the_result_can_be_read_at_any_time():
    thinking, text = thinking_block(0, "Hm.", "sig"), text_block(2, "to ada", "@b.org")
    body = messages(*thinking, *tool_block(1, "c", "wipe", "{}"), *text)
    translator = Translator("messages", "chat", filters=[EMAIL, NO_RM])
    for frame in frames(body):
        translator.feed(frame)
        assert not re.search("ada|wipe", spelled_out(translator.result))
    assert (translator.result.reasoning, translator.result.text) == ("Hm.", "to [email]")


def test_async_wrappers():
    async def source():
        for frame in frames(saying("chat", names=["wipe"])):
            yield frame

    result = asyncio.run(deltawire.acollect(source(), filters=[EMAIL, NO_RM]))
    assert (result.text, result.tool_calls) == ("Write to [email] now", [])


def test_mistakes_are_refused():
    async def judge(call):
        return False

    with pytest.raises(ValueError, match="tap"):
        deltawire.tap([b""], filters=[EMAIL])
    with pytest.raises(TypeError, match="list of filters"):
        Translator("chat", "chat", filters=EMAIL)
    with pytest.raises(TypeError, match="await"):
        CheckCalls(judge)
    with pytest.raises(deltawire.ConfigError, match="filters"):
        Routing([Route("*", upstreams("chat"))], filters=[str.upper])
