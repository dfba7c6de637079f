"""Envelopes for a client that can hold only base64. They are joined by blanks and encoded again."""

from base64 import b64encode, urlsafe_b64decode
from collections.abc import Iterable

WRAPPED = b64encode(b"deltawire").decode()  # how every wrapped envelope and marker begins
# A reply has at most one envelope for each part, and by default a quarter as many parts as this.
MAX_WRAPPED = 1 << 14


def wrap(envelopes: Iterable[str]) -> str:
    """The base64 that carries these envelopes."""
    return b64encode(" ".join(envelopes).encode()).decode()


def unwrap(text: str) -> list[str] | None:
    """The envelopes that some base64 carries, or None if it is a vendor's own.

    If they cannot be read, the text stands for them, and will be found to be a damaged envelope.
    """
    if not text.startswith(WRAPPED):
        return None
    try:
        # This reads both alphabets. Google's SDK returns the URL-safe one, and some drop padding.
        envelopes = urlsafe_b64decode(text + "==").decode().split(maxsplit=MAX_WRAPPED)
    except ValueError:
        return [text]
    return envelopes if len(envelopes) <= MAX_WRAPPED else [text]
