"""What the compiled core guarantees whatever a protocol's decoder does."""

import copy
import json
import pickle
import random
from decimal import Decimal

import pytest

import deltawire
from deltawire import Limits, PartKind, ToolArgumentAssembler
from deltawire._core import (
    Assembler,
    DecodingEngine,
    ShapeRule,
    dumps,
    loads,
    rounded_loads,
    survey,
    surveyed_loads,
)
from deltawire._protocols.chat.decode.decoder import ChatDecoder
from tests.support import chunk, decode, frames, pieces, sse
from tests.support.invariants import check_decoding

END = sse(chunk({}, "stop")) + b"data: [DONE]\n\n"


def fragment(arguments, index=0, **header):
    function = {"arguments": arguments} | ({"name": "f"} if header else {})
    return chunk({"tool_calls": [{"index": index, **header, "function": function}]})


@pytest.mark.parametrize("protocol", ["chat", None])
def test_the_first_event_names_the_protocol(protocol):
    whole = json.dumps({"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]})
    for body in (sse(chunk({"content": "a"})), whole.encode()):
        assert decode(protocol, body)[0][0].protocol == "chat"


def test_a_zero_never_replaces_a_count():
    stream = Assembler(None, True)
    stream.count(5, 0, 3, None, None, {"in": 5, "details": {"cached": 3, "audio": 0}})
    stream.count(0, 7, "0", 0, None, {"in": 0, "details": {"cached": 0, "audio": 2}})
    assert stream.usage == deltawire.Usage(5, 7, 3, 0, None)
    assert stream.usage.native == {"in": 5, "details": {"cached": 3, "audio": 2}}


def test_a_zero_in_a_cached_frame_does_not_hide_the_count_before_it():
    usages = [{"prompt_tokens": count, "completion_tokens": 1} for count in (1, 2, 3, 0, 0)]
    body = sse(*[chunk({"content": "a"}, usage=usage) for usage in usages])
    assert check_decoding("chat", [body]).usage.input_tokens == 3


class CarelessReader:
    """Appends to one part, makes one more call on request, and always gives a rule."""

    protocol = "careless"

    def __init__(self, stream):
        self.stream, self.prefix, self.reads = stream, "", 0
        self.part = stream.open(PartKind.TEXT, "text")

    def read(self, payload, event):
        self.reads += 1
        if payload.get("type") == "ping":
            return None
        if "prefix" in payload:
            self.prefix = payload["prefix"]
            return None
        self.stream.append(self.part, self.prefix + payload["text"])
        if "also" in payload:
            ALSO[payload["also"]](self.stream, self.part)
        return None if self.prefix else ShapeRule([("text",)])

    def read_end(self):
        pass


ALSO = {
    "append": lambda stream, part: stream.append(part, "!"),
    "annotate": lambda stream, part: stream.annotate(part, {}),
    "logprobs": lambda stream, part: stream.add_logprobs(part, [1]),
    "audio": lambda stream, part: stream.add_audio(part, b"x"),
    "event": lambda stream, part: stream.add_native_event(None, "e", 1),
    "count": lambda stream, part: stream.count(1, 1, None, None, None, {"n": 1}),
    "reserve": lambda stream, part: stream.reserve(1),
    "keep": lambda stream, part: stream.keep_frame(),
    "call": lambda stream, part: stream.open_call(),
    "part": lambda stream, part: stream.close(stream.open(PartKind.NATIVE, "n")),
}


def read_carelessly(payloads):
    engine, readers = DecodingEngine(), []
    engine._attach(lambda s: readers.append(CarelessReader(s)) or readers[0], None, True, True)
    engine.feed(sse(*payloads))
    return readers[0]


@pytest.mark.parametrize("also", ALSO)
def test_a_frame_that_does_more_than_append_is_never_learned_and_drops_the_shapes(also):
    plain, odd = {"text": "a"}, {"text": "a", "also": also}
    assert read_carelessly([plain, plain, odd, odd, odd, plain, plain]).reads == 5


def test_a_frame_with_no_rule_drops_the_shapes():
    reader = read_carelessly([{"text": "a"}, {"text": "b"}, {"prefix": "-"}, {"text": "c"}])
    assert reader.part.text == "ab-c"


@pytest.mark.parametrize(
    "between",
    [b": busy\n\n", b"data:\n\n", b"data: {}\n\n", b'event: ping\ndata: {"type":"ping"}\n\n'],
)
def test_heartbeats_and_interleaved_calls_keep_their_shapes(between, monkeypatch):
    reads, read = [], ChatDecoder.read
    monkeypatch.setattr(ChatDecoder, "read", lambda *args: reads.append(args[1]) or read(*args))
    body = sse(*[fragment('{"a":"', n, id=f"c{n}") for n in range(3)])
    body += between.join([sse(fragment(str(n), n % 3)) for n in range(90)])
    result = decode("chat", body)[1]
    assert sum("choices" in payload for payload in reads) == 6
    assert result.dropped_calls[1].raw_arguments.startswith('{"a":"14710')


def test_a_fragment_with_no_index_follows_the_last_call_with_the_cache_on():
    opening = [fragment('{"a":"', n, id=f"c{n}") for n in range(2)]
    rest = [fragment("x", index) for index in (None, None, 0, None, 1, None, 0, None, None)]
    calls = check_decoding("chat", frames(sse(*opening, *rest))).dropped_calls
    assert [call.raw_arguments.count("x") for call in calls] == [5, 4]


HEAD, TAIL = sse(fragment('{"path":"/tmp', id="c")), sse(fragment('"}')) + END
MIDDLE = sse(fragment("/build"))


@pytest.mark.parametrize("padding", [b" ", b"\t ", b"\xef\xbb\xbf", b" \xef\xbb\xbf "])
def test_a_padded_field_is_read(padding):
    for body in (
        padding + padding + HEAD + MIDDLE + TAIL,
        HEAD + padding + MIDDLE + TAIL,
        HEAD + padding + b"event: message\n" + MIDDLE + TAIL,
        HEAD + MIDDLE + TAIL.replace(b"data: [DONE]\n\n", padding + b"data: [DONE]"),
    ):
        result = check_decoding("chat", pieces(body, 1))
        assert result.tool_calls[0].arguments == {"path": "/tmp/build"}
        assert "field_padded" in result.quirks


STRAY = [b"x", b"\x00", b"\xff", b"1a\r100 ", b":", b": ping", b"id: 4", b"retry: 1", b"event: e"]


@pytest.mark.parametrize("stray", [*STRAY, b"[", b"{", b"<"])
def test_a_frame_after_stray_bytes_is_never_skipped(stray):
    for body in (
        stray + HEAD + MIDDLE + TAIL,
        HEAD + stray + MIDDLE + TAIL,
        HEAD + sse(fragment('"}'), chunk({}, "stop")) + stray + MIDDLE.rstrip(),
    ):
        result = check_decoding("chat", pieces(body, 1))
        assert (result.state, result.tool_calls) == ("failed", [])


@pytest.mark.parametrize("comment", [b': data: {"a":1}\n', b': metadata: {"a":1}\n', b": {}\n"])
def test_a_comment_may_hold_json(comment):
    assert decode("chat", HEAD + comment + TAIL)[1].state == "completed"


@pytest.mark.parametrize("start", [b":", b" ", b"x"])
def test_a_line_without_end_is_bounded(start):
    body = HEAD + start * 2000 + MIDDLE + TAIL
    result = decode("chat", pieces(body, 100), limits=Limits(max_frame_bytes=1000))[1]
    assert result.error.code == "limit_exceeded"


DIFFERENT = [
    ('{"a":true,"b":1}', '{"a":1,"b":true}'),
    ('{"a":[0,false]}', '{"a":[false,0]}'),
    ('{"b":0,"a":1.000000000000000001}', '{"a":1.000000000000000002,"b":0}'),
    ('{"a":9007199254740993.0}', '{"a": 9007199254740992.0}'),
]


@pytest.mark.parametrize(("first", "second"), DIFFERENT)
def test_values_that_python_takes_for_equal_are_told_apart(first, second):
    body = sse(fragment(first, 0, id="c"), fragment(second, 1, id="c")) + END
    assert [call.raw_arguments for call in decode("chat", body)[1].tool_calls] == [first, second]

    stream, kept = Assembler(None, True), {}
    call = stream.open_call()
    stream.append(call, first)
    assert not stream.restate(call, second)
    for text in (first, second):
        stream.keep_fields({"field": loads(text)}, frozenset(), kept)
    assert dumps(kept["field"]) == dumps(loads(second))


def test_a_replay_is_found_among_any_number_of_calls_with_one_id():
    texts = [f'{{"a":{n},"b":0}}' for n in range(50)]
    replays = [f'{{"b":0, "a":{n}}}' for n in range(50)]
    body = sse(*[fragment(text, n, id="c") for n, text in enumerate(texts + replays)]) + END
    result = check_decoding("chat", frames(body))
    assert [call.raw_arguments for call in result.tool_calls] == texts


@pytest.mark.slow
def test_any_decimal_survives_a_round_trip():
    rng = random.Random(5)
    for _ in range(3000):
        digits = str(rng.randrange(10 ** rng.randrange(1, 30)))
        point = rng.randrange(1, len(digits) + 1)
        literal = f"{digits[:point]}.{digits[point:] or 0}{rng.choice(['', '', 'e-7', 'E+12'])}"
        others = rng.choice(["", ',"\\ud83d"', f",{2**70}"])
        value = loads(f'{{"{"k" * rng.randrange(20)}":[{rng.choice(["", "-"])}{literal}{others}]}}')
        for same in (value, copy.deepcopy(value), pickle.loads(pickle.dumps(value))):
            (written,) = json.loads(dumps(same), parse_float=Decimal).values()
            assert written[0].copy_abs() == Decimal(literal)


def test_only_a_long_decimal_is_a_special_float_and_never_in_a_calls_arguments():
    assert {type(number) for number in loads("[0.30000000000000004,1.50,1e22]")} == {float}
    text = '{"a":1.000000000000000001}'
    assert type(rounded_loads(text)["a"]) is float
    block = b'{"type":"tool_use","id":"c","name":"f","input":%b}' % text.encode()
    body = b'{"type":"message","content":[%b],"stop_reason":"tool_use"}' % block
    (call,) = decode("messages", body)[1].tool_calls
    assert (call.raw_arguments, type(call.arguments["a"])) == (text, float)


def test_parsing_before_the_search_for_long_numbers_changes_no_value_or_error():
    def outcome(parse, text):
        try:
            value, found = parse(text)
        except ValueError as error:
            return str(error)
        return dumps(value), found

    def searched_first(text):
        value = loads(text)
        return value, survey(value, 4)

    rng = random.Random(5)
    scalars = ["1", "-0", "0.7", "1e999", "0.0", "0." + "123" * 9, "9" * 5000, "nul"]
    scalars += [str(sign * 2**bits + by) for sign in (1, -1) for bits in (63, 64) for by in (-1, 0)]
    scalars += ['"\\ud83d"', f'"{"7" * 30}"']
    for _ in range(2000):
        members = [(rng.choice("ab"), rng.randrange(6), rng.choice(scalars)) for _ in range(2)]
        text = "{" + ",".join(f'"{key}":{"[" * n}{v}{"]" * n}' for key, n, v in members) + "}"
        given = rng.choice([text, text.encode()])
        assert outcome(lambda t: surveyed_loads(t, 4), given) == outcome(searched_first, given)


@pytest.mark.parametrize("bug", [KeyError, TypeError, ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("method", ["read", "read_done", "read_end"])
def test_our_own_exception_is_raised_and_the_stream_cannot_succeed(bug, method, monkeypatch):
    original = getattr(ChatDecoder, method)

    def broken(*args):
        original(*args)
        raise bug("secret")

    monkeypatch.setattr(ChatDecoder, method, broken)
    decoder = deltawire.Decoder("chat")
    with pytest.raises(bug) as caught:
        decoder.feed(sse(chunk({"content": "a"}, "stop")) if method == "read_end" else END)
        decoder.close()
    assert caught.traceback[-1].name == "broken"
    events = decoder.feed(END) + decoder.close()
    assert [e.state for e in events if isinstance(e, deltawire.StreamEnded)] == ["failed"]
    assert (decoder.result.state, decoder.result.error.code) == ("failed", "internal_error")
    assert "secret" not in decoder.result.error.message


@pytest.mark.parametrize("target", ["chat", "responses", "messages"])
@pytest.mark.parametrize("whole", [False, True])
def test_a_callbacks_exception_is_raised_and_the_client_sees_no_success(target, whole):
    bugs = [KeyError("mine")]

    def response_id(_):
        if bugs:
            raise bugs.pop()
        return "id"

    body = b'{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}' if whole else END
    translator = deltawire.Translator("chat", target, response_id=response_id)
    with pytest.raises(KeyError):
        translator.feed(body)
        translator.close()
    assert decode(target, translator.feed(END) + translator.close())[1].state != "completed"
    assert translator.result.error.code == "internal_error"


def test_misuse_of_the_argument_assembler_is_a_type_error():
    with pytest.raises(TypeError):
        ToolArgumentAssembler().feed(0, 7)
    with pytest.raises(TypeError):
        ToolArgumentAssembler().start(0, id=7)


@pytest.mark.parametrize(
    "widest", ["a", "\x80", "\xff", "\u0100", "\ud800", "\uffff", "\U0010ffff"]
)
def test_a_part_gives_back_its_text_at_any_length_and_width(widest):
    rng = random.Random(2)
    for size in range(300):
        letters = ["a", "some plain words, and more", widest, min(widest, "é")]
        for text in widest * size, "".join(rng.choices(letters, k=size)), "a" * size + widest:
            # Strings of unequal widths are never equal, so this checks the width too.
            assert deltawire.Part("text", text).text == text
