"""Compactions and containers in envelopes, which a request cannot do without."""

import pytest

from deltawire._model.envelopes import MARK, seal
from deltawire.requests import convert_request, held_state
from tests.support import bodies as b

COMPACTION = {"type": "compaction", "id": "cmp_1", "encrypted_content": "history"}
CONTAINER = {"container": "container_1"}


def compacted(content):
    return b.request("responses", COMPACTION | {"encrypted_content": content}, b.user("go"))


def named(name):
    return b.request("messages", b.user("go"), container=name)


def with_skills(name):
    return named({"id": name, "skills": []})


CASES = pytest.mark.parametrize(
    ("protocol", "build", "state", "original"),
    [
        ("responses", compacted, COMPACTION, "history"),
        ("messages", named, CONTAINER, "container_1"),
        ("messages", with_skills, CONTAINER, "container_1"),
    ],
)


@CASES
def test_a_handle_is_opened_only_for_its_issuer(protocol, build, state, original):
    body = build(seal("b", protocol, state))
    opened = convert_request(body, protocol, protocol, issuer="b", origin="a", strict=True)
    assert opened.body == build(original)
    held = held_state(body, protocol)
    assert (held.issuers, held.handle_issuers, held.handle) == ({"b"}, {"b"}, True)
    for target in (protocol, "chat"):
        assert b.refusal(body, protocol, target, issuer="a").codes == ["state_handle"]
    dropped = convert_request(body, protocol, protocol, issuer="a", allow=["state_handle"])
    assert dropped.body == b.request(protocol, b.user("go"))


@CASES
def test_a_damaged_handle_is_refused(protocol, build, state, original):
    for sealed in (MARK + "x", seal("b", protocol, {"role": "system"}), seal("b", "chat", state)):
        assert b.refusal(build(sealed), protocol, protocol, issuer="b").codes == ["state_handle"]
