"""What a tool loop does after each response. It sends nothing, so both drivers share it."""

import random
from dataclasses import dataclass, field
from enum import StrEnum

from deltawire._errors import DeltawireError, ErrorInfo
from deltawire._result import Result
from deltawire._vocabulary import PartKind, State, StopReason
from deltawire.protocols._reader import Json
from deltawire.tools._outcome import Outcome
from deltawire.tools._run import Runner
from deltawire.tools._turns import RUNNABLE_STOPS, next_request, turns_of

FIRST_DELAY_SECONDS, LAST_DELAY_SECONDS = 0.5, 8.0


@dataclass(slots=True)
class Transcript:
    """Where a loop stands. `request` holds every whole turn, ready to be extended and sent."""

    request: Json = field(repr=False)
    results: list[Result] = field(default_factory=list, repr=False)
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def result(self) -> Result:
        """The last response. `results` has them all, with those that were retried."""
        return self.results[-1]

    @property
    def text(self) -> str:
        """The text of the last turn, with that of the paused responses that it resumed."""
        texts = [self.result.text]
        for result in reversed(self.results[:-1]):
            if result.state is State.COMPLETED and not result.dropped_calls:
                if result.stop_reason is not StopReason.PAUSE or result.tool_calls:
                    break
                texts.append(result.text)
        return "".join(reversed(texts))


@dataclass(slots=True)
class Retrying:
    """The response so far is void, and its request is sent again after `delay` seconds."""

    result: Result
    delay: float


class Halt(StrEnum):
    UPSTREAM = "upstream"
    INCOMPLETE = "incomplete"
    DROPPED_CALLS = "dropped_calls"
    CLIENT_ITEM = "client_item"
    MAX_TURNS = "max_turns"


class LoopStopped(DeltawireError):
    """The loop ended with no final answer. `transcript` has all that arrived and all that ran."""

    def __init__(self, reason: Halt, detail: str, transcript: Transcript) -> None:
        super().__init__(reason, detail, transcript)
        self.reason = reason
        self.transcript = transcript
        self.result = transcript.result
        self.error: ErrorInfo | None = transcript.result.error

    def __str__(self) -> str:
        return f"the loop stopped with no final answer: {self.args[1]}"


@dataclass(frozen=True, slots=True)
class Bounds:
    max_turns: int
    max_retries: int
    max_retry_wait: float


@dataclass(slots=True)
class Course:
    protocol: str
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
        error, remote_calls = result.error, turns_of(self.protocol).REMOTE_CALLS
        if self.retries == self.bounds.max_retries or (error and not error.retryable):
            raise self._stopped(reason, detail)
        if any(part.raw_kind in remote_calls for part in result.parts):
            raise self._stopped(reason, f"{detail}, and a retry could repeat a hosted call")
        if error is None and self.transcript.request.get("conversation"):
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
