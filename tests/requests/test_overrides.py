"""What is empty, or said twice, is reported when it is left out."""

import pytest

from deltawire.requests import convert_request
from tests.support import bodies as b

USER = b.user("u")
PDF = "data:application/pdf;base64,JVBERi0="


def found(conversion):
    return [(loss.code, loss.path) for loss in conversion.losses]


def test_an_empty_user_turn_keeps_a_later_instruction_in_place():
    body = b.request("messages", b.user([]), {"role": "system", "content": "S"}, USER)
    written = convert_request(body, "messages", "chat", strict=True).body
    assert written["messages"] == [b.user(""), {"role": "system", "content": "S"}, USER]


@pytest.mark.parametrize(("source", "target"), b.DIRECTIONS)
@pytest.mark.parametrize("blanks", [None, 0, 1, 2])
def test_an_empty_assistant_turn_is_reported(source, target, blanks):
    content = "" if blanks is None else [b.text(source, "")] * blanks
    body = b.request(source, USER, b.assistant(content), USER)
    path = "input[1]" if source == "responses" else "messages[1]"
    [loss] = convert_request(body, source, target).losses
    assert loss.code == "empty_content" and loss.path.startswith(path)


def test_tool_choice_overrides_function_call():
    body = b.request("chat", USER, tools=[b.tool("chat")], tool_choice="none", function_call="auto")
    conversion = convert_request(body, "chat", "responses")
    assert conversion.body["tool_choice"] == "none"
    assert found(conversion) == [("hint_dropped", "function_call")]
    binding = body | {"tool_choice": "auto", "function_call": "none"}
    assert b.refusal(binding, "chat", "responses").codes == ["constraint"]


@pytest.mark.parametrize("other", ["low", "high"])
def test_an_overridden_effort_is_reported(other):
    body = b.request("chat", USER, reasoning={"effort": other}, reasoning_effort="low")
    conversion = convert_request(body, "chat", "responses")
    assert conversion.body["reasoning"] == {"effort": "low"}
    assert found(conversion) == [("reasoning_setting", "reasoning.effort")] * (other != "low")


@pytest.mark.parametrize("target", ["responses", "messages"])
def test_a_files_bytes_override_its_id(target):
    file = {"file_id": "file-1", "file_data": PDF, "filename": "a.pdf"}
    body = b.request("chat", b.user([{"type": "file", "file": file}]))
    conversion = convert_request(body, "chat", target)
    assert "JVBERi0=" in str(conversion.body)
    assert found(conversion) == [("hint_dropped", "messages[0].content[0].file.file_id")]


def test_history_stands_for_one_handle():
    body = b.request("responses", USER, previous_response_id="r", conversation="c")
    [cause] = b.refusal(body, "responses", "chat", history=[]).causes
    assert (cause.code, cause.path) == ("state_handle", "conversation")
