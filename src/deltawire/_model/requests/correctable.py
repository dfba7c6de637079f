"""What a protocol tells the corrections about its requests, which know no field themselves."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from deltawire._base.enums import Json


class Weight(Enum):
    """What a request loses with one of its fields."""

    BOOKKEEPING = auto()  # Nothing that the model is asked.
    PREFERENCE = auto()  # How the model answers, but not what it is to do.
    EFFORT = auto()  # A preference that is a level of reasoning.
    EXTENSION = auto()  # No protocol defines it, and a conversion would drop it.
    CAUTION = auto()  # Going without it may do harm, so it goes only if an error names it.
    DEMAND = auto()  # The task itself, which is never given up.
    STRUCTURE = auto()  # It holds the conversation or other fields, or has a mend of its own.


class Field(NamedTuple):
    """A field of a body. In its path, `*` stands for each entry of a list."""

    path: tuple[str, ...]
    value: Any
    weight: Weight


class Medium(NamedTuple):
    """An image, file or sound in a body."""

    path: tuple[str, ...]  # with each index as a string
    kind: str
    fingerprint: str


class Correctable(NamedTuple):
    """How to look at a rejected body. With the defaults, only mends that need no field apply."""

    limit_fields: tuple[str, ...] = ()  # the dotted names of the output limit
    other_limit_field: Mapping[str, str] = {}  # for each such name, the one to try in its place
    needs_limit: bool = True  # whether a request without an output limit is invalid
    # The body's fields, each path once. Schemas and arguments are not entered.
    fields: Callable[[Json], list[Field]] = lambda body: []
    media: Callable[[Json], list[Medium]] = lambda body: []
    # The types and roles of the objects that a path leads through.
    kinds_at: Callable[[Json, Sequence[str]], list[str]] = lambda body, steps: []
    # The types of the hosted web searches that the body offers.
    web_searches: Callable[[Json], list[str]] = lambda body: []
    # The values of the settings on which it may depend whether a server takes any one of them.
    preferences: Callable[[Json], object] = lambda body: None
    # Whether a body has the server fetch something, so that a third party can word its error.
    names_url: Callable[[bytes], object] = lambda content: True

    def output_limit(self, body: Json) -> int:
        """Return the most tokens that the body asks for, or 0 if it sets no limit."""
        limits = (_value(body, name) for name in self.limit_fields)
        return max((limit for limit in limits if type(limit) is int), default=0)


def _value(body: Any, field: str) -> Any:
    for key in field.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body
