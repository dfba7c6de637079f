"""The one validator of settings, whether they come as arguments, a TOML table or a profile."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from deltawire._base.errors import ConfigError


class Rule(NamedTuple):
    """What a setting must be, in words and as a test."""

    expected: str
    fits: Callable[[Any], bool]


def one_of(*choices: str) -> Rule:
    """One of a few strings."""
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def list_of(rule: Rule, plural: str) -> Rule:
    """A list whose entries keep a rule."""
    return Rule(
        f"a list of {plural}", lambda v: type(v) in (list, tuple) and all(map(rule.fits, v))
    )


def at_least(least: int) -> Rule:
    """An integer that the compiled core can hold too."""
    expected = "a positive integer" if least == 1 else f"an integer of at least {least}"
    return Rule(expected, lambda value: type(value) is int and least <= value < 1 << 62)


def optional(rule: Rule) -> Rule:
    """The same rule, which None keeps too."""
    return Rule(rule.expected, lambda value: value is None or rule.fits(value))


FLAG = Rule("true or false", lambda value: type(value) is bool)
TEXT = Rule("a string", lambda value: isinstance(value, str) and value != "")
NUMBER = Rule("a number", lambda value: type(value) in (int, float))
POSITIVE = Rule("a positive number", lambda value: NUMBER.fits(value) and 0 < value < float("inf"))
NOT_NEGATIVE = Rule("a number, 0 or more", lambda v: NUMBER.fits(v) and 0 <= v < float("inf"))
TABLE = Rule("a table", lambda value: isinstance(value, Mapping))
TEXTS, TABLES = list_of(TEXT, "strings"), list_of(TABLE, "tables")


def check(rule: Rule, **arguments: object) -> None:
    """Raise ValueError for an argument that breaks the rule. The message quotes its value."""
    for name, value in arguments.items():
        if not rule.fits(value):
            raise ValueError(f"{name} must be {rule.expected}, not {value!r}")


def check_table(table: Mapping[str, Any], rules: Mapping[str, Rule], *required: str) -> None:
    """Raise `ConfigError` for a wrong key. Values are never quoted, since one may be a secret."""
    for key in (*table, *required):
        if key not in rules:
            raise ConfigError(key, f"unknown key: the keys here are {', '.join(rules)}")
        if key not in table:
            raise ConfigError(key, f"missing: expected {rules[key].expected}")
        if not rules[key].fits(table[key]):
            raise ConfigError(key, f"expected {rules[key].expected}")


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Turn a ValueError into a mistake at `key`, or below it."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{key}.{error.key}", error.problem) from None
    except ValueError as error:
        raise ConfigError(key, str(error)) from None
