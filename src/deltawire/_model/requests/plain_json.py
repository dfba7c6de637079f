"""A request as JSON: parsing it, and checking that it is plain, not too deep, and keeps its digits.

A caller may put an SDK's own objects in a body, such as the message of the last reply. `as_plain`
turns those into the JSON that the SDK would send, and rejects nesting too deep to be written again.

A decimal such as 0.12345678901234567890 changes when it is read as a float. `report_rounding` finds
each one in the request's text, so that the change is not silent.
"""

import json
from codecs import BOM_UTF8
from collections.abc import Mapping
from typing import Any

from deltawire._base.enums import Json
from deltawire._base.errors import MalformedRequest
from deltawire._core import may_round, survey, surveyed_loads
from deltawire._model.protocol import PROTOCOLS
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport

MAX_DEPTH = 256
_NOT_PLAIN = 2
_ROUNDED = object()


def too_deep() -> MalformedRequest:
    """The error for a request that is nested beyond `MAX_DEPTH`."""
    return MalformedRequest("$", f"at most {MAX_DEPTH} levels of nesting", "more")


def parse_body(body: object) -> Json:
    """Return a request's body as a dict. Raises `MalformedRequest` if it is no JSON object."""
    return parse_surveyed(body)[0]


def parse_surveyed(body: object) -> tuple[Json, int | None]:
    """Return what `parse_body` does, and what `survey` found if the body had to be parsed."""
    found = None
    if isinstance(body, (bytes, str)):  # A union would be built anew for each call.
        text = body.removeprefix(BOM_UTF8) if isinstance(body, bytes) else body
        try:
            body, found = surveyed_loads(text, MAX_DEPTH)
        except ValueError as error:
            raise MalformedRequest("$", "JSON", f"an error ({error})") from None
    if not isinstance(body, dict):
        raise LossReport().malformed((), "an object", body)
    return body, found


def as_plain(value: Any, found: int | None = None) -> tuple[Any, bool]:
    """The value with each pydantic model in it as its JSON, and whether it holds a float.

    Raises `MalformedRequest` if it is nested too deeply. A plain value is not copied. `found` is
    what `survey` has said of the value, if it has been asked.
    """
    if found is None:
        found = survey(value, MAX_DEPTH)
    return (_dumped(value, MAX_DEPTH), True) if found == _NOT_PLAIN else (value, bool(found))


def _dumped(value: Any, levels: int) -> Any:
    """A copy of the value with each pydantic model and mapping in it as plain JSON."""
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


def objects_of(values: object) -> list[Json]:
    """The objects in an array that no reader has checked, and so may be anything."""
    return [v for v in values if isinstance(v, dict)] if isinstance(values, list) else []


def report_rounding(text: bytes | str, report: LossReport, path: Path = ()) -> None:
    """Report each decimal in valid JSON that a float cannot hold, at `path` if that is given."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    if not may_round(data):
        return
    try:
        marked = json.loads(data, parse_float=_mark, parse_int=len)
    except RecursionError:
        raise report.malformed(path, "JSON that is nested less deeply", text) from None
    holders = {name for each in PROTOCOLS.values() for name in each.endpoint.argument_fields}
    places: dict[Path, None] = {}
    pending: list[tuple[Any, Path, bool]] = [(marked, path, bool(path))]
    while pending:
        value, at, is_content = pending.pop()
        if value is _ROUNDED:
            places[at] = None
        elif isinstance(value, dict | list):
            for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
                # The keys inside a call's arguments are content, which no path may quote.
                opens_content = bool(at) and step in holders
                pending.append(
                    (inner, at if is_content else (at, step), is_content or opens_content)
                )
    for at in reversed(places):
        report.note(at, "number_rounded", "a decimal has more digits than a float holds")


def _mark(literal: str) -> object:
    """`_ROUNDED` if reading this decimal as a float changes it, and else None."""
    from decimal import Decimal  # slow to import, and rarely needed

    try:
        return None if Decimal(literal) == Decimal(repr(float(literal))) else _ROUNDED
    except ArithmeticError:  # an exponent beyond even Decimal
        return _ROUNDED
