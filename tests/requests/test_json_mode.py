"""Messages has no JSON mode, so an instruction stands for it."""

import pytest

from deltawire import Unsupported, convert_request

TURN = {"role": "user", "content": "List them"}
MODE = {"type": "json_object"}
ASKED = {
    "chat": ({"messages": [TURN], "response_format": MODE}, "response_format"),
    "responses": ({"input": [TURN], "text": {"format": MODE}}, "text.format"),
    "gemini": (
        {
            "contents": [{"parts": [{"text": "List them"}]}],
            "generationConfig": {"responseMimeType": "application/json"},
        },
        "generationConfig.responseMimeType",
    ),
}


@pytest.mark.parametrize("source", ASKED)
def test_json_mode_becomes_an_instruction_and_a_loss(source):
    body, path = ASKED[source]
    conversion = convert_request(body, source, "messages", model="m")
    assert f"one valid JSON {'value' if source == 'gemini' else 'object'}" in str(conversion.body)
    assert "output_config" not in conversion.body
    assert (path, "schema_not_enforced") in [(loss.path, loss.code) for loss in conversion.losses]
    with pytest.raises(Unsupported):
        convert_request(body, source, "messages", model="m", strict=True, allow=["default_added"])


@pytest.mark.parametrize("texts", [["One."], ["One.", "Two."]])
def test_the_instruction_follows_the_clients_own(texts):
    prompt = [{"role": "system", "content": text} for text in texts]
    body = {"model": "m", "messages": [*prompt, TURN], "response_format": MODE}
    system = convert_request(body, "chat", "messages").body["system"]
    paragraphs = system.split("\n\n") if len(texts) == 1 else [block["text"] for block in system]
    assert paragraphs[:-1] == texts
    assert "JSON" in paragraphs[-1]
