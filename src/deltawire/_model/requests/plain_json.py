"""Making sure that a request is plain JSON, and shallow enough to be written out again.

Finding the decimals in a JSON text that change when they are read as floats.
"""

import json
from collections.abc import Mapping
from typing import Any

from deltawire._base.errors import MalformedRequest
from deltawire._core import survey
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport

_AS_ZEROS = bytes.maketrans(b"123456789.E", b"0000000000e")
_ROUNDED = object()


def report_rounding(text: bytes | str, report: LossReport, path: Path = ()) -> None:
    """Report each place in valid JSON that holds such a decimal, or only `path` if one is given."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    # A float holds any 15 digits, unless they are very close to zero.
    masked = data.translate(_AS_ZEROS)
    if b"0" * 16 not in masked and b"0e-000" not in masked:
        return
    try:
        marked = json.loads(data, parse_float=_mark, parse_int=len)
    except RecursionError:
        raise report.malformed(path, "JSON that is nested less deeply", text) from None
    places: dict[Path, None] = {}
    pending: list[tuple[Any, Path, bool]] = [(marked, path, bool(path))]
    while pending:
        value, at, is_content = pending.pop()
        if value is _ROUNDED:
            places[at] = None
        elif isinstance(value, dict | list):
            for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
                # The keys inside a call's arguments are content, which no path may quote.
                opens_content = bool(at) and step in ("input", "arguments")
                pending.append(
                    (inner, at if is_content else (at, step), is_content or opens_content)
                )
    for at in reversed(places):
        report.note(at, "number_rounded", "a decimal has more digits than a float holds")


def _mark(literal: str) -> object:
    from decimal import Decimal  # slow to import, and rarely needed

    try:
        return None if Decimal(literal) == Decimal(repr(float(literal))) else _ROUNDED
    except ArithmeticError:  # an exponent beyond even Decimal
        return _ROUNDED


MAX_DEPTH = 256
_NOT_PLAIN = 2


def too_deep() -> MalformedRequest:
    return MalformedRequest("$", f"at most {MAX_DEPTH} levels of nesting", "more")


def as_plain(value: Any) -> tuple[Any, bool]:
    """The value with each pydantic model in it as its JSON, and whether it holds a float.

    Raises `MalformedRequest` if it is nested too deeply. A plain value is not copied.
    """
    found = survey(value, MAX_DEPTH)
    return (_dumped(value, MAX_DEPTH), True) if found == _NOT_PLAIN else (value, bool(found))


def _dumped(value: Any, levels: int) -> Any:
    if survey(value, levels) != _NOT_PLAIN and not isinstance(value, Mapping | list):
        return value
    if hasattr(value, "model_dump"):
        # As the SDKs send their own objects. `__api_exclude__` names what only they added.
        added = getattr(value, "__api_exclude__", None)
        value = value.model_dump(
            mode="json", by_alias=True, exclude_unset=True, exclude=added, warnings=False
        )
    if not isinstance(value, Mapping | list | tuple):
        return value
    if not levels:
        raise too_deep()
    if isinstance(value, Mapping):
        return {key: _dumped(inner, levels - 1) for key, inner in value.items()}
    return [_dumped(inner, levels - 1) for inner in value]
