"""Web search in Messages.

    offer     {"type": "web_search_20250305", "name": "web_search", "allowed_domains": [...]}
    call      {"type": "server_tool_use", "id": "srvtoolu_1", "input": {"query": "news"}, ...}
    result    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [
                  {"type": "web_search_result", "url": ..., "title": ..., "encrypted_content": ...

Claude Code reads only each result's title and URL, and ignores citations. A citation needs an index
that only Anthropic can encrypt, so none is written, and a cited page becomes a result.

Anthropic's own results are the model's only copy of the pages. They go to another protocol's client
as opaque state, which holds the call and the result so that neither can return alone.
"""

from collections.abc import Sequence

from deltawire._base.enums import Json
from deltawire._core import as_object, dumps
from deltawire._model.requests.neutral import Request
from deltawire._model.requests.plain_json import objects_of
from deltawire._model.requests.reader import RequestReader
from deltawire._model.search import Citation, Search, SearchForms, ShownPart, WebSearch
from deltawire._protocols.common import searches
from deltawire._protocols.common.searches import text

OUR_IDS = "srvtoolu_dw_"
CALL, RESULT = "server_tool_use", "web_search_tool_result"
_NAME = "web_search"
_FIELDS = ("type", "name", "allowed_domains", "blocked_domains")
_HINTS = {"max_uses": "max_uses", "user_location": "location"} | dict.fromkeys(
    ("cache_control", "allowed_callers", "defer_loading", "response_inclusion", "strict")
)
# How Claude Code's request for a search begins.
_ERRAND = "Perform a web search for the query:"


def _read_offer(body: Json, reader: RequestReader) -> WebSearch | None:
    if not (found := searches.only_search(body)):
        return None
    tool, path = found
    offer = WebSearch(path)
    offer.allowed_domains = searches.domains(tool, "allowed_domains", path, reader)
    offer.blocked_domains = searches.domains(tool, "blocked_domains", path, reader)
    choice = as_object(body.get("tool_choice"))
    offer.is_forced = choice.get("type") == "tool" and choice.get("name") == tool.get("name")
    searches.read_settings(offer, tool, path, _FIELDS, _HINTS)
    return offer


def _obstacle(offer: WebSearch, request: Request) -> str:
    is_taken = any(tool.name == _NAME for tool in request.tools)
    return "one of the client's tools has its name" if is_taken else ""


def _write_offer(offer: WebSearch, body: Json) -> None:
    tool: Json = {"type": "web_search_20250305", "name": _NAME}
    if offer.allowed_domains:
        tool["allowed_domains"] = list(offer.allowed_domains)
    if offer.blocked_domains:
        tool["blocked_domains"] = list(offer.blocked_domains)
    body["tools"] = [*body.get("tools", ()), tool | offer.take("location", "user_location")]


def _is_errand(body: Json) -> bool:
    if not searches.is_alone(body) or len(messages := objects_of(body.get("messages"))) != 1:
        return False
    content = messages[0].get("content")
    texts = [content, *(block.get("text") for block in objects_of(content))]
    return any(text(each).startswith(_ERRAND) for each in texts)


def _is_work(block: Json) -> bool:
    return block.get("type") == RESULT or (block.get("type"), block.get("name")) == (CALL, _NAME)


def _read_work(block: Json) -> Search:
    if block["type"] == CALL:
        return Search(text(block.get("id")), [text(as_object(block.get("input")).get("query"))])
    content = block.get("content")
    return Search(
        text(block.get("tool_use_id")), [], searches.titled(content), type(content) is list
    )


def _read_citation(citation: Json, length: int) -> Citation | None:
    url = text(citation.get("url"))
    return Citation(url, text(citation.get("title")), 0, length) if url else None


def _state_of(search: Search) -> Json | None:
    state = {"type": _NAME, "blocks": search.natives}
    return state if is_search_state(state) else None


def is_search_state(state: Json) -> bool:
    """Whether some state is a call of the web search with results that their issuer can check."""
    blocks = state.get("blocks")
    if state.get("type") != _NAME or not isinstance(blocks, list):
        return False
    if [as_object(block).get("type") for block in blocks] != [CALL, RESULT]:
        return False
    results = objects_of(blocks[1].get("content"))
    is_checkable = bool(results) and all(result.get("encrypted_content") for result in results)
    return is_checkable and _is_work(blocks[0]) and not any(map(is_ours, blocks))


def blocks_of(state: Json) -> list[Json]:
    """Return the blocks that an envelope's state stands for: a search's two, or itself."""
    return [block.copy() for block in state["blocks"]] if state.get("type") == _NAME else [state]


def is_ours(block: Json) -> bool:
    """Whether a block of a history is a call or result that this library wrote."""
    return text(block.get("id") or block.get("tool_use_id")).startswith(OUR_IDS)


def _write_work(found: Sequence[Search], citations: Sequence[Citation]) -> list[ShownPart]:
    parts = []
    for search in found:
        call_id, query = searches.new_id(OUR_IDS), {"query": "; ".join(search.queries)}
        call = {"type": CALL, "id": call_id, "name": _NAME, "input": {}}
        result = {"type": RESULT, "tool_use_id": call_id, "content": _content(search)}
        parts.append(ShownPart(call | {"input": query}, call, dumps(query).decode()))
        parts.append(ShownPart(result, result))
    return parts


def _content(search: Search) -> list[Json] | Json:
    if not search.has_succeeded:
        return {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    blank = {"encrypted_content": "", "page_age": None}
    return [
        {"type": "web_search_result", "url": url, "title": title or url, **blank}
        for url, title in search.sources.items()
    ]


FORMS = SearchForms(
    _read_offer,
    _obstacle,
    _write_offer,
    searches.is_alone,
    _is_errand,
    is_work=_is_work,
    read_work=_read_work,
    read_citation=_read_citation,
    state_of=_state_of,
    waits=lambda search: not search.is_final,
    write_work=_write_work,
    shows_failure=True,
)
