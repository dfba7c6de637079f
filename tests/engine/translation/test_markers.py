"""Nothing is dropped silently: a marker in any field is shown, reported, or fails the stream."""

import json
import random
import re

import pytest

import deltawire
from deltawire._model.envelopes import unseal
from deltawire._model.wrapped_envelopes import unwrap
from deltawire._protocols.common import bookkeeping as exempt
from tests.support import CORPUS, RECORDED, decode, label, needs_corpus, spelled_out, translate
from tests.support.gemini import ALL_PROTOCOLS, GOOGLE
from tests.support.samples import SAMPLES, changed, payloads_of, places, wire

MARKER, NUMBER = "Zq7Marker", 73917
# Where each list of the bookkeeping applies. An array's positions are left out of a path.
SCOPES = {
    "chat": {
        r"": (*exempt.CHAT_CHUNK, *exempt.CHAT_SERVING, *exempt.CHAT_MODEL),
        r"choices\.": exempt.CHAT_CHOICE,
        r"choices\.(delta|message)\.": exempt.CHAT_DELTA,
        r"choices\.(delta|message)\.tool_calls\.": exempt.CHAT_CALL,
    },
    "responses": {
        r"": (*exempt.PADDING, *exempt.RESPONSES_ADDRESS),
        r"(response\.)?": exempt.RESPONSES_RESPONSE,
        r"(item|(response\.)?output)\.": exempt.RESPONSES_ITEM,
        r"((item|response\.output)\.(content\.)?|part\.)?": exempt.RESPONSES_RESTATED,
    },
    "messages": {
        r"": (*exempt.PADDING, *exempt.MESSAGES_EVENT),
        r"delta\.": exempt.MESSAGES_DELTA,
        r"(message\.)?": exempt.MESSAGES_MESSAGE,
    },
    "gemini": {
        r"": exempt.GEMINI_CHUNK,
        r"candidates\.content\.": exempt.GEMINI_CONTENT,
        r"usageMetadata\.": exempt.GEMINI_USAGE,
    },
}
# What of a part each loss code accounts for. The codes of whole parts account for all of it.
WHOLE_PART = ("native_part", "audio", "dropped_call")
ATTRIBUTES = {"citations": "annotations", "logprobs": "logprobs", "native_field": "native"}


def dotted(path):
    return ".".join(step for step in path if isinstance(step, str))


def is_exempt(protocol, reply, path):
    name = dotted(path)
    if protocol == "chat" and name.startswith("choices.message"):
        # It is a copy only beside a delta.
        name = name.replace("message", "delta", isinstance(reply, dict))
    scopes = {**SCOPES[protocol], r"(.*\.)?": exempt.TAGS, r"(.*\.)?usage\.(.*\.)?": exempt.USAGE}
    return any(
        re.match(rf"{scope}({'|'.join(names)})(\.|$)", name) for scope, names in scopes.items()
    )


def plantings(reply):
    """Each field marked in turn, and then each object with one more field."""
    if isinstance(reply, dict):
        yield ("novel",), MARKER
    for path, value in places(reply):
        if isinstance(value, dict):
            yield (*path, "novel"), MARKER
        elif value is None or isinstance(value, str):
            yield path, (value or "") + MARKER
        elif type(value) in (int, float):
            yield path, NUMBER


def is_outdated(reply, path):
    """Whether a later frame states the same running count, which is then the one that holds."""
    name = "usageMetadata" if "usageMetadata" in path else "usage"
    if isinstance(reply, dict) or name not in path:
        return False
    count = dotted(path[path.index(name) :])
    later = places(reply[path[0] + 1 :])
    return any(dotted(at).endswith(count) and value is not None for at, value in later)


def translated(protocol, target, reply):
    """What the client gets, with its envelopes opened; the losses; and whether it failed."""
    options = {"response_id": lambda upstream: upstream or "fixed"}
    if isinstance(reply, dict):
        outcome = deltawire.translate_response(wire(reply), protocol, target, **options)
        shown = outcome.content
    else:
        shown, outcome = translate(protocol, target, wire(reply), **options)
    text = re.sub(r'"created(_at)?":\d+', "", shown.decode(errors="replace"))
    text = re.sub(r'ZGVsdGF3aXJl[^"]+', lambda found: '"'.join(unwrap(found[0])), text)
    text = re.sub(r'deltawire\.v\d[^"]+', lambda found: repr(unseal(found[0])), text)
    return text, set(outcome.losses), outcome.error is not None


def accounts_for(loss, path, reply, events, result):
    """Whether a loss that the unmarked reply has too is a report of the marked field."""
    holds_marker = re.compile(f"{MARKER}|{NUMBER}").search
    if found := re.fullmatch(r"parts\[(\d+)\]", loss.path):
        index = int(found[1])
        part = result.parts[index]
        if loss.code in WHOLE_PART:
            own = [event for event in events if getattr(event, "index", None) == index]
            return holds_marker(spelled_out([part, own]))
        if loss.code in ATTRIBUTES:
            return holds_marker(repr(getattr(part, ATTRIBUTES[loss.code])))
        return loss.code in path
    if loss.code == "further_choice":
        return holds_marker(
            spelled_out([[p for p in result.parts if p.choice], result.further_stops])
        )
    if loss.code == "native_event":
        return isinstance(reply, list) and repr(reply[path[0]].get("type")) in loss.path
    if loss.code == "conflicting_text":
        return path[-1] == "text"
    return loss.code != "usage_unknown" and loss.path.rpartition(".")[2] in path


def silent_fields(protocol, reply, limit=None):
    """The fields whose marker vanishes, each with the target that it vanishes for."""
    plain = {target: translated(protocol, target, reply) for target in ALL_PROTOCOLS}
    kinds = {}
    for path, value in plantings(reply):
        if not is_exempt(protocol, reply, path) and not is_outdated(reply, path):
            frame = reply[path[0]].get("type", "") if isinstance(reply, list) else "whole"
            kinds[f"{frame} {dotted(path)}", limit or path] = path, value
    chosen = random.Random(len(kinds)).sample(list(kinds), min(limit or len(kinds), len(kinds)))
    silent = set()
    for key in chosen:
        path, value = kinds[key]
        marked = changed(reply, path, value)
        for target, (plain_text, plain_losses, _) in plain.items():
            text, losses, failed = translated(protocol, target, marked)
            # A number may be shown within a sum, so any change in what the client gets counts.
            arrived = text != plain_text if value == NUMBER else MARKER in text
            if arrived or failed or losses - plain_losses:
                continue
            events, result = decode(protocol, wire(marked))
            if not any(accounts_for(loss, path, marked, events, result) for loss in losses):
                silent.add(f"{key[0]} -> {target}")
    return sorted(silent)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_no_field_of_a_sample_vanishes(name):
    assert silent_fields(name.partition("/")[0], SAMPLES[name]) == []


def recorded_frames(path):
    """The frames up to the stream's end. What follows that is no part of the reply."""
    frames = payloads_of(path.read_bytes())
    decoder = deltawire.Decoder(path.parent.name)
    for count, frame in enumerate(frames, 1):
        decoder.feed(wire([frame]))
        if decoder.state in ("completed", "failed"):
            return frames[:count]
    return frames


def some(paths, count):
    small = [path for path in paths if path.stat().st_size < 30_000]
    return random.Random(0).sample(small, min(count, len(small)))


@needs_corpus
@pytest.mark.parametrize(
    "path", some(RECORDED, 60) + some(sorted(GOOGLE.glob("streams/gemini/*.sse")), 12), ids=label
)
def test_no_field_of_a_recorded_stream_vanishes(path):
    assert silent_fields(path.parent.name, recorded_frames(path), limit=25) == []


@needs_corpus
@pytest.mark.parametrize("path", some(sorted(CORPUS.glob("exchanges/*/*.json")), 60), ids=label)
def test_no_field_of_a_recorded_whole_reply_vanishes(path):
    for turn in json.loads(path.read_bytes())["turns"][:2]:
        if isinstance(turn.get("response"), dict):
            assert silent_fields(path.parent.name, turn["response"], limit=25) == []
