"""Which attempt comes next: the first, a corrected one, one at a spare, or none.

The client's W3C Trace Context, which goes upstream only if it is well formed.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from deltawire._base.enums import PartKind
from deltawire._base.errors import ErrorInfo
from deltawire._engine.filters.base import FILTER_FAILED
from deltawire._exchange.answers import Rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.corrections import Corrector, precedes_work
from deltawire._exchange.deadlines import Deadlines
from deltawire._exchange.plan import Plan
from deltawire._exchange.record import Record
from deltawire._exchange.routing import REQUEST_AT_FAULT, Routing, blames_upstream
from deltawire._exchange.upstream import Upstream
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import retry_after
from deltawire._servers.rejections import Cause, Diagnosis

MAX_STATE_MEMBERS = 32

# A version after 00 may add fields. No id is all zeros.
_PARENT = (
    r"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
    r"(-[0-9A-Za-z-]{0,200})?"
)
_MEMBER = r"[a-z0-9][a-z0-9_*/@-]{0,255}=[ -+\--<>-~]{1,256}"


def trace_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """`traceparent`, and `tracestate`, which means nothing without it."""
    if not re.fullmatch(_PARENT, parent := headers.get("traceparent", "").strip(" \t")):
        return {}
    members = [m for each in headers.get("tracestate", "").split(",") if (m := each.strip(" \t"))]
    if 0 < len(members) <= MAX_STATE_MEMBERS and all(re.fullmatch(_MEMBER, m) for m in members):
        return {"traceparent": parent, "tracestate": ",".join(members)}
    return {"traceparent": parent}


class Attempts:
    """One request's attempts. Another can follow for as long as the client has had no byte."""

    # These stand on the class, so that a request which needs none of them pays for none.
    _current: Attempt
    _upstream: Upstream  # that attempt's, as the route has it
    _began: float
    _fallbacks: list[Upstream] | None = None
    _failure: Rejection | None = None  # the answer, unless a spare does better
    _corrector: Corrector | None = None
    _diagnosis: Diagnosis | None = None  # what that failure says is wrong with the request
    _prepared: Attempt | None = None  # the next, where that is the current one with another token
    _token: tuple[Attempt, str] | None = None  # the current one as it was before it got its token
    _has_renewed = False  # whether the current upstream has already refused a token
    _slow: Upstream | None = None  # the one that has just been left for its late first output
    _model: str | None = None  # the client's, set only while upstreams may be put to rest
    may_have_acted = False  # a hosted tool may have run

    def __init__(
        self, routing: Routing, headers: Mapping[str, str], record: Record, deadlines: Deadlines
    ) -> None:
        self._routing, self._headers = routing, headers
        self._record, self._deadlines = record, deadlines

    @property
    def is_last(self) -> bool:
        """Whether no spare could follow the current attempt."""
        return self.may_have_acted or not self._fallbacks

    def choose(self, plan: Plan, now: float) -> Attempt:
        """The next attempt. Raises the `Rejection` for the client if there is none."""
        if self._fallbacks is None:
            self._fallbacks = plan.upstreams()[:]
            if plan.route.has_choice:
                self._model = plan.model or ""
        elif attempt := self._prepared or (self._diagnosis and self._corrected(self._diagnosis)):
            self._prepared = None
            return attempt
        while upstream := self._next_upstream(self._fallbacks, now):
            self._corrector = Corrector(plan, upstream, self._headers, self._routing.lessons)
            try:
                attempt = self._corrector.first_attempt(now)
            except Rejection as failure:
                self._record.pass_over(upstream, failure.error)
                self._failure = self._failure or failure
            else:
                self._upstream, self._slow, self._has_renewed = upstream, None, False
                return attempt
        assert self._failure is not None
        raise self._failure

    def begin(self, attempt: Attempt, now: float) -> None:
        """This attempt is about to be sent, unless it has yet to get its token."""
        self._current, upstream, record = attempt, attempt.upstream, self._record
        body, rules = attempt.conversion.body, PROTOCOLS[upstream.protocol].requests()
        record.begin(upstream, attempt.conversion.model, attempt.conversion.losses)
        record.hides_id = bool(self._routing.is_shared and rules.chaining)
        self.may_have_acted = not upstream.tokens and rules.offers_hosted_tool(body)
        self._began = now
        if "traceparent" in self._headers:
            attempt.request.headers.update(trace_headers(self._headers))
        if self._fallbacks and not upstream.tokens:
            self._expect_output(self._fallbacks, now)

    def authorize(self, token: str) -> None:
        """Give the current attempt the token from its upstream's key hook."""
        bare = self._current
        upstream = bare.upstream.with_token(token)
        request = bare.request._replace(headers=bare.request.headers | upstream.key_headers(token))
        self._prepared = replace(bare, upstream=upstream, request=request)
        self._token = bare, token

    def fail(self, failure: Rejection, now: float, sent: bool = True) -> bool:
        """The current attempt failed unseen. Say whether another may yet make it good."""
        error, upstream = failure.error, self._current.upstream
        self._deadlines.expect_output(None)
        self._diagnosis = self.correctable(error)
        if not (self._renews_token(error) or self._diagnosis):
            self.blame(error, now, sent)
            if not self.falls_back(error):
                return False
            self._record.pass_over(upstream, error)
            self._slow = self._upstream if error.code == "first_output_timeout" else None
        self._failure = failure
        return True

    def blame(self, error: ErrorInfo, now: float, sent: bool = True) -> None:
        """Put the current upstream to rest, if this failure is its own."""
        record, upstream = self._record, self._current.upstream
        if self._model is None or (record.result and not record.result.error):
            return  # The reply itself was sound, and could not be translated.
        if error.code == "idle_timeout" and record.first_delta is not None:
            return  # A client that stops reading silences its upstream too.
        if blames_upstream(error, model := upstream.model or self._model):
            # Whatever answer a server gives, or fails to, may be owed to the model's name.
            self._rest(model if sent else None, now, retry_after(record.headers))

    def succeed(self, now: float) -> None:
        """The current attempt was answered in full."""
        if self._corrector:
            self._corrector.succeeded(now)
        if self._model is not None:
            upstream = self._current.upstream
            self._routing.resting.end(upstream, upstream.model or self._model, self._began)
            if seconds := retry_after(self._record.headers):
                self._rest(upstream.model or self._model, now, seconds)

    def stop(self) -> None:
        """This side is giving up: no attempt is to follow, and no upstream is to blame."""
        self._fallbacks = []
        self._corrector = self._model = self._token = None

    def release(self) -> None:
        """Forget all that holds the request, as the traceback of a failure does."""
        self._failure = self._token = None

    def correctable(self, error: ErrorInfo) -> Diagnosis | None:
        """The refusal in an error, if the request may be changed for it and sent again."""
        result = self._record.result
        if not (self._corrector and self._routing.corrections) or (result and result.parts):
            return None
        diagnosis = self._corrector.read(error)
        if diagnosis is None or (self.may_have_acted and not precedes_work(diagnosis, error)):
            return None
        # A spare that may see the images is better than an answer without them.
        return None if diagnosis.cause is Cause.IMAGES and self.falls_back(error) else diagnosis

    def falls_back(self, error: ErrorInfo) -> bool:
        """Whether a spare is to be tried after this error."""
        if error.code == FILTER_FAILED:
            return False  # The upstream is not at fault.
        return bool(self._fallbacks) and error.kind not in REQUEST_AT_FAULT and not self.has_acted()

    def has_acted(self) -> bool:
        """Whether a hosted tool may have run: one that was offered, or one that the reply shows.

        A request of which this is true is never sent again: not to a spare, not by the tool loop,
        and not by a vendor's SDK.
        """
        parts = self._record.result.parts if self._record.result else ()
        return self.may_have_acted or any(part.kind is PartKind.NATIVE for part in parts)

    def _next_upstream(self, fallbacks: list[Upstream], now: float) -> Upstream | None:
        """The first that is not resting, or else the one whose rest ends first."""
        if len(fallbacks) > 1:
            rests = [self._rest_left(upstream, now) for upstream in fallbacks]
            return fallbacks.pop(rests.index(min(rests)))
        if fallbacks:
            return fallbacks.pop()
        # No spare could take the request after all, so a slow answer is better than none.
        slow, self._slow = self._slow, None
        return slow

    def _rest_left(self, upstream: Upstream, now: float) -> float:
        return self._routing.resting.left(upstream, upstream.model or self._model or "", now)

    def _rest(self, model: str | None, now: float, asked: float | None) -> None:
        routing = self._routing
        seconds = min(routing.rest if asked is None else asked, routing.max_rest)
        routing.resting.begin(self._current.upstream, model, now, seconds)

    def _expect_output(self, fallbacks: list[Upstream], now: float) -> None:
        """A whole reply is silent until its end, and a resting spare is no better than waiting."""
        seconds = self._current.upstream.first_output_timeout or self._routing.first_output_timeout
        may_leave = seconds and self._current.request.stream and not self.may_have_acted
        if may_leave and not all(self._rest_left(fallback, now) for fallback in fallbacks):
            self._deadlines.expect_output(seconds, now)

    def _renews_token(self, error: ErrorInfo) -> bool:
        """A token can be revoked before it expires, so the hook is asked once for another."""
        used, self._token = self._token, None
        if used is None or error.status != 401:
            return False
        bare, token = used
        assert bare.upstream.tokens is not None
        bare.upstream.tokens.forget(token)
        if self._has_renewed or self.has_acted():
            return False
        self._prepared, self._has_renewed = bare, True
        return True

    def _corrected(self, diagnosis: Diagnosis) -> Attempt | None:
        """The refused request, corrected. If it cannot be, the failure is treated as any other."""
        assert self._corrector is not None and self._failure is not None
        self._diagnosis = None
        if attempt := self._corrector.next_attempt(self._current, diagnosis):
            self._record.corrections.append(self._corrector.causes[-1].value)
        elif self.falls_back(self._failure.error):
            self._record.pass_over(self._current.upstream, self._failure.error)
        else:
            raise self._failure
        return attempt
