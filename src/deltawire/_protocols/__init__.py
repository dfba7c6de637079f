"""The registry. Each protocol is a folder that exports one record and imports no other protocol."""

from functools import cache
from typing import TYPE_CHECKING

from deltawire._model.protocol import PROTOCOLS
from deltawire._protocols import chat, messages, responses

if TYPE_CHECKING:
    from deltawire._model.replies.structure import Structure

__all__ = ["PROTOCOLS", "structure_of"]

# The first is also the default, where nothing says which protocol is meant.
PROTOCOLS.register(chat.PROTOCOL)
PROTOCOLS.register(responses.PROTOCOL)
PROTOCOLS.register(messages.PROTOCOL)


@cache
def structure_of(name: str | None) -> "Structure":
    """What filters must know of a protocol's native data. Only they import these tables."""
    from deltawire._model.replies.structure import Structure
    from deltawire._protocols.chat.structure import STRUCTURE as CHAT
    from deltawire._protocols.messages.structure import STRUCTURE as MESSAGES
    from deltawire._protocols.responses.structure import STRUCTURE as RESPONSES

    return {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES}.get(name or "", Structure())
