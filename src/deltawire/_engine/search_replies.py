"""Showing a client, in its own protocol's form, the web search that an upstream ran.

    decoder -> filters, if any -> SearchStage -> encoder

The stage takes out the upstream's native parts and citations that tell of a search, and puts in the
client's. It exists only for a request whose search was carried, so no other reply pays for it.

Claude Code and Gemini CLI present whatever text comes back as a search's findings. So where the
search is demanded, all is held until one has succeeded. If none does, the model's answer is a
guess, and the client gets a failed search in its place, or an error where its protocol has no such
form. The same goes for a search that left the allowed domains at a server which is not known to
heed them, so such a reply is held to its end.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from deltawire._base.enums import PartKind, State
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._core import (
    AnnotationAdded,
    Event,
    NativeDelta,
    Part,
    PartEnded,
    PartStarted,
    StreamEnded,
    StreamStarted,
    as_object,
)
from deltawire._model.replies.context import FIRST_ADDED_PART, ReplyContext
from deltawire._model.result import Result
from deltawire._model.search import Citation, Search, SearchForms, WebSearch
from deltawire._protocols import PROTOCOLS

Sink = Callable[[list[Any], str | None], None]

# Placing a citation takes a pass over its text, so only so many of a reply's are placed.
MAX_CITATIONS = 1000
_NO_SEARCH = "the upstream answered without a web search that succeeded"
_STRAYED = "the upstream searched outside the allowed domains"


class SearchStage:
    """Follows one reply's events, and returns those that the client's encoder is to get."""

    def __init__(self, offer: WebSearch, context: ReplyContext) -> None:
        self._offer, self._context = offer, context
        self._theirs, self._ours = _forms(context.source), _forms(context.target)
        self._held: list[Event] | None = [] if offer.is_demanded else None
        self._searches: dict[str | None, Search] = {}
        self._waiting: list[Search] = []  # those that have ended, and are shown at the end
        self._has_searched = False
        self._work: set[int] = set()  # the indexes of the upstream's parts that are taken out
        self._indexes = count(FIRST_ADDED_PART)
        self._cited: dict[str, str] = {}  # each cited URL with its title
        self._citations: list[Citation] = []  # with spans in bytes of the whole answer
        self._unplaced: list[Citation] = []  # of those, the ones that no annotation shows yet
        self._characters = self._bytes = 0  # of the answer's texts that have ended
        self._text_end: PartEnded | None = None  # until it is known whether more text follows
        context.searches = 0

    def before(self, write: Sink) -> Sink:
        """Return a sink that passes events through this stage, and then to `write`."""
        return lambda events, source: write(self.follow(events), source)

    def whole(self, result: Result) -> Result:
        """Return a result with the parts and the ending that its stream would have shown."""
        if result.state is not State.COMPLETED:
            return result
        events: list[Event] = []
        parts = result.parts
        if self._theirs.cites_in_work:
            parts = sorted(parts, key=lambda part: part.kind is not PartKind.NATIVE)
        for part in parts:
            start = PartStarted(part.index, part.kind, part.choice, part.raw_kind, part.native)
            events += start, PartEnded(part.index, part)
        *shown, ending = self.follow([*events, StreamEnded(State.COMPLETED)])
        assert type(ending) is StreamEnded
        parts = [event.part for event in shown if type(event) is PartEnded]
        return replace(result, state=ending.state, error=ending.error, parts=parts)

    def follow(self, events: Iterable[Event]) -> list[Event]:
        """Take the upstream's next events, and return the client's."""
        shown: list[Event] = []
        for event in self._with_texts_joined(events):
            if type(event) is StreamStarted:
                shown.append(event)
            elif type(event) is StreamEnded:
                shown += self._end(event)
            elif self._held is None:
                shown += self._translate(event)
            else:
                translated = self._translate(event)
                self._held += translated
                if self._has_searched and not self._offer.checks_domains:
                    shown += self._held
                    self._held = None
        return shown

    def _with_texts_joined(self, events: Iterable[Event]) -> Iterator[Event]:
        """Mark each text that another follows directly as continued.

        Anthropic begins a block at every citation. Were each a message, Codex would give only the
        last few words as its answer.
        """
        for event in events:
            if ended := self._text_end:
                self._text_end = None
                if type(event) is PartStarted and event.kind is PartKind.TEXT:
                    ended = PartEnded(ended.index, ended.part.replace(continued=True))
                yield ended
            if type(event) is PartEnded and self._is_text(event):
                self._text_end = event
            else:
                yield event

    def _translate(self, event: Event) -> list[Event]:
        if type(event) is PartStarted and self._is_work(event):
            self._work.add(event.index)
        is_work = getattr(event, "index", None) in self._work
        if self._context.is_native:
            if is_work and type(event) is PartEnded:
                self._add(event.part)
            return [event]
        if type(event) is not PartEnded:
            return [] if is_work or type(event) is AnnotationAdded else [event]
        if is_work:
            return self._end_work(event.part)
        return self._end_part(event) if event.part.annotations or self._is_text(event) else [event]

    def _is_work(self, part: Part | PartStarted) -> bool:
        return part.kind is PartKind.NATIVE and self._theirs.is_work(as_object(part.native))

    @staticmethod
    def _is_text(event: PartEnded) -> bool:
        return event.part.kind is PartKind.TEXT and not event.part.choice

    # Searches.

    def _add(self, part: Part) -> Search | None:
        """Join what a part tells to its search. Return the search if it has ended with this."""
        native = as_object(part.native)
        if part.state is not State.COMPLETED or not self._is_work(part):
            return None
        piece = self._theirs.read_work(native)
        key = next(reversed(self._searches), None) if piece.id is None else piece.id
        search = self._searches.setdefault(key, Search(key, is_final=piece.is_final))
        search.queries += filter(None, piece.queries)
        search.sources |= {u: t or search.sources.get(u, "") for u, t in piece.sources.items()}
        search.natives.append(native)
        self._unplaced += self._counted(piece.citations, part.index)
        was_open = search.has_succeeded is None
        if piece.has_succeeded is not None:
            search.has_succeeded = search.has_succeeded or piece.has_succeeded
            self._has_searched |= piece.has_succeeded
        return search if was_open and search.has_succeeded is not None else None

    def _end_work(self, part: Part) -> list[Event]:
        self._context.lose(part.index, "native_field", "only a search's queries and sources cross")
        if (search := self._add(part)) is None:
            return []
        events: list[Event] = []
        if state := self._theirs.state_of(search):
            index = next(self._indexes)
            carrier = Part(PartKind.REASONING, index=index, opaque=state)
            events += PartStarted(index, PartKind.REASONING), PartEnded(index, carrier)
        if self._ours.waits(search):
            self._waiting.append(search)
            return events
        if self._held and self._theirs.cites_in_work:
            self._held[:0] = self._show([search])
            return events
        return events + self._show([search])

    def _show(self, searches: list[Search]) -> list[Event]:
        """Return the events of the client's own parts for these searches."""
        events: list[Event] = []
        self._context.searches = sum(bool(each.has_succeeded) for each in self._searches.values())
        for native, opening, delta in self._ours.write_work(searches, self._citations):
            index = next(self._indexes)
            events.append(PartStarted(index, PartKind.NATIVE, 0, None, opening))
            if delta:
                events.append(NativeDelta(index, delta))
            events.append(PartEnded(index, Part(PartKind.NATIVE, index=index, native=native)))
        return events

    # Citations.

    def _counted(self, citations: list[Citation], index: int) -> list[Citation]:
        """Note citations, and return those that are within the limit."""
        for citation in citations:
            self._cited[citation.url] = citation.title or self._cited.get(citation.url, "")
        kept = citations[: MAX_CITATIONS - len(self._citations)]
        self._citations += kept
        shows_them = self._ours.write_citation or self._ours.cites_in_work
        if len(kept) < len(citations) or (citations and not shows_them):
            self._context.lose_form(index, "citations")
        return kept

    def _end_part(self, event: PartEnded) -> list[Event]:
        """Return the end of a part, with its citations as the client's annotations."""
        part, is_text = event.part, self._is_text(event)
        text, entries = part.text, part.annotations
        read = [self._theirs.read_citation(as_object(entry), len(text)) for entry in entries]
        cited = [citation for citation in read if citation and is_text]
        if len(cited) < len(entries):
            self._context.lose_form(part.index, "citations")
        annotations = self._annotations(part, cited) if is_text else []
        added = [AnnotationAdded(part.index, annotation) for annotation in annotations]
        return [*added, PartEnded(part.index, part.replace(annotations=annotations))]

    def _annotations(self, part: Part, cited: list[Citation]) -> list[dict[str, Any]]:
        """Take a text of the answer with its own citations, and return all that fall within it."""
        text, first = part.text, self._bytes
        data = text.encode(errors="replace")
        self._bytes += len(data)
        spans = [_in_bytes(each, text, first) for each in cited[: MAX_CITATIONS + 1]]
        own = cited[: len(self._counted(spans, part.index))]
        told = [_in_characters(c, data, first) for c in self._unplaced if c.end <= self._bytes]
        self._unplaced = [citation for citation in self._unplaced if citation.end > self._bytes]
        # Only a server can add a citation, and in Chat nothing else shows a search.
        self._has_searched |= bool(cited)
        offset, write = self._characters, self._ours.write_citation
        self._characters += len(text)
        return [write(citation, offset) for citation in own + told] if write else []

    def _add_cited_titles(self) -> None:
        """Give the sources of the waiting searches the titles that only citations have."""
        titles = {_untracked(url): title for url, title in self._cited.items()}
        for search in self._waiting:
            search.sources = {u: t or titles.get(u, "") for u, t in search.sources.items()}

    def _add_cited_sources(self) -> None:
        """Add to the last search each page that only a citation has named."""
        found = [search for search in self._searches.values() if search.has_succeeded]
        if self._cited and not found:
            found.append(Search(has_succeeded=True))
            self._searches[None] = found[0]
            self._waiting += found
        known = {url for search in found for url in search.sources}
        urls = {url: _untracked(url) if _untracked(url) in known else url for url in self._cited}
        for url, title in self._cited.items():
            if urls[url] not in known:
                found[-1].sources[url] = title
        self._citations = [each._replace(url=urls[each.url]) for each in self._citations]

    # The ending.

    def _end(self, ending: StreamEnded) -> list[Event]:
        held, self._held = self._held, None
        if ending.state is not State.COMPLETED:
            return [ending]
        self._add_cited_titles()
        self._add_cited_sources()
        if held is not None and (why := self._objection()):
            return self._withhold(ending, why)
        if self._unplaced and self._ours.write_citation:
            self._context.lose("parts", "citations", "they came after their text had ended")
        return [*(held or ()), *self._show(self._waiting), ending]

    def _objection(self) -> str:
        """Return why a held answer cannot be shown, or ""."""
        if not self._has_searched:
            return _NO_SEARCH
        urls = [url for search in self._searches.values() for url in search.sources]
        is_kept = all(_is_within(url, self._offer.allowed_domains) for url in urls)
        return "" if is_kept else _STRAYED

    def _withhold(self, ending: StreamEnded, why: str) -> list[Event]:
        """Return what the client gets in place of an answer that rests on no proper search."""
        self._context.lose("parts", "unsearched", why)
        if not self._ours.shows_failure:
            # Clients send a request again after a 5xx, and each try would be paid for.
            error = ErrorInfo(ErrorKind.SERVER, why, status=424, code="no_web_search")
            return [StreamEnded(State.FAILED, usage=ending.usage, error=error)]
        queries = [query for search in self._searches.values() for query in search.queries]
        self._searches.clear()
        return [*self._show([Search(queries=queries, has_succeeded=False)]), ending]


def _forms(protocol: str | None) -> SearchForms:
    forms = PROTOCOLS[protocol or ""].requests().search
    assert forms is not None
    return forms


def _in_bytes(citation: Citation, text: str, first: int) -> Citation:
    """Return a citation of a text with its span in bytes, of which `first` precede that text."""
    start, end = (len(text[:at].encode(errors="replace")) for at in citation[2:])
    return citation._replace(start=first + start, end=first + end)


def _in_characters(citation: Citation, data: bytes, first: int) -> Citation:
    """Undo `_in_bytes`, given the text's bytes."""
    start, end = (len(data[: max(at - first, 0)].decode(errors="ignore")) for at in citation[2:])
    return citation._replace(start=start, end=end)


def _untracked(url: str) -> str:
    """Return a cited URL without the parameter that OpenAI adds to it and not to its source."""
    return url.removesuffix("?utm_source=openai").removesuffix("&utm_source=openai")


def _is_within(url: str, domains: Iterable[str]) -> bool:
    """Whether a URL's host is one of these domains, or a subdomain of one."""
    try:
        host = f".{urlsplit(url).hostname}"
    except ValueError:
        return False
    return any(host.endswith(f".{domain.lower()}") for domain in domains)
