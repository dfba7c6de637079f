"""Images and files that a tool returns."""

import json

import pytest

import deltawire
from deltawire.tools import Media, Outcome, Toolbox, next_request
from tests.support import PROTOCOLS
from tests.support.harness import calls, question

PNG = Media("image", data="iVBORw0KGgo=", media_type="image/png")
PDF = Media("file", data="JVBERg==", media_type="application/pdf", filename="a.pdf")
PNG_URL, PDF_URL = PNG.as_url(), PDF.as_url()


def answered(tmp_path, protocol, value):
    """The outcome and the next request, which a replay must give again."""
    result = deltawire.collect(calls(protocol, "shot", {}))
    with Toolbox(tmp_path / "calls.db") as box:
        box.add(lambda: value, {}, name="shot")
        first, replay = (box.run(result, scope="s") for _ in range(2))
    request = next_request(question(protocol), result, first)
    assert replay[0].replayed
    assert next_request(question(protocol), result, replay) == request
    return replay[0], request.get("messages") or request["input"]


def test_messages_gets_blocks(tmp_path):
    outcome, history = answered(tmp_path, "messages", ["The page:", PNG, {"n": 1}, PDF])
    blocks = history[-1]["content"][0]["content"]
    assert [block["type"] for block in blocks] == ["text", "image", "text", "document"]
    assert blocks[1]["source"] == {"type": "base64", "media_type": "image/png", "data": PNG.data}
    assert outcome.value == ["The page:", PNG, {"n": 1}, PDF]
    assert outcome.content == 'The page:\n[image]\n{"n":1}\n[file]'


def test_responses_gets_parts(tmp_path):
    assert answered(tmp_path, "responses", (PNG, PDF))[1][-1] == {
        "type": "function_call_output",
        "call_id": "call_1",
        "output": [
            {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
            {"type": "input_file", "filename": "a.pdf", "file_data": PDF_URL},
        ],
    }


def test_chat_gets_a_user_message_after_all_the_results():
    tool_calls = [{"id": i, "function": {"name": "shot", "arguments": "{}"}} for i in "abc"]
    choice = {"message": {"tool_calls": tool_calls}, "finish_reason": "tool_calls"}
    result = deltawire.collect(json.dumps({"choices": [choice]}).encode())
    outcomes = map(Outcome, result.tool_calls, [["Here:", PNG], "plain", PDF])
    *results, attached = next_request(question("chat"), result, outcomes)["messages"][2:]
    assert [(message["tool_call_id"], message["content"]) for message in results] == [
        ("a", "Here:\n[image 1 follows in the next user message]"),
        ("b", "plain"),
        ("c", "[file 2 follows in the next user message]"),
    ]
    assert [part["type"] for part in attached["content"]] == ["text", "image_url", "text", "file"]
    assert attached["content"][1]["image_url"] == {"url": PNG_URL}


def test_media_inside_other_values_follow_their_json(tmp_path):
    raw = Media("image", data=b"\x89PNG\r\n\x1a\n", media_type="image/png")
    outcome, _ = answered(tmp_path, "messages", {"title": "a", "shots": [raw]})
    assert outcome.parts == ['{"title":"a","shots":["[attachment 1 below]"]}', PNG]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("value", [{"kind": "image", "media_type": "image/png"}, "media:[1,[[]]]"])
def test_data_cannot_pose_as_media(tmp_path, protocol, value):
    outcome, _ = answered(tmp_path, protocol, value)
    assert (outcome.value, list(map(type, outcome.parts))) == (value, [str])


def test_media_that_the_protocol_lacks_are_withheld_and_the_turn_is_answered(tmp_path):
    sound = Media("audio", data="UklGRg==", media_type="audio/wav")
    outcome, history = answered(tmp_path, "messages", sound)
    assert (outcome.error, outcome.value) == ("result_withheld", sound)
    assert isinstance(outcome.exception, deltawire.Unsupported)
    assert history[-1]["content"][0]["is_error"]
