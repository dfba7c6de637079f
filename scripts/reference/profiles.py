"""profiles.md: the keys of a profile, and the values that each built-in one gives them."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from deltawire._model.requests.profile import KEYS
from deltawire._servers.profiles import SERVERS

from .markdown import codes, table

TITLE = "Profiles"
CONTENTS = "The keys of a profile, and what each built-in profile sets"


def page() -> Iterator[str]:
    yield "A profile says what one server does differently from its protocol's own API."
    yield "## Keys"
    rows = [(f"`{name}`", key.shown_default(), key.meaning) for name, key in KEYS.items()]
    yield table(("Key", "Default", "Meaning"), rows)
    yield "## Built-in profiles"
    yield (
        "A key that is set for one protocol overrides its value for all. The source of each value "
        "is in [profiles.py](../../src/deltawire/_servers/profiles.py)."
    )
    for name, server in SERVERS.items():
        keys = server.table()
        by_protocol = keys.pop("protocols")
        yield f"### {name}"
        if server.hosts:
            yield f"It is chosen for these hosts: {codes(server.hosts)}."
        values = _rows("all", keys)
        values += [row for entry in by_protocol.items() for row in _rows(*entry)]
        yield table(("Protocol", "Key", "Value"), values)


def _rows(protocol: str, keys: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    return [(protocol, f"`{key}`", f"`{json.dumps(value)}`") for key, value in keys.items()]
