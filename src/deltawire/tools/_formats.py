"""The `format`s that are checked. jsonschema's own list depends on what else is installed."""

import re
from collections.abc import Callable

from jsonschema import Draft202012Validator, FormatChecker

# jsonschema checks these with the standard library alone.
_BUILT_IN = ("date", "email", "idn-email", "ipv4", "ipv6", "regex", "uuid")

_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:([0-5]\d|60)(\.\d+)?(Z|[+-]{_CLOCK})"
_LABEL = r"(?!-)[a-z\d-]{1,63}(?<!-)"
_URI_CHARACTER = r"([\w.~!$&'()*+,;=:@/?-]|%[\da-f]{2})"
_IP_LITERAL = r"//([\w.~!$&'()*+,;=:%-]*+@)?\[[\da-f:.]+\]"
_PATTERNS = {
    "time": _TIME,
    "duration": r"P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+S)?)?)",
    "hostname": rf"(?=.{{1,253}}\.?\Z){_LABEL}(\.{_LABEL})*\.?",
    "uri": rf"[a-z][a-z\d+.-]*:({_IP_LITERAL})?{_URI_CHARACTER}*+(#{_URI_CHARACTER}*+)?",
}

FORMATS = FormatChecker(())
FORMATS.checkers.update(
    {name: Draft202012Validator.FORMAT_CHECKER.checkers[name] for name in _BUILT_IN}
)


def _matches(pattern: str) -> Callable[[object], bool]:
    def check(value: object) -> bool:
        return not isinstance(value, str) or bool(re.fullmatch(pattern, value, re.A | re.I))

    return check


def _is_date_time(value: object) -> bool:
    if not isinstance(value, str):
        return True
    day, separator, time = value[:10], value[10:11], value[11:]
    return separator in "Tt" and FORMATS.conforms(day, "date") and FORMATS.conforms(time, "time")


FORMATS.checks("date-time")(_is_date_time)
for _name, _pattern in _PATTERNS.items():
    FORMATS.checks(_name)(_matches(_pattern))
