"""The exceptions of the tool loop."""

from deltawire._errors import DeltawireError, StreamError


class ToolError(DeltawireError):
    """Raise this in a tool or hook to tell the model why. No other error's text is shown."""


class TurnIncomplete(StreamError):
    """The stream has not ended yet, a limit or filter stopped it, or a call was dropped."""

    def __str__(self) -> str:
        result = self.result
        if result.stop_reason is None:
            return f"the turn is not whole: the stream is still {result.state}"
        if dropped := result.dropped_calls:
            return (
                f"the turn is not whole: a call was dropped as {dropped[0].reason}, "
                f"and the stop reason is {result.stop_reason}"
            )
        return f"the turn is not whole: its stop reason is {result.stop_reason}"


class LedgerError(DeltawireError):
    """A ledger entry is absent, or is not in a state that allows the change."""
