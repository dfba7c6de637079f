"""The shape cache changes nothing but speed, for streams drawn from a grammar."""

import random

import pytest

from tests.engine.decoding.grammar import random_stream
from tests.support import PROTOCOLS
from tests.support.invariants import check_decoding, check_translation


def check_seed(protocol, seed):
    rng = random.Random(seed)
    chunks = random_stream(rng, protocol)
    check_decoding(protocol, chunks)
    check_translation(protocol, rng.choice(PROTOCOLS), chunks)
    check_decoding(protocol, chunks, keep_text=False)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("first_seed", [0, 500])
def test_events_results_and_translated_bytes_are_equal_with_the_cache_off(protocol, first_seed):
    for seed in range(first_seed, first_seed + 500):
        check_seed(protocol, seed)
