"""Running the checks against one endpoint or several."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path

from deltawire._base.errors import EndpointError
from deltawire.probe import _conversation_checks as conversation
from deltawire.probe import _ending_checks as endings
from deltawire.probe import _tool_checks as tools
from deltawire.probe._access import make_contact
from deltawire.probe._findings import Concluded, Finding, Report, Verdict, worst
from deltawire.probe._session import MIN_TOKENS, Session
from deltawire.probe._target import Target
from deltawire.probe._wire import connect

MAX_TOKENS = 512
TIMEOUT = 120.0
MAX_SECONDS = 900.0
MAX_REPEAT = 100

_CHECKS: dict[str, Callable[[Session], Finding]] = {
    "text": conversation.text,
    "no-call": tools.no_call,
    "call": tools.call,
    "parallel": tools.parallel,
    "arguments": tools.arguments,
    "strict": tools.strict,
    "structured": conversation.structured,
    "tool-error": tools.tool_error,
    "continuity": conversation.continuity,
    "reasoning": conversation.reasoning,
    "cut": endings.cut,
    "api-error": endings.api_error,
}
# The names of all checks, in the order in which they run.
CHECKS = tuple(_CHECKS)


def probe(
    *targets: Target,
    checks: Iterable[str] = CHECKS,
    repeat: int = 1,
    max_tokens: int = MAX_TOKENS,
    timeout: float = TIMEOUT,
    max_seconds: float = MAX_SECONDS,
    record: str | PathLike[str] | None = None,
    progress: Callable[[Target, str, Finding], object] | None = None,
) -> list[Report]:
    """Run the checks `repeat` times on each target, and return one report for each.

    `timeout` bounds one request and `max_seconds` the whole probe. If any target cannot be used,
    `EndpointError` is raised before the first check. `progress` sees each finding as it is made.

    A weak model is not held against its server. If an answer lacks a fact, the request is sent
    again with that text made longer, and the check fails only if the count of input tokens stays
    the same. Forced calls, strict tools and output schemas are the server's promises, so breaking
    them fails whatever the model. But an obedient model can pass `strict` on a server that
    enforces nothing. On Responses, `continuity` asks the server to store its two turns.
    """
    names = list(dict.fromkeys([checks] if isinstance(checks, str) else checks))
    _validate(targets, names, repeat, max_tokens)
    if not (timeout > 0 and max_seconds > 0):
        raise ValueError("a time limit must be a positive number of seconds")
    folder = None if record is None else Path(record)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        wires = [stack.enter_context(connect(target, folder)) for target in targets]
        sessions = [Session(wire, max_tokens, timeout, max_seconds) for wire in wires]
        for session in sessions:
            make_contact(session)
        findings: list[dict[str, Finding]] = [{} for _ in sessions]
        # Taking the targets in turn shares the time, and any change in load, between them.
        for name in names:
            for session, found in zip(sessions, findings, strict=True):
                found[name] = _repeated(session, name, repeat)
                if progress:
                    progress(session.target, name, found[name])
    return list(map(_report, sessions, findings))


def answers(target: Target, timeout: float = TIMEOUT) -> bool:
    """Return whether a target can be probed at all, which one short request shows."""
    with connect(target, None) as wire:
        try:
            make_contact(Session(wire, MAX_TOKENS, timeout, timeout))
        except EndpointError:
            return False
    return True


def _validate(targets: tuple[Target, ...], names: list[str], repeat: int, max_tokens: int) -> None:
    if not targets or not all(isinstance(target, Target) for target in targets):
        raise TypeError("probe() takes one or more Target objects")
    if unknown := [name for name in names if name not in _CHECKS]:
        raise ValueError(f"unknown check {unknown[0]!r}: the checks are {', '.join(CHECKS)}")
    if not names:
        raise ValueError("no check is selected")
    if not 1 <= repeat <= MAX_REPEAT:
        raise ValueError(f"repeat must be from 1 to {MAX_REPEAT}, not {repeat}")
    if max_tokens < MIN_TOKENS:
        raise ValueError(f"the token limit must be at least {MIN_TOKENS}, not {max_tokens}")


def _repeated(session: Session, name: str, repeat: int) -> Finding:
    """Run a check `repeat` times. Return its worst finding, with all verdicts and requests."""
    session.label, start = name, len(session.requests)
    runs = [_once(session, name) for _ in range(repeat)]
    verdicts = tuple(run.verdict for run in runs)
    return replace(worst(runs), runs=verdicts, requests=tuple(session.requests[start:]))


def _once(session: Session, name: str) -> Finding:
    """Run a check, and return the worst of its finding and the caveats that it met."""
    session.caveats, session.forcing_rejection = [], None
    try:
        finding = _CHECKS[name](session)
    except Concluded as stop:
        finding = stop.finding
    if finding.verdict is Verdict.INCONCLUSIVE and session.forcing_rejection:
        finding = replace(finding, evidence=f"{finding.evidence}; {session.forcing_rejection}")
    return worst([*session.caveats, finding])


def _report(session: Session, findings: dict[str, Finding]) -> Report:
    target, losses = session.target, tuple(sorted(session.losses))
    requests = tuple(session.requests)
    return Report(target.endpoint, target.protocol, target.model, findings, requests, losses)
