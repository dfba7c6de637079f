from collections import Counter
from typing import NamedTuple

import httpx
import pytest

from tests.real_servers import servers
from tests.support import PATHS, PROTOCOLS
from tests.support.harness import Command


class Front(NamedTuple):
    """A gateway before one protocol of a real server."""

    protocol: str
    http: httpx.Client

    def post(self, client, body):
        return self.http.post(f"/v1{PATHS[client]}", json=body)


# pytest groups the tests by a parameter of this scope, so only one server runs at a time.
@pytest.fixture(scope="session", params=servers.STARTERS)
def server(request):
    with servers.running(request.param) as started:
        yield started


@pytest.fixture(scope="module", params=PROTOCOLS, ids="to-{}".format)
def gateway(request, server, tmp_path_factory):
    flags = (
        "--upstream",
        server.url,
        "--protocol",
        request.param,
        "--profile",
        server.name,
        "--discovery",
    )
    with (
        Command(tmp_path_factory.mktemp("gateway"), *flags) as command,
        httpx.Client(base_url=command.url, timeout=120, trust_env=False) as http,
    ):
        yield Front(request.param, http)


def pytest_terminal_summary(terminalreporter):
    """Say how many turns were cut and what became of the parts, which the tests have noted."""
    counts = Counter(
        f"{kind} {outcome}"
        for report in terminalreporter.getreports("passed")
        for kind, outcome in report.user_properties
    )
    if counts:
        terminalreporter.line(", ".join(f"{name}: {counts[name]}" for name in sorted(counts)))
