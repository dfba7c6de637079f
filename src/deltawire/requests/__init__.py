"""Convert requests between the protocols, with every loss reported and nothing invented."""

from deltawire.requests._convert import Conversion, convert_request, held_state, write_request
from deltawire.requests._errors import MalformedRequest, Unsupported
from deltawire.requests._matrix import FEATURES, Support, capability, matrix_table
from deltawire.requests._model import (
    Call,
    CallResult,
    Instruction,
    Media,
    Message,
    OutputFormat,
    Reasoning,
    Request,
    Scope,
    Tool,
    ToolChoice,
)
from deltawire.requests._policy import check_codes
from deltawire.requests._profile import Profile
from deltawire.requests._state import HeldState

__all__ = [
    "FEATURES",
    "Call",
    "CallResult",
    "Conversion",
    "HeldState",
    "Instruction",
    "MalformedRequest",
    "Media",
    "Message",
    "OutputFormat",
    "Profile",
    "Reasoning",
    "Request",
    "Scope",
    "Support",
    "Tool",
    "ToolChoice",
    "Unsupported",
    "capability",
    "check_codes",
    "convert_request",
    "held_state",
    "matrix_table",
    "write_request",
]
