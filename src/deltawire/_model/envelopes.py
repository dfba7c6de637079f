"""The marked envelope in which an issuer's opaque state crosses a foreign client.

The state is the native JSON that its issuer wants back, whole:

    messages    the `thinking` or `redacted_thinking` block
    responses   the `reasoning` item
    chat        {"reasoning_details": [...]}, or {"call_id": ..., "fields": {...}} for the extra
                fields of one call, such as a thought signature

Reasoning whose state a filter dropped gets the marker `DROPPED`, which reads as an envelope that no
upstream issued. Without it, such reasoning would look like that of a server which signs nothing and
wants its text back.
"""

from base64 import urlsafe_b64decode
from binascii import b2a_base64
from typing import Any, NamedTuple

from deltawire._core import dumps, loads

MARK = "deltawire.v1."
DROPPED = "deltawire.dropped"
WAS_DROPPED = "a filter dropped its state"  # the detail of the loss where its reasoning is left out


class Envelope(NamedTuple):
    """An opened envelope: the upstream that issued the state, its protocol, and the state."""

    issuer: str
    protocol: str
    state: dict[str, Any]


class LabelledEnvelope(Envelope):
    """An envelope that also has the name under which its issuer sent the reasoning beside it."""

    label: str


def seal(issuer: str, protocol: str, state: dict[str, Any], label: str | None = None) -> str:
    """The state as one string, which a client of any protocol can hold and send back."""
    content = [issuer, protocol, state, label] if label else [issuer, protocol, state]
    # This is `urlsafe_b64encode`, whose table takes nearly as long as the encoding itself.
    encoded = b2a_base64(dumps(content), newline=False)
    return MARK + encoded.replace(b"+", b"-").replace(b"/", b"_").decode()


def is_sealed(value: object) -> bool:
    """Whether a value is an envelope or the marker `DROPPED`."""
    return isinstance(value, str) and (value.startswith(MARK) or value == DROPPED)


def unseal(text: str) -> Envelope | None:
    """Open a value that `is_sealed`; None means that it was damaged on its way."""
    if text == DROPPED:
        return Envelope("", "", {})
    try:
        content = loads(urlsafe_b64decode(text[len(MARK) :]))
    except ValueError:
        return None
    match content:
        case [str(issuer), str(protocol), dict(state)]:
            return Envelope(issuer, protocol, state)
        case [str(issuer), str(protocol), dict(state), str(label)]:
            envelope = LabelledEnvelope(issuer, protocol, state)
            envelope.label = label
            return envelope
    return None
