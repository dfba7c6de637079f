"""Telling whether two calls of a typed tool are the same, from the values that it would get.

A model that retries may spell a call differently: state a default, write "1.50" for 1.5, give a
time in another zone, or list a set in another order. So the validated values are reduced to a tree,
and two trees are equal exactly where their values are. pydantic's own dump will not do, since it
masks secrets, skips excluded fields and runs serializers that may hide what sets two values apart.

A field that has its default is not in the tree. A key therefore survives a new optional parameter,
and a factory such as `uuid4` does not make each retry a new call.

The tree is also written as the plain JSON that a model would send. If that validates to the same
tree, it names these values and no others, and its digest is theirs. Most calls so have the key that
they would have without types. Otherwise the digest is that of the tree with its types.

Where a value is of an unknown type, or two validations disagree, nothing can be proved about the
values. The call is then known by its spelling alone.
"""

import dataclasses
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from hashlib import sha256
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from re import Pattern
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyUrl, BaseModel, NameEmail, RootModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from deltawire._base.exact_json import exact_dumps, exact_loads
from deltawire.tools._ledger import Fingerprint, arguments_digest

Validate = Callable[[str], BaseModel]

# Two values of one of these types are equal if their texts are.
_TEXTUAL = (UUID, PurePath, AnyUrl, NameEmail, ZoneInfo, Fraction, complex)
_ADDRESSES = (IPv4Address, IPv6Address, IPv4Network, IPv6Network)
# These factories give the same value in every process and on every day.
_CONSTANT_FACTORIES = (list, dict, set, frozenset, tuple, str, bytes, int, float, bool)
_MAX_INTEGER_DIGITS = 400  # A decimal such as 1e999999999 must never be written out.


def fingerprint(validate: Validate, raw_arguments: str) -> Fingerprint:
    """The digests by which the ledger knows a call whose arguments are valid."""
    given, values = json.loads(raw_arguments), validate(raw_arguments)
    spelling = arguments_digest(json.dumps(_without_defaults(values, given)))
    reducer = _Reducer(given)
    try:
        tree = reducer.tree(values)
    except Exception:  # an unknown type, or a failure in the user's own factory or iterator
        return Fingerprint(spelling, spelling)
    plain = _plain_json(tree)
    if _tree_of(validate, plain) == tree:
        digest = arguments_digest(plain)
    elif _tree_of(validate, raw_arguments) == tree:
        digest = sha256(b"typed " + _typed_json(tree).encode()).hexdigest()
    else:
        return Fingerprint(spelling, spelling)
    if digest == spelling and not reducer.has_asked_factory:
        return Fingerprint(digest, spelling)
    return Fingerprint(digest, spelling, exact_dumps(exact_loads(raw_arguments), canonical=True))


@dataclasses.dataclass(slots=True)
class _Node:
    """A value in a tree. Only a string and None stand there bare."""

    kind: object  # its type, and whatever else its JSON does not show
    content: object  # its JSON, with nodes for the values within it


_plain_json = json.JSONEncoder(default=lambda node: node.content).encode
_typed_json = json.JSONEncoder(sort_keys=True, default=lambda n: [n.kind, n.content]).encode


def _tree_of(validate: Validate, arguments: str) -> object:
    """The tree of these arguments, or None if they are invalid or have none."""
    with suppress(Exception):
        return _Reducer(json.loads(arguments)).tree(validate(arguments))
    return None


class _Reducer:
    """Reduces the values that were made from the JSON `given` to their tree."""

    def __init__(self, given: object) -> None:
        self._given = given
        self._names: set[str] | None = None
        self.has_asked_factory = False  # whether the tree may depend on the day, say

    def tree(self, value: Any) -> object:
        """Return the tree of a value. Raises TypeError for a value of an unknown type."""
        if isinstance(value, Enum):
            inner = self.tree(value.value)
            return inner if value == value.value else _Node(type(value).__qualname__, inner)
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, RootModel):
            return _Node(type(value).__qualname__, self.tree(value.root))
        if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
            return self._record(value)
        if isinstance(value, Mapping):
            return self._mapping(value)
        if isinstance(value, Set):
            return _Node("set", sorted(map(self.tree, value), key=_typed_json))
        if isinstance(value, list | tuple | deque | Iterator):
            return _Node("array", [self.tree(item) for item in value])
        if hasattr(value, "get_secret_value"):
            return self.tree(value.get_secret_value())
        return _scalar(value)

    def _mapping(self, value: Mapping[Any, Any]) -> _Node:
        pairs = [(self.tree(key), self.tree(inner)) for key, inner in value.items()]
        if all(isinstance(key, str) for key, _ in pairs):
            return _Node("object", dict(pairs))
        return _Node("pairs", sorted(pairs, key=_typed_json))

    def _record(self, value: Any) -> _Node:
        """Return the node of a model or dataclass, with members under their names in the schema."""
        fields, members = _fields_of(value), {}
        for name, field in fields.items():
            if not self._is_unstated(value, name, field):
                tree = self.tree(getattr(value, name))
                if not self._is_default(tree, value, field):
                    key = next(_spellings(name, field))
                    members[name if key in members else key] = tree
        # Validators may keep a part of the input outside the fields.
        others = {
            name: self.tree(inner) for name, inner in _other_attributes(value) if name not in fields
        }
        return _Node([type(value).__qualname__, others], members)

    def _is_unstated(self, holder: Any, name: str, field: FieldInfo) -> bool:
        """Whether a field's value can only have come from its default."""
        factory = field.default_factory
        if factory is None or factory in _CONSTANT_FACTORIES:
            # Any other value is compared with the default, since validation may have changed it.
            return getattr(holder, name) is field.default
        if isinstance(holder, BaseModel):
            return name not in holder.model_fields_set
        # A dataclass does not remember which of its fields were given.
        if self._names is None:
            self._names = set(_names_in(self._given))
        return self._names.isdisjoint(_spellings(name, field))

    def _is_default(self, tree: object, holder: Any, field: FieldInfo) -> bool:
        """Whether a field's tree equals that of its default."""
        if field.is_required():
            return False
        self.has_asked_factory |= field.default_factory not in (None, *_CONSTANT_FACTORIES)
        data = getattr(holder, "__dict__", {})
        # A factory is asked twice, since one that counts may meet the stated value by chance.
        with suppress(TypeError):
            return all(
                tree == self.tree(field.get_default(call_default_factory=True, validated_data=data))
                for _ in range(2 if field.default_factory else 1)
            )
        return False


def _fields_of(value: Any) -> dict[str, FieldInfo]:
    if (known := getattr(type(value), "__pydantic_fields__", None)) is not None:
        return dict(known)
    return {
        field.name: FieldInfo.from_annotated_attribute(Any, field)
        for field in dataclasses.fields(value)
    }


def _other_attributes(value: Any) -> Iterable[tuple[str, object]]:
    """A record's attributes, its extra fields, and the private ones that no factory made."""
    attributes = getattr(value, "__dict__", {}).copy()
    if isinstance(value, BaseModel):
        attributes |= {f"extra {name}": inner for name, inner in (value.model_extra or {}).items()}
        for name, inner in (value.__pydantic_private__ or {}).items():
            factory = value.__private_attributes__[name].default_factory
            if factory is None or factory in _CONSTANT_FACTORIES:
                attributes[name] = inner
    return list(attributes.items())


def _spellings(name: str, field: FieldInfo) -> Iterator[str]:
    """The keys under which JSON may give a field, the usual one first."""
    alias = field.validation_alias or field.alias
    for choice in getattr(alias, "choices", [alias]):
        key = getattr(choice, "path", [choice])[-1]
        if isinstance(key, str):
            yield key
    yield name


def _names_in(given: object) -> Iterator[str]:
    if isinstance(given, dict):
        yield from given
        given = list(given.values())
    for inner in given if isinstance(given, list) else ():
        yield from _names_in(inner)


def _scalar(value: object) -> _Node:
    if isinstance(value, bool):
        return _Node("boolean", value)
    if isinstance(value, int | float | Decimal):
        return _number(value)
    if isinstance(value, date | time | timedelta):
        return _Node("time", to_jsonable_python(_in_utc(value)))
    if isinstance(value, bytes | bytearray):
        return _Node("bytes", value.decode(errors="surrogateescape"))
    if isinstance(value, Pattern):
        return _Node(["pattern", value.flags], str(value.pattern))
    if isinstance(value, _TEXTUAL + _ADDRESSES):
        return _Node(type(value).__qualname__, str(value))
    raise TypeError(f"the equality of a {type(value).__name__} is unknown")


def _number(value: float | Decimal) -> _Node:
    """Return one node for equal numbers of any type. Decimal's own `normalize` would round."""
    exact = Decimal(value)
    if not exact.is_finite():
        return _Node("decimal", str(exact))
    if exact.is_zero() or (exact.adjusted() < _MAX_INTEGER_DIGITS and exact == exact.to_integral()):
        return _Node("number", int(exact))
    if Decimal(float(exact)) == exact:
        return _Node("number", float(exact))
    sign, digits, exponent = exact.as_tuple()
    zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
    shortest = Decimal((sign, digits[: len(digits) - zeros], int(exponent) + zeros))
    return _Node("decimal", str(shortest))


def _in_utc(value: date | time | timedelta) -> object:
    """Return a time with a zone in UTC, so that equal moments compare equal, and others as is."""
    if not isinstance(value, datetime | time) or value.utcoffset() is None:
        return value
    if isinstance(value, datetime):
        return value.astimezone(UTC)
    day = date(2000, 1, 2)
    moment = datetime.combine(day, value).astimezone(UTC)
    return moment.timetz() if moment.date() == day else [moment.date(), moment.timetz()]


def _without_defaults(value: Any, given: Any) -> Any:
    """A call's spelling: the JSON that `value` was made from, less each plain default it states.

    The keys that 0.2.0 stored were made from this, so what it returns must never change.
    """
    if isinstance(given, list) and isinstance(value, list | tuple) and len(value) == len(given):
        return list(map(_without_defaults, value, given))
    if not isinstance(given, dict):
        return given
    if isinstance(value, dict):
        return {key: _without_defaults(value.get(key), inner) for key, inner in given.items()}
    fields = getattr(value, "__pydantic_fields__", None) or getattr(
        value, "__dataclass_fields__", {}
    )
    kept = dict(given)
    for name, field in fields.items():
        key = getattr(field, "alias", None) or name
        if key in given and hasattr(value, name):
            kept[key] = _without_defaults(getattr(value, name), given[key])
            if getattr(value, name) == field.default:
                del kept[key]
    return kept
