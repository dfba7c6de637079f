"""Whatever google-genai defines for a reply is handled, or is listed as harmless with a reason."""

import pytest
from google.genai import types
from pydantic import create_model

from deltawire._protocols.common.stops import judge
from deltawire._protocols.gemini.decode import arguments, candidate, decoder
from deltawire._protocols.gemini.encode.reply import USAGE_FIELDS
from deltawire._protocols.gemini.harmless import HARMLESS, UNNAMED_STOPS
from tests.support import decode
from tests.support.gemini import call, chunk, stream
from tests.vendors.sdk_types import fields

# For each kind of field: the SDK's model, and the names that the decoder reads.
READ = {
    "response field": (types.GenerateContentResponse, {*decoder.RESPONSE_FIELDS, "promptFeedback"}),
    "feedback field": (types.GenerateContentResponsePromptFeedback, {"blockReason"}),
    "usage field": (types.GenerateContentResponseUsageMetadata, USAGE_FIELDS),
    "candidate field": (types.Candidate, decoder.CANDIDATE_FIELDS),
    "content field": (types.Content, {"role", "parts"}),
    "part field": (types.Part, {*candidate.TEXT_FIELDS, "functionCall", "executableCode"}),
    "call field": (types.FunctionCall, candidate.CALL_FIELDS),
    "piece field": (types.PartialArg, arguments.PIECE_FIELDS),
}
ADVICE = """Can one of these mean that something is unfinished, withdrawn, or for the client to run?
Then handle it in src/deltawire/_protocols/gemini/. Otherwise add it to harmless.py there."""


def unclassified(kind, model):
    return fields(model).keys() - READ[kind][1] - set(HARMLESS.get(kind, ()))


@pytest.mark.parametrize("kind", READ)
def test_every_field_is_handled_or_harmless(kind):
    model = READ[kind][0]
    assert unclassified(kind, model) == set(), ADVICE
    assert unclassified(kind, create_model("Later", __base__=model, novel=(bool, ...))) == {"novel"}


@pytest.mark.parametrize("word", [each.value for each in types.FinishReason])
def test_every_stop_word_has_a_meaning_and_only_stop_lets_a_last_call_run(word):
    stop = judge(word)
    assert (stop.reason, stop.damage.name) != ("other", "REVOKED") or word in UNNAMED_STOPS
    assert (stop.reason == "content_filter") == (word in decoder.FILTER_WORDS)
    result = decode("gemini", stream(chunk(call(), finish=word)))[1]
    assert (bool(result.tool_calls), result.losses) == (word == "STOP", ())


@pytest.mark.parametrize("word", [each.value for each in types.BlockedReason][1:])
def test_every_reason_for_blocking_a_prompt_is_a_content_filter(word):
    result = decode("gemini", stream({"promptFeedback": {"blockReason": word}}))[1]
    assert result.stop_reason == "content_filter"
