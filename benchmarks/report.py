"""The table of ratios."""

from dataclasses import dataclass


@dataclass
class Row:
    topic: str
    case: str
    unit: str
    costs: dict  # seconds per unit for each contender; None for an absent peer
    targets: dict


def duration(seconds):
    for scale, name in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if abs(seconds) >= scale:
            return f"{seconds / scale:.3g} {name}"
    return f"{seconds * 1e9:.0f} ns"


def cells(row):
    """One line of the table for each baseline."""
    ours = row.costs["deltawire"]
    own = [row.case, f"{duration(ours)}/{row.unit}"]
    if len(row.costs) == 1:
        yield [*own, "", "", "", ""]
    for name, cost in row.costs.items():
        if name == "deltawire":
            continue
        if cost is None:
            yield [*own, name, "not installed", "", ""]
        else:
            ratio, target = cost / ours, row.targets.get(name)
            verdict = f"{target:.3g}x {'met' if ratio >= target else 'MISSED'}" if target else ""
            yield [*own, name, duration(cost), f"{ratio:.{2 if ratio < 10 else 1}f}x", verdict]
        own = ["", ""]


HEADINGS = ["case", "deltawire", "against", "its time", "ratio", "target"]


def render_text(rows):
    lines = [HEADINGS, *(line for row in rows for line in cells(row))]
    widths = [max(len(line[column]) for line in lines) for column in range(len(HEADINGS))]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def save(rows, folder):
    raise NotImplementedError
