"""Two things that reorder a route's upstreams: rests after a failure, and weights.

An upstream that fails is put to rest, which means that it is tried last for a while. A client must
not be able to bring that about for everyone with a bad request, and a 500 or a timeout may well be
owed to one. So an upstream rests at once only for a failure that cannot depend on the request. For
any other it rests when a second conversation fails too, with no success in between. If both are one
client's, it rests for that client alone. So it does if only an error's words blame the upstream,
since those may repeat a name that the client chose.

Weights spread conversations by weighted rendezvous hashing. Each upstream draws a number from its
own identity and the conversation's, and the best draw wins. So every worker agrees without sharing
anything, and an upstream that is added, removed or resting moves only its own share of the
conversations.
"""

from collections.abc import Sequence
from enum import Enum, auto
from hashlib import blake2b
from math import inf, log
from typing import Any, NamedTuple

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._engine.filters.base import FILTER_FAILED
from deltawire._exchange.upstream import Upstream
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import complaint_of, diagnose

MAX_RESTS = 1024
# Another upstream would find the same fault, and the client must act on it.
REQUEST_AT_FAULT = (ErrorKind.INVALID_REQUEST, ErrorKind.CONTEXT_OVERFLOW)
_FOUND_ON_THIS_SIDE = (FILTER_FAILED, "limit_exceeded", "internal_error")
# These are about the account or the server's load, whatever was asked.
_STATUSES_OF_UPSTREAM = (401, 402, 429, 503, 529)

_Key = tuple[bytes, str | None, str | None]  # an upstream's identity, a model and a client


class Suspect(NamedTuple):
    """A request that may itself have caused its failure."""

    client: str
    conversation: bytes


class Fault(Enum):
    """Whose fault a failure is."""

    REQUEST = auto()  # or that of this side
    UNKNOWN = auto()
    ALLEGED = auto()  # the upstream's, by words in which a request may have had a say
    UPSTREAM = auto()


def whose_fault(error: ErrorInfo, model: str, request: bytes | None) -> Fault:
    """Return whose fault it is that a request for this model was sent, and failed."""
    if error.kind in REQUEST_AT_FAULT or error.code in _FOUND_ON_THIS_SIDE:
        return Fault.REQUEST
    if error.native is None:
        return Fault.UPSTREAM if error.code == "upstream_redirect" else Fault.UNKNOWN
    diagnosis = diagnose(error, complaint_of(error, request))
    if error.kind is ErrorKind.NOT_FOUND:
        # An API says this also of a file or item that the request names. A bare page is about
        # the path. A rest holds for one model's name, so a client's wrong name harms no other.
        is_missing = diagnosis.misses_model(model) or not isinstance(error.native, dict)
        return Fault.ALLEGED if is_missing else Fault.REQUEST
    if diagnosis.is_moderation() or diagnosis.is_over_allowance():
        return Fault.REQUEST
    # Within a stream there is no status, and these two kinds stand for 429 and 503.
    is_busy = error.kind in (ErrorKind.RATE_LIMIT, ErrorKind.OVERLOADED)
    if error.status in _STATUSES_OF_UPSTREAM:
        return Fault.UPSTREAM
    if is_busy and error.status in (None, 200):
        return Fault.ALLEGED
    # A chat template's rejection comes as a 500, and that of an image as a 403.
    return Fault.REQUEST if diagnosis.states_rule() else Fault.UNKNOWN


def conversation_of(body: Json, protocol: ProtocolName) -> bytes:
    """Return a digest that all the requests of one conversation share."""
    marks = "\n".join(PROTOCOLS[protocol].requests().conversation_marks(body))
    return blake2b(marks.encode(errors="replace"), digest_size=16).digest()


class Resting:
    """The rests of a gateway's or a transport's upstreams, each with its start and its end.

    A rest holds for one model, or with None as the model for the whole upstream, and likewise for
    one client or for all. Threads can share this with no lock, since a race can only lose a rest.
    """

    __slots__ = ("_rests", "_suspects")

    def __init__(self) -> None:
        self._rests: dict[_Key, tuple[float, float]] = {}
        # The request that last failed at an upstream and model, since their last success.
        self._suspects: dict[_Key, Suspect] = {}

    def accuse(self, upstream: Upstream, model: str, suspect: Suspect) -> Suspect:
        """Note whose request has failed. Return whose did just before, or else the same."""
        suspects, key = self._suspects, (upstream.identity, model, None)
        earlier = suspects.pop(key, suspect)
        suspects[key] = suspect
        _bound(suspects)
        return earlier

    def left(self, upstream: Upstream, model: str, now: float, client: str = "") -> float:
        """Return the seconds for which an upstream has yet to rest, for this model and client."""
        if not (rests := self._rests):
            return 0.0
        ends = [rests.get(key, (now, now))[1] for key in _keys(upstream, model, client)]
        return max(now, *ends) - now

    def begin(
        self,
        upstream: Upstream,
        model: str | None,
        now: float,
        seconds: float,
        client: str | None = None,
    ) -> None:
        """Put an upstream to rest. A failure never shortens a rest that has begun."""
        rests, key = self._rests, (upstream.identity, model, client)
        rests[key] = now, max(now + seconds, rests.pop(key, (now, now))[1])
        _bound(rests)

    def end(self, upstream: Upstream, model: str, sent: float, client: str) -> None:
        """End the rests that began before a successful request was `sent`, and no later ones."""
        if self._suspects:
            self._suspects.pop((upstream.identity, model, None), None)
        for key in _keys(upstream, model, client) if self._rests else ():
            if (rest := self._rests.get(key)) and rest[0] <= sent:
                self._rests.pop(key, None)


def _keys(upstream: Upstream, model: str, client: str) -> tuple[_Key, ...]:
    """Return the keys of the rests that hold for a client's request."""
    identity = upstream.identity
    return (identity, model, client), (identity, model, None), (identity, None, None)


def _bound(table: dict[_Key, Any]) -> None:
    """Drop a table's oldest entries. Clients choose the models' names, so they have no end."""
    for oldest in list(table)[:-MAX_RESTS]:
        table.pop(oldest, None)


def by_weight(upstreams: Sequence[Upstream], body: Json, protocol: ProtocolName) -> list[Upstream]:
    """Return the weighted upstreams in this conversation's order, and then the others."""
    conversation = conversation_of(body, protocol)

    def draw(upstream: Upstream) -> float:
        if upstream.weight is None:
            return inf
        bits = blake2b(upstream.identity + conversation, digest_size=6).digest()
        # The least of exponential draws falls to each in proportion to its rate.
        return -log((int.from_bytes(bits) + 0.5) / (1 << 48)) / upstream.weight

    return sorted(upstreams, key=draw)
