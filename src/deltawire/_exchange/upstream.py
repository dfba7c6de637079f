"""One server and account, and the HTTP requests that it is sent.

People write a base URL in many ways, and these all mean the same upstream:

    https://api.openai.com
    https://API.openai.com:443/v1/
    https://api.openai.com/v1/chat/completions

`url_for` brings them to one spelling. That matters beyond convenience, since the `issuer` is a
digest of the URL and the key or its variable's name. It tags reasoning state and response ids that
clients keep, so a change to how it is computed would orphan what they have stored.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache
from hashlib import blake2s
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from deltawire._base.copies import RebuiltFromFields
from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import ConfigError, misused
from deltawire._base.losses import LossCode
from deltawire._base.redaction import Secrets
from deltawire._base.reprs import record_repr, stated_fields
from deltawire._base.settings import (
    ANY,
    FLAG,
    POSITIVE,
    TABLE,
    TEXT,
    TEXTS,
    Rule,
    at_least,
    check_settings,
    config_path,
    setting,
)
from deltawire._core import dumps, loads
from deltawire._exchange.descriptions import Descriptions
from deltawire._exchange.headers import (
    KeyHook,
    Tokens,
    header_value,
    header_word,
    read_headers,
    read_secret,
)
from deltawire._model.protocol import Ask
from deltawire._model.requests.policy import check_codes
from deltawire._model.requests.profile import resolve_profile
from deltawire._protocols import PROTOCOLS
from deltawire._servers.clouds import NO_SIGV4, check_base_url, is_aws_signing, site_at
from deltawire._servers.profiles import SERVERS, server_at
from deltawire._servers.signs import OLLAMA_PORT

# This tells the reader of a server's log why it got a request that no client sent.
DISCOVERY_HEADERS = {"user-agent": "deltawire-discovery"}

_DEFAULT_PORTS = {"http": 80, "https": 443}
# Servers of any protocol may take a key in these, besides the header that the protocol names.
_KEY_HEADERS = ("x-api-key", "api-key", "authorization")
_NAME_OR_TABLE = Rule("a name or a table", lambda value: TEXT.fits(value) or TABLE.fits(value))
_TEXT_OR_EMPTY = Rule("a string", lambda value: isinstance(value, str))


# A long body may be in pieces, which a socket takes without their being copied into one.
Body = bytes | list[bytes | memoryview]


class HttpRequest(NamedTuple):
    """What a driver is to send. Header names are in lower case."""

    method: str
    url: str
    headers: dict[str, str]
    body: Body | None = None
    stream: bool = False
    timeout: float | None = None  # set if it may take less time than the client would allow

    @property
    def content(self) -> bytes | None:
        """The body as one text."""
        return b"".join(self.body) if isinstance(self.body, list) else self.body


@dataclass
class Upstream(RebuiltFromFields):
    """One server and account. `url` is the base URL as the vendor's SDK takes it.

    `model` replaces the client's. The key is `api_key`, the variable that `key_env` names, or
    what `key_hook` returns. `headers_env` names the variable for each header that is a secret.
    Without a `profile`, requests are converted under that of the host's vendor, or `compatible`,
    and those in the upstream's own protocol pass untouched: `has_profile` is then false.

    With the profile `ollama`, or with none on Ollama's port, the server is asked for a model's
    window and vision before its first request. That spends no tokens, but may load the model. The
    answer holds for five minutes, or until a prompt is too long for it. If none comes, the request
    is sent anyway.

    A `key_hook` takes no argument, and may be async. A plain one runs in a thread. If it returns a
    string, it is called for each request. If it returns a token and the Unix time of its expiry,
    the token is kept until five minutes before that, or for half its life if that is longer. After
    a 401 the hook is called again, and the request is sent once more. If the hook raises or takes
    longer than `connect_timeout`, and no earlier token is still valid, the upstream has failed
    with the code `token_unavailable`.

    A `key_scheme` without a `key_header` goes in `authorization`, and that header without a scheme
    gets `Bearer`. Reasoning and other state is tagged for the `name`, or else for the URL and key.
    So two upstreams of a route that differ only in their hooks or `headers_env` need names.

    Like other settings, it can be copied, pickled and given to `dataclasses.replace`. Its repr
    shows no key, but a pickle holds `api_key` and `headers`, so guard that like a key. With
    `key_env` it holds only the name, and the copy reads the variable again.
    """

    url: str = field(
        repr=False,
        metadata=setting(
            ANY, "The base URL as the vendor's SDK takes it, with or without /v1", in_file=TEXT
        ),
    )
    protocol: ProtocolName = field(
        metadata=setting(
            ANY,
            "The protocol that it speaks, which a file may leave out to have the server asked",
            in_file=TEXT,
        )
    )
    _: KW_ONLY
    model: str | None = field(
        default=None,
        metadata=setting(ANY, "The model to ask for, in place of the client's", in_file=TEXT),
    )
    window: int | None = field(
        default=None,
        metadata=setting(at_least(1), "The tokens that its model's context holds"),
    )
    key_env: str | None = field(
        default=None, metadata=setting(ANY, "The variable that holds its key", in_file=TEXT)
    )
    api_key: str | None = field(
        default=None, repr=False, metadata=setting(ANY, "The key itself", in_file=False)
    )
    key_hook: KeyHook | None = field(
        default=None,
        repr=False,
        metadata=setting(
            ANY, "In place of a key, a function that returns a short-lived token", in_file=TEXT
        ),
    )
    key_header: str | None = field(
        default=None,
        metadata=setting(
            ANY, "The header for the key or token, in place of the protocol's", in_file=TEXT
        ),
    )
    key_scheme: str | None = field(
        default=None,
        metadata=setting(ANY, 'The word before the key, or "" for none', in_file=_TEXT_OR_EMPTY),
    )
    headers: Mapping[str, str] = field(
        default_factory=dict,
        repr=False,
        metadata=setting(ANY, "A table of more headers for every request", in_file=TABLE),
    )
    headers_env: Mapping[str, str] = field(
        default_factory=dict,
        metadata=setting(
            ANY, "More headers, with the name of a variable for each value", in_file=TABLE
        ),
    )
    # This is given as a name, a table, a `Profile` or None, and kept as a `Profile`.
    profile: Any = field(
        default=None,
        metadata=setting(
            ANY, "What it does differently: a built-in profile or its own", in_file=_NAME_OR_TABLE
        ),
    )
    allow: Sequence[LossCode] = field(
        default=(),
        metadata=setting(
            ANY, "Loss codes to accept, in place of refusing a request", in_file=TEXTS
        ),
    )
    name: str | None = field(
        default=None,
        metadata=setting(ANY, "Its name in the log and in x-deltawire-upstream", in_file=TEXT),
    )
    weight: float | None = field(
        default=None, metadata=setting(POSITIVE, "Its share of conversations")
    )
    first_output_timeout: float | None = field(
        default=None,
        metadata=setting(
            POSITIVE, "Its own value for the gateway's setting of that name", unit="s"
        ),
    )
    discovery: bool = field(
        default=True,
        metadata=setting(FLAG, "Whether Ollama is asked for each model's window and vision"),
    )
    # The profile as it was given and as it is kept. `dataclasses.replace` hands the kept one back
    # to the constructor, where it would pass for the caller's choice.
    _profiles: tuple[Any, Any] = field(default=(None, None), repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.url, str):
            raise misused("url", "a string", self.url)
        with config_path("protocol"):
            self._endpoint = PROTOCOLS[self.protocol].endpoint
        with config_path("url"):
            self._locate()
        with config_path("profile"):
            given = self._profiles[0] if self.profile is self._profiles[1] else self.profile
            self.has_profile = given is not None
            self._whole_profile = given if self.has_profile else self.server
            self.profile = resolve_profile(self._whole_profile, self.protocol)
            self._profiles = given, self.profile
        with config_path("allow"):
            check_codes(self.allow)
        check_settings(self)
        self._read_credentials()
        # The tag on this upstream's state. Replicas derive the same one, and it reveals nothing.
        identity = self.name or f"{self.endpoint} {self.key_env or self.api_key}"
        self.issuer = blake2s(f"{self.protocol} {identity}".encode(), digest_size=5).hexdigest()
        url = urlsplit(self.endpoint)
        self.label = self.name or f"{url.hostname}:{url.port or _DEFAULT_PORTS[url.scheme]}"
        self.header_label = quote(self.label, safe=":/@", errors="replace")
        # Upstreams that share an issuer may still fail apart, and each has its own share of load.
        place = f"{self.issuer} {self.endpoint} {self.model} {sorted(self.headers.items())}"
        self.identity = blake2s(place.encode(errors="replace"), digest_size=16).digest()
        self.stand_in = self._in_chat() if self.protocol in self.profile.avoided_protocols else None
        self.descriptions = self._descriptions(url.port)
        # Each model that was asked for with the name that came back, if that was no quote.
        self.own_models: set[tuple[str | None, str]] = set()

    def __repr__(self) -> str:
        # Any other part of a URL may hold a key, even its path.
        shown = {"host": urlsplit(self.endpoint).netloc.rpartition("@")[2], **stated_fields(self)}
        return record_repr(self, shown | {"profile": self._profiles[0]})

    @staticmethod
    def of_request(url: str, protocol: ProtocolName, headers: Mapping[str, str]) -> "Upstream":
        """Return the upstream that an SDK's own request went to, so that its key gets masked."""
        keys = (headers.get(name, "").rpartition(" ")[2] for name in _key_headers(protocol))
        return _addressed(url, protocol, next(filter(None, keys), None))

    def url_for(self, path: str, query: str = "", model: str | None = None) -> str:
        """Return the URL of a path under the API's root, however the base was written.

        `model` is the one that will be asked, since a cloud may have several roots.
        """
        return self._url_under(self._site.root_for(model or self.model), path, query)

    def _url_under(self, known_root: str | None, path: str, query: str = "") -> str:
        """Return the URL of a path under this root, or with None under that of the base URL."""
        url, own_path = urlsplit(self.url.strip()), self._endpoint.path
        try:
            is_default = url.port == _DEFAULT_PORTS.get(url.scheme)
        except ValueError:
            raise ValueError("the base URL has an invalid host, port or character") from None
        if url.scheme not in _DEFAULT_PORTS or not url.hostname:
            raise ValueError("a base URL starts with http:// or https:// and a host")
        base = url.path.rstrip("/")
        root = base.removesuffix(own_path) if base.endswith(own_path) else self._endpoint.root(base)
        # A known vendor's host alone is enough, even where its API has an unusual root.
        if self._vendor_root and (base == "/v1" or f"{self._vendor_root}/".startswith(f"{base}/")):
            root = self._vendor_root
        root = root if known_root is None else known_root
        user, at, host = url.netloc.rpartition("@")
        return url._replace(
            netloc=user + at + (host.rpartition(":")[0] if is_default else host).lower(),
            path=quote(root + path, safe="/%:@!$&'()*+,;="),
            query="&".join(filter(None, (url.query, query))),
            fragment="",
        ).geturl()

    def url_beside(self, path: str) -> str:
        """Return the URL of one of a server's own paths, which stand beside its `/v1`."""
        root = urlsplit(self.url_for(""))
        return root._replace(path=root.path.removesuffix("/v1") + path).geturl()

    def reply_url(self, model: str | None, stream: bool) -> str:
        """Return the URL of a reply. Raises `MalformedRequest` if the model cannot stand in it."""
        if self._endpoint.ask_in_url is None and self._site.open_root is None:
            return self.endpoint
        return self.url_for(*self._endpoint.locate(Ask(model, stream)), model)

    def post(
        self,
        content: Body,
        stream: bool,
        features: Mapping[str, str] = {},
        *,
        model: str | None = None,
        url: str | None = None,
    ) -> HttpRequest:
        """Return the request for a reply from `model`, or for the operation at `url`.

        `features` are the client's headers that go along.
        """
        headers = {"content-type": "application/json", **self._headers, **features}
        if features and self._extra:
            # A feature header with no fixed value is a list, to which both sides may add.
            for name in features.keys() & self._extra.keys() - self._endpoint.fixed_headers.keys():
                listed = map(str.strip, f"{self._extra[name]},{features[name]}".split(","))
                headers[name] = ",".join(dict.fromkeys(listed))
        if self._endpoint.pack and not url:
            whole = b"".join(content) if isinstance(content, list) else content
            content = dumps(self._endpoint.pack(loads(whole), headers, model))
        return HttpRequest("POST", url or self.reply_url(model, stream), headers, content, stream)

    def count(self, content: bytes, model: str | None, features: Mapping[str, str]) -> HttpRequest:
        """Return the request that has a request for a reply counted. `counting` prepares for it."""
        counter = self.counter
        assert counter is not None
        path = counter.path
        path = path.format(model=counter.escape(model)) if "{model}" in path else path
        if counter.is_at_host:
            url = self._url_under("", path)
        else:
            url = self.url_beside(path) if counter.is_beside_root else self.url_for(path, "", model)
        request = self.post(content, False, features, url=url)
        if counter.pack:
            content = dumps(counter.pack(loads(content), request.headers, model))
        return request._replace(body=content)

    def counting(self) -> "Upstream":
        """Return this upstream, or a copy if its counter takes the key in another header."""
        if not (self.counter and self.counter.takes_bearer):
            return self
        upstream = copy(self)
        upstream._site = self._site._replace(takes_bearer=True)
        upstream._set_headers(self._keys[0])
        return upstream

    def list_models(self) -> HttpRequest:
        """Return the request for the server's list of models."""
        listing, root = self._endpoint.model_list, self._site.open_root or self._site.root
        url = self._url_under(root, "/models", listing.query if listing else "")
        return HttpRequest("GET", url, self._headers.copy())

    def question(self, path: str, body: Json | None) -> HttpRequest:
        """Return the request for one of a server's own paths: a POST of `body`, or else a GET."""
        request = self.post(dumps(body), False, url=self.url_beside(path))
        request = request._replace(headers=DISCOVERY_HEADERS | request.headers)
        return request._replace(method="GET", body=None) if body is None else request

    def read_models(self, body: bytes) -> list[str] | None:
        """Return the names in the answer to `list_models`, or None if it is no such list."""
        listing = self._endpoint.model_list
        return listing.read(body) if listing else None

    def speaking(self, protocol: ProtocolName) -> "Upstream":
        """Return a copy whose requests are written in another protocol, for the same root and key.

        It rests apart from this one, since a server may lack one protocol's paths.
        """
        if protocol == self.protocol:
            return self
        upstream = copy(self)
        upstream.protocol, upstream.identity = protocol, self.identity + protocol.encode()
        upstream.profile = resolve_profile(self._whole_profile, protocol)
        upstream.counter = PROTOCOLS[protocol].endpoint.counter
        upstream._headers = {**PROTOCOLS[protocol].endpoint.fixed_headers, **self._headers}
        return upstream

    def with_token(self, token: str) -> "Upstream":
        """Return a copy for one request, which sends this token and masks it in errors."""
        upstream = copy(self)
        upstream.tokens, upstream._headers = None, self._headers | self.key_headers(token)
        upstream._keys = [*self._keys, token]
        upstream.secrets = Secrets(self.url, *upstream._keys)
        return upstream

    def key_headers(self, key: str) -> dict[str, str]:
        """Return the one header that carries a key.

        A `key_scheme` alone implies `authorization`, and that header alone implies `Bearer`.
        """
        name, scheme = self.key_header, self.key_scheme
        if name is None and not scheme:
            is_bearer = self._site.is_bearer(key)
            usual = (
                {"authorization": f"Bearer {key}"} if is_bearer else self._endpoint.key_header(key)
            )
            return usual if scheme is None else dict.fromkeys(usual, key)
        name = (name or "authorization").lower()
        if scheme is None and name == "authorization":
            scheme = "Bearer"
        return {name: f"{scheme} {key}" if scheme else key}

    def _in_chat(self) -> "Upstream":
        """Return this server's Chat API, which gives the replies for a protocol that is avoided."""
        url = self.url_for(PROTOCOLS["chat"].endpoint.path)
        return replace(self, url=url, protocol="chat", profile=self._whole_profile)

    def _descriptions(self, port: int | None) -> Descriptions | None:
        """Return the place for what the server says of its models, if it is to be asked."""
        # A vendor's host has none of the paths that its engine has on a machine of one's own.
        if self.is_vendor or not self.discovery:
            return None
        if self.has_profile:
            return Descriptions(self.profile) if self.profile.trims_prompt else None
        is_likely = port == OLLAMA_PORT
        return Descriptions(resolve_profile("ollama", self.protocol)) if is_likely else None

    def _locate(self) -> None:
        """Find which server the base URL names, and where and how it takes the protocol."""
        url = urlsplit(self.url.strip())
        host, path = url.hostname or "", url.path.rstrip("/")
        self.server = server_at(host, path)  # the name of its built-in profile
        self.is_vendor = self.server != "compatible"
        self._check_base_url(path)
        self._vendor_root = SERVERS[self.server].roots.get(self.protocol, "")
        self._site = site_at(self.server, host, path, self.protocol)
        self._endpoint = PROTOCOLS[self.protocol].clouds.get(self._site.variant, self._endpoint)
        self.counter = self._endpoint.counter
        self.endpoint = self.url_for(self._endpoint.path).replace("%7Bmodel%7D", "{model}")

    def _check_base_url(self, path: str) -> None:
        check_base_url(self.server, path, self.protocol)

    def _set_headers(self, key: str) -> None:
        """Set the headers of every request."""
        keyed = self.key_headers(key) if key else {}
        self._headers = {**self._endpoint.fixed_headers, **keyed, **self._extra}

    def _refuse_signing(self, key: str) -> None:
        """Raise `ConfigError` for credentials that Bedrock would take only as a SigV4 signature."""
        given = {
            "api_key" if self.key_env is None else "key_env": key,
            "key_scheme": self.key_scheme or "",
            "headers": self._extra.get("authorization", ""),
        }
        for option, credential in given.items():
            if self.server == "bedrock" and is_aws_signing(credential):
                advice = "give a Bedrock API key, or a key_hook that returns a short-term one"
                raise ConfigError(option, f"{NO_SIGV4}: {advice}")

    def _read_credentials(self) -> None:
        """Check the key, the hook and the headers, and note which values are to be masked."""
        with config_path("api_key" if self.key_env is None else "key_env"):
            key = self.api_key if self.key_env is None else read_secret(self.key_env)
            key = header_value(key or "", "the API key")
        with config_path("key_hook"):
            if key and self.key_hook is not None:
                raise ValueError("expected either a key or a hook, and not both")
            self.tokens = None if self.key_hook is None else Tokens(self.key_hook)
        for option, word in (("key_header", self.key_header), ("key_scheme", self.key_scheme)):
            if word is not None and (option, word) != ("key_scheme", ""):
                with config_path(option):
                    header_word(word)
        with config_path("headers"):
            plain = read_headers(self.headers, None)
        with config_path("headers_env"):
            secret = read_headers(self.headers_env, read_secret)
        self._extra = plain | secret
        self._set_headers(key)
        self._refuse_signing(key)
        values = [*secret.values(), *(plain[n] for n in _key_headers(self.protocol) if n in plain)]
        # A server may quote a credential without its scheme.
        self._keys = [key, *values, *(value.rpartition(" ")[2] for value in values)]
        self.secrets = Secrets(self.url, *self._keys)


def _key_headers(protocol: ProtocolName) -> tuple[str, ...]:
    """Return the names of the headers that may carry a key to a server of this protocol."""
    return (*_KEY_HEADERS, *PROTOCOLS[protocol].endpoint.key_header(""))


class _Addressed(Upstream):
    """Where a caller has sent its own request. No URL is built from it, so any will do."""

    def _check_base_url(self, path: str) -> None:
        pass


@lru_cache(maxsize=64)
def _addressed(url: str, protocol: ProtocolName, key: str | None) -> Upstream:
    """Return an upstream whose endpoint is exactly this URL, and which masks this key."""
    upstream = _Addressed(url, protocol)
    upstream.endpoint, upstream.secrets = url, Secrets(url, key)
    return upstream
