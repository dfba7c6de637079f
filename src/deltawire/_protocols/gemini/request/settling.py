"""Which contents of a Gemini history are self-contained, for the reuse of conversions.

A call without an id is given one that counts the calls before it, and a result without one answers
by name. Both look far back, so a history is reused only while all its calls are paired by id.
"""

from typing import Any

from deltawire._model.requests.history import CallIds
from deltawire._model.requests.settling import Settling
from deltawire._protocols.common.settling import LOCAL_RULES
from deltawire._protocols.gemini.signatures import SIGNATURE
from deltawire._protocols.gemini.spelling import both, field, objects

_FIELDS = frozenset(["role", "parts"])
_SHARED_FIELDS = both("text", "inlineData", "fileData")
_PART_FIELDS = {
    "model": _SHARED_FIELDS | both("functionCall", "thought", SIGNATURE),
    "user": _SHARED_FIELDS | both("functionResponse"),
}


def kinds(contents: list[Any]) -> str:
    """Return each content's letter, as `Settling` describes."""
    return "".join(map(_letter, contents))


def _letter(content: Any) -> str:
    role, parts = content.get("role"), content.get("parts")
    known = _PART_FIELDS.get(role)
    is_plain = known and type(parts) is list and parts and all(map(known.issuperset, parts))
    if not (is_plain and _FIELDS.issuperset(content)):
        return "M" if role == "model" else "X"
    if any(field(part, "functionResponse") for part in parts):
        return "r"
    if not any(map(_says_something, parts)):
        return "t" if role == "model" else "X"
    return "m" if role == "model" else "u"


def _says_something(part: Any) -> bool:
    """Return whether a part would be left if its reasoning were dropped."""
    names = "text", "functionCall", "inlineData", "fileData"
    return not part.get("thought") and any(field(part, name) for name in names)


def ids(contents: list[Any]) -> CallIds:
    """Return the ids of the calls and of the results. Raises LookupError if one has none.

    A result that does not follow its call is listed as a call, so that it never counts as closed.
    """
    calls: list[object] = []
    results: list[object] = []
    called = set()
    for part in (part for content in contents for part in objects(content.get("parts"))):
        if (call := field(part, "functionCall")) is not None:
            calls.append(call_id := _id_of(call))
            called.add(call_id)
        elif (result := field(part, "functionResponse")) is not None:
            call_id = _id_of(result)
            (results if call_id in called else calls).append(call_id)
    return calls, results


def _id_of(holder: Any) -> object:
    if not (given := holder["id"]):
        raise LookupError("a call or a result has no id")
    return given


# No media is cut out of these requests, since the reader rewrites its base64.
SETTLING = Settling(
    "contents",
    both("systemInstruction", "tools", "toolConfig", "labels"),
    kinds,
    ids,
    LOCAL_RULES | {"drop_thinking"},
)
