"""Each protocol's encoder."""

import deltawire

ENCODERS = {
    "chat": deltawire.ChatEncoder,
    "responses": deltawire.ResponsesEncoder,
    "messages": deltawire.MessagesEncoder,
}
