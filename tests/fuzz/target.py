"""What the fuzzer runs. An input is one byte of mode, one of chunk size, and then a body."""

from deltawire import ArgumentsDelta, LimitExceeded, Limits, Tokenizer, ToolArgumentAssembler
from tests.support import PROTOCOLS, frames, pieces
from tests.support.field_invariants import check_stream, check_text
from tests.support.invariants import check_decoding, check_translation
from tests.support.place_invariants import check_places

TIGHT = Limits(
    max_frame_bytes=600, max_argument_bytes=40, max_stream_bytes=6000, max_parts=3, max_json_depth=7
)


def run(data):
    if len(data) < 3:
        return
    mode, size, body = data[0], data[1], data[2:]
    chunks = pieces(body, size) if size else frames(body)
    limits = TIGHT if mode & 0x80 else None
    source, target = [*PROTOCOLS, None][mode & 3], mode >> 2 & 3
    if mode & 0x70 == 0x70:
        check_assembler(body, limits)
    elif mode & 0x70 == 0x60:
        assert tokenize(chunks, limits) == tokenize([body], limits)
    elif mode & 0x70 == 0x50:
        check_text(pieces(body.decode(errors="surrogateescape"), size or 1), limits)
    elif mode & 0x70 == 0x40:
        check_stream(source, chunks, limits=limits)
    elif mode & 0x70 == 0x30:
        check_places(body, size)
    elif target < len(PROTOCOLS):
        check_translation(source, PROTOCOLS[target], chunks, limits=limits)
    else:
        check_decoding(source, chunks, limits=limits)


def tokenize(chunks, limits):
    tokenizer, found = Tokenizer(limits=limits), []
    try:
        for chunk in chunks:
            found += tokenizer.feed(chunk)
        return found, tokenizer.close()
    except LimitExceeded:
        return found, "too large"


def check_assembler(body, limits):
    """Each line is a key's digit and then a fragment."""
    assembler, events = ToolArgumentAssembler(limits=limits), []
    try:
        for line in body.decode(errors="surrogateescape").split("\n"):
            events += assembler.start(line[:1], id="shared", name="f")
            events += assembler.feed(line[:1], line[1:])
        events += assembler.close("completed", cut=len(body) % 2)
    except LimitExceeded:
        return
    for call in assembler.calls:
        deltas = [e.text for e in events if isinstance(e, ArgumentsDelta) and e.index == call.index]
        assert "".join(deltas) == call.raw_arguments
        assert isinstance(call.arguments, dict)
