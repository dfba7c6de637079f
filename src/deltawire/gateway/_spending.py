"""How many tokens a request counts against its client's `tokens_per_day`.

The upstream's own count is used wherever there is one. But it comes in a stream's last frames, so
a client could read the whole answer and hang up just before them. Some servers never give one.
Whatever was not stated is therefore estimated from the size of the prompt and of the output.
"""

import re

from deltawire._base.enums import State
from deltawire._exchange.record import Record
from deltawire._exchange.summary import total_usage
from deltawire.gateway._metrics import MAX_TOKENS

BYTES_PER_TOKEN = 4
# A picture of a megabyte costs a few thousand tokens, and not the 300,000 that such a text would.
MEDIA_BYTES_PER_TOKEN = 400

# How PNG, JPEG, GIF, WebP or WAV, PDF and MP3 files begin in base64.
_MEDIA_OPENINGS = (b"iVBORw0KGg", b"/9j/", b"R0lGOD", b"UklGR", b"JVBERi0", b"SUQz")
_BASE64 = re.compile(rb"[A-Za-z0-9+/=]{256,}").match
# This bounds the time that a body full of such openings can take.
_MAX_FILES = 1000


def prompt_tokens(content: bytes) -> int:
    """Estimate the tokens in the JSON of a request or of a stored history."""
    media = 0
    for opening in _MEDIA_OPENINGS:
        at = 0
        for _ in range(_MAX_FILES):
            if (at := content.find(opening, at + 1)) < 0:
                break
            if content[at - 1] in b'",' and (file := _BASE64(content, at)):
                media, at = media + file.end() - at, file.end()
    return -((media - len(content)) // BYTES_PER_TOKEN) + media // MEDIA_BYTES_PER_TOKEN


def spent_tokens(record: Record, prompt: int) -> int:
    """Return what a request that has ended cost, given the estimate of its `prompt`."""
    result = record.result
    if result is None:
        # An upstream's failure is free. One that was hung up on may have read the prompt.
        return prompt if record.upstream and record.has_client_left else 0
    usage = total_usage(result)
    sent, made = _believed(usage.input_tokens), _believed(usage.output_tokens)
    if record.error and not (result.parts or record.has_client_left):
        return sent + made
    if not made or result.state is not State.COMPLETED:
        # A stream that stops early has at most the count with which it began.
        size = sum(part.size for part in result.parts)
        made = max(made, -(-size // BYTES_PER_TOKEN))
    return (sent or prompt) + made


def _believed(count: int | None) -> int:
    return count if count and count < MAX_TOKENS else 0
