"""Small changes to the frames of an untouched stream, which leave every other byte as it came.

Responses numbers its events:

    data: {"type":"response.output_text.delta","sequence_number":7,"delta":"Hi"}

A heartbeat or error that this side adds takes the next number, and the upstream's later events move
up. That is done on the bytes, without parsing. `key` is the text that stands before the number.

`amend_frames` does parse. It is only for a stream's last frames, where they claim more than the
result shows.
"""

import re
from collections.abc import Callable

from deltawire._base.enums import Json
from deltawire._base.errors import MalformedReply
from deltawire._core import Tokenizer, dumps, loads


def last_number(frames: bytes, key: bytes) -> int | None:
    """Return the sequence number of the last event that has one, or None."""
    for line in reversed(frames.splitlines()):
        if found := _own_number(line, key):
            return int(found[1])
    return None


def renumbered(frames: bytes, key: bytes, shift: int) -> bytes:
    """Return the frames with each event's number raised by `shift`."""
    lines = frames.splitlines(keepends=True)
    for index, line in enumerate(lines):
        if found := _own_number(line, key):
            start, end = found.span(1)
            lines[index] = b"%b%d%b" % (line[:start], int(found[1]) + shift, line[end:])
    return b"".join(lines)


def _own_number(line: bytes, key: bytes) -> re.Match[bytes] | None:
    """Find an event's own number in a line, where a nested object may have the same key.

    Servers put the event's own either before all nested objects, or last.
    """
    found = list(re.finditer(key + rb" *([0-9]{1,15})", line))
    if not found:
        return None
    return found[0] if line.count(b"{", 0, found[0].start()) == 1 else found[-1]


def split_bare_error(last: bytes) -> tuple[bytes, bytes]:
    """Return the frames in a failed stream's last bytes, and the line of bare JSON after them."""
    start = last.rfind(b"\n", 0, -1) + 1
    return last[:start], last[start:]


Amend = Callable[[Json], Json | None]
_FRAMES = re.compile(rb".*?(?:\r\n\r\n|\n\r?\n|\r\r|\Z)", re.DOTALL).findall


def amend_frames(frames: bytes, amend: Amend) -> bytes:
    """Return the frames with `amend` applied to each payload.

    A frame stays byte for byte if `amend` returns its payload itself, and is dropped for None.
    """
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
