"""The `--quick` option, and two settings that only make the suite faster."""

import gc
import sys
from functools import cache

import certifi
import pytest

from tests.support import tiers

is_slow = cache(tiers.is_slow)


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="leave out the slow tests, and forbid sockets and processes",
    )


def pytest_configure(config):
    # The garbage collector would walk all collected tests and the SDKs again and again.
    gc.set_threshold(50_000)
    if config.option.quick:
        config.option.markexpr = "not slow"
        sys.addaudithook(tiers.guard)


def pytest_ignore_collect(collection_path, config):
    return True if config.option.quick and is_slow(collection_path) else None


def pytest_itemcollected(item):
    if is_slow(item.path):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish(session):
    gc.freeze()


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown():
    stopped, tiers.stopped[:] = tiers.stopped[:], []
    assert not stopped, "mark this test with pytest.mark.slow"


@pytest.fixture(scope="session", autouse=True)
def one_authority(tmp_path_factory):
    """Trust one public authority in place of some 150, here and in the commands that tests start.

    Each new HTTP client parses them all, even for plain HTTP, and no test leaves this machine.
    """
    first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----\n")
    path = tmp_path_factory.mktemp("authorities") / "one.pem"
    path.write_text(first + end, encoding="ascii")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(path))
        patch.setattr(certifi, "where", lambda: str(path))
        yield
