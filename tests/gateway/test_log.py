"""What a log line explains, and the names of clients' keys."""

from datetime import UTC, datetime
from hashlib import sha256

import pytest

from deltawire._exchange.safe_logging import OMITTED, as_id, as_url_path
from deltawire.gateway import ConfigError, Upstream, load_config
from deltawire.gateway._access import Access
from tests.gateway.operating import SEARCH, bearer, error, lines, routes, written
from tests.support.harness import Command, ask, config_for, http, model, says
from tests.support.loopback import Loopback

NOWHERE = Upstream("http://127.0.0.1:1", "chat")


def test_a_line_says_when_who_where_and_why(tmp_path, both_ways):
    (tmp_path / "ci.key").write_text("old-ci-key\r\nnew-ci-key\r\n", "utf-8-sig")
    top = 'client_keys_env = "KEYS"\nclients.web.key_env = "WEB"\nclients.ci.key_file = "ci.key"'
    down = error(503, headers={"x-request-id": "req_77"}, code="model_overloaded")
    with Loopback(down) as first, Loopback(model("chat", says("chat", "hi"))) as second:
        path = written(tmp_path, routes((first, 'name = "first"'), (second, ""), top=top))
        with Command(tmp_path, "--config", path, KEYS="a,b", WEB="web-key") as command:
            before = datetime.now(UTC).replace(microsecond=0)
            ask(command.url, "messages", bearer("web-key"))
            ask(command.url, "messages", bearer("new-ci-key"), tools=SEARCH)
            http().get(f"{command.url}/v1/files/patient_has_hiv?key=b", headers=bearer("b"))
            ask(command.url, "chat", bearer("wrong"))
            served, refused, unknown, stranger = lines(command, 4)
    assert before <= datetime.fromisoformat(served["time"]) <= datetime.now(UTC)
    assert (served["client"], served["path"], served["status"]) == ("web", "/v1/messages", 200)
    cause = {"error_kind": "overloaded", "error_code": "model_overloaded", "request_id": "req_77"}
    assert served["passed_over"] == [{"upstream": "first", "status": 503, **cause}]
    assert (refused["client"], refused["refused"]) == ("ci", ["hosted_tool"])
    assert [entry["refused"] for entry in refused["passed_over"]] == [["hosted_tool"]] * 2
    assert (unknown["client"], unknown["path"]) == ("key-2", "/v1/files/[?]")
    assert (stranger["status"], stranger.get("client")) == (401, None)


def test_a_passed_over_upstream_cannot_put_the_prompt_or_its_key_in_the_log(tmp_path):
    key = "0a1b2c3d4e5f6a7b"
    replies = [error(500, headers={"x-request-id": word}, code=word) for word in ("pelican", key)]
    with Loopback(*replies) as first, Loopback(model("chat", says("chat", "hi"))) as second:
        path = written(tmp_path, routes((first, 'key_env = "KEY"'), (second, ""), top="rest = 0"))
        with Command(tmp_path, "--config", path, KEY=key) as command:
            for _ in replies:
                ask(command.url, "chat", text="the word is pelican")
            records = lines(command, 2)
    assert [r["passed_over"][0]["request_id"] for r in records] == ["(omitted)", "[key]"]
    assert "pelican" not in str(records) and key not in str(records)


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("", "/"),
        ("/v1/messages/count_tokens", "/v1/messages/count_tokens"),
        ("/v1/responses/resp_1/input_items", "/v1/responses/[?]/input_items"),
        ("/v1/\x1b[2J\n/12345", "/v1/[?]/[?]"),
        ("/v1" * 10_000, "/v1" * 5 + "/[?]"),
    ],
)
def test_only_the_known_steps_of_a_path_are_shown(path, shown):
    assert as_url_path(path) == shown


def test_a_name_does_not_change_who_owns_a_conversation():
    for keys in (["k"], {"web": "k"}, {"web": ["j", "k"]}):
        access = Access(config_for(NOWHERE, client_keys=keys))
        assert access.identify(bearer("k")) == sha256(b"k").hexdigest()


@pytest.mark.parametrize(
    "keys", [{"a": "secret", "b": "secret"}, {"a": ""}, {"a": []}, {"sk-secret" + "0" * 20: "web"}]
)
def test_wrong_named_keys_are_refused_unquoted(keys):
    with pytest.raises(ConfigError, match="client_keys") as raised:
        config_for(NOWHERE, client_keys=keys)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("top", "named"),
    [
        ("clients = {}", "clients: expected at least one"),
        ('clients.web = "secret"', "clients.web: expected a table"),
        ('clients.web.key = "secret"', "clients.web.key: unknown key"),
        ('clients.web.key_file = "secret"', "clients.web.key_file: cannot read"),
    ],
)
def test_a_wrong_client_in_the_file_is_named(top, named, tmp_path):
    with pytest.raises(ConfigError, match=named) as raised:
        load_config(written(tmp_path, routes((NOWHERE, ""), top=top)))
    assert "secret" not in str(raised.value)


def test_a_comment_in_a_key_file_holds_no_keys(tmp_path):
    text = "# the web team\r\nfirst  # since May\r\n#revoked\r\nwith#sign,# revoked-too\r\n"
    (tmp_path / "web.key").write_text(text, "utf-8-sig")
    path = written(tmp_path, routes((NOWHERE, ""), top='clients.web.key_file = "web.key"'))
    assert load_config(path).key_names == {"first": "web", "with#sign": "web"}
    (tmp_path / "web.key").write_text("# revoked\n")
    with pytest.raises(ConfigError, match="holds no key"):
        load_config(path)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("msg_01XFDUDYJgAACzvnptvVoYEL", "msg_01XFDUDYJgAACzvnptvVoYEL"),
        ("req_patient", "req_patient"),
        ("req_patient_has_hiv", OMITTED),
        ("resp_a b", OMITTED),
        ("msg_" + "a" * 125, OMITTED),
        ("chatcmpl-AIza" + "x1" * 10, "chatcmpl-(key)"),
    ],
)
def test_an_id_with_a_usual_opening_is_checked_like_any_other(text, shown):
    assert as_id(text) == shown
