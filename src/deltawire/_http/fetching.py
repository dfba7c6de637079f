"""One request of the gateway's own, and not a client's, whose answer is read whole."""

import asyncio
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, NamedTuple

from deltawire._base.errors import LimitExceeded
from deltawire._exchange.answers import Rejection, broken
from deltawire._exchange.upstream import HttpRequest

if TYPE_CHECKING:
    from deltawire._http.callbacks import Connect

MAX_BYTES = 16 << 20


class Fetched(NamedTuple):
    """An upstream's answer. Only the body of an error may be incomplete."""

    status: int
    headers: Mapping[str, str]
    content: bytes


async def fetch(connect: "Connect", request: HttpRequest, seconds: float) -> Fetched:
    """Return the answer to a request. Raises `Rejection` if it is missing, late or broken."""
    response = _WholeResponse()
    with closing(connect(request, response)):
        await asyncio.wait([response.ending], timeout=seconds)
    cause = response.ending.result() if response.ending.done() else TimeoutError()
    if cause and response.status in (0, 200):
        raise broken(cause)
    return Fetched(response.status, response.headers, bytes(response.content))


async def fetch_answer(connect: "Connect", request: HttpRequest) -> bytes | None:
    """Return the answer to an inquiry's question. With `connect` bound, this is a `Fetch`."""
    assert request.timeout is not None
    with suppress(Rejection):
        answer = await fetch(connect, request, request.timeout)
        return answer.content if answer.status == 200 else b""
    return None


class _WholeResponse:
    """A `Listener` that gathers a body. The value of `ending` is what broke it, if anything."""

    may_resend = True

    def __init__(self) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.content = bytearray()
        self.ending: asyncio.Future[BaseException | None] = asyncio.Future()

    def on_resend(self) -> None:
        """The gateway's own requests are not logged."""

    def on_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers

    def on_data(self, chunk: bytes) -> None:
        self.content += chunk
        if len(self.content) > MAX_BYTES:
            self.on_end(LimitExceeded("max_stream_bytes", MAX_BYTES))

    def on_end(self, cause: BaseException | None, sent: bool = True, last: bytes = b"") -> None:
        self.content += last
        if not self.ending.done():
            self.ending.set_result(cause)

    def on_bug(self, error: Exception) -> None:
        if not self.ending.done():
            self.ending.set_exception(error)
