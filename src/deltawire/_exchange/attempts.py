"""Which attempt comes next: the first, a corrected one, one at a fallback, or none.

After an attempt has failed, and for as long as the client has had no byte, these are tried in turn:

- the same request with a new token, once, if the upstream answered 401 to a hook's token
- a corrected request at the same upstream, if it was rejected and no media need be given up
- the route's next upstream, unless the request itself is at fault
- the request without its media, at the first upstream that rejected those

One rule stands above those. A hosted tool, such as a remote MCP server, has side effects that this
side cannot see or undo. So a request that may have set one off is never sent again, and only proof
that it did not, such as a connection that never opened or a failed validation, lifts that.
"""

from collections.abc import Mapping
from dataclasses import replace

from deltawire._base.enums import PartKind
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._engine.filters.base import FILTER_FAILED
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.balance import REQUEST_AT_FAULT, Fault, Suspect, whose_fault
from deltawire._exchange.corrections import Corrector
from deltawire._exchange.deadlines import Deadlines
from deltawire._exchange.descriptions import Inquiry
from deltawire._exchange.findings import Remedy
from deltawire._exchange.headers import trace_headers
from deltawire._exchange.plan import Plan
from deltawire._exchange.record import Record
from deltawire._exchange.routing import Routing
from deltawire._exchange.upstream import Upstream
from deltawire._model.replies.decoder import WHOLE_STOPS
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import retry_after

_FILTERED = ("text_filtered", "call_refused")
_BETTER_THAN_NONE = ("first_output_timeout", "empty_reply")


class Attempts:
    """One request's attempts. Another can follow for as long as the client has had no byte."""

    # These stand on the class, so that a request which needs none of them pays for none.
    _current: Attempt
    _upstream: Upstream  # the current attempt's, as the route has it: without a token
    _began: float
    _plan: Plan  # set along with `_model`
    _fallbacks: list[Upstream] | None = None
    _failure: Rejection | None = None  # the answer, unless a fallback does better
    _corrector: Corrector | None = None
    _remedy: Remedy | None = None  # what can be done about that failure
    # An upstream that might answer without the request's media, if no other does so with them.
    _last_resort: tuple[Upstream, Corrector] | None = None
    _prepared: Attempt | None = None  # the next attempt, if only its token is to differ
    _token: tuple[Attempt, str] | None = None  # the current attempt without its token, and that
    _asked: Upstream | None = None  # the latest that this request has made an inquiry of
    _has_renewed = False  # whether the current upstream has already rejected a token
    _left: Upstream | None = None  # the upstream just left because its reply was late or empty
    _model: str | None = None  # the client's, set only while upstreams may be put to rest
    may_have_acted = False  # a hosted tool may have run

    def __init__(
        self, routing: Routing, headers: Mapping[str, str], record: Record, deadlines: Deadlines
    ) -> None:
        self._routing, self._headers = routing, headers
        self._record, self._deadlines = record, deadlines

    @property
    def is_last(self) -> bool:
        """Whether no fallback could follow the current attempt."""
        return self.may_have_acted or not (self._fallbacks or self._last_resort)

    def choose(self, plan: Plan, now: float) -> Attempt:
        """Return the next attempt. Raises the `Rejection` for the client if there is none.

        Raises an `Inquiry` if that must be made first, and is then to be called again.
        """
        if self._fallbacks is None:
            self._fallbacks = plan.upstreams()[:]
            if plan.route.has_choice:
                self._model, self._plan = plan.request.model or "", plan
            elif len(self._fallbacks) > 1:
                self._plan = plan  # A count may ask one server in several protocols.
        elif attempt := self._prepared or (self._remedy and self._corrected(self._remedy, now)):
            self._prepared = None
            return attempt
        while upstream := self._next_upstream(self._fallbacks, now):
            described = self._described(upstream, plan, now) if upstream.descriptions else upstream
            self._corrector = Corrector(plan, described, self._headers, self._routing.lessons)
            try:
                attempt = self._corrector.first_attempt(now)
            except Rejection as failure:
                self._pass_over(upstream, plan, failure)
            else:
                self._upstream, self._left, self._has_renewed = upstream, None, False
                return attempt
        if self._last_resort and (attempt := self._without_media(*self._last_resort)):
            return attempt
        assert self._failure is not None
        raise self._failure

    def begin(self, attempt: Attempt, now: float) -> None:
        """Make this the current attempt. If it has yet to get its token, it is begun again then."""
        self._current, upstream, record = attempt, attempt.upstream, self._record
        body, rules = attempt.conversion._outline, PROTOCOLS[upstream.protocol].requests()
        record.begin(upstream, attempt.conversion.model, attempt.conversion.losses)
        record.hides_id = bool(self._routing.is_shared and rules.chaining)
        self.may_have_acted = not upstream.tokens and rules.offers_hosted_tool(body)
        self._began = now
        if "traceparent" in self._headers:
            attempt.request.headers.update(trace_headers(self._headers))
        if self._fallbacks and not upstream.tokens:
            attempt.is_replaceable = not self.may_have_acted
            self._expect_output(self._fallbacks, now)

    def authorize(self, token: str) -> None:
        """Give the current attempt the token from its upstream's key hook."""
        bare = self._current
        upstream = bare.upstream.with_token(token)
        request = bare.request._replace(headers=bare.request.headers | upstream.key_headers(token))
        self._prepared = replace(bare, upstream=upstream, request=request)
        self._token = bare, token

    def fail(self, failure: Rejection, now: float, sent: bool = True) -> bool:
        """Take a failure that the client has not seen, and return whether to try again.

        `sent` is false if no byte of the request left this side.
        """
        error, upstream = failure.error, self._current.upstream
        self._record.fail_attempt(error)
        self._deadlines.expect_output(None)
        self._remedy = self.correctable(error)
        if not (self._renews_token(error) or self._remedy):
            self.blame(error, now, sent)
            if not self.falls_back(error):
                return False
            self._record.pass_over(upstream, error)
            self._left = self._upstream if error.code in _BETTER_THAN_NONE else None
        self._failure = failure
        return True

    def blame(self, error: ErrorInfo, now: float, sent: bool = True) -> None:
        """Put the current upstream to rest, if this failure is its own."""
        record, upstream = self._record, self._current.upstream
        if self._model is None or (record.result and not record.result.error):
            return  # The reply itself was sound, and could not be translated.
        if error.code == "idle_timeout" and record.first_delta is not None:
            return  # A client that stops reading silences its upstream too.
        if not sent:
            return self._rest(None, now, None)
        # Whatever answer a server gives, or fails to, may be owed to the model's name.
        model = upstream.model or self._model
        fault = whose_fault(error, model, self._current.request.content)
        asked = retry_after(record.headers)
        asked = error.retry_after if asked is None else asked
        if fault is Fault.UPSTREAM:
            self._rest(model, now, asked)
        elif fault is Fault.ALLEGED:
            self._rest(model, now, asked, self._plan.request.owner)
        elif fault is Fault.UNKNOWN:
            self._rest_if_repeated(model, now, asked)

    def review(self, has_failed: bool) -> ErrorInfo | None:
        """Look at the reply in the record. Return the failure that it counts as, if it seems sound.

        A prompt that the server has trimmed is reported as a loss. An empty reply is a failure if
        it can be replaced, since an agent takes an empty turn for the end of its task. From the
        last upstream it still passes, since a model may have nothing to say.
        """
        attempt, record, result = self._current, self._record, self._record.result
        if attempt.prompt and result:
            trimmed = attempt.prompt.losses(result.usage.input_tokens)
            record.reply_losses = record.reply_losses + trimmed
        if has_failed or not (attempt.is_replaceable and record.status is None and result):
            return None
        is_filtered = any(loss.code in _FILTERED for loss in record.reply_losses)
        if is_filtered or not (attempt.is_for_reply and _is_empty(result)):
            return None
        error = rejection(502, "empty_reply", "the upstream's reply was empty").error
        record.fail_attempt(error)  # Its prompt is billed all the same.
        record.result, record.reply_losses = None, []
        return error

    def succeed(self, now: float) -> None:
        """Note that the current attempt was answered in full, and end its upstream's rest."""
        if self._corrector:
            self._corrector.succeeded(now)
        if self._model is not None:
            upstream = self._current.upstream
            model = upstream.model or self._model
            self._routing.resting.end(upstream, model, self._began, self._plan.request.owner)
            if seconds := retry_after(self._record.headers):
                self._rest(model, now, seconds)

    def stop(self) -> None:
        """Give up on this side, so that no attempt follows and no upstream is blamed."""
        self._fallbacks = []
        self._corrector = self._model = self._token = self._last_resort = None

    def release(self) -> None:
        """Free the request, which a failure's traceback and a token's attempt still hold."""
        self._failure = self._token = self._last_resort = None
        if self._corrector:
            self._corrector.release()

    def correctable(self, error: ErrorInfo) -> Remedy | None:
        """Return what can be done about an error, if the request may be sent there again."""
        result = self._record.result
        if not (self._corrector and self._routing.corrections) or (result and result.parts):
            return None
        return self._corrector.read(error, self._current, self.may_have_acted)

    def falls_back(self, error: ErrorInfo) -> bool:
        """Return whether the route's next upstream is to be tried after this error."""
        if error.code == FILTER_FAILED:
            return False  # The upstream is not at fault.
        may_do_better = self._fallbacks and error.kind not in REQUEST_AT_FAULT
        return bool(may_do_better or self._last_resort) and not self.has_acted()

    def has_acted(self) -> bool:
        """Whether a hosted tool may have run: one that was offered, or one that the reply shows.

        A request of which this is true is never sent again: not to a fallback, not by the tool
        loop, and not by a vendor's SDK.
        """
        parts = self._record.result.parts if self._record.result else ()
        return self.may_have_acted or any(part.kind is PartKind.NATIVE for part in parts)

    def _next_upstream(self, fallbacks: list[Upstream], now: float) -> Upstream | None:
        """Take the first upstream that is not resting, or else the one whose rest ends first."""
        if len(fallbacks) > 1:
            rests = [self._rest_left(upstream, now) for upstream in fallbacks]
            return fallbacks.pop(rests.index(min(rests)))
        if fallbacks:
            return fallbacks.pop()
        # No fallback could take the request, so a late or empty answer is better than none.
        left, self._left = self._left, None
        return left

    def _described(self, upstream: Upstream, plan: Plan, now: float) -> Upstream:
        """Return the upstream with what its server says of the model. Raises an `Inquiry` first."""
        descriptions, model = upstream.descriptions, upstream.model or plan.request.model
        assert descriptions is not None and self._fallbacks is not None
        if not (model and plan.request.asks_for_reply):
            return upstream
        if descriptions.of(model).expires > now or self._asked is upstream:
            return descriptions.applied(upstream, model)
        # A question that hangs must leave time for the request, and not keep a fallback waiting.
        seconds = self._deadlines.idle / 2
        if self._fallbacks:
            patience = upstream.first_output_timeout or self._routing.first_output_timeout
            seconds = min(seconds, patience or seconds)
        self._asked = upstream
        self._fallbacks.insert(0, upstream)
        raise Inquiry(upstream, model, seconds, self._routing.connect_timeout)

    def _pass_over(self, upstream: Upstream, plan: Plan, failure: Rejection) -> None:
        """Note that the request could not be written for an upstream."""
        self._record.pass_over(upstream, failure.error)
        self._failure = self._failure or failure
        if upstream.descriptions and failure.error.kind is ErrorKind.CONTEXT_OVERFLOW:
            # The error advises a larger window, which the next request should then find.
            upstream.descriptions.expire(upstream.model or plan.request.model or "")

    def _rest_left(self, upstream: Upstream, now: float) -> float:
        model = upstream.model or self._model or ""
        return self._routing.resting.left(upstream, model, now, self._plan.request.owner)

    def _rest_if_repeated(self, model: str, now: float, asked: float | None) -> None:
        """Rest the upstream if another conversation has just failed there too."""
        suspect = Suspect(self._plan.request.owner, self._plan.conversation)
        earlier = self._routing.resting.accuse(self._current.upstream, model, suspect)
        # Two clients may have been sent the same bad prompt, which proves no more than one.
        if earlier.conversation != suspect.conversation:
            is_alone = earlier.client == suspect.client
            self._rest(model, now, asked, suspect.client if is_alone else None)

    def _rest(
        self, model: str | None, now: float, asked: float | None, client: str | None = None
    ) -> None:
        routing = self._routing
        seconds = min(routing.rest if asked is None else asked, routing.max_rest)
        routing.resting.begin(self._current.upstream, model, now, seconds, client)

    def _expect_output(self, fallbacks: list[Upstream], now: float) -> None:
        """Set the deadline for a first output, if leaving for a fallback could help.

        It cannot for a whole reply, which is silent until its end, or if every fallback is resting.
        """
        seconds = self._current.upstream.first_output_timeout or self._routing.first_output_timeout
        may_leave = seconds and self._current.request.stream and not self.may_have_acted
        if may_leave and not all(self._rest_left(fallback, now) for fallback in fallbacks):
            self._deadlines.expect_output(seconds, now)

    def _renews_token(self, error: ErrorInfo) -> bool:
        """Prepare the same attempt with a new token after a 401, and return whether that was done.

        A token can be revoked before it expires, so the hook is asked once for another.
        """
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

    def _corrected(self, remedy: Remedy, now: float) -> Attempt | None:
        """Return the rejected request, corrected. Otherwise fall back, or raise its failure."""
        corrector, latest = self._corrector, self._failure
        assert corrector is not None and latest is not None
        self._remedy = None
        # Another upstream that may see the media is better than an answer without them.
        may_give_up = not (self._fallbacks or self._last_resort)
        if attempt := corrector.next_attempt(self._current, latest, remedy, may_give_up):
            self._record.correct(corrector.causes[-1].value)
            return attempt
        if corrector.waiting:
            self._last_resort = self._last_resort or (self._upstream, corrector)
        elif not corrector.causes:
            self.blame(latest.error, now)
        self._failure = failure = corrector.failure or latest
        if not self.falls_back(failure.error):
            raise failure
        self._record.pass_over(self._current.upstream, failure.error)
        return None

    def _without_media(self, upstream: Upstream, corrector: Corrector) -> Attempt | None:
        """Go back to an upstream that rejected the media, now that no other has taken them."""
        self._last_resort, self._failure = None, corrector.failure
        self._upstream, self._corrector = upstream, corrector
        if attempt := corrector.resume(may_give_up=True):
            self._record.correct(corrector.causes[-1].value)
        return attempt


def _is_empty(result: Result) -> bool:
    """Whether a reply has no content and no output token, and no limit or refusal explains that."""
    for part in result.parts:
        if part.kind is not PartKind.TEXT or part.text:
            return False
    return result.stop_reason in WHOLE_STOPS and not result.usage.output_tokens
