"""The limit on a request's count of JSON values, which is checked before anything is parsed.

A limit on bytes does not bound what parsing costs. Two bytes can be a list that takes 80, and
Python's lock is held for as long as one text is being parsed:

    {"metadata": {"rows": [[[[1]]], [[[1]]], ...]}}     60 MiB of this takes gigabytes and seconds

Three things cost as much as many values, and so count as more than one:

- A string that conversion parses, which is a call's arguments or an envelope, counts as the values
  in it. So does any other in a member of the same name, if it opens as an object or an array does.
  The rest are one value each, however much they look like JSON.
- A long number, since the time to read one grows with the square of its digits.
- Sheer length, beyond `FREE_BYTES`, since a conversion makes several copies. Text beyond ASCII
  counts more: one emoji makes Python keep a whole string, and any that is joined to it, at four
  bytes for each character.

A reply may also restate a request's settings, as Responses does with its instructions and tools.
Those are written twice on the event loop, so `check_restated` gives them a lower limit.

A value takes two bytes at least. So most requests, and most of those strings, are too short to need
counting at all. The default limit is set so that parsing one request pauses its worker for about
half a second at most.
"""

import re
from base64 import urlsafe_b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress

from deltawire._base.enums import Json
from deltawire._core import count_values, dumps, loads
from deltawire._exchange.answers import rejection
from deltawire._model.envelopes import MARK
from deltawire._model.wrapped_envelopes import WRAPPED, unwrap
from deltawire._protocols import PROTOCOLS

# With these, the costliest requests that are known stay under 512 MiB at the default limits.
FREE_BYTES, BYTES_PER_VALUE, WIDE_BYTES_PER_VALUE = 8 << 20, 256, 48
# Among wide text, media count more too: a call's arguments may hold them, and become one string.
MEDIA_BYTES_PER_VALUE = 100
RESTATED_BYTES_PER_VALUE = 32
# A request may hold an envelope, and its state a call's arguments. Nothing deeper is parsed.
_LEVELS = 2
_MARK, _WRAPPED = MARK.encode(), WRAPPED.encode()
# Of a text that opens no container, a parser reads one value and stops. Only a number is costly.
_PARSED_START = rb"(?s)\s*+(?:[\[{].*|[-+.\deE]*)"

_Span = tuple[int, int]


def check_values(limit: int, content: bytes, history: bytes = b"") -> None:
    """Raise `Rejection` if a request and its stored history hold more than `limit` values."""
    if (size := len(content) + len(history)) // 2 < limit:
        return
    texts = [content, history] if history else [content]
    # All is taken for wide text at first, since finding out how much is takes longer.
    if _fit(texts, limit - _values_of_length(size, size)):
        return
    if size > FREE_BYTES and _fit(texts, limit - _values_of_length(size, _wide_size(texts, limit))):
        return
    message = (
        f"the request holds more than {limit} JSON values (max_body_values), counting its "
        "stored history, its calls' arguments, and long numbers and texts by their length"
    )
    raise rejection(413, "request_too_large", message)


def is_within(content: bytes, values: int, wide_bytes: int) -> bool:
    """Whether a text holds at most so many values, and so many bytes that may be wide text."""
    if len(content) // 2 >= values and not _fit([content], values):
        return False
    return len(content) <= wide_bytes or _wide_size([content], values) <= wide_bytes


def check_restated(limit: int, body: Json, items_field: str) -> None:
    """Raise `Rejection` if the fields besides the items are too long for a reply to restate."""
    most = max(limit * RESTATED_BYTES_PER_VALUE, FREE_BYTES)
    with suppress(RecursionError):  # Conversion names that fault.
        if len(dumps(body | {items_field: None})) > most:
            message = (
                f"the request's fields other than {items_field} take more than {most} bytes, "
                "and its reply would restate them (max_body_values raises this limit)"
            )
            raise rejection(413, "request_too_large", message)


def _values_of_length(size: int, wide_size: int) -> int:
    """Return how many values so many bytes count as, of which `wide_size` may be wide text."""
    wide = max(wide_size - FREE_BYTES, 0)
    per_value = MEDIA_BYTES_PER_VALUE if wide_size else BYTES_PER_VALUE
    return wide // WIDE_BYTES_PER_VALUE + max(size - FREE_BYTES - wide, 0) // per_value


def _fit(texts: Iterable[bytes], left: int, levels: int = _LEVELS) -> bool:
    """Whether the texts hold at most `left` values, with so many levels of JSON in strings."""
    names = _quoted(each.endpoint.json_text_fields for each in PROTOCOLS.values())
    found, inner_bytes = [], 0
    for text in texts:
        count, spans = count_values(text, left, names, _MARK)
        if (left := left - count) < 0:
            return False
        if spans:
            found.append((text, spans))
            inner_bytes += sum([end - start for start, end in spans])
    if not levels or inner_bytes // 2 <= left:
        return True
    return _fit((inner for each in found for inner in _inner_texts(*each)), left, levels - 1)


def _inner_texts(text: bytes, spans: list[_Span]) -> Iterator[bytes]:
    """Yield what the strings at these places hold. One that is damaged will not be parsed."""
    for start, end in spans:
        with suppress(ValueError):
            string = loads(text[start:end])
            yield from map(_parsed_start, map(_opened, unwrap(string) or (string,)))


def _opened(string: str) -> bytes:
    """Return the JSON in an envelope, or else the string itself."""
    inner = string.encode(errors="replace")
    with suppress(ValueError):
        return urlsafe_b64decode(inner[len(_MARK) :]) if inner.startswith(_MARK) else inner
    return b""


def _parsed_start(text: bytes) -> bytes:
    """Return as much of a text as may become values. The commas of a patch or a table do not."""
    found = re.match(_PARSED_START, text)
    return found[0] if found else text


def _wide_size(texts: list[bytes], limit: int) -> int:
    """Return how many bytes may become wide text: none if all is ASCII, else all but the media."""
    if all(map(_is_ascii, texts)):
        return 0
    names = _quoted(each.endpoint.media_fields for each in PROTOCOLS.values())
    size = sum(map(len, texts))
    for text in texts:
        for start, end in count_values(text, limit, names, _MARK)[1]:
            # The core also gives the members whose names it cannot read for their escapes.
            is_named = text[max(start - 64, 0) : start].rstrip(b": \t\r\n").endswith(names)
            if is_named and _is_ascii(media := text[start:end]) and b" " not in media:
                size -= len(media)
    return size


def _is_ascii(text: bytes) -> bool:
    """Whether JSON is sure to hold only ASCII. An escape or an envelope may hide anything."""
    return text.isascii() and not any(sign in text for sign in (b"\\u", _MARK, _WRAPPED))


def _quoted(lists: Iterable[tuple[str, ...]]) -> tuple[bytes, ...]:
    """Return each of the names in these lists once, as JSON."""
    return tuple({b'"%b"' % name.encode() for names in lists for name in names})
