"""What reading a piece of a Chat chunk did, and the shape rule that follows from that.

The core skips Python for a frame that differs from an earlier one only in its text. It needs a
`ShapeRule` for that, which says where the text stands. In Chat only the code that reads a field
knows that place, and a frame may hold the same text twice:

    {"choices": [{"delta": {"reasoning": "Hm", "reasoning_content": "Hm"}}]}

So each method that reads a field returns a `Reading`, and the decoder makes the frame's rule from
it. A reading is one of three things:

    IDLE            nothing happened, so the shapes that have been learned still hold
    appended(...)   one string was added to a part, and another string would only be added too
    UNREPEATABLE    anything else happened, so such a frame must always come to Python

UNREPEATABLE is always correct, and only costs speed. Return it when in doubt.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from deltawire._core import ShapeRule
from deltawire._model.replies.decoder import NO_EFFECT
from deltawire._protocols.common.bookkeeping import CHAT_CHOICE, CHAT_CHUNK

FramePath = tuple[str | int, ...]
_CHOICE = ("choices", 0)


@dataclass(frozen=True, slots=True, eq=False)
class Reading:
    """What a shape would have to do to repeat the reading of a field, a delta or a choice.

    `shape_rule` remembers each by its identity. So only `appended` and `varied` make new ones, and
    they make each once.
    """

    paths: tuple[FramePath, ...] = ()  # where in the delta each copy of the appended string stands
    is_repeatable: bool = True
    is_mirrored: bool = False  # Together copies each delta's text to the choice's `text`
    # The choice's field that differs in every frame, and that the shape hands to the decoder:
    # `logprobs`, or the `message` in which Perplexity restates the whole text so far.
    attached: str | None = None
    unless: str | None = None  # a character that may begin a tag, and so would do more than append

    def with_attached(self, field: str) -> "Reading":
        """The reading with a field of the choice attached. A rule has room for only one."""
        if self.attached or not self.is_repeatable:
            return UNREPEATABLE
        return varied(self, attached=field)


IDLE = Reading()
UNREPEATABLE = Reading(is_repeatable=False)


@cache
def varied(reading: Reading, **changes: Any) -> Reading:
    """The reading with some fields changed."""
    return replace(reading, **changes)


@cache
def appended(*paths: FramePath) -> Reading:
    """The reading of a delta that only added the string which stands at each of these paths."""
    return Reading(paths)


def combined(readings: list[Reading]) -> Reading:
    """The reading of several fields together. A shape can repeat what only one of them did."""
    active = IDLE
    for reading in readings:
        if reading is not IDLE:
            active = reading if active is IDLE else UNREPEATABLE
    return active


@cache
def shape_rule(reading: Reading) -> ShapeRule | None:
    """The rule for a chunk whose one choice was read so, or None if no shape may repeat it."""
    if not reading.is_repeatable:
        return None
    if reading is IDLE:
        return NO_EFFECT
    texts = [(*_CHOICE, "delta", *path) for path in reading.paths]
    if reading.is_mirrored:
        texts.append((*_CHOICE, "text"))
    return ShapeRule(
        texts,
        ignored=[
            *[(name,) for name in CHAT_CHUNK],
            *[(*_CHOICE, name) for name in CHAT_CHOICE],
            (*_CHOICE, "delta", "token_id"),
        ],
        captured=("usage",),
        attached=(*_CHOICE, reading.attached) if reading.attached else (),
        unless=reading.unless,
        restates=reading.attached == "message",
        rounds=reading.attached == "logprobs",
    )
