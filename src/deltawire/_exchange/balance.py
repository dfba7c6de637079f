"""Two things that reorder a route's upstreams: rests after a failure, and weights.

An upstream that fails is put to rest, which means that it is tried last for a while. A client must
not be able to bring that about for everyone with a bad request, so `blames_upstream` first sets
aside the failures that the request itself explains.

Weights spread conversations by weighted rendezvous hashing. Each upstream draws a number from its
own identity and the conversation's, and the best draw wins. So every worker agrees without sharing
anything, and an upstream that is added, removed or resting moves only its own share of the
conversations.
"""

import re
from collections.abc import Sequence
from hashlib import blake2b
from math import inf, log

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._engine.filters.base import FILTER_FAILED
from deltawire._exchange.upstream import Upstream
from deltawire._protocols import PROTOCOLS
from deltawire._servers.rejections import diagnose

MAX_RESTS = 1024
# Another upstream would find the same fault, and the client must act on it.
REQUEST_AT_FAULT = (ErrorKind.INVALID_REQUEST, ErrorKind.CONTEXT_OVERFLOW)
_FOUND_ON_THIS_SIDE = (FILTER_FAILED, "limit_exceeded", "internal_error")
_MODERATED = r"moderat|flagged|content.(policy|filter)"


def blames_upstream(error: ErrorInfo, model: str) -> bool:
    """Return whether other requests for this model are likely to fail at that upstream too."""
    if error.kind in REQUEST_AT_FAULT or error.code in _FOUND_ON_THIS_SIDE:
        return False
    words = f"{error.code} {error.message}".lower()
    if error.kind in (ErrorKind.SERVER, ErrorKind.NOT_FOUND) and diagnose(error.message):
        return False  # A chat template's rejection comes as a 500, and a router's as a 404.
    if error.kind is ErrorKind.NOT_FOUND:
        # An API says this also of a file or item that the request names.
        is_model = "model" in words or "deployment" in words or model.lower() in _names(words)
        return is_model or not isinstance(error.native, dict)
    if error.kind is ErrorKind.AUTH:
        return not re.search(_MODERATED, words)
    if error.kind is ErrorKind.RATE_LIMIT:
        # No wait helps one request that is over a whole allowance, and others may fit.
        return "request too large" not in words
    return True


def _names(words: str) -> list[str]:
    return re.findall(r"[\w./:@-]*\w", words)


class Resting:
    """The rests of a gateway's or a transport's upstreams, each with its start and its end.

    A rest holds for one model, or with None as the model for the whole upstream. Threads can share
    this with no lock, since a race can only lose a rest.
    """

    __slots__ = ("_rests",)

    def __init__(self) -> None:
        self._rests: dict[tuple[bytes, str | None], tuple[float, float]] = {}

    def left(self, upstream: Upstream, model: str, now: float) -> float:
        """Return the seconds for which an upstream has yet to rest, for this model."""
        if not (rests := self._rests):
            return 0.0
        ends = [rests.get((upstream.identity, scope), (now, now))[1] for scope in (model, None)]
        return max(now, *ends) - now

    def begin(self, upstream: Upstream, model: str | None, now: float, seconds: float) -> None:
        """Put an upstream to rest. A failure never shortens a rest that has begun."""
        rests, key = self._rests, (upstream.identity, model)
        rests[key] = now, max(now + seconds, rests.pop(key, (now, now))[1])
        # Clients choose the names, so there is no end to them.
        for oldest in list(rests)[:-MAX_RESTS]:
            rests.pop(oldest, None)

    def end(self, upstream: Upstream, model: str, sent: float) -> None:
        """End the rests that began before a successful request was `sent`, and no later ones."""
        for key in ((upstream.identity, model), (upstream.identity, None)):
            if (rest := self._rests.get(key)) and rest[0] <= sent:
                self._rests.pop(key, None)


def by_weight(upstreams: Sequence[Upstream], body: Json, protocol: ProtocolName) -> list[Upstream]:
    """Return the weighted upstreams in this conversation's order, and then the others."""
    marks = "\n".join(PROTOCOLS[protocol].requests().conversation_marks(body)).encode(
        errors="replace"
    )
    conversation = blake2b(marks, digest_size=16).digest()

    def draw(upstream: Upstream) -> float:
        if upstream.weight is None:
            return inf
        bits = blake2b(upstream.identity + conversation, digest_size=6).digest()
        # The least of exponential draws falls to each in proportion to its rate.
        return -log((int.from_bytes(bits) + 0.5) / (1 << 48)) / upstream.weight

    return sorted(upstreams, key=draw)
