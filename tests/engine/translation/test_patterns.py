"""The core's writer of frames, which fills the holes of a pattern."""

import json

import pytest

from deltawire import StopReason
from deltawire._core import Output, filled

VALUES = [
    *("", 'a"\\\n\x00\x7f', "%j%b%n%t%", "é🙂", "\ud83d", StopReason.STOP),
    *(0, 7, -1, 2**30, 2**70, True, None, 0.5, [], {"a": ["%j"]}),
]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_a_value_stays_one_json_value(value):
    first, second = json.loads(filled(b"[%j,%j]", value, "end"))
    assert (first, second) == (value, "end")
    assert isinstance(value, type(first))


def test_frames_and_deltas_share_one_sequence():
    out = Output()
    deltas = out.template(b'%b"%t"%j:%n;', b"%t", 5)
    out.fill(b"%n,%n;")
    deltas.write('"%n')
    out.fill(b"%n")
    assert out.take() == b'0,1;%t"\\"%n"5:2;3'


@pytest.mark.parametrize(
    ("pattern", "values"),
    [(b"%j", ()), (b"", (1,)), (b"%", ()), (b"%t", ()), (b"%b", ("a",)), (b"%j", (object(),))],
)
def test_a_frame_that_cannot_be_filled_leaves_nothing(pattern, values):
    out = Output()
    out.write(b"earlier")
    with pytest.raises((TypeError, ValueError)):
        out.fill(b"event %n " + pattern, *values)
    assert (out.take(), out.sequence) == (b"earlier", 0)
