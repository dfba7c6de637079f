"""The one change that a guarding `Transport` makes to an SDK's request.

A filter that masks reasoning also drops its state, and leaves a marker in that place. Programs send
replies back as they got them, and a vendor would reject this and every later turn for the marker.
"""

import sys
from typing import Any

from deltawire._base.errors import MalformedRequest
from deltawire._base.losses import Loss
from deltawire._core import contains, dumps
from deltawire._engine.conversion import parse_body
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.uploads import unpacked
from deltawire._http.connections import library_of
from deltawire._model.envelopes import DROPPED
from deltawire._model.protocol import WireProtocol
from deltawire._model.requests.policy import LossReport
from deltawire._servers.clouds import is_aws_signing

_MARKER = DROPPED.encode()
BODY_HEADERS = (b"content-encoding", b"content-length", b"transfer-encoding")
_SIGNED = (
    "the request holds reasoning whose state a filter dropped, and its AWS signature keeps that "
    f"from being left out: give the client an API key, or remove the reasoning marked {DROPPED!r}"
)


def mended(request: Any, headers: dict[str, str], protocol: WireProtocol) -> tuple[Any, list[Loss]]:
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
    remaining = [header for header in request.headers.raw if header[0].lower() not in BODY_HEADERS]
    outgoing = library_of(request).Request(
        request.method,
        request.url,
        content=dumps(kept),
        headers=remaining,
        extensions=request.extensions,
    )
    return outgoing, report.losses
