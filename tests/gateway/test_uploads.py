"""Compressed request bodies, through the real command."""

import gzip
import json
import random
import sys
import tracemalloc
import zlib

import pytest

from deltawire._exchange.answers import Rejection
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.uploads import unpacked
from deltawire._http.callbacks import MAX_INLINE_BYTES
from tests.support.harness import Command, config_for, http, model, question, says
from tests.support.loopback import Loopback

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PACK = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}
LIMIT = 1 << 20
BODY = json.dumps(question("chat", random.Random(1).randbytes(100_000).hex())).encode()
each_encoding = pytest.mark.parametrize("encoding", PACK)


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    with Loopback(model("chat", says("chat", "Hello."))) as server:
        flags = "--upstream", server.url, "--protocol", "chat", "--max-body-bytes", LIMIT
        with Command(tmp_path_factory.mktemp("uploads"), *flags) as command:

            def send(content, encoding):
                server.requests.clear()
                url, headers = f"{command.url}/v1/chat/completions", {"content-encoding": encoding}
                answer = http().post(url, content=content, headers=headers)
                return answer, [request.body for request in server.requests]

            yield send


@each_encoding
@pytest.mark.parametrize("size", [len(BODY), 50_000, 100])
def test_any_number_of_members_is_unpacked(post, encoding, size):
    packed = b"".join(PACK[encoding](BODY[at : at + size]) for at in range(0, len(BODY), size))
    answer, sent = post(packed, encoding.upper())
    assert ("Hello." in answer.text, sent) == (True, [BODY])


@each_encoding
def test_the_limit_counts_unpacked_bytes(post, encoding):
    assert post(PACK[encoding](BODY.ljust(LIMIT)), encoding)[0].is_success
    assert post(PACK[encoding](BODY.ljust(LIMIT + 1)), encoding)[0].status_code == 413


@each_encoding
def test_a_cut_or_corrupt_body_is_a_400(post, encoding):
    packed = PACK[encoding](BODY)
    for broken in (packed[:-1], packed[:50], packed + b"junk", packed[:4] + b"\xff" * 99, BODY):
        answer, sent = post(broken, encoding)
        assert (answer.status_code, sent) == (400, [])
        assert f"not valid {encoding}" in answer.text


@pytest.mark.parametrize("encoding", ["br", "gzip, gzip"])
def test_an_unknown_encoding_is_a_415(post, encoding):
    answer, sent = post(BODY, encoding)
    assert (answer.status_code, sent) == (415, [])
    assert "zstd" in answer.headers["accept-encoding"]
    assert post(BODY, "identity")[1] == [BODY]


@each_encoding
def test_a_bomb_takes_no_more_room_than_the_limit(encoding):
    bomb = PACK[encoding](bytes(16 << 20)) * 64
    tracemalloc.start()
    try:
        with pytest.raises(Rejection) as caught:
            unpacked(bomb, encoding, LIMIT)
        assert tracemalloc.get_traced_memory()[1] < 2 * LIMIT
    finally:
        tracemalloc.stop()
    assert caught.value.error.status == 413


def test_even_a_small_packed_body_is_left_to_a_thread():
    with Loopback() as server:
        exchange = Exchange(config_for((server, "chat")), "chat", 0, {"content-encoding": "zstd"})
    exchange.receive_request(zstd.compress(b"{}"), False, 0)
    assert exchange.backlog > MAX_INLINE_BYTES
