"""The copies of its output that a Gemini reply keeps on the candidate, under filters."""

import json

import pytest

import deltawire
from deltawire import CheckCalls, Redact
from tests.engine.filters.secret_replies import SECRET, STEM, readable
from tests.support import decode, frames, searches, translate
from tests.support.gemini import ALL_PROTOCOLS, SIGNATURE, call, chunk, stream

MASK = [Redact(r"\w+@vault\.test", "[gone]")]
TOKENS = {"chosenCandidates": [{"token": STEM}, {"token": "@vault"}, {"token": ".test"}]}
SIGNED = {"text": "", "thoughtSignature": SIGNATURE}


def shown_whole(body, filters):
    return deltawire.translate_response(body, "gemini", "gemini", filters=filters)


@pytest.mark.parametrize("last", [call(), SIGNED, {"executableCode": {"code": "1"}}, "!"])
def test_logprobs_spell_out_no_masked_text_whatever_part_comes_last(last):
    reply = chunk(f"see {SECRET} ", last, finish="STOP", logprobsResult=TOKENS)
    for body in (stream(reply), json.dumps(reply).encode()):
        assert STEM not in readable("gemini", "chat", body, MASK)


def test_logprobs_spell_out_no_refused_call():
    reply = chunk(call("mail", {"to": SECRET}), finish="STOP", logprobsResult=TOKENS)
    shown = shown_whole(reply, [CheckCalls(lambda call: False)])
    assert STEM.encode() not in shown.content
    assert "candidates[0].logprobsResult" in [loss.path for loss in shown.losses]


def test_a_field_of_a_later_candidate_is_cut_where_that_is():
    cut = chunk(SECRET[:-2], finish="MAX_TOKENS", index=1, finishMessage=SECRET[:-2])
    assert STEM not in readable("gemini", "gemini", stream(chunk("Hi", finish="STOP"), cut), MASK)


def test_the_key_of_a_candidates_field_is_read_as_a_text_of_its_own():
    reply = chunk("Hi", finish="STOP", **{f'["{STEM}\\u0040vault.test"]': 1})
    assert STEM not in readable("gemini", "gemini", stream(reply), MASK)


def test_the_ratings_of_a_filtered_reply_keep_their_labels():
    ratings = [{"category": "HARM_CATEGORY_HARASSMENT", "probability": "HIGH"}]
    shown = shown_whole(chunk("Hi ", finish="SAFETY", safetyRatings=ratings), MASK)
    assert shown.body["candidates"][0]["safetyRatings"] == ratings


@pytest.mark.parametrize("name", ["groundingMetadata", "citationMetadata"])
def test_sources_stay_and_their_spans_go_once_the_text_has_changed(name):
    span = {"startIndex": 4, "endIndex": 16}
    sources = {
        "groundingMetadata": {
            "groundingChunks": [{"web": {"uri": searches.URL}}],
            "groundingSupports": [{"segment": span | {"text": SECRET[:12]}}],
        },
        "citationMetadata": {"citations": [span | {"uri": searches.URL}]},
    }
    body = stream(chunk(f"see {SECRET[:12]}", **{name: sources[name]}), chunk(SECRET[12:]))
    body += stream(chunk(finish="STOP"))
    output, translator = translate("gemini", "gemini", frames(body), filters=MASK)
    for shown in (output.decode(), shown_whole(body, MASK).content.decode()):
        assert searches.URL in shown and "endIndex" not in shown and STEM not in shown
    assert "citations" in [loss.code for loss in translator.losses]


@pytest.mark.parametrize("client", ALL_PROTOCOLS)
@pytest.mark.parametrize(("pattern", "keeps_spans"), [("Größe", False), (r"\S+@x", True)])
def test_a_carried_search_cites_only_an_unchanged_text(client, pattern, keeps_spans):
    offer = searches.offer(client)
    conversion = deltawire.convert_request(offer, client, "gemini", model="m", profile="gemini")
    translator = conversion.translator(filters=[Redact(pattern, "[longer]")])
    output = b"".join(map(translator.feed, frames(searches.searched("gemini"))))
    output += translator.close()
    assert decode(client, output)[1].state == "completed"
    has_spans = b"end_index" in output or b"endIndex" in output
    assert has_spans == (keeps_spans and client != "messages")
