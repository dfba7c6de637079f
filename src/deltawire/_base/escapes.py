"""Replacing the escapes in a JSON text that may have millions of them.

One call of `re.sub` holds Python's lock until it ends, and takes about 150 bytes for each match. So
the text is taken in blocks. None of them ends within an escape, or within a surrogate pair.
"""

import re
from collections.abc import Callable

SURROGATE_PAIR = rb"\\u[dD][89abAB]..\\u[dD][c-fC-F].."
_BLOCK = rb"(?s)(?:[^\\]{1,1024}|%b|\\u....|\\.?){1,1024}" % SURROGATE_PAIR


def replace_escapes(
    pattern: bytes, replacement: bytes | Callable[[re.Match[bytes]], bytes], text: bytes
) -> bytes:
    """Do as `re.sub` does, for a pattern that matches one escape or one surrogate pair."""
    return b"".join([re.sub(pattern, replacement, each[0]) for each in re.finditer(_BLOCK, text)])
