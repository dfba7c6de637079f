import pytest

from deltawire.requests import (
    FEATURES,
    Support,
    Unsupported,
    capability,
    convert_request,
)
from tests.requests.features import EXAMPLES, own_reasoning
from tests.support import PROTOCOLS


def observed(feature, source, target):
    examples = own_reasoning(target) if feature == "own_reasoning_state" else EXAMPLES[feature]
    if source not in examples:
        return None
    try:
        lost = convert_request(examples[source], source, target).losses
    except Unsupported:
        return Support.UNSUPPORTED
    return Support.LOSSY if lost else Support.KEPT


@pytest.mark.parametrize("feature", FEATURES)
def test_the_matrix_says_what_conversions_do(feature):
    pairs = [(source, target) for source in PROTOCOLS for target in PROTOCOLS]
    stated = {pair: capability(feature, *pair) for pair in pairs}
    assert stated == {pair: observed(feature, *pair) for pair in pairs}


def test_an_unknown_feature_is_named():
    with pytest.raises(ValueError, match="video"):
        capability("video", "chat", "messages")
