"""Errors for a caller's mistakes. They name what the caller passed, and never quote its content."""

from collections.abc import Iterable


def misused(argument: str, expected: str, value: object) -> TypeError:
    """The error for an argument of the wrong type."""
    return TypeError(f"{argument} must be {expected}, not {type(value).__name__}")


def unknown_option(given: Iterable[str], known: Iterable[str]) -> TypeError:
    """The error for keyword arguments that passed through a public function, and fit nothing."""
    from difflib import get_close_matches

    name = next(iter(given))
    others = [option for option in known if option != name]  # a sibling function may take it
    hint = "".join(f": did you mean {close!r}?" for close in get_close_matches(name, others, 1))
    return TypeError(f"there is no option {name!r}{hint}")
