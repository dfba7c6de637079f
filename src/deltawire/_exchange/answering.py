"""How an exchange's answer is given. It is chosen once, and the exchange then only asks it.

    HttpAnswer       an HTTP response in the client's protocol: the gateway, `relay`, and a
                     `Transport` that routes
    VerbatimAnswer   the upstream's own HTTP response: a `Transport` that only watches the SDK's
                     request
    EventAnswer      lists of events: the tool loop

They differ mostly in how a failure is shown. Take an upstream that answers 429. The first offers
that to the fallbacks, and otherwise writes the error as the client's protocol does. The second
hands on the status and body as they came. The third ends its events with a failed `StreamEnded`.

Each writes to the exchange's `output`, and notes in its record what the client was sent. None of
them changes the exchange's phase.
"""

from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from deltawire._base.errors import ErrorInfo, Interrupted
from deltawire._base.losses import Loss
from deltawire._core import dumps
from deltawire._engine.decoder import Decoder
from deltawire._engine.translator import write_error
from deltawire._exchange import answers
from deltawire._exchange.answers import Rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.attempts import Attempts
from deltawire._exchange.deadlines import BoundedBody, Deadlines
from deltawire._exchange.record import Record
from deltawire._exchange.relays.base import Decoding, Relay
from deltawire._exchange.relays.frames import split_bare_error
from deltawire._exchange.routing import Routing
from deltawire._exchange.steps import Head, Output, Wait
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import read_error

if TYPE_CHECKING:
    from deltawire._engine.filters.adapters import FilteredDecoder


class HttpAnswer:
    """An HTTP response in the client's protocol. The other two ways are told as changes to this.

    `names_upstream` adds a header that says which upstream served. It is false where the caller
    made that choice itself.
    """

    # Whether the request was written by this library, so that it has no foreign state to open.
    is_own_request = False
    # Whether a request that got no status at all is shown as a stream that was cut at its start.
    shows_silence_as_cut = False
    pause: Wait | None = None  # what sets a stream's bare error apart, if the driver can wait
    # The latest error status. It is filtered only when sent, since a correction needs its words.
    _unfiltered: tuple[Rejection, ...] = ()  # The client may get the first, and not the latest.

    def __init__(
        self, routing: Routing, record: Record, output: deque[Output], names_upstream: bool = True
    ) -> None:
        self._routing, self._record, self._output = routing, record, output
        self._names_upstream = names_upstream

    # Writing.

    def send_whole(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        """Write a whole JSON response."""
        self.send_head(
            status, {**answers.JSON_HEADERS, "content-length": str(len(body)), **headers}
        )
        self._output.append(body)

    def send_head(self, status: int, headers: dict[str, str]) -> None:
        """Begin the response. From here on no other attempt can follow."""
        self._record.status = status
        self._output.append(Head(status, headers))

    def send_error(self, failure: Rejection, has_acted: bool) -> None:
        """Write a failure in place of a reply. `has_acted` says that a hosted tool may have run."""
        error = self._note_error(failure)
        status, fields = write_error(error, self._record.protocol)
        if not error.retryable or has_acted:
            # Both vendors' SDKs would otherwise send the request again by themselves.
            failure.headers["x-should-retry"] = "false"
        body = failure.body or dumps(fields)
        self.send_whole(status, self.without_secrets(body, error), failure.headers)

    def headers(self, retry_after: float | None = None) -> dict[str, str]:
        """Return the headers that tell the client of the latest attempt."""
        record = self._record
        headers = answers.passed_headers(record.headers, record.losses, retry_after)
        if self._names_upstream and record.upstream:
            headers["x-deltawire-upstream"] = record.upstream.header_label
        return headers

    def without_secrets(self, last: Any, error: ErrorInfo) -> Any:
        """Return the piece that shows an error, without the upstream's key, which it may quote."""
        upstream = self._record.upstream
        return upstream.secrets.redact_bytes(last) if upstream else last

    def failed_ending(self, last: Any, error: ErrorInfo) -> list[Output]:
        """Return the output for a failed stream's last piece, with a pause before a bare error.

        Gemini CLI reads such an error only if it arrives in a read of its own.
        """
        last = self.without_secrets(last, error)
        if not self.pause or PROTOCOLS[self._record.protocol].encoder().format.failure_frame:
            return [last]
        frames, bare_error = split_bare_error(last)
        if frames:
            return [frames, self.pause, bare_error]
        return [self.pause, bare_error] if self._record.status else [bare_error]

    # Reading the upstream's response.

    def open_stream(self, attempt: Attempt, status: int, deadlines: Deadlines) -> Relay[Any] | None:
        """Return the relay for a successful response, or None if its body is to be read whole."""
        return (
            attempt.open_relay(self._routing.limits, deadlines) if attempt.request.stream else None
        )

    def open_long_body(self, attempt: Attempt, start: BoundedBody) -> Relay[Any] | None:
        """Begin to pass on a whole reply that is too large to hold. Return None if it cannot."""
        if relay := attempt.long_body(start.data, start.limit):
            self.send_head(200, answers.JSON_HEADERS | self.headers())
        return relay

    def close_stream(self, relay: Relay[Any], cause: BaseException | None) -> Any:
        """Return the last piece of a stream whose body has ended, or has broken with this cause."""
        if isinstance(cause, Interrupted):
            return relay.fail(answers.broken(cause).error)
        return relay.close(cause)

    def is_failed_attempt(self, error: ErrorInfo, result: Result, attempts: Attempts) -> bool:
        """Whether a stream that failed before its first byte left is treated as an error status.

        A status serves the client better, unless the stream has output that no fallback replaces.
        """
        return attempts.falls_back(error) or not result.parts

    def take_error_status(self, attempt: Attempt, status: int, body: bytes) -> Rejection | None:
        """Return the failure that an error status stands for, or None if it has been answered."""
        record = self._record
        return answers.upstream_error(
            attempt.upstream, record.protocol, status, record.headers, body, attempt.request.content
        )

    # Filters.

    def filter_if_sent(self, failure: Rejection) -> None:
        """Note that a failure holds the upstream's words, which the filters must see first."""
        if self._routing.filters:
            self._unfiltered += (failure,)

    def _note_error(self, failure: Rejection) -> ErrorInfo:
        """Record the failure as the exchange's outcome, and return its error as it is shown."""
        if failure in self._unfiltered:
            self._filter(failure)
        self._record.error = failure.error
        return failure.error

    def _filter(self, failure: Rejection) -> None:
        """Filter an error, since a server that cannot parse its model's output quotes it there."""
        from deltawire._engine.filters.adapters import filter_error

        record = self._record
        assert record.upstream is not None
        shown = filter_error(failure.error, record.upstream.protocol, self._routing.filters)
        if shown is not failure.error:
            record.reply_losses = [Loss("error", "text_filtered", "a filter changed text")]
        # An error holds only the start of a body that is not JSON, so the rest was not filtered.
        if shown is not failure.error or not isinstance(shown.native, dict):
            failure.error, failure.body = shown, None


class VerbatimAnswer(HttpAnswer):
    """The upstream's own status and errors, for a client that wrote the request itself."""

    def open_stream(self, attempt: Attempt, status: int, deadlines: Deadlines) -> Relay[Any] | None:
        # A compressed request was not parsed, so only the response shows that it asked for events.
        content_type = self._record.headers.get("content-type", "")
        if not (attempt.request.stream or "text/event-stream" in content_type):
            return None
        relay = attempt.open_relay(self._routing.limits, deadlines)
        self.send_head(status, {})
        return relay

    def take_error_status(self, attempt: Attempt, status: int, body: bytes) -> None:
        said = read_error(body, status, self._record.headers, request=attempt.request.content)
        failure = Rejection(said, body)
        self.filter_if_sent(failure)
        error = self._note_error(failure)
        if failure.body is None:
            body = dumps(write_error(error, self._record.protocol)[1])
        self.send_whole(status, body, {})


class EventAnswer(HttpAnswer):
    """Lists of events, which end with a `StreamEnded` however the request went."""

    is_own_request = shows_silence_as_cut = True
    # Given an attempt's plain decoder, returns the one that applies filters and adds fields.
    adapt: "Callable[[Decoder], Decoder | FilteredDecoder]" = staticmethod(lambda decoder: decoder)

    def send_error(self, failure: Rejection, has_acted: bool) -> None:
        decoder = Decoder(self._record.protocol)
        self._output.append(decoder.fail(self._note_error(failure)))
        self._record.result = decoder.result

    def without_secrets(self, last: Any, error: ErrorInfo) -> Any:
        if upstream := self._record.upstream:
            # The last event holds `error` itself.
            secrets = upstream.secrets
            error.message = secrets.redact(error.message)
            error.type, error.code = (t and secrets.redact(t) for t in (error.type, error.code))
            if (shown := secrets.redact_bytes(native := dumps(error.native))) != native:
                error.native = shown.decode()  # as text, since a mask may stand for a number
        return last

    def open_stream(self, attempt: Attempt, status: int, deadlines: Deadlines) -> Relay[Any] | None:
        if not attempt.request.stream:
            return None
        return Decoding(self.adapt(attempt.decoder(self._routing.limits)), self._record.headers)

    def open_long_body(self, attempt: Attempt, start: BoundedBody) -> None:
        return None

    def close_stream(self, relay: Relay[Any], cause: BaseException | None) -> Any:
        return relay.close(cause)

    def is_failed_attempt(self, error: ErrorInfo, result: Result, attempts: Attempts) -> bool:
        # The events show any failure well enough, so only a correction is worth another attempt.
        return attempts.correctable(error) is not None
