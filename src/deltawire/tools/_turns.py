"""From a finished turn to its calls, and from their outcomes to the next request."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from deltawire._base.enums import Json, ProtocolName, State, StopReason
from deltawire._base.errors import (
    DeltawireError,
    StreamDisconnected,
    StreamFailed,
    ToolError,
    TurnIncomplete,
    misused,
)
from deltawire._core import ToolCall
from deltawire._engine.conversion import write_request
from deltawire._engine.filters.base import CALL_MASKED
from deltawire._engine.translator import write_response
from deltawire._model.requests.neutral import Call, CallResult, Item, Media, Request
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.rules import CallAnswer, Turns
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS
from deltawire.stores import StoreError
from deltawire.tools._outcome import Failure, Outcome
from deltawire.tools._values import has_media

RUNNABLE_STOPS = (StopReason.TOOL_CALLS, StopReason.STOP, StopReason.PAUSE)

_ERRORS = {State.FAILED: StreamFailed, State.DISCONNECTED: StreamDisconnected}


def turns_of(protocol: str) -> Turns:
    """How a protocol defines tools and continues a turn."""
    return PROTOCOLS[protocol].requests().turns


def whole_calls(result: Result) -> list[ToolCall]:
    """Return a finished turn's calls. Raise a `StreamError` if the turn is not whole.

    A model that was stopped may have meant to make more calls, on which these depend.
    """
    _check_completed(result)
    # The calls that did arrive may depend on a dropped one, as a deletion does on its backup.
    if result.stop_reason not in RUNNABLE_STOPS or has_lost_call(result):
        raise TurnIncomplete(result)
    return result.tool_calls


def has_lost_call(result: Result) -> bool:
    """Whether a call was dropped that the turn's other calls may depend on.

    A superseded call is none: the model that took over never saw it, and made its own calls.
    """
    return any(call.reason != "superseded" for call in result.dropped_calls)


def check_chain(protocol: str, request: Mapping[str, Any]) -> None:
    """Raise ValueError unless a later request could name this one's response."""
    chaining = PROTOCOLS[protocol].requests().chaining
    if not (chaining and chaining.is_stored(dict(request))):
        raise ValueError("chain=True needs the responses protocol, and a request that is stored")


def next_request(
    request: Mapping[str, Any],
    result: Result,
    outcomes: Iterable[Outcome] = (),
    *,
    chain: bool = False,
) -> Json:
    """The request that follows `request`, with the model's turn and one outcome for each call.

    With `chain`, a Responses request names `previous_response_id` instead of replaying the turn.
    Dropped calls never go back. A result that kept no text, such as a tap's, raises ValueError, as
    does one in which a loop's filters masked a call.
    """
    _check_completed(result)
    protocol = PROTOCOLS[str(result.protocol)].name
    if chain:
        check_chain(protocol, request)
        if not result.id or result.dropped_calls:
            # The server would wait for the answer to a call that it stored and we dropped.
            raise ValueError("chain=True needs a response that has an id and no dropped call")
    answers = _answers(result.tool_calls, list(outcomes), protocol)
    response = _response(result, protocol)
    rules = PROTOCOLS[protocol].requests()
    following = rules.turns.follow(dict(request), response, answers, chain)
    return rules.replayable(following, LossReport())


def _check_completed(result: Result) -> None:
    """Raise unless the result is that of a completed stream, with its calls as they came."""
    if not isinstance(result, Result):
        raise TypeError(f"expected the Result of a stream, not a {type(result).__name__}")
    if result.state is not State.COMPLETED:
        raise _ERRORS.get(result.state, TurnIncomplete)(result)
    if any(loss.detail == CALL_MASKED for loss in result.losses):
        raise ValueError(
            "this result is for display, and a filter has masked a call in it: "
            "go on from the transcript's request"
        )


def _answers(
    calls: list[ToolCall], outcomes: list[Outcome], protocol: ProtocolName
) -> list[CallAnswer]:
    """Pair each call with its outcome, and return the answers in the order of the calls."""
    for outcome in outcomes:
        if not isinstance(outcome, Outcome):
            raise misused("each outcome", "an Outcome(call, value)", outcome)
    by_id = {outcome.id: outcome for outcome in outcomes}
    if len(by_id) != len(outcomes) or by_id.keys() != {call.id for call in calls}:
        raise ValueError(
            f"each call needs exactly one outcome: the calls are {[call.id for call in calls]}, "
            f"and the outcomes are for {[outcome.id for outcome in outcomes]}"
        )
    contents, attachments = written_results([by_id[call.id] for call in calls], protocol)
    return [
        CallAnswer(
            call.id, content, not by_id[call.id].ok, call.free_form, () if at else attachments
        )
        for at, (call, content) in enumerate(zip(calls, contents, strict=True))
    ]


def written_results(
    outcomes: list[Outcome], protocol: ProtocolName
) -> tuple[list[Any], list[Json]]:
    """The content of each result, and their attachments. Raises `Unsupported` for some media."""
    contents: list[Any] = [outcome.parts for outcome in outcomes]
    with_media = [at for at, parts in enumerate(contents) if Media in map(type, parts)]
    if not with_media:
        return [parts[0] for parts in contents], []
    # The protocol's request writer knows its forms of media, so it writes a turn of just these.
    items: list[Item] = [Call(f"call_{at}", "tool", "{}") for at in with_media]
    items += [CallResult(f"call_{at}", contents[at]) for at in with_media]
    turns, body = turns_of(protocol), write_request(Request("model", items), protocol).body
    written, attachments = turns.results_in(body[turns.HISTORY_FIELD])
    by_position = dict(zip(with_media, written, strict=True))
    return [by_position.get(at, parts[0]) for at, parts in enumerate(contents)], attachments


def _response(result: Result, protocol: ProtocolName) -> Json:
    """The chosen choice alone, without its dropped calls, as its protocol's JSON response."""
    index = result.choice_index
    parts = [
        part
        for part in result.parts
        if part.choice == index and not (isinstance(part, ToolCall) and part.reason)
    ]
    reply = write_response(replace(result, parts=parts, further_stops=None), protocol)
    if reply.error:
        raise StreamFailed(replace(result, state=State.FAILED, error=reply.error))
    return reply.body


# The outcomes of calls that gave no value, in words that are safe to show to the model.

logger = logging.getLogger("deltawire.tools")

_MESSAGES = {
    Failure.UNKNOWN_TOOL: "There is no tool of this name.",
    Failure.DENIED: "This call is not permitted.",
    Failure.BUSY: "Not run: the tool is stuck on earlier calls.",
    Failure.TIMEOUT: "The tool did not answer in time.",
    Failure.EXCEPTION: "The tool failed.",
    Failure.RESULT_WITHHELD: "The tool ran, but its result cannot be shown. Do not repeat it.",
    Failure.KEY_CONFLICT: "Not run: this operation was already requested with other arguments.",
    Failure.STORE_UNAVAILABLE: "Not run now: the record of calls is unavailable.",
    Failure.IN_DOUBT: "It is in doubt whether this call took effect. Do not repeat it.",
    Failure.SKIPPED: "Not run now: an earlier call in this turn is unsettled.",
}


def failed(
    call: ToolCall,
    failure: Failure,
    message: str | None = None,
    exception: BaseException | None = None,
) -> Outcome:
    """Return a call's failed outcome. The model sees an exception's text only for `ToolError`."""
    if isinstance(exception, ToolError):
        message = str(exception) or "The tool refused."
    elif exception is not None:
        # Only the store's errors are known to hold neither arguments nor secrets.
        cause = exception if isinstance(exception, StoreError) else type(exception).__name__
        logger.warning("a call of %s ended as %s: %s", call.name, failure, cause)
    return Outcome(call, None, failure, message or _MESSAGES[failure], exception=exception)


def showable(outcome: Outcome, protocol: ProtocolName | None) -> Outcome:
    """Return the outcome, marked as withheld if it holds media that the protocol cannot carry.

    Such media would otherwise keep the whole turn from being answered.
    """
    if protocol and outcome._json and has_media(outcome._json):
        try:
            written_results([outcome], protocol)
        except DeltawireError as error:
            outcome.error, outcome.exception = Failure.RESULT_WITHHELD, error
            outcome.message = failed(outcome.call, outcome.error, exception=error).message
    return outcome
