r"""Rewriting a text that may be JSON, in which the reader sees the decoded strings.

A pattern that reads the JSON itself takes the `n` of `\n` for a letter, misses `\u0040`, and can
leave the text invalid. So each string is decoded, rewritten as a text of its own, and encoded
again. An escape that no match touches keeps its spelling, so an unchanged text keeps its bytes.

Prose may begin with a bracket or a quote too, and a match in it may include that. So the opening
waits until it shows what it is. Where JSON turns out to be invalid later, the rest is prose.
"""

import json
import re
from collections import deque
from collections.abc import Callable, Mapping

from deltawire._base.errors import LimitExceeded
from deltawire._engine.filters.base import Rewriter
from deltawire._engine.filters.scrubber import key_suffix
from deltawire._model.replies.decoder import parsed

_LONGEST_OPENING = 256  # what has looked like JSON for this long is taken for it

may_be_json = re.compile(r'\s*[\[{"`]').match
_fence = re.compile(r"\s*(?:```(?i:json)?\s*)?").match
_is_part_of_fence = re.compile(r"\s*(?:``?|```(?i:j|js|jso))").fullmatch
# The start of an array or object up to its first string, and a string that nothing follows.
_containers = re.compile(r"[\[{][\[\]{}\s,\d.+Etruefalsn-]*(?:`+\s*)?").match
_is_lone_string = re.compile(r'"(?:[^"\\\n]|\\.?)*+(?:"\s*)?').fullmatch

_punctuation = re.compile(r"[\s,:]*").match
_bare = re.compile(r'[^\[\]{},:"]*').match
_is_word = re.compile(r"[\w.+-]*\s*", re.ASCII).fullmatch
_scalar = re.compile(r"(?:(-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)|true|false|null)(\s*)").fullmatch
_characters = re.compile(r'[^"\\\x00-\x1f]*').match
_HIGH = r"\\u[dD][89abAB][0-9a-fA-F]{2}"
_escape = re.compile(
    rf'{_HIGH}\\u[dD][c-fC-F][0-9a-fA-F]{{2}}|\\u[0-9a-fA-F]{{4}}|\\["\\/bfnrt]'
).match
_is_part_of_escape = re.compile(rf"(?:{_HIGH})?(?:\\(?:u[0-9a-fA-F]{{0,3}})?)?").fullmatch

Shown = list[list[str]]  # the output for each part, in pieces


class TextOrJson(Rewriter):
    """Gives prose to `prose`, and each string or number of JSON to a rewriter of its own."""

    def __init__(self, prose: Rewriter, new: Callable[[], Rewriter], max_held: int) -> None:
        self._prose, self._new, self._max_held = prose, new, max_held
        self._opening = [""]  # the text so far, part by part, until it is known what it is
        self._reader: Rewriter | None = None

    def feed(self, text: str, /) -> str:
        return self._feed_parts([text], False)[0]

    def close(self) -> str:
        return self._feed_parts([""], True)[0]

    def _replaced(self) -> Mapping[str, str]:
        return self._prose._replaced()

    def _feed_parts(self, pieces: list[str], is_last: bool) -> list[str]:
        if self._reader is not None:
            return self._reader._feed_parts(pieces, is_last)
        self._opening[-1:] = [self._opening[-1] + pieces[0], *pieces[1:]]
        text = "".join(self._opening)
        if (is_json := _is_json(text, is_last)) is None:
            return [""]
        self._reader = self._prose
        if is_json:
            self._reader = _JsonScanner(self, _fence(text).end())  # type: ignore[union-attr]
        # Later deltas go straight to the reader, so prose pays nothing for this class.
        self.feed = self._reader.feed  # type: ignore[method-assign]
        return self._reader._feed_parts(self._opening, is_last)


def _is_json(text: str, is_whole: bool) -> bool | None:
    """Whether a text that begins like this is JSON. None means that it is too soon to say."""
    if not (may_be_json(text) or text.isspace() or not text):
        return False
    body = text[_fence(text).end() :]  # type: ignore[union-attr]
    if (opening := _containers(body)) and opening.end() < len(body):
        before = opening[0].rstrip()
        is_open = before.count("[") + before.count("{") > before.count("]") + before.count("}")
        return is_open and body[opening.end()] == '"'
    if body and not (opening or _is_lone_string(body) or _is_part_of_fence(text)):
        return False
    if is_whole:
        return parsed(body.rstrip().removesuffix("```")) is not None
    return True if len(text) > _LONGEST_OPENING else None


class _JsonScanner(Rewriter):
    """Reads JSON after a fence of `skip` characters. It checks tokens, but not their order."""

    def __init__(self, owner: TextOrJson, skip: int) -> None:
        self._owner, self._skip = owner, skip
        self._open: list[_Keys | None] = []  # the open objects, with None for an array
        self._is_at_key = False  # whether a string here would be a key, if this is an object
        self._rest = ""  # the start of a number, a literal or an escape
        self._late_ends = 0  # the ends of parts that came within `_rest`, and leave after it
        self._string: _String | None = None
        self._prose: Rewriter | None = None  # the reader of the remainder, once that is no JSON

    def feed(self, text: str, /) -> str:
        return self._feed_parts([text], False)[0]

    def _feed_parts(self, pieces: list[str], is_last: bool) -> list[str]:
        shown: Shown = [[]]
        for number, piece in enumerate(pieces):
            self._late_ends += bool(number)
            if not self._rest:
                self._end_parts(shown)
            self._read(self._rest + piece, shown, is_last and number == len(pieces) - 1)
        if is_last:
            self._end_parts(shown)
            if self._string is not None:
                self._string.close(shown)
            elif self._prose is not None:
                _add(shown, self._prose._feed_parts([""], True))
        return ["".join(texts) for texts in shown]

    def _end_parts(self, shown: Shown) -> None:
        """Pass on the ends of parts that waited for a token to be whole."""
        for _ in range(self._late_ends):
            if self._string is not None:
                self._string.end_part(shown)
            else:
                _add(shown, self._prose._feed_parts(["", ""], False) if self._prose else ["", ""])
        self._late_ends = 0

    def _read(self, text: str, shown: Shown, is_last: bool) -> None:
        """Read as much of a text as can be decided, and keep the remainder in `_rest`."""
        at = min(self._skip, len(text))
        self._skip -= at
        shown[-1].append(text[:at])
        while at < len(text) and self._prose is None:
            step = self._read_between if self._string is None else self._read_within
            if (end := step(text, at, shown, is_last)) == at:
                break
            at = end
            self._end_parts(shown)
        self._rest = text[at:]
        if self._prose is not None:
            _add(shown, self._prose._feed_parts([self._rest], False))
            self._rest = ""
        elif len(self._rest) > self._owner._max_held:
            raise LimitExceeded("max_held", self._owner._max_held)

    def _read_between(self, text: str, at: int, shown: Shown, is_last: bool) -> int:
        """Read one step outside a string, and return where it ends."""
        end, first = _punctuation(text, at).end(), text[at]  # type: ignore[union-attr]
        if end > at:
            self._is_at_key |= "," in text[at:end]
        elif first in '"[{' or (self._open and first in "]}"):
            self._follow(first)
            end += 1
        else:
            return self._read_scalar(text, at, shown, is_last)
        shown[-1].append(text[at:end])
        return end

    def _follow(self, mark: str) -> None:
        """Take a bracket, or the quote that opens a string."""
        if mark == '"':
            keys = self._open[-1] if self._open and self._is_at_key else None
            self._string = _String(self._owner._new(), keys)
        elif mark in "[{":
            self._open.append(_Keys() if mark == "{" else None)
        else:
            self._open.pop()
        self._is_at_key = mark == "{"

    def _read_scalar(self, text: str, at: int, shown: Shown, is_last: bool) -> int:
        """Read a number or literal once what follows has shown that it stands alone."""
        end = _bare(text, at).end()  # type: ignore[union-attr]
        if self._open and end == len(text) and not is_last and _is_word(text, at):
            return at
        if not (self._open and (scalar := _scalar(text, at, end))):
            self._prose = self._owner._prose
            return at
        number = scalar[1]
        masked = number and self._owner._new()._feed_parts([number], True)[0]
        # Only a string can hold a replacement.
        shown[-1].append(scalar[0] if masked == number else f'"{_encoded(masked)}"{scalar[2]}')
        return end

    def _read_within(self, text: str, at: int, shown: Shown, is_last: bool) -> int:
        """Read one step inside a string, and return where it ends."""
        string = self._string
        assert string is not None
        if (end := _characters(text, at).end()) > at:  # type: ignore[union-attr]
            string.add(text[at:end], shown)
            return end
        if text[at] == '"':
            string.close(shown)
            shown[-1].append('"')
            self._string = None
            return at + 1
        if not is_last and _is_part_of_escape(text, at):
            return at
        # A stray backslash or line break is invalid, and stands for itself.
        spelling = escape[0] if (escape := _escape(text, at)) else text[at]
        string.add_escape(json.loads(f'"{spelling}"') if escape else spelling, spelling, shown)
        return at + len(spelling)


class _Keys:
    """The keys of one object so far."""

    def __init__(self) -> None:
        self._originals: dict[str, str] = {}  # by the key as it was shown
        self._count = 0

    def add(self, original: str, masked: str) -> str:
        """Take the next key, and return its suffix. One that the model repeated gets none."""
        self._count += 1
        if self._originals.setdefault(masked, original) == original:
            return ""
        suffix = key_suffix(masked, self._count, self._originals)
        self._originals[masked + suffix] = original
        return suffix


class _String:
    """One string of JSON on its way through a rewriter.

    The rewriter is given each escape as a part of its own, so its output says which ones it kept.
    """

    def __init__(self, rewriter: Rewriter, keys: _Keys | None) -> None:
        self._rewriter = rewriter
        self._keys = keys  # those of its object, if this string is a key
        self._original: list[str] = []  # only a key's text is kept
        self._masked: list[str] = []
        self._is_empty = True
        # For each of those parts that has yet to come out: the character that it holds, if it is
        # an escape, that escape's spelling, and whether a part of the reply ends with it.
        self._parts: deque[tuple[str, str, bool]] = deque()

    def add(self, text: str, shown: Shown) -> None:
        self._is_empty = False
        self._show([text], False, shown)

    def add_escape(self, character: str, spelling: str, shown: Shown) -> None:
        self._is_empty = False
        self._parts += [("", "", False), (character, spelling, False)]
        self._show(["", character, ""], False, shown)

    def end_part(self, shown: Shown) -> None:
        self._parts.append(("", "", True))
        self._show(["", ""], False, shown)

    def close(self, shown: Shown) -> None:
        if not self._is_empty:
            self._show([""], True, shown)
        shown += [[] for _, _, ends_part in self._parts if ends_part]
        if self._keys is not None:
            shown[-1].append(self._keys.add("".join(self._original), "".join(self._masked)))

    def _show(self, pieces: list[str], is_last: bool, shown: Shown) -> None:
        """Give pieces to the string's rewriter, and add what it returns to `shown`, encoded."""
        masked = self._rewriter._feed_parts(pieces, is_last)
        if self._keys is not None:
            self._original += pieces
            self._masked += masked
        for number, piece in enumerate(masked):
            if number and self._parts.popleft()[2]:
                shown.append([])
            if piece:
                is_kept = self._parts and self._parts[0][0] == piece
                shown[-1].append(self._parts[0][1] if is_kept else _encoded(piece))


def _encoded(text: str) -> str:
    """A text as it is written inside a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _add(shown: Shown, pieces: list[str]) -> None:
    """Add a rewriter's output to `shown`. Each piece after the first begins a new part."""
    shown[-1].append(pieces[0])
    shown += [[piece] for piece in pieces[1:]]
