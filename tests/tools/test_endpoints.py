import pytest

from deltawire import Upstream
from deltawire._base.errors import MissingExtra, require

HOST = "http://127.0.0.1:8000"


def endpoint_url(base, protocol):
    return Upstream(base, protocol).endpoint


def request_headers(protocol, key):
    return Upstream(HOST, protocol, api_key=key).list_models().headers


@pytest.mark.parametrize("base", ["", "/", "/v1", "/v1/"])
def test_the_version_is_optional(base):
    assert endpoint_url(HOST + base, "chat") == f"{HOST}/v1/chat/completions"
    assert endpoint_url(HOST + base, "responses") == f"{HOST}/v1/responses"
    assert endpoint_url(HOST + base, "messages") == f"{HOST}/v1/messages"
    assert Upstream(HOST + base, "messages").url_for("/models") == f"{HOST}/v1/models"


@pytest.mark.parametrize(
    ("base", "protocol", "url"),
    [
        ("/v1beta/openai/", "chat", "/v1beta/openai/chat/completions"),
        ("/openai?api-version=1", "responses", "/openai/responses?api-version=1"),
        ("/anthropic", "messages", "/anthropic/v1/messages"),
        ("/chat/completions", "chat", "/chat/completions"),
        ("/v1/messages", "messages", "/v1/messages"),
    ],
)
def test_a_base_means_what_it_means_to_the_sdk(base, protocol, url):
    assert endpoint_url(HOST + base, protocol) == HOST + url


@pytest.mark.parametrize(("base", "protocol"), [("localhost:8000", "chat"), (HOST, "chats")])
def test_a_bad_base_or_protocol_is_refused(base, protocol):
    with pytest.raises(ValueError, match=r"base URL|protocol"):
        endpoint_url(base, protocol)


def test_headers():
    version = {"anthropic-version": "2023-06-01"}
    assert request_headers("chat", "key\r\n") == {"authorization": "Bearer key"}
    assert request_headers("responses", None) == {}
    assert request_headers("messages", "key") == {**version, "x-api-key": "key"}
    assert request_headers("messages", "") == version


def test_a_broken_key_is_not_quoted():
    with pytest.raises(ValueError, match="API key") as caught:
        request_headers("chat", "sec\nret")
    assert "sec" not in str(caught.value)


def test_a_missing_extra_names_its_install_command():
    assert require("json", "redis").__name__ == "json"
    with pytest.raises(MissingExtra, match=r'^absent_module is .*pip install "\.\[redis\]"'):
        require("absent_module", "redis")
