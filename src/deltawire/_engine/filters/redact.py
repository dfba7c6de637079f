"""`re.sub` on a text that arrives in pieces.

A match can span deltas, and text that has been shown cannot be taken back:

    "Write to ada@exa"    shows "Write to ", and holds the rest
    "mple.com today"      shows "[email] ", and holds "today", which could begin another address

So text is held from the first place at which more text could change what matches, which
`partial.py` finds. All before that place is decided, and is replaced just as `re.sub` would replace
it. `max_held` bounds what is held, and with it the memory and the time of one search.
"""

import re
from collections import deque
from collections.abc import Callable, Mapping

from deltawire._base.enums import PartKind
from deltawire._base.errors import LimitExceeded
from deltawire._base.settings import at_least, check
from deltawire._engine.filters.base import BuiltInFilter, Rewriter
from deltawire._engine.filters.json_text import TextOrJson, may_be_json
from deltawire._engine.filters.partial import Searcher

Replacement = str | Callable[[re.Match[str]], str]

_SHORT = 256  # a window up to this size is searched again for every delta
_SLICE = 1024  # `re` can take quadratic time, so a long delta is searched in slices


class Redact(BuiltInFilter):
    r"""Replaces matches as `re.sub` would, in text, reasoning, refusals and transcripts.

    Text waits only while it could still become a match. If more than `max_held` characters are
    waiting, the stream fails. In a text that is JSON, each decoded string is a text of its own.
    A masked number there becomes a string, and a key that is masked like an earlier one gets its
    position added. Adjacent parts of one kind are one text, since clients join them.

    `replacement` is a template or a function of the match. The function is also called for copies
    of the text, so it should give equal matches equal replacements. A match's offsets are not those
    of the whole text.

    An upstream's error may quote the model and cut the quotation short, so what could be the start
    of a match becomes "…" there.

    A pattern that opens with a run or a repeated group, such as `\w+@`, takes time linear in a
    word's length. Others, such as `(?!www)\w+@` or one with a back reference, can take quadratic
    time in a word of up to `max_held` characters.
    """

    def __init__(
        self, pattern: str | re.Pattern[str], replacement: Replacement, *, max_held: int = 8192
    ) -> None:
        self._pattern = re.compile(pattern)
        if not isinstance(self._pattern.pattern, str):
            raise TypeError("the pattern must be text, not bytes")
        if isinstance(replacement, str):
            self._pattern.sub(replacement, "")  # A bad template fails now, not in a stream.
        elif not callable(replacement):
            raise TypeError("the replacement must be a string, or a function of the match")
        check(at_least(1), max_held=max_held)
        self._replacement, self._max_held = replacement, max_held
        self._searcher = Searcher(self._pattern)

    def _settings(self) -> object:
        own = self._pattern, self._replacement, self._max_held
        return own if type(self) is Redact else None

    def rewriter(self, kind: PartKind) -> Rewriter:
        return self._reader({})

    def _reader(self, found: dict[str, str]) -> Rewriter:
        """A rewriter for one text, which records its replacements in `found`."""
        # A string of JSON is often JSON again, so it gets the same kind of reader.
        return TextOrJson(_Scanner(self, found), lambda: self._reader(found), self._max_held)

    def _leaves_alone(self, text: str) -> bool:
        # A subclass may have a rewriter of its own, and a long text is searched only in slices.
        if type(self).rewriter is not Redact.rewriter or len(text) > _SLICE or may_be_json(text):
            return False
        return next(self._searcher.matches(text, 0), None) is None

    def _replace(self, match: re.Match[str]) -> str:
        replacement = self._replacement
        if isinstance(replacement, str):
            return match.expand(replacement) if "\\" in replacement else replacement
        return replacement(match) or ""


class _Scanner(Rewriter):
    """Replaces the matches in one text that is not JSON.

    `_window` has the held text from `_start` on, and before that what the pattern can see behind a
    match. Between two searches of a long window its pieces wait in `_backlog`, since adding each to
    the window would copy all of it.
    """

    __slots__ = (
        "_backlog",
        "_behind",
        "_due",
        "_ends",
        "_found",
        "_redact",
        "_search",
        "_short",
        "_size",
        "_start",
        "_window",
    )

    def __init__(self, redact: Redact, found: dict[str, str]) -> None:
        self._redact = redact
        self._search = redact._searcher.partial.pattern.search
        self._behind = redact._searcher.partial.behind
        self._short = min(_SHORT, redact._max_held)
        self._window = ""
        self._start = 0
        self._due = 0  # how much must be held before the next search
        self._ends: deque[int] = deque()  # where parts end in the window
        self._found = found
        self._backlog: list[str] = []
        self._size = 0  # of the backlog

    def feed(self, text: str, /) -> str:
        # Nearly every delta takes this way, so `_advance` is written out.
        window = self._window + text
        start = self._start
        cut = len(window)
        if cut >= self._short:
            return self._feed_parts([text], False)[0]
        if attempt := self._search(window, start):
            if attempt.end() != cut:
                return self._feed_parts([text], False)[0]
            cut = attempt.start()
        if cut > (behind := self._behind):
            self._window = window[cut - behind :]
            self._start = behind
        else:
            self._window = window
            self._start = cut
        return window[start:cut]

    def close(self) -> str:
        return self._feed_parts([""], True)[0]

    def _replaced(self) -> Mapping[str, str]:
        return self._found

    def _feed_parts(self, pieces: list[str], is_last: bool) -> list[str]:
        shown: list[list[str]] = [[]]
        for number, piece in enumerate(pieces):
            if number:
                self._ends.append(len(self._window) + self._size)
                self._show(self._start, shown)
            for at in range(0, len(piece), _SLICE):
                self._add(piece[at : at + _SLICE], shown)
        if is_last:
            self._window += "".join(self._backlog)
            self._release(len(self._window) + 1, shown)
        return ["".join(texts) for texts in shown]

    def _add(self, text: str, shown: list[list[str]]) -> None:
        """Take more text, and search the window if it has grown enough since the last search."""
        if self._backlog:
            self._backlog.append(text)
            self._size += len(text)
            if self._size - self._start < self._due:
                return
            text, self._backlog, self._size = "".join(self._backlog), [], 0
        self._window += text
        self._scan(shown)
        if self._due:
            self._backlog, self._size, self._window = [self._window], len(self._window), ""
        # A limit of 0 keeps `feed` off its short way, which knows nothing of the backlog.
        self._short = 0 if self._due else min(_SHORT, self._redact._max_held)

    def _scan(self, shown: list[list[str]]) -> None:
        """Show all of the window that is decided. Raises `LimitExceeded` if too much is left."""
        limit = self._redact._max_held
        cut = self._redact._searcher.undecided_from(self._window, self._start)
        held = len(self._window) - cut
        if held > limit:
            raise LimitExceeded("max_held", limit)
        # Searching a long window again only once it has grown by a share keeps the time linear.
        self._due = min(held + held // 32, limit + 1) if held > _SHORT else 0
        if cut > self._start:
            self._release(cut, shown)
            self._advance(max(0, cut - self._behind))

    def _release(self, cut: int, shown: list[list[str]]) -> None:
        """Show the text before `cut`. An empty match right there is found again next time."""
        for match in self._redact._searcher.matches(self._window, self._start):
            if match.start() >= cut:
                break
            self._show(match.start(), shown)
            shown[-1].append(replacement := self._redact._replace(match))
            if replacement != match[0]:
                self._found[match[0]] = replacement
            self._start = match.end()
        self._show(cut, shown)

    def _show(self, stop: int, shown: list[list[str]]) -> None:
        """Show text unchanged, each piece in the part that it came in."""
        while self._ends and self._ends[0] <= stop:
            end = max(self._ends.popleft(), self._start)
            shown[-1].append(self._window[self._start : end])
            shown.append([])
            self._start = end
        shown[-1].append(self._window[self._start : stop])
        self._start = stop

    def _advance(self, count: int) -> None:
        """Forget the first `count` characters of the window."""
        self._window = self._window[count:]
        self._start -= count
        self._ends = deque([end - count for end in self._ends])
