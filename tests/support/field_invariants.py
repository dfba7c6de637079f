"""What holds of field events for any input. The fuzzer runs these too."""

import json

from deltawire import (
    FieldCompleted,
    FieldDelta,
    FieldsDropped,
    PartialJSON,
    StreamEnded,
    ToolCall,
)
from tests.support import decode

FIELD_EVENTS = (FieldDelta, FieldCompleted, FieldsDropped)


def refuse(word):
    raise ValueError(word)


def read(fragments, limits=None, peek=False):
    """The outcome in a form that must not depend on the chunking."""
    view, growing, completed = PartialJSON(limits=limits), {}, []
    for fragment in [*fragments, None]:
        for change in view.close() if fragment is None else view.feed(fragment):
            if isinstance(change, FieldDelta):
                assert change.text
                growing[change.path] = growing.get(change.path, "") + change.text
            else:
                text = change.value if isinstance(change.value, str) else ""
                assert growing.pop(change.path, "") == text
                completed.append((change.path, repr(change.value)))
        if peek:
            value = view.value
            for path, text in growing.items():
                for step in path:
                    value = value[step]
                assert value == text
    return view.state, repr(view.value), view.error, view.offset, completed, growing


def check_text(fragments, limits=None):
    """Any chunking reads as the whole does, and as `json.loads` does."""
    text = "".join(fragments)
    state, value, error, offset, *_ = whole = read([text], limits)
    assert read(fragments, limits) == read(fragments, limits, peek=True) == whole
    assert (state == "completed") == (error is None) == (offset is None)
    if "limit" not in (error or ""):
        try:
            expected = repr(json.loads(text, parse_constant=refuse))
        except ValueError:
            assert state != "completed"
        else:
            assert (state, value) == ("completed", expected)


def check_stream(protocol, chunks, **options):
    """Fields change no other event, and whatever is left standing is true."""
    events, result = decode(protocol, chunks, fields=True, **options)
    others = [event for event in events if not isinstance(event, FIELD_EVENTS)]
    assert others == decode(protocol, chunks, **options)[0]
    assert isinstance(events[-1], StreamEnded)
    last = {}
    for event in events:
        if isinstance(event, FIELD_EVENTS):
            assert not isinstance(last.get(event.index), FieldsDropped)
            last[event.index] = event
    for part in result.parts:
        event = last.get(part.index)
        if isinstance(part, ToolCall) and not part.free_form and part.state == "completed":
            assert event == FieldCompleted((), part.arguments, part.index)
        elif event is not None and not isinstance(event, FieldsDropped):
            assert not isinstance(part, ToolCall)
            assert event == FieldCompleted((), json.loads(part.text), part.index)
    return events
