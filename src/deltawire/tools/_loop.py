"""`ToolLoop`, which sends each turn's request and waits for its response.

Every decision is in `_loop_state.py`. What is left here is written twice only because waiting is:
once blocking, and once for asyncio and Trio. Each turn is one `Exchange`, so a loop gets the same
corrections and key hooks as the gateway does.
"""

import sys
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    aclosing,
    closing,
    nullcontext,
)
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import anyio
import httpx

from deltawire._base.enums import Json, Limits, ProtocolName
from deltawire._base.errors import misused
from deltawire._base.losses import Loss
from deltawire._base.settings import FLAG, POSITIVE, at_least, check, optional
from deltawire._core import Event, dumps
from deltawire._engine.conversion import write_request
from deltawire._engine.filters.base import Filter
from deltawire._exchange.answering import EventAnswer
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.summary import log_unknown_events
from deltawire._exchange.upstream import Upstream
from deltawire._http.asynchronous import IDLE_TIMEOUT
from deltawire._http.blocking import finish
from deltawire._http.connections import tls_context
from deltawire._http.drivers import adrive, drive, final_summary, send
from deltawire._http.tracker import OnSummary, areport, check_blocking, check_callable, report
from deltawire._model.protocol import Ask
from deltawire._model.requests.neutral import Request
from deltawire._protocols import PROTOCOLS
from deltawire.tools._conversation import Conversation, ConversationRun, check_unchained
from deltawire.tools._loop_state import Bounds, LoopState, Retrying
from deltawire.tools._outcome import Outcome, Transcript
from deltawire.tools._run import Runner
from deltawire.tools._runtime import BLOCKING, CONCURRENT, Runtime, finish_each
from deltawire.tools._screen import Screen
from deltawire.tools._toolbox import Toolbox
from deltawire.tools._turns import check_chain, turns_of

# Anything that `ToolLoop.stream` and `ToolLoop.astream` yield.
LoopEvent = Event | Outcome | Retrying | Transcript
LoopRequest = Mapping[str, Any] | Request

_TIMEOUT = httpx.Timeout(IDLE_TIMEOUT, connect=10.0)


class HttpClient(Protocol):
    """A client of httpx or httpx2, sync or async."""

    @property
    def stream(self) -> Callable[..., Any]: ...


class ToolLoop:
    """Sends a request, runs the calls in its response and repeats, until the model answers.

    `protocol` is a name, followed by `base_url` and perhaps `api_key` and `headers`; or an
    `Upstream` in place of all four.

    Each response passes the `filters`. A tool gets a call as the model wrote it, but all that the
    loop yields or returns is masked, apart from `Transcript.request`. `fields=True` adds the fields
    of each call's arguments, and of a JSON answer, as events.

    The loop adds the toolbox's definitions to the request, and resumes a paused turn. A
    `tool_choice` that forces a call becomes `auto` after the first call. Outcomes are yielded as
    the calls end. A call that a later turn repeats runs again, unless the first ended in doubt or
    in an unexpected exception.

    Each turn may be retried `max_retries` times, if the upstream asks for no longer a wait than
    `max_retry_wait` seconds. `chain=True` sends `previous_response_id` in place of the history.

    Without a `client`, each run opens its own. A loop keeps nothing between runs.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        protocol: ProtocolName | Upstream,
        base_url: str | None = None,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        client: HttpClient | None = None,
        chain: bool = False,
        max_turns: int = 10,
        max_retries: int = 2,
        max_retry_wait: float = 60.0,
        limits: Limits | None = None,
        corrections: bool = True,
        filters: Sequence[Filter] = (),
        fields: bool = False,
    ) -> None:
        if not isinstance(toolbox, Toolbox):
            raise misused("toolbox", "a Toolbox", toolbox)
        check(FLAG, fields=fields)
        check(at_least(1), max_turns=max_turns)
        check(at_least(0), max_retries=max_retries)
        check(optional(POSITIVE), max_retry_wait=max_retry_wait or None)
        if not isinstance(protocol, str | Upstream):
            raise misused("protocol", "a protocol's name or one Upstream", protocol)
        if not isinstance(upstream := protocol, Upstream):
            upstream = Upstream(base_url or "", upstream, api_key=api_key, headers=headers or {})
        elif base_url or api_key or headers:
            raise TypeError("an Upstream brings its own URL, key and headers")
        if upstream.stand_in:
            # The loop's requests are written for one protocol, so Chat cannot stand in.
            raise ValueError(
                f"this server's {upstream.protocol} API calls some failed replies finished: use "
                "chat, or accept that with avoided_protocols = [] in the profile"
            )
        routes = [Route("*", [upstream])]
        self._routing = Routing(
            routes,
            idle_timeout=IDLE_TIMEOUT,
            max_body_bytes=sys.maxsize,
            max_body_values=sys.maxsize,
            limits=limits,
            filters=filters,
            corrections=corrections,
        )
        self._new_screen = partial(Screen, upstream.protocol, self._routing.filters, fields, limits)
        self._toolbox, self._protocol, self._client = toolbox, upstream.protocol, client
        self._chain, self._endpoint = chain, PROTOCOLS[upstream.protocol].endpoint
        self._upstream = upstream
        self._bounds = Bounds(max_turns, max_retries, max_retry_wait)

    def run(
        self,
        request: LoopRequest,
        *,
        scope: str,
        context: Any = None,
        conversation: Conversation | None = None,
        on_summary: OnSummary | None = None,
    ) -> Transcript:
        """Return once the model has answered, or raise `LoopStopped`.

        `scope` names one caller's one task, and stays the same when that is retried. `request`
        is a body in the upstream's protocol, or a `Request` in none. With a `conversation` it holds
        only the new messages.

        `on_summary` gets the `Summary` of each request as that ends, even if the run is left or
        cancelled, and so gives no `Transcript`. It may be async in `arun` and `astream`.
        """
        state = self._begin(request, BLOCKING, scope, context, conversation, on_summary)
        deque(self._events(state), maxlen=0)
        return state.transcript

    async def arun(
        self,
        request: LoopRequest,
        *,
        scope: str,
        context: Any = None,
        conversation: Conversation | None = None,
        on_summary: OnSummary | None = None,
    ) -> Transcript:
        """`run` for asyncio and Trio."""
        state = self._begin(request, CONCURRENT, scope, context, conversation, on_summary)
        async for _ in self._async_events(state):
            pass
        return state.transcript

    def stream(
        self,
        request: LoopRequest,
        *,
        scope: str,
        context: Any = None,
        conversation: Conversation | None = None,
        on_summary: OnSummary | None = None,
    ) -> AbstractContextManager[Generator[LoopEvent, None, None]]:
        """`run`, giving the streams' events, each `Outcome` and `Retrying`, and a `Transcript`."""
        return closing(
            self._events(self._begin(request, BLOCKING, scope, context, conversation, on_summary))
        )

    def astream(
        self,
        request: LoopRequest,
        *,
        scope: str,
        context: Any = None,
        conversation: Conversation | None = None,
        on_summary: OnSummary | None = None,
    ) -> AbstractAsyncContextManager[AsyncGenerator[LoopEvent, None]]:
        """`stream` for asyncio and Trio."""
        return aclosing(
            self._async_events(
                self._begin(request, CONCURRENT, scope, context, conversation, on_summary)
            )
        )

    def _begin(
        self,
        request: LoopRequest,
        runtime: Runtime,
        scope: str,
        context: Any,
        conversation: Conversation | None,
        on_summary: OnSummary | None,
    ) -> LoopState:
        """Check a run's arguments and return its state."""
        body, losses = self._written(request)
        check_callable(on_summary)
        if runtime is BLOCKING:
            check_blocking(on_summary)
        wanted = "Client" if runtime is BLOCKING else "AsyncClient"
        kinds = [kind.__name__ for kind in type(self._client).__mro__]
        if self._client is not None and wanted not in kinds:
            raise TypeError(f"this method needs the client to be an httpx.{wanted}, or httpx2's")
        continuation = None
        if conversation is not None:
            if not isinstance(conversation, Conversation):
                raise misused("conversation", "a Conversation(store, key)", conversation)
            check_unchained(self._protocol, body, self._chain)
            continuation = ConversationRun(conversation, self._upstream, body.get("model"))
        if self._chain:
            check_chain(self._protocol, body)
        runner = Runner(self._toolbox._rules, runtime, scope, context)
        transcript = Transcript(self._first_request(body), losses=losses)
        return LoopState(
            self._protocol, self._bounds, self._chain, runner, transcript, continuation, on_summary
        )

    def _written(self, request: LoopRequest) -> tuple[Json, list[Loss]]:
        """Return a request as a body in the upstream's protocol, and what writing it lost."""
        if isinstance(request, Mapping):
            return dict(request), []
        if not isinstance(request, Request):
            raise misused("request", "the body of a request, as a dict, or a Request", request)
        upstream = self._upstream
        request = replace(request, model=upstream.model or request.model, stream=True)
        written = write_request(
            request, self._protocol, profile=upstream.profile, allow=upstream.allow
        )
        named = {"model": request.model} if self._endpoint.ask_in_url else {}
        return written.body | named, list(written.losses)

    def _first_request(self, request: Json) -> Json:
        """Return a body as a request for a stream, with the toolbox's tools beside its own."""
        turns = turns_of(self._protocol)
        first = dict(request)
        if not self._endpoint.ask_in_url:
            first[self._endpoint.stream_field] = True
        for field, value in turns.for_loop(first).items():
            first[field] = value
            if value is None:
                del first[field]
        given = list(first.get(turns.TOOLS_FIELD) or ())
        names = {turns.name_of(definition) for definition in given}
        own = [
            d for d in self._toolbox.definitions(self._protocol) if turns.name_of(d) not in names
        ]
        if own:
            first[turns.TOOLS_FIELD] = given + own
        return first

    def _exchange(self, state: LoopState) -> tuple[Exchange, Screen]:
        """Return the exchange for the transcript's next request, and the caller's view of it."""
        screen = self._new_screen()
        exchange = Exchange(self._routing, self._protocol, time.monotonic(), decoded=True)
        assert isinstance(exchange.answering, EventAnswer)
        exchange.answering.adapt = screen.attach
        body = dict(state.transcript.request)
        if self._endpoint.ask_in_url:
            # A loop's request names its model alike in every protocol, as the vendors' SDKs do.
            exchange.in_url = Ask(body.pop("model", None), stream=True)
        exchange.receive_request(dumps(body), False, time.monotonic())
        return exchange, screen

    def _events(self, state: LoopState) -> Generator[LoopEvent, None, None]:
        given: Any = self._client
        finish(state.begin())
        with nullcontext(given) if given else _own_client(httpx.Client) as client:
            while not state.finished:
                time.sleep(state.delay)
                exchange, screen = self._exchange(state)
                try:
                    with closing(drive(exchange, partial(send, client))) as outputs:
                        for output in outputs:
                            yield from screen.events(output)
                finally:
                    if state.on_summary:
                        report(state.on_summary, final_summary(exchange))
                yield from finish_each(_advance(state, exchange, screen))

    async def _async_events(self, state: LoopState) -> AsyncGenerator[LoopEvent, None]:
        given: Any = self._client
        await state.begin()
        async with nullcontext(given) if given else _own_client(httpx.AsyncClient) as client:
            while not state.finished:
                await anyio.sleep(state.delay)
                exchange, screen = self._exchange(state)
                try:
                    async with aclosing(adrive(exchange, partial(send, client))) as outputs:
                        async for output in outputs:
                            for event in screen.events(output):
                                yield event
                finally:
                    if state.on_summary:
                        await areport(state.on_summary, final_summary(exchange))
                async with aclosing(_advance(state, exchange, screen)) as notices:
                    async for notice in notices:
                        yield notice


def _own_client(kind: Callable[..., Any]) -> Any:
    """Return a client for one run. Loading certificates for each would outlast a short run."""
    return kind(timeout=_TIMEOUT, verify=tls_context(httpx))


def _advance(
    state: LoopState, exchange: Exchange, screen: Screen
) -> AsyncGenerator[LoopEvent, None]:
    """Hand a finished exchange to the loop's state, and return the events that come of it."""
    transcript = state.transcript
    # Only the reply shows a trim, but it is the request that has lost something.
    trims = [loss for loss in exchange.record.reply_losses if loss.code == "prompt_trimmed"]
    # Each turn sends the history again, and with it the earlier turns' losses.
    losses = transcript.losses + exchange.record.request_losses + trims
    transcript.losses = list(dict.fromkeys(losses))
    transcript.attempts += exchange.record.attempts()
    result = exchange.record.result
    assert result is not None
    log_unknown_events(result)
    return state.advance(result, exchange.attempts.has_acted(), screen)
