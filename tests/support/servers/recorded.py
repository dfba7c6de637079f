"""The requests in the corpus that a real server answered with 200."""

import json
from functools import cache

from tests.support import CORPUS, label


@cache
def recorded_requests():
    """A label, the protocol and the body of each."""
    return [
        (f"{label(path)}#{number}", path.parent.name, turn["request"])
        for path in sorted(CORPUS.glob("exchanges/*/*.json"))
        for number, turn in enumerate(json.loads(path.read_bytes())["turns"])
        if turn["status"] == 200
    ]
