"""Saving failed exchanges to a folder, so that an operator can see and replay what went wrong.

Whether an exchange fails is known only at its end. So while captures are on, a `Capture` keeps the
bodies of each exchange in memory, up to a bound. For a failed one, `CaptureFolder` writes them in a
thread, under a name that is also in the request's log line:

    20260102T030405678-0a1b2c3d.request.json    the client's body
    20260102T030405678-0a1b2c3d.1.sent.json     the body of the first attempt
    20260102T030405678-0a1b2c3d.1.reply.http    its reply, as `curl -i` prints one
    20260102T030405678-0a1b2c3d.about.json      the log line, the URLs and the headers

Prompts are saved, but keys must not be. A header's value is kept only if the header is known to be
harmless, and every known key is masked in every file, since servers quote keys in their errors. The
oldest captures are removed when the folder passes its size.
"""

import json
import logging
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from deltawire._base.errors import ConfigError
from deltawire._base.redaction import MASK, MIN_SECRET_LENGTH, Secrets, bare_url, harmless
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.record import Record
from deltawire._exchange.upstream import HttpRequest
from deltawire._http.callbacks import Connect, Connection, Listener
from deltawire.gateway._config import Config

MAX_CAPTURES = 1000
# One capture may take one share of the folder's size. At most as many wait to be written, so
# together they never hold more memory than the folder may hold bytes.
MAX_WAITING = SHARES = 16
CLOSE_SECONDS = 5.0

logger = logging.getLogger("deltawire")
_is_ours = re.compile(r"\d{8}T\d{9}-[0-9a-f]{8}\.(\d+\.)?[a-z]+\.(json|http)").fullmatch
# Any other header may hold a secret, so only its name is saved.
_is_plain = re.compile(
    r"accept(-encoding)?|content-type|date|host|server|user-agent|cf-ray|traceparent|x-should-retry"
    r"|anthropic-(version|beta)|openai-(beta|version|processing-ms)"
    r"|([\w-]+-)?request-?id|retry-after(-ms)?|(x|anthropic)-ratelimit-[\w-]+"
).fullmatch
_is_credential = re.compile(r"auth|key|token|secret|cookie|password").search
# A search holds Python's lock, so a body is masked in pieces. No key spans a quote or a line.
_pieces = re.compile(r'.{1,65536}[^"\n]*', re.DOTALL).findall


@dataclass
class _Sent:
    """One request to an upstream, and what came back."""

    upstream: str | None
    request: HttpRequest
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    reply: bytearray = field(default_factory=bytearray)
    broken_by: str | None = None


class Capture:
    """What passed in one exchange. It wraps the driver's `connect`, and keeps `room` bytes."""

    def __init__(self, record: Record, headers: Mapping[str, str], room: int) -> None:
        self._record, self._headers, self.room = record, headers, room
        self.is_whole = True
        self._request: bytes | None = None
        self._attempts: list[_Sent] = []
        self._secrets: list[Secrets] = []

    def connect(self, connect: Connect, request: HttpRequest, listener: Listener) -> Connection:
        """Send a request through `connect`, and keep both it and its response."""
        self.keep_request()
        if upstream := self._record.upstream:
            self._secrets.append(upstream.secrets)
        kept = request._replace(body=self._whole_or_nothing(request.content))
        self._attempts.append(_Sent(upstream.label if upstream else None, kept))
        return connect(request, _Listening(self, self._attempts[-1], listener))

    def keep_request(self) -> bool:
        """Keep the client's body before the exchange frees it. Return whether anything is kept."""
        if self._request is None and self._record.request:
            self._request = self._whole_or_nothing(self._record.request)
        return self._request is not None or bool(self._attempts)

    def keep_reply(self, reply: bytearray, chunk: bytes) -> None:
        """Add as much of a chunk as there is room for."""
        self.is_whole &= len(chunk) <= self.room
        reply += chunk[: self.room]
        self.room -= min(len(chunk), self.room)

    def files(self, line: dict[str, Any], config: Config) -> Iterator[tuple[str, bytes]]:
        """Yield the ending of each file's name and its content, with all secrets masked."""
        secrets = [each.secrets for route in config.routes for each in route.upstreams]
        # The request's own key may be quoted in any spelling, however short it is.
        own = [key for key, name in config.key_names.items() if name == self._record.client]
        secrets += [*self._secrets, *[Secrets("", key) for key in own]]
        others = {key for key in config.key_names if len(key) >= MIN_SECRET_LENGTH}
        tokens = sorted(self._tokens() | others, key=len, reverse=True)
        mask = partial(_masked, list(dict.fromkeys(secrets)), tokens)
        if self._request:
            yield "request.json", mask(self._request)
        for number, each in enumerate(self._attempts, 1):
            if each.request.content:
                yield f"{number}.sent.json", mask(each.request.content)
            if each.status is not None:
                lines = [f"{name}: {value}\r\n" for name, value in _shown(each.headers).items()]
                head = f"HTTP/1.1 {each.status} \r\n{''.join(lines)}\r\n"
                yield f"{number}.reply.http", mask(head.encode() + each.reply)
        about = {"log": line, "whole": self.is_whole, "headers": _shown(self._headers)}
        about["attempts"] = [_about(each) for each in self._attempts]
        yield "about.json", mask(json.dumps(about, indent=2).encode() + b"\n")

    def _whole_or_nothing(self, body: bytes | None) -> bytes:
        """Return a request's body if it fits half the room, which leaves the rest for a reply.

        Otherwise return no bytes, since a part of a JSON text could not be replayed.
        """
        if body and len(body) > self.room // 2:
            self.is_whole = False
            return b""
        self.room -= len(body or b"")
        return body or b""

    def _tokens(self) -> set[str]:
        """The values of secret headers, with and without a scheme, which a body may quote."""
        sent = [pair for each in self._attempts for pair in each.request.headers.items()]
        values = {value for name, value in (*self._headers.items(), *sent) if _is_credential(name)}
        values |= {value.rpartition(" ")[2] for value in values}
        values |= {value for name, value in sent if not _is_plain(name)}
        return {value for value in values if len(value) >= MIN_SECRET_LENGTH}


class _Listening:
    """A `Listener` that copies a response into a capture, and passes every call on."""

    def __init__(self, capture: Capture, notes: _Sent, listener: Listener) -> None:
        self._capture, self._notes, self._listener = capture, notes, listener

    def __getattr__(self, name: str) -> Any:
        return getattr(self._listener, name)

    def on_head(self, status: int, headers: Mapping[str, str]) -> None:
        self._notes.status, self._notes.headers = status, headers
        self._listener.on_head(status, headers)

    def on_data(self, chunk: bytes) -> None:
        self._capture.keep_reply(self._notes.reply, chunk)
        self._listener.on_data(chunk)

    def on_end(self, cause: BaseException | None, sent: bool = True, last: bytes = b"") -> None:
        self._capture.keep_reply(self._notes.reply, last)
        self._notes.broken_by = type(cause).__name__ if cause else None
        self._listener.on_end(cause, sent, last)


def _masked(secrets: list[Secrets], tokens: list[str], body: bytes) -> bytes:
    """Return a body with each secret masked, also where it is escaped for JSON or a URL."""
    pieces = _pieces(body.decode(errors="surrogateescape"))
    for token in tokens:
        for spelling in {token, json.dumps(token)[1:-1], quote(token, safe="")}:
            pieces = [piece.replace(spelling, MASK) for piece in pieces]
    for each in secrets:
        pieces = [each.redact(piece, placeholders=True) for piece in pieces]
    return "".join(pieces).encode(errors="surrogateescape")


def _shown(headers: Mapping[str, str]) -> dict[str, str]:
    """Return headers as they may be saved: with the value masked unless it is known as harmless."""
    # The saved body is neither chunked nor, once masked, of the stated length.
    return {
        harmless(name): harmless(value) if _is_plain(name) else MASK
        for name, value in headers.items()
        if name not in ("content-length", "transfer-encoding", "connection")
    }


def _about(each: _Sent) -> dict[str, Any]:
    """Return one attempt's entry in `about.json`."""
    return {
        "upstream": each.upstream,
        "method": each.request.method,
        "url": bare_url(each.request.url),
        "headers": _shown(each.request.headers),
        "status": each.status,
        "broken_by": each.broken_by,
    }


class CaptureFolder:
    """The folder of captures. Workers may share it, and other files in it are left alone."""

    def __init__(self, config: Config) -> None:
        assert config.capture is not None
        self._config, self._folder = config, Path(config.capture).absolute()
        self._thread = ThreadPoolExecutor(1, "deltawire-capture")
        self._waiting: set[Future[None]] = set()
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            # The mode of a folder that holds other things, such as /tmp, is not ours to change.
            if all(map(_is_ours, os.listdir(self._folder))):
                with suppress(PermissionError):  # It is another user's, as a volume may be.
                    self._folder.chmod(0o700)
        except OSError as error:
            raise ConfigError("capture", f"cannot use {self._folder}: {error.strerror}") from None

    def watch(self, exchange: Exchange, headers: dict[str, str], connect: Connect) -> Connect:
        """Return a `connect` that captures an admitted exchange, or else the plain one."""
        record = exchange.record
        if not exchange.owner or record.capture:
            return connect
        capture = Capture(record, headers, int(self._config.capture_max_bytes) // SHARES)
        record.capture = partial(self._save, capture)
        return partial(capture.connect, connect)

    def close(self) -> None:
        """Blocks until what is waiting has been written."""
        wait(self._waiting.copy(), CLOSE_SECONDS)

    def _save(self, capture: Capture, line: dict[str, Any]) -> None:
        """Start writing a capture, and put its name in the log line.

        If too many are waiting for the disk already, it is dropped, and the line says `false`.
        """
        if not capture.keep_request():
            return
        if len(self._waiting) >= MAX_WAITING:
            line["capture"] = False
            return
        moment = re.sub(r"[-:.]", "", line["time"].partition("+")[0])
        line["capture"] = f"{moment}-{secrets.token_hex(4)}"
        writing = self._thread.submit(self._write, capture, line.copy())
        self._waiting.add(writing)
        writing.add_done_callback(self._waiting.discard)

    def _write(self, capture: Capture, line: dict[str, Any]) -> None:
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)  # It may have been cleared away.
            for ending, content in capture.files(line, self._config):
                path = self._folder / f"{line['capture']}.{ending}"
                with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
                    file.write(content)
        except Exception:
            logger.exception("cannot save the capture %s", line["capture"])
        with suppress(OSError):
            self._remove_oldest()

    def _remove_oldest(self) -> None:
        captures = defaultdict(list)
        for name in filter(_is_ours, os.listdir(self._folder)):
            captures[name.partition(".")[0]].append(os.path.join(self._folder, name))
        size = 0
        for count, capture in enumerate(sorted(captures, reverse=True), 1):
            with suppress(FileNotFoundError):  # Another worker is removing it.
                size += sum(map(os.path.getsize, captures[capture]))
            if count > MAX_CAPTURES or size > self._config.capture_max_bytes:
                for path in captures[capture]:
                    Path(path).unlink(missing_ok=True)
