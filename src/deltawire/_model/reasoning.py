"""How the parts of a reply's reasoning are joined where there is room for only one string.

Two summaries such as "**Planning**" and "**Checking**" must not run together, so a blank line
parts one block, item or summary from the next. But a server may also have just one string, which
the answer interrupts, even within a word. Those parts have no native data and never stand side by
side. They are joined as they came.
"""

from deltawire._core import Part

GAP = "\n\n"


class ReasoningGaps:
    """Follows the reasoning parts of one choice, and says what goes between their texts."""

    __slots__ = ("_ends_blank", "_index", "_is_item")

    def __init__(self) -> None:
        self._index = -1  # of the latest part with text
        self._ends_blank = True
        self._is_item = True

    def begin(self, index: int) -> str:
        """Note that a part's text begins, and return what goes before it."""
        is_apart = self._is_item or index == self._index + 1
        gap = GAP if is_apart and not self._ends_blank else ""
        # If the next part begins while this one is open, the two are separate.
        self._index, self._ends_blank, self._is_item = index, False, True
        return gap

    def end(self, part: Part) -> None:
        """Note that a part has ended."""
        if part.index == self._index:
            self._ends_blank = part.text[-1:].isspace()
            self._is_item = part.native is not None or part.opaque is not None or part.continued

    def before(self, part: Part) -> str:
        """Take a whole part that has text, and return what goes before it."""
        gap = self.begin(part.index)
        self.end(part)
        return gap
