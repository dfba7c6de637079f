"""A stream whose ids are locked on its bytes must say what parsing each frame would make of it."""

import json
import random

import pytest

from deltawire._exchange.ownership import OwnedIds
from deltawire._protocols.responses.request import chaining
from tests.support.streams import turn

MEMBERS = [
    '"item_id":"msg_1"',
    '"item_id": "msg_1"',
    '"item_id" : "msg_1"',
    '"item_id":"msg_2"',
    '"item_id":"msg_12"',
    '"item_id":"msg_\\u0031"',
    '"item_id":null',
    '"\\u0069d":"msg_3"',
    '"response_i\\u0064":"resp_1"',
    '"response_id":"resp_1"',
    '"call_id":"msg_1"',
    '"item":{"id":"msg_2"}',
    '"delta":"valid"',
    '"delta":"\\"item_id\\":\\"msg_1\\""',
    '"delta":"msg_1"',
    '"delta":"\\u00e9"',
]


def owned(rules=chaining.CHAINING):
    return OwnedIds("key", True, rules)


def payloads(frames):
    return [line[6:] for line in frames.splitlines() if line.startswith(b"data: ")]


def assert_locked_as_if_parsed(chunks):
    ids, parsing = owned(), owned()
    for chunk in chunks:
        expected = [json.loads(parsing.lock_reply(data)) for data in payloads(chunk)]
        assert [*map(json.loads, payloads(ids.lock_frames(chunk)))] == expected, chunk


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_members_is_locked_as_if_parsed(seed):
    rng = random.Random(seed)

    def frame():
        members = rng.sample(MEMBERS, rng.randrange(3))
        by_name = {next(iter(json.loads(f"{{{member}}}"))): member for member in members}
        return f"event: e\ndata: {{{','.join(by_name.values())}}}\n\n".encode()

    assert_locked_as_if_parsed(
        b"".join(frame() for _ in range(rng.randint(1, 2))) for _ in range(1500)
    )


@pytest.mark.parametrize("content", ["text", "arguments"])
def test_deltas_are_locked_without_being_parsed(content):
    frames, parsed = turn("responses", content, 200), []
    assert_locked_as_if_parsed(frames)

    def lock_reply(value, ids):
        parsed.append(value)
        chaining.CHAINING.lock_reply(value, ids)

    ids = owned(chaining.CHAINING._replace(lock_reply=lock_reply))
    assert b'"msg_0a3f' not in b"".join(map(ids.lock_frames, frames))
    assert len(parsed) < 15


def test_every_name_that_is_locked_has_the_suffix_that_is_searched_for():
    for name in chaining._ID_FIELDS + chaining._CURSOR_FIELDS:
        assert name.encode().endswith(chaining.CHAINING.id_suffix)
