"""What is shown of an upstream's error.

A server that cannot parse its model's output quotes it, and most often a token limit is why:

    error parsing tool call: raw='{"to": "ada@exam', err=unexpected end of JSON input

No pattern matches such a fragment, and nothing marks where it was cut. So a text that may quote the
model is shown only up to the first place where a quotation could end while a filter is waiting.
"""

import re
from dataclasses import replace
from itertools import pairwise

from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._engine.filters.report import FilterReport
from deltawire._engine.filters.scrubber import Scrubber

# A server's own sentence, or the path of a field. With the usual patterns any last word could begin
# a match, so without this exception every error would lose one.
_SENTENCES = r"(?:[A-Za-z_ ,]|\b'\b|[.!?](?!\S))*+"
_PATH = r"(?:[A-Za-z_.]|\[\d+\])*+"
_is_plain = re.compile(f"{_SENTENCES}|{_PATH}").fullmatch
_has_json_or_gap = re.compile(r'\{\s*\\?"|\.\.\.|…').search
_quotation_ends = re.compile(r"""['"`](?!\w)|\.\.\.|…|\Z""").finditer


def scrubbed_error(report: FilterReport, error: ErrorInfo) -> ErrorInfo:
    """The error as it may be shown. A change is reported."""
    scrubber = report.scrubber()

    def shown_text(text: str) -> str:
        return _up_to_a_cut(scrubber, text) if _may_quote(error, text) else scrubber.whole(text)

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
    # A refusal's message is about the request, and clients read limits and delays from its end.
    is_refusal = error.kind is not ErrorKind.SERVER and " ".join(text.split()) == error.message
    return not (is_refusal or _is_plain(text))


def _up_to_a_cut(scrubber: Scrubber, text: str) -> str:
    """The filtered text, with "…" for all that follows the first possible fragment of a match."""
    ends = [0, *(end.start() for end in _quotation_ends(text))]
    # The pieces are tried alone to keep the time linear, and the whole for a match that spans them.
    for start, stop in (*pairwise(ends), (0, len(text))):
        piece = text[start:stop]
        if scrubber.unfinished(piece) != scrubber.whole(piece):
            return scrubber.unfinished(text[:stop]) + "…"
    return scrubber.whole(text)
