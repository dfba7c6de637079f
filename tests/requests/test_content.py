import pytest

from deltawire.requests import (
    Call,
    CallResult,
    Instruction,
    Media,
    Message,
    Profile,
    Request,
    Scope,
    Tool,
    ToolChoice,
    write_request,
)
from tests.support import PROTOCOLS
from tests.support import bodies as b
from tests.support.request_types import assert_fits_sdk


@b.each_direction
def test_text_images_and_files_keep_their_order(source, target):
    def parts(p):
        return [b.text(p, "one"), b.IMAGE[p], b.text(p, "two"), b.FILE[p]]

    conversion = b.convert(b.request(source, b.user(parts(source))), source, target, strict=True)
    assert b.turns(conversion.body)[0]["content"] == parts(target)


def test_audio_reaches_chat_from_a_result_and_is_refused_by_messages():
    sound = {"type": "input_audio", "audio_url": "data:audio/wav;base64,UklGRg=="}
    body = b.request("responses", b.call("responses"), b.result("responses", content=[sound]))
    moved = b.convert(body, "responses", "chat").body["messages"][-1]["content"][-1]
    assert moved == {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}
    assert b.causes(body, "responses", "messages") == [("media", "input[1].output[0]")]
    allowed = b.convert(body, "responses", "messages", allow=["media"])
    assert b.results(allowed.body) == [("c1", [b.text("messages", "[audio omitted]")])]


def test_text_documents_cross_as_text():
    source = {"type": "text", "media_type": "text/plain", "data": "hello"}
    body = b.request("messages", b.user([{"type": "document", "source": source, "title": "T"}]))
    conversion = b.convert(body, "messages", "chat")
    assert conversion.body["messages"] == [b.user([b.text("chat", "T"), b.text("chat", "hello")])]
    assert b.losses(conversion) == [("content_as_text", "messages[0].content[0]")]
    file = {"type": "input_file", "file_data": "data:text/plain;base64,aGVsbG8="}
    back = b.convert(b.request("responses", b.user([file])), "responses", "messages")
    assert back.body["messages"] == [b.user([{"type": "document", "source": source}])]


def test_media_in_results_follows_the_last_result_in_chat():
    p = "messages"
    shot = b.result(p, "c1", [b.text(p, "shot"), b.IMAGE[p]])
    body = b.request(p, b.user("go"), b.call(p, "c1"), b.call(p, "c2"), shot, b.result(p, "c2"))
    conversion = b.convert(body, p, "chat")
    messages = conversion.body["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert [part["text"] for part in messages[2]["content"]] == [
        "shot",
        "[image 1 follows in the next user message]",
    ]
    assert messages[4]["content"][1] == b.IMAGE["chat"]
    assert b.losses(conversion) == [("media_moved", "messages[3].content[0].content[1]")]


@pytest.mark.parametrize("target", ["chat", "responses"])
@pytest.mark.parametrize("flag", [{"is_error": True}, {"status": "failed"}])
def test_a_failed_result_does_not_read_as_success(target, flag):
    body = b.request("messages", b.call("messages"), b.result("messages", content="no", **flag))
    conversion = b.convert(body, "messages", target)
    assert b.results(conversion.body) == [("c1", "[tool error] no")]
    assert b.codes(conversion) == {"error_flag"}


def test_messages_gets_no_blank_text_and_one_result_per_call():
    turn = b.call("chat") | {"content": "\n"}
    body = b.request("chat", b.user("go"), b.assistant(""), turn, b.result("chat", content=[]))
    conversion = b.convert(body, "chat", "messages")
    assert conversion.body["messages"][1:] == [b.call("messages"), b.result("messages", content="")]
    assert b.losses(conversion) == [("empty_content", f"messages[{n}]") for n in (1, 2)]


def test_a_profile_can_ask_for_plain_strings():
    body = b.request("messages", system=[b.text("messages", "a"), b.text("messages", "b")])
    written = b.convert(body, "messages", "chat", profile={"text_parts": False}).body
    assert written["messages"][0] == {"role": "system", "content": "a\n\nb"}


@b.each_direction
def test_the_token_limit_and_the_model_cross(source, target):
    written = b.convert(b.request(source), source, target, model="other", strict=True).body
    assert (written["model"], written[b.LIMIT.get(target, "max_tokens")]) == ("other", 4096)


def test_the_profile_names_the_token_limit_field():
    profile = Profile(max_tokens_field="max_tokens")
    written = b.convert(b.request("messages"), "messages", "chat", profile=profile).body
    assert written == {"model": "m", "messages": [b.user("hi")], "max_tokens": 4096}


@pytest.mark.parametrize(("profile", "limit"), [({}, 16384), ({"default_max_tokens": 99}, 99)])
def test_a_missing_token_limit_is_filled_in_and_reported(profile, limit):
    conversion = b.convert({"model": "m", "input": "hi"}, "responses", "messages", profile=profile)
    assert conversion.body["max_tokens"] == limit
    assert [str(loss) for loss in conversion.losses] == [
        f"default_added at max_tokens: max_tokens is {limit}"
    ]


def test_sampling_goes_to_messages_only_when_the_profile_takes_it():
    body = b.request("chat", temperature=0, top_p=0.5)
    lost = [("sampling", "temperature"), ("sampling", "top_p")]
    assert b.losses(b.convert(body, "chat", "messages")) == lost
    profile = Profile(sampling=["temperature"])
    conversion = b.convert(body, "chat", "messages", fits_sdk=False, profile=profile)
    assert (conversion.body["temperature"], b.losses(conversion)) == (0, lost[1:])


def test_stop_sequences_are_mapped_or_refused():
    written = b.convert(b.request("chat", stop="END"), "chat", "messages").body
    assert written["stop_sequences"] == ["END"]
    body = b.request("messages", stop_sequences=list("abcde"))
    assert b.causes(body, "messages", "chat") == [("stop_sequences", "stop_sequences")]
    assert b.convert(body, "messages", "chat", allow=["stop_sequences"]).body["stop"] == [*"abcd"]


def test_a_streaming_chat_upstream_is_asked_for_usage():
    conversion = b.convert(b.request("messages", stream=True), "messages", "chat")
    assert conversion.stream
    assert conversion.body["stream_options"] == {"include_usage": True}
    assert not b.convert(b.request("messages"), "messages", "chat").stream


def test_responses_is_not_left_to_store_the_conversation():
    assert b.convert(b.request("chat"), "chat", "responses").body["store"] is False
    assert b.convert(b.request("chat", store=True), "chat", "responses").body["store"] is True


LATER = (b.user("a"), {"role": "system", "content": "Be brief."}, b.assistant("b"), b.user("c"))


@b.each_direction
def test_a_later_instruction_is_never_hoisted(source, target):
    written = b.convert(b.request(source, *LATER), source, target, strict=True).body
    assert [m["role"] for m in b.turns(written)] == ["user", "system", "assistant", "user"]
    assert not written.keys() & {"system", "instructions"}


@b.each_direction
def test_a_later_instruction_is_degraded_in_place_and_reported(source, target):
    body, profile = b.request(source, *LATER), Profile(mid_conversation_system=False)
    conversion = b.convert(body, source, target, profile=profile)
    assert "instruction_role" in b.codes(conversion)
    written = conversion.body
    before_answer = b.turns(written)[:-2]
    assert {message["role"] for message in before_answer} == {"user"}
    assert "<system>\\nBe brief.\\n</system>" in str(before_answer[-1])


def test_leading_instructions_become_the_prompt():
    leading = [{"role": "system", "content": "a"}, {"role": "developer", "content": "b"}]
    conversion = b.convert(b.request("responses", *leading, b.user("hi")), "responses", "messages")
    assert conversion.body["system"] == [b.text("messages", "a"), b.text("messages", "b")]
    assert b.losses(conversion) == [("role_changed", "input[1]")]
    for profile, roles in [
        ({}, ["system", "developer"]),
        ({"developer_role": False}, ["system", "system"]),
        ({"mid_conversation_system": False}, ["system"]),
    ]:
        body = b.request("responses", *leading)
        written = b.convert(body, "responses", "chat", profile=profile).body
        assert [message["role"] for message in written["messages"]] == roles


def test_an_instruction_for_one_turn_is_shown_only_in_that_turn():
    once = {"role": "system", "content": "Just now.", "clear_at": "next_user_message"}
    current = b.convert(b.request("messages", b.user("a"), once), "messages", "chat", strict=True)
    assert current.body["messages"][1] == {"role": "system", "content": "Just now."}
    body = b.request("messages", b.user("a"), once, b.assistant("b"), b.user("c"))
    later = b.convert(body, "messages", "chat")
    assert "Just now." not in str(later.body)
    assert b.losses(later) == [("instruction_expired", "messages[1]")]
    neutral = Request("m", [Message("user", "a"), Instruction("Just now.", scope=Scope.TURN)])
    assert write_request(neutral, "messages").body["messages"][1]["clear_at"] == once["clear_at"]


def test_the_prompt_after_an_attribution_block_is_written_as_if_it_stood_alone():
    def converted(*texts):
        system = [{"type": "text", "text": text} for text in texts]
        messages = [{"role": "user", "content": "Hi"}]
        body = {"model": "m", "max_tokens": 99, "system": system, "messages": messages}
        return b.convert(body, "messages", "responses", profile={"drop_attribution": True}).body

    body = converted("x-anthropic-billing-header: cch=1;", "Be brief.")
    assert body["instructions"] == "Be brief."
    assert body == converted("Be brief.")


@pytest.mark.parametrize("target", PROTOCOLS)
@pytest.mark.parametrize(
    ("source", "path"), [("messages", "system[0]"), ("chat", "messages[0].content[0]")]
)
def test_a_breakpoint_that_goes_with_the_attribution_is_reported_in_its_place(source, path, target):
    line = b.text(source, "x-anthropic-billing-header: cch=1;")
    prompt = [line | {"cache_control": {"type": "ephemeral"}}, b.text(source, "Be brief.")]
    if source == "messages":
        body = b.request(source, system=prompt)
    else:
        body = b.request(source, {"role": "system", "content": prompt}, b.user("Hi"))
    profile = {"drop_attribution": True, "cache_field": "cache_control"}
    conversion = b.convert(body, source, target, fits_sdk=False, profile=profile)
    assert ("cache_breakpoint", f"{path}.cache_control") in b.losses(conversion)


def test_a_changing_attribution_line_can_be_dropped():
    def converted(stamp):
        lines = [f"x-anthropic-billing-header: cch={stamp};", "Be brief."]
        body = b.request("messages", system=[b.text("messages", line) for line in lines])
        return b.convert(body, "messages", "chat", profile={"drop_attribution": True})

    assert converted(1).body == converted(2).body
    assert converted(1).body["messages"][0]["content"] == "Be brief."
    assert b.losses(converted(1)) == [("attribution_dropped", "system")]


@pytest.mark.parametrize("target", PROTOCOLS)
def test_a_neutral_request_can_be_built_directly(target):
    def build():
        look = Message("user", ["Look.", Media("image", b.PNG_URL)])
        cycle = [Call("c.1", "get weather", {"city": "Oslo"}), CallResult("c.1", "rain")]
        tools = [Tool("get weather", "Tells it.", b.SCHEMA)]
        choice = ToolChoice("required", ["get weather"])
        return Request("m", [Instruction("Be brief."), look, *cycle], tools, choice, max_tokens=64)

    neutral = build()
    written = write_request(neutral, target).body
    assert_fits_sdk(written, target)
    assert b.results(written) == [(b.call_ids(written)[0], "rain")]
    assert neutral == build()
