"""What every check does with an endpoint: ask, follow up, and rule on replies that went wrong.

A check reads as the path on which all goes well. Methods such as `completed` and `whole` return the
turn if it is fit to go on with, and otherwise raise `Concluded`, which ends the check with a
finding.

The probe judges the server and not the model. A fault that the wire proves is a failure. What a
weak model or a busy server could explain is inconclusive. To tell the two apart, `require_delivery`
uses the server's own token counts to see whether a text reached the model.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

from deltawire._base.enums import Json, State, StopReason
from deltawire._base.errors import ErrorKind
from deltawire._core import as_object, dumps, loads
from deltawire._engine.translator import write_response
from deltawire._exchange.summary import Summary
from deltawire._model.replies.decoder import WHOLE_STOPS
from deltawire._model.requests.rules import CallAnswer
from deltawire._protocols import PROTOCOLS
from deltawire.probe._findings import Concluded, Finding, Verdict
from deltawire.probe._target import merged
from deltawire.probe._wire import RoundTrip, Wire
from deltawire.requests import Message, Request, Unsupported, write_request

# The least that the Responses API accepts.
MIN_TOKENS = 16
LOSSES_HEADER = "x-deltawire-losses"
STRONGER_MODEL = "Run the check with a stronger model."

_FILLER = " (this remark only makes the text longer, and asks for nothing)" * 3
_BUSY = (ErrorKind.RATE_LIMIT, ErrorKind.OVERLOADED)


class Session:
    """The requests of one probe of one target."""

    def __init__(self, wire: Wire, max_tokens: int, timeout: float, max_seconds: float) -> None:
        self.wire, self.target = wire, wire.target
        self.quote = wire.target.quote
        self.max_tokens, self.timeout = max_tokens, timeout
        self.label = "contact"
        self.requests: list[Summary] = []
        self.losses: set[str] = set()
        # What the running check had to work around. It stands if nothing worse is found.
        self.caveats: list[Finding] = []
        self.forcing_rejection: str | None = None
        self._deadline = monotonic() + max_seconds
        self.rules = PROTOCOLS[self.target.protocol].requests()
        self.conversation_field = self.rules.turns.HISTORY_FIELD
        self._limit_path = self.rules.writer.limit_field(self.target.upstream.profile).split(".")

    def write(self, request: Request) -> Json:
        """Return a request's streamed body in the target's protocol, or conclude as unsupported."""
        target, limit = self.target, request.max_tokens or self.max_tokens
        request = replace(request, model=target.model, max_tokens=limit, stream=True)
        try:
            return write_request(request, target.protocol, profile=target.upstream.profile).body
        except Unsupported as error:
            raise Concluded(
                Verdict.UNSUPPORTED,
                f"the request was not sent: {', '.join(sorted(error.codes))}",
                "The profile says that the server lacks this.",
                "Leave that entry out of the profile to test it.",
            ) from None

    def ask(self, request: Request) -> RoundTrip:
        forced = request.tool_choice is not None and request.tool_choice.mode == "required"
        return self.send(self.write(request), forced)

    def send(self, body: Json, forced: bool = False) -> RoundTrip:
        """Send a body with the target's extra fields, or conclude if the probe's time is up."""
        sent = merged(body, self.target.extra)
        if forced:
            sent = merged(sent, self.target.call_extra)
        seconds = self.seconds_left()
        if seconds > 0:
            trip = self.wire.post(sent, seconds, self.label)
            self.requests.append(trip.summary)
            losses = self.target.redact(trip.headers.get(LOSSES_HEADER, ""))
            self.losses.update(re.findall(r"([a-z_]{1,40})=[0-9]", losses))
            if not trip.broke or self.seconds_left() > 0:
                return replace(trip, body=body)
        raise Concluded(
            Verdict.INCONCLUSIVE,
            "the probe's time ran out before this check could finish",
            "The endpoint is slow, or stalled earlier.",
            "Raise --max-seconds, or select fewer checks.",
        )

    def seconds_left(self) -> float:
        return min(self.timeout, self._deadline - monotonic())

    def following(
        self,
        turn: RoundTrip,
        answers: Sequence[CallAnswer] = (),
        say: str = "",
        chain: bool = False,
    ) -> Json:
        """The request after a whole turn, built as the tool loop builds it."""
        turns = self.rules.turns
        reply = write_response(turn.result, self.target.protocol)
        if reply.error:
            raise Concluded(
                Verdict.FAIL,
                f"the reply cannot be sent back: {self.quote(reply.error.message)}",
                "A part of the reply breaks the protocol.",
                "Look at the stream with --record and deltawire inspect.",
            )
        body = turns.follow(turn.body, reply.body, answers, chain)
        if turns.CHOICE_FIELD in body:
            body[turns.CHOICE_FIELD] = turns.unforced(body[turns.CHOICE_FIELD])
        if say:
            said = self.write(Request(items=[Message("user", say)]))[self.conversation_field]
            body = merged(body, {self.conversation_field: said})
        return body

    def completed(self, turn: RoundTrip, what: str, optional: bool = False) -> RoundTrip:
        """Return the turn if its stream completed, and otherwise end the check.

        A rejected request is a failure, unless the feature is `optional`: then it is unsupported.
        """
        if turn.result.state is State.COMPLETED:
            return turn
        self.unless_busy(turn)
        evidence = f"{what}: {self.describe_error(turn)}"
        if turn.rejected:
            raise Concluded(
                Verdict.UNSUPPORTED if optional else Verdict.FAIL,
                evidence,
                "The server refuses this valid request.",
                "Do without the feature, or switch it on in the server."
                if optional
                else "Fix what the message names, in the server or with --profile or --extra.",
            )
        if turn.result.state is State.DISCONNECTED:
            raise Concluded(
                Verdict.FAIL,
                evidence,
                "The server or a proxy stalls, hangs up or leaves out the protocol's last event.",
                "Check the proxy's buffering and timeouts. For a slow server, raise --timeout.",
            )
        raise Concluded(
            Verdict.FAIL,
            evidence,
            "The server failed, or its reply is not in this protocol.",
            "Read the server's log, and look at the stream with --record and deltawire inspect.",
        )

    def whole(self, turn: RoundTrip, what: str, optional: bool = False) -> RoundTrip:
        """Return the turn if the model finished it with no broken call, or else end the check."""
        result = self.completed(turn, what, optional).result
        if result.stop_reason is StopReason.LENGTH or self.at_limit(turn):
            raise Concluded(
                Verdict.INCONCLUSIVE,
                f"{what}: the reply ran into the limit of {self.limit(turn)} tokens",
                "The model rambles, or spends its tokens on reasoning.",
                "Raise --max-tokens, or use a stronger model.",
            )
        if result.stop_reason not in WHOLE_STOPS or result.refusal:
            reason = self.quote(result.refusal or str(result.raw_stop_reason))
            raise Concluded(
                Verdict.INCONCLUSIVE,
                f"{what}: the reply stopped with {reason}",
                "A filter, or the model, declined a harmless prompt.",
                "Check the endpoint's content filter.",
            )
        for call in result.dropped_calls:
            raise Concluded(
                Verdict.FAIL,
                f"{what}: a call is broken ({call.reason}): {self.quote(call.raw_arguments)}",
                "Fragments are lost or mixed up, or the server passes on JSON it has not checked.",
                "Check the server's tool-call parser, and any proxy that rewrites the stream.",
            )
        return turn

    def unless_busy(self, turn: RoundTrip) -> None:
        """End the check as inconclusive if the endpoint is rate-limited or overloaded."""
        if turn.result.error and turn.result.error.kind in _BUSY:
            raise Concluded(
                Verdict.INCONCLUSIVE,
                self.describe_error(turn),
                "The endpoint is rate-limited or overloaded.",
                "Run the check again later.",
            )

    def describe_error(self, turn: RoundTrip) -> str:
        error = turn.result.error
        if turn.broke or error is None:
            return turn.broke or "no error"
        return f"HTTP {turn.status}, {self.quote(error.message)}"

    def limit(self, turn: RoundTrip) -> int | None:
        """Return the token limit with which a turn was really sent, or None if it had none."""
        limit: object = merged(turn.body, self.target.extra)
        for key in self._limit_path:
            limit = as_object(limit).get(key)
        return limit if isinstance(limit, int) else None

    @property
    def expects_whole_calls(self) -> bool:
        """Whether the protocol sends a call in one piece, since its clients run it on sight."""
        return PROTOCOLS[self.target.protocol].encoder().format.runs_on_sight

    def at_limit(self, turn: RoundTrip) -> bool:
        """Whether the count says that the limit ended a reply, whatever its stop reason says."""
        limit = self.limit(turn)
        return limit is not None and turn.result.usage.output_tokens == limit

    def input_tokens(self, body: Json) -> int | None:
        """A request's size by the server's count, unless that is the same for every request."""
        limit: Any = MIN_TOKENS
        for key in reversed(self._limit_path):
            limit = {key: limit}
        turn = self.send(merged(body, limit))
        counts = {request.usage.input_tokens for request in self.requests} - {None, 0}
        return turn.result.usage.input_tokens if len(counts) > 1 else None

    def require_delivery(self, turn: RoundTrip, text: str, what: str) -> bool:
        """Fail if `text` never reached the model. False means that the wire cannot tell.

        A server that passes the text on counts more input tokens once the text is made longer.
        """
        before = turn.result.usage.input_tokens
        longer = loads(dumps(turn.body).replace(text.encode(), (text + _FILLER).encode()))
        if not before or not (after := self.input_tokens(longer)):
            return False
        if after == before:
            raise Concluded(
                Verdict.FAIL,
                f"{what} is ignored: made longer, it left the input at {before} tokens",
                f"The server or its chat template drops {what}.",
                "Fix the chat template, or the gateway's request mapping.",
            )
        return True

    def recalled(self, turn: RoundTrip, text: str, source: str) -> None:
        """End the check unless the answer repeats `text`, which only `source` holds."""
        what = f"the request with {source}"
        answer = self.completed(turn, what).result.text
        if text.lower() in answer.lower():
            return
        if self.require_delivery(turn, text, source):
            cause = f"The model's choice: the token counts show that {source} reached it."
        else:
            cause = "A weak model or a lossy server: without token counts, the wire cannot tell."
        if not answer.strip():
            self.whole(turn, what)
        evidence = f"the answer lacks {text!r} from {source}: {self.quote(answer)}"
        if turn.result.tool_calls:
            evidence = f"{source} was met with another call, not with an answer"
        raise Concluded(Verdict.INCONCLUSIVE, evidence, cause, STRONGER_MODEL)
