"""Holding each client to its `Allowance`, so that one cannot use up the others' share.

A client has two counters under its name: requests in a minute and tokens in a day. A period begins
with its first request. The counters are in the gateway's store, so they hold across whatever shares
that: workers, replicas, reloads and restarts. Without a store they are in memory.

    body read -> model allowed? -> count the request -> reserve the prompt's tokens -> upstream
                     403                 429                      429                      |
    last bytes to the client <- replace the reserve with what was spent <------------------+

The reserve keeps many requests at once from all passing, and stays if the worker is killed. The
true count is written before the reply's last bytes, since the client's next request may reach
another replica. A request whose counters cannot be reached gets 503. A client without limits has no
`ClientMeter`, and none of this is done for it.
"""

import asyncio
import re
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from math import ceil
from time import monotonic
from typing import Protocol

from deltawire._base.enums import State
from deltawire._base.errors import ErrorInfo, ErrorKind, StoreError
from deltawire._core import Usage
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.gateway_settings import Allowance
from deltawire._exchange.plan import Plan
from deltawire._exchange.record import Record
from deltawire._exchange.steps import Phase, Wait
from deltawire._exchange.summary import total_usage
from deltawire._model.requests.policy import quoted
from deltawire.gateway._conversations import STORE_SECONDS, STORE_THREADS
from deltawire.gateway._metrics import MAX_TOKENS
from deltawire.stores._base import Count
from deltawire.stores._memory import MemoryStore

NAMESPACE = "shares"
PERIODS = {"requests_per_minute": 60.0, "tokens_per_day": 86400.0}
# The vendors' SDKs obey a wait of up to this. After a longer one they would try again at once.
_MAX_OBEYED_SECONDS = 60


class Counts(Protocol):
    """The part of a `Store` that holds counters."""

    def increment(
        self, namespace: str, key: str, amount: int, ttl: float, below: int | None = None
    ) -> Count: ...


class Shares:
    """The counters of one gateway's clients. They outlive its reloads."""

    def __init__(self) -> None:
        self.store: Counts | None = None
        # This is not the memory that holds conversations, where a long one could push counters out.
        self.memory: Counts = MemoryStore(64 << 20)
        # A store that is stuck must not use up the threads that convert requests.
        self.threads = ThreadPoolExecutor(STORE_THREADS, "deltawire-shares")
        self.settling: set[Future[None]] = set()
        self._owed: Counter[str] = Counter()  # tokens that the store failed to take, by client
        self._lock = threading.Lock()

    def add(self, client: str, limit: str, amount: int, below: int | None = None) -> Count:
        """Add to the client's counter for a limit, as `Store.increment` does."""
        counts = self.store or self.memory
        return counts.increment(NAMESPACE, f"{client}:{limit}", amount, PERIODS[limit], below)

    def charge(self, client: str, tokens: int) -> None:
        """Count tokens that were spent or returned. If that fails, the next charge has them too."""
        with self._lock:
            tokens += self._owed.pop(client, 0)
        try:
            if tokens:
                self.add(client, "tokens_per_day", tokens)
        except StoreError:
            with self._lock:
                self._owed[client] += tokens

    def finish(self) -> None:
        """Block for a moment, so that the last requests' tokens are counted."""
        wait(list(self.settling), STORE_SECONDS)


class ClientMeter:
    """One request of a client that has limits. It is the `Meter` of that request's exchange."""

    def __init__(self, shares: Shares, client: str, allowance: Allowance) -> None:
        self._shares, self._client, self._allowance = shares, client, allowance
        self._prompt = self._reserved = 0
        self._period_end = 0.0  # of the day in which the tokens were reserved
        self._spends = False  # whether tokens are to be counted, and have yet to be
        self._admission: Future[Rejection | None] | None = None

    def admit(self, exchange: Exchange, plan: Plan) -> Wait | None:
        allowance, operation = self._allowance, exchange.operation
        # A field may stand twice. Only the last is checked here, and some servers read the first.
        plan.request.may_pass_as_written = allowance.models is None
        for model in plan.named_models() if allowance.models is not None else ():
            if not allowance.allows(model):
                message = f"this key may not use the model {quoted(model)}"
                raise rejection(403, "model_not_allowed", message)
        if allowance.tokens_per_day and (operation is None or operation.usage_field):
            plan.require_counts()
            self._spends = True
            self.add_prompt(exchange.record.request or b"")
        return Wait(partial(self._await_admission, exchange)) if allowance.is_counted else None

    def add_prompt(self, content: bytes) -> None:
        if self._spends:
            self._prompt += prompt_tokens(content)

    def settle(self, record: Record) -> Wait | None:
        if not (self._spends and self._admission):
            return None
        self._spends, shares = False, self._shares
        spent = spent_tokens(record, self._prompt)
        charging = shares.threads.submit(self._charge, self._admission, spent)
        shares.settling.add(charging)
        charging.add_done_callback(shares.settling.discard)
        return Wait(partial(_await_briefly, charging))

    async def _await_admission(self, exchange: Exchange) -> None:
        self._admission = self._shares.threads.submit(self._count)
        try:
            async with asyncio.timeout(STORE_SECONDS):
                failure = await asyncio.wrap_future(self._admission)
        except (StoreError, TimeoutError):
            message = "the gateway cannot reach the store that counts this key's use"
            failure = rejection(503, "store_unavailable", message)
        if failure and exchange.phase is Phase.READY:  # and not ended by a deadline
            exchange.output.clear()  # Its history need not be loaded.
            exchange.reject(failure)

    def _count(self) -> Rejection | None:
        """Count the request and reserve its tokens, or return the 429. This blocks."""
        shares, client = self._shares, self._client
        if most := self._allowance.requests_per_minute:
            count = shares.add(client, "requests_per_minute", 1, most)
            if count.before >= most:
                return _used_up("requests_per_minute", most, count)
        if self._prompt and (most := self._allowance.tokens_per_day):
            shares.charge(client, 0)
            count = shares.add(client, "tokens_per_day", self._prompt, most)
            if count.before >= most:
                return _used_up("tokens_per_day", most, count)
            self._reserved, self._period_end = self._prompt, monotonic() + count.seconds_left
        return None

    def _charge(self, admission: Future[Rejection | None], spent: int) -> None:
        """Replace the reserve with what was spent. This blocks."""
        wait([admission])  # It may still be under way, if the client left or the store is slow.
        reserved = self._reserved if monotonic() < self._period_end else 0
        self._shares.charge(self._client, spent - reserved)


async def _await_briefly(charging: Future[None]) -> None:
    """Wait for a charge, which goes on by itself if the store is slow or the client leaves."""
    with suppress(TimeoutError):
        async with asyncio.timeout(STORE_SECONDS):
            await asyncio.shield(asyncio.wrap_future(charging))


def _used_up(limit: str, most: int, count: Count) -> Rejection:
    """Return the 429 for a limit, with the wait until its period ends."""
    seconds = max(1, ceil(count.seconds_left))
    message = f"this key has reached its {limit} of {most}. Please try again in {seconds}s."
    error = ErrorInfo(ErrorKind.RATE_LIMIT, message, status=429, code=limit, retry_after=seconds)
    error.retryable = seconds <= _MAX_OBEYED_SECONDS
    failure = Rejection(error)
    failure.headers["retry-after"] = str(seconds)
    return failure


# How many tokens a request counts against its client's `tokens_per_day`.
#
# The upstream's own count is used wherever there is one. But it comes in a stream's last frames, so
# a client could read the whole answer and hang up just before them. Some servers never give one.
# Whatever was not stated is therefore estimated from the size of the prompt and of the output.

BYTES_PER_TOKEN = 4
# A picture of a megabyte costs a few thousand tokens, and not the 300,000 that such a text would.
MEDIA_BYTES_PER_TOKEN = 400

# How PNG, JPEG, GIF, WebP or WAV, PDF and MP3 files begin in base64.
_MEDIA_OPENINGS = (b"iVBORw0KGg", b"/9j/", b"R0lGOD", b"UklGR", b"JVBERi0", b"SUQz")
_BASE64 = re.compile(rb"[A-Za-z0-9+/=]{256,}").match
# This bounds the time that a body full of such openings can take.
_MAX_FILES = 1000


def prompt_tokens(content: bytes) -> int:
    """Estimate the tokens in the JSON of a request or of a stored history."""
    media = 0
    for opening in _MEDIA_OPENINGS:
        at = 0
        for _ in range(_MAX_FILES):
            if (at := content.find(opening, at + 1)) < 0:
                break
            if content[at - 1] in b'",' and (file := _BASE64(content, at)):
                media, at = media + file.end() - at, file.end()
    return -((media - len(content)) // BYTES_PER_TOKEN) + media // MEDIA_BYTES_PER_TOKEN


def spent_tokens(record: Record, prompt: int) -> int:
    """Return what all the attempts of a request cost, given the estimate of its `prompt`."""
    spent = 0
    for attempt, size in zip(record.failed_attempts, record.failed_sizes, strict=True):
        spent += _attempt_tokens(attempt.usage, attempt.state, size, prompt)
    if not record.is_trying:
        return spent
    result, size = record.result, record.output_size
    if record.has_client_left:
        size = size or 0  # An upstream that was hung up on may have read the prompt.
    if result is None:
        return spent + _attempt_tokens(Usage(), State.FAILED, size, prompt)
    return spent + _attempt_tokens(total_usage(result), result.state, size, prompt)


def _attempt_tokens(usage: Usage, state: State, output_size: int | None, prompt: int) -> int:
    """Return what one attempt cost. A failure before any output costs only what it stated."""
    sent, made = _believed(usage.input_tokens), _believed(usage.output_tokens)
    is_whole = state is State.COMPLETED
    if output_size is None and not is_whole:
        return sent + made
    if not (made and is_whole):
        # A stream that stops early has at most the count with which it began.
        made = max(made, -(-(output_size or 0) // BYTES_PER_TOKEN))
    return (sent or prompt) + made


def _believed(count: int | None) -> int:
    return count if count and count < MAX_TOKENS else 0
