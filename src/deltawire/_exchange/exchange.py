"""One request for a model's reply, from its first byte to its last.

As h11 does for a connection, this owns every decision and does no I/O. A driver tells it what
arrived and what time it is, and carries out what it asks for:

    UPLOADING -> READY -> SENT -> ERROR_BODY | WHOLE_BODY | STREAMING -> LINGERING -> DONE
                   ^                   |  (a failure that a correction or a spare may make good)
                   +-------------------+

In READY the driver calls `next_request` and sends the result. It keeps that connection only for as
long as `is_connected`. After each call it works through `output`, in order, and by the time `due`
it calls `tick`.
"""

from collections import deque
from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING, Any

from deltawire._base.enums import Json, Limits, ProtocolName, State
from deltawire._base.errors import ErrorInfo, Interrupted, LimitExceeded, MalformedRequest
from deltawire._base.losses import Loss
from deltawire._core import Tokenizer, dumps, loads
from deltawire._engine.conversion import Conversion
from deltawire._engine.translator import write_error
from deltawire._exchange import answers
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.attempt import Attempt, Relay
from deltawire._exchange.attempts import Attempts
from deltawire._exchange.deadlines import BoundedBody, Deadlines, error_body, lingering
from deltawire._exchange.plan import Plan
from deltawire._exchange.record import Record
from deltawire._exchange.relays.decoding import Decoding
from deltawire._exchange.routing import Routing
from deltawire._exchange.steps import FetchToken, Head, Output, Phase
from deltawire._exchange.uploads import MAX_KEPT_BYTES, too_large, unpacked
from deltawire._exchange.upstream import HttpRequest, Upstream
from deltawire._model.protocol import Ask, Operation
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import read_error

if TYPE_CHECKING:
    from deltawire._exchange.operations import AskedOperation

_DEFAULT_LIMITS = Limits()


class Exchange:
    """With `decoded`, the output is events and not bytes. `owner` stands for the client's key."""

    # Each is set by the phase that first needs it.
    _plan: Plan
    _attempt: Attempt
    _status: int
    _body: BoundedBody
    _relay: Relay
    # Only some requests have these.
    _target: "AskedOperation | None" = None
    operation: Operation | None = None  # what is asked for, if not a reply
    in_url: Ask | None = None  # the model and stream flag, if the client's URL has them
    _encoding: str | None = None
    _unfiltered: Rejection | None = None  # an error status, whose words a correction may need

    def __init__(
        self,
        routing: Routing,
        protocol: ProtocolName,
        now: float,
        headers: Mapping[str, str] = {},
        *,
        decoded: bool = False,
    ) -> None:
        self._routing, self._protocol, self._headers = routing, protocol, headers
        self._decoded = decoded
        self._upload: list[bytes] = []
        self._request_size = 0  # with any stored history
        self._spoke = now
        self._is_adopted = False
        self._is_flowing = False  # whether the relay's output goes on with nothing to note
        self.is_verbatim = False  # the client wrote the request, and gets the upstream's own errors
        self.cause: BaseException | None = None  # what broke the latest connection
        self.owner = ""
        self.phase = _UPLOADING
        self.output: deque[Output] = deque()
        self.deadlines = Deadlines(now, routing.idle_timeout, routing.total_timeout)
        self.record = Record(protocol, now)
        self.attempts = Attempts(routing, headers, self.record, self.deadlines)

    @property
    def is_connected(self) -> bool:
        """Whether the latest request's response is still wanted."""
        return self.phase not in _UNCONNECTED

    @property
    def may_have_acted(self) -> bool:
        """Whether the latest request may have set off a hosted tool."""
        return self.attempts.may_have_acted

    @property
    def backlog(self) -> int:
        """How many bytes `next_request` or `receive_end` would convert, were it called now."""
        if self.phase is _WHOLE_BODY:
            return len(self._body.data)
        return self._request_size if self.phase is _READY else 0

    @property
    def due(self) -> float:
        """When `tick` may next have something to do."""
        is_bounded = self.phase in _BOUNDED
        beat = self._spoke + self._routing.heartbeat
        return min(self.deadlines.due, self._body.due if is_bounded else beat)

    # The client's side.

    def set_operation(self, target: "AskedOperation") -> None:
        """Before its body, learn that the request is for something other than a reply."""
        self._target, self.operation = target, target.operation
        self._protocol = self.record.protocol = target.protocol
        routing = self._routing.for_operation(target.operation.path)
        self.attempts = Attempts(routing, self._headers, self.record, self.deadlines)

    def receive_request(self, data: bytes, more: bool, now: float) -> None:
        """Take a piece of the client's body."""
        self.deadlines.heard = now
        self._upload.append(data)
        self._request_size += len(data)
        limit, stated = self._routing.max_body_bytes, self._headers.get("content-length", "")
        if self._request_size > limit or (stated.isdecimal() and float(stated) > limit):
            self.reject(too_large(limit))
        elif not more:
            self.phase = _READY
            if "content-encoding" in self._headers:
                # Until it is unpacked, `backlog` must allow for the most that it may hold.
                self._encoding, self._request_size = self._headers["content-encoding"], limit

    def adopt(
        self, upstream: Upstream, conversion: Conversion, content: bytes, *, verbatim: bool = False
    ) -> None:
        """In place of a client's body, take the one request that the driver has ready to send."""
        request = HttpRequest("POST", upstream.endpoint, {}, content, conversion.stream)
        filters = self._routing.filters
        untouched = conversion.source == conversion.target and not filters
        self._attempt = Attempt(upstream, conversion, request, {"filters": filters}, untouched)
        self._is_adopted, self.is_verbatim = True, verbatim
        self.record.request, self.phase = content, Phase.READY

    def locate(self, upstream: Upstream) -> None:
        """Learn where an adopted request went, and with which key."""
        self._attempt.upstream = self.record.upstream = upstream

    def receive_history(self, stored: bytes | None, items: bytes = b"[]") -> None:
        """Take the answer to a `Load`."""
        try:
            self._plan.take_history(stored, items)
            self._request_size = self._plan.size
        except Rejection as failure:
            self.reject(failure)

    def receive_token(self, token: str | Rejection, now: float) -> None:
        """Take the answer to a `FetchToken`."""
        if isinstance(token, str):
            self.attempts.authorize(token)
        else:
            self._fail_attempt(token, now, sent=False)

    def answer(self, status: int, body: bytes, headers: Mapping[str, str] = {}) -> None:
        """End with a whole JSON response."""
        self._start(status, {**answers.JSON_HEADERS, "content-length": str(len(body)), **headers})
        self.output.append(body)
        self.phase = _DONE

    def reject(self, failure: Rejection) -> None:
        """End with an HTTP error."""
        record = self.record
        if failure is self._unfiltered:
            self._filter(failure)
        record.error = failure.error
        if self._decoded:
            self._relay = Decoding(self._protocol, None, {})
            self.output.append(self._relay.fail(failure.error))
            record.result, self.phase = self._relay.result, Phase.DONE
            return
        status, fields = write_error(failure.error, self._protocol)
        body = failure.body or dumps(fields)
        if not failure.error.retryable or self.attempts.has_acted():
            # Both vendors' SDKs would otherwise send the request again by themselves.
            failure.headers["x-should-retry"] = "false"
        self.answer(status, self._redacted(body), failure.headers)

    def abandon(self, error: ErrorInfo) -> None:
        """End at once, since the client can be sent nothing more."""
        if self.phase is Phase.STREAMING:
            self._note_reply()
        if Head in map(type, self.output):
            self.record.status = None
        self.record.error, self.phase = error, Phase.DONE
        self.output.clear()

    # The upstream's side.

    def next_request(self, now: float) -> HttpRequest | None:
        """Choose an upstream and convert the request. None means that `output` has what to do."""
        if self._is_adopted:
            return self._begin(self._attempt, now)
        try:
            if self._upload:
                self._make_plan()
            return None if self.output else self._begin(self.attempts.choose(self._plan, now), now)
        except MalformedRequest as error:
            self.reject(rejection(400, "malformed_request", str(error)))
        except Rejection as failure:
            self.reject(failure)
        return None

    def receive_head(self, status: int, headers: Mapping[str, str], now: float) -> None:
        """Take the upstream's status, and headers that answer to lower-case names."""
        self._status, self.record.headers, self.deadlines.heard = status, headers, now
        attempt, limits = self._attempt, self._routing.limits
        if not 200 <= status < 300:
            self.phase, self._body = Phase.ERROR_BODY, error_body(now)
        elif not (attempt.request.stream or (self.is_verbatim and _is_stream(headers))):
            limit = (limits or _DEFAULT_LIMITS).max_stream_bytes
            self.phase, self._body = _WHOLE_BODY, BoundedBody(now, inf, limit)
        else:
            self._relay = attempt.relay(limits, headers, self._decoded, self.deadlines)
            self.phase = _STREAMING
            if self.is_verbatim:
                self._start(status, {})

    def receive(self, chunk: bytes, now: float) -> None:
        """Take a piece of the upstream's body, without its content encoding."""
        self.deadlines.heard = now
        if self.phase is _STREAMING:
            data = self._relay.feed(chunk)
            if self._relay.ended:
                self._end_stream(data, now, is_open=True)
            elif data:
                self._send(data, now)
                if self.record.first_delta is None:
                    self._note_opening(now)
        elif self._body.add(chunk, now):
            self._outgrow(now)

    def steady_relay(self) -> Relay | None:
        """The relay, once `receive` would only hand on what that returns for each chunk.

        A driver that sends no heartbeats may then feed it, and call `end_relay` when it has ended.
        """
        return self._relay if self._is_flowing and self.phase is _STREAMING else None

    def end_relay(self, last: Any, now: float) -> None:
        """Take what the steady relay returned for its last chunk."""
        self._end_stream(last, now, is_open=True)

    def forward(self, chunk: bytes, now: float) -> bytes | None:
        """`receive`, for a driver that can write at once. None means that `output` has what to do.

        In the middle of a stream this gives the client's bytes, and nothing else has changed.
        """
        if not (self._is_flowing and self.phase is _STREAMING) or self.output:
            self.receive(chunk, now)
            return None
        self.deadlines.heard = now
        data: bytes = self._relay.feed(chunk)  # type: ignore[assignment]
        if self._relay.ended:
            self._end_stream(data, now, is_open=True)
            return None
        if data:
            self._spoke = now
        return data

    def receive_end(
        self, now: float, cause: BaseException | None = None, sent: bool = True
    ) -> None:
        """The upstream's body ended, or broke with this cause. `sent` is false if no byte left."""
        self.attempts.may_have_acted &= sent
        self.cause = cause
        if self.phase is _WHOLE_BODY and not cause:
            return self._end_whole(bytes(self._body.data), now)
        if self.phase is _SENT and self._decoded:
            self.receive_head(200, {}, now)  # To a reader of events, no answer is a cut one.
        if self.phase is _STREAMING:
            if isinstance(cause, Interrupted) and not self._decoded:
                self._end_stream(self._relay.fail(answers.broken(cause).error), now)
            else:
                self._end_stream(self._relay.close(cause), now)
        elif self.phase is Phase.LINGERING:
            if self._attempt.untouched and not (self._attempt.ids or self._decoded):
                self.output.append(bytes(self._body.data))
            self.phase = Phase.DONE
        elif self.phase is Phase.ERROR_BODY:
            self._end_error(bytes(self._body.data), now)
        else:
            self._fail_attempt(answers.broken(cause or EOFError()), now, sent)

    # Time.

    def tick(self, now: float) -> None:
        """Act on whatever has fallen due: a deadline or a heartbeat."""
        if self.phase is Phase.DONE or now < self.due:
            return
        if self.phase in _BOUNDED:
            self.receive_end(now)
        elif now >= self.deadlines.due:
            self.interrupt(self.deadlines.reason(), now)
        else:
            self._spoke = now
            # A first heartbeat would rule out the next upstream.
            is_last_try = self.record.status or self.attempts.is_last
            if self.phase is Phase.STREAMING and is_last_try and not self.output:
                self._send(self._relay.heartbeat(), now)

    def interrupt(self, cause: Interrupted, now: float) -> None:
        """Stop waiting. Only after a silent upstream is there time for another."""
        if cause.code not in ("idle_timeout", "first_output_timeout"):
            self.attempts.stop()
        if self.is_connected:
            self.receive_end(now, cause)
        elif self.phase is not Phase.DONE:
            self.reject(answers.broken(cause))

    # Attempts.

    def _make_plan(self) -> None:
        content, self._upload = b"".join(self._upload), []
        if self._encoding is not None:
            content = unpacked(content, self._encoding, self._routing.max_body_bytes)
            self._request_size = len(content)
        self.record.request = content
        if self._target:
            plan = self._target.plan(self._routing, content, self.owner)
        else:
            plan = Plan(
                self._routing, self._protocol, content, self.owner, self._decoded, self.in_url
            )
        self._plan, self.record.route = plan, plan.route.model
        if plan.load:
            self.output.append(plan.load)

    def _begin(self, attempt: Attempt, now: float) -> HttpRequest | None:
        self.attempts.begin(attempt, now)
        self._attempt, self.cause, self.deadlines.heard = attempt, None, now
        if tokens := attempt.upstream.tokens:
            self.output.append(FetchToken(tokens, self._routing.connect_timeout))
            return None
        self.phase = _SENT
        return attempt.request

    def _fail_attempt(self, failure: Rejection, now: float, sent: bool = True) -> None:
        """The client has been sent nothing, so a correction or a spare may yet serve it."""
        redact = self._attempt.upstream.secrets.redact
        headers = self._passed_headers(failure.error.retry_after)
        failure.headers = {name: redact(value) for name, value in headers.items()}
        if self.attempts.fail(failure, now, sent):
            self.phase = Phase.READY
        else:
            self.reject(failure)

    # Replies.

    def _outgrow(self, now: float) -> None:
        """A body has passed its bound. An untouched reply then flows on, and any other ends."""
        if self.phase is not _WHOLE_BODY:
            return self.receive_end(now)
        if not (relay := not self._decoded and self._attempt.long_body(self._body.data)):
            return self.receive_end(now, LimitExceeded("max_stream_bytes", self._body.limit))
        self._start(200, answers.JSON_HEADERS | self._passed_headers())
        self._relay, self.phase, so_far = relay, _STREAMING, bytes(self._body.data)
        del self._body
        self.receive(so_far, now)

    def _end_error(self, body: bytes, now: float) -> None:
        upstream, headers = self._attempt.upstream, self.record.headers
        if self.is_verbatim:
            failure = Rejection(read_error(body, self._status, headers), body)
            if self._routing.filters:
                self._filter(failure)
            self.record.error = failure.error
            if failure.body is None:
                body = dumps(write_error(failure.error, self._protocol)[1])
            return self.answer(self._status, body)
        failure = answers.upstream_error(upstream, self._protocol, self._status, headers, body)
        self.attempts.may_have_acted &= not answers.was_turned_away(failure.error)
        failure = self._attempt.explain(failure)
        self._unfiltered = failure if self._routing.filters else None
        self._fail_attempt(failure, now)

    def _filter(self, failure: Rejection) -> None:
        """A server that cannot parse its model's output quotes that in the error."""
        from deltawire._engine.filters.adapters import filter_error

        shown = filter_error(failure.error, self._attempt.upstream.protocol, self._routing.filters)
        if shown is not failure.error:
            self.record.reply_losses = [Loss("error", "text_filtered", "a filter changed text")]
        # An error holds only the start of a body that is not JSON.
        if shown is not failure.error or not isinstance(shown.native, dict):
            failure.error, failure.body = shown, None

    def _end_whole(self, received: bytes, now: float) -> None:
        attempt = self._attempt
        error, content, to_store = attempt.read_whole(received, self._routing.limits, self.record)
        if error:
            rules = PROTOCOLS[attempt.upstream.protocol].requests()
            self.attempts.may_have_acted |= bool(rules.shows_hosted_call(received))
            return self._fail_attempt(Rejection(error), now)
        if to_store:
            self._save(to_store)
        content = attempt.ids.lock_reply(content) if attempt.ids else content
        self.answer(200, content, self._passed_headers())
        self.attempts.succeed(now)

    def _end_stream(self, last: Any, now: float, is_open: bool = False) -> None:
        """Send the last bytes or events. `is_open` says that the upstream's body goes on."""
        record, error = self.record, self._relay.error
        self._note_reply()
        assert record.result is not None
        if record.first_delta is None and record.result.parts:
            record.first_delta = now
        if not error:
            self.attempts.succeed(now)
        elif record.status is None and self._is_failed_attempt(error):
            record.reply_losses = []
            return self._fail_attempt(Rejection(error), now)
        else:
            self.attempts.blame(error, now)
        if error and self._decoded:
            error.message = self._attempt.upstream.secrets.redact(error.message)
        elif error:
            last = self._redacted(last)
        elif self._attempt.stored and (chaining := PROTOCOLS[self._protocol].requests().chaining):
            # The client may continue on another replica as soon as it has the last event.
            self._save(chaining.final_response(loads(Tokenizer().feed(last)[-1].data)))
        self._send(last, now)
        self.phase = Phase.DONE
        if is_open and record.result.state is State.COMPLETED and not error:
            self.phase, self._body = Phase.LINGERING, lingering(now)

    def _is_failed_attempt(self, error: ErrorInfo) -> bool:
        """Whether a stream that failed unseen counts as a failed attempt, and not as a reply."""
        if self._decoded:
            return self.attempts.correctable(error) is not None
        return self.attempts.falls_back(error) or not self._relay.result.parts

    def _note_opening(self, now: float) -> None:
        record, so_far = self.record, self._relay.result
        if so_far.parts:
            record.first_delta = now
            self._is_flowing = not self._attempt.ids
        has_labels = so_far.parts or (so_far.id and so_far.model)
        if has_labels and record.request and self._request_size > MAX_KEPT_BYTES:
            record.forget_request(so_far)

    def _note_reply(self) -> None:
        record, relay = self.record, self._relay
        record.result, record.error, record.reply_losses = relay.result, relay.error, relay.losses

    def _send(self, data: Any, now: float) -> None:
        if self.record.status is None:
            self._start(200, answers.STREAM_HEADERS | self._passed_headers())
            if self._request_size > MAX_KEPT_BYTES:
                self._plan.release(self._attempt)
                self.attempts.release()
        self._spoke = now
        self.output.append(self._attempt.ids.lock_frames(data) if self._attempt.ids else data)

    def _start(self, status: int, headers: dict[str, str]) -> None:
        self.record.status = status
        self.output.append(Head(status, headers))

    def _passed_headers(self, retry_after: float | None = None) -> dict[str, str]:
        headers = answers.passed_headers(self.record.headers, self.record.losses, retry_after)
        if not self._is_adopted:
            headers["x-deltawire-upstream"] = self._attempt.upstream.header_label
        return headers

    def _redacted(self, error: bytes) -> bytes:
        return self.record.upstream.secrets.redact_bytes(error) if self.record.upstream else error

    def _save(self, response: Json) -> None:
        self.output.append(self._plan.save(response))


# Looking a member up on its enum costs as much as a chunk's decoding.
_READY, _WHOLE_BODY, _STREAMING = Phase.READY, Phase.WHOLE_BODY, Phase.STREAMING
_UPLOADING, _SENT, _DONE = Phase.UPLOADING, Phase.SENT, Phase.DONE
_UNCONNECTED = (Phase.UPLOADING, Phase.READY, Phase.DONE)
_BOUNDED = (Phase.ERROR_BODY, Phase.LINGERING)


def _is_stream(headers: Mapping[str, str]) -> bool:
    return "text/event-stream" in headers.get("content-type", "")
