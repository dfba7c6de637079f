"""Verdicts, and the report that gathers them for one endpoint."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import ceil
from typing import Any

from deltawire._base.enums import State
from deltawire._base.reprs import short_repr
from deltawire._exchange.summary import Summary

_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


class Verdict(StrEnum):
    """A check's result. The members go from best to worst, and of several runs the worst counts."""

    PASS = "pass"  # The check ran, and the behaviour was seen.
    # The model's choice, a token limit, a rate limit or the deadline kept the check from deciding.
    INCONCLUSIVE = "inconclusive"
    # An optional feature is openly refused, or the model shows no reasoning.
    UNSUPPORTED = "unsupported"
    DEGRADED = "degraded"  # An agent can work, with the workaround given.
    # The endpoint breaks the protocol, ignores what it accepted, or refuses a basic request.
    FAIL = "fail"


@short_repr("requests")
@dataclass(frozen=True, slots=True)
class Finding:
    """One check's verdict. `runs` has that of each repeat, and `requests` all that was sent."""

    verdict: Verdict
    evidence: str
    cause: str | None = None
    fix: str | None = None
    runs: tuple[Verdict, ...] = ()
    requests: tuple[Summary, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """Return the finding and its requests as plain JSON values."""
        return {
            "verdict": self.verdict,
            "evidence": self.evidence,
            "cause": self.cause,
            "fix": self.fix,
            "runs": list(self.runs),
            "timings": _timings(self.requests),
            "requests": [request.as_dict() for request in self.requests],
        }


class Concluded(Exception):
    """Ends a check early, with its finding."""

    def __init__(self, verdict: Verdict, evidence: str, cause: str, fix: str) -> None:
        self.finding = Finding(verdict, evidence, cause, fix)


def worst(findings: Iterable[Finding]) -> Finding:
    return max(findings, key=lambda finding: list(Verdict).index(finding.verdict))


@short_repr("findings", "requests")
@dataclass(frozen=True, slots=True)
class Report:
    """The findings by check name. `losses` has the codes that a deltawire gateway reported."""

    endpoint: str
    protocol: str
    model: str
    findings: dict[str, Finding]
    requests: tuple[Summary, ...]
    losses: tuple[str, ...] = ()

    @property
    def answered(self) -> bool:
        """Whether any request completed. If none did, nothing shows that the endpoint works."""
        return any(request.state is State.COMPLETED for request in self.requests)

    @property
    def failed(self) -> bool:
        """Whether a check failed, or no request completed."""
        verdicts = [finding.verdict for finding in self.findings.values()]
        return Verdict.FAIL in verdicts or not self.answered

    @property
    def timings(self) -> dict[str, dict[str, float] | None]:
        """The p50 and p95, in seconds, of `time_to_first_delta` and `duration`."""
        return _timings(self.requests)

    @property
    def usage(self) -> dict[str, int | None]:
        """Token counts over all requests. One that the endpoint never gave is None."""
        totals = {}
        for name in _COUNTS:
            counts = [getattr(request.usage, name) for request in self.requests]
            known = [count for count in counts if count is not None]
            totals[name] = sum(known) if known else None
        return totals

    @property
    def states(self) -> dict[str, int]:
        """How many requests ended in each state."""
        return dict(Counter(request.state.value for request in self.requests))

    @property
    def quirks(self) -> list[str]:
        """The names of all the quirks that the replies showed."""
        return sorted({quirk for request in self.requests for quirk in request.quirks})

    def as_dict(self) -> dict[str, Any]:
        """Return the whole report as plain JSON values."""
        return {
            "endpoint": self.endpoint,
            "protocol": self.protocol,
            "model": self.model,
            "failed": self.failed,
            "checks": {name: finding.as_dict() for name, finding in self.findings.items()},
            "requests": len(self.requests),
            "timings": self.timings,
            "usage": self.usage,
            "states": self.states,
            "quirks": self.quirks,
            "losses": list(self.losses),
        }


def _timings(requests: Sequence[Summary]) -> dict[str, dict[str, float] | None]:
    # A refusal comes back at once, and would flatter the figures.
    completed = [request for request in requests if request.state is State.COMPLETED]
    return {
        name: _percentiles([getattr(request, name) for request in completed])
        for name in ("time_to_first_delta", "duration")
    }


def _percentiles(values: list[float | None]) -> dict[str, float] | None:
    known = sorted(value for value in values if value is not None)
    if not known:
        return None
    return {f"p{rank}": known[ceil(len(known) * rank / 100) - 1] for rank in (50, 95)}
