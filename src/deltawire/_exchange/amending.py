"""Changing the last frames of an untouched stream, so that they say what its result says."""

import re
from collections.abc import Callable

from deltawire._core import Tokenizer, dumps, loads
from deltawire._model.errors import MalformedReply
from deltawire._model.replies.decoder import Json

Amend = Callable[[Json], Json | None]
_FRAMES = re.compile(rb".*?(?:\r\n\r\n|\n\r?\n|\r\r|\Z)", re.DOTALL).findall


def amend_frames(frames: bytes, amend: Amend) -> bytes:
    """The frames with each payload amended. One that is left as it is stays byte for byte."""
    return b"".join(_amended(frame, amend) for frame in _FRAMES(frames))


def _amended(frame: bytes, amend: Amend) -> bytes:
    events = Tokenizer().feed(frame + b"\n\n")
    try:
        payload = loads(events[0].data) if events else None
        amended = amend(payload) if isinstance(payload, dict) else payload
    except (ValueError, MalformedReply):
        return frame  # It is a sentinel, or it came after the stream's end.
    if amended is payload or not isinstance(payload, dict):
        return frame
    if amended is None:
        return b""
    name = amended["type"] if amended.get("type") != payload.get("type") else events[0].event
    head = b"" if name in ("", "message") else b"event: %b\n" % name.encode()
    return head + b"data: %b\n\n" % dumps(amended)
