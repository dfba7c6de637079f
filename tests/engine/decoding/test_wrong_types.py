"""No JSON value, wherever it stands, makes a decoder or a translation raise."""

import random

import pytest

import deltawire
from tests.support import decode, translate
from tests.support.gemini import ALL_PROTOCOLS
from tests.support.invariants import check_decoding
from tests.support.samples import SAMPLES, changed, places, wire

VALUES = (
    None,
    True,
    False,
    0,
    -1,
    1.5,
    1 << 70,
    "",
    "x",
    [],
    [0],
    ["x"],
    [{}],
    [[1]],
    {},
    {"x": [1]},
)


@pytest.mark.parametrize("name", SAMPLES)
def test_any_one_value_may_have_any_type(name):
    protocol, reply = name.partition("/")[0], SAMPLES[name]
    draw = random.Random(name)
    for path, _ in places(reply):
        for value in VALUES:
            body = wire(changed(reply, path, value))
            check_decoding(protocol, [body])
            decode(None, body, keep_text=False)
            target = draw.choice(ALL_PROTOCOLS)
            assert all(loss.code for loss in translate(protocol, target, body)[1].losses)
            assert deltawire.translate_response(body, protocol, target).content


@pytest.mark.parametrize("name", SAMPLES)
def test_so_may_several_in_frames_that_are_lost_or_repeated(name):
    protocol, draw = name.partition("/")[0], random.Random(name)
    for _ in range(400):
        reply = SAMPLES[name]
        if isinstance(reply, list):
            reply = [frame for frame in reply for _ in range(draw.choice((0, 1, 1, 1, 1, 2)))]
            reply.insert(draw.randrange(len(reply) + 1), draw.choice(SAMPLES[name]))
        for _ in range(draw.randrange(4)):
            reply = changed(reply, draw.choice(list(places(reply)))[0], draw.choice(VALUES))
        check_decoding(protocol, [wire(reply)])
        decode(protocol, wire(reply), keep_text=False)
