"""What `make servers` found in real vLLM, SGLang, Ollama and llama.cpp, from recordings."""

import pytest

from deltawire.requests import Unsupported, convert_request
from tests.real_servers import cuts, recordings
from tests.real_servers.parts import parts_of
from tests.real_servers.replaying import replay
from tests.support import PROTOCOLS
from tests.support.driver import upstreams

pytestmark = [
    pytest.mark.parametrize("protocol", PROTOCOLS),
    pytest.mark.parametrize("server", cuts.FAILURES),
]


@pytest.mark.parametrize("client", PROTOCOLS)
def test_no_recorded_cut_passes_for_an_ending(server, protocol, client):
    insisting = {"extends": server, "avoided_protocols": []}
    listed, faults = upstreams(protocol, profile=insisting), {}
    for reply in recordings.replies(server):
        # Conversion asks a Responses server for at least 16 tokens, so it never gets these replies.
        is_raised = client != protocol == "responses" and reply.limit < 16
        is_hidden = cuts.is_hidden(server, protocol, reply.cause, reply.tokens)
        if reply.protocol != protocol or is_raised or is_hidden:
            continue
        view = replay(reply, client, listed)
        if reply.cause is None:
            assert view == cuts.View(True, cuts.CALLS)
        elif found := view.faults():
            faults[reply.is_streamed, reply.cause, reply.tokens] = found
    assert not faults


def test_a_part_that_the_server_loses_never_goes_to_it_as_it_is(server, protocol):
    parts, lost = parts_of(protocol), recordings.lost_parts(server)[protocol]
    # A rejection is no silent loss, and a correction may mend it. Only discovery can learn that a
    # model has no vision.
    silent = [name for name in lost if lost[name].startswith("lost") and "image" not in name]
    assert silent
    for name in silent:
        try:
            conversion = convert_request(parts[name].body, protocol, protocol, profile=server)
        except Unsupported:
            assert parts[name].excuses, name
        else:
            assert conversion.losses or not parts[name].missing(str(conversion.body)), name
            assert conversion.body != parts[name].body, name
