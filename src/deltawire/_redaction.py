"""Removing an endpoint's secrets from what it says. Servers quote the key that they reject."""

import re
from urllib.parse import unquote, unquote_plus, urlsplit

MASK = "[key]"
# Anything shorter may be a placeholder such as "x", which also occurs inside ordinary words.
MIN_SECRET_LENGTH = 8
# This much of a secret is known for one even if a shortened message ends there.
MIN_START_LENGTH = 12

_CUT = r'(?=\.\.\.|…|\\u2026|"|\Z)'


class Secrets:
    """An API key, and the credentials and query values of the URL that it is sent to."""

    def __init__(self, url: str, key: str | None) -> None:
        parts = urlsplit(url.strip())
        credentials = {(key or "").strip(), unquote(parts.password or parts.username or "")}
        values = [pair.split("=", 1)[-1] for pair in parts.query.split("&")]
        secrets = credentials | {read(v) for v in values for read in (unquote, unquote_plus)}
        # The longest goes first, since one secret may hold another.
        self._long = [
            _spellings(secret)
            for secret in sorted(secrets, key=lambda secret: (-len(secret), secret))
            if len(secret) >= MIN_SECRET_LENGTH
        ]
        self._short = [
            rf"(?<![\w-]){_spellings(secret)}(?![\w-])"
            for secret in credentials
            if 0 < len(secret) < MIN_SECRET_LENGTH
        ]

    def redact(self, text: str, *, placeholders: bool = False) -> str:
        """With `placeholders`, a short key goes too, where it stands as a word."""
        for pattern in self._long + self._short if placeholders else self._long:
            text = re.sub(pattern, MASK, text)
        return text


def _spellings(secret: str) -> str:
    whole = [f"(?:{_escapes(character)})" for character in secret[:MIN_START_LENGTH]]
    rest = [f"(?:{_escapes(character)}|{_CUT})" for character in secret[MIN_START_LENGTH:]]
    return "".join(whole + rest)


def _escapes(character: str) -> str:
    """A character as itself, in a URL, in JSON, or in JSON that is quoted in JSON."""
    percent = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    plain = re.escape(character) if character.isalnum() else rf"\\{{0,3}}{re.escape(character)}"
    return rf"(?i:{percent}|\\{{1,2}}u{ord(character):04x})|{plain}"
