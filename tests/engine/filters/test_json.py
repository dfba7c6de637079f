"""In a text that is JSON, `Redact` works on the decoded strings."""

import json
import random
import re

import pytest

import deltawire
from deltawire import Filter, PartKind, Redact, Rewriter
from tests.engine.filters.patterns import PATTERNS, cut, streamed
from tests.support import chat, chunk, fragment, frames, messages, text_block

ALPHABET = 'aabbc @.\n\t"\\/é😀'


def random_value(rng, depth=2):
    if not depth:
        text = "x" + "".join(rng.choices(ALPHABET, k=rng.randint(0, 8)))
        return rng.choice([text, text, text, text, True, None, -1.5e30, 12])
    children = [random_value(rng, rng.randrange(depth)) for _ in range(rng.randint(1, 3))]
    return rng.choice([children, {f"{at}a\nb": child for at, child in enumerate(children)}])


def masked(value, substitute):
    if isinstance(value, dict):
        return [(substitute(key), masked(child, substitute)) for key, child in value.items()]
    if isinstance(value, list):
        return [masked(child, substitute) for child in value]
    if value is None or value is True:
        return value
    text = value if isinstance(value, str) else json.dumps(value)
    return value if substitute(text) == text else substitute(text)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.slow
def test_each_decoded_string_is_masked_as_by_re_sub(pattern):
    rng, replacement = random.Random(pattern), '<"\\g<0>\n>'
    redact = Redact(pattern, replacement)
    for _ in range(15):
        value = random_value(rng)
        text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        wanted = masked(value, lambda text: re.sub(pattern, replacement, text))
        blocks = [text_block(n, *cut(part, rng)) for n, part in enumerate(cut(text, rng))]
        body = messages(*(event for events in blocks for event in events))
        from_parts = deltawire.collect(frames(body), filters=[redact]).text
        assert streamed(redact, cut(text, rng)) == from_parts
        assert json.loads(from_parts, object_pairs_hook=list) == wanted


@pytest.mark.slow
def test_any_text_without_a_match_keeps_its_bytes():
    rng, redact = random.Random(0), Redact(r"\w+@never", "")
    tokens = [*'{}[]",: \n\\1-ae`', "true", "```json", r"\u00E9", r"\ud83d", r"\ude00", r"\/"]
    for _ in range(1500):
        text = rng.choice(['{"', '["', ""]) + "".join(rng.choices(tokens, k=rng.randint(1, 12)))
        parts = cut(text, rng)
        shown = redact.rewriter(PartKind.TEXT)._feed_parts(parts, True)
        assert ("".join(shown), len(shown)) == (text, len(parts))
        assert streamed(redact, list(text)) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r'{"a": "x\n123-45", "b": "\u00e9\/"}', r'{"a": "x\n#", "b": "\u00e9\/"}'),
        (r'["\u003123\u002d45"]', '["#"]'),
        (r'"x\n123-45"', r'"x\n#"'),
        ('```json\n{"a": "x\\n123-45"}\n``` 123-45', '```json\n{"a": "x\\n#"}\n``` #'),
        (r'{"a": "{\"b\": \"x\\n123-45\"}"}', r'{"a": "{\"b\": \"x\\n#\"}"}'),
        ('{"a": 12345 , "b": 7}', '{"a": "#" , "b": 7}'),
        ("[12345, 7]", '["#", 7]'),
        ('{"a": 123 45}', '{"a": #}'),
        ('{"a": 1}\n{"a": "\\n12345"}', '{"a": 1}\n{"a": "\\n#"}'),
        ("[1] See 123-45", "# See #"),
        ('[1] "See"', '# "See"'),
        ('"[1]" is 123-45', '"#" is #'),
    ],
)
def test_examples(text, shown):
    redact = Redact(r"\b\d{3}[- ]?\d\d\b|\[\d\]", "#")
    assert streamed(redact, [text]) == streamed(redact, list(text)) == shown


def test_a_long_string_is_shown_as_it_arrives():
    rewriter = Redact(r"\w+@\w+", "#").rewriter(PartKind.TEXT)
    assert rewriter.feed('{"a": "one\\ntwo thr') == '{"a": "one\\ntwo '


def test_numbers_and_keys_of_a_hosted_tool_are_masked():
    arguments = {"card": 41111111, "a@b": 1, "c@d": 2, "#": 3}
    call = {"type": "mcp_tool_use", "id": "41111111", "name": "a@b", "input": arguments}
    body = {"type": "message", "stop_reason": "end_turn", "content": [call]}
    filters = [Redact(r"\d{8}|\w@\w|input", "#")]
    reply = deltawire.translate_response(body, "messages", "messages", filters=filters)
    shown = {"card": "#", "# (2)": 1, "# (3)": 2, "#": 3}
    assert reply.body["content"] == [call | {"input": shown}]


class Shouting(Filter, Rewriter):
    def rewriter(self, kind):
        return self

    def feed(self, text):
        return text.upper()


def test_any_filter_is_given_the_strings_of_a_calls_fields():
    body = chat(fragment('{"a": "x\\ny", "b": true}', 0, "c", "f"))
    events = list(deltawire.stream(body, fields=True, filters=[Shouting()]))
    assert deltawire.FieldCompleted((), {"A": "X\nY", "B": True}, 0) in events


def test_too_much_held_text_costs_a_call_only_its_fields():
    pieces = ['{"a": "ok ', "<" + "x" * 50, '"}']
    body = chat(chunk(), *(fragment(piece, 0, "c", "f") for piece in pieces))
    reader = deltawire.stream(frames(body), fields=True, filters=[Redact("<.*>", "", max_held=9)])
    assert deltawire.FieldsDropped(0) in list(reader)
    assert reader.result.tool_calls[0].raw_arguments == "".join(pieces)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('{"a@b": 1, "c\\u0040d": 2, "#": 3}', '{"#": 1, "# (2)": 2, "# (3)": 3}'),
        ('{"# (3)": 1, "a@b": 2, "c@d": 3}', '{"# (3)": 1, "#": 2, "# (4)": 3}'),
        (
            '{"a@b": {"c@d": "e@f"}, "g@h": ["i@j", "k@l"]}',
            '{"#": {"#": "#"}, "# (2)": ["#", "#"]}',
        ),
        ('[{"a@b": 1}, {"c@d": 2, "x": 3, "x": 4}]', '[{"#": 1}, {"#": 2, "x": 3, "x": 4}]'),
    ],
)
def test_keys_that_are_masked_alike_stay_apart(text, shown):
    redact = Redact(r"\w@\w", "#")
    assert streamed(redact, [text]) == streamed(redact, list(text)) == shown
    assert "".join(redact.rewriter(PartKind.TEXT)._feed_parts(list(text), True)) == shown
