"""What the method and path of an SDK's request say about it.

A `Transport` lets a request leave unwatched only if the user named its path, or if there are no
upstreams and either there are no filters or the answer is known to hold no model output. Vendors
keep adding paths that take a prompt or return a reply, so everything here lists what is known, and
an unknown path is never taken for a harmless one.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from deltawire._base.errors import ConfigError, misused
from deltawire._exchange.operations import AskedOperation, find_operation
from deltawire._model.protocol import Ask, WireProtocol
from deltawire._protocols import PROTOCOLS

# The roots under which vendors serve their APIs. With any root at all, a harmless path such as
# /files would also cover the end of another, such as /containers/{id}/files.
_API_ROOT = r"(?:.*/v\d\w*|.*/openai(?:/deployments/[^/]+)?)?"
_PATTERN = re.compile(r"(?:([A-Z]+) )?([/*][^\s?]*)")


class NamedPaths:
    """The user's `pass_through`: whole paths with `*` for any text, and optionally a method."""

    def __init__(self, patterns: Sequence[str]) -> None:
        if isinstance(patterns, str) or not isinstance(patterns, Sequence):
            raise misused("pass_through", "a list of paths", patterns)
        self._patterns: list[tuple[str | None, str]] = []
        for index, pattern in enumerate(patterns):
            if not (found := isinstance(pattern, str) and _PATTERN.fullmatch(pattern)):
                problem = "expected a path such as '/v1/embeddings' or 'GET /v1/files/*'"
                raise ConfigError(f"pass_through[{index}]", problem)
            self._patterns.append((found[1], found[2].replace("[", "[[]")))

    def covers(self, request: Any) -> bool:
        """Return whether the user named this request's path."""
        path = sent_path(request)
        return not _climbs(path) and any(
            method in (None, request.method) and fnmatchcase(path, pattern)
            for method, pattern in self._patterns
        )


def sent_path(request: Any) -> str:
    """Return the path as it is sent, with its escapes and without the query."""
    path: str = request.url.raw_path.partition(b"?")[0].decode("ascii")
    return path


def reply_protocol(request: Any) -> WireProtocol | None:
    """Return the protocol in which a request asks for a model's reply, or None if it does not."""
    if request.method != "POST":
        return None
    path = request.url.path.rstrip("/")
    for protocol in PROTOCOLS.values():
        endpoint = protocol.endpoint
        if url_ask(request, protocol):
            return protocol
        root = path.removesuffix(endpoint.path)
        if root != path and not endpoint.ask_in_url and _is_root_of(protocol, root, request):
            return protocol
    return None


def url_ask(request: Any, protocol: WireProtocol) -> Ask | None:
    """Return the model and stream flag in a request's URL, if the protocol puts them there."""
    if (form := protocol.endpoint.ask_in_url) is None:
        return None
    query = request.url.query.decode("latin-1")
    return next(filter(None, (form.read(end, query) for end in endings(request))), None)


def asked_operation(request: Any) -> AskedOperation | None:
    """Return the operation below a protocol's own path that a request asks for, if any.

    Embeddings are not among them. A transport has one route, so they would go to the model that
    writes replies, whose vectors cannot be compared with those of the model that was asked for.
    """
    path = request.url.path.rstrip("/")
    for protocol in PROTOCOLS.values():
        root, own, rest = path.rpartition(f"{protocol.endpoint.path}/")
        if own and _is_root_of(protocol, root, request):
            return find_operation(request.method, own + rest, request.url.raw_path)
        # Where the model is in the URL, the operations on it are beside the reply's path.
        for ending in endings(request) if protocol.endpoint.ask_in_url else ():
            asked = find_operation(request.method, ending, request.url.raw_path)
            if asked and asked.model and asked.operation.has_conversation:
                return asked
    return None


def shows_no_output(request: Any) -> bool:
    """Return whether the answer to a request is known to hold nothing that a model wrote."""
    path = sent_path(request).rstrip("/")
    for protocol in PROTOCOLS.values():
        endpoint = protocol.endpoint
        operations = [(o.method, o.path) for o in endpoint.operations if not o.shows_output]
        for method, known in (*operations, *endpoint.paths_without_output):
            if method == request.method and _fits(known, path):
                return not _climbs(path)
    return False


def error_protocol(request: Any) -> WireProtocol:
    """Return the protocol in whose shape the sender of a request to any path expects an error."""
    for protocol in PROTOCOLS.values():
        if any(name in request.headers for name in protocol.endpoint.telling_headers):
            return protocol
    return next(iter(PROTOCOLS.values()))


def endings(request: Any) -> list[str]:
    """Return the path from each of its slashes on, since an SDK's base URL may have any root."""
    path: str = request.url.path.rstrip("/")
    return [path[slash.start() :] for slash in re.finditer("/", path)]


def _fits(known: str, path: str) -> bool:
    """Return whether a path has a known form.

    Only the name of a model may hold an escape or a colon. In an id, a server may take the first
    for a separator, and the second names another method, as in Google's /files/{id}:download.
    """
    pattern = re.escape(known).replace(r"\{id\}", "[^/%:]+").replace(r"\{model\}", "[^/]+")
    return re.fullmatch(_API_ROOT + pattern, path) is not None


def _is_root_of(protocol: WireProtocol, root: str, request: Any) -> bool:
    """Other APIs have paths that end alike, such as /threads/{id}/messages."""
    return root.endswith("/v1") or _has_headers(protocol, request)


def _has_headers(protocol: WireProtocol, request: Any) -> bool:
    return all(name in request.headers for name in protocol.endpoint.fixed_headers)


def _climbs(path: str) -> bool:
    """Return whether a server that undoes escapes would end up at some other path."""
    return ".." in unquote(path).split("/")
