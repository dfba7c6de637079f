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

from deltawire._endpoints import endpoint_url, models_url, request_headers
from deltawire._errors import StreamError
from deltawire._json import dumps
from deltawire._result import Result
from deltawire.live.asynchronous import atap
from deltawire.live.summary import Summary
from deltawire.probe._target import Target
from deltawire.protocols._reader import Json

# Far more than any reply within the probe's token limits.
MAX_REPLY_BYTES = 16 << 20
_LABELS = ("model", "response_id", "request_id", "error_type", "error_code")
_RECORDED_HEADERS = r"content-type|retry-after(-ms)?|x-should-retry|.*request-?id|.*deltawire-.*"
# Loading the certificates takes longer than a whole probe of a local server.
_ssl_context = cache(httpx.create_ssl_context)


@dataclass(slots=True)
class Exchange:
    """A request, without the target's extra fields, and its reply. No `status` means no reply."""

    body: Json
    result: Result
    summary: Summary
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    raw: bytes = b""
    broke: str | None = None  # why this side got no reply, or gave up on it

    @property
    def refused(self) -> bool:
        return self.status is not None and 400 <= self.status < 500


class Wire:
    """Blocking calls on an async client, since only that can be stopped at any moment."""

    def __init__(
        self, target: Target, portal: BlockingPortal, client: httpx.AsyncClient, record: Path | None
    ) -> None:
        self.target = target
        self._portal, self._client, self._record = portal, client, record
        self._numbers = count(1)

    def post(self, body: Json | None, seconds: float, label: str) -> Exchange:
        """Send a request. Without a body, this asks for the list of models."""
        exchange = self._portal.call(self._exchange, body, seconds)
        if self._record and body is not None and exchange.status:
            self._save(exchange, self._record, label)
        return exchange

    async def _exchange(self, body: Json | None, seconds: float) -> Exchange:
        target = self.target
        if body is None:
            request = self._client.stream("GET", models_url(target.base_url, target.protocol))
        else:
            url = endpoint_url(target.base_url, target.protocol)
            headers = {"content-type": "application/json"}
            request = self._client.stream("POST", url, content=dumps(body), headers=headers)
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
        summary = self._redacted(tap.summary)
        return Exchange(body or {}, tap.result, summary, tap.status, tap.headers, bytes(raw), broke)

    def _redacted(self, summary: Summary) -> Summary:
        redact = self.target.redact
        labels: Json = {name: (text := getattr(summary, name)) and redact(text) for name in _LABELS}
        events = tuple(map(redact, summary.unknown_events))
        return replace(summary, endpoint=self.target.endpoint, unknown_events=events, **labels)

    def _save(self, exchange: Exchange, folder: Path, label: str) -> None:
        """Write the reply as `curl -i` would, leaving out cookies and account headers."""
        lines = [f"HTTP/1.1 {exchange.status}"] + [
            f"{name}: {value}"
            for name, value in exchange.headers.items()
            if re.fullmatch(_RECORDED_HEADERS, name)
        ]
        text = "\r\n".join([*lines, "", exchange.raw.decode("utf-8", "surrogateescape")])
        text = self.target.redact(text, placeholders=exchange.refused)
        # Numbers go on from the files of earlier runs and other targets, so none is overwritten.
        for number in self._numbers:
            if not any(folder.glob(f"{number:03}-*")):
                path = folder / f"{number:03}-{self.target.protocol}-{label}.sse"
                path.write_bytes(text.encode("utf-8", "surrogateescape"))
                return


@contextmanager
def connect(target: Target, record: Path | None) -> Iterator[Wire]:
    headers = request_headers(target.protocol, target.api_key)
    # A server may hang up just as an idle connection is reused, and would be blamed for the cut.
    limits = httpx.Limits(max_keepalive_connections=0)
    client = httpx.AsyncClient(headers=headers, timeout=None, limits=limits, verify=_ssl_context())
    with start_blocking_portal() as portal:
        try:
            yield Wire(target, portal, client, record)
        finally:
            portal.call(client.aclose)
