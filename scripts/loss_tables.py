"""Write the manual's tables of loss codes from `LOSS_RULES`.

Each table is found by its header row, and replaced up to the next blank line.
"""

import re
from pathlib import Path

from deltawire._base.losses import IF_ALLOWED, LOSS_RULES

DOCS = Path(__file__).resolve().parent.parent / "docs"


def tables() -> list[tuple[str, list[str]]]:
    """Each table as the name of its page and its lines."""
    unsupported = ["| Code | Cause | When allowed |", "| --- | --- | --- |"]
    reported = ["| Code | Meaning |", "| --- | --- |"]
    of_replies = ["| Code | What happened |", "| --- | --- |"]
    for code, rule in LOSS_RULES.items():
        row = f"| `{code}` | {rule.meaning} |"
        if effect := IF_ALLOWED.get(code):
            unsupported.append(f"{row} {effect[0].upper()}{effect[1:]}. |")
        elif "request" in rule.stages:
            reported.append(row)
        if "reply" in rule.stages:
            of_replies.append(row)
    return [("requests.md", unsupported), ("requests.md", reported), ("translation.md", of_replies)]


def current_pages() -> dict[Path, str]:
    """The text that each page with such a table should have."""
    pages: dict[Path, str] = {}
    for name, lines in tables():
        path = DOCS / name
        text = pages.get(path) or path.read_text(encoding="utf-8")
        before, after = re.split(rf"(?m)^{re.escape(lines[0])}\n(?:\|.*\n)*", text)
        pages[path] = before + "\n".join(lines) + "\n" + after
    return pages


if __name__ == "__main__":
    for page, content in current_pages().items():
        page.write_text(content, encoding="utf-8")
