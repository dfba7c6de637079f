"""settings.md: the keys of a gateway's file, which are also the arguments of its classes."""

from collections.abc import Iterator

from deltawire._base.settings import ANY, Setting, settings_of
from deltawire.gateway import Allowance, Config, Route, Upstream
from deltawire.gateway._toml import FILE_KEYS

from .markdown import sentence, table

TITLE = "Settings"
CONTENTS = "The settings of the gateway, its routes, upstreams and clients, with their defaults"

_SECTIONS = (
    ("Gateway", Config, "the top level of the file"),
    ("Routes", Route, "each `[[routes]]` table"),
    ("Upstreams", Upstream, "each entry of a route's `upstreams`"),
    ("Clients", Allowance, "each `[clients.NAME]` table"),
)


def page() -> Iterator[str]:
    yield (
        "A setting has the same name in the TOML file of `deltawire serve --config` and in Python. "
        "Times are in seconds and sizes in bytes. Many also have a [flag](commands.md#serve), "
        "which wins over the file."
    )
    for heading, kind, place in _SECTIONS:
        name = kind.__name__
        yield f"## {heading}"
        yield f"The keys of {place}, and the arguments of [`{name}`](api.md#{name.lower()})."
        rows = [
            _row(key, declared, "" if declared.in_file else " Only in Python.")
            for key, declared in settings_of(kind).items()
        ]
        rows += [_row(*entry, " Only in a file.") for entry in FILE_KEYS.get(kind, {}).items()]
        yield table(("Key", "Takes", "Default", "Meaning"), rows)


def _row(key: str, declared: Setting, note: str) -> tuple[str, ...]:
    rule = declared.in_file or declared.rule
    default = "required" if declared.is_required else declared.shown_default()
    return f"`{key}`", "" if rule is ANY else rule.expected, default, sentence(declared.help) + note
