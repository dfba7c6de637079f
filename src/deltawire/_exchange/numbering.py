"""The numbers of events, in frames that are not parsed. `key` is what stands before each."""

import re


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
