"""The generator of docs/reference/. Each page has a module whose `page()` yields its Markdown.

A page states no default, name or meaning of its own: it reads them where the source declares them.
"""

from pathlib import Path

from . import api, commands, gateway, limits, losses, matrix, profiles, quirks, settings
from .markdown import document, table

FOLDER = Path(__file__).resolve().parents[2] / "docs" / "reference"
_MODULES = (api, settings, commands, losses, matrix, quirks, profiles, gateway, limits)


def pages() -> dict[str, str]:
    """Return the text of every page, by its file name."""
    texts, rows = {}, []
    for module in _MODULES:
        name = f"{module.__name__.rpartition('.')[2]}.md"
        texts[name] = document(module.TITLE, *module.page())
        rows.append((f"[{module.TITLE}]({name})", module.CONTENTS))
    opening = (
        "These pages are made from the code by `make reference`. To learn how to do something, "
        "start from the [README](../../README.md)."
    )
    return {"README.md": document("Reference", opening, table(("Page", "Lists"), rows)), **texts}
