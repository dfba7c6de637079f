"""The scanners that find places in a request, on damaged JSON. `make sanitize` runs this too."""

import json
import os
import random

from tests.support.place_invariants import check_places

ROUNDS = int(os.environ.get("DELTAWIRE_PLACES_ROUNDS", "4000"))
ENTRIES = [{"k": ['"]', "\\"]}, '\\\\"', [[], {}], -1.5e-300, None, "é" + "A" * 300]
PIECES = [b"", *b'" \\ [ ] { } , : - e-1 "k": "k":[1], "\\u006b":[2], \0 \xff \n'.split(b" ")]


def test_the_scanners_stay_in_bounds_and_agree_with_a_parser():
    rng = random.Random(0)
    for _ in range(ROUNDS):
        body = {"x": {"k": [1]}, "k": rng.sample(ENTRIES, rng.randrange(6)), "y": "k"}
        text = json.dumps(body, indent=rng.choice([None, 1])).encode()
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(PIECES) + text[at + rng.choice([0, 0, 1, 5, 9999]) :]
        check_places(text, rng.choice([0, 1, 2, 7, 64, 255]))
