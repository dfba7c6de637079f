"""Hosted web search in no protocol: what a client offers, and what a server did with it.

It is the one hosted tool that every vendor has, and so the only one that crosses protocols. Each
protocol's `search.py` gives its `SearchForms`. `_engine/search_offers.py` decides whether an offer
is carried, and `_engine/search_replies.py` shows the client what came of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from deltawire._base.enums import Json
from deltawire._model.requests.neutral import Path, Request
from deltawire._model.requests.reader import RequestReader


@dataclass(slots=True)
class WebSearch:
    """A client's offer of a web search."""

    path: Path
    allowed_domains: Sequence[str] = ()
    blocked_domains: Sequence[str] = ()
    # The optional settings `max_uses`, `context_size` and `location`, each with its path.
    hints: dict[str, tuple[object, Path]] = field(default_factory=dict)
    unknown_hints: list[Path] = field(default_factory=list)  # those that no other protocol has
    obstacle: str = ""  # why no other protocol could keep to its terms
    is_forced: bool = False
    # Conversion decides these two.
    is_demanded: bool = False  # An answer without a search would be taken for its findings.
    checks_domains: bool = False  # The server is not known to heed `allowed_domains`.

    def take(self, hint: str, name: str) -> Json:
        """Remove a hint, and return it as a field of this name. What remains is reported."""
        return {name: self.hints.pop(hint)[0]} if hint in self.hints else {}


@dataclass(slots=True)
class Search:
    """One search that a server ran, or the piece of one that a native part tells."""

    id: str | None = None  # Pieces of one search share it. None continues the latest search.
    queries: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # each URL with its title, or with ""
    has_succeeded: bool | None = None  # None until it has ended
    is_final: bool = True  # False if the answer's citations may add titles and sources
    citations: "list[Citation]" = field(default_factory=list)
    natives: list[Json] = field(default_factory=list)


class Citation(NamedTuple):
    """A source, and the span of text that rests on it."""

    url: str
    title: str
    start: int
    end: int


class ShownPart(NamedTuple):
    """A native part for the client. In a stream it begins as `opening`, and has one `delta`."""

    native: Json
    opening: Json
    delta: str = ""


class SearchForms(NamedTuple):
    """How one protocol offers a web search and tells of one."""

    # Returns the one search among a body's tools, or None.
    read_offer: Callable[[Json, RequestReader], WebSearch | None]
    # Returns why a request with this offer cannot be written, or "".
    obstacle: Callable[[WebSearch, Request], str]
    write_offer: Callable[[WebSearch, Json], None]
    # Whether a body's only tool is a web search. It is asked of every request to a longer route.
    is_alone: Callable[[Json], bool]
    # Whether a body is an agent's request for nothing but a search's results.
    is_errand: Callable[[Json], bool] = lambda body: False
    # Whether an unknown server is worth asking. Most servers of Chat would ignore the offer.
    is_worth_trying: bool = True

    # Whether a native part, even one that has just begun, tells of a search.
    is_work: Callable[[Json], bool] = lambda native: False
    # The spans of its citations are UTF-8 bytes of the whole answer.
    read_work: Callable[[Json], Search] = lambda native: Search()
    # Reads an annotation of a text of this length. The span is in characters of that text.
    read_citation: Callable[[Json, int], Citation | None] = lambda annotation, length: None
    # Returns the opaque state that a search's issuer wants back in later requests.
    state_of: Callable[[Search], Json | None] = lambda search: None

    # Whether a search is shown only when the reply ends.
    waits: Callable[[Search], bool] = lambda search: True
    # Its citations have spans in bytes of the whole answer.
    write_work: Callable[[Sequence[Search], Sequence[Citation]], list[ShownPart]] = (
        lambda searches, citations: []
    )
    # Writes an annotation from a span in characters of one text, and the characters before that.
    write_citation: Callable[[Citation, int], Json] | None = None
    # Whether one native part, which comes after the answer, has both the search and the citations.
    cites_in_work: bool = False
    shows_failure: bool = False  # whether `write_work` has a form for a search that failed
