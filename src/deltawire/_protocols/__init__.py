"""The registry. Each protocol is a folder that exports one record and imports no other protocol."""

from deltawire._model.protocol import PROTOCOLS
from deltawire._protocols import chat, gemini, messages, responses

__all__ = ["PROTOCOLS"]

# The first is also the default, where nothing says which protocol is meant.
PROTOCOLS.register(chat.PROTOCOL)
PROTOCOLS.register(responses.PROTOCOL)
PROTOCOLS.register(messages.PROTOCOL)
PROTOCOLS.register(gemini.PROTOCOL)
