"""Real replies give their expected results, streamed and whole."""

from pathlib import Path

import pytest

from tests.support import decode, expected, label, pieces

REPLIES = sorted(
    path for path in Path(__file__).parent.glob("*/llamacpp-*") if not path.suffixes[1:]
)


@pytest.mark.parametrize("path", REPLIES, ids=label)
def test_a_real_reply_gives_its_expected_result(path):
    result, wanted = decode(path.parent.name, pieces(path.read_bytes(), 7))[1], expected(path)
    calls = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in result.tool_calls]
    assert (result.state, result.text) == (wanted["state"], wanted["text"])
    assert (calls, result.usage.output_tokens) == (wanted["tool_calls"], wanted["output_tokens"])
