"""Changing the last frames of an untouched stream, so that they say what its result says.

The numbers of events, in frames that are not parsed. `key` is what stands before each.
"""

import re
from collections.abc import Callable

from deltawire._base.enums import Json
from deltawire._base.errors import MalformedReply
from deltawire._core import Tokenizer, dumps, loads


def last_number(frames: bytes, key: bytes) -> int | None:
    """That of the last event which has one."""
    for line in reversed(frames.splitlines()):
        if found := _own_number(line, key):
            return int(found[1])
    return None


def renumbered(frames: bytes, key: bytes, shift: int) -> bytes:
    """The frames with each event's number raised, and no other byte changed."""
    lines = frames.splitlines(keepends=True)
    for index, line in enumerate(lines):
        if found := _own_number(line, key):
            start, end = found.span(1)
            lines[index] = b"%b%d%b" % (line[:start], int(found[1]) + shift, line[end:])
    return b"".join(lines)


def _own_number(line: bytes, key: bytes) -> re.Match[bytes] | None:
    """A nested object may have the same key. Servers put the event's own before those, or last."""
    found = list(re.finditer(key + rb" *([0-9]{1,15})", line))
    if not found:
        return None
    return found[0] if line.count(b"{", 0, found[0].start()) == 1 else found[-1]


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
