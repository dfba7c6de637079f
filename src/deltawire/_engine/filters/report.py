"""What the filters of one reply have changed, and keeping that out of native data.

All parts of a pipeline share one `FilterReport`. It hands out the rewriters, and so learns what
they take out of the reply's texts. A citation or a search result may quote that without the
surroundings by which a pattern knew it, so each `Scrubber` that the report makes looks for it too.
"""

import re
from collections.abc import Sequence
from typing import Any

from deltawire._base.enums import PartKind
from deltawire._base.losses import ReplyLosses
from deltawire._core import Part
from deltawire._engine.filters.base import Chain, Filter, Rewriter
from deltawire._engine.filters.scrubber import Scrubber
from deltawire._model.replies.structure import UNKNOWN, PlaceMap, structure_of

# A path joins the upstream's keys and is cut at 64 characters, either of which can hide a match.
_is_plain_path = re.compile(r"[\w.\[\]-]{0,63}").fullmatch


class FilterReport(ReplyLosses):
    """One reply's filters, their losses, and what they have taken out of its texts."""

    def __init__(self, filters: Sequence[Filter]) -> None:
        super().__init__()
        self.rewriting = [f for f in filters if type(f).rewriter is not Filter.rewriter]
        self._used: list[Rewriter] = []
        self.judges = [f for f in filters if type(f).allows is not Filter.allows]
        self.has_changed = False  # whether any text was changed, or any call refused
        self.source: str | None = None
        self.structure, self.spelling = structure_of(None)

    def set_source(self, source: str | None) -> None:
        """Note the upstream's protocol, which says how its native data is to be read."""
        self.source = source
        self.structure, self.spelling = structure_of(source)

    def rewriter(self, kind: PartKind) -> Rewriter | None:
        """The rewriter for one text of the reply. What it takes out is looked for in copies."""
        if (rewriter := self.new_rewriter(kind)) is not None:
            self._used.append(rewriter)
        return rewriter

    def new_rewriter(self, kind: PartKind) -> Rewriter | None:
        """All the filters' rewriters for one text, as one. None means that they have none."""
        rewriters = [r for f in self.rewriting if (r := f.rewriter(kind)) is not None]
        if not all(isinstance(rewriter, Rewriter) for rewriter in rewriters):
            raise TypeError("a filter's rewriter() must return a deltawire.Rewriter or None")
        return Chain(rewriters) if len(rewriters) > 1 else next(iter(rewriters), None)

    def hides_logprobs(self, part: Part) -> bool:
        """Whether an ended part's logprobs must stay back, which is then reported.

        Servers put the tokens of one part with another, so tokens beyond the part's own text may
        be those of a call that is yet to be refused.
        """
        if not part.has_logprobs:
            return False
        entries = part.logprobs
        tokens = self.spelling.logprob_text(entries)
        # The entries also hold the tokens that the model did not choose.
        copies = [tokens.decode(errors="replace"), entries]
        is_hidden = (
            self.has_changed
            or (bool(self.judges) and len(tokens) > part.size)
            or self.scrubber(passed=part.text).scrub(copies) != copies
        )
        if is_hidden:
            self.lose(part.index, "logprobs", "they may spell out what was filtered")
        return is_hidden

    def scrub(self, value: Any, places: PlaceMap = UNKNOWN) -> Any:
        """Native JSON, with each string and key rewritten that `places` does not exempt."""
        return value and self.scrubber().scrub(value, places)

    def shown_path(self, path: str) -> str:
        """The path of a field, or "..." unless the filters are known to pass its keys."""
        is_safe = not self.rewriting or (_is_plain_path(path) and self.scrub(path) == path)
        return path if is_safe else "..."

    def scrub_part(self, native: Any, kind: PartKind, passed: str = "") -> Any:
        """The block or item of a part, with its strings rewritten.

        `passed` is the part's own text, which the filters have already read and left alone.
        """
        return native and self.scrubber(kind, passed).scrub(native, self.structure.of_part(native))

    def scrubber(self, kind: PartKind = PartKind.TEXT, passed: str = "") -> Scrubber:
        """A scrubber that knows what has been taken out of the reply's texts so far."""
        quotes = {old: new for used in self._used for old, new in used._replaced().items()}
        return Scrubber(self.rewriting, lambda: self.new_rewriter(kind), quotes, passed)
