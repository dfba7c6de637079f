"""What passed in one exchange, kept in case it fails, and the files that it then makes."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import quote

from deltawire._exchange.record import Record
from deltawire._exchange.upstream import HttpRequest
from deltawire._http.callbacks import Connect, Connection, Listener
from deltawire._model.redaction import MASK, MIN_SECRET_LENGTH, Secrets, bare_url, harmless
from deltawire.gateway._config import Config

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
class _Try:
    """One request to an upstream, and what came back."""

    upstream: str | None
    request: HttpRequest
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    reply: bytearray = field(default_factory=bytearray)
    broken_by: str | None = None


class Tape:
    """Stands between a driver and its connections, and keeps up to `room` bytes of bodies."""

    def __init__(self, record: Record, headers: Mapping[str, str], room: int) -> None:
        self._record, self._headers, self.room = record, headers, room
        self.is_whole = True
        self._request: bytes | None = None
        self._tries: list[_Try] = []
        self._secrets: list[Secrets] = []

    def connect(self, connect: Connect, request: HttpRequest, listener: Listener) -> Connection:
        """As `connect`, but with the request and its response kept."""
        self.keep_request()
        if upstream := self._record.upstream:
            self._secrets.append(upstream.secrets)
        kept = request._replace(content=self._whole_or_nothing(request.content))
        self._tries.append(_Try(upstream.label if upstream else None, kept))
        return connect(request, _Listening(self, self._tries[-1], listener))

    def keep_request(self) -> bool:
        """Take the client's body before the exchange frees it. False means that none was read."""
        if self._request is None and self._record.request:
            self._request = self._whole_or_nothing(self._record.request)
        return self._request is not None or bool(self._tries)

    def keep_reply(self, reply: bytearray, chunk: bytes) -> None:
        """Add as much of a chunk as there is room for."""
        self.is_whole &= len(chunk) <= self.room
        reply += chunk[: self.room]
        self.room -= min(len(chunk), self.room)

    def files(self, line: dict[str, Any], config: Config) -> Iterator[tuple[str, bytes]]:
        """The ending of each file's name, and its content."""
        secrets = [each.secrets for route in config.routes for each in route.upstreams]
        # The request's own key may be quoted in any spelling, however short it is.
        own = [key for key, name in config.key_names.items() if name == self._record.client]
        secrets += [*self._secrets, *[Secrets("", key) for key in own]]
        others = {key for key in config.key_names if len(key) >= MIN_SECRET_LENGTH}
        tokens = sorted(self._tokens() | others, key=len, reverse=True)
        mask = partial(_masked, list(dict.fromkeys(secrets)), tokens)
        if self._request:
            yield "request.json", mask(self._request)
        for number, each in enumerate(self._tries, 1):
            if each.request.content:
                yield f"{number}.sent.json", mask(each.request.content)
            if each.status is not None:
                lines = [f"{name}: {value}\r\n" for name, value in _shown(each.headers).items()]
                head = f"HTTP/1.1 {each.status} \r\n{''.join(lines)}\r\n"
                yield f"{number}.reply.http", mask(head.encode() + each.reply)
        about = {"log": line, "whole": self.is_whole, "headers": _shown(self._headers)}
        about["attempts"] = [_about(each) for each in self._tries]
        yield "about.json", mask(json.dumps(about, indent=2).encode() + b"\n")

    def _whole_or_nothing(self, body: bytes | None) -> bytes:
        """Part of a JSON text could not be read. Half of the room stays for the reply."""
        if body and len(body) > self.room // 2:
            self.is_whole = False
            return b""
        self.room -= len(body or b"")
        return body or b""

    def _tokens(self) -> set[str]:
        """The values of secret headers, with and without a scheme, which a body may quote."""
        sent = [pair for each in self._tries for pair in each.request.headers.items()]
        values = {value for name, value in (*self._headers.items(), *sent) if _is_credential(name)}
        values |= {value.rpartition(" ")[2] for value in values}
        values |= {value for name, value in sent if not _is_plain(name)}
        return {value for value in values if len(value) >= MIN_SECRET_LENGTH}


class _Listening:
    """A `Listener` that takes notes for a tape, and passes everything on."""

    def __init__(self, tape: Tape, notes: _Try, listener: Listener) -> None:
        self._tape, self._notes, self._listener = tape, notes, listener

    def __getattr__(self, name: str) -> Any:
        return getattr(self._listener, name)

    def on_head(self, status: int, headers: Mapping[str, str]) -> None:
        self._notes.status, self._notes.headers = status, headers
        self._listener.on_head(status, headers)

    def on_data(self, chunk: bytes) -> None:
        self._tape.keep_reply(self._notes.reply, chunk)
        self._listener.on_data(chunk)

    def on_end(self, cause: BaseException | None, sent: bool = True, last: bytes = b"") -> None:
        self._tape.keep_reply(self._notes.reply, last)
        self._notes.broken_by = type(cause).__name__ if cause else None
        self._listener.on_end(cause, sent, last)


def _masked(secrets: list[Secrets], tokens: list[str], body: bytes) -> bytes:
    pieces = _pieces(body.decode(errors="surrogateescape"))
    for token in tokens:
        for spelling in {token, json.dumps(token)[1:-1], quote(token, safe="")}:
            pieces = [piece.replace(spelling, MASK) for piece in pieces]
    for each in secrets:
        pieces = [each.redact(piece, placeholders=True) for piece in pieces]
    return "".join(pieces).encode(errors="surrogateescape")


def _shown(headers: Mapping[str, str]) -> dict[str, str]:
    # The saved body is neither chunked nor, once masked, of the stated length.
    return {
        harmless(name): harmless(value) if _is_plain(name) else MASK
        for name, value in headers.items()
        if name not in ("content-length", "transfer-encoding", "connection")
    }


def _about(each: _Try) -> dict[str, Any]:
    return {
        "upstream": each.upstream,
        "method": each.request.method,
        "url": bare_url(each.request.url),
        "headers": _shown(each.request.headers),
        "status": each.status,
        "broken_by": each.broken_by,
    }
