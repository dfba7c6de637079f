"""Where Amazon Bedrock and Google's Vertex serve each protocol, and what of theirs is not spoken.

A cloud has one base URL for an account, and under it a root for each protocol:

    VERTEX = https://HOST/v1/projects/P/locations/L

                 VERTEX                  bedrock-runtime   bedrock-mantle
    messages     /publishers/anthropic   /anthropic/v1     /anthropic/v1
    responses    /publishers/openai/v1   /openai/v1        /openai/v1, or /v1 for open models
    chat         /endpoints/openapi      /openai/v1        the same
    gemini       /publishers/google

The roots and the keys' headers are those of the anthropic, openai and google-genai SDKs, and of
docs.aws.amazon.com/bedrock/latest/userguide (endpoints, inference-messages-api). A root that the
user has written out is kept. What a cloud changes in a request is in the protocol's own folder.
"""

import re
from typing import NamedTuple

from deltawire._base.enums import ProtocolName

NAMES = ("bedrock", "vertex")  # of their built-in profiles
NO_AWS_API = (
    "deltawire does not speak Bedrock's InvokeModel or Converse, whose streams are AWS's binary "
    "event stream. Bedrock also serves Messages, Responses and Chat over SSE"
)
NO_SIGV4 = "deltawire neither makes nor checks AWS's SigV4 signatures"

# A model may be named by its ARN, which holds a slash.
AWS_REPLY_PATH = re.compile(
    r"/model/.+/(?:invoke|invoke-with-response-stream|converse|converse-stream)/?$"
)
# A proxy or a private address has a host of its own, so Vertex is known by this path too.
VERTEX_PATH = re.compile(r"(.*/projects/[^/]+/locations/[^/]+)(/publishers/.*)?")

_is_aws_signing = re.compile(r"AWS4-|(?:AKIA|ASIA)[A-Z0-9]{16}\b").match
# Mantle names a model `vendor.name`, and has only OpenAI's closed models under /openai/v1.
_is_open_model = re.compile(r"openai\.gpt-oss|(?!openai\.)[a-z-]+\.[a-z]").match


class Site(NamedTuple):
    """Where one protocol is under a base URL. The defaults leave everything to the protocol."""

    root: str | None = None
    variant: str = ""  # the name under which a protocol lists this cloud's changes to its endpoint
    takes_bearer: bool = False  # The key goes as a bearer token, whatever the protocol.
    plain_keys: tuple[str, ...] = ()  # how the keys begin that keep their protocol's header
    open_root: str | None = None  # for open models and the list of models, if they have their own

    def root_for(self, model: str | None) -> str | None:
        """Return the root for requests to a model."""
        return self.open_root if self.open_root and _is_open_model(model or "") else self.root

    def is_bearer(self, key: str) -> bool:
        """Return whether this key goes in `authorization`, and not in its protocol's own header."""
        return self.takes_bearer and not key.startswith(self.plain_keys)


# These roots stand under the project and location.
_ON_VERTEX = {
    "messages": Site("", "vertex", True),  # Its paths name the publisher themselves.
    "responses": Site("/publishers/openai/v1", "vertex", True),
    "chat": Site("/endpoints/openapi", "vertex", True),
    # Only Gemini takes Google's API keys beside OAuth tokens, and with one it needs no project.
    "gemini": Site("/publishers/google", "vertex", True, plain_keys=("AIza", "AQ.")),
}
_ON_RUNTIME = {
    "messages": Site("/anthropic/v1", "bedrock-runtime"),
    **dict.fromkeys(("responses", "chat"), Site("/openai/v1")),
}
_ON_MANTLE = {
    "messages": Site("/anthropic/v1", takes_bearer=True),
    **dict.fromkeys(("responses", "chat"), Site("/openai/v1", open_root="/v1")),
}


def site_at(server: str, host: str, path: str, protocol: ProtocolName) -> Site:
    """Return where a protocol is under a base URL, whose path has no slash at its end."""
    if server == "vertex":
        return _on_vertex(path, _ON_VERTEX.get(protocol, Site()))
    if server == "bedrock":
        sites = _ON_MANTLE if "bedrock-mantle." in host else _ON_RUNTIME
        return _on_bedrock(path, sites.get(protocol, Site()))
    return Site()


def check_base_url(server: str, path: str, protocol: ProtocolName) -> None:
    """Raise ValueError if a cloud serves nothing at this path that can be read in this protocol."""
    if server == "bedrock" and (path.startswith("/model/") or path == "/model"):
        raise ValueError(f"{NO_AWS_API}: give its host alone, and the model by name")
    if server == "bedrock" and protocol not in _ON_RUNTIME:
        raise ValueError(f"Bedrock serves {', '.join(_ON_RUNTIME)}, and not {protocol}")
    needs_project = not _ON_VERTEX.get(protocol, Site()).plain_keys
    if server == "vertex" and needs_project and "/projects/" not in path:
        raise ValueError("a base URL on Vertex is https://HOST/v1/projects/P/locations/L")


def is_aws_signing(credential: str) -> bool:
    """Return whether a key or a header's value is a SigV4 signature, or the id of a signing key."""
    return _is_aws_signing(credential) is not None


def is_aws_event_stream(data: bytes) -> bool:
    """Return whether these bytes have a header of AWS's binary event stream: a name, and type 7."""
    return b":event-type\x07" in data or b":message-type\x07" in data


def best_protocol(path: str, model: str) -> ProtocolName | None:
    """Return the protocol in which a cloud serves a model, or None if nothing tells it."""
    steps = path.split("/")
    if "anthropic" in steps or "claude" in model:
        return "messages"
    if "google" in steps or ("gemini" in model and "endpoints" not in steps):
        return "gemini"
    if "endpoints" in steps or "gpt-oss" in model:
        return "chat"
    if "openai" in steps or "gpt-" in model:
        return "responses"
    return "chat" if model or steps[-1] == "v1" else None


def _on_vertex(path: str, site: Site) -> Site:
    if found := VERTEX_PATH.fullmatch(path):
        location, publisher = found.groups()
        return site._replace(root=None if publisher and site.root else location + (site.root or ""))
    if not site.root:
        return Site(takes_bearer=True)  # It is some deployment's own path.
    root = (path or "/v1") + site.root if re.fullmatch(r"(/v1\w*)?", path) else None
    return site._replace(root=root, takes_bearer="/projects/" in path)


def _on_bedrock(path: str, site: Site) -> Site:
    if not path:
        return site
    # People add /v1 out of habit, but on Mantle it is a root of its own.
    is_partial = f"{site.root}/".startswith(f"{path}/") or (path == "/v1" and not site.open_root)
    return site._replace(root=site.root if is_partial else None, open_root=None)
