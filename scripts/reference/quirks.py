"""quirks.md: the names in `QUIRKS`."""

from collections.abc import Iterator

from deltawire._base.quirks import QUIRKS

from .markdown import table

TITLE = "Quirks"
CONTENTS = "The ways in which servers bend the protocols, and how each is read"


def page() -> Iterator[str]:
    yield (
        "Real servers bend the protocols. The decoder reads their streams anyway, and lists what "
        "it met in `result.quirks`. You need not act on them."
    )
    rows = [(f"`{name}`", meaning) for name, meaning in QUIRKS.items()]
    yield table(("Quirk", "What the server did, and what follows"), rows)
