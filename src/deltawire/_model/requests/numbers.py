"""Finding the decimals in a JSON text that change when they are read as floats."""

import json
from typing import Any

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
