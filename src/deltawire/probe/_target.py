"""The endpoint under test, and the secrets that must stay out of all that is said about it."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import httpx

from deltawire._base.copies import RebuiltFromFields
from deltawire._base.enums import ProtocolName
from deltawire._base.redaction import Secrets, bare_url
from deltawire._base.reprs import short_repr
from deltawire._exchange.headers import KeyHook
from deltawire._exchange.upstream import Upstream
from deltawire._http.tokens import authorized
from deltawire._model.requests.profile import ProfileLike

MAX_QUOTE_LENGTH = 160
_ACCESS = ("api_key", "key_hook", "key_header", "key_scheme", "headers", "headers_env")


@short_repr()
@dataclass(frozen=True)
class Target(RebuiltFromFields):
    """An endpoint and a model to probe.

    `extra` is merged into every request, and `call_extra` into those that force a tool call. The
    arguments for the key and the headers are those of an `Upstream`.
    """

    base_url: str = field(repr=False)
    protocol: ProtocolName
    model: str
    api_key: str | None = field(default=None, repr=False)
    profile: ProfileLike | None = field(default=None, repr=False)
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)
    call_extra: Mapping[str, Any] = field(default_factory=dict, repr=False)
    _: KW_ONLY
    key_hook: KeyHook | None = field(default=None, repr=False)
    key_header: str | None = None
    key_scheme: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers_env: Mapping[str, str] = field(default_factory=dict)
    upstream: Upstream = field(init=False, repr=False, compare=False)
    _secrets: list[Secrets] = field(default_factory=list, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Without a profile, a server is held to its protocol's own API.
        profile = {} if self.profile is None else self.profile
        access = {name: getattr(self, name) for name in _ACCESS}
        upstream = Upstream(self.base_url, self.protocol, profile=profile, **access)
        try:
            httpx.URL(upstream.endpoint)
        except httpx.InvalidURL:
            raise ValueError("the base URL has an invalid host, port or character") from None
        if not self.model.strip() or not self.model.isprintable():
            raise ValueError("the model's name is empty or holds a control character")
        object.__setattr__(self, "upstream", upstream)

    @property
    def endpoint(self) -> str:
        """The URL that takes the requests, without its credentials and query."""
        return self.redact(bare_url(self.upstream.endpoint) or "")

    def redact(self, text: str, *, placeholders: bool = True) -> str:
        for secrets in self._secrets or [self.upstream.secrets]:
            text = secrets.redact(text, placeholders=placeholders)
        return text

    async def _authorized(self, seconds: float) -> Upstream:
        """The upstream for one request. A token from its hook stays a secret from then on."""
        upstream = await authorized(self.upstream, seconds)
        if upstream is not self.upstream:
            self._secrets.append(upstream.secrets)
        return upstream

    def quote(self, text: str) -> str:
        """The endpoint's own words, made short, printable and free of secrets."""
        text = " ".join(self.redact(text).split())
        return repr(text if len(text) <= MAX_QUOTE_LENGTH else text[:MAX_QUOTE_LENGTH] + "...")


def merged(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Return a body with `extra` applied: objects merge, lists extend, and null removes a field."""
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
