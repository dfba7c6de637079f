"""An upstream's keys and headers. No error here quotes a value, since any may be a secret."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from math import inf
from typing import Any, NamedTuple

from deltawire._model.settings import NUMBER, TABLE, blaming

# A token is renewed this long before it expires, as azure-identity does, or halfway if sooner.
RENEWAL_SECONDS = 300.0

Issued = str | tuple[str, float]  # a token, alone or with the Unix time at which it expires
KeyHook = Callable[[], Issued | Awaitable[Issued]]

_is_name = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII).fullmatch


def read_secret(variable: str) -> str:
    """The value of an environment variable that must be set."""
    # The name is quoted only if it looks like one: a key is easily pasted in its place.
    if not (isinstance(variable, str) and re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable)):
        raise ValueError("expected the name of an environment variable, in capitals")
    if not (value := os.environ.get(variable, "").strip()):
        raise ValueError(f"the environment variable {variable} is not set")
    return value


def header_word(word: object) -> str:
    """A header's name, or a scheme."""
    if not (isinstance(word, str) and _is_name(word)):
        raise ValueError("expected a name of letters, digits and hyphens")
    return word


def header_value(value: object, what: str = "the value") -> str:
    """An HTTP library would refuse a wrong one too, but would quote it in its error."""
    if not isinstance(value, str):
        raise ValueError(f"{what} is not a string")
    if not ((value := value.strip()).isascii() and value.isprintable()):
        raise ValueError(f"{what} holds a character that cannot go in a header")
    return value


def read_headers(table: Mapping[str, str], read: Callable[[str], str] | None) -> dict[str, str]:
    """Headers under lower-case names. `read` gives the value for an entry that only names it."""
    if not TABLE.fits(table):
        raise ValueError(f"expected {TABLE.expected}")
    headers = {}
    for name, entry in table.items():
        with blaming(header_word(name)):
            headers[name.lower()] = header_value(read(entry) if read else entry)
    return headers


class _Kept(NamedTuple):
    token: str | None = None
    renewal: float = -inf
    expiry: float = -inf


class Tokens:
    """A key hook, and the latest of its tokens that came with an expiry. Times are Unix times.

    A token without one is never kept: such a hook has its own cache, and knows when to renew.
    """

    def __init__(self, hook: KeyHook) -> None:
        if not callable(hook):
            raise ValueError("expected a function that returns a token")
        self.hook = hook
        self.call: Any = None  # the drivers' note of the call in flight, which requests share
        self._kept = _Kept()

    def fresh(self, now: float) -> str | None:
        """The token, unless it is time to ask for another."""
        kept = self._kept
        return kept.token if now < kept.renewal else None

    def unexpired(self, now: float) -> str | None:
        """The token, for as long as it can stand in for one that could not be had."""
        kept = self._kept
        return kept.token if now < kept.expiry else None

    def take(self, issued: object, now: float) -> str:
        """The token in what the hook returned. Raises ValueError if there is none."""
        token, expiry = issued if isinstance(issued, tuple) and len(issued) == 2 else (issued, now)
        if not (token := header_value(token, "its token")):
            raise ValueError("its token is empty")
        if not NUMBER.fits(expiry):
            raise ValueError("its token's expiry is not a Unix time")
        self._kept = _Kept(token, expiry - min(RENEWAL_SECONDS, (expiry - now) / 2), expiry)
        return token

    def forget(self, token: str) -> None:
        """The upstream has refused this token."""
        if self._kept.token == token:
            self._kept = _Kept()
