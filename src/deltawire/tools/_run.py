"""Running the calls of one turn, so that a replayed call never repeats its side effect.

A turn can arrive twice, because a request was retried or a process restarted, and the provider
gives its calls new ids each time. So a call with side effects is known by a key that is made from
what stays the same: the scope, the tool, the arguments, and how many identical calls came before
it. A tool's own key function can stand in for those. Each such call takes these steps:

    check      the arguments against the tool's schema
    authorise  through the toolbox's hook
    claim      the key in the ledger; if it is taken, return the first call's result
    call       the tool
    record     the result, or that the call is in doubt

The claim is written before the tool runs, so a crash leaves doubt and never a second effect. Such
calls run one at a time in the model's order, and none runs after one that is unsettled. Read-only
calls skip the ledger, run side by side with their neighbours, and may be retried.

The logic is written once, as coroutines. `_runtime.py` runs them with or without an event loop.
"""

import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from deltawire._base.enums import ProtocolName
from deltawire._base.errors import ToolError
from deltawire._core import ToolCall, dumps, rounded_loads
from deltawire._http.blocking import finish
from deltawire.stores import StoreError
from deltawire.tools._ledger import Entry, Execution, Ledger, Status, idempotency_key
from deltawire.tools._outcome import Failure, Outcome
from deltawire.tools._runtime import BLOCKING, Overdue, Runtime
from deltawire.tools._tool import RegisteredTool
from deltawire.tools._turns import failed, logger, showable
from deltawire.tools._values import encode

OnOutcome = Callable[[Outcome], None]
Identity = tuple[str, str]  # a tool's name and a digest, which identical calls share

RETRY_SECONDS = 0.1
RECORD_ATTEMPTS = 3
FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.002, 0.1
MAX_OVERDUE_THREADS = 32

_EDITED = "call.arguments was changed, but a tool gets only the arguments that the model wrote"
# After these a later effect could overtake the earlier one, so it does not run.
_UNSETTLED = (Failure.IN_DOUBT, Failure.STORE_UNAVAILABLE)


@dataclass(frozen=True, slots=True)
class Rules:
    """A toolbox's tools and settings, which all of its runners share."""

    tools: dict[str, RegisteredTool]
    ledger: Ledger | None
    authorize: Callable[[ToolCall, Any], Any] | None
    redact: Callable[[ToolCall, Any], Any] | None
    max_calls: int
    max_concurrency: int
    max_argument_bytes: int
    wait: float


@dataclass(slots=True)
class _TurnState:
    protocol: ProtocolName | None
    seen: Counter[Identity] | None = None  # identical calls with side effects so far
    is_halted: bool = False


@dataclass(slots=True)
class Runner:
    """Runs the turns of one scope."""

    rules: Rules
    runtime: Runtime
    scope: str
    context: Any
    # Identical calls that earlier turns concluded. Only those make a repeat a new call: one that
    # follows doubt or an exception keeps its key, and so cannot cause a second effect.
    concluded: dict[Identity, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.scope, str) or not self.scope:
            raise ValueError("scope must be a string that names one caller's one request")

    async def run(self, calls: list[ToolCall], protocol: ProtocolName | None) -> list[Outcome]:
        """Run a turn's calls, and return one outcome for each, in the model's order."""
        turn, outcomes = _TurnState(protocol), []
        for batch in self._batches(calls):
            outcomes += await self._run_batch(batch, turn, _ignore)
        return outcomes + self._surplus(calls)

    async def stream(
        self, calls: list[ToolCall], protocol: ProtocolName
    ) -> AsyncGenerator[Outcome, None]:
        """Run a turn's calls, and yield each outcome as soon as it exists."""
        turn = _TurnState(protocol)
        for batch in self._batches(calls):
            if len(batch) == 1:
                yield (await self._run_batch(batch, turn, _ignore))[0]
                continue
            async with aclosing(self.runtime.watch(partial(self._run_batch, batch, turn))) as ends:
                async for outcome in ends:
                    yield outcome
        for outcome in self._surplus(calls):
            yield outcome

    def has_effect(self, call: ToolCall) -> bool:
        """Return whether a call names a tool that has side effects."""
        return (tool := self._tool(call)) is not None and not tool.read_only

    def _batches(self, calls: list[ToolCall]) -> list[list[ToolCall]]:
        """Group calls to run together: neighbouring reads share a batch, and others are alone."""
        batches: list[list[ToolCall]] = []
        is_open = False
        for call in calls[: self.rules.max_calls]:
            shares = not self.has_effect(call) and self.rules.max_concurrency > 1
            if shares and is_open:
                batches[-1].append(call)
            else:
                batches.append([call])
            is_open = shares
        return batches

    def _surplus(self, calls: list[ToolCall]) -> list[Outcome]:
        """Return a failure for each call past `max_calls`, since every call needs an answer."""
        limit = self.rules.max_calls
        return [
            failed(call, Failure.TOO_MANY_CALLS, f"Not run: a turn may make at most {limit} calls.")
            for call in calls[limit:]
        ]

    async def _run_batch(
        self, batch: list[ToolCall], turn: _TurnState, report: OnOutcome
    ) -> list[Outcome]:
        if len(batch) > 1:
            return await self._read_all(batch, turn, report)
        tool = self._tool(call := batch[0])
        if tool is None or tool.read_only:
            outcome = await self._read(call)
        elif turn.is_halted:
            outcome = failed(call, Failure.SKIPPED)
        else:
            turn.seen = turn.seen or Counter(self.concluded)
            outcome = await self._write(tool, call, turn.protocol, turn.seen)
            turn.is_halted = outcome.error in _UNSETTLED
        return [showable(outcome, turn.protocol)]

    def _tool(self, call: ToolCall) -> RegisteredTool | None:
        return self.rules.tools.get(call.name) if call.namespace in (None, "functions") else None

    def _check(self, tool: RegisteredTool, call: ToolCall) -> Outcome | None:
        """Return the failure for arguments that are too large or invalid, or None for good ones."""
        raw, limit = call.raw_arguments, self.rules.max_argument_bytes
        if len(raw) * 4 > limit and len(raw.encode(errors="replace")) > limit:
            message = f"The arguments may take at most {limit} bytes."
            return failed(call, Failure.ARGUMENTS_TOO_LARGE, message)
        try:
            problems = ["$: must be a JSON object"] if call.free_form else tool.problems(raw)
        except Exception as error:  # from a validator of one of the tool's types
            return failed(call, Failure.INVALID_ARGUMENTS, "$: could not be checked", error)
        return failed(call, Failure.INVALID_ARGUMENTS, "; ".join(problems)) if problems else None

    async def _authorize(self, call: ToolCall) -> Outcome | None:
        """Return the failure for a call that is denied, or None if it may run."""
        # Whoever edits the arguments, before the hook or in it, has approved some other call.
        try:
            _check_unedited(call)
            if (hook := self.rules.authorize) is None:
                return None
            shown = _copy(call)
            # Only True permits: a hook that returns a reason or forgets to return has denied it.
            if await self._ask(hook, shown, self.context) is True:
                _check_unedited(shown)
                return None
        except Exception as error:
            return failed(call, Failure.DENIED, exception=error)
        return failed(call, Failure.DENIED)

    async def _ask(self, hook: Callable[..., Any], *arguments: object) -> Any:
        return await self.runtime.call(partial(hook, *arguments), None, iscoroutinefunction(hook))

    async def _read_all(
        self, calls: list[ToolCall], turn: _TurnState, report: OnOutcome
    ) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        positions = iter(list(range(len(calls))))

        async def worker() -> None:
            for position in positions:
                outcomes[position] = showable(await self._read(calls[position]), turn.protocol)
                report(outcomes[position])

        await self.runtime.in_parallel(worker, min(len(calls), self.rules.max_concurrency))
        return [outcomes[position] for position in range(len(calls))]

    async def _read(self, call: ToolCall) -> Outcome:
        """Run a read-only call, and retry it after an exception as often as its tool allows."""
        tool = self._tool(call)
        if tool is None:
            return failed(call, Failure.UNKNOWN_TOOL)
        if not_run := self._check(tool, call) or await self._authorize(call) or _stuck(tool, call):
            return not_run
        outcome = await self._invoke(tool, call, None)
        for attempt in range(tool.retries):
            if outcome.error is not Failure.EXCEPTION:
                break
            await self.runtime.sleep(RETRY_SECONDS * (attempt + 1))
            outcome = await self._invoke(tool, call, None)
        return outcome

    async def _write(
        self,
        tool: RegisteredTool,
        call: ToolCall,
        protocol: str | None,
        seen: Counter[Identity],
    ) -> Outcome:
        """Run a call that has side effects, or replay the result that its key already has."""
        if not_run := self._check(tool, call):
            return not_run
        denial = await self._authorize(call)
        ledger = self.rules.ledger
        assert ledger is not None
        try:
            key, digest, identities = await self._identify(ledger, tool, call, seen, not denial)
            if denial:
                return _with_history(denial, await self.runtime.use_store(ledger.get, key), digest)
        except StoreError as error:
            if denial:
                denial.message = f"{denial.message} Whether it ran earlier could not be checked."
            return denial or failed(call, Failure.STORE_UNAVAILABLE, exception=error)
        except Exception as error:  # from the key function, or a validator
            return denial or failed(call, Failure.EXCEPTION, exception=error)
        now = time.time()
        deadline = None if tool.timeout is None else now + tool.timeout
        entry = Entry(key, self.scope, protocol, call.id, tool.name, digest, now, deadline)
        # A caller that gives up usually retries, and should then find a result instead of doubt.
        outcome = await self.runtime.shield(partial(self._once, ledger, tool, call, entry))
        if isinstance(outcome, Entry):
            outcome = await self._replay(ledger, call, entry, outcome)
            if tool.key is not None:
                with suppress(StoreError):
                    await self.runtime.use_store(ledger._keep, key)
        outcome.key = key
        if outcome.error in (None, Failure.TOOL_ERROR):
            for identity in identities:
                self.concluded[identity] = self.concluded.get(identity, 0) + 1
        return outcome

    async def _identify(
        self,
        ledger: Ledger,
        tool: RegisteredTool,
        call: ToolCall,
        seen: Counter[Identity],
        is_allowed: bool,
    ) -> tuple[str, str, list[Identity]]:
        """Count a call in `seen`. Return its key, its digest and the identities it counts under.

        Version 0.2.0 made keys from the arguments' spelling, and not from their values. If the
        ledger has such an entry for this call, its key is used, so that an upgrade does not run the
        call again.
        """
        digest, spelling, unsteady = tool.fingerprint(call.raw_arguments)
        business_key, use_store = self._business_key(tool, call), self.runtime.use_store
        if unsteady is not None:
            name = idempotency_key(business_key or self.scope, tool.name, unsteady)
            digest = await use_store(ledger._pinned, name, digest, is_allowed)
        by_values, by_spelling = (tool.name, digest), (tool.name, f"spelled {spelling}")
        place, old_place = seen[by_values], seen[by_spelling]
        seen[by_values], seen[by_spelling] = place + 1, old_place + 1
        key = business_key or idempotency_key(self.scope, tool.name, digest, place)
        if (digest, place) != (spelling, old_place):
            old_key = business_key or idempotency_key(self.scope, tool.name, spelling, old_place)
            if await use_store(ledger._has_spelling, old_key, spelling):
                key, digest = old_key, spelling
        return key, digest, [by_values, by_spelling]

    def _business_key(self, tool: RegisteredTool, call: ToolCall) -> str | None:
        """The ledger's key for a tool that has a key function."""
        if tool.key is None:
            return None
        business_key = tool.key(rounded_loads(call.raw_arguments), self.context)
        if type(business_key) not in (str, int) or business_key == "":
            raise TypeError(f"the key function of {tool.name} must return a string or an integer")
        return idempotency_key(tool.name, str(business_key))

    async def _once(
        self, ledger: Ledger, tool: RegisteredTool, call: ToolCall, entry: Entry
    ) -> Outcome | Entry:
        """Claim, call and record, or return the entry of whoever claimed first."""
        use_store = self.runtime.use_store
        try:
            if not_run := _stuck(tool, call):
                # A replay needs no thread, so it still gets its result.
                return await use_store(ledger.get, entry.key) or not_run
            claim = await use_store(ledger._claim, entry)
        except StoreError as error:
            return failed(call, Failure.STORE_UNAVAILABLE, exception=error)
        if isinstance(claim, Entry):
            return claim
        execution = Execution(entry.token)
        try:
            outcome = await self._settle(ledger, tool, call, claim, entry, execution)
            if entry.status is Status.IN_DOUBT:
                await use_store(execution.on_return, partial(self._keep_late, ledger, call, entry))
            return outcome
        finally:
            execution.leave()

    async def _settle(
        self,
        ledger: Ledger,
        tool: RegisteredTool,
        call: ToolCall,
        claim: bytes,
        entry: Entry,
        execution: Execution,
    ) -> Outcome:
        """Call the tool under a claim that we hold, and record how that ended."""
        try:
            outcome = await self._invoke(tool, call, entry.key, execution)
        except BaseException:
            entry.status = Status.IN_DOUBT
            with suppress(StoreError):
                await self.runtime.use_store(ledger._record, claim, entry)
            raise
        if outcome.error is Failure.TIMEOUT:
            entry.status, outcome = Status.IN_DOUBT, failed(call, Failure.IN_DOUBT)
        elif outcome._json is not None:
            entry.status, entry.result = Status.SUCCEEDED, outcome._json.decode()
        else:
            if outcome.error is Failure.EXCEPTION:
                outcome.message = "The tool failed, perhaps after taking effect. Do not repeat it."
            entry.status, entry.error, entry.message = Status.FAILED, outcome.error, outcome.message
        return await self._record(ledger, claim, entry, outcome)

    def _keep_late(self, ledger: Ledger, call: ToolCall, entry: Entry, value: object) -> None:
        """Store what a tool returned after its timeout, for whoever resolves the doubt."""
        outcome = finish(replace(self, runtime=BLOCKING)._present(call, value))
        if outcome._json is not None:
            try:
                ledger._record_late(entry, outcome._json)
            except StoreError as error:
                logger.warning(
                    "the late value of a call of %s was not stored: %s", call.name, error
                )

    async def _record(
        self, ledger: Ledger, claim: bytes, entry: Entry, outcome: Outcome
    ) -> Outcome:
        """Store how a call ended. Return its outcome, or doubt if the store keeps failing."""
        for attempt in range(RECORD_ATTEMPTS):
            if attempt:
                await self.runtime.sleep(RETRY_SECONDS * attempt)
            try:
                await self.runtime.use_store(ledger._record, claim, entry)
            except StoreError as error:
                failure = error
            else:
                return outcome
        unrecorded = failed(outcome.call, Failure.IN_DOUBT, exception=failure)
        unrecorded.value = outcome.value
        return unrecorded

    async def _replay(self, ledger: Ledger, call: ToolCall, wanted: Entry, entry: Entry) -> Outcome:
        """Return the outcome of an earlier `entry`, after waiting for it if it is still running."""
        if entry.digest != wanted.digest:
            return failed(call, Failure.KEY_CONFLICT)
        give_up = time.monotonic() + self.rules.wait
        pause = FIRST_POLL_SECONDS
        while entry.may_be_running and (left := give_up - time.monotonic()) > 0:
            await self.runtime.sleep(min(pause, left))
            pause = min(pause * 2, LAST_POLL_SECONDS)
            with suppress(StoreError):
                latest = await self.runtime.use_store(ledger.get, entry.key)
                if latest is None or latest.token != entry.token:
                    break
                entry = latest
        if not entry.settled:
            return failed(call, Failure.IN_DOUBT)
        stored = None if entry.result is None else entry.result.encode()
        return Outcome(call, entry.value, entry.error, entry.message, replayed=True, _json=stored)

    async def _invoke(
        self,
        tool: RegisteredTool,
        call: ToolCall,
        key: str | None,
        execution: Execution | None = None,
    ) -> Outcome:
        """Call the tool's function once, and turn its value, error or timeout into an outcome."""
        try:
            arguments = tool.arguments(call.raw_arguments)
            for name in tool.supplied:
                arguments[name] = self.context if name == "context" else key
            function = partial(tool.function, **arguments)
            if execution is not None:
                function = partial(execution.call, function)
            value = await self.runtime.call(function, tool.timeout, tool.is_async)
        except Overdue as overdue:
            if overdue.job is not None:
                tool.overdue.append(overdue.job)
            return failed(call, Failure.TIMEOUT)
        except ToolError as error:
            return failed(call, Failure.TOOL_ERROR, exception=error)
        except (Exception, SystemExit) as error:
            return failed(call, Failure.EXCEPTION, exception=error)
        return await self._present(call, value)

    async def _present(self, call: ToolCall, value: object) -> Outcome:
        """Return the outcome for a value: redacted and encoded, or withheld if that fails."""
        try:
            if self.rules.redact is not None:
                value = await self._ask(self.rules.redact, _copy(call), value)
            return Outcome(call, value, _json=encode(value))
        except Exception as error:
            return failed(call, Failure.RESULT_WITHHELD, exception=error)


def _with_history(denial: Outcome, entry: Entry | None, digest: str) -> Outcome:
    """Return a denial, and note in it if the call ran before.

    Without that note the model would report that nothing happened.
    """
    if entry is None or entry.digest != digest:
        return denial
    # The stored value and message are not shown: this caller may not see them.
    if entry.status is Status.SUCCEEDED:
        history = "But it has already run, and took effect."
    elif entry.status is Status.FAILED:
        history = "But it has already run, and may have taken effect."
    else:
        history = "But it has already been started, and may have taken effect."
        denial.error = Failure.IN_DOUBT
    denial.message = f"{denial.message} {history} Do not repeat it."
    denial.key, denial.replayed = entry.key, True
    return denial


def _copy(call: ToolCall) -> ToolCall:
    """The call with arguments of its own, parsed from the same text as the tool's."""
    written = call.raw_arguments
    return call.replace(arguments=rounded_loads(written), raw_arguments=written)


def _check_unedited(call: ToolCall) -> None:
    """Raise ValueError if `call.arguments` is no longer what the model wrote."""
    written = rounded_loads(call.raw_arguments)
    # A call that was built by hand may hold what JSON turns into another type, such as a tuple.
    if call.arguments != written and rounded_loads(dumps(call.arguments)) != written:
        raise ValueError(_EDITED)


def _stuck(tool: RegisteredTool, call: ToolCall) -> Outcome | None:
    """Return a failure if too many of a tool's threads are overdue, or else None.

    A thread cannot be stopped, so a tool that hangs must not be given ever more of them.
    """
    if tool.overdue:
        tool.overdue = [job for job in tool.overdue if job.running]
    return failed(call, Failure.BUSY) if len(tool.overdue) >= MAX_OVERDUE_THREADS else None


def _ignore(outcome: Outcome) -> None:
    pass
