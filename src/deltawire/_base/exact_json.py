"""The slow side of JSON: the values that orjson would change or refuse.

    {"id": 123456789012345678901234567890, "price": 0.12345678901234567890, "half": "\\ud83d"}

A call's arguments must reach its tool as the model wrote them, so the core gives such a text to
the standard library's parser. `exact_loads` keeps a long decimal's digits in a `LongDecimal`, which
`exact_dumps` writes back. `plain_loads` rounds it to an ordinary float.
"""

import json
import sys
from collections.abc import Callable
from typing import Any, Self

import orjson

from deltawire._base.errors import LimitExceeded


class LongDecimal(float):
    """A float that remembers its literal, which has more digits than a double holds."""

    __slots__ = ("literal",)
    literal: str

    def __new__(cls, literal: str) -> Self:
        number = super().__new__(cls, literal)
        number.literal = literal
        return number

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.literal,)


def _significant_digits(literal: str) -> str:
    return literal.lower().partition("e")[0].replace(".", "").lstrip("-").strip("0")


def fits_double(literal: str) -> bool:
    """Whether a number comes back from a float with the digits that it has."""
    printed = orjson.dumps(float(literal)).decode()  # the digits of `repr`, at a tenth of its cost
    return printed == literal or _significant_digits(literal) == _significant_digits(printed)


def _finite_float(literal: str) -> float:
    value = float(literal)
    if value - value != 0:
        raise ValueError("a number is not finite")
    return value


def _exact_float(literal: str) -> float:
    value = _finite_float(literal)
    return value if fits_double(literal) else LongDecimal(literal)


def too_many_digits() -> LimitExceeded:
    """The error for an integer that Python refuses, since converting it takes quadratic time."""
    return LimitExceeded("int_max_str_digits", sys.get_int_max_str_digits())


def _reader(read_float: Callable[[str], float]) -> Callable[[str], Any]:
    """A parser that raises ValueError for invalid JSON, and otherwise only `too_many_digits`."""
    decode = json.JSONDecoder(parse_float=read_float, parse_constant=_finite_float).decode

    def read(text: str) -> Any:
        try:
            return decode(text)
        except json.JSONDecodeError:
            raise
        except ValueError:
            # A model that loops on digits until it is cut has written invalid JSON, and no integer.
            _check_syntax(text)
            raise too_many_digits() from None

    return read


_check_syntax = json.JSONDecoder(
    parse_int=len, parse_float=_finite_float, parse_constant=_finite_float
).decode
exact_loads, plain_loads = _reader(_exact_float), _reader(_finite_float)


def exact_dumps(value: Any, canonical: bool = False) -> str:
    """Compact JSON, with long integers, long decimals and lone surrogates as they came.

    The `canonical` form is for comparing, and is equal just for equal values. Python's `==` takes
    true for 1 and rounds decimals. 1.0 does equal 1, since a proxy in JavaScript rewrites it so.
    """
    entries = []
    if isinstance(value, dict):
        for key in sorted(value) if canonical else value:
            # Writing a whole member lets the library turn a key such as 1 into a string.
            entries.append(_write({key: 0})[1:-2] + exact_dumps(value[key], canonical))
        return f"{{{','.join(entries)}}}"
    if isinstance(value, list | tuple):
        for entry in value:
            entries.append(exact_dumps(entry, canonical))
        return f"[{','.join(entries)}]"
    if isinstance(value, LongDecimal):
        return f"{value!r}~{_significant_digits(value.literal)}" if canonical else value.literal
    if canonical and isinstance(value, float) and value.is_integer():
        value = int(value)
    return _write(value)


_write = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
