"""What became of one call, and of a whole tool loop, for the caller and for the model."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from deltawire._base.enums import State, StopReason
from deltawire._base.json_form import selected
from deltawire._base.losses import Loss
from deltawire._base.reprs import short_repr
from deltawire._core import ToolCall, Usage, dumps
from deltawire._exchange.summary import AttemptSummary, billed
from deltawire._model.requests.neutral import Media
from deltawire._model.result import Result
from deltawire.tools._values import as_json, encode, parts_for_model


class Failure(StrEnum):
    """Why a call has no value."""

    UNKNOWN_TOOL = "unknown_tool"  # The toolbox has no tool of that name.
    TOO_MANY_CALLS = "too_many_calls"  # The turn has more calls than `max_calls`.
    ARGUMENTS_TOO_LARGE = "arguments_too_large"  # They are over `max_argument_bytes`.
    INVALID_ARGUMENTS = "invalid_arguments"  # They do not fit the tool's schema.
    DENIED = "denied"  # `authorize` did not permit the call.
    BUSY = "busy"  # Too many threads of this tool have timed out and are still running.
    TIMEOUT = "timeout"  # A read-only tool ran out of time.
    TOOL_ERROR = "tool_error"  # The tool raised `ToolError`.
    EXCEPTION = "exception"  # The tool or its key function raised another exception.
    # The tool ran, but `redact` raised or the value has no form that can be sent.
    RESULT_WITHHELD = "result_withheld"
    KEY_CONFLICT = "key_conflict"  # The business key was used with other arguments.
    STORE_UNAVAILABLE = "store_unavailable"  # The call could not be recorded, so it did not run.
    IN_DOUBT = "in_doubt"  # The call was begun and has no result, so it may have taken effect.
    SKIPPED = "skipped"  # An earlier effect of the turn is in doubt, or found no store.


@short_repr("value", "message")
@dataclass(slots=True)
class Outcome:
    """What became of one call: its `value`, or an `error` that says why it has none.

    `error` and `message` are safe to show to the model. `exception` is for the caller alone.
    A replayed `value` has been through JSON. Media that the protocol cannot carry, such as audio in
    Messages, give the error `result_withheld`.
    """

    call: ToolCall = field(repr=False)
    value: Any = None
    error: Failure | None = None
    message: str | None = None
    key: str | None = None  # of its entry in the ledger
    replayed: bool = False  # The tool ran earlier, and this is its recorded outcome.
    exception: BaseException | None = field(default=None, repr=False, compare=False)
    # The value as it was when the tool returned, whatever is done to it afterwards.
    _json: bytes | None = field(default=None, repr=False, compare=False, kw_only=True)

    @property
    def id(self) -> str:
        """The id of the call."""
        return self.call.id

    @property
    def name(self) -> str:
        """The name of the tool that was called."""
        return self.call.name

    @property
    def ok(self) -> bool:
        """Whether the call has a value, and no error."""
        return self.error is None

    @property
    def parts(self) -> list[str | Media]:
        """What the model gets: a string or `Media` as it is, and anything else as JSON."""
        if self.error is not None:
            return [dumps({"error": {"code": self.error, "message": self.message}}).decode()]
        return parts_for_model(self._json or encode(self.value))

    @property
    def content(self) -> str:
        """The text of `parts`, in which media are only named."""
        return "\n".join([p if isinstance(p, str) else f"[{p.kind}]" for p in self.parts])

    def as_dict(self) -> dict[str, Any]:
        """The outcome as plain JSON values, with "Outcome" under "type".

        It lacks `exception`, and `key`, against which a guess at masked arguments could be tested.
        """
        value = as_json(self._json or encode(self.value)) if self.ok else None
        names = "id", "name", "ok", "error", "message", "replayed", "call"
        return selected(self, *names, value=value)


class Halt(StrEnum):
    """Why a loop stopped with no final answer."""

    UPSTREAM = "upstream"  # The upstream failed, and trying again was not safe or did not help.
    INCOMPLETE = "incomplete"  # A limit or a filter stopped the turn.
    DROPPED_CALLS = "dropped_calls"  # The turn had a cut or invalid call, so none of its calls ran.
    # The response waits for something other than a function, such as an MCP approval.
    CLIENT_ITEM = "client_item"
    # `tool_choice` forced a call, and the model wrote text or called another tool.
    FORCED_CALL_MISSING = "forced_call_missing"
    MAX_TURNS = "max_turns"  # The last turn allowed was no answer. Its calls do not run.


@short_repr()
@dataclass(slots=True)
class Transcript:
    """Where a loop stands. `request` holds every whole turn, ready to be extended and sent."""

    request: dict[str, Any] = field(repr=False)
    results: list[Result] = field(default_factory=list, repr=False)
    outcomes: list[Outcome] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)  # what a profile or correction changed
    # Every request that was sent, also one that was rejected, corrected or retried.
    attempts: list[AttemptSummary] = field(default_factory=list, repr=False)

    @property
    def result(self) -> Result:
        """The last response. `results` has them all, with those that were retried."""
        return self.results[-1]

    @property
    def usage(self) -> Usage:
        """The sum over all `attempts`. A count that none stated is None."""
        return billed(self.attempts)

    @property
    def text(self) -> str:
        """The text of the last turn, with that of the paused responses that it resumed."""
        texts = [self.result.text]
        for result in reversed(self.results[:-1]):
            if result.state is State.COMPLETED and not result.dropped_calls:
                if result.stop_reason is not StopReason.PAUSE or result.tool_calls:
                    break
                texts.append(result.text)
        return "".join(reversed(texts))

    def as_dict(self) -> dict[str, Any]:
        """The transcript as plain JSON values, with "Transcript" under "type".

        It lacks `request`, which holds the prompt, and the calls unmasked.
        """
        return selected(self, "text", "usage", "results", "outcomes", "losses", "attempts")
