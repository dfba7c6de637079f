"""The pairs of protocols on which the transport is tested."""

import pytest

from tests import support
from tests.support.harness import PAIRS

every_way = pytest.mark.parametrize(
    ("client", "upstream"), PAIRS + [(protocol, None) for protocol in support.PROTOCOLS]
)
