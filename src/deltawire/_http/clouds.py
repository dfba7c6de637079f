"""The requests of an SDK's client for a cloud, which a `Transport` may have to serve elsewhere.

`AnthropicVertex` moves the model to its URL. An upstream is given the request that the plain client
would have made, and the reply is the same for both clients.
"""

import sys
from typing import Any, NamedTuple

from deltawire._base.errors import MalformedRequest
from deltawire._core import dumps
from deltawire._engine.conversion import parse_body
from deltawire._exchange.answers import rejection
from deltawire._exchange.operations import AskedOperation
from deltawire._exchange.uploads import unpacked
from deltawire._http.connections import library_of
from deltawire._http.mending import BODY_HEADERS
from deltawire._http.paths import endings
from deltawire._model.protocol import Ask, Pack, WireProtocol
from deltawire._protocols import PROTOCOLS


class CloudRequest(NamedTuple):
    """What a request at a cloud's own path asks for."""

    course: WireProtocol | AskedOperation  # a reply in this protocol, or a count of tokens
    ask: Ask
    unpack: Pack

    def as_plain(self, request: Any) -> Any:
        """Return the request with its protocol's own body and headers. Raises `Rejection`."""
        encoding = request.headers.get("content-encoding", "")
        headers = {k: v for k, v in request.headers.items() if k.encode() not in BODY_HEADERS}
        try:
            body = parse_body(unpacked(request.content, encoding, sys.maxsize))
        except MalformedRequest as error:
            raise rejection(400, "malformed_request", str(error)) from None
        content = dumps(self.unpack(body, headers, self.ask.model))
        return library_of(request).Request(
            "POST", request.url, content=content, headers=headers, extensions=request.extensions
        )


def cloud_request(request: Any) -> CloudRequest | None:
    """Return what a request asks for, if its path is one that a cloud gives a protocol."""
    # Each such path ends in a method after a colon, so an ordinary request is told at once.
    if request.method != "POST" or ":" not in request.url.path:
        return None
    for protocol in PROTOCOLS.values():
        for endpoint in protocol.clouds.values():
            if not (endpoint.unpack and endpoint.ask_in_url):
                continue
            for ending in endings(request):
                if ask := endpoint.ask_in_url.read(ending, ""):
                    return CloudRequest(protocol, ask, endpoint.unpack)
                if endpoint.counter and ending == endpoint.counter.path:
                    return CloudRequest(_count(protocol), Ask(), endpoint.unpack)
    return None


def _count(protocol: WireProtocol) -> AskedOperation:
    counter, operations = protocol.endpoint.counter, protocol.endpoint.operations
    counting = next(each for each in operations if counter and each.path == counter.path)
    return AskedOperation(protocol.name, counting)
