"""The payload builder's short cuts for whole responses, shared heads and long decimals."""

import pytest

from deltawire import Decoder
from deltawire._core import dumps
from tests.support import spelled_out

HEAD = b'{"id":"chatcmpl-0123456789","object":"chat.completion.chunk","created":1,"model":"m",'
CHOICES = b'"choices":[{"index":0,"delta":{"role":"assistant"}}]'


def decoded(body, shape_cache=True):
    decoder = Decoder("chat", shape_cache=shape_cache)
    decoder.feed(body)
    decoder.close()
    return decoder.result


@pytest.mark.parametrize(
    "rest",
    [
        CHOICES + b"}",
        b" " + CHOICES + b',"extra":1}',
        b'"id":"other","extra":2,' + CHOICES + b"}",
        b'"error":{"message":"no"}}',
        b"}",
        b"",
    ],
)
def test_a_frame_that_begins_like_the_last_reads_as_it_would_alone(rest):
    frames = [HEAD + CHOICES + b"}", HEAD + rest, HEAD + CHOICES + b"}", b"[DONE]"]
    body = b"".join(b"data: %b\n\n" % frame for frame in frames)
    assert spelled_out(decoded(body)) == spelled_out(decoded(body, False))
    assert decoded(body).native == decoded(body, False).native


@pytest.mark.parametrize("shape_cache", [True, False])
@pytest.mark.parametrize(
    "number",
    [
        b"1784602501.6697173",
        b"0.12345678901234567890123",
        b"-1.2345678901234567e-7",
        b"1.2345678901234567890123e-7",
        b"1.234567890123456e-400",
        b"123456789012345678901234567890",
    ],
)
def test_a_whole_response_keeps_every_digit(number, shape_cache):
    body = b'{"extra":%b,"choices":[{"message":{"content":"a"}}]}' % number
    assert dumps(decoded(body, shape_cache).native["extra"]) == number
