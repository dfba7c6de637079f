"""Declaring and checking settings, whether they come as arguments, flags or a TOML table.

A setting is declared once, as a dataclass field whose metadata holds its rule and its help:

    heartbeat: float = field(
        default=15.0,
        metadata=setting(POSITIVE, "Silence after which a stream gets a heartbeat", unit="s"),
    )

Everything else is derived from that. `check_settings` checks an instance, `check_file_table`
checks a TOML table, and `settings_of` gives what flags, their help and the manual are made of.

There are two ways to report a wrong value. `check` quotes it, and is for arguments that cannot be
secret. `check_table` and `check_settings` name only the key, since a config also holds API keys.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, fields
from functools import cache
from typing import Any, NamedTuple

from deltawire._base.errors import ConfigError

# The bounds of a conversion cache. They stand here so that a cache alone imports no routing.
CACHE_BYTES = 256 << 20
CACHE_TTL = 600.0


class Rule(NamedTuple):
    """What a setting must be, in words and as a test."""

    expected: str
    fits: Callable[[Any], bool]


def one_of(*choices: str) -> Rule:
    """The rule for a string that must be one of `choices`."""
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def list_of(rule: Rule, plural: str) -> Rule:
    """The rule for a list or tuple whose entries all keep `rule`. `plural` names the entries."""
    return Rule(
        f"a list of {plural}", lambda v: type(v) in (list, tuple) and all(map(rule.fits, v))
    )


def at_least(least: int) -> Rule:
    """The rule for an integer from `least` up to the most that the compiled core can hold."""
    expected = "a positive integer" if least == 1 else f"an integer of at least {least}"
    return Rule(expected, lambda value: type(value) is int and least <= value < 1 << 62)


def optional(rule: Rule) -> Rule:
    """The rule for a value that keeps `rule` or is None."""
    return Rule(rule.expected, lambda value: value is None or rule.fits(value))


ANY = Rule("anything", lambda value: True)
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
def config_path(key: str) -> Iterator[None]:
    """Report a ValueError from this block as a `ConfigError` at `key`.

    Nested blocks build up a path such as `routes[0].upstreams[1].url`.
    """
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{key}.{error.key}", error.problem) from None
    except ValueError as error:
        raise ConfigError(key, str(error)) from None


class Setting(NamedTuple):
    """All that is declared about one setting. `setting` explains the members."""

    rule: Rule
    help: str
    in_file: Rule | None
    unit: str
    flag: str | None
    default: Any = MISSING

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    def shown_default(self) -> str:
        """The default as the help and the manual give it, such as `15 s`, `64 MiB` or `none`."""
        value = self.default
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, int | float):
            return str(value or "none")
        if self.unit == "bytes":
            return f"{value / (1 << 20):g} MiB"
        return f"{value:g} {self.unit}".strip()


def setting(
    rule: Rule, help: str, *, in_file: Rule | bool = True, unit: str = "", flag: str | None = None
) -> dict[str, Setting]:
    """The metadata for a dataclass field that is a setting.

    `rule` is what the field must hold. A field whose default is None may also hold None. A field
    that its class parses, and so checks by itself, has the rule `ANY`. `help` is one sentence with
    no full stop. `in_file` is the rule for the key in a TOML file if that is another, or False if
    a file has no such key. `unit` is "s" or "bytes". A setting that has a command-line flag gives
    the placeholder for its value as `flag`, which is empty for a switch.
    """
    file_rule = in_file if isinstance(in_file, Rule) else rule if in_file else None
    return {"setting": Setting(rule, help, file_rule, unit, flag)}


def seconds(help: str) -> dict[str, Setting]:
    """The metadata for a setting that is a positive number of seconds, and has a flag."""
    return setting(POSITIVE, help, in_file=NUMBER, unit="s", flag="SECONDS")


@cache
def settings_of(kind: type) -> Mapping[str, Setting]:
    """The settings that a dataclass declares, by name and in order, each with its default."""
    declared = {}
    for entry in fields(kind):
        if "setting" in entry.metadata:
            default = entry.default if entry.default_factory is MISSING else entry.default_factory()
            declared[entry.name] = entry.metadata["setting"]._replace(default=default)
    return declared


def check_settings(instance: object) -> None:
    """Raise `ConfigError` for the first setting of a dataclass instance that breaks its rule."""
    kind: type = type(instance)
    for name, declared in settings_of(kind).items():
        value = getattr(instance, name)
        if not (declared.rule.fits(value) or (value is None and declared.default is None)):
            raise ConfigError(name, f"expected {declared.rule.expected}")


def check_file_table(table: Mapping[str, Any], kind: type, **others: Rule) -> None:
    """Raise `ConfigError` unless a TOML table holds the settings of the dataclass `kind`.

    `others` are the rules for keys that only a file has, and that its reader turns into settings.
    """
    declared = settings_of(kind)
    rules = {name: each.in_file for name, each in declared.items() if each.in_file}
    check_table(table, rules | others, *(name for name in rules if declared[name].is_required))
