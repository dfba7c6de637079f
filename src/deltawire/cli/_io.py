"""What the commands share for reading their input and writing to a terminal.

The input is a saved or piped response. It may be a bare body, or have the head that `curl -i`
prints, from which `Recording` takes the status and the headers:

    HTTP/1.1 200 OK
    content-type: text/event-stream

    data: {"choices": [...]}

The body is handed on as it arrives, so that a command can follow a live pipe. It is untrusted, and
whatever is printed from it goes through `printable`.
"""

import re
import sys
from codecs import getincrementaldecoder
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from itertools import chain
from typing import cast

from deltawire._base.errors import ErrorInfo
from deltawire._servers.errors import read_error

_STATUS_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*HTTP/[0-9.]+ ([0-9]{3})\b")
_BLANK_LINE = re.compile(rb"\r*\n\r*\n|\r\r")
_LEADING = b"\xef\xbb\xbf \t\r\n"
_MAX_HEAD_BYTES = 1 << 16
_MAX_ERROR_BYTES = 1 << 20
_CHUNKS_CHECKED = 16
_CONTINUATION = bytes(range(0x80, 0xC0))


class Recording:
    """A response that is read from a file. `status` is None if the file has no HTTP head."""

    def __init__(self, file: BufferedReader) -> None:
        self.file = file
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self._start = b""
        # Proxies, redirects and `100 Continue` each put another head before the last one.
        while match := _STATUS_LINE.match(self._fill(lambda data: len(data.strip()) >= 16)):
            self.status = int(match[1])
            self._start = self._start[match.end() :]
            head, *body = _BLANK_LINE.split(self._fill(_BLANK_LINE.search), maxsplit=1)
            lines = [line.partition(":") for line in head.decode("latin-1").splitlines()[1:]]
            self.headers = {name.strip().lower(): value.strip() for name, _, value in lines}
            self._start = b"".join(body)

    def chunks(self, has_failed: Callable[[], bool]) -> Iterator[bytes]:
        """Yield the body as it can be read, and warn on standard error if it is not UTF-8.

        Checking the encoding costs more than decoding the stream does. So only the start and the
        end are checked, and the latest chunks once `has_failed` says that the consumer has met a
        fault.
        """
        recent: deque[bytes] = deque(maxlen=_CHUNKS_CHECKED)
        is_settled = False
        for chunk in chain([self._start], iter(partial(self.file.read1, 1 << 16), b"")):
            is_first = not recent
            recent.append(chunk)
            yield chunk
            if not is_settled and (is_first or has_failed()):
                is_settled = _warns(b"".join(recent)) or not is_first
        if not is_settled:
            _warns(b"".join(recent))  # A fault in the last frame shows only once the input ends.

    @property
    def failed(self) -> bool:
        return self.status is not None and not 200 <= self.status < 300

    def is_json(self) -> bool:
        """Whether the body begins as one JSON document does, and not as a stream of events."""
        return self._fill(lambda data: data.strip(_LEADING)).lstrip(_LEADING)[:1] in (b"{", b"[")

    def http_error(self) -> ErrorInfo | None:
        """The error that the status line reports, if any. This reads the body."""
        if not self.failed:
            return None
        return read_error(self._start + self.file.read(_MAX_ERROR_BYTES), self.status, self.headers)

    def _fill(self, enough: Callable[[bytes], object]) -> bytes:
        """Read ahead, up to a head's size, until `enough` accepts the unread bytes. Return them."""
        while not enough(self._start) and len(self._start) < _MAX_HEAD_BYTES:
            if not (chunk := self.file.read1(1 << 16)):
                break
            self._start += chunk
        return self._start


def _warns(data: bytes) -> bool:
    """Warn and return True if these bytes are not UTF-8. They may start or end in a character."""
    try:
        getincrementaldecoder("utf-8")().decode(data[:3].lstrip(_CONTINUATION) + data[3:])
    except UnicodeDecodeError:
        print("deltawire: the input is not UTF-8, which a stream must be", file=sys.stderr)
        return True
    return False


class UsageError(Exception):
    """The command was called wrongly. It ends with this message and exit status 2."""


@contextmanager
def open_input(name: str) -> Iterator[BufferedReader]:
    """Open FILE, or standard input for `-`."""
    if name == "-":
        yield cast(BufferedReader, sys.stdin.buffer)
        return
    try:
        file = open(name, "rb")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    with file:
        yield file


def printable(text: str) -> str:
    """Escape whatever a terminal would obey instead of showing."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
