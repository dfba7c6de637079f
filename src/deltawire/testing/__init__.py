"""A scripted model for tests, which answers in any protocol and needs no network or key."""

from deltawire._base.errors import ScriptError
from deltawire.testing._model import ReceivedRequest, ScriptedModel, Step
from deltawire.testing._script import Cut, Disconnect, HttpError, Turn
from deltawire.testing._writing import encode_turn

__all__ = [
    "Cut",
    "Disconnect",
    "HttpError",
    "ReceivedRequest",
    "ScriptError",
    "ScriptedModel",
    "Step",
    "Turn",
    "encode_turn",
]
