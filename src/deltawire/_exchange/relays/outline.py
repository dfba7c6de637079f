"""A JSON text of any size and depth, cut down as it passes to the little that tells an ending.

A reply with a generated image can be too large to parse, and yet its status and usage are wanted:

    {"status": "completed", "output": [{"result": "iVBORw0KGgo..."}], "usage": {"input_tokens": 9}}
    {"status":"completed","output":null,"usage":{"input_tokens":9}}                   <- the outline

The protocol's `EndingFields` names the containers to keep. Any other becomes null, or a stand-in
that the protocol gives, and a long string is shortened. An ordinary decoder then reads the outline.
"""

import re
from itertools import accumulate

from deltawire._base.errors import LimitExceeded
from deltawire._model.protocol import EndingFields

MAX_OUTLINE_BYTES = 4 << 20
_MAX_STRING_BYTES = 2048
_MAX_DEPTH = 8
_BLOCK_BYTES = 1 << 12
_OVERLAP_BYTES = 256  # so that the pattern of a call is found across two pieces

_TOKENS = re.compile(rb"[][{}]|[^][{}\s]+").findall
# Each bracket as its step in depth, in a signed byte.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NO_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class Outline:
    """Keeps short strings, numbers and the containers that `fields` names. Others become null.

    `text` is valid JSON only if the whole was balanced, which is all that is checked of the parts
    left out. Time is linear, and `feed` raises `LimitExceeded` if even the outline grows too large.
    `has_call` says whether the whole may have held a tool call.
    """

    def __init__(self, fields: EndingFields) -> None:
        self._fields = fields
        self.text = bytearray()
        self.has_call, self._recent = False, b""
        self._string = b""  # the latest, which before a container is its name
        self._is_in_string = False
        self._backslash = b""  # one whose escape goes on in the next block
        self._depth = 0  # of the containers that are kept
        self._skipped_depth = 0

    def feed(self, data: bytes) -> None:
        for start in range(0, len(data), _BLOCK_BYTES):
            block = data[start : start + _BLOCK_BYTES]
            self._look_for_call(block)
            block = self._backslash + block
            # With these two escapes respelled, every quote begins or ends a string.
            block = block.replace(b"\\\\", b"\\u005c").replace(b'\\"', b"\\u0022")
            self._backslash = b"\\" if block.endswith(b"\\") else b""
            runs = block.removesuffix(b"\\").split(b'"')
            if not (self._skipped_depth and self._skips_all(runs)):
                self._read(runs)
            if len(self.text) > MAX_OUTLINE_BYTES:
                raise LimitExceeded("the outline of a frame", MAX_OUTLINE_BYTES)

    def _look_for_call(self, block: bytes) -> None:
        if not self.has_call:
            self._recent = self._recent[-_OVERLAP_BYTES:] + block
            self.has_call = re.search(self._fields.call_pattern, self._recent) is not None

    def _skips_all(self, runs: list[bytes]) -> bool:
        """Pass a block that lies within one skipped container, with no Python step per token."""
        brackets = b"".join(runs[self._is_in_string :: 2]).translate(_STEPS, _NO_BRACKETS)
        depths = list(accumulate(memoryview(brackets).cast("b"), initial=self._skipped_depth))
        if min(depths) <= 0:
            return False
        self._skipped_depth = depths[-1]
        self._is_in_string ^= len(runs) % 2 == 0
        return True

    def _read(self, runs: list[bytes]) -> None:
        """Take the runs of bytes between quotes, which lie in and out of strings by turns."""
        for index, run in enumerate(runs):
            if index:
                self._take_quote()
            if not self._is_in_string:
                for token in _TOKENS(run):
                    self._take_token(token)
            elif len(self._string) < _MAX_STRING_BYTES:
                self._string += run

    def _take_quote(self) -> None:
        self._is_in_string = not self._is_in_string
        if self._is_in_string:
            self._string = b""
        elif not self._skipped_depth:
            string = self._string
            if len(string) >= _MAX_STRING_BYTES:
                # The cut must not fall inside an escape or a character.
                plain = string[:_MAX_STRING_BYTES].partition(b"\\")[0]
                string = plain.decode(errors="ignore").encode() + b"..."
            self.text += b'"%b"' % string

    def _take_token(self, token: bytes) -> None:
        step = (token in b"[{") - (token in b"]}")
        if self._skipped_depth:
            self._skipped_depth += step
        elif step > 0 and not self._keeps_container():
            self.text += self._fields.stand_ins.get(self._string, b"null")
            self._skipped_depth = 1
        else:
            self.text += token
            self._depth += step

    def _keeps_container(self) -> bool:
        is_member = self.text.endswith(b":")
        is_wanted = not is_member or self._string in self._fields.containers
        return is_wanted and self._depth < _MAX_DEPTH
