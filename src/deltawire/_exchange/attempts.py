"""Which attempt comes next: the first, a corrected one, one at a spare, or none."""

from collections import deque
from collections.abc import Mapping

from deltawire._engine.filters.base import FILTER_FAILED
from deltawire._exchange.answers import Rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.corrector import Corrector, precedes_work
from deltawire._exchange.plan import Plan
from deltawire._exchange.record import Record
from deltawire._exchange.routing import Routing
from deltawire._exchange.upstream import Upstream
from deltawire._model.enums import PartKind
from deltawire._model.errors import ErrorInfo, ErrorKind
from deltawire._model.refusals import Cause, Refusal
from deltawire._protocols import PROTOCOLS

# Another upstream would find the same fault, and the client must act on it.
_REQUEST_AT_FAULT = (ErrorKind.INVALID_REQUEST, ErrorKind.CONTEXT_OVERFLOW)


class Attempts:
    """One request's attempts, for as long as the client has been sent nothing."""

    _current: Attempt

    def __init__(self, routing: Routing, headers: Mapping[str, str], record: Record) -> None:
        self._routing, self._headers, self._record = routing, headers, record
        self._spares: deque[Upstream] | None = None
        self._failure: Rejection | None = None  # the answer, unless a spare does better
        self._corrector: Corrector | None = None
        self._refusal: Refusal | None = None  # what that failure says is wrong with the request
        self.may_have_acted = False  # a hosted tool may have run

    @property
    def is_last(self) -> bool:
        """Whether no spare could follow the current attempt."""
        return self.may_have_acted or not self._spares

    def choose(self, plan: Plan, now: float) -> Attempt:
        """The next attempt. Raises the `Rejection` for the client if there is none."""
        if self._spares is None:
            self._spares = deque(plan.upstreams())
        if self._refusal and (attempt := self._corrected(self._refusal)):
            return attempt
        while self._spares:
            upstream = self._spares.popleft()
            self._corrector = Corrector(plan, upstream, self._headers, self._routing.lessons)
            try:
                return self._corrector.first_attempt(now)
            except Rejection as failure:
                self._record.pass_over(upstream, failure.error)
                self._failure = self._failure or failure
        assert self._failure is not None
        raise self._failure

    def begin(self, attempt: Attempt) -> None:
        """This attempt is about to be sent."""
        self._current, upstream, record = attempt, attempt.upstream, self._record
        body, rules = attempt.conversion.body, PROTOCOLS[upstream.protocol].requests()
        record.begin(upstream, body.get("model"), attempt.conversion.losses)
        record.hides_id = bool(self._routing.is_shared and rules.chaining)
        self.may_have_acted = rules.offers_hosted_tool(body)

    def fail(self, failure: Rejection) -> bool:
        """The current attempt failed. Say whether a correction or a spare may yet make it good."""
        self._refusal = self.correctable(failure.error)
        if not self._refusal:
            if not self.falls_back(failure.error):
                return False
            self._record.pass_over(self._current.upstream, failure.error)
        self._failure = failure
        return True

    def succeed(self, now: float) -> None:
        """The current attempt was answered in full."""
        if self._corrector:
            self._corrector.succeeded(now)

    def stop(self) -> None:
        """Let no attempt follow the current one."""
        self._spares, self._corrector = deque(), None

    def release(self) -> None:
        """Forget the last failure, whose traceback holds the request."""
        self._failure = None

    def correctable(self, error: ErrorInfo) -> Refusal | None:
        """The refusal in an error, if the request may be changed for it and sent again."""
        result = self._record.result
        if not (self._corrector and self._routing.corrections) or (result and result.parts):
            return None
        refusal = self._corrector.read(error)
        if refusal is None or (self.may_have_acted and not precedes_work(refusal, error)):
            return None
        # A spare that may see the images is better than an answer without them.
        return None if refusal.cause is Cause.IMAGES and self.falls_back(error) else refusal

    def falls_back(self, error: ErrorInfo) -> bool:
        """Whether a spare is to be tried after this error."""
        if error.code == FILTER_FAILED:
            return False  # The upstream is not at fault.
        return bool(self._spares) and error.kind not in _REQUEST_AT_FAULT and not self.has_acted()

    def has_acted(self) -> bool:
        """Whether a hosted tool may have run: one that was offered, or one that the reply shows."""
        parts = self._record.result.parts if self._record.result else ()
        return self.may_have_acted or any(part.kind is PartKind.NATIVE for part in parts)

    def _corrected(self, refusal: Refusal) -> Attempt | None:
        """The refused request, corrected. If it cannot be, the failure is treated as any other."""
        assert self._corrector is not None and self._failure is not None
        self._refusal = None
        if attempt := self._corrector.next_attempt(self._current, refusal):
            self._record.corrections.append(self._corrector.causes[-1].value)
        elif self.falls_back(self._failure.error):
            self._record.pass_over(self._current.upstream, self._failure.error)
        else:
            raise self._failure
        return attempt
