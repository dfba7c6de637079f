"""From a completed call to the next request: validate, authorise, run once and answer by id."""

from deltawire.stores import StoreError
from deltawire.tools._course import Halt, LoopStopped, Retrying, Transcript
from deltawire.tools._errors import LedgerError, ToolError, TurnIncomplete
from deltawire.tools._ledger import Entry, Ledger, Status
from deltawire.tools._loop import ToolLoop
from deltawire.tools._outcome import Failure, Outcome
from deltawire.tools._toolbox import Toolbox
from deltawire.tools._turns import next_request

__all__ = [
    "Entry",
    "Failure",
    "Halt",
    "Ledger",
    "LedgerError",
    "LoopStopped",
    "Outcome",
    "Retrying",
    "Status",
    "StoreError",
    "ToolError",
    "ToolLoop",
    "Toolbox",
    "Transcript",
    "TurnIncomplete",
    "next_request",
]
