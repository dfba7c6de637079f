import random
import re

import pytest

from deltawire._core import dumps
from deltawire.requests import Profile, convert_request
from tests.support import bodies as b

NINE = Profile(id_characters="alphanumeric", id_min_length=9, id_max_length=9)


@b.each_direction
def test_results_pair_by_id_not_position(source, target):
    calls = [b.call(source, "a.1"), b.call(source, "a:1")]
    answers = [b.result(source, "a:1", "second"), b.result(source, "a.1", "first")]
    written = b.convert(b.request(source, *calls, *answers), source, target).body
    first, second = b.call_ids(written)
    assert dict(b.results(written)) == {first: "first", second: "second"}


@b.each_direction
def test_an_unpaired_call_is_refused_by_id_or_given_an_error(source, target):
    body = b.request(source, b.call(source, "lonely"), b.user("next"))
    error = b.refusal(body, source, target)
    assert error.codes == ["unpaired_call"]
    assert "lonely" in str(error)
    written = b.convert(body, source, target, allow=error.codes).body
    [(call_id, content)] = b.results(written)
    assert call_id == "lonely"
    assert "[tool error]" in content or written["messages"][1]["content"][0]["is_error"]


@b.each_direction
def test_an_unpaired_result_is_refused_by_id(source, target):
    items = b.call(source), b.result(source), b.result(source, "stray")
    error = b.refusal(b.request(source, *items), source, target)
    assert [cause.code for cause in error.causes] == ["unpaired_result"]
    assert "never sees that result" in str(error) and '"stray"' in str(error)
    written = b.convert(b.request(source, *items), source, target, allow=error.codes).body
    assert b.results(written) == [("c1", "rain")]


def test_two_open_calls_with_one_id_are_not_paired_by_guess():
    p = "chat"
    items = b.call(p, ""), b.call(p, ""), b.result(p, "", "1"), b.result(p, "", "2")
    assert b.refusal(b.request(p, *items), p, "messages").codes == ["ambiguous_call_id"]
    written = b.convert(b.request(p, *items), p, "messages", allow=["ambiguous_call_id"]).body
    assert b.results(written) == list(zip(b.call_ids(written), "12", strict=True))
    assert len(set(b.call_ids(written))) == 2


def test_results_come_first_in_the_next_user_turn():
    p = "responses"
    conversion = b.convert(b.request(p, b.call(p), b.user("wait"), b.result(p)), p, "messages")
    [_, answer] = conversion.body["messages"]
    assert [block["type"] for block in answer["content"]] == ["tool_result", "text"]
    assert b.losses(conversion) == [("reordered", "input[2]")]


def test_parallel_calls_and_commentary_make_one_chat_message():
    p = "responses"
    remark = b.assistant("And Bergen.", phase="commentary")
    items = b.assistant("Oslo."), b.call(p, "a"), remark, b.call(p, "b")
    conversion = b.convert(b.request(p, *items, b.result(p, "a"), b.result(p, "b")), p, "chat")
    turn, *rest = conversion.body["messages"]
    assert [part["text"] for part in turn["content"]] == ["Oslo.", "And Bergen."]
    assert [call["id"] for call in turn["tool_calls"]] == ["a", "b"]
    assert [message["role"] for message in rest] == ["tool", "tool"]
    assert b.losses(conversion) == [("hint_dropped", "input[2].phase"), ("reordered", "input[2]")]


@pytest.mark.parametrize(
    ("target", "profile", "pattern"),
    [("messages", None, r"[A-Za-z0-9_-]+"), ("chat", None, r".{1,64}"), ("chat", NINE, r"\w{9}")],
)
def test_ids_fit_without_collisions_and_can_be_traced_back(target, profile, pattern):
    p = "responses"
    ids = [
        "abcDEF123",
        "f.g:0",
        "f.g|0",
        "x" * 70 + "a",
        "x" * 70 + "b",
        "",
        "",
        "abcDEF123",
        "é\n",
    ]
    items = [item for id_ in ids for item in (b.call(p, id_), b.result(p, id_))]
    conversion = b.convert(b.request(p, *items), p, target, profile=profile)
    sent = b.call_ids(conversion.body)
    assert sent[0] == ids[0]
    assert len(set(sent)) == len(ids)
    assert all(re.fullmatch(pattern, id_, re.ASCII | re.DOTALL) for id_ in sent)
    assert [id_ for id_, _ in b.results(conversion.body)] == sent
    assert [conversion.client_ids.get(id_, id_) for id_ in sent] == ids


def test_a_later_id_cannot_collide_with_a_mapped_one():
    items = [b.call("chat", "a.b"), b.result("chat", "a.b")]
    [mapped] = b.call_ids(b.convert(b.request("chat", *items), "chat", "messages").body)
    items += [b.call("chat", mapped), b.result("chat", mapped)]
    first, second = b.call_ids(b.convert(b.request("chat", *items), "chat", "messages").body)
    assert first == mapped != second


@pytest.mark.parametrize("target", ["chat", "messages"])
def test_a_reply_never_reuses_an_id_of_the_history(target):
    body = b.request("messages", b.call("messages", "call_0"), b.result("messages", "call_0"))
    conversion = b.convert(body, "messages", target)

    def issued():
        calls = conversion.calls()
        return [calls.client_id(id_) for id_ in ("call_0", "call_1", "call_1", "call_0")]

    assert issued() == issued()
    assert issued()[1] == "call_1"
    assert len({"call_0", *issued()}) == 5


def test_numbers_and_surrogates_survive():
    arguments = '{"big":123456789012345678901234567890,"whole":1.0,"half":"\\ud83d"}'
    body = b.request("chat", b.call("chat", arguments=arguments), b.result("chat"))
    assert b.convert(body, "chat", "responses").body["input"][0]["arguments"] == arguments
    there = dumps(b.convert(body, "chat", "messages").body)
    assert (
        convert_request(there, "messages", "responses").body["input"][0]["arguments"] == arguments
    )


@pytest.mark.parametrize("empty", ["", " ", "null", None])
def test_empty_arguments_mean_an_empty_object(empty):
    body = b.request("chat", b.call("chat", arguments=empty), b.result("chat"))
    assert b.convert(body, "chat", "messages").body["messages"][0]["content"][0]["input"] == {}


@pytest.mark.parametrize("arguments", ['{"city": "Os', "[1]"])
def test_broken_arguments_are_never_repaired(arguments):
    body = b.request("chat", b.call("chat", arguments=arguments), b.result("chat"))
    assert b.causes(body, "chat", "messages") == [
        ("invalid_arguments", "messages[0].tool_calls[0]")
    ]
    written = b.convert(body, "chat", "messages", allow=["invalid_arguments"]).body
    assert written["messages"][0]["content"][0]["input"] == {"invalid_arguments": arguments}


def random_exchange(rng, source, target):
    """One assistant turn with what answers it, using ids that repeat and do not fit."""
    items = [b.carrier(source, b.sealed(rng.choice([source, target])), "Hm."), b.assistant("So.")]
    ids = rng.sample(["call_0", "call_1", "f.g:0", "x" * 80, ""], rng.randrange(4))
    items += [b.call(source, id_, rng.choice(["weather", "a.b", "gone.tool"])) for id_ in ids]
    for id_ in rng.sample(ids, len(ids)):
        items.append(b.result(source, id_, rng.choice(["ok", [b.IMAGE[source]]])))
    if not ids or rng.random() < 0.5:
        items.append(b.user("More."))
    if rng.random() < 0.3:
        items.append({"role": "system", "content": "Be brief."})
    return items


@b.each_direction
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_a_longer_history_extends_a_shorter_one(source, target, seed):
    rng = random.Random(seed)
    items, previous = [b.user("Go.")], None
    tools = [b.tool(source), b.tool(source, "a.b")]
    for _ in range(10):
        items += random_exchange(rng, source, target)
        body = b.request(source, *items, tools=tools)
        written = b.convert(body, source, target, fits_sdk=target != "chat").body
        assert dumps(written) == dumps(convert_request(body, source, target).body)
        if previous:
            assert written["tools"] == previous["tools"]
            assert dumps(b.turns(written)).startswith(dumps(b.turns(previous))[:-1])
        previous = written


def test_mapped_ids_do_not_depend_on_the_process():
    body = b.request("chat", b.call("chat", "f.g:0"), b.result("chat", "f.g:0"))
    assert b.call_ids(b.convert(body, "chat", "messages").body) == ["call_38KNJOLGliBELLKqe6oSX3a7"]
