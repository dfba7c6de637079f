"""The client's side of one request, over ASGI."""

from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any

from deltawire._errors import ErrorInfo, ErrorKind
from deltawire._json import dumps
from deltawire._translator import write_error

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = Sequence[tuple[bytes, bytes]]

_JSON = (b"content-type", b"application/json")
_STREAM = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
)
_KINDS = {401: ErrorKind.AUTH, 403: ErrorKind.AUTH, 404: ErrorKind.NOT_FOUND}


class ClientLeft(Exception):
    """The client hung up, or stopped reading."""


class Failure(Exception):
    """An answer in place of a reply. `body` is the upstream's own, if the client can read that."""

    def __init__(self, error: ErrorInfo, headers: Headers = (), body: bytes | None = None) -> None:
        self.error = error
        self.headers = headers
        self.body = body


def refusal(status: int, code: str, message: str) -> Failure:
    """A failure that the gateway itself found."""
    kind = ErrorKind.SERVER if status >= 500 else _KINDS.get(status, ErrorKind.INVALID_REQUEST)
    return Failure(ErrorInfo(kind, message, retryable=status >= 500, status=status, code=code))


class Client:
    __slots__ = ("headers", "protocol", "receive", "send", "status")

    def __init__(
        self, protocol: str, headers: dict[bytes, bytes], receive: Receive, send: Send
    ) -> None:
        self.protocol = protocol
        self.headers = headers
        self.receive = receive
        self.send = send
        self.status: int | None = None  # None until a byte has been sent

    async def read_body(self, limit: int) -> bytes:
        stated = self.headers.get(b"content-length", b"")
        pieces, size = [], 0
        while size <= limit and not (stated.isdigit() and float(stated) > limit):
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            pieces.append(message.get("body", b""))
            size += len(pieces[-1])
            if size <= limit and not message.get("more_body"):
                return b"".join(pieces)
        raise refusal(413, "request_too_large", f"the request is larger than {limit} bytes")

    async def answer(self, status: int, body: bytes, headers: Headers = ()) -> None:
        await self._start(status, [_JSON, (b"content-length", b"%d" % len(body)), *headers])
        await self.write(body, last=True)

    async def fail(self, failure: Failure, censor: Callable[[bytes], bytes] = bytes) -> None:
        status, body = write_error(failure.error, self.protocol)
        await self.answer(status, censor(failure.body or dumps(body)), failure.headers)

    async def start_stream(self, headers: Headers) -> None:
        await self._start(200, [*_STREAM, *headers])

    async def write(self, data: bytes, last: bool = False) -> None:
        await self.send({"type": "http.response.body", "body": data, "more_body": not last})

    async def _start(self, status: int, headers: Headers) -> None:
        self.status = status
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
