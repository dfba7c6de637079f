"""Keeping keys out of errors, logs and reports.

A server that rejects a key often quotes it, and that error goes on to a client or a log:

    {"error": {"message": "Incorrect API key provided: sk-proj-a1B2c3D4e5F6g7..."}}

There are two defences. `Secrets` knows the keys that were sent to one upstream, and masks them
however they were escaped or shortened. `harmless` knows no key, and masks whatever has the shape
of a well-known vendor's. `_exchange/safe_logging.py` keeps prompts out of logs.
"""

import re
from urllib.parse import unquote, unquote_plus, urlsplit

MASK = "[key]"
# Anything shorter may be a placeholder such as "x", which also occurs inside ordinary words.
MIN_SECRET_LENGTH = 8
# This much of a secret is known for one even if a shortened message ends there.
MIN_START_LENGTH = 12

_KEY_STARTS = ("sk-", "csk-", "gsk_", "xai-", "pplx-", "hf_", "AIza")
_KEY = rf"\b({'|'.join(_KEY_STARTS)})[\w*-]{{16,}}"
_CUT = r'(?=\.\.\.|…|\\u2026|"|\Z)'


class Secrets:
    """API keys, and the credentials and query values of the URL that they are sent to."""

    def __init__(self, url: str, *keys: str | None) -> None:
        parts = urlsplit(url.strip())
        credentials = {(key or "").strip() for key in keys}
        credentials.add(unquote(parts.password or parts.username or ""))
        values = [pair.split("=", 1)[-1] for pair in parts.query.split("&")]
        secrets = credentials | {read(v) for v in values for read in (unquote, unquote_plus)}
        # The longest goes first, since one secret may hold another.
        self._long = [
            secret
            for secret in sorted(secrets, key=lambda secret: (-len(secret), secret))
            if len(secret) >= MIN_SECRET_LENGTH
        ]
        self._short = [secret for secret in credentials if 0 < len(secret) < MIN_SECRET_LENGTH]

    def redact(self, text: str, *, placeholders: bool = False) -> str:
        """Return the text with each secret masked.

        A short key is masked only with `placeholders`, and only where it stands as a whole word.
        """
        for secret in self._long:
            # A token may have thousands of characters, and its pattern takes long to compile.
            if secret[0].isalnum() and secret[-1] != "\\":  # Either end could be half an escape.
                text = text.replace(secret, MASK)
            if re.search(_spellings(secret[:MIN_START_LENGTH]), text):
                text = re.sub(_spellings(secret), MASK, text)
        for secret in self._short if placeholders else ():
            text = re.sub(rf"(?<![\w-]){_spellings(secret)}(?![\w-])", MASK, text)
        return text

    def redact_bytes(self, data: bytes) -> bytes:
        """Return a body with each secret masked. Its other bytes stay, be they UTF-8 or not."""
        return self.redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _spellings(secret: str) -> str:
    """Return a pattern for a secret in any escaping, whole or cut short after its start."""
    whole = [f"(?:{_escapes(character)})" for character in secret[:MIN_START_LENGTH]]
    rest = [f"(?:{_escapes(character)}|{_CUT})" for character in secret[MIN_START_LENGTH:]]
    return "".join(whole + rest)


def _escapes(character: str) -> str:
    """Return a pattern for a character: plain, or escaped for a URL, JSON, or JSON in JSON."""
    percent = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    plain = re.escape(character) if character.isalnum() else rf"\\{{0,3}}{re.escape(character)}"
    return rf"(?i:{percent}|\\{{1,2}}u{ord(character):04x})|{plain}"


def harmless(text: str) -> str:
    """Return an upstream's text without control characters or anything shaped like an API key."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else "?" for character in text)
    for start in _KEY_STARTS:  # These are sought several times faster than the pattern.
        if start in text:
            return re.sub(_KEY, "(key)", text)
    return text


def bare_url(url: str) -> str | None:
    """Return a URL without its credentials and query, or None if it cannot be parsed."""
    url = url.partition("?")[0].partition("#")[0]
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        _ = parts.port  # This fails where a slash in a password has split the userinfo.
    except ValueError:
        return None
    host = parts.netloc.rpartition("@")[2]
    path = parts.path.partition(";")[0]
    bare = parts._replace(netloc=host, path=path).geturl()
    return harmless(bare[:512])
