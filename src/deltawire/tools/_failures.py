"""The outcomes of calls that gave no value, in words that are safe to show to the model."""

import logging

from deltawire._base.enums import ProtocolName
from deltawire._base.errors import DeltawireError, ToolError
from deltawire._core import ToolCall
from deltawire.stores import StoreError
from deltawire.tools._outcome import Failure, Outcome
from deltawire.tools._turns import written_results
from deltawire.tools._values import has_media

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
