"""The table of ratios, and the chart of the headlines."""

import os
import platform
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

PACKAGES = (
    *("deltawire", "orjson", "httpx-sse", "openai", "anthropic", "llm-rosetta", "elkpi-oxa"),
    *(
        "litellm",
        "nemo-switchyard",
        "tensorzero",
        "aiohttp",
        "uvicorn",
        "jsonschema",
        "jsonschema-rs",
    ),
)
SIZE_UNITS = ("open stream", "conversation")
HEADLINES = (
    ("An agent's turn", "the cheaper Rust gateway", 2),
    ("Framing", "httpx-sse", 10),
    ("Decoding", "hand loop", 10),
    ("Translation", "llm-rosetta", 40),
)


@dataclass
class Row:
    topic: str
    case: str
    unit: str
    costs: dict  # each contender's seconds or bytes per unit, or None for an absent peer
    targets: dict


def duration(seconds):
    for scale, name in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if abs(seconds) >= scale:
            return f"{float(f'{seconds / scale:.3g}'):g} {name}"
    return f"{seconds * 1e9:.0f} ns"


def size(count):
    return f"{count / 1000:.0f} KB"


def cells(row):
    """One line of the table for each baseline."""
    ours, shown = row.costs["deltawire"], size if row.unit in SIZE_UNITS else duration
    own = [row.case, f"{shown(ours)}/{row.unit}"]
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
            yield [*own, name, shown(cost), f"{ratio:.{2 if ratio < 10 else 1}f}x", verdict]
        own = ["", ""]


HEADINGS = ["case", "deltawire", "against", "its time", "ratio", "target"]


def render_text(rows):
    lines = [HEADINGS, *(line for row in rows for line in cells(row))]
    widths = [max(len(line[column]) for line in lines) for column in range(len(HEADINGS))]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def environment():
    cpu = platform.processor()
    with suppress(OSError):
        found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        cpu = found[1] if found else cpu
    versions = [f"{platform.python_implementation()} {platform.python_version()}"]
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            versions.append(f"{name} {version(name)}")
    machine = f"{cpu or 'unknown CPU'} ({platform.machine()}, {os.cpu_count()} cores)"
    return f"{machine}; {', '.join(versions)}"


def render_markdown(rows):
    lines = ["# Benchmark results", "", "Written by `make bench`.", "", environment() + "."]
    for topic in dict.fromkeys(row.topic for row in rows):
        table = [line for row in rows if row.topic == topic for line in cells(row)]
        lines += ["", f"## {topic.capitalize()}", ""]
        lines += [f"| {' | '.join(line)} |" for line in (HEADINGS, ["---"] * 6, *table)]
    return "\n".join(lines) + "\n"


def draw(rows, path):
    """One panel for each headline: the rows that have its baseline and its target."""
    from matplotlib.figure import Figure

    panels = [
        (title, baseline, target, found)
        for title, baseline, target in HEADLINES
        if (found := [r for r in rows if r.targets.get(baseline) == target and r.costs[baseline]])
    ]
    if not panels:
        return
    heights = [len(found) + 2 for *_, found in panels]
    figure = Figure(figsize=(8, 0.27 * sum(heights) + 1), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for (axes,), (title, baseline, target, found) in zip(grid, panels, strict=True):
        ratios = [row.costs[baseline] / row.costs["deltawire"] for row in found]
        colours = ["#2b6cb0" if ratio >= target else "#c05621" for ratio in ratios]
        bars = axes.barh([row.case for row in found], ratios, color=colours)
        axes.bar_label(bars, fmt="%.1fx", padding=3)
        axes.axvline(target, color="black", linestyle=":")
        axes.set_title(f"{title}: speed over {baseline} (dotted: {target}x target)", loc="right")
        axes.set_xlim(0, max(*ratios, target) * 1.12)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(textwrap.fill(environment(), 140), fontsize=7)
    figure.savefig(path, dpi=110)


def save(rows, folder):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text(render_markdown(rows), encoding="utf-8")
    draw(rows, folder / "results.png")
