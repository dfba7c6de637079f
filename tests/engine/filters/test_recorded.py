"""Filters on every quirk and recording."""

import re
from collections import Counter

import pytest

from deltawire import CheckCalls, PartKind, Redact, State, translate_response
from tests.engine.filters.shown import outputs, shown
from tests.support import PROTOCOLS, decode, each_stream, frames, spelled_out, translate

IDLE = [Redact("never matches [0-9]{30}", ""), CheckCalls(lambda call: True)]
TEXTS = (PartKind.TEXT, PartKind.REASONING, PartKind.REFUSAL)


def essence(result):
    calls = [(call.name, call.arguments, call.opaque) for call in result.tool_calls]
    parts = [(p.kind, p.text, p.annotations) for p in result.parts if p.kind in TEXTS and p.size]
    joined = [(kind, "".join(t for k, t, _ in parts if k is kind)) for kind in TEXTS]
    citations = [entry for _, _, entries in parts for entry in entries]
    signed = sum(bool(part.opaque) for part in result.parts)
    return result.state, result.stop_reason, joined, calls, citations, signed


@each_stream
@pytest.mark.slow
def test_filters_that_find_nothing_change_nothing(path):
    source, body = path.parent.name, path.read_bytes()
    if decode(source, body)[1].state is not State.COMPLETED:
        assert shown(source, body, IDLE)[1].state is not State.COMPLETED
        return
    for target in PROTOCOLS:
        plain, filtered = (
            decode(target, translate(source, target, frames(body), filters=filters)[0])[1]
            for filters in ((), IDLE)
        )
        if filtered.stop_reason == "length" and len(filtered.parts) < len(plain.parts):
            # The cut call is withheld, so the client cannot tell that the one before it had ended.
            assert filtered.tool_calls == plain.tool_calls[:-1]
            plain.parts = [p for p in plain.parts if p not in plain.tool_calls[-1:]]
        assert essence(filtered) == essence(plain)
    plain, filtered = (translate_response(body, source, source, filters=f) for f in ((), IDLE))
    assert essence(filtered.result) == essence(plain.result)
    assert filtered.status == plain.status


@each_stream
def test_a_redacted_phrase_is_nowhere(path):
    source, body = path.parent.name, path.read_bytes()
    result = decode(source, body)[1]
    arguments = repr([(p.text, p.native) for p in result.parts if p.kind is PartKind.TOOL_CALL])
    phrases = re.findall("[A-Za-z]{3,} [a-z]{3,}", result.reasoning + "\n" + result.text)
    phrases = [phrase for phrase in phrases if phrase not in arguments + spelled_out(result.error)]
    for phrase, _ in Counter(phrases).most_common(1):
        filters = [Redact(phrase, "[gone]")]
        assert not any(phrase in output for output in outputs(source, body, filters))
        if result.state is State.COMPLETED:
            text, wanted = (
                shown(source, body, filters)[1].text,
                result.text.replace(phrase, "[gone]"),
            )
            # A limit discards a match that is still waiting at the text's end.
            assert text == (
                wanted.removesuffix("[gone]") if result.stop_reason == "length" else wanted
            )


@each_stream
def test_a_refused_call_is_nowhere(path):
    source, body = path.parent.name, path.read_bytes()
    ids = [call.id for call in decode(source, body)[1].tool_calls if len(call.id) > 5]
    for output in outputs(source, body, [CheckCalls(lambda call: False)]) if ids else ():
        assert not any(re.search(rf"\b{re.escape(call_id)}", output) for call_id in ids)
