"""What the filters of one reply have changed, and keeping that out of native data."""

import re
from collections.abc import Sequence
from typing import Any

from deltawire._core import Part
from deltawire._engine.filters.base import Filter, Rewriter
from deltawire._model.enums import PartKind
from deltawire._model.losses import Loss, LossCode
from deltawire._protocols.common.structure import is_label, spelled

# A removed string that is shorter occurs everywhere by chance, so only its pattern looks for it.
_SHORTEST_QUOTE = 4
_is_base64 = re.compile(r"(?:data:[\w/+.;=-]+,)?[A-Za-z0-9+/=_-]{512,}").fullmatch


class Report:
    """The losses of one reply, and the text that they stand for."""

    def __init__(self, filters: Sequence[Filter]) -> None:
        self._filters = [f for f in filters if type(f).rewriter is not Filter.rewriter]
        self._used: list[Rewriter] = []
        self.judges = [f for f in filters if type(f).allows is not Filter.allows]
        self.has_changed = False  # whether any text was changed, or any call refused
        self.source: str | None = None
        self.losses: dict[tuple[str, str], Loss] = {}

    def set_source(self, source: str | None) -> None:
        self.source = source

    def lose(self, where: int | str, code: LossCode, detail: str) -> None:
        """Report a loss once. A number stands for the part with that index."""
        path = f"parts[{where}]" if isinstance(where, int) else where
        self.losses.setdefault((path, code), Loss(path, code, detail))

    def rewriters(self, kind: PartKind) -> list[Rewriter]:
        """New rewriters for one text of the reply, in the filters' order."""
        rewriters = self._new_rewriters(kind)
        self._used += rewriters
        return rewriters

    def hides_logprobs(self, part: Part) -> bool:
        """Whether an ended part's logprobs must stay back, which is then reported.

        Servers put the tokens of one part with another, so tokens beyond the part's own text may
        be those of a call that is yet to be refused.
        """
        if not part.has_logprobs:
            return False
        tokens = spelled(part.logprobs)
        text = tokens.decode(errors="replace")
        is_hidden = (
            self.has_changed
            or (bool(self.judges) and len(tokens) > part.size)
            or self.scrub(text, PartKind.TEXT, part.text) != text
        )
        if is_hidden:
            self.lose(part.index, "logprobs", "they may spell out what was filtered")
        return is_hidden

    def scrub(self, value: Any, kind: PartKind = PartKind.TEXT, passed: str = "") -> Any:
        """Native JSON with each string of prose rewritten as a text of its own, but `passed`."""
        if not (self._filters and value):
            return value
        quotes = {old: new for used in self._used for old, new in used._replaced().items()}
        return self._scrub(value, kind, passed, quotes)

    def _scrub(self, value: Any, kind: PartKind, passed: str, quotes: dict[str, str]) -> Any:
        if isinstance(value, dict):
            return {
                key: child
                if isinstance(child, str) and is_label(key)
                else self._scrub(child, kind, passed, quotes)
                for key, child in value.items()
            }
        if isinstance(value, list):
            return [self._scrub(child, kind, passed, quotes) for child in value]
        if not (value and isinstance(value, str)) or value == passed or _is_base64(value):
            return value
        text = value
        for rewriter in self._new_rewriters(kind):
            text = rewriter._feed_parts([text], True)[0]
        # A quotation may lack the surroundings by which the pattern knew the text.
        for old, new in quotes.items():
            if len(old) >= _SHORTEST_QUOTE and old in value and old not in new:
                text = text.replace(old, new)
        return text

    def _new_rewriters(self, kind: PartKind) -> list[Rewriter]:
        rewriters = [r for f in self._filters if (r := f.rewriter(kind)) is not None]
        if not all(isinstance(rewriter, Rewriter) for rewriter in rewriters):
            raise TypeError("a filter's rewriter() must return a deltawire.Rewriter or None")
        return rewriters
