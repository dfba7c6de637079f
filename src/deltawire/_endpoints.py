"""Where each protocol is served under a base URL, and the headers that it asks for."""

from urllib.parse import urlsplit

from deltawire._vocabulary import check_protocol

PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
ANTHROPIC_VERSION = "2023-06-01"


def endpoint_url(base_url: str, protocol: str) -> str:
    """The URL that takes the protocol's requests."""
    return _under(base_url, protocol, PATHS.get(protocol, ""))


def models_url(base_url: str, protocol: str) -> str:
    return _under(base_url, protocol, "/models")


def request_headers(protocol: str, api_key: str | None) -> dict[str, str]:
    """The protocol's version header and, given a key, its authentication."""
    check_protocol(protocol)
    key = (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        # An HTTP library would refuse it too, but would quote the key in its error.
        raise ValueError("the API key holds a character that cannot go in a header")
    if protocol == "messages":
        return {"anthropic-version": ANTHROPIC_VERSION} | ({"x-api-key": key} if key else {})
    return {"authorization": f"Bearer {key}"} if key else {}


def _under(base_url: str, protocol: str, path: str) -> str:
    check_protocol(protocol)
    url = urlsplit(base_url.strip())
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("a base URL starts with http:// or https:// and a host")
    return url._replace(path=_api_root(url.path.rstrip("/"), protocol) + path, fragment="").geturl()


def _api_root(path: str, protocol: str) -> str:
    if path.endswith(PATHS[protocol]):
        return path.removesuffix(PATHS[protocol])
    # Anthropic's SDK adds the version to any base. OpenAI's adds none, and its compatible
    # servers have roots such as /v1beta/openai, so there only a bare host gets one.
    if protocol == "messages":
        return path.removesuffix("/v1") + "/v1"
    return path or "/v1"
