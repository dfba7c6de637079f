"""Passing the texts of a reply through their rewriters.

Clients join adjacent parts of one kind, so a match can span two of them, as where a citation ends a
block:

    {"type": "text", "text": "Write to ada@"}, {"type": "text", "text": "example.com"}

Such a run of parts is therefore one `Text`, with one rewriter. A part's end waits until its last
character is decided, and the next part waits behind it. Logprobs, citations and sound can spell out
a part's text, so they wait for its end, and are dropped if they would show what was filtered.
"""

from collections import deque

from deltawire._base.enums import PartKind, State
from deltawire._core import (
    DELTA_OF_KIND,
    AnnotationAdded,
    AudioDelta,
    Delta,
    Event,
    LogprobsAdded,
    Part,
    PartEnded,
    PartStarted,
)
from deltawire._engine.filters.base import Rewriter
from deltawire._engine.filters.report import FilterReport
from deltawire._model.replies.event_completer import EventCompleter

# The kinds of part that a rewriter can be given, each with the event that carries its text.
DELTAS: dict[PartKind, type[Delta]] = {
    kind: delta
    for kind, delta in DELTA_OF_KIND.items()
    if kind not in (PartKind.TOOL_CALL, PartKind.NATIVE)
}


class Section:
    """One part of a text."""

    __slots__ = ("extras", "part", "start")

    def __init__(self, start: PartStarted) -> None:
        self.start = start
        self.extras: list[Event] = []  # these may spell the text out, so they wait for its end
        self.part: Part | None = None  # as the upstream ended it


class Text:
    """A run of parts. The first of `sections` is being shown, and the last is being received."""

    def __init__(
        self, rewriter: Rewriter, report: FilterReport, completer: EventCompleter, out: list[Event]
    ) -> None:
        self.rewriter, self._report, self._completer, self._out = rewriter, report, completer, out
        self._is_empty = True
        self._item_changed = False  # an earlier part of the same native item was changed
        self.sections: deque[Section] = deque()

    def open(self, start: PartStarted) -> None:
        """Begin the next part."""
        self.sections.append(Section(start))
        if len(self.sections) == 1:
            self._begin(start)
        else:
            self._rewrite(["", ""], False)

    def add(self, event: Event) -> None:
        """Take an event of the part that is being received."""
        section = self.sections[-1]
        if isinstance(event, Delta) and len(self.sections) == 1:
            # No part's end is waiting in the rewriter, so its quicker method will do.
            self._show(event.text and self.rewriter.feed(event.text))
        elif isinstance(event, Delta):
            self._rewrite([event.text], False)
        elif isinstance(event, PartEnded):
            section.part = event.part
            self._is_empty &= not event.part.size
        elif isinstance(event, AnnotationAdded | LogprobsAdded | AudioDelta):
            section.extras.append(event)

    def close(self, state: State, is_cut: bool) -> None:
        """End the text. Unless it is whole, what is held stays back: it may be half a match."""
        last = self.sections[-1].part
        is_whole = state is State.COMPLETED and last is not None and last.state is state
        if is_whole and not (is_cut or self._is_empty):
            self._rewrite([""], True)
        while self.sections:
            self._end(state)

    def _rewrite(self, pieces: list[str], is_last: bool) -> None:
        """Give pieces to the rewriter, and show what it returns. A part ends between each two."""
        for number, piece in enumerate(self.rewriter._feed_parts(pieces, is_last)):
            if number:
                self._end(State.COMPLETED)
            self._show(piece)

    def _show(self, piece: str) -> None:
        """Show a piece of the rewriter's output in the first waiting part."""
        if not isinstance(piece, str):
            raise TypeError(f"a rewriter must return a string, not {type(piece).__name__}")
        if piece:
            start = self.sections[0].start
            self._emit(DELTAS[start.kind](start.index, piece, start.choice))

    def _emit(self, event: Event) -> None:
        self._out += self._completer.complete(event)

    def _begin(self, start: PartStarted) -> None:
        """Show the start of a part, without any text that its native data already holds."""
        report = self._report
        native = report.scrub_part(report.spelling.without_text(start.native), start.kind)
        self._emit(PartStarted(start.index, start.kind, start.choice, start.raw_kind, native))

    def _end(self, state: State) -> None:
        """Show the end of the first waiting part, and the start of the next."""
        section, report = self.sections[0], self._report
        start = section.start
        part = section.part or Part(start.kind, choice=start.choice, state=state)
        text = "".join(self._completer.texts(start.index))
        is_changed = text != part.text
        if is_changed:
            report.has_changed = True
            report.lose(start.index, "text_filtered", "a filter changed or withheld text")
        self._item_changed |= is_changed
        self._release_extras(section, is_changed)
        self._emit(PartEnded(start.index, self._without_copies(start.index, part)))
        self._item_changed &= part.continued
        self.sections.popleft()
        if self.sections:
            self._begin(self.sections[0].start)

    def _release_extras(self, section: Section, is_changed: bool) -> None:
        """Show those of a part's logprobs, citations and sound that give nothing away."""
        report, index = self._report, section.start.index
        hides_logprobs = section.part is None or report.hides_logprobs(section.part)
        for event in section.extras:
            if type(event) is LogprobsAdded:
                if not hides_logprobs:
                    self._emit(event)
            elif type(event) is AudioDelta and is_changed:
                report.lose(index, "audio", "it speaks filtered text")
            elif type(event) is AnnotationAdded and self._is_spoiled(event.annotation):
                report.lose(index, "citations", "one quotes filtered text, or points into it")
            else:
                self._emit(event)

    def _is_spoiled(self, annotation: object) -> bool:
        """Whether a citation quotes filtered text, or has offsets in a text that has changed."""
        report = self._report
        is_misplaced = report.has_changed and report.spelling.points_into_text(annotation)
        return is_misplaced or report.scrub(annotation, report.structure.annotation) != annotation

    def _without_copies(self, index: int, part: Part) -> Part:
        """The part with only such native data as repeats nothing that was filtered."""
        report, native, opaque = self._report, part.native, part.opaque
        # The item of a part that goes on, or was cut, may hold text that is still undecided.
        is_unsure = self._item_changed or part.continued or part.state is not State.COMPLETED
        copies = [native] if opaque is native else [native, opaque]
        if not (native or opaque):
            return part
        if not is_unsure and all(report.scrub_part(c, part.kind, part.text) == c for c in copies):
            return part
        if opaque:
            report.lose(index, "opaque_state", "it holds or signs filtered text")
        return part.replace(
            native=report.scrub_part(report.spelling.without_text(native), part.kind),
            opaque={} if opaque else None,  # Empty state says that there was some, and it is gone.
            # `_release_extras` has already shown those of these that may be shown.
            annotations=(),
            logprobs=(),
            audio=b"",
        )
