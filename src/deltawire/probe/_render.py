"""Reports side by side, for a terminal or as Markdown."""

import re
from collections.abc import Iterator, Sequence
from textwrap import fill

from deltawire.probe._findings import Finding, Report, Verdict

WIDTH = 100


def as_table(reports: Sequence[Report]) -> str:
    """The verdicts and figures in columns, then the evidence for each verdict."""
    lines = [f"{name}: {where}" for name, where in _legend(reports)] + [""]
    verdicts, figures = _verdict_rows(reports), _figure_rows(reports)
    widths = [max(map(len, column)) for column in zip(*verdicts, *figures, strict=True)]
    for rows in (verdicts, figures):
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] + [""]
    lines += [f"{heading}: {names}" for heading, names in _lists(reports)]
    for heading, finding in _details(reports):
        lines += [heading] if lines[-1] == "" else ["", heading]
        notes = (("seen", finding.evidence), ("cause", finding.cause), ("fix", finding.fix))
        lines += [
            fill(note, WIDTH, initial_indent=f"  {label:<7}", subsequent_indent=" " * 9)
            for label, note in notes
            if note
        ]
    return "\n".join(lines) + "\n"


def as_markdown(reports: Sequence[Report]) -> str:
    """The reports side by side, as Markdown."""
    lines = [f"- {name}: {_code(where)}" for name, where in _legend(reports)] + [""]
    header, *rows = _verdict_rows(reports) + _figure_rows(reports)
    lines += [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)] + [""]
    lines += [f"- {heading}: {_code(names)}" for heading, names in _lists(reports)]
    for heading, finding in _details(reports):
        lines.append(f"- **{heading}**: {_code(finding.evidence)}")
        notes = (("Cause", finding.cause), ("Fix", finding.fix))
        lines += [f"  - {label}: {note}" for label, note in notes if note]
    return "\n".join(lines) + "\n"


def _code(text: str) -> str:
    """A code span, in which the endpoint's words cannot become links, images or HTML."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _names(reports: Sequence[Report]) -> list[str]:
    protocols = [report.protocol for report in reports]
    if len(set(protocols)) == len(protocols):
        return protocols
    return [f"{name} {protocols[: at + 1].count(name)}" for at, name in enumerate(protocols)]


def _legend(reports: Sequence[Report]) -> Iterator[tuple[str, str]]:
    for name, report in zip(_names(reports), reports, strict=True):
        yield name, f"{report.model} at {report.endpoint}"


def _checks(reports: Sequence[Report]) -> list[str]:
    return list(dict.fromkeys(check for report in reports for check in report.findings))


def _verdict_rows(reports: Sequence[Report]) -> list[list[str]]:
    return [["check", *_names(reports)]] + [
        [check, *(_verdict(report.findings.get(check)) for report in reports)]
        for check in _checks(reports)
    ]


def _verdict(finding: Finding | None) -> str:
    if finding is None:
        return "-"
    word = "FAIL" if finding.verdict is Verdict.FAIL else finding.verdict.value
    agreeing, runs = finding.runs.count(finding.verdict), len(finding.runs)
    return word if agreeing == runs else f"{word} {agreeing}/{runs}"


def _figure_rows(reports: Sequence[Report]) -> list[list[str]]:
    columns = [_figures(report) for report in reports]
    return [[label, *(column[label] for column in columns)] for label in columns[0]]


def _figures(report: Report) -> dict[str, str]:
    first, total = (
        " / ".join(f"{seconds * 1000:.0f}" for seconds in ranks.values()) if ranks else "-"
        for ranks in report.timings.values()
    )
    sent, received, read, written = ("-" if n is None else n for n in report.usage.values())
    states = [report.states.get(state, 0) for state in ("completed", "failed", "disconnected")]
    return {
        "first delta, p50 / p95 ms": first,
        "total, p50 / p95 ms": total,
        "tokens in / out": f"{sent} / {received}",
        "cache read / written": f"{read} / {written}",
        "completed / failed / disconnected": " / ".join(map(str, states)),
    }


def _lists(reports: Sequence[Report]) -> Iterator[tuple[str, str]]:
    for name, report in zip(_names(reports), reports, strict=True):
        for heading, entries in (("quirks", report.quirks), ("reported losses", report.losses)):
            if entries:
                yield f"{heading} ({name})", ", ".join(entries)


def _details(reports: Sequence[Report]) -> Iterator[tuple[str, Finding]]:
    """Each finding under a heading. Columns that found the same thing share one."""
    for check in _checks(reports):
        groups: dict[Finding, list[str]] = {}
        for name, report in zip(_names(reports), reports, strict=True):
            if finding := report.findings.get(check):
                evidence = finding.evidence + _request_ids(finding)
                said = Finding(finding.verdict, evidence, finding.cause, finding.fix)
                groups.setdefault(said, []).append(name)
        for said, names in groups.items():
            where = f" ({', '.join(names)})" if len(reports) > 1 else ""
            yield f"{check}{where}: {_verdict(said)}", said


def _request_ids(finding: Finding) -> str:
    """What the operator needs to look a failure up. The JSON report has every id."""
    ids = [request.request_id for request in finding.requests if request.request_id]
    return f" (requests {', '.join(ids[-4:])})" if ids and finding.verdict is Verdict.FAIL else ""
