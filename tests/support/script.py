"""Short forms of the turns of `deltawire.testing`, and a count of effects."""

from deltawire.testing import Turn, encode_turn
from tests.support import decode

ANYTHING = {"type": "object"}
REFUND = {
    "type": "object",
    "properties": {"order": {"type": "string"}, "cents": {"type": "integer", "minimum": 1}},
    "required": ["order"],
}
REFUND_A = ("refund", {"order": "A"})


def wire(*calls, text="", finish=None, protocol="chat"):
    """The stream of a turn. Each call is a name and its arguments, as a dict or as raw text."""
    return encode_turn(Turn(text, calls=calls, stop_reason=finish), protocol)


def turn(*calls, protocol="chat", **options):
    return decode(protocol, wire(*calls, protocol=protocol, **options))[1]


def whole(protocol, *parts, **fields):
    """A JSON response of native output items or content blocks."""
    if protocol == "responses":
        return {"id": "resp_1", "object": "response", "status": "completed", "output": [*parts]}
    return {"id": "msg_1", "type": "message", "content": [*parts], **fields}


def add_refund(box, **options):
    """Add a tool with a side effect, and return the list of its effects."""
    paid = []

    def refund(order, cents=1):
        paid.append(order)
        return {"refund": len(paid)}

    box.add(refund, REFUND, **options)
    return paid


def errors(outcomes):
    return [outcome.error for outcome in outcomes]
