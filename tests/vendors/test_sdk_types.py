"""Whatever the vendors' SDKs define is handled, or is listed as harmless with a reason."""

import re
from importlib import import_module
from typing import Literal

import pytest
from anthropic.types import beta as messages
from openai.types import beta as responses
from openai.types.beta.beta_response import IncompleteDetails
from openai.types.chat import chat_completion_chunk as chat
from pydantic import create_model

from tests.support import ROOT
from tests.vendors.handling import is_handled
from tests.vendors.sdk_types import ROOTS, walk

ADVICE = """
The installed SDK defines names that the {protocol} decoder has not been told about:

{names}

Read the docstring of each. Can it mean that something is unfinished, withdrawn, or for the
client to run?
  Yes: handle it in src/deltawire/_protocols/{protocol}/, and test what it does to a turn.
  No: add it to harmless.py there, under the key shown, in a group whose reason is true of it.
A stop word is never harmless: give it a meaning in _protocols/common/stops.py.
"""


def harmless(protocol):
    return import_module(f"deltawire._protocols.{protocol}.harmless").HARMLESS


def key_of(found, listed):
    """What is harmless in a block or item of the server's own need not be so in a call."""
    is_listed = found.owner in (*listed.get("block", ()), *listed.get("item", ()))
    return f"listed {found.kind}" if is_listed else found.kind


def unclassified(protocol, roots=None):
    listed = harmless(protocol)
    return [
        found
        for found in walk(protocol, roots)
        if {found.name, f"{found.owner}.{found.name}"}.isdisjoint(
            listed.get(key_of(found, listed), ())
        )
        and not is_handled(protocol, found)
    ]


def advice(protocol, unknown):
    lines = [
        f"  {key_of(found, harmless(protocol))!r}: {found.name!r}, "
        f"in {found.model.__module__}.{found.model.__name__}"
        for found in unknown
    ]
    return ADVICE.format(protocol=protocol, names="\n".join(lines))


@pytest.mark.parametrize("protocol", ROOTS)
def test_all_that_an_sdk_defines_is_handled_or_harmless(protocol):
    if unknown := unclassified(protocol):
        pytest.fail(advice(protocol, unknown), pytrace=False)


@pytest.mark.parametrize("protocol", ROOTS)
def test_no_stop_word_is_listed_as_harmless(protocol):
    assert {"stop word", "response status"}.isdisjoint(harmless(protocol))


def test_the_library_does_not_import_the_lists():
    for path in (ROOT / "src/deltawire").rglob("*.py"):
        assert not re.search(r"_protocols.*\bharmless\b", path.read_text("utf-8")), path


def grown(model, **fields):
    """A model as a later SDK might define it."""
    annotations = {name: (annotation, ...) for name, annotation in fields.items()}
    return create_model(model.__name__, __base__=model, **annotations)


def chunk(**fields):
    return grown(chat.ChatCompletionChunk, choices=list[grown(chat.Choice, **fields)])


def block(model, **fields):
    return grown(messages.BetaRawContentBlockStartEvent, content_block=grown(model, **fields))


def message(**fields):
    return grown(messages.BetaRawMessageStartEvent, message=grown(messages.BetaMessage, **fields))


def item(model, **fields):
    return grown(responses.BetaResponseOutputItemDoneEvent, item=grown(model, **fields))


def response(**fields):
    snapshot = grown(responses.BetaResponse, **fields)
    return grown(responses.BetaResponseCompletedEvent, response=snapshot)


NOVEL = Literal["novel"]
_DELTA = grown(messages.BetaTextDelta, type=NOVEL)
INVENTIONS = {
    ("chat", "stop word"): chunk(finish_reason=NOVEL | None),
    ("chat", "choice field"): chunk(novel=bool),
    ("chat", "delta field"): chunk(delta=grown(chat.ChoiceDelta, novel=bool)),
    ("messages", "event"): grown(messages.BetaRawMessageStopEvent, type=NOVEL),
    ("messages", "event field"): grown(messages.BetaRawContentBlockStopEvent, novel=bool),
    ("messages", "delta"): grown(messages.BetaRawContentBlockDeltaEvent, delta=_DELTA),
    ("messages", "block"): block(messages.BetaTextBlock, type=NOVEL),
    ("messages", "block field"): block(messages.BetaServerToolUseBlock, novel=bool),
    ("messages", "call field"): block(messages.BetaToolUseBlock, novel=bool),
    ("messages", "message field"): message(novel=bool),
    ("messages", "stop word"): message(stop_reason=NOVEL),
    ("responses", "event"): grown(responses.BetaResponseCompletedEvent, type=NOVEL),
    ("responses", "event field"): grown(responses.BetaResponseCompletedEvent, novel=bool),
    ("responses", "item"): item(responses.BetaResponseCompactionItem, type=NOVEL),
    ("responses", "item field"): item(responses.BetaResponseFunctionToolCall, novel=bool),
    ("responses", "item status"): item(responses.BetaResponseOutputMessage, status=NOVEL),
    ("responses", "response field"): response(novel=bool),
    ("responses", "stop word"): response(incomplete_details=grown(IncompleteDetails, reason=NOVEL)),
}


@pytest.mark.parametrize(("protocol", "kind"), INVENTIONS)
def test_an_invented_name_is_caught(protocol, kind):
    unknown = unclassified(protocol, [INVENTIONS[protocol, kind]])
    assert (kind, "novel") in [(found.kind, found.name) for found in unknown]
    assert f"{kind}': 'novel', in " in advice(protocol, unknown)
