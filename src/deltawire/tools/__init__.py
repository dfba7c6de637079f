"""From a completed call to the next request: validate, authorise, run once and answer by id."""

from deltawire._base.errors import (
    ConversationChanged,
    LedgerError,
    LoopStopped,
    ToolError,
    TurnIncomplete,
)
from deltawire._model.requests.neutral import Media
from deltawire.stores import StoreError
from deltawire.tools._conversation import Conversation
from deltawire.tools._ledger import Entry, Ledger, Status
from deltawire.tools._loop import LoopEvent, ToolLoop
from deltawire.tools._loop_state import Retrying
from deltawire.tools._outcome import Failure, Halt, Outcome, Transcript
from deltawire.tools._toolbox import Toolbox
from deltawire.tools._turns import next_request

__all__ = [
    "Conversation",
    "ConversationChanged",
    "Entry",
    "Failure",
    "Halt",
    "Ledger",
    "LedgerError",
    "LoopEvent",
    "LoopStopped",
    "Media",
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
