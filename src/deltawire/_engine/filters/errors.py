"""What is shown of an upstream's error.

A server that cannot parse its model's output quotes it, and most often a token limit is why:

    error parsing tool call: raw='{"to": "ada@exam', err=unexpected end of JSON input

No pattern matches such a fragment, and nothing marks where it was cut. All that gives it away is
that a filter would still be waiting there. Two rules follow from that:

- A text that may quote the model is shown only up to the first place where a quotation could end
  while a filter is waiting.
- In every text, whatever a filter would be holding at the end of a word becomes "…", unless it is
  known to be ordinary: one word, a field's path, a count or a duration.

The exception is needed because, with the usual patterns, any word could begin a match, and clients
read limits and delays from these messages. So a fragment that looks like one ordinary word or
number can pass, as docs/filters.md says.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from deltawire._base.enums import PartKind
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._engine.filters.base import Filter
from deltawire._engine.filters.report import FilterReport
from deltawire._engine.filters.scrubber import Scrubber

# A server's own sentence, or the path of a field. With the usual patterns any last word could begin
# a match, so without this exception every error would lose one.
_SENTENCES = r"(?:[A-Za-z_ ,]|\b'\b|[.!?](?!\S))*+"
_PATH = r"(?:[A-Za-z_.]|\[\d+\])*+"
_is_plain = re.compile(f"{_SENTENCES}|{_PATH}").fullmatch
_has_json_or_gap = re.compile(r'\{\s*\\?"|\.\.\.|…').search
_quotation_ends = re.compile(r"""['"`](?!\w)|\.\.\.|…|\Z""").finditer

_word_ends = re.compile(r"(?<=\w)(?!\w)|(?<=\S)(?!\S)").finditer
# What servers write in their own right: a word or a field's path, perhaps set equal to a number,
# or else a count or a duration such as 16,384 or 6m0.5s. Punctuation may stand around it.
_NAME = r"[^\W\d]++(?:['.=][^\W\d]++|[.=]\d{1,9}+|\[\d++\]?)*+"
_NUMBER = r"\d{1,3}(?:,\d{3}){1,2}|(?:\d{1,9}+(?:\.\d{1,9}+)?(?:[a-zA-Z]{1,2}+|(?!\d))){1,3}"
_MARKS = r"""[\s'"`.,:;!?()\[\]{}<>=$%]*+"""
_is_ordinary = re.compile(rf"\W*+|{_MARKS}(?:{_NAME}|{_NUMBER}){_MARKS}").fullmatch
_LONGEST_ORDINARY = 64


def scrubbed_error(report: FilterReport, error: ErrorInfo) -> ErrorInfo:
    """The error as it may be shown. A change is reported."""
    scrubber = report.scrubber()

    def shown_text(text: str) -> str:
        shown = _up_to_a_cut(scrubber, text) if _may_quote(error, text) else scrubber.whole(text)
        # Each filter is asked alone. In a chain, what two of them hold would look like one span.
        for entry in report.rewriting:
            shown = _without_fragments(entry, shown)
        return shown

    # An error without a body is the library's own, and quotes nothing.
    if error.native is not None:
        scrubber.read_value = shown_text
    message = scrubber.scrub(error.message)
    native = scrubber.scrub(error.native, report.spelling.error)
    if (message, native) != (error.message, error.native):
        report.lose("error", "text_filtered", "a filter changed or withheld text")
    return replace(error, message=message, native=native)


def _may_quote(error: ErrorInfo, text: str) -> bool:
    """Whether a string of an error may hold some of the model's output."""
    if _has_json_or_gap(text):
        return True
    # A rejection's message is about the request, and clients read limits and delays from its end.
    is_rejection = error.kind is not ErrorKind.SERVER and " ".join(text.split()) == error.message
    return not (is_rejection or _is_plain(text))


def _up_to_a_cut(scrubber: Scrubber, text: str) -> str:
    """The filtered text, with "…" for all that follows the first possible fragment of a match."""
    ends = [0, *(end.start() for end in _quotation_ends(text))]
    # The pieces are tried alone to keep the time linear, and the whole for a match that spans them.
    for start, stop in (*pairwise(ends), (0, len(text))):
        piece = text[start:stop]
        if scrubber.unfinished(piece) != scrubber.whole(piece):
            return scrubber.unfinished(text[:stop]) + "…"
    return scrubber.whole(text)


def _without_fragments(entry: Filter, text: str) -> str:
    """A text that has passed the filters, with "…" in place of each possible fragment."""
    pieces: list[str] = []
    shown_to = 0
    for start, stop in _held_spans(entry, text):
        if stop - start > _LONGEST_ORDINARY or not _is_ordinary(text, start, stop):
            # A span that overlaps the one before it only lengthens that gap.
            if start > shown_to or not pieces:
                pieces += [text[shown_to:start], "…"]
            shown_to = stop
    return "".join(pieces) + text[shown_to:]


def _held_spans(entry: Filter, text: str) -> Iterator[tuple[int, int]]:
    """For the end of each word, the span that the filter would hold back if the text ended there.

    The text has passed the filters once, so a rewriter normally gives it back as it is, and the
    length of its output says where the held span begins.
    """
    rewriter, fed, released = entry.rewriter(PartKind.TEXT), 0, 0
    for end in _word_ends(text):
        if rewriter is None:
            return
        shown, fed = rewriter.feed(text[fed : end.start()]), end.start()
        if text.startswith(shown, released, fed):
            released += len(shown)
            yield released, fed
        else:
            # It has changed the text again, so its place is lost. A new one starts from here.
            rewriter, released = entry.rewriter(PartKind.TEXT), fed
