"""Web search in Gemini, which tells of it on the candidate of its last chunk.

    offer    {"googleSearch": {}}
    work     "groundingMetadata": {"webSearchQueries": ["news"],
                 "groundingChunks": [{"web": {"uri": ..., "title": ...}}],
                 "groundingSupports": [{"segment": {"endIndex": 9}, "groundingChunkIndices": [0]}]}

A segment counts UTF-8 bytes of the whole answer. There is no form for a search that failed.
"""

from collections.abc import Sequence

from deltawire._base.enums import Json
from deltawire._core import as_count, as_object
from deltawire._model.requests.reader import RequestReader
from deltawire._model.search import Citation, Search, SearchForms, ShownPart, WebSearch
from deltawire._protocols.common import searches
from deltawire._protocols.common.searches import text
from deltawire._protocols.gemini.spelling import both, field, key_of, objects

_TOOL, _WORK = both("googleSearch"), "groundingMetadata"


def _read_offer(body: Json, reader: RequestReader) -> WebSearch | None:
    tools = body.get("tools")
    found = [
        (tool, key, ("tools", index) if isinstance(tools, list) else "tools")
        for index, tool in enumerate(objects(tools))
        for key in tool
        if key in _TOOL and tool[key] is not None
    ]
    if len(found) != 1:
        return None
    tool, key, at = found[0]
    settings, offer = reader.need(tool, key, dict, at), WebSearch((at, key))
    excluded = key_of(settings, "excludeDomains")
    offer.blocked_domains = searches.domains(settings, excluded, offer.path, reader)
    searches.read_settings(offer, settings, offer.path, (excluded,), {})
    return offer


def _write_offer(offer: WebSearch, body: Json) -> None:
    body["tools"] = [{"googleSearch": {}}]


def _is_alone(body: Json) -> bool:
    tools = objects(body.get("tools"))
    return len(tools) == 1 and bool(tools[0]) and all(key in _TOOL for key in tools[0])


def _read_work(native: Json) -> Search:
    work = as_object(native[_WORK])
    queries = field(work, "webSearchQueries")
    search = Search(_WORK, list(map(text, queries if isinstance(queries, list) else ())))
    pages = [as_object(chunk.get("web")) for chunk in objects(field(work, "groundingChunks"))]
    sources = [(text(page.get("uri")), text(page.get("title"))) for page in pages]
    search.sources = {url: title for url, title in sources if url}
    search.has_succeeded = bool(any(search.queries) or search.sources) or None
    for support in objects(field(work, "groundingSupports")):
        search.citations += _citations(support, sources)
    return search


def _citations(support: Json, sources: list[tuple[str, str]]) -> list[Citation]:
    start, end = (
        as_count(field(support, "segment", key)) or 0 for key in ("startIndex", "endIndex")
    )
    indexes = field(support, "groundingChunkIndices")
    return [
        Citation(*sources[index], start, end)
        for index in (indexes if isinstance(indexes, list) else ())
        if type(index) is int and 0 <= index < len(sources) and sources[index][0]
    ]


def _write_work(found: Sequence[Search], citations: Sequence[Citation]) -> list[ShownPart]:
    found = [search for search in found if search.has_succeeded]
    sources = {url: title for search in found for url, title in search.sources.items()}
    places = {url: index for index, url in enumerate(sources)}
    spans: dict[tuple[int, int], dict[int, None]] = {}
    for citation in citations:
        spans.setdefault((citation.start, citation.end), {})[places[citation.url]] = None
    work = {
        "webSearchQueries": [query for search in found for query in search.queries],
        "groundingChunks": [{"web": {"uri": url, "title": sources[url] or url}} for url in sources],
        "groundingSupports": [
            {"segment": {"startIndex": start, "endIndex": end}, "groundingChunkIndices": [*cited]}
            for (start, end), cited in spans.items()
        ],
    }
    return [ShownPart({_WORK: work}, {_WORK: work})] if found else []


FORMS = SearchForms(
    _read_offer,
    searches.bare_search_obstacle,
    _write_offer,
    _is_alone,
    is_work=lambda native: _WORK in native,
    read_work=_read_work,
    write_work=_write_work,
    cites_in_work=True,
)
