"""A web search in each protocol: the request that offers it, and a reply that tells of it."""

import json

from tests import support
from tests.support import gemini as g
from tests.support import harness

QUERY = "höchster Berg"
URL, TITLE = "https://example.org/berge", "Die Berge"
OPENING, CLAIM = "Größe: ", "Mount Columbia."
ANSWER, GUESS = OPENING + CLAIM, "From memory, Everest."
TOOLS = {
    "messages": {"type": "web_search_20250305", "name": "web_search"},
    "responses": {"type": "web_search"},
}
SPAN = {"start_index": len(OPENING), "end_index": len(ANSWER)}
CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
PAGE = {"type": "web_search_result", "url": URL, "title": TITLE, "encrypted_content": "Y2lwaGVy"}
RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [PAGE]}


def offer(protocol, text=QUERY, **settings):
    """A first request whose only tool is a web search with these settings."""
    if protocol == "gemini":
        return {"contents": [g.content("user", text)], "tools": [{"googleSearch": settings}]}
    if protocol == "chat":
        return harness.question("chat", text, web_search_options=settings)
    return harness.question(protocol, text, tools=[TOOLS[protocol] | settings])


def searched(protocol, url=URL):
    """The stream of a model that searches and then answers, with a citation."""
    return _STREAMS[protocol](url, False)


def failed(protocol):
    """The stream of a model whose search fails, and which answers all the same."""
    return _STREAMS[protocol](URL, True)


def guessed(protocol):
    """The stream of a model that answers without searching."""
    if protocol == "gemini":
        return g.stream(g.chunk(GUESS), g.chunk("", finish="STOP", groundingMetadata={}))
    return harness.says(protocol, GUESS)


def _messages(url, fails):
    error = {"type": "web_search_tool_result_error", "error_code": "too_many_requests"}
    query = {"type": "input_json_delta", "partial_json": json.dumps({"query": QUERY})}
    citation = {"type": "web_search_result_location", "url": url, "title": TITLE}
    cited = {"type": "citations_delta", "citation": citation}, {"type": "text_delta", "text": CLAIM}
    text = {"type": "text", "text": ""}
    answer = [*support.text_block(2, OPENING), *support.block(3, text, *cited)]
    return support.messages(
        *support.block(0, CALL, query),
        *support.block(1, RESULT | {"content": error if fails else [PAGE | {"url": url}]}),
        *(support.text_block(2, GUESS) if fails else answer),
    )


def _responses(url, fails):
    action = {"type": "search", "query": QUERY, "sources": [{"type": "url", "url": url}]}
    status = "failed" if fails else "completed"
    call = {"type": "web_search_call", "id": "ws_1", "status": status, "action": action}
    citation = {"type": "url_citation", "url": f"{url}?utm_source=openai", "title": TITLE, **SPAN}
    text = {"text": GUESS} if fails else {"text": ANSWER, "annotations": [citation]}
    message = {"type": "message", "id": "msg_1", "role": "assistant"}
    message["content"] = [{"type": "output_text", **text}]
    return support.responses(*support.item(0, call), *support.item(1, message, content=[]))


def _gemini(url, fails):
    segment = {"startIndex": len(OPENING.encode()), "endIndex": len(ANSWER.encode())}
    work = {
        "webSearchQueries": [QUERY],
        "groundingChunks": [{"web": {"uri": url, "title": TITLE}}],
        "groundingSupports": [{"segment": segment, "groundingChunkIndices": [0]}],
    }
    return g.stream(g.chunk(OPENING), g.chunk(CLAIM, finish="STOP", groundingMetadata=work))


def _chat(url, fails):
    citation = {"type": "url_citation", "url_citation": {"url": url, "title": TITLE, **SPAN}}
    deltas = {"content": ANSWER}, {"annotations": [citation]}
    return support.chat(*map(support.chunk, deltas))


_STREAMS = {"messages": _messages, "responses": _responses, "gemini": _gemini, "chat": _chat}
