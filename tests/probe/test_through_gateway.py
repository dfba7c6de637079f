"""`deltawire serve` neither hides a server's faults nor adds any."""

import pytest

from deltawire.probe import Target, probe
from tests.probe.endpoint import MODEL, Endpoint, verdicts
from tests.support import PROTOCOLS
from tests.support.harness import Command
from tests.support.loopback import Loopback

FAULTS = ("drops_developer", "ignores_none", "drops_errors", "ignores_strict", "ignores_schema")


@pytest.fixture(scope="module", params=PROTOCOLS)
def route(request, tmp_path_factory):
    """An upstream that speaks one protocol, and the real command in front of it."""
    folder, protocol = tmp_path_factory.mktemp("serve"), request.param
    endpoint = Endpoint((), None, [protocol])
    with Loopback(endpoint) as server:
        flags = ("--upstream", server.url, "--protocol", protocol, "--store", folder / "store.db")
        with Command(folder, *flags) as gateway:
            yield endpoint, Target(server.url, protocol, MODEL), gateway.url


@pytest.mark.parametrize(
    "faults",
    [(), FAULTS, ("drops_results", "alters_state", "hides_cut", "error_as_500"), ("weak",)],
    ids=["conforming", "ignoring", "breaking", "weak"],
)
def test_every_client_protocol_gets_the_direct_verdicts(route, faults):
    endpoint, direct, url = route
    endpoint.faults = set(faults)
    first, *through = probe(direct, *(Target(url, protocol, MODEL) for protocol in PROTOCOLS))
    assert (set(verdicts(first).values()) == {"pass"}) == (not faults)
    # The gateway knows the limit, so its clients learn of a cut that the server hides.
    mended = {"cut": "pass"} if "hides_cut" in faults else {}
    for report in through:
        assert verdicts(report) == verdicts(first) | mended


def test_the_gateways_losses_are_shown(route):
    endpoint, direct, url = route
    endpoint.faults = set()
    (report,) = probe(Target(url, "messages", MODEL), checks="tool-error")
    assert ("error_flag" in report.losses) == (direct.protocol != "messages")
