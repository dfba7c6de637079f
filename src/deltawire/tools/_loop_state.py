"""What a tool loop does after each response. It sends nothing, so both drivers share it."""

import random
from dataclasses import dataclass

from deltawire._model.enums import PartKind, ProtocolName, State, StopReason
from deltawire._model.errors import LoopStopped
from deltawire._model.outcome import Halt, Outcome, Transcript
from deltawire._model.result import Result
from deltawire.tools._run import Runner
from deltawire.tools._turns import RUNNABLE_STOPS, next_request, turns_of

FIRST_DELAY_SECONDS, LAST_DELAY_SECONDS = 0.5, 8.0


@dataclass(slots=True)
class Retrying:
    """The response so far is void, and its request is sent again after `delay` seconds."""

    result: Result
    delay: float


@dataclass(frozen=True, slots=True)
class Bounds:
    max_turns: int
    max_retries: int
    max_retry_wait: float


@dataclass(slots=True)
class LoopState:
    protocol: ProtocolName
    bounds: Bounds
    chain: bool
    runner: Runner
    transcript: Transcript
    finished: bool = False
    delay: float = 0.0
    turns: int = 0
    retries: int = 0

    async def advance(self, result: Result) -> list[Outcome | Retrying | Transcript]:
        """Act on a response, and return the events for the caller."""
        transcript, turns = self.transcript, turns_of(self.protocol)
        transcript.results.append(result)
        if result.state is not State.COMPLETED:
            return [self._retry(result, Halt.UPSTREAM, str(result.error))]
        if result.stop_reason not in RUNNABLE_STOPS:
            raise self._stopped(Halt.INCOMPLETE, f"the stop reason is {result.stop_reason}")
        calls = result.tool_calls
        if result.dropped_calls or (result.stop_reason is StopReason.TOOL_CALLS and not calls):
            # The calls that did arrive may depend on the lost one, so none of them runs.
            return [self._retry(result, Halt.DROPPED_CALLS, "a tool call was cut or invalid")]
        if items := turns.client_items([p for p in result.parts if p.kind is PartKind.NATIVE]):
            raise self._stopped(Halt.CLIENT_ITEM, f"it cannot act on an item of type {items[0]!r}")
        self.turns += 1
        self.retries, self.delay = 0, 0.0
        self.finished = not calls and result.stop_reason is not StopReason.PAUSE
        if not self.finished and self.turns == self.bounds.max_turns:
            raise self._stopped(Halt.MAX_TURNS, f"the model was not done after {self.turns} turns")
        outcomes = await self.runner.run(calls, self.protocol)
        transcript.outcomes += outcomes
        request = next_request(transcript.request, result, outcomes, chain=self.chain)
        if calls and request.get("tool_choice"):
            # A choice that forces a call would force it again on every turn.
            request["tool_choice"] = turns.unforced(request["tool_choice"])
        transcript.request = request
        return [transcript] if self.finished else [*outcomes]

    def _retry(self, result: Result, reason: Halt, detail: str) -> Retrying:
        error, turns = result.error, turns_of(self.protocol)
        if self.retries == self.bounds.max_retries or (error and not error.retryable):
            raise self._stopped(reason, detail)
        if any(part.raw_kind in turns.REMOTE_CALLS for part in result.parts):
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
        return Retrying(result, self.delay)

    def _stopped(self, reason: Halt, detail: str) -> LoopStopped:
        return LoopStopped(reason, detail, self.transcript)
