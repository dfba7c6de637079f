"""The endpoint under test, and the secrets that must stay out of all that is said about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx

from deltawire._endpoints import endpoint_url, request_headers
from deltawire._redaction import Secrets
from deltawire.live.summary import _without_secrets
from deltawire.requests import Profile

MAX_QUOTE_LENGTH = 160


@dataclass(frozen=True, slots=True)
class Target:
    """`extra` is merged into every request, and `call_extra` into those that force a tool call."""

    base_url: str = field(repr=False)
    protocol: str
    model: str
    api_key: str | None = field(default=None, repr=False)
    profile: Profile = field(default_factory=Profile, repr=False)
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)
    call_extra: Mapping[str, Any] = field(default_factory=dict, repr=False)
    _secrets: Secrets = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        request_headers(self.protocol, self.api_key)
        url = endpoint_url(self.base_url, self.protocol)
        try:
            httpx.URL(url), urlsplit(url).port
        except (httpx.InvalidURL, ValueError):
            raise ValueError("the base URL has an invalid host, port or character") from None
        if not self.model.strip() or not self.model.isprintable():
            raise ValueError("the model's name is empty or holds a control character")
        object.__setattr__(self, "_secrets", Secrets(self.base_url, self.api_key))

    @property
    def endpoint(self) -> str:
        """The URL that takes the requests, without its credentials and query."""
        return self.redact(_without_secrets(endpoint_url(self.base_url, self.protocol)) or "")

    def redact(self, text: str, *, placeholders: bool = True) -> str:
        return self._secrets.redact(text, placeholders=placeholders)

    def quote(self, text: str) -> str:
        """The endpoint's own words, made short, printable and free of secrets."""
        text = " ".join(self.redact(text).split())
        return repr(text if len(text) <= MAX_QUOTE_LENGTH else text[:MAX_QUOTE_LENGTH] + "...")


def merged(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Objects merge, lists extend, null removes, and any other value replaces."""
    result = dict(body)
    for name, value in extra.items():
        present = result.get(name)
        if value is None:
            result.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(present, Mapping):
            result[name] = merged(present, value)
        elif isinstance(value, list) and isinstance(present, list):
            result[name] = present + value
        else:
            result[name] = value
    return result
