"""What a tool loop does after each response. It sends nothing, so both drivers share it.

A response leads to one of three things:

- Its calls run and their results make the next request, if the model finished its turn and no call
  was lost. With no calls, that is the end, unless the model only paused.
- The same request is sent again, if the response failed, was cut or lost a call. None of its calls
  has run, so that repeats nothing, unless the server ran a hosted tool or stored the turn.
- The loop stops with `LoopStopped`, which says why and holds the transcript.
"""

import random
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from deltawire._base.enums import Json, PartKind, ProtocolName, State, StopReason
from deltawire._base.errors import LoopStopped
from deltawire._base.json_form import as_dict
from deltawire._core import Part, ToolCall
from deltawire._http.tracker import OnSummary
from deltawire._model.result import Result
from deltawire.tools._conversation import ConversationRun
from deltawire.tools._outcome import Failure, Halt, Outcome, Transcript
from deltawire.tools._run import Runner
from deltawire.tools._screen import Screen
from deltawire.tools._turns import RUNNABLE_STOPS, failed, has_lost_call, next_request, turns_of

FIRST_DELAY_SECONDS, LAST_DELAY_SECONDS = 0.5, 8.0

_INTERRUPTED = "The run was interrupted before this call had a result."


@dataclass(slots=True)
class Retrying:
    """The response so far is void, and its request is sent again after `delay` seconds."""

    result: Result
    delay: float

    def as_dict(self) -> dict[str, Any]:
        """The notice as plain JSON values, with "Retrying" under "type"."""
        return as_dict(self)


@dataclass(frozen=True, slots=True)
class Bounds:
    """The limits that a `ToolLoop` was given for each of its runs."""

    max_turns: int
    max_retries: int
    max_retry_wait: float


@dataclass(slots=True)
class LoopState:
    """One run of a loop. Until `finished`, a driver waits for `delay` and sends the request."""

    protocol: ProtocolName
    bounds: Bounds
    chain: bool
    runner: Runner
    transcript: Transcript
    continuation: ConversationRun | None
    on_summary: OnSummary | None
    finished: bool = False
    delay: float = 0.0
    turns: int = 0
    retries: int = 0

    async def begin(self) -> None:
        """Put the conversation's history, if there is one, into the first request."""
        if self.continuation:
            transcript, use_store = self.transcript, self.runner.runtime.use_store
            transcript.request, losses = await use_store(
                self.continuation.load, transcript.request, self.runner.scope
            )
            transcript.losses += losses
            if self.continuation.has_called:
                self._unforce(transcript.request)

    async def advance(
        self, result: Result, has_acted: bool, screen: Screen
    ) -> AsyncGenerator[Outcome | Retrying | Transcript, None]:
        """Act on a response, and yield the events for the caller.

        `has_acted` is the exchange's verdict that a hosted tool may have run for this request.
        The next request is made of the result and the outcomes themselves. The caller, and the
        transcript's lists, get what `screen` shows of them.
        """
        transcript, calls = self.transcript, result.tool_calls
        transcript.results.append(screen.result(result))
        if retrying := self._judge(result, has_acted):
            yield retrying
            return
        self.turns += 1
        self.retries, self.delay = 0, 0.0
        self.finished = not calls and result.stop_reason is not StopReason.PAUSE
        if not self.finished and self.turns == self.bounds.max_turns:
            raise self._stopped(Halt.MAX_TURNS, f"the model was not done after {self.turns} turns")
        sent, saves_turn = transcript.request, False
        if self.continuation and (saves_turn := any(map(self.runner.has_effect, calls))):
            # The run may be left, or its process may die, while an effect is under way.
            await self._save(next_request(sent, result, map(self._interrupted, calls)), sent)
        by_call: dict[int, Outcome] = {}
        shown: dict[int, Outcome] = {}
        async with aclosing(self.runner.stream(calls, self.protocol)) as running:
            async for outcome in running:
                by_call[id(outcome.call)] = outcome
                shown[id(outcome.call)] = screen.outcome(outcome)
                yield shown[id(outcome.call)]
        outcomes = [by_call[id(call)] for call in calls]
        transcript.outcomes += [shown[id(call)] for call in calls]
        transcript.request = request = next_request(sent, result, outcomes, chain=self.chain)
        if calls or _native_parts(result):
            self._unforce(request)
        if saves_turn:
            await self._save(request, request)
        if self.finished:
            await self._save(request, sent)
            yield transcript

    async def _save(self, request: Json, resumed: Json) -> None:
        """Keep a request's history in the conversation, if there is one."""
        if self.continuation:
            has_called = bool(self.transcript.outcomes)
            await self.runner.runtime.use_store(
                self.continuation.save, request, resumed, has_called
            )

    def _interrupted(self, call: ToolCall) -> Outcome:
        """Return what a later message is to learn of a call, should its turn never be finished."""
        if self.runner.has_effect(call):
            return failed(call, Failure.IN_DOUBT)
        return failed(call, Failure.SKIPPED, _INTERRUPTED)

    def _unforce(self, request: Json) -> None:
        """Let the model answer in words, since a choice that forces a call would do so for ever."""
        turns = turns_of(self.protocol)
        if request.get(turns.CHOICE_FIELD):
            request[turns.CHOICE_FIELD] = turns.unforced(request[turns.CHOICE_FIELD])

    def _judge(self, result: Result, has_acted: bool) -> Retrying | None:
        """Return None for a response to act on, or else the retry. Raises `LoopStopped` to end."""
        if result.state is not State.COMPLETED:
            return self._retry(result, has_acted, Halt.UPSTREAM, str(result.error))
        if result.stop_reason not in RUNNABLE_STOPS:
            raise self._stopped(Halt.INCOMPLETE, f"the stop reason is {result.stop_reason}")
        promises_calls = result.stop_reason is StopReason.TOOL_CALLS
        if has_lost_call(result) or (promises_calls and not result.tool_calls):
            # The calls that did arrive may depend on the lost one, so none of them runs.
            return self._retry(
                result, has_acted, Halt.DROPPED_CALLS, "a tool call was cut or invalid"
            )
        if items := turns_of(self.protocol).client_items(_native_parts(result)):
            detail = f"it cannot act on an item of type {items[0]!r}"
            raise LoopStopped(Halt.CLIENT_ITEM, detail, self.transcript, result)
        if self._lacks_forced_call(result):
            raise self._stopped(
                Halt.FORCED_CALL_MISSING, "the call that tool_choice forces did not come"
            )
        return None

    def _lacks_forced_call(self, result: Result) -> bool:
        """Return whether the request forced a call that the response does not hold."""
        turns = turns_of(self.protocol)
        choice = self.transcript.request.get(turns.CHOICE_FIELD)
        if not choice or turns.unforced(choice) == choice or result.stop_reason is StopReason.PAUSE:
            return False
        name = turns.name_of(choice) if isinstance(choice, dict) else None
        # A native part may be the call of a hosted tool that was forced.
        came = any(name in (None, call.name) for call in result.tool_calls)
        return not (came or _native_parts(result))

    def _retry(self, result: Result, has_acted: bool, reason: Halt, detail: str) -> Retrying:
        """Return the notice of a retry, and set its delay. Raises `LoopStopped` if none may be."""
        error, turns = result.error, turns_of(self.protocol)
        if self.retries == self.bounds.max_retries or (error and not error.retryable):
            raise self._stopped(reason, detail)
        if has_acted:
            raise self._stopped(reason, f"{detail}, and a retry could repeat a hosted call")
        if error is None and self.transcript.request.get(turns.STORED_HISTORY_FIELD):
            raise self._stopped(reason, f"{detail}, and the conversation has stored that turn")
        if error is None:
            self.delay = 0.0
        elif error.retry_after is None:
            backoff = min(FIRST_DELAY_SECONDS * 2 ** min(self.retries, 8), LAST_DELAY_SECONDS)
            self.delay = min(backoff * random.uniform(0.75, 1), self.bounds.max_retry_wait)
        elif error.retry_after <= self.bounds.max_retry_wait:
            self.delay = error.retry_after
        else:
            raise self._stopped(reason, f"{detail}, with a retry only in {error.retry_after:g} s")
        self.retries += 1
        return Retrying(self.transcript.result, self.delay)

    def _stopped(self, reason: Halt, detail: str) -> LoopStopped:
        return LoopStopped(reason, detail, self.transcript)


def _native_parts(result: Result) -> list[Part]:
    return [part for part in result.parts if part.kind is PartKind.NATIVE]
