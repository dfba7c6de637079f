"""Convert requests between the protocols, with every loss reported and nothing invented."""

from deltawire._base.errors import MalformedRequest, Unsupported
from deltawire._engine.conversion import Conversion, convert_request, held_state, write_request
from deltawire._engine.matrix import FEATURES, Support, capability, matrix_table
from deltawire._http.cache import ConversionCache
from deltawire._model.requests.neutral import (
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
from deltawire._model.requests.profile import Profile, load_profile
from deltawire._model.requests.state import HeldState

__all__ = [
    "FEATURES",
    "Call",
    "CallResult",
    "Conversion",
    "ConversionCache",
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
    "convert_request",
    "held_state",
    "load_profile",
    "matrix_table",
    "write_request",
]
