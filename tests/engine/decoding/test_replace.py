"""Copying a part or a call with some fields changed."""

import pytest

from deltawire import Part, ToolCall


def test_a_part_keeps_every_other_field():
    fields = {"index": 2, "native": {"a": 1}, "annotations": [{"b": 2}], "state": "failed"}
    part = Part("text", "old", **fields)
    assert part.replace(text="new") == Part("text", "new", **fields)
    assert part.text == "old"


def test_a_calls_text_follows_its_arguments_unless_it_is_given():
    call = ToolCall("c", "f", {"a": 1}, raw_arguments='{ "a": 1 }', namespace="n", index=3)
    assert call.replace() == call
    assert call.replace(arguments={"a": 2}) == ToolCall("c", "f", {"a": 2}, namespace="n", index=3)
    assert call.replace(arguments={"a": 2}, raw_arguments='{"a": 2}').raw_arguments == '{"a": 2}'
    assert call.replace(arguments=None, reason="cut").raw_arguments == call.raw_arguments


def test_an_unknown_field_is_an_error():
    with pytest.raises(TypeError, match="colour"):
        Part("text").replace(colour="red")
