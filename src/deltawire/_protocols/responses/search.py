"""Web search in Responses.

    offer       {"type": "web_search", "filters": {"allowed_domains": [...]}}
    call        {"type": "web_search_call", "status": "completed",
                 "action": {"type": "search", "query": "news", "sources": [{"url": ...}]}}
    citation    {"type": "url_citation", "url": ..., "title": ..., "start_index": 0, ...}

A call lists its sources only if the request asks for them, and then without titles. Those come with
the citations of the answer that follows.
"""

import re
from collections.abc import Sequence

from deltawire._base.enums import Json
from deltawire._core import as_object
from deltawire._model.requests.neutral import Request
from deltawire._model.requests.reader import RequestReader
from deltawire._model.search import Citation, Search, SearchForms, ShownPart, WebSearch
from deltawire._protocols.common import searches
from deltawire._protocols.common.searches import text

OUR_IDS = "ws_dw_"
CALL = "web_search_call"
_FIELDS = ("type", "filters", "external_web_access")
_HINTS = {"search_context_size": "context_size", "user_location": "location"} | dict.fromkeys(
    ("search_content_types", "image_settings")
)
# Anthropic also takes paths and wildcards, for which OpenAI documents no meaning.
_is_host = re.compile(r"[\w.-]+").fullmatch
# Azure leaves "searching" on a call that has found what the answer then cites.
_FAILURES = ("failed", "incomplete", "in_progress")


def _read_offer(body: Json, reader: RequestReader) -> WebSearch | None:
    if not (found := searches.only_search(body)):
        return None
    tool, path = found
    offer = WebSearch(path, is_forced=searches.is_search_tool(body.get("tool_choice")))
    filters, at = reader.maybe(tool, "filters", dict, path) or {}, (path, "filters")
    offer.allowed_domains = searches.domains(filters, "allowed_domains", at, reader)
    searches.read_settings(offer, filters, at, ("allowed_domains",), {})
    searches.read_settings(offer, tool, path, _FIELDS, _HINTS)
    if reader.maybe(tool, "external_web_access", bool, path) is False:
        offer.obstacle = "it may read only cached pages, and any other search is live"
    return offer


def _obstacle(offer: WebSearch, request: Request) -> str:
    if offer.blocked_domains:
        return "the target cannot block domains"
    return "" if all(map(_is_host, offer.allowed_domains)) else "the target allows only whole hosts"


def _write_offer(offer: WebSearch, body: Json) -> None:
    tool: Json = {"type": "web_search"}
    if offer.allowed_domains:
        tool["filters"] = {"allowed_domains": list(offer.allowed_domains)}
    tool |= offer.take("location", "user_location")
    tool |= offer.take("context_size", "search_context_size")
    body["tools"] = [*body.get("tools", ()), tool]
    body["include"] = [*body.get("include", ()), "web_search_call.action.sources"]
    body |= offer.take("max_uses", "max_tool_calls")
    if offer.is_demanded:
        body["tool_choice"] = "required"  # An answer without a search would not be shown.


def _read_work(item: Json) -> Search:
    action = as_object(item.get("action"))
    search = Search(has_succeeded=item.get("status") not in _FAILURES, is_final=False)
    if action.get("type") in ("open_page", "find_in_page"):
        search.sources = searches.titled([action] if search.has_succeeded else [])
        return search
    queries = action.get("queries") or [action.get("query")]
    search.id = text(item.get("id"))
    search.queries = list(map(text, queries if isinstance(queries, list) else ()))
    search.sources = searches.titled(action.get("sources")) | searches.titled(item.get("results"))
    return search


def _write_work(found: Sequence[Search], citations: Sequence[Citation]) -> list[ShownPart]:
    parts = []
    for search in found:
        action = {
            "type": "search",
            "query": "; ".join(search.queries),
            "queries": search.queries,
            "sources": [{"type": "url", "url": url} for url in search.sources],
        }
        status = "completed" if search.has_succeeded else "failed"
        item = {"id": searches.new_id(OUR_IDS), "type": CALL, "status": status, "action": action}
        parts.append(ShownPart(item, item | {"status": "in_progress"}))
    return parts


FORMS = SearchForms(
    _read_offer,
    _obstacle,
    _write_offer,
    searches.is_alone,
    is_work=lambda item: item.get("type") == CALL,
    read_work=_read_work,
    read_citation=searches.read_url_citation,
    waits=lambda search: False,
    write_work=_write_work,
    write_citation=lambda cited, offset: {"type": "url_citation", **searches.url_citation(cited)},
    shows_failure=True,
)
