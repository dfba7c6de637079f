"""The two changes that a `Transport` makes to an SDK's request before it is served or sent on.

A filter that masks reasoning also drops its state, and leaves a marker in that place. Programs send
replies back as they got them, and a vendor would reject this and every later turn for the marker.
So a guarding transport leaves that reasoning out.

An SDK's client for a cloud, such as `AnthropicVertex`, moves the model to its URL. An upstream is
given the request that the plain client would have made, and the reply is the same for both clients.
"""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from deltawire._base.errors import MalformedRequest
from deltawire._base.losses import Loss
from deltawire._core import contains, dumps
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.operations import AskedOperation
from deltawire._exchange.uploads import unpacked
from deltawire._http.connections import library_of
from deltawire._http.paths import endings
from deltawire._model.envelopes import DROPPED
from deltawire._model.protocol import Ask, Pack, WireProtocol
from deltawire._model.requests.plain_json import parse_body
from deltawire._model.requests.policy import LossReport
from deltawire._protocols import PROTOCOLS
from deltawire._servers.clouds import is_aws_signing

_MARKER = DROPPED.encode()
_BODY_HEADERS = (b"content-encoding", b"content-length", b"transfer-encoding")
_SIGNED = (
    "the request holds reasoning whose state a filter dropped, and its AWS signature keeps that "
    f"from being left out: give the client an API key, or remove the reasoning marked {DROPPED!r}"
)


def mended(
    request: Any, headers: Mapping[str, str], protocol: WireProtocol
) -> tuple[Any, list[Loss]]:
    """Return the request without its marked reasoning, and the losses. Its body must be read.

    `headers` are its own, under lower-case names. A request that holds none is returned itself.
    Raises `Rejection` if it cannot be changed.
    """
    try:
        content = unpacked(request.content, headers.get("content-encoding", ""), sys.maxsize)
        if not contains(content, _MARKER):
            return request, []
        body = parse_body(content)
    except (Rejection, MalformedRequest):
        return request, []  # It is for the server to say what is wrong with this body.
    report = LossReport()
    kept = protocol.requests().replayable(body, report)
    if kept is body:
        return request, []
    if is_aws_signing(headers.get("authorization", "")):
        raise rejection(400, "unsupported", _SIGNED)
    remaining = [header for header in request.headers.raw if header[0].lower() not in _BODY_HEADERS]
    outgoing = library_of(request).Request(
        request.method,
        request.url,
        content=dumps(kept),
        headers=remaining,
        extensions=request.extensions,
    )
    return outgoing, report.losses


class CloudRequest(NamedTuple):
    """What a request at a cloud's own path asks for."""

    course: WireProtocol | AskedOperation  # a reply in this protocol, or a count of tokens
    ask: Ask
    unpack: Pack

    def as_plain(self, request: Any) -> Any:
        """Return the request with its protocol's own body and headers. Raises `Rejection`."""
        encoding = request.headers.get("content-encoding", "")
        headers = {k: v for k, v in request.headers.items() if k.encode() not in _BODY_HEADERS}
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
