"""Separate decoders run side by side, and a shared one fails cleanly."""

import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.streams import turn
from deltawire import Decoder, Tokenizer, Translator
from tests.support import PROTOCOLS, decode, pieces


@pytest.fixture(autouse=True)
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this build has a GIL")
def test_importing_leaves_the_gil_off():
    assert not sys._is_gil_enabled()


def test_separate_decoders_agree_in_threads():
    jobs = [(protocol, turn(protocol, "arguments", 500)) for protocol in PROTOCOLS] * 8
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda job: decode(*job), jobs)) == [decode(*job) for job in jobs]


@pytest.mark.parametrize("make", [Tokenizer, Decoder, lambda: Translator("chat", "responses")])
@pytest.mark.parametrize("size", [None, 100])
def test_a_decoder_shared_by_mistake_refuses_or_survives(make, size):
    frames = turn("chat", deltas=500)[:-3]
    chunks = pieces(b"".join(frames), size) if size else frames
    shared = make()

    def abuse(_):
        refusals = set()
        for number, chunk in enumerate(chunks):
            try:
                shared.feed(chunk)
                if number % 50 == 0 and hasattr(shared, "result"):
                    assert isinstance(shared.result.text, str)
            except RuntimeError as error:
                refusals.add(str(error))
        return refusals

    with ThreadPoolExecutor(4) as pool:
        assert all("is in use" in text for seen in pool.map(abuse, range(4)) for text in seen)
    shared.close()
