"""One server and account, and the HTTP requests that it is sent."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from hashlib import blake2s
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from deltawire._model.enums import ProtocolName
from deltawire._model.losses import LossCode
from deltawire._model.redaction import Secrets
from deltawire._model.requests.policy import check_codes
from deltawire._model.requests.profile import resolve_profile
from deltawire._model.requests.servers import SERVERS, server_at
from deltawire._model.settings import blaming
from deltawire._protocols import PROTOCOLS

_DEFAULT_PORTS = {"http": 80, "https": 443}
_KEY_HEADERS = ("x-api-key", "api-key", "authorization")


class HttpRequest(NamedTuple):
    """What a driver is to send. Header names are in lower case."""

    method: str
    url: str
    headers: dict[str, str]
    content: bytes | None = None
    stream: bool = False


def read_secret(variable: str) -> str:
    """The value of an environment variable that must be set."""
    # The name is quoted only if it looks like one: a key is easily pasted in its place.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
        raise ValueError("expected the name of an environment variable, in capitals")
    if not (value := os.environ.get(variable, "").strip()):
        raise ValueError(f"the environment variable {variable} is not set")
    return value


@dataclass
class Upstream:
    """One server and account. `url` is the base URL as the vendor's SDK takes it.

    `model` replaces the client's. The key is `api_key`, or the variable that `key_env` names.
    Without a `profile`, requests are converted under that of the host's vendor, or `compatible`,
    and those in the upstream's own protocol pass untouched: `has_profile` is then false.
    """

    url: str = field(repr=False)
    protocol: ProtocolName
    _: KW_ONLY
    model: str | None = None
    key_env: str | None = None
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    profile: Any = None  # given as a name, a table, a `Profile` or None, and kept as a `Profile`
    allow: Sequence[LossCode] = ()
    name: str | None = None

    def __post_init__(self) -> None:
        with blaming("protocol"):
            self._endpoint = PROTOCOLS[self.protocol].endpoint
        with blaming("url"):
            server = server_at(urlsplit(self.url.strip()).hostname or "")
            self._vendor_root = SERVERS[server].roots.get(self.protocol, "")
            self.endpoint = self.url_for(self._endpoint.path)
        with blaming("profile"):
            self.has_profile = self.profile is not None
            given = self.profile if self.has_profile else server
            self.profile = resolve_profile(given, self.protocol)
        with blaming("allow"):
            check_codes(self.allow)
        with blaming("api_key" if self.key_env is None else "key_env"):
            key = self.api_key if self.key_env is None else read_secret(self.key_env)
            self._headers = self._own_headers((key or "").strip())
        self.secrets = Secrets(self.url, key)
        # The tag on this upstream's state. Replicas derive the same one, and it reveals nothing.
        identity = self.name or f"{self.endpoint} {self.key_env or self.api_key}"
        self.issuer = blake2s(f"{self.protocol} {identity}".encode(), digest_size=5).hexdigest()
        url = urlsplit(self.endpoint)
        self.label = self.name or f"{url.hostname}:{url.port or _DEFAULT_PORTS[url.scheme]}"

    @classmethod
    def of_request(cls, url: str, protocol: ProtocolName, headers: Mapping[str, str]) -> "Upstream":
        """The one that another's request went to, so that its key is known for a secret."""
        keys = (headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS)
        upstream = cls(url, protocol)
        upstream.endpoint, upstream.secrets = url, Secrets(url, next(filter(None, keys), None))
        return upstream

    def url_for(self, path: str, query: str = "") -> str:
        """The URL of a path under the API's root, in one spelling however the base was written."""
        url, own_path = urlsplit(self.url.strip()), self._endpoint.path
        try:
            is_default = url.port == _DEFAULT_PORTS.get(url.scheme)
        except ValueError:
            raise ValueError("the base URL has an invalid host, port or character") from None
        if url.scheme not in _DEFAULT_PORTS or not url.hostname:
            raise ValueError("a base URL starts with http:// or https:// and a host")
        base = url.path.rstrip("/")
        root = base.removesuffix(own_path) if base.endswith(own_path) else self._endpoint.root(base)
        if self._vendor_root and (base == "/v1" or f"{self._vendor_root}/".startswith(f"{base}/")):
            root = self._vendor_root
        user, at, host = url.netloc.rpartition("@")
        return url._replace(
            netloc=user + at + (host.rpartition(":")[0] if is_default else host).lower(),
            path=quote(root + path, safe="/%:@!$&'()*+,;="),
            query="&".join(filter(None, (url.query, query))),
            fragment="",
        ).geturl()

    def post(self, content: bytes, stream: bool, features: Mapping[str, str] = {}) -> HttpRequest:
        """The request for a model's reply. `features` are the client's headers that go along."""
        headers = {"content-type": "application/json", **self._headers, **features}
        return HttpRequest("POST", self.endpoint, headers, content, stream)

    def list_models(self) -> HttpRequest:
        """The request for the server's list of models."""
        url = self.url_for("/models", self._endpoint.models_query)
        return HttpRequest("GET", url, self._headers.copy())

    def _own_headers(self, key: str) -> dict[str, str]:
        if not (key.isascii() and key.isprintable()):
            # An HTTP library would refuse it too, but would quote the key in its error.
            raise ValueError("the API key holds a character that cannot go in a header")
        headers = {
            **self._endpoint.fixed_headers,
            **(self._endpoint.key_header(key) if key else {}),
        }
        return headers | {name.lower(): value for name, value in self.headers.items()}
