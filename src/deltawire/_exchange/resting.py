"""Which upstreams have failed of late, and which failures say anything about an upstream."""

import re

from deltawire._engine.filters.base import FILTER_FAILED
from deltawire._exchange.upstream import Upstream
from deltawire._model.errors import ErrorInfo, ErrorKind
from deltawire._model.refusals import read_refusal

MAX_RESTS = 1024
# Another upstream would find the same fault, and the client must act on it.
REQUEST_AT_FAULT = (ErrorKind.INVALID_REQUEST, ErrorKind.CONTEXT_OVERFLOW)
_FOUND_ON_THIS_SIDE = (FILTER_FAILED, "limit_exceeded", "internal_error")
_MODERATED = r"moderat|flagged|content.(policy|filter)"


def blames_upstream(error: ErrorInfo, model: str) -> bool:
    """Whether other requests for this model are likely to fail there too."""
    if error.kind in REQUEST_AT_FAULT or error.code in _FOUND_ON_THIS_SIDE:
        return False
    words = f"{error.code} {error.message}".lower()
    if error.kind in (ErrorKind.SERVER, ErrorKind.NOT_FOUND) and read_refusal(error.message):
        return False  # A chat template's refusal comes as a 500, and a router's as a 404.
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
    """When each rest began and ends. It holds for one model, or with None for the whole upstream.

    Threads can share it with no lock, as they do `Lessons`: a race can only lose a rest.
    """

    __slots__ = ("_rests",)

    def __init__(self) -> None:
        self._rests: dict[tuple[bytes, str | None], tuple[float, float]] = {}

    def left(self, upstream: Upstream, model: str, now: float) -> float:
        """The seconds for which an upstream has yet to rest."""
        if not (rests := self._rests):
            return 0.0
        ends = [rests.get((upstream.identity, scope), (now, now))[1] for scope in (model, None)]
        return max(now, *ends) - now

    def begin(self, upstream: Upstream, model: str | None, now: float, seconds: float) -> None:
        """A failure never shortens a rest that has begun."""
        rests, key = self._rests, (upstream.identity, model)
        rests[key] = now, max(now + seconds, rests.pop(key, (now, now))[1])
        # Clients choose the names, so there is no end to them.
        for oldest in list(rests)[:-MAX_RESTS]:
            rests.pop(oldest, None)

    def end(self, upstream: Upstream, model: str, sent: float) -> None:
        """A request has succeeded. That proves nothing if it was sent before the failure."""
        for key in ((upstream.identity, model), (upstream.identity, None)):
            if (rest := self._rests.get(key)) and rest[0] <= sent:
                self._rests.pop(key, None)
