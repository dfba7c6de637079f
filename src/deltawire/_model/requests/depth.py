"""The bound on nesting, for a request that is to be written out again."""

from typing import Any

import orjson

from deltawire._model.errors import MalformedRequest

MAX_DEPTH = 256


def too_deep() -> MalformedRequest:
    return MalformedRequest("$", f"at most {MAX_DEPTH} levels of nesting", "more")


def check_depth(body: object) -> None:
    """Raise `MalformedRequest` for a body that is nested too deeply."""
    try:
        # orjson stops short of the bound, and is many times faster than the walk below.
        orjson.dumps(body)
    except orjson.JSONEncodeError:
        level: list[Any] = [body]
        for _ in range(MAX_DEPTH):
            # Taking each container once keeps a dict that holds itself from multiplying.
            inners = {
                id(inner): inner
                for outer in level
                for inner in (outer.values() if isinstance(outer, dict) else outer)
                if isinstance(inner, dict | list | tuple)
            }
            level = list(inners.values())
        if level:
            raise too_deep() from None
