"""Sending one request under a deadline, and keeping all that came back."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from pathlib import Path

import anyio
import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal

from deltawire._base.enums import Json
from deltawire._base.errors import EndpointError, StreamError
from deltawire._core import dumps
from deltawire._exchange.answers import Rejection
from deltawire._exchange.summary import Summary
from deltawire._http.asynchronous import atap
from deltawire._http.drivers import send
from deltawire._model.result import Result
from deltawire.probe._target import Target

# Far more than any reply within the probe's token limits.
MAX_REPLY_BYTES = 16 << 20
_RECORDED_HEADERS = r"content-type|retry-after(-ms)?|x-should-retry|.*request-?id|.*deltawire-.*"
# Loading the certificates takes longer than a whole probe of a local server.
_ssl_context = cache(httpx.create_ssl_context)


@dataclass(slots=True)
class RoundTrip:
    """A request, without the target's extra fields, and its reply. No `status` means no reply."""

    body: Json
    result: Result
    summary: Summary
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    raw: bytes = b""
    broke: str | None = None  # why this side got no reply, or gave up on it

    @property
    def rejected(self) -> bool:
        return self.status is not None and 400 <= self.status < 500


class Wire:
    """Sends one target's requests, and blocks until each has ended.

    It uses an async client in a thread, since only that can be stopped at a deadline at any moment.
    """

    def __init__(
        self, target: Target, portal: BlockingPortal, client: httpx.AsyncClient, record: Path | None
    ) -> None:
        self.target = target
        self._portal, self._client, self._record = portal, client, record
        self._numbers = count(1)

    def post(self, body: Json | None, seconds: float, label: str) -> RoundTrip:
        """Send a request. Without a body, this asks for the list of models."""
        trip = self._portal.call(self._trip, body, seconds)
        if self._record and body is not None and trip.status:
            self._save(trip, self._record, label)
        return trip

    async def _trip(self, body: Json | None, seconds: float) -> RoundTrip:
        target = self.target
        try:
            upstream = await target._authorized(seconds)
        except Rejection as failure:
            raise EndpointError("key", failure.error.message) from None
        asked = (
            upstream.list_models()
            if body is None
            else upstream.post(dumps(body), True, model=target.model)
        )
        request = send(self._client, asked)
        tap = atap(request, target.protocol, keep_text=True, idle_timeout=None, total_timeout=None)
        raw, broke = bytearray(), None
        with anyio.move_on_after(seconds) as deadline, suppress(StreamError):
            try:
                async with tap:
                    async for chunk in tap:
                        raw += chunk
                        if len(raw) > MAX_REPLY_BYTES:
                            broke = f"the reply passed {MAX_REPLY_BYTES >> 20} MiB"
                            break
            except httpx.HTTPError as error:
                broke = f"{type(error).__name__} {target.quote(str(error))}"
        if deadline.cancelled_caught:
            broke = f"the reply did not end within {seconds:.3g} s"
        summary = replace(tap.summary._without(upstream.secrets, True), endpoint=target.endpoint)
        return RoundTrip(
            body or {}, tap.result, summary, tap.status, tap.headers, bytes(raw), broke
        )

    def _save(self, trip: RoundTrip, folder: Path, label: str) -> None:
        """Write the reply as `curl -i` would, leaving out cookies and account headers."""
        lines = [f"HTTP/1.1 {trip.status}"] + [
            f"{name}: {value}"
            for name, value in trip.headers.items()
            if re.fullmatch(_RECORDED_HEADERS, name)
        ]
        text = "\r\n".join([*lines, "", trip.raw.decode("utf-8", "surrogateescape")])
        text = self.target.redact(text, placeholders=trip.rejected)
        # Numbers go on from the files of earlier runs and other targets, so none is overwritten.
        for number in self._numbers:
            if not any(folder.glob(f"{number:03}-*")):
                path = folder / f"{number:03}-{self.target.protocol}-{label}.sse"
                path.write_bytes(text.encode("utf-8", "surrogateescape"))
                return


@contextmanager
def connect(target: Target, record: Path | None) -> Iterator[Wire]:
    """Open the client of one target."""
    # A server may hang up just as an idle connection is reused, and would be blamed for the cut.
    limits = httpx.Limits(max_keepalive_connections=0)
    client = httpx.AsyncClient(timeout=None, limits=limits, verify=_ssl_context())
    with start_blocking_portal() as portal:
        try:
            yield Wire(target, portal, client, record)
        finally:
            portal.call(client.aclose)
