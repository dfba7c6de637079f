"""Translation through filters, against a peer that has none."""

import re
from functools import partial

import pytest

from benchmarks.peers import translators
from benchmarks.test_translation import over
from deltawire import CheckCalls, Redact, Translator
from tests.support import decode
from tests.support.streams import turn

EMAIL = r"(?a)[\w.%+'À-ž-]+@[\wÀ-ž-]+(?:\.[\wÀ-ž-]+)+"
CASES = {
    "Redact": ("text", Redact(EMAIL, "[email]")),
    "CheckCalls": ("arguments", CheckCalls(lambda call: call.name != "rm")),
}


def translate(source, target, filters, frames):
    translator = Translator(source, target, filters=filters)
    output = [translator.feed(frame) for frame in frames]
    output.append(translator.close())
    return output


@pytest.mark.parametrize(("source", "target"), [("chat", "messages"), ("messages", "chat")])
@pytest.mark.parametrize("name", CASES)
def test_long_turn(compare, source, target, name):
    content, entry = CASES[name]
    frames = turn(source, content)
    ours = partial(translate, source, target, [entry])
    wanted = decode(source, frames)[1].parts[0].text
    if name == "Redact":
        wanted = re.sub(EMAIL, "[email]", wanted)
    assert decode(target, ours(frames))[1].parts[0].text == wanted
    contenders = {"deltawire": ours, "llm-rosetta": translators(source, target)["llm-rosetta"]}
    timed = {label: over([frames], function) for label, function in contenders.items()}
    compare(f"{source} to {target}, with {name}", timed, len(frames), targets={"llm-rosetta": 1})
