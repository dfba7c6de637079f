"""Translation, bytes to bytes, with one frame per `feed`."""

from functools import partial
from itertools import permutations

import pytest

from benchmarks.corpus import readable_by, recorded
from benchmarks.peers import translators
from deltawire import Translator, translate_response
from tests.support import PROTOCOLS, decode
from tests.support.streams import turn

each_direction = pytest.mark.parametrize(("source", "target"), list(permutations(PROTOCOLS, 2)))


def translate(source, target, frames):
    translator = Translator(source, target)
    output = [translator.feed(frame) for frame in frames]
    output.append(translator.close())
    return output


def over(inputs, function):
    return function and (lambda: [function(entry) for entry in inputs])


@each_direction
@pytest.mark.parametrize("content", ["text", "arguments"])
def test_long_turn(compare, source, target, content):
    frames = turn(source, content)
    contenders = {"deltawire": partial(translate, source, target), **translators(source, target)}
    wanted = decode(source, frames)[1].parts[0].text

    def check(function):
        assert decode(target, function(frames))[1].parts[0].text == wanted

    for name, function in list(contenders.items()):
        # A peer that refuses the stream or gets it wrong is not doing the same job.
        if function and not readable_by([function], check):
            assert name not in ("deltawire", "llm-rosetta")
            del contenders[name]
    timed = {name: over([frames], function) for name, function in contenders.items()}
    compare(f"{source} to {target}, {content}", timed, len(frames), targets={"llm-rosetta": 40})


def compare_on(compare, case, inputs, ours, peers, unit, target):
    """Each peer fails on some recordings, so all are timed on those that every one can take."""
    inputs = readable_by(inputs, *filter(None, peers.values()))
    timed = {
        name: over(inputs, function) for name, function in {"deltawire": ours, **peers}.items()
    }
    compare(
        f"{case} ({len(inputs)})",
        timed,
        len(inputs),
        unit,
        dict.fromkeys(peers, 2) | {"llm-rosetta": target},
    )


@each_direction
def test_short_recorded_streams(compare, source, target):
    streams = [stream for stream in recorded(source) if len(stream) <= 30]
    ours, peers = partial(translate, source, target), translators(source, target)
    compare_on(
        compare, f"{source} to {target}, short recordings", streams, ours, peers, "stream", 1.5
    )


@each_direction
def test_whole_responses(compare, source, target):
    replies = [translate_response(b"".join(stream), source, source) for stream in recorded(source)]
    bodies = [reply.content for reply in replies if reply.status == 200]
    peers = translators(source, target, whole=True)

    def ours(body):
        return translate_response(body, source, target).content

    compare_on(
        compare, f"{source} to {target}, whole responses", bodies, ours, peers, "response", 2
    )
