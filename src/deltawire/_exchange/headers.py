"""What an upstream is sent in headers: keys, a hook's tokens, and the client's trace context.

No error here quotes a value, since any may be a secret. An HTTP library would reject a bad header
too, but only at the first request, and with the value in its message.
"""

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from math import inf
from typing import Any, NamedTuple

from deltawire._base.settings import (
    NUMBER,
    TABLE,
    config_path,
)

# A token is renewed this long before it expires, as azure-identity does, or halfway if sooner.
RENEWAL_SECONDS = 300.0

Issued = str | tuple[str, float]  # a token, alone or with the Unix time at which it expires
KeyHook = Callable[[], Issued | Awaitable[Issued]]

_is_name = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII).fullmatch

MAX_STATE_MEMBERS = 32

# A version after 00 may add fields. No id is all zeros.
_PARENT = (
    r"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
    r"(-[0-9A-Za-z-]{0,200})?"
)
_MEMBER = r"[a-z0-9][a-z0-9_*/@-]{0,255}=[ -+\--<>-~]{1,256}"


def read_secret(variable: str) -> str:
    """Return the value of an environment variable. Raises ValueError if it is not set."""
    # The name is quoted only if it looks like one: a key is easily pasted in its place.
    if not (isinstance(variable, str) and re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable)):
        raise ValueError("expected the name of an environment variable, in capitals")
    if not (value := os.environ.get(variable, "").strip()):
        raise ValueError(f"the environment variable {variable} is not set")
    return value


def header_word(word: object) -> str:
    """Return a header's name or a key's scheme as it is. Raises ValueError if it is neither."""
    if not (isinstance(word, str) and _is_name(word)):
        raise ValueError("expected a name of letters, digits and hyphens")
    return word


def header_value(value: object, what: str = "the value") -> str:
    """Return a header's value, stripped. Raises ValueError, naming `what`, for a bad one."""
    if not isinstance(value, str):
        raise ValueError(f"{what} is not a string")
    if not ((value := value.strip()).isascii() and value.isprintable()):
        raise ValueError(f"{what} holds a character that cannot go in a header")
    return value


def read_headers(table: Mapping[str, str], read: Callable[[str], str] | None) -> dict[str, str]:
    """Return a table's headers, checked and under lower-case names.

    With `read`, each entry only names its value, and `read` fetches that.
    """
    if not TABLE.fits(table):
        raise ValueError(f"expected {TABLE.expected}")
    headers = {}
    for name, entry in table.items():
        with config_path(header_word(name)):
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
        """Return the kept token, or None if it is time to ask the hook for another."""
        kept = self._kept
        return kept.token if now < kept.renewal else None

    def unexpired(self, now: float) -> str | None:
        """Return the kept token until it expires. It stands in when the hook fails."""
        kept = self._kept
        return kept.token if now < kept.expiry else None

    def take(self, issued: object, now: float) -> str:
        """Keep and return the token in the hook's result. Raises ValueError if there is none."""
        token, expiry = issued if isinstance(issued, tuple) and len(issued) == 2 else (issued, now)
        if not (token := header_value(token, "its token")):
            raise ValueError("its token is empty")
        if not NUMBER.fits(expiry):
            raise ValueError("its token's expiry is not a Unix time")
        self._kept = _Kept(token, expiry - min(RENEWAL_SECONDS, (expiry - now) / 2), expiry)
        return token

    def forget(self, token: str) -> None:
        """Drop a token that the upstream has rejected, unless a newer one has replaced it."""
        if self._kept.token == token:
            self._kept = _Kept()


def trace_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the client's W3C Trace Context headers, as far as they are well formed.

    `tracestate` means nothing without `traceparent`, and so never goes alone.
    """
    if not re.fullmatch(_PARENT, parent := headers.get("traceparent", "").strip(" \t")):
        return {}
    members = [m for each in headers.get("tracestate", "").split(",") if (m := each.strip(" \t"))]
    if 0 < len(members) <= MAX_STATE_MEMBERS and all(re.fullmatch(_MEMBER, m) for m in members):
        return {"traceparent": parent, "tracestate": ",".join(members)}
    return {"traceparent": parent}
