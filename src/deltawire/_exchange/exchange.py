"""One request for a model's reply, from its first byte to its last.

As h11 does for a connection, this owns every change of phase and does no I/O. A driver tells it
what arrived and what time it is, and carries out what it asks for:

    UPLOADING -> READY -> SENT -> ERROR_BODY | WHOLE_BODY | STREAMING -> LINGERING -> DONE
                   ^                   |  (a failure that a correction or a fallback may make good)
                   +-------------------+

In READY the driver calls `next_request` and sends the result. It keeps that connection only for as
long as `is_connected`, and passes on the response with `receive_head`, `receive` and `receive_end`.
After each call it works through `output`, in order, and by the time `due` it calls `tick`.

The way back to READY is open only while the client has been sent nothing, which is for as long as
`record.status` is None. The other decisions each have their own owner:

    Intake     the client's body, until it has become a plan                  intake.py
    Plan       the route, and the request as each upstream is to get it       plan.py
    Attempts   whether to try again, and where                                attempts.py
    Relay      what the client gets for each chunk of a reply                 relays/
    HttpAnswer the form of the answer, and of a failure                       answering.py
"""

from collections import deque
from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING, Any, Protocol

from deltawire._base.enums import Json, Limits, ProtocolName, State
from deltawire._base.errors import ErrorInfo, Interrupted, LimitExceeded, MalformedRequest
from deltawire._engine.conversion import Conversion
from deltawire._exchange import answers
from deltawire._exchange.answering import EventAnswer, HttpAnswer, VerbatimAnswer
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.attempts import Attempts
from deltawire._exchange.deadlines import BoundedBody, Deadlines, error_buffer, linger_buffer
from deltawire._exchange.descriptions import Inquiry
from deltawire._exchange.intake import Intake
from deltawire._exchange.packing import MAX_KEPT_BYTES
from deltawire._exchange.plan import Plan
from deltawire._exchange.record import Record
from deltawire._exchange.relays.base import Relay
from deltawire._exchange.routing import Routing
from deltawire._exchange.steps import FetchToken, Head, Output, Phase, Wait
from deltawire._exchange.upstream import HttpRequest, Upstream
from deltawire._model.protocol import Ask, Operation
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import reconsider

if TYPE_CHECKING:
    from deltawire._exchange.operations import AskedOperation

_DEFAULT_LIMITS = Limits()
# After a failure, the search for a correction may convert the request about so many times at once.
_SEARCH_FACTOR = 32


class Meter(Protocol):
    """Holds one request to its client's limits. Whatever must wait for that is a `Wait`."""

    def admit(self, exchange: "Exchange", plan: Plan) -> Wait | None:
        """Check a request that has been read. This raises `Rejection`, or its step rejects."""

    def add_prompt(self, content: bytes) -> None:
        """Take stored JSON that the upstream will read along with the request."""

    def settle(self, record: Record) -> Wait | None:
        """Begin to count what the request has cost. Only the first call does anything."""


class Exchange:
    """The phases of one request, which a driver moves along.

    With `decoded`, the output is events and not bytes. `owner` stands for the client's key.
    """

    # Each is set by the phase that first needs it.
    _plan: Plan
    _attempt: Attempt
    _body: BoundedBody
    _relay: Relay[Any]
    # Only some requests have these.
    operation: Operation | None = None  # what is asked for, if not a reply
    in_url: Ask | None = None  # the model and stream flag, if the client's URL has them
    party = ""  # whose cache to use, if the client has no `owner`
    meter: Meter | None = None  # if the client has limits
    _adopted: Attempt | None = None  # the one request, if the driver brought it ready to send

    def __init__(
        self,
        routing: Routing,
        protocol: ProtocolName,
        now: float,
        headers: Mapping[str, str] = {},
        *,
        decoded: bool = False,
    ) -> None:
        self._routing, self._headers = routing, headers
        self._intake = Intake(headers, routing.max_body_bytes)
        self._spoke = now  # when the client was last sent anything
        self._is_flowing = False  # whether the reply's first output has left
        self.cause: BaseException | None = None  # what broke the latest connection
        self.owner = ""
        self.phase = _UPLOADING
        self.output: deque[Output] = deque()
        self.deadlines = Deadlines(now, routing.idle_timeout, routing.total_timeout)
        self.record = Record(protocol, now)
        self.attempts = Attempts(routing, headers, self.record, self.deadlines)
        self.answering = (EventAnswer if decoded else HttpAnswer)(routing, self.record, self.output)

    @property
    def is_connected(self) -> bool:
        """Whether the latest request's response is still wanted."""
        return self.phase not in _UNCONNECTED

    @property
    def flowing_relay(self) -> Relay[Any] | None:
        """The relay of a stream whose first output has left, and that awaits no deadline for it.

        A driver that never calls `tick` may feed that itself, and send each piece at once. It must
        pass the piece with which the relay has `ended` to `receive_last_piece`.
        """
        is_flowing = self._is_flowing and self.phase is _STREAMING and not self.deadlines.output
        return self._relay if is_flowing else None

    @property
    def may_have_acted(self) -> bool:
        """Whether the latest request may have set off a hosted tool."""
        return self.attempts.may_have_acted

    @property
    def backlog(self) -> int:
        """How many bytes `next_request` or `receive_end` would convert, were it called now."""
        if self.phase is _WHOLE_BODY:
            return len(self._body.data)
        if self.phase is not _READY:
            # An error is read against the whole request.
            return self._intake.size if self.phase is Phase.ERROR_BODY else 0
        return self._intake.backlog * (_SEARCH_FACTOR if self.record.failed_attempts else 1)

    @property
    def due(self) -> float:
        """When `tick` may next have something to do."""
        own = self._body.due if self.phase in _BOUNDED else self._spoke + self._routing.heartbeat
        deadline = self.deadlines.due
        return own if own < deadline else deadline

    # The client's side.

    def set_operation(self, target: "AskedOperation") -> None:
        """Before its body, learn that the request is for something other than a reply."""
        self._intake.target, self.operation = target, target.operation
        self.record.protocol = target.protocol
        routing = self._routing.for_operation(target.operation.path)
        self.attempts = Attempts(routing, self._headers, self.record, self.deadlines)

    def receive_request(self, data: bytes, more: bool, now: float) -> None:
        """Take a piece of the client's body."""
        self.deadlines.heard = now
        if failure := self._intake.add(data, more):
            self.reject(failure)
        elif not more:
            self.phase = _READY
            self._intake.recall(self._routing, self.record.protocol, self.owner or self.party)

    def adopt(
        self, upstream: Upstream, conversion: Conversion, content: bytes, *, verbatim: bool = False
    ) -> None:
        """In place of a client's body, take the one request that the driver has ready to send.

        With `verbatim`, the client wrote that request, and gets the upstream's own errors.
        """
        filters, in_array = self._routing.filters, bool(self.in_url and self.in_url.in_array)
        self._adopted = Attempt.adopted(upstream, conversion, content, filters, in_array)
        way = VerbatimAnswer if verbatim else HttpAnswer
        self.answering = way(self._routing, self.record, self.output, names_upstream=False)
        self.record.request, self.phase = content, Phase.READY

    def locate(self, upstream: Upstream) -> None:
        """Learn where an adopted request went, and with which key."""
        self._attempt.upstream = self.record.upstream = upstream

    def receive_history(self, stored: bytes | None, items: bytes = b"[]") -> None:
        """Take the answer to a `Load`."""
        assert self._plan.continuation is not None
        try:
            self._plan.continuation.take_history(stored, items)
            self._intake.size = self._plan.request.size
            if self.meter:
                self.meter.add_prompt((stored or b"") + items)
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
        self.answering.send_whole(status, body, headers)
        self.phase = _DONE

    def reject(self, failure: Rejection) -> None:
        """End with an error in place of a reply."""
        self.answering.send_error(failure, self.attempts.has_acted())
        self.phase = _DONE

    def abandon(self, error: ErrorInfo) -> None:
        """End at once, since the client can be sent nothing more."""
        if self.phase is Phase.STREAMING:
            self._note_reply(has_failed=True)
        if Head in map(type, self.output):
            self.record.status = None
        self.record.error, self.phase = error, Phase.DONE
        self.output.clear()

    # The upstream's side.

    def next_request(self, now: float) -> HttpRequest | None:
        """Choose an upstream and convert the request. None means that `output` has what to do."""
        if self._adopted:
            return self._begin(self._adopted, now)
        try:
            if self._intake.pieces:
                self._make_plan()
            return None if self.output else self._begin(self.attempts.choose(self._plan, now), now)
        except Inquiry as inquiry:
            self.deadlines.heard = now
            self.output.append(inquiry.with_traceback(None))
        except MalformedRequest as error:
            self.reject(rejection(400, "malformed_request", str(error)))
        except Rejection as failure:
            self.reject(failure)
        return None

    def receive_head(self, status: int, headers: Mapping[str, str], now: float) -> None:
        """Take the upstream's status, and headers that answer to lower-case names."""
        record = self.record
        record.upstream_status, record.headers, self.deadlines.heard = status, headers, now
        if not 200 <= status < 300:
            self.phase, self._body = Phase.ERROR_BODY, error_buffer(now)
        elif relay := self.answering.open_stream(self._attempt, status, self.deadlines):
            self.phase, self._relay = _STREAMING, relay
        else:
            limit = (self._routing.limits or _DEFAULT_LIMITS).max_stream_bytes
            self.phase, self._body = _WHOLE_BODY, BoundedBody(now, inf, limit)

    def receive(self, chunk: bytes, now: float, at_once: bool = False) -> Any:
        """Take a piece of the upstream's body, without its content encoding.

        What the client is to get goes to `output`. A driver that has emptied that, and can write
        `at_once`, has a piece from the middle of a stream returned to it instead, and then has
        nothing else to do. The queue would add about a fifteenth to the cost of a chunk.
        """
        self.deadlines.heard = now
        if self.phase is _STREAMING:
            piece = self._relay.feed(chunk)
            if self._relay.ended:
                self.receive_last_piece(piece, now)
            elif piece and self._is_flowing:
                self._spoke = now
                if at_once:
                    return piece
                self.output.append(piece)
            elif piece:
                self._send(piece, now)
                self._note_opening(now)
        elif self._body.add(chunk, now):
            self._outgrow(now)
        return None

    def receive_last_piece(self, piece: Any, now: float) -> None:
        """Take what the relay returned as it ended. The upstream's body may go on."""
        self._end_stream(piece, now, is_open=True)

    def receive_end(
        self, now: float, cause: BaseException | None = None, sent: bool = True
    ) -> None:
        """The upstream's body ended, or broke with this cause. `sent` is false if no byte left."""
        self.attempts.may_have_acted &= sent
        self.cause = cause
        if self.phase is _WHOLE_BODY and not cause:
            return self._end_whole(bytes(self._body.data), now)
        if self.phase is _SENT and self.answering.shows_silence_as_cut:
            self.receive_head(200, {}, now)
            self.record.upstream_status = None
        if self.phase is _STREAMING:
            self._end_stream(self.answering.close_stream(self._relay, cause), now)
        elif self.phase is Phase.LINGERING:
            if self._relay.is_transparent and self._attempt.untouched:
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
            is_streaming = self.phase is Phase.STREAMING and not self.output
            if is_streaming and (is_last_try or self._relay.has_waiting_opening):
                self._send(self._relay.heartbeat(), now)

    def interrupt(self, cause: Interrupted, now: float) -> None:
        """Stop waiting. Another upstream is tried only if this one was given up for its silence."""
        if cause.code not in ("idle_timeout", "first_output_timeout"):
            self.attempts.stop()
        if self.is_connected:
            self.receive_end(now, cause)
        elif self.phase is not Phase.DONE:
            self.reject(answers.broken(cause))

    # Attempts.

    def _make_plan(self) -> None:
        """Read the client's request and find its route. Ask for any stored history it needs."""
        owner, direct = self.owner, self.answering.is_own_request
        plan = self._intake.plan(
            self._routing, self.record, owner, owner or self.party, direct, self.in_url
        )
        self._plan, self.record.route = plan, plan.route.model
        if self.meter and (admission := self.meter.admit(self, plan)):
            self.output.append(admission)
        if plan.continuation and plan.continuation.load:
            self.output.append(plan.continuation.load)

    def _begin(self, attempt: Attempt, now: float) -> HttpRequest | None:
        """Start an attempt. Return its request, or None if a token must be fetched first."""
        self.attempts.begin(attempt, now)
        self._attempt, self.cause, self.deadlines.heard = attempt, None, now
        if tokens := attempt.upstream.tokens:
            self.output.append(FetchToken(tokens, self._routing.connect_timeout))
            return None
        self.phase = _SENT
        return attempt.request

    def _fail_attempt(self, failure: Rejection, now: float, sent: bool = True) -> None:
        """End an attempt of which the client has seen nothing: try again, or send the error."""
        redact = self._attempt.upstream.secrets.redact
        headers = self.answering.headers(failure.error.retry_after)
        failure.headers = {name: redact(value) for name, value in headers.items()}
        if self.attempts.fail(failure, now, sent):
            self.phase = Phase.READY
        else:
            self.reject(failure)

    # Replies.

    def _outgrow(self, now: float) -> None:
        """Act on a body that has passed its bound: an untouched reply flows on, any other ends."""
        if self.phase is not _WHOLE_BODY:
            return self.receive_end(now)
        if not (relay := self.answering.open_long_body(self._attempt, self._body)):
            return self.receive_end(now, LimitExceeded("max_stream_bytes", self._body.limit))
        self._relay, self.phase, so_far = relay, _STREAMING, bytes(self._body.data)
        del self._body
        self.receive(so_far, now)

    def _end_error(self, body: bytes, now: float) -> None:
        """Take the whole body of an error status."""
        status = self.record.upstream_status
        assert status is not None
        failure = self.answering.take_error_status(self._attempt, status, body)
        if failure is None:
            self.phase = _DONE
            return
        self.attempts.may_have_acted &= not answers.was_turned_away(failure.error)
        failure = self._attempt.explain(failure)
        self.answering.filter_if_sent(failure)
        self._fail_attempt(failure, now)

    def _end_whole(self, received: bytes, now: float) -> None:
        """Take the whole body of a reply that is not streamed."""
        attempt = self._attempt
        error, content, to_store = attempt.read_whole(received, self._routing.limits, self.record)
        if error:
            rules = PROTOCOLS[attempt.upstream.protocol].requests()
            self.attempts.may_have_acted |= bool(rules.shows_hosted_call(received))
            reconsider(error, attempt.request.content)
            return self._fail_attempt(Rejection(error), now)
        if empty := self.attempts.review(has_failed=False):
            return self._fail_attempt(Rejection(empty), now)
        self._settle()
        if to_store:
            self._save(to_store)
        content = attempt.ids.lock_reply(content) if attempt.ids else content
        self.answer(200, content, self.answering.headers())
        self.attempts.succeed(now)

    def _end_stream(self, last: Any, now: float, is_open: bool = False) -> None:
        """Send the last bytes or events. `is_open` says that the upstream's body goes on."""
        record, error = self.record, self._relay.error
        if empty := self._note_reply(has_failed=error is not None):
            return self._fail_attempt(Rejection(empty), now)
        if error:
            reconsider(error, self._attempt.request.content)
        assert record.result is not None
        if record.first_delta is None and record.result.parts:
            record.first_delta = now
        if not error:
            self.attempts.succeed(now)
        elif record.status is None and self.answering.is_failed_attempt(
            error, record.result, self.attempts
        ):
            record.reply_losses = []
            return self._fail_attempt(Rejection(error), now)
        else:
            self.attempts.blame(error, now)
        self._settle()
        if error:
            *earlier, last = self.answering.failed_ending(last, error)
            for step in earlier:
                self._send(step, now)
        elif self._attempt.stored and (response := self._relay.final_response()):
            # This comes first, since a client with the last event may go on at another replica.
            self._save(response)
        self._send(last, now)
        self.phase = Phase.DONE
        if is_open and record.result.state is State.COMPLETED and not error:
            self.phase, self._body = Phase.LINGERING, linger_buffer(now)

    def _note_opening(self, now: float) -> None:
        """Look at a stream whose first output has yet to be noted, and free a large request.

        The record keeps the request only to check that the reply's labels do not quote it.
        """
        record, so_far = self.record, self._relay.result
        if so_far.parts:
            record.first_delta, self._is_flowing = now, True
        has_labels = so_far.parts or (so_far.id and so_far.model)
        if has_labels and record.request and self._intake.size > MAX_KEPT_BYTES:
            record.forget_request(so_far)

    def _note_reply(self, has_failed: bool) -> ErrorInfo | None:
        """Copy the relay's outcome to the record. Return the failure that a review of it finds."""
        record, relay = self.record, self._relay
        record.result, record.error, record.reply_losses = relay.result, relay.error, relay.losses
        return self.attempts.review(has_failed)

    def _send(self, piece: Any, now: float) -> None:
        """Add a piece of a stream to the output.

        The first begins the response. No other attempt can follow it, so a large request is freed.
        """
        if self.record.status is None:
            self.answering.send_head(200, self._relay.headers | self.answering.headers())
            if self._intake.size > MAX_KEPT_BYTES:
                self._plan.release(self._attempt)
                self.attempts.release()
        self._spoke = now
        self.output.append(piece)

    def _settle(self) -> None:
        if self.meter and (counting := self.meter.settle(self.record)):
            self.output.append(counting)

    def _save(self, response: Json) -> None:
        assert self._plan.continuation is not None
        self.output.append(self._plan.continuation.save(response))


# Looking a member up on its enum costs as much as a chunk's decoding.
_READY, _WHOLE_BODY, _STREAMING = Phase.READY, Phase.WHOLE_BODY, Phase.STREAMING
_UPLOADING, _SENT, _DONE = Phase.UPLOADING, Phase.SENT, Phase.DONE
_UNCONNECTED = (Phase.UPLOADING, Phase.READY, Phase.DONE)
_BOUNDED = (Phase.ERROR_BODY, Phase.LINGERING)
