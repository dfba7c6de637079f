"""An error for a caller's mistake names that mistake."""

import json

import pytest

from deltawire import Limits, Tokenizer, ToolArgumentAssembler
from deltawire._core import dumps
from tests.support import chunk, decode

SAMPLES = {
    "chat": [chunk({"content": "a"}, "stop"), b"[DONE]"],
    "responses": [{"type": "response.completed", "response": {"output": []}}, b"[DONE]"],
    "messages": [{"type": "message_start", "message": {}}, {"type": "message_stop"}],
}
WHOLE = {"chat": {"choices": [{}]}, "responses": {"output": []}, "messages": {"content": []}}


@pytest.mark.parametrize(("named", "sent"), [(a, b) for a in WHOLE for b in WHOLE if a != b])
def test_an_error_says_when_the_protocol_is_another(named, sent):
    frames = [b"data: %b\n\n" % (p if type(p) is bytes else dumps(p)) for p in SAMPLES[sent]]
    for body in (frames, [json.dumps(WHOLE[sent]).encode()]):
        message = decode(named, body)[1].error.message
        assert f"in the protocol '{sent}', not '{named}'" in message


@pytest.mark.parametrize("cls", [Tokenizer, ToolArgumentAssembler])
def test_a_wrong_argument_names_the_class(cls):
    with pytest.raises(TypeError, match=rf"{cls.__name__}\(\) got an unexpected .* 'limit'"):
        cls(limit=1)
    with pytest.raises(TypeError, match=rf"{cls.__name__}\(\) takes only keyword"):
        cls(Limits())
