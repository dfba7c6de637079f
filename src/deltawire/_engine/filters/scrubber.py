"""Passing native JSON through the filters, string by string."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from numbers import Number
from typing import Any

from deltawire._core import dumps
from deltawire._engine.filters.base import Filter, Rewriter
from deltawire._model.replies.decoder import parsed
from deltawire._model.replies.structure import UNKNOWN, PlaceMap, Unread

# A removed string that is shorter occurs everywhere by chance, so only its pattern looks for it.
_SHORTEST_QUOTE = 4
# With more quotes of each length, looking up a text's slices is faster than a search for each.
_SEARCHES_PER_LENGTH = 32
# A place for media can also hold a URL or a plain text, and a short run of these may be a key.
_is_base64 = re.compile(r"(?:data:[\w/+.;=-]+,)?[A-Za-z0-9+/=_-]{512,}").fullmatch


class Scrubber:
    """Rewrites every string and key as a text of its own, except at the places that are exempt.

    `quotes` holds what the filters took out of the reply's texts, and `passed` is a text that they
    have read already.
    """

    def __init__(
        self,
        filters: Sequence[Filter],
        new_rewriter: Callable[[], Rewriter | None],
        quotes: Mapping[str, str],
        passed: str,
    ) -> None:
        self._filters, self._new_rewriter = filters, new_rewriter
        self._quotes = _Quotes(quotes)
        self._whole = {"": "", passed: passed}  # each whole text that was read, as it is shown
        self.reads_numbers = False  # a number that is changed becomes a string
        self.is_cut = False  # any string may lack its end, so the rewriters keep what they hold
        self.read_value: Callable[[str], str] | None = None  # replaces `whole`, except for keys

    def scrub(self, value: Any, places: PlaceMap | Unread = UNKNOWN) -> Any:
        """The value as it may be shown."""
        if not self._filters:
            return value
        if isinstance(value, dict):
            return self._object(value, UNKNOWN if isinstance(places, Unread) else places)
        if isinstance(value, list):
            return [self.scrub(child, places) for child in value]
        if places is Unread.LABEL or value is None or isinstance(value, bool):
            return value
        if not isinstance(value, str):
            return self._number(value) if self.reads_numbers else value
        if places is Unread.MEDIA and _is_base64(value):
            return value
        return self._cut_text(value) if self.is_cut else (self.read_value or self.whole)(value)

    def _object(self, fields: dict[str, Any], places: PlaceMap) -> dict[str, Any]:
        """An object with its keys and values rewritten. Keys that are masked alike stay apart."""
        shown: dict[str, Any] = {}
        for number, (key, value) in enumerate(fields.items(), 1):
            name = key if key in places else self.whole(key)
            if name != key and (name in shown or name in fields):
                name = name + key_suffix(name, number, shown, fields)
            shown[name] = self.scrub(value, places.get(key, UNKNOWN))
        return shown

    def _number(self, number: object) -> object:
        """A number as it is, or as a string if the filters change its digits."""
        if not isinstance(number, Number):
            return number  # A tool's value may hold media, whose bytes no filter reads.
        text = dumps(number).decode()
        return number if (shown := self.whole(text)) == text else shown

    def whole(self, text: str) -> str:
        """A text as it is shown if it is known to be whole."""
        if text not in self._whole:
            is_clean = all(entry._leaves_alone(text) for entry in self._filters)
            self._whole[text] = self._unquoted(text, text if is_clean else self._read(text, True))
        return self._whole[text]

    def unfinished(self, text: str) -> str:
        """A text as it is shown if more might follow, and so without what the filters hold back."""
        return self._unquoted(text, self._read(text, False))

    def _cut_text(self, text: str) -> str:
        """A string that may lack its end, as it may be shown."""
        # A server may close the JSON that a limit has cut, so its strings are no more whole.
        if isinstance(value := parsed(text), dict | list):
            shown = self.scrub(value)
            return self.whole(text) if shown == value else dumps(shown).decode()
        return self.unfinished(text)

    def _read(self, text: str, is_whole: bool) -> str:
        """What a new rewriter shows of a text. It is closed only if the text is whole."""
        rewriter = self._new_rewriter()
        return text if rewriter is None or not text else rewriter._feed_parts([text], is_whole)[0]

    def _unquoted(self, text: str, shown: str) -> str:
        """The filtered form `shown` of a text, less what was taken out of the reply's texts.

        A quotation may lack the surroundings by which the pattern knew the text.
        """
        quoted = self._quotes.found_in(text)
        if quoted and self._quotes.found_in(shown):
            for old in quoted:
                shown = shown.replace(old, self._quotes.replacements[old])
        return shown


class _Quotes:
    """What was taken out of a reply's texts, which may be thousands of strings."""

    def __init__(self, quotes: Mapping[str, str]) -> None:
        self.replacements = {old: new for old, new in quotes.items() if _is_quotable(old, new)}
        self._lengths = set(map(len, self.replacements))
        self._places: dict[str, int] = {}

    def found_in(self, text: str) -> list[str]:
        """Return the quotes that a text holds, in the order in which they were taken out."""
        quotes = self.replacements
        if len(quotes) <= _SEARCHES_PER_LENGTH * len(self._lengths):
            return [old for old in quotes if old in text]
        self._places = self._places or {old: place for place, old in enumerate(quotes)}
        slices = (text[at : at + n] for n in self._lengths for at in range(len(text) - n + 1))
        return sorted(quotes.keys() & slices, key=self._places.__getitem__)


def key_suffix(key: str, number: int, *taken: Container[str]) -> str:
    """What to add to the key of an object's `number`th member, to keep it apart from the others.

    Two keys may be masked alike, and a parser would then drop one of their values.
    """
    while any(f"{key} ({number})" in keys for keys in taken):
        number += 1
    return f" ({number})"


def _is_quotable(old: str, new: str) -> bool:
    """Whether a removed string is worth looking for: long enough, and not in its replacement."""
    return len(old) >= _SHORTEST_QUOTE and old not in new
