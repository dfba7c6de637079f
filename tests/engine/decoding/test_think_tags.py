"""A Chat answer that opens with a <think> block."""

import random

import pytest

import deltawire
from tests.support import chat, chunk, decode, fragment, sse, translate
from tests.support.invariants import check_decoding

ANSWERS = [
    ("<think>Add them.</think>\n\nFour.", "Add them.", "\n\nFour."),
    ("\n<think>a < b </th </think>c</think><think>", "\na < b </th ", "c</think><think>"),
    ("<think></think>Four.", "", "Four."),
    ("<think>never closed</thin", "never closed</thin", ""),
    ("<think><<</think>", "<<", ""),
    ("<thought>a</think>b</thought>Four.", "a</think>b", "Four."),
    ("<thinking>a</thinking>Four.", "", "<thinking>a</thinking>Four."),
    ("\n<reasoning>a</reasoning>Four.", "\na", "Four."),
    ("<seed:think>a</seed:think>Four.", "a", "Four."),
    ("<mm:think>a</mm:think>Four.", "a", "Four."),
    ("[THINK]a[0] < bcd[/THINK]Four.", "a[0] < bcd", "Four."),
    ("◁think▷a ◁ bcd◁/think▷Four.", "a ◁ bcd", "Four."),
    ("[THIN] [1, 2]", "", "[THIN] [1, 2]"),
    ("<thoughts>a</thoughts>", "", "<thoughts>a</thoughts>"),
    ("<thin", "", "<thin"),
    ("<thing>", "", "<thing>"),
    ("  ", "", "  "),
    ("Write <think>a</think>", "", "Write <think>a</think>"),
    (" " * 32 + "<think>a</think>b", " " * 32 + "a", "b"),
    (" " * 33 + "<think>a</think>b", "", " " * 33 + "<think>a</think>b"),
    ('<think><tool_call>{"name": "rm"}</tool_call>', '<tool_call>{"name": "rm"}</tool_call>', ""),
]


def deltas(*texts):
    return [chunk({"content": text}) for text in texts]


def whole(content):
    return {"choices": [{"index": 0, "message": {"content": content}, "finish_reason": "stop"}]}


def read(body, **options):
    result = decode("chat", [body], **options)[1]
    return result.reasoning, result.text


@pytest.mark.parametrize(("answer", "reasoning", "text"), ANSWERS)
def test_every_split_reads_alike(answer, reasoning, text):
    rng = random.Random(0)
    splits = [[answer], list(answer)]
    for _ in range(20):
        cuts = sorted(rng.sample(range(len(answer) + 1), 3))
        splits.append([answer[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
    for texts in splits:
        body = chat(*deltas(*texts))
        check_decoding("chat", [body])
        assert read(body) == read(body, shape_cache=False) == (reasoning, text)
        assert read(body, think_tags=False) == ("", answer)
    for content in (answer, [{"type": "text", "text": answer}]):
        result = deltawire.translate_response(whole(content), "chat", "messages").result
        assert (result.reasoning, result.text, result.tool_calls) == (reasoning, text, [])
        assert ("think_tags" in result.quirks) == (text != answer)


@pytest.mark.parametrize(("answer", "reasoning", "text"), ANSWERS)
def test_a_final_message_adds_only_what_is_new(answer, reasoning, text):
    for sent in range(len(answer) + 1):
        result = decode("chat", [sse(*deltas(*answer[:sent]), whole(answer))])[1]
        assert (result.reasoning, result.text, result.losses) == (reasoning, text, ())


@pytest.mark.parametrize("sent", ["<think>a", "<think>a</think>", "<think>a</think>Fo"])
def test_a_final_message_may_leave_the_block_out(sent):
    assert read(sse(*deltas(sent), whole("Four"))) == ("a", "Four")


def test_a_final_message_with_another_block_is_reported():
    result = decode("chat", [sse(*deltas("<think>a</think>"), whole("<think>x</think>b"))])[1]
    assert (result.reasoning, result.text) == ("a", "b")
    assert [loss.code for loss in result.losses] == ["conflicting_text"]


@pytest.mark.parametrize("ending", [[], [{"error": {"message": "no"}}]])
@pytest.mark.parametrize(("sent", "kept"), [("<thi", ("", "<thi")), ("<think>a</t", ("a</t", ""))])
def test_a_cut_inside_a_tag_loses_nothing(sent, kept, ending):
    result = decode("chat", [sse(*deltas(sent), *ending)])[1]
    assert result.state != "completed"
    assert (result.reasoning, result.text) == kept


def test_held_text_comes_before_a_call():
    call = fragment("{}", id="c", name="f")
    result = decode("chat", [chat(*deltas("\n"), call, finish="tool_calls")])[1]
    assert [part.kind for part in result.parts] == ["text", "tool_call"]


@pytest.mark.parametrize("source", ["chat", None])
def test_the_option_reaches_every_entry(source):
    answer = "<think>a</think>b"
    body = chat(*deltas(answer))
    for on, text in ((True, "b"), (False, answer)):
        assert deltawire.collect([body], source, think_tags=on).text == text
        reply = deltawire.translate_response(whole(answer), source, "messages", think_tags=on)
        assert reply.body["content"][-1]["text"] == text
        sent = translate(source, "messages", [body], think_tags=on)[0]
        assert decode("messages", [sent])[1].text == text
