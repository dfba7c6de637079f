"""The pieces of Markdown that the pages share."""

import re
from collections.abc import Iterable, Sequence

_NOTICE = "<!-- Made from the code by `make reference`. Edit the source, and not this page. -->"


def document(title: str, *blocks: str) -> str:
    """Return a whole page. Empty blocks are left out."""
    return "\n\n".join(block.rstrip() for block in (_NOTICE, f"# {title}", *blocks) if block) + "\n"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table with one line for each row."""
    lines = [head, ["---"] * len(head), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def fenced(text: str, language: str) -> str:
    """Return a block of code."""
    return f"```{language}\n{text}\n```"


def codes(names: Iterable[str]) -> str:
    """Return names in code type, separated by commas."""
    return ", ".join(f"`{name}`" for name in names)


def escaped(text: str) -> str:
    """Return plain text in which only backticks and indented blocks count as Markdown."""
    literal_or_sign = r"(?m)(^ {4}.*|`[^`]*`)|[<*]"
    return re.sub(literal_or_sign, lambda found: found[1] or f"\\{found[0]}", text)


def sentence(text: str) -> str:
    """Return a help text or a comment with a capital and a full stop."""
    return escaped(text[0].upper() + text[1:].removesuffix(".") + ".") if text else ""
