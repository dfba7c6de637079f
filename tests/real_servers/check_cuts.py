"""Every cut of a turn with two calls, on each real server. Start this with `make servers`."""

import pytest

from tests.real_servers import cuts
from tests.support import PROTOCOLS

pytestmark = [
    pytest.mark.parametrize("client", PROTOCOLS, ids="from-{}".format),
    pytest.mark.parametrize("is_streamed", [True, False], ids=["stream", "whole"]),
]


@pytest.fixture
def ask(server, gateway, client, is_streamed, record_property):
    def view_of(kind, limit=cuts.AMPLE, **failure):
        server.say(cuts.TURN, **failure)
        response = gateway.post(client, cuts.request(client, limit, is_streamed))
        # An error proves nothing unless the model was reached.
        assert server.seen, response.text
        record_property("turn", kind)
        return cuts.view(client, response.status_code, response.content)

    return view_of


@pytest.fixture
def length(server, ask):
    """The number of the turn's tokens. The turn must arrive whole when nothing cuts it."""
    assert ask("whole") == cuts.View(True, cuts.CALLS)
    return server.seen[0]["tokens"]


def test_no_token_limit_passes_for_an_ending(ask, length):
    views = {limit: ask("cut", limit) for limit in range(1, length + 1)}
    faults = {limit: view.faults() for limit, view in views.items()}
    assert not {limit: found for limit, found in faults.items() if found}


def test_no_engine_failure_passes_for_an_ending(server, gateway, ask, length):
    faults = {}
    for failure in cuts.FAILURES[server.name]:
        for after in range(1, length + 1):
            if not cuts.is_hidden(server.name, gateway.protocol, failure, after):
                faults[failure, after] = ask("cut", failure=failure, after=after).faults()
                continue
            # The exception holds only while a model that stops there by itself looks the same.
            hidden = ask("cut with no trace", failure=failure, after=after)
            assert hidden == ask("ended early", failure="stop", after=after)
    assert not {cut: found for cut, found in faults.items() if found}
